//! Every size, count and duration that a caller controls, and how far it may go.

use std::fmt::Display;
use std::ops::RangeInclusive;

use crate::error::{Error, Result};

const MIB: usize = 1 << 20;
const HOUR_MS: u64 = 3_600_000;
const DAY_MS: u64 = 24 * HOUR_MS;
const DAY_SECONDS: u64 = 86_400;

/// Bytes in a workspace's id.
pub const WORKSPACE_ID_BYTES: RangeInclusive<usize> = 1..=64;
/// Bytes in an organization, account, application or handler name.
pub const LABEL_BYTES: RangeInclusive<usize> = 1..=256;
/// Workspaces in one installation.
pub const WORKSPACES: usize = 1_000_000;
/// API keys in a workspace.
pub const KEYS: usize = 1000;
/// Portal links and sessions that are alive in a workspace.
pub const PORTAL_SESSIONS: usize = 1000;
/// The life of a portal link, and of the session that it starts.
pub const PORTAL_SECONDS: RangeInclusive<u64> = 1..=30 * DAY_SECONDS;
/// Portal sessions in a row that were each made by the one before.
pub const PORTAL_DEPTH: usize = 4;
/// Browsers that are signed in to the console with one key. One more signs out the oldest.
pub const CONSOLE_SESSIONS: usize = 100;
/// The life of a sign-in to the console with a key.
pub const CONSOLE_SESSION_SECONDS: u64 = DAY_SECONDS / 2;
/// Bytes in a form of the console.
pub const CONSOLE_FORM_BYTES: usize = 128 << 10;
/// Bytes in a form from somebody who is not signed in.
pub const SIGN_IN_FORM_BYTES: usize = 16 << 10;

/// Bytes in an event's data, as written.
pub const DATA_BYTES: usize = MIB;
/// Events in a batch.
pub const BATCH_EVENTS: usize = 1000;
/// Bytes of data in a batch, and bytes in an HTTP request that publishes.
pub const BATCH_BYTES: usize = 16 * MIB;
/// Bytes in an idempotency key or an ordering key.
pub const EVENT_KEY_BYTES: RangeInclusive<usize> = 1..=256;
/// How far ahead `deliver_at` may lie.
pub const SCHEDULE_DAYS: u64 = 36_525;

/// Patterns in a subscription.
pub const PATTERNS: RangeInclusive<usize> = 1..=20;
/// Bytes in a subscription's description.
pub const DESCRIPTION_BYTES: RangeInclusive<usize> = 0..=4096;
/// Deleted subscriptions that a workspace keeps for restoring before it takes no new one.
pub const DELETED_SUBSCRIPTIONS: usize = 10_000;
/// A subscription's concurrent attempts.
pub const MAX_IN_FLIGHT: RangeInclusive<u32> = 1..=10_000;
/// The deadline of a webhook attempt.
pub const WEBHOOK_TIMEOUT_MS: RangeInclusive<u64> = 1..=300_000;
/// The deadline of a handler's call.
pub const HANDLER_TIMEOUT_MS: RangeInclusive<u64> = 1..=DAY_MS;
/// `retry.initial_ms` and `retry.max_ms`.
pub const RETRY_WAIT_MS: RangeInclusive<u64> = 1..=30 * DAY_MS;
/// `retry.max_retries`.
pub const RETRIES: RangeInclusive<u32> = 0..=10_000;
/// `circuit.failures`.
pub const CIRCUIT_FAILURES: RangeInclusive<u32> = 1..=1_000_000;
/// `circuit.cooldown_ms` and `circuit.max_cooldown_ms`.
pub const COOLDOWN_MS: RangeInclusive<u64> = 1..=DAY_MS;
/// `rate_limit.per_second`.
pub const RATE_PER_SECOND: RangeInclusive<f64> = 0.0001..=1_000_000.0;
/// `rate_limit.burst`. At the lowest rate, a full burst still fits the limiter's 64-bit clock.
pub const BURST: RangeInclusive<u32> = 1..=100_000;
/// Secrets that sign for one subscription at the same time.
pub const SIGNING_SECRETS: usize = 16;
/// How long a rotated secret goes on signing.
pub const GRACE_SECONDS: RangeInclusive<u64> = 0..=365 * DAY_SECONDS;

/// Events in one pull.
pub const PULL_EVENTS: RangeInclusive<usize> = 1..=1000;
/// How long a pull waits for its first event.
pub const WAIT_MS: RangeInclusive<u64> = 0..=300_000;
/// How long a consumer has to answer.
pub const LEASE_MS: RangeInclusive<u64> = 1..=12 * HOUR_MS;
/// Receipts in one ack or nack.
pub const RECEIPTS: RangeInclusive<usize> = 0..=10_000;

/// Items in a page.
pub const PAGE_ITEMS: RangeInclusive<usize> = 1..=1000;
/// Unfinished bulk replays in a workspace.
pub const REPLAYS: usize = 1000;

/// Bytes in an HTTP request that does not publish.
pub const REQUEST_BYTES: usize = MIB;
/// Bytes of HTTP request bodies that the process holds at once.
pub const HELD_BODY_BYTES: usize = 64 * MIB;
/// The part of [`HELD_BODY_BYTES`] that bodies which are still arriving may fill.
pub const UNFINISHED_BODY_BYTES: usize = 48 * MIB;
/// How long an HTTP request's body may take to arrive.
pub const BODY_SECONDS: u64 = 30;
/// How long an HTTP request's body may pause.
pub const BODY_PAUSE_SECONDS: u64 = 10;
/// Bytes of one workspace's large HTTP answers that wait for their clients before more are refused.
pub const UNREAD_ANSWER_BYTES: usize = 128 * MIB;
/// How long an HTTP client may take none of an answer that is waiting to go out, on Linux.
pub const ANSWER_PAUSE_SECONDS: u64 = 30;

pub(super) fn within<T: PartialOrd + Display>(
    field: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<T> {
    if range.contains(&value) {
        return Ok(value);
    }
    Err(Error::invalid(field, format!("must be from {} to {}", range.start(), range.end())))
}

pub(super) fn counted(
    field: &str,
    count: usize,
    range: RangeInclusive<usize>,
    unit: &str,
) -> Result<()> {
    if range.contains(&count) {
        return Ok(());
    }
    Err(Error::invalid(field, format!("must have {} to {} {unit}", range.start(), range.end())))
}

pub(super) fn check_label(field: &str, text: &str) -> Result<()> {
    counted(field, text.len(), LABEL_BYTES, "bytes")?;
    if text.contains(char::is_control) {
        return Err(Error::invalid(field, "must have no control characters"));
    }
    Ok(())
}

/// Fails unless there is room for one more of `things`.
pub(super) fn room_for(things: &str, held: usize, most: usize) -> Result<()> {
    if held < most {
        return Ok(());
    }
    Err(Error::LimitReached(format!("the limit of {most} {things} has been reached")))
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;
    use crate::policy::{Pace, RateLimit};

    #[test]
    fn the_extreme_rates_give_exactly_their_burst() {
        for per_second in [*RATE_PER_SECOND.start(), *RATE_PER_SECOND.end()] {
            for burst in [*BURST.start(), *BURST.end()] {
                let now = Instant::now();
                let mut pace =
                    Pace::new(RateLimit { per_second, burst: Some(burst) }, now).unwrap();
                let turns = (0..burst + 5).take_while(|_| pace.take(now).is_ok()).count();
                assert_eq!(turns, burst as usize);
            }
        }
    }

    #[test]
    fn what_is_not_a_number_is_in_no_range() {
        assert!(within("rate", f64::NAN, RATE_PER_SECOND).is_err());
    }
}
