//! When a delivery should wait for a busy connection rather than open another.

use std::time::Duration;

use super::Moment;

/// A new connection costs about this many round trips, with TLS.
const MOST_WAITING: usize = 3;
/// An endpoint that answers within this is quick, and deliveries are held no longer.
const QUICK: Duration = Duration::from_millis(20);

/// Keeps a quick endpoint on few connections, which a short burst would otherwise multiply.
#[derive(Debug, Default)]
pub(crate) struct Thrift {
    is_slow: bool,
    /// Set while some are held. A queue that lasts needs more connections, however short it is.
    give_up_at: Option<Moment>,
}

impl Thrift {
    pub fn ended(&mut self, took: Duration) {
        self.is_slow = took > QUICK;
    }

    /// How many of `ready` deliveries to hold back, and until when at the latest.
    pub fn hold(
        &mut self,
        ready: usize,
        busy: usize,
        open: usize,
        now: Moment,
    ) -> Option<(usize, Moment)> {
        let unserved = ready.saturating_sub(open.max(1).saturating_sub(busy));
        let until = self.give_up_at.unwrap_or(now + QUICK);
        self.give_up_at = (unserved > 0 && !self.is_slow && now < until).then_some(until);
        self.give_up_at.map(|until| (unserved.min(MOST_WAITING), until))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Moment = Moment(1000);

    #[test]
    fn a_few_wait_and_only_for_a_quick_endpoint() {
        let mut thrift = Thrift::default();
        assert_eq!(thrift.hold(1, 0, 0, NOW), None, "the first goes at once");
        assert_eq!(thrift.hold(20, 0, 0, NOW), Some((3, NOW + QUICK)));
        assert_eq!(thrift.hold(2, 1, 3, NOW), None, "idle connections are used");
        thrift.ended(QUICK * 2);
        assert_eq!(thrift.hold(2, 1, 1, NOW), None);
    }

    #[test]
    fn a_short_queue_that_keeps_refilling_gets_its_connections() {
        let mut thrift = Thrift::default();
        for after_ms in [0, 15] {
            thrift.ended(Duration::from_millis(15));
            assert_eq!(thrift.hold(4, 0, 1, Moment(NOW.0 + after_ms)), Some((3, NOW + QUICK)));
        }
        assert_eq!(thrift.hold(3, 1, 1, NOW + QUICK), None);
    }
}
