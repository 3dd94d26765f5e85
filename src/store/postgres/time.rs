//! The cluster's steady time. The database tells it, and each node's clock follows.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tokio_postgres::Row;

use super::Node;
use super::link::Session;
use crate::error::Result;
use crate::policy::Clock;

const STEADY_TIME: &str = "SELECT (clock_ms() + skew_ms)::bigint FROM installation";
const FOLLOW_EVERY: Duration = Duration::from_secs(1);
/// The most that a clock is moved at a time: more than any drifts, and so little that it has
/// hardly followed a step of the database's clock when [`note_step`] undoes that.
const NUDGE_MS: i64 = 2;
/// A difference between this node's clock and the database's that only a step explains.
const STEP_MS: i64 = 1000;

/// By how many milliseconds the database is ahead of `clock`, as closely as one answer tells.
async fn lead(
    clock: &Clock,
    answer: impl Future<Output = Result<Row>>,
) -> Result<RangeInclusive<i64>> {
    let before = clock.now().0.cast_signed();
    let told: i64 = answer.await?.get(0);
    Ok(told - clock.now().0.cast_signed() - 1..=told - before + 1)
}

fn nearest_to_zero(range: RangeInclusive<i64>) -> i64 {
    0.min(*range.end()).max(*range.start())
}

/// The local clock, corrected by as little as brings it within the database's answers.
pub(super) async fn start_clock(session: &Session) -> Result<Clock> {
    let local = Clock::start(0);
    let (mut least, mut most) = (i64::MIN, i64::MAX);
    for _ in 0..4 {
        let lead = lead(&local, session.one(STEADY_TIME, &[])).await?;
        (least, most) = (least.max(*lead.start()), most.min(*lead.end()));
    }
    Ok(Clock::start(nearest_to_zero(least..=most)))
}

/// What one node publishes is due by its clock, so an owner whose clock had drifted would be late.
pub(super) async fn follow(node: Arc<Node>) {
    loop {
        sleep(FOLLOW_EVERY).await;
        if let Ok(lead) = lead(&node.clock, node.links.requests.one(STEADY_TIME, &[])).await {
            node.clock.correct(nearest_to_zero(lead).clamp(-NUDGE_MS, NUDGE_MS));
        }
    }
}

/// Takes a step of the database's clock out of the time that it tells.
pub(super) async fn note_step(node: &Node) -> Result<()> {
    let link = &node.links.upkeep;
    let step = nearest_to_zero(lead(&node.clock, link.one(STEADY_TIME, &[])).await?);
    if step.abs() > STEP_MS {
        link.query("UPDATE installation SET skew_ms = skew_ms - $1", &[&step]).await?;
    }
    Ok(())
}
