//! What the store remembers of time, so that steps of the wall clock do no harm across a restart.

use serde::{Deserialize, Serialize};

use crate::model::Timestamp;
use crate::policy::{Clock, Moment};
use crate::store::IDEMPOTENCY_WINDOW;

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Timeline {
    /// How far steady time is ahead of the wall clock.
    pub skew_ms: i64,
    /// Steady time is known to have come this far.
    reached: Moment,
    /// How far the wall clock has stepped forward of late, and when it last did.
    leap_ms: i64,
    leapt_at: Moment,
}

impl Timeline {
    pub fn reach(&mut self, moment: Moment) {
        self.reached = self.reached.max(moment);
    }

    pub fn reach_wall_time(&mut self, unix_ms: u64) {
        self.reach(Moment(unix_ms.saturating_add_signed(self.skew_ms)));
    }

    pub fn step_to(&mut self, skew_ms: i64) {
        if skew_ms != self.skew_ms {
            let leap_ms = self.recent_leap_ms(self.reached) + self.skew_ms - skew_ms;
            (self.leap_ms, self.leapt_at, self.skew_ms) = (leap_ms.max(0), self.reached, skew_ms);
        }
    }

    /// Steady time never goes back, or all that was due would wait for the wall clock to catch up.
    pub fn resume(&self) -> Clock {
        let behind_ms = self.reached.0 as i64 - Timestamp::now().unix_ms() as i64;
        let clock = Clock::start(self.skew_ms.max(behind_ms));
        let leap_ms = self.recent_leap_ms(clock.now());
        clock.after_leap(leap_ms)
    }

    fn recent_leap_ms(&self, now: Moment) -> i64 {
        if now < self.leapt_at + IDEMPOTENCY_WINDOW { self.leap_ms } else { 0 }
    }
}
