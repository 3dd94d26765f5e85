//! The retry schedule.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How often, and after how long, a failed delivery is tried again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct RetryPolicy {
    /// The wait after the first failure. It doubles after each further one.
    pub initial_ms: u64,
    /// The longest wait, before jitter.
    pub max_ms: u64,
    /// Attempts after the first. When they are used up, the delivery is a dead letter.
    pub max_retries: u32,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self { initial_ms: 10_000, max_ms: 600_000, max_retries: 5 }
    }
}

impl RetryPolicy {
    /// The wait after `failures` failed attempts, or `None` if no retry is left.
    ///
    /// `asked` is the receiver's `Retry-After`. `chance`, from 0 to 1, picks the jitter.
    pub(crate) fn wait(
        &self,
        failures: u32,
        asked: Option<Duration>,
        chance: f64,
    ) -> Option<Duration> {
        if failures > self.max_retries {
            return None;
        }
        let doubled =
            self.initial_ms.saturating_mul(2u64.saturating_pow(failures.saturating_sub(1)));
        let wait = Duration::from_millis(doubled)
            .max(asked.unwrap_or_default())
            .min(Duration::from_millis(self.max_ms));
        Some(wait + wait.mul_f64(chance / 10.0))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_default_waits_310_seconds_over_six_attempts() {
        let waits = (1..).map_while(|failures| RetryPolicy::default().wait(failures, None, 0.0));
        assert_eq!(waits.map(|wait| wait.as_secs()).collect::<Vec<_>>(), [10, 20, 40, 80, 160]);
    }

    #[test]
    fn retry_after_only_lengthens_and_stops_at_the_maximum() {
        let wait = |asked| RetryPolicy::default().wait(1, Some(Duration::from_secs(asked)), 0.0);
        let waits = [1, 30, u64::MAX].map(|asked| wait(asked).unwrap().as_secs());
        assert_eq!(waits, [10, 30, 600]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn waits_grow_and_stay_within_a_tenth_of_the_maximum(
            initial_ms in 1..1u64 << 32, max_ms in 1..1u64 << 32, failures in 1..1000u32, chance in 0.0..1.0,
        ) {
            let policy = RetryPolicy { initial_ms, max_ms, max_retries: 1000 };
            let plain = policy.wait(failures, None, 0.0).unwrap();
            let jittered = policy.wait(failures, None, chance).unwrap();
            prop_assert!(plain <= policy.wait(failures + 1, None, 0.0).unwrap());
            prop_assert!(plain <= Duration::from_millis(max_ms));
            prop_assert!(plain <= jittered && jittered <= plain.mul_f64(1.1001));
        }
    }
}
