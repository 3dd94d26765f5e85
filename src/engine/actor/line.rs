//! A line in which the actors of one arbiter wait to be called. A task serves it while it lasts.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::task::Waker;

use tokio::time::Instant;

#[derive(Default)]
pub(super) struct Line {
    waiting: RefCell<VecDeque<Weak<Waiting>>>,
    is_served: Cell<bool>,
}

struct Waiting {
    since: Instant,
    is_called: Cell<bool>,
    waker: Waker,
}

/// An actor's place in a line, if it has one.
#[derive(Default)]
pub(super) struct Place(Option<Rc<Waiting>>);

impl Place {
    pub fn is_taken(&self) -> bool {
        self.0.is_some()
    }

    pub fn is_called(&self) -> bool {
        self.0.as_ref().is_some_and(|waiting| waiting.is_called.get())
    }

    pub fn leave(&mut self) {
        self.0 = None;
    }
}

impl Line {
    /// Starts `serve` unless it is running. It must end once [`Self::close_if_empty`] says so.
    pub fn join<F>(&self, since: Instant, waker: &Waker, serve: fn() -> F) -> Place
    where
        F: Future<Output = ()> + 'static,
    {
        let waiting = Rc::new(Waiting { since, is_called: false.into(), waker: waker.clone() });
        self.waiting.borrow_mut().push_back(Rc::downgrade(&waiting));
        if !self.is_served.replace(true) {
            actix::spawn(serve());
        }
        Place(Some(waiting))
    }

    /// Calls the first who has been waiting since a time that `qualifies`, if anyone has.
    pub fn call_first(&self, qualifies: impl Fn(Instant) -> bool) -> bool {
        let mut line = self.waiting.borrow_mut();
        let is_next = |it: &Weak<Waiting>| it.upgrade().is_some_and(|it| qualifies(it.since));
        let next = line.iter().position(is_next).and_then(|index| line.remove(index)?.upgrade());
        next.inspect(|next| {
            next.is_called.set(true);
            next.waker.wake_by_ref();
        })
        .is_some()
    }

    /// Forgets those at the front who have left, and returns whether that was all of them.
    pub fn close_if_empty(&self) -> bool {
        let mut line = self.waiting.borrow_mut();
        while line.pop_front_if(|waiting| waiting.strong_count() == 0).is_some() {}
        self.is_served.set(!line.is_empty());
        line.is_empty()
    }
}
