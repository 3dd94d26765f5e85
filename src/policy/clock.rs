//! The steady time that waits are measured in.

use std::ops::Add;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

#[cfg(test)]
pub(crate) use crate::testing::wall_clock;

/// A point in steady time, in milliseconds. It runs beside Unix time but ignores its steps.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Moment(pub u64);

impl Moment {
    pub fn before(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(millis(span)))
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(millis(span)))
    }
}

fn millis(span: Duration) -> u64 {
    u64::try_from(span.as_millis()).unwrap_or(u64::MAX)
}

/// Tells steady time, and converts it to and from the wall clock as that reads now.
#[derive(Debug, Clone)]
pub(crate) struct Clock {
    origin: Instant,
    /// Steady time at `origin`, since the Unix epoch.
    steady_at_origin: Duration,
    skew_at_origin_ms: i64,
    /// Shared by its clones.
    correction_ms: Arc<AtomicI64>,
}

impl Clock {
    /// Starts a clock that is `skew_ms` ahead of the wall clock.
    ///
    /// A store passes the last [`Self::skew_ms`] that it saw, so that waits which were stored
    /// after a step of the wall clock keep their length across a restart too.
    pub fn start(skew_ms: i64) -> Self {
        Self {
            steady_at_origin: shifted(wall_time(), skew_ms),
            origin: Instant::now(),
            skew_at_origin_ms: skew_ms,
            correction_ms: Arc::default(),
        }
    }

    /// Moves this clock and its clones, to keep time with another machine's.
    #[cfg(any(feature = "postgres", test))]
    pub fn correct(&self, ms: i64) {
        self.correction_ms.fetch_add(ms, Ordering::Relaxed);
    }

    /// Has [`Self::cautious_unix_ms`] also ignore a step forward that came before the start.
    pub fn after_leap(self, leap_ms: i64) -> Self {
        Self { skew_at_origin_ms: self.skew_at_origin_ms + leap_ms, ..self }
    }

    pub fn now(&self) -> Moment {
        Moment(millis(self.steady()))
    }

    /// How far steady time is ahead of the wall clock: the sum of that clock's steps, negated.
    pub fn skew_ms(&self) -> i64 {
        let skew_us = self.steady().as_micros() as i128 - wall_time().as_micros() as i128;
        (skew_us / 1000) as i64
    }

    /// The moment at which the wall clock will read `unix_ms`.
    pub fn moment_of(&self, unix_ms: u64) -> Moment {
        Moment(unix_ms.saturating_add_signed(self.skew_ms()))
    }

    /// What the wall clock reads at `moment`.
    pub fn unix_ms_of(&self, moment: Moment) -> u64 {
        moment.0.saturating_add_signed(-self.skew_ms())
    }

    /// The wall clock for deciding what is old enough to erase: it ignores a step forward of up
    /// to a day, since the start.
    pub fn cautious_unix_ms(&self) -> u64 {
        let stepped = (self.skew_at_origin_ms - self.skew_ms()).clamp(0, 86_400_000);
        millis(wall_time()).saturating_add_signed(-stepped)
    }

    /// A timer's deadline for `moment`. One that is years away fires early, and is then set again.
    pub fn instant_of(&self, moment: Moment) -> Instant {
        const LONGEST: Duration = Duration::from_secs(86_400);
        let ahead = Duration::from_millis(moment.0).saturating_sub(self.corrected_origin());
        self.origin + ahead.min(self.origin.elapsed() + LONGEST)
    }

    fn steady(&self) -> Duration {
        self.corrected_origin() + self.origin.elapsed()
    }

    fn corrected_origin(&self) -> Duration {
        shifted(self.steady_at_origin, self.correction_ms.load(Ordering::Relaxed))
    }
}

fn shifted(time: Duration, ms: i64) -> Duration {
    let span = Duration::from_millis(ms.unsigned_abs());
    if ms < 0 { time.saturating_sub(span) } else { time + span }
}

#[cfg(not(test))]
pub(crate) fn wall_clock() -> std::time::SystemTime {
    std::time::SystemTime::now()
}

fn wall_time() -> Duration {
    wall_clock().duration_since(UNIX_EPOCH).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR_MS: i64 = 3_600_000;

    #[tokio::test(start_paused = true)]
    async fn a_timer_fires_at_its_moment_whatever_the_skew() {
        for skew in [-HOUR_MS, 0, HOUR_MS] {
            let clock = Clock::start(skew);
            clock.correct(skew / 100);
            let due = clock.now() + Duration::from_secs(10);
            tokio::time::sleep_until(clock.instant_of(due)).await;
            assert!((due.0..=due.0 + 1).contains(&clock.now().0));
        }
    }

    #[test]
    fn a_wall_time_keeps_its_distance_from_now() {
        for skew in [-HOUR_MS, HOUR_MS] {
            let clock = Clock::start(skew);
            let wait = Duration::from_millis(
                clock.moment_of(millis(wall_time()) + 60_000).0 - clock.now().0,
            );
            assert!((59..=60).contains(&wait.as_secs()), "{wait:?}");
            assert!((clock.skew_ms() - skew).abs() < 1000);
        }
    }
}
