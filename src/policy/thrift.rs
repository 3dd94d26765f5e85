//! When a delivery should wait for a busy connection rather than open another.

use std::time::Duration;

use super::Moment;

/// A new connection costs about this many round trips, with TLS.
const MOST_WAITING: usize = 3;
/// An endpoint that answers within this is quick, and nothing waits longer for one that stops.
const QUICK: Duration = Duration::from_millis(20);

/// Keeps a quick endpoint on few connections, which a short burst would otherwise multiply.
#[derive(Debug, Default)]
pub(crate) struct Thrift {
    is_slow: bool,
    last_start: Moment,
}

impl Thrift {
    pub fn started(&mut self, now: Moment) {
        self.last_start = now;
    }

    pub fn ended(&mut self, took: Duration) {
        self.is_slow = took > QUICK;
    }

    /// How many of `ready` deliveries to hold back, and until when at the latest.
    pub fn hold(&self, ready: usize, busy: usize, open: usize, now: Moment) -> (usize, Moment) {
        let until = if busy == 0 { now } else { self.last_start } + QUICK;
        let unserved = ready.saturating_sub(open.max(1).saturating_sub(busy));
        (if self.is_slow || until <= now { 0 } else { unserved.min(MOST_WAITING) }, until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_wait_briefly_and_only_for_a_quick_endpoint() {
        let (mut thrift, now) = (Thrift::default(), Moment(1000));
        let held = |thrift: &Thrift, ready, busy, open, at| thrift.hold(ready, busy, open, at).0;
        assert_eq!(held(&thrift, 1, 0, 0, now), 0, "the first goes at once");
        assert_eq!(held(&thrift, 20, 0, 0, now), 3);
        thrift.started(now);
        assert_eq!(held(&thrift, 2, 1, 3, now), 0, "idle connections are used");
        assert_eq!(thrift.hold(2, 1, 1, now), (2, now + QUICK));
        assert_eq!(held(&thrift, 2, 1, 1, now + QUICK), 0);
        thrift.ended(QUICK * 2);
        assert_eq!(held(&thrift, 2, 1, 1, now), 0);
    }
}
