//! Lets doubtful subscriptions start their attempts one at a time, between the others' work.
//!
//! A thousand endpoints that fail together would otherwise fill their arbiter's run queue with
//! seconds of dialling, and a healthy subscription would wait behind all of it. The turnstile costs
//! them nothing while the arbiter is free.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::task::Waker;
use std::time::{Duration, Instant};

/// While others keep the arbiter busy, one start is let through for each of these: about a
/// quarter of its time.
const BUSY_SPACING: Duration = Duration::from_micros(200);

thread_local! {
    /// `None` while no task is serving it.
    static LINE: RefCell<Option<VecDeque<Waiting>>> = const { RefCell::new(None) };
}

struct Waiting {
    is_called: Rc<Cell<bool>>,
    waker: Waker,
}

/// An actor's place in its arbiter's line.
#[derive(Default)]
pub(super) struct Place(Option<Rc<Cell<bool>>>);

impl Place {
    /// Whether one attempt may start now. If not, `waker` is woken when it may.
    pub fn pass(&mut self, waker: &Waker) -> bool {
        if self.0.is_none() {
            let is_called = self.0.insert(Rc::default()).clone();
            LINE.with_borrow_mut(|line| {
                let open = || {
                    actix::spawn(serve());
                    VecDeque::new()
                };
                line.get_or_insert_with(open)
                    .push_back(Waiting { is_called, waker: waker.clone() });
            });
        }
        self.0.take_if(|is_called| is_called.get()).is_some()
    }
}

async fn serve() {
    loop {
        let began = Instant::now();
        // Every task that is ready runs meanwhile, and the sockets are polled.
        tokio::task::yield_now().await;
        for _ in 0..=began.elapsed().as_micros() / BUSY_SPACING.as_micros() {
            let Some(next) = LINE.with_borrow_mut(|line| line.as_mut()?.pop_front()) else {
                return LINE.set(None);
            };
            next.is_called.set(true);
            next.waker.wake();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::task::Poll;

    use futures_util::future::join_all;

    use super::*;

    #[actix_rt::test]
    async fn everyone_in_line_passes_before_anyone_passes_again() {
        let passes = Rc::new(RefCell::new(Vec::new()));
        let walker =
            |number| {
                let (passes, mut place) = (passes.clone(), Place::default());
                actix::spawn(async move {
                    for _ in 0..2 {
                        poll_fn(|task| {
                            if place.pass(task.waker()) { Poll::Ready(()) } else { Poll::Pending }
                        })
                        .await;
                        passes.borrow_mut().push(number);
                    }
                })
            };
        join_all((0..3).map(walker)).await;
        assert_eq!(*passes.borrow(), [0, 1, 2, 0, 1, 2]);
    }
}
