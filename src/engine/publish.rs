//! The way in: rate limit, route, store.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use governor::clock::Clock as _;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};

use super::{Engine, Tenant};
use crate::error::{Error, Result};
use crate::filter::Subject;
use crate::model::{Draft, Published};
use crate::store::Routed;

/// Filters may keep the caller's thread this long before other requests get a turn.
const ROUTING_SLICE: Duration = Duration::from_millis(1);

/// A workspace's `max_publish_rate`, which allows one second's events at once.
pub(super) fn publish_limiter(per_second: f64) -> Option<DefaultDirectRateLimiter> {
    let period = Duration::try_from_secs_f64(per_second.recip()).ok()?;
    let burst = NonZeroU32::new(per_second as u32).unwrap_or(NonZeroU32::MIN);
    Some(RateLimiter::direct(Quota::with_period(period)?.allow_burst(burst)))
}

impl Engine {
    /// Stores all of the events or none, each for the subscriptions that match it now.
    pub async fn publish(&self, tenant: &Tenant, drafts: Vec<Draft>) -> Result<Vec<Published>> {
        let began = Instant::now();
        tenant.admit(drafts.len())?;
        let revision = self.revision();
        let (mut events, mut slice) = (Vec::with_capacity(drafts.len()), began);
        for draft in drafts {
            if !events.is_empty() && slice.elapsed() > ROUTING_SLICE {
                tokio::task::yield_now().await;
                slice = Instant::now();
            }
            events.push(tenant.route(draft));
        }
        let published = self.store_routed(tenant, revision, events).await?;
        self.metrics.observe_publish(began.elapsed());
        Ok(published)
    }

    /// Publishes one of the engine's own events, waiting out an outage of the store.
    pub(super) async fn announce(&self, tenant: &Tenant, draft: Draft) {
        loop {
            let revision = self.revision();
            match self.store_routed(tenant, revision, vec![tenant.route(draft.clone())]).await {
                Err(error) if error.is_temporary() => {
                    tokio::time::sleep(Duration::from_secs(1)).await
                }
                _ => return,
            }
        }
    }
}

impl Tenant {
    pub(super) fn route(&self, draft: Draft) -> Routed {
        let contents = self.contents();
        let mut recipients = contents.router.matches(&draft.event_type);
        let subject = Subject::new(&draft);
        recipients.retain(|id| contents.subscribers.get(id).is_some_and(|it| it.accepts(&subject)));
        drop(subject);
        Routed { draft, recipients }
    }

    fn admit(&self, events: usize) -> Result<()> {
        let (Some(limiter), Some(events)) = (&self.publish_rate, NonZeroU32::new(events as u32))
        else {
            return Ok(());
        };
        match limiter.check_n(events) {
            Ok(Ok(())) => Ok(()),
            Ok(Err(refusal)) => Err(Error::RateLimited {
                message: "the workspace is publishing faster than max_publish_rate".into(),
                retry_after: refusal.wait_time_from(limiter.clock().now()),
            }),
            Err(most) => Err(Error::RateLimited {
                message: format!(
                    "max_publish_rate allows {} events at once; send smaller batches",
                    most.0
                ),
                retry_after: Duration::from_secs(1),
            }),
        }
    }
}
