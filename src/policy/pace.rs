//! A subscription's rate limit.

use std::num::NonZeroU32;
use std::time::Duration;

use governor::clock::{Clock as _, FakeRelativeClock};
use governor::middleware::NoOpMiddleware;
use governor::nanos::Nanos;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// How fast attempts may start. What exceeds it waits, and spends no attempt.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct RateLimit {
    /// Attempts a second; fractions are allowed.
    pub per_second: f64,
    /// Attempts that may start at once after a lull. Default: 20 ms of traffic, at least 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub burst: Option<u32>,
}

impl RateLimit {
    /// A limit with the default burst.
    pub fn per_second(per_second: f64) -> Self {
        Self { per_second, burst: None }
    }

    fn quota(&self) -> Option<Quota> {
        let period = Duration::try_from_secs_f64(self.per_second.recip()).ok()?;
        let burst = self.burst.unwrap_or((self.per_second / 50.0) as u32);
        Some(
            Quota::with_period(period)?
                .allow_burst(NonZeroU32::new(burst).unwrap_or(NonZeroU32::MIN)),
        )
    }
}

/// How late a timer may fire without the lost time being taken out of the rate.
const TIMER_SLACK: Duration = Duration::from_millis(10);

/// Hands out turns at a [`RateLimit`].
pub(crate) struct Pace {
    limit: RateLimit,
    limiter: RateLimiter<NotKeyed, InMemoryState, FakeRelativeClock, NoOpMiddleware<Nanos>>,
    /// The limiter's clock is moved by hand, and stands at this instant.
    reached: Instant,
    /// Until a first turn is taken nobody has been promised one, and none may be dated back.
    is_unused: bool,
}

impl Pace {
    /// `None` if the limit is too high or low to be one.
    pub fn new(limit: RateLimit, now: Instant) -> Option<Self> {
        let limiter = RateLimiter::direct_with_clock(limit.quota()?, FakeRelativeClock::default());
        Some(Self { limit, limiter, reached: now, is_unused: true })
    }

    pub fn limit(&self) -> RateLimit {
        self.limit
    }

    /// Takes a turn, or says when the next one comes.
    ///
    /// A caller that was waiting is served as of the instant it was promised. Timers tick in
    /// milliseconds, so with a small burst their lateness would otherwise lower the rate.
    pub fn take(&mut self, now: Instant) -> Result<(), Instant> {
        let has_idled = now.saturating_duration_since(self.reached) > TIMER_SLACK + self.period();
        if std::mem::take(&mut self.is_unused) || has_idled {
            self.advance_to(now);
        }
        loop {
            let Err(refusal) = self.limiter.check() else { return Ok(()) };
            let next = self.reached + refusal.wait_time_from(self.limiter.clock().now());
            if next > now {
                return Err(next);
            }
            self.advance_to(next);
        }
    }

    /// How many turns come in `span`, at least one.
    pub fn turns_in(&self, span: Duration) -> usize {
        (self.limit.per_second * span.as_secs_f64()) as usize + 1
    }

    fn period(&self) -> Duration {
        Duration::from_secs_f64(self.limit.per_second.recip())
    }

    fn advance_to(&mut self, instant: Instant) {
        self.limiter.clock().advance(instant.saturating_duration_since(self.reached));
        self.reached = self.reached.max(instant);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Turns taken in `seconds` by a caller whose timer fires up to 2 ms late.
    fn turns(limit: RateLimit, seconds: u64) -> u64 {
        let start = Instant::now();
        let (mut pace, mut now, mut taken) = (Pace::new(limit, start).unwrap(), start, 0);
        while now < start + Duration::from_secs(seconds) {
            match pace.take(now) {
                Ok(()) => taken += 1,
                Err(next) => now = next + Duration::from_micros(taken * 7919 % 2000),
            }
        }
        taken
    }

    #[test]
    fn late_timers_do_not_move_the_rate() {
        for per_second in [0.1, 1.0, 50.0, 99.0, 900.0, 10_000.0] {
            for burst in [None, Some(1)] {
                let seconds = (1000.0f64 / per_second).max(10.0).ceil();
                let rate = turns(RateLimit { per_second, burst }, seconds as u64) as f64 / seconds;
                assert!((rate / per_second - 1.0).abs() < 0.005, "{per_second} gave {rate}");
            }
        }
    }

    #[test]
    fn a_lull_saves_up_no_more_than_the_burst() {
        let start = Instant::now();
        let mut pace = Pace::new(RateLimit { per_second: 1.0, burst: Some(3) }, start).unwrap();
        for now in [start, start + Duration::from_secs(3600)] {
            assert_eq!((0..100).take_while(|_| pace.take(now).is_ok()).count(), 3);
        }
    }

    #[test]
    fn the_second_turn_comes_a_whole_period_after_the_first() {
        let made = Instant::now();
        let mut pace = Pace::new(RateLimit::per_second(0.1), made).unwrap();
        let first = made + Duration::from_secs(9);
        assert_eq!(pace.take(first), Ok(()));
        assert_eq!(pace.take(first), Err(first + Duration::from_secs(10)));
    }
}
