//! Lets subscriptions open further connections one at a time, and only where that speeds them up.
//!
//! On a busy arbiter every answer is read late, so every endpoint seems to need more connections.
//! Their handshakes make it busier still, and throughput falls to a third.

use std::task::Waker;
use std::time::Duration;

use tokio::task::yield_now;
use tokio::time::Instant;

use super::line::{Line, Place};

/// A new connection costs about this many round trips, with TLS.
const FEW: usize = 3;
/// A few deliveries wait this long for a busy connection, at an endpoint that answers within it.
const PATIENCE: Duration = Duration::from_millis(20);
/// An arbiter that takes this long to come back to a task has all the work that it can do.
const FULL_ROUND: Duration = Duration::from_millis(2);
/// An answer that takes more rounds than this was slow in coming, and not just read late.
const SLOW_ROUNDS: u32 = 8;
/// One round in this many grants to anyone, or those who came first would keep a full arbiter.
const OPEN_ROUND: u64 = 16;

thread_local! {
    static LINE: Line = Line::default();
}

/// One subscription's wish for another connection.
#[derive(Default)]
pub(super) struct Growth {
    place: Place,
    /// How long the last attempt took.
    latency: Duration,
    /// Set while deliveries wait. A queue that lasts needs more connections, however short it is.
    patience_ends: Option<Instant>,
}

impl Growth {
    pub fn is_granted(&self) -> bool {
        self.place.is_called()
    }

    /// Has `waker` woken once a connection is granted for the `waiting` deliveries, or returns the
    /// time until which they had better wait for one that is open.
    pub fn ask(&mut self, waiting: usize, waker: &Waker) -> Option<Instant> {
        let now = Instant::now();
        let patience_ends = *self.patience_ends.get_or_insert(now + PATIENCE);
        if waiting <= FEW && self.latency <= PATIENCE && now < patience_ends {
            return Some(patience_ends);
        }
        if !self.place.is_taken() {
            let since = now.checked_sub(self.latency).unwrap_or(now);
            self.place = LINE.with(|line| line.join(since, waker, serve));
        }
        None
    }

    pub fn use_grant(&mut self) {
        self.place.leave();
    }

    /// Notes that no delivery is waiting for a connection.
    pub fn withdraw(&mut self) {
        self.place.leave();
        self.patience_ends = None;
    }

    /// An endpoint that has just answered goes to the back, behind those that have not.
    pub fn answered(&mut self, took: Duration) {
        self.latency = took;
        if !self.is_granted() {
            self.place.leave();
        }
    }
}

async fn serve() {
    let (mut rounds, mut usual_round) = (0, Duration::ZERO);
    while !LINE.with(Line::close_if_empty) {
        let began = Instant::now();
        // Every task that is ready runs meanwhile, and the sockets are polled.
        yield_now().await;
        let now = Instant::now();
        usual_round = (now - began).max(usual_round * 3 / 4);
        rounds += 1;
        let is_open = usual_round < FULL_ROUND || rounds % OPEN_ROUND == 0;
        LINE.with(|line| {
            line.call_first(|since| is_open || now - since > usual_round * SLOW_ROUNDS)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[actix_rt::test]
    async fn a_full_arbiter_grants_one_a_round_and_seldom_to_a_quick_endpoint() {
        tokio::time::pause();
        let latencies = [FULL_ROUND, FULL_ROUND * 100, FULL_ROUND * 100];
        let mut subscriptions = latencies.map(|_| Growth::default());
        let mut granted_in = [None; 3];
        for round in 0..OPEN_ROUND * 2 {
            for (index, growth) in subscriptions.iter_mut().enumerate() {
                growth.answered(latencies[index]);
                growth.ask(FEW + 1, Waker::noop());
                granted_in[index] = granted_in[index].or(growth.is_granted().then_some(round));
            }
            tokio::time::advance(FULL_ROUND * 2).await;
        }
        let [quick, slow, also_slow] = granted_in.map(Option::unwrap);
        assert_eq!([also_slow, quick], [slow + 1, slow + OPEN_ROUND - 1]);
    }

    #[actix_rt::test]
    async fn a_few_wait_for_a_quick_endpoint_but_not_for_ever() {
        tokio::time::pause();
        let (mut growth, patience_ends) = (Growth::default(), Instant::now() + PATIENCE);
        for _ in 0..2 {
            assert_eq!(growth.ask(FEW, Waker::noop()), Some(patience_ends));
            tokio::time::advance(PATIENCE / 2).await;
            growth.answered(PATIENCE / 2);
        }
        assert_eq!(growth.ask(1, Waker::noop()), None);
        growth.withdraw();
        growth.answered(PATIENCE * 2);
        assert_eq!(growth.ask(1, Waker::noop()), None, "the endpoint is slow");
    }
}
