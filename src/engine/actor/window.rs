//! The few deliveries that an actor holds in memory. The rest stay in the store.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::engine::budget::{Share, Standing};
use crate::error::Result;
use crate::model::Mode;
use crate::policy::Moment;
use crate::store::{Delivery, Pick, Queue, Taken, Want};

/// The wait after the store could not be read.
const READ_AGAIN: Duration = Duration::from_millis(500);
/// The most that one take may weigh.
const TAKE_BYTES: usize = 8 << 20;
/// What a delivery is expected to weigh, until some have been seen.
const FIRST_GUESS: usize = 2 << 10;
/// The wait after the others had used up the budget.
const ASK_AGAIN: Duration = Duration::from_millis(100);
const EXPIRE_AT_ONCE: usize = 256;
/// How long the store may take to offer the delivery that waited behind an expired one.
const NEXT_IN_LINE: Duration = Duration::from_secs(5);

pub(super) struct Window {
    pub queue: Arc<dyn Queue>,
    mode: Mode,
    ready: VecDeque<Delivery>,
    ready_bytes: usize,
    flying_bytes: usize,
    /// The mean weight in the last take.
    usual_bytes: usize,
    share: Share,
    taking: Option<Taking>,
    /// When the queue next has something, as far as is known.
    next_due: Option<Moment>,
    /// While set, deliveries that were due by then are being fetched, to die untried.
    expire_by: Option<Moment>,
    /// The last `expire_by` that found something, and until when news should renew it.
    expired_lately: Option<(Moment, Moment)>,
    /// Whether the last round would have used more deliveries.
    wanting: bool,
}

struct Taking {
    future: BoxFuture<'static, Result<Taken>>,
    /// Counted against the budget already, or actors that take together would each get what is left.
    bytes: usize,
    expire_by: Option<Moment>,
}

/// How many deliveries the actor could use soon.
#[derive(Debug, Clone, Copy)]
pub(super) struct Appetite {
    pub pick: Pick,
    pub count: usize,
}

impl Window {
    pub fn new(queue: Arc<dyn Queue>, mode: Mode, share: Share) -> Self {
        Self {
            queue,
            mode,
            ready: VecDeque::new(),
            ready_bytes: 0,
            flying_bytes: 0,
            usual_bytes: FIRST_GUESS,
            share,
            taking: None,
            next_due: Some(Moment(0)),
            expire_by: None,
            expired_lately: None,
            wanting: false,
        }
    }

    pub fn look_again(&mut self) {
        self.next_due = Some(Moment(0));
    }

    /// An ordering key's deliveries are offered one at a time, each with a signal of its own.
    pub fn go_on_expiring(&mut self, now: Moment) {
        self.expired_lately.take_if(|(_, until)| *until < now);
        self.expire_by = self.expire_by.or(self.expired_lately.map(|(due_by, _)| due_by));
    }

    pub fn expire(&mut self, due_by: Moment) {
        self.expire_by = Some(due_by);
        self.release();
    }

    /// Takes from the queue until the window is half of `appetite` or more, without waiting.
    ///
    /// Returns deliveries that have expired.
    pub fn fill(
        &mut self,
        appetite: Appetite,
        standing: Standing,
        now: Moment,
        task: &mut Context<'_>,
    ) -> Vec<Delivery> {
        self.wanting = false;
        if self.taking.is_none() {
            let want = self.want(appetite, standing, now);
            let expire_by = self.expire_by.take();
            self.taking = want.map(|want| self.begin(want, expire_by));
        }
        let Some(Taking { future, expire_by, .. }) = &mut self.taking else { return Vec::new() };
        let (Poll::Ready(result), expire_by) = (future.poll_unpin(task), *expire_by) else {
            return Vec::new();
        };
        self.taking = None;
        let taken = result
            .unwrap_or_else(|_| Taken { deliveries: Vec::new(), next_due: Some(now + READ_AGAIN) });
        // A signal that came during the take has set `next_due` already.
        self.next_due = self.next_due.into_iter().chain(taken.next_due).min();
        if let Some(due_by) = expire_by {
            if !taken.deliveries.is_empty() {
                self.expired_lately = Some((due_by, now + NEXT_IN_LINE));
                self.go_on_expiring(now);
            }
            return taken.deliveries;
        }
        let bytes = taken.deliveries.iter().map(|it| it.event.weight()).sum::<usize>();
        self.usual_bytes = bytes.checked_div(taken.deliveries.len()).unwrap_or(self.usual_bytes);
        self.ready_bytes += bytes;
        self.ready.extend(taken.deliveries);
        Vec::new()
    }

    fn want(
        &mut self,
        Appetite { pick, count }: Appetite,
        standing: Standing,
        now: Moment,
    ) -> Option<Want> {
        if let Some(due_by) = self.expire_by {
            return Some(Want {
                pick: Pick::Oldest,
                count: EXPIRE_AT_ONCE,
                bytes: TAKE_BYTES / 8,
                due_by,
            });
        }
        let bytes = self.room(count, standing)?;
        self.next_due.take_if(|due| *due <= now)?;
        Some(Want { pick, count: count - self.ready.len(), bytes, due_by: now })
    }

    fn begin(&self, want: Want, expire_by: Option<Moment>) -> Taking {
        let bytes = want.bytes.min(want.count * self.usual_bytes * 2);
        // A pull is answered from one take, so a low guess must not cut it short.
        let want = if self.mode == Mode::Pull { want } else { Want { bytes, ..want } };
        Taking { future: self.queue.take(want), bytes, expire_by }
    }

    /// The bytes that may be taken, if the window has run low.
    fn room(&self, count: usize, standing: Standing) -> Option<usize> {
        let held = self.ready_bytes + self.flying_bytes;
        let bytes = self.share.allowance(standing).saturating_sub(held).min(TAKE_BYTES);
        let is_low = count > 0 && self.ready.len() <= count / 2 && self.ready_bytes <= bytes;
        (is_low && (bytes > 0 || held == 0)).then_some(bytes)
    }

    /// When [`Self::fill`] will next have work, unless something else wakes the actor first.
    pub fn next_fill(
        &mut self,
        appetite: Appetite,
        standing: Standing,
        now: Moment,
    ) -> Option<Moment> {
        self.wanting = self.room(appetite.count, standing).is_some();
        let is_starved =
            appetite.count > 0 && self.ready.is_empty() && standing == Standing::Responsive;
        match (&self.taking, self.expire_by) {
            (Some(_), _) => None,
            (None, Some(_)) => Some(Moment(0)),
            (None, None) if self.wanting => self.next_due,
            // Nobody is told when the budget frees, and the attempts under way may take long.
            (None, None) if is_starved => self.next_due.map(|due| due.max(now + ASK_AGAIN)),
            (None, None) => None,
        }
    }

    /// Whether deliveries may be about to arrive.
    pub fn is_busy(&self, now: Moment) -> bool {
        self.taking.is_some() || (self.wanting && self.next_due.is_some_and(|due| due <= now))
    }

    pub fn len(&self) -> usize {
        self.ready.len()
    }

    pub fn front(&self) -> Option<&Delivery> {
        self.ready.front()
    }

    pub fn pop(&mut self) -> Option<Delivery> {
        self.ready.pop_front().inspect(|delivery| self.ready_bytes -= delivery.event.weight())
    }

    /// Counts an attempt's payload against the budget, until it has [`Self::landed`].
    pub fn flying(&mut self, bytes: usize) {
        self.flying_bytes += bytes;
    }

    pub fn landed(&mut self, bytes: usize) {
        self.flying_bytes -= bytes;
    }

    /// Gives back what has not been started.
    pub fn release(&mut self) {
        if !self.ready.is_empty() {
            self.queue.release(self.ready.drain(..).map(|delivery| delivery.ticket).collect());
            self.ready_bytes = 0;
            self.look_again();
        }
    }

    pub fn rest(&mut self) {
        let coming = self.taking.as_ref().map_or(0, |taking| taking.bytes);
        self.share.hold(coming + self.ready_bytes + self.flying_bytes);
        if self.ready.is_empty() && self.flying_bytes == 0 {
            self.ready = VecDeque::new();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use parking_lot::Mutex;

    use super::*;
    use crate::engine::budget::{Budgets, PAYLOAD_BYTES};
    use crate::store::{Outcome, Ticket};

    /// Adds up the bytes that it is asked for, and never answers.
    #[derive(Default)]
    struct SlowDisk(Mutex<usize>);

    impl Queue for SlowDisk {
        fn take(&self, want: Want) -> BoxFuture<'static, Result<Taken>> {
            *self.0.lock() += want.bytes;
            std::future::pending().boxed()
        }

        fn settle(&self, _: Vec<Outcome>) {}

        fn release(&self, _: Vec<Ticket>) {}
    }

    #[test]
    fn takes_that_are_under_way_together_stay_within_the_budget() {
        let (disk, budgets) = (Arc::new(SlowDisk::default()), Budgets::new(0));
        let mut windows = Vec::from_iter(
            (0..1000).map(|_| Window::new(disk.clone(), Mode::Webhook, budgets.bytes.share())),
        );
        for window in &mut windows {
            let appetite = Appetite { pick: Pick::Oldest, count: 128 };
            let task = &mut Context::from_waker(Waker::noop());
            window.fill(appetite, Standing::Responsive, Moment(1), task);
            window.rest();
        }
        assert!((PAYLOAD_BYTES / 2..=PAYLOAD_BYTES).contains(&*disk.0.lock()));
    }

    #[test]
    fn a_window_that_the_budget_refuses_asks_again() {
        let (disk, budgets) = (Arc::new(SlowDisk::default()), Budgets::new(0));
        let mut others = budgets.bytes.share();
        others.hold(PAYLOAD_BYTES);
        let mut window = Window::new(disk, Mode::Handler, budgets.bytes.share());
        window.flying(1);
        let (appetite, now) = (Appetite { pick: Pick::Oldest, count: 1 }, Moment(1));
        assert_eq!(window.next_fill(appetite, Standing::Responsive, now), Some(now + ASK_AGAIN));
    }
}
