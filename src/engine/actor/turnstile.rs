//! Lets doubtful subscriptions start their attempts one at a time, between the others' work.
//!
//! A thousand endpoints that fail together would otherwise fill their arbiter's run queue with
//! seconds of dialling, and a healthy subscription would wait behind all of it. The turnstile costs
//! them nothing while they have the arbiter to themselves.

use std::cell::Cell;
use std::task::Waker;
use std::time::Duration;

use tokio::task::yield_now;
use tokio::time::{Instant, sleep_until};

use super::line::{Line, Place};

/// Beside responsive subscriptions, one start is let through for each of these: about a fifth of
/// the arbiter's time.
const SPACING: Duration = Duration::from_micros(300);
/// How long a responsive subscription's start has the others spaced.
const PRECEDENCE: Duration = Duration::from_secs(1);
/// A timer can be this late on an arbiter that has nothing else to do.
const TIMER_SLACK: Duration = Duration::from_millis(3);

thread_local! {
    static LINE: Line = Line::default();

    static SPACED_UNTIL: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Notes a start that does not line up.
pub(super) fn bypass() {
    SPACED_UNTIL.set(Some(Instant::now() + PRECEDENCE));
}

/// One subscription's way through its arbiter's turnstile.
#[derive(Default)]
pub(super) struct Turnstile(Place);

impl Turnstile {
    /// Whether one attempt may start now. If not, `waker` is woken when it may.
    pub fn pass(&mut self, waker: &Waker) -> bool {
        let is_called = self.0.is_called();
        if is_called {
            self.0.leave();
        } else if !self.0.is_taken() {
            self.0 = LINE.with(|line| line.join(Instant::now(), waker, serve));
        }
        is_called
    }
}

async fn serve() {
    let mut next_call = Instant::now();
    loop {
        // Every task that is ready runs meanwhile, and the sockets are polled.
        yield_now().await;
        if LINE.with(Line::close_if_empty) {
            return;
        }
        let now = Instant::now();
        if SPACED_UNTIL.get() < Some(now) {
            next_call = next_call.min(now - TIMER_SLACK);
        } else if now < next_call {
            sleep_until(next_call).await;
        }
        // A busy arbiter comes round so seldom that several calls are due each time.
        while LINE.with(|line| line.call_first(|_| true)) {
            next_call += SPACING;
            if now < next_call + TIMER_SLACK {
                break;
            }
        }
        // Calls that nobody was there to take are not saved up.
        next_call = next_call.max(now - TIMER_SLACK);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::future::poll_fn;
    use std::rc::Rc;
    use std::task::Poll;

    use futures_util::future::join_all;

    use super::*;

    async fn turn_of(turnstile: &mut Turnstile) {
        poll_fn(|task| if turnstile.pass(task.waker()) { Poll::Ready(()) } else { Poll::Pending })
            .await
    }

    #[actix_rt::test]
    async fn everyone_in_line_passes_before_anyone_passes_again() {
        let passes = Rc::new(RefCell::new(Vec::new()));
        let walker = |number| {
            let (passes, mut turnstile) = (passes.clone(), Turnstile::default());
            actix::spawn(async move {
                for _ in 0..2 {
                    turn_of(&mut turnstile).await;
                    passes.borrow_mut().push(number);
                }
            })
        };
        join_all((0..3).map(walker)).await;
        assert_eq!(*passes.borrow(), [0, 1, 2, 0, 1, 2]);
    }

    #[actix_rt::test]
    async fn passes_are_spaced_only_while_others_bypass_the_line() {
        let time_a_thousand = async || {
            let (began, mut turnstile) = (Instant::now(), Turnstile::default());
            for _ in 0..1000 {
                turn_of(&mut turnstile).await;
            }
            began.elapsed()
        };
        tokio::time::pause();
        assert_eq!(time_a_thousand().await, Duration::ZERO);
        bypass();
        assert!(time_a_thousand().await.abs_diff(SPACING * 1000) < TIMER_SLACK * 2);
        tokio::time::advance(PRECEDENCE).await;
        assert_eq!(time_a_thousand().await, Duration::ZERO);
    }
}
