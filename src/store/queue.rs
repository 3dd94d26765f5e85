//! A subscription's pending deliveries, as its actor sees them.
//!
//! The store keeps order, too: of an ordered subscription's deliveries with one key, only the
//! first can be taken, and the next once the first's end is durable.

use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;

use futures_util::future::BoxFuture;
use futures_util::task::AtomicWaker;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::metrics::Metrics;
use crate::model::{Attempt, Event, Failure, SubscriptionId};
use crate::policy::Moment;

pub(crate) trait Queue: Send + Sync {
    /// Takes deliveries that are due. None is given out again until it has been settled.
    fn take(&self, want: Want) -> BoxFuture<'static, Result<Taken>>;

    /// Records outcomes in the background, trying until it succeeds.
    fn settle(&self, outcomes: Vec<Outcome>);

    /// Gives back deliveries that were taken and not attempted.
    fn release(&self, tickets: Vec<Ticket>);

    /// The [`Signal`] is raised when this comes to be `Held` again, or ends.
    fn tenure(&self) -> Tenure {
        Tenure::Held
    }
}

/// Whether this node may start a subscription's attempts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(feature = "postgres"), expect(dead_code, reason = "only PostgreSQL is shared"))]
pub(crate) enum Tenure {
    Held,
    /// Not until it has heard from the database: another node may have taken over.
    InDoubt,
    /// Never again through this queue. The next owner starts once it has been dropped.
    Over,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Want {
    pub pick: Pick,
    pub count: usize,
    /// Stop once the events weigh this much. The first is taken whatever it weighs.
    pub bytes: usize,
    /// Only deliveries due by then.
    pub due_by: Moment,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pick {
    /// Oldest first, with first tries and timed ones (retries, delays, replays) sharing evenly.
    Oldest,
    /// The newest that has never been tried, or else the oldest timed one.
    Probe,
}

#[derive(Debug, Default)]
pub(crate) struct Taken {
    pub deliveries: Vec<Delivery>,
    /// When another take will find something: not after `due_by` if there is more already.
    /// With `None`, nothing comes until the [`Signal`] is raised.
    pub next_due: Option<Moment>,
}

#[derive(Debug, Clone)]
pub(crate) struct Delivery {
    pub event: Event,
    pub ticket: Ticket,
}

/// A delivery's state in the store, which comes back with its outcome.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ticket {
    /// The store's own reference to the event.
    pub event: u64,
    /// Attempts that have failed since it was published or last replayed.
    pub attempts: u32,
    pub replays: u32,
    /// When its next attempt is due.
    pub due: Moment,
    /// When its first attempt was due.
    pub since: Moment,
    /// Whether it waits for `due` among the timed deliveries, rather than its turn among first tries.
    pub timed: bool,
    /// A hash of its ordering key; 0 in a subscription that is not ordered.
    pub key: u64,
    /// Its place among the deliveries with that key.
    pub place: u64,
}

#[derive(Debug, Clone)]
pub(crate) struct Outcome {
    /// `None` when a delivery expires untried.
    pub attempt: Option<Attempt>,
    /// `None` for a test, which is in no queue.
    pub delivery: Option<(Ticket, Fate)>,
}

impl Outcome {
    /// Reports a delivery whose event is missing or damaged, and makes it a dead letter.
    pub(super) fn of_damaged(
        ticket: Ticket,
        subscription: SubscriptionId,
        metrics: &Metrics,
    ) -> Self {
        tracing::error!(%subscription, "a delivery is given up: its event is missing or damaged");
        metrics.observe_damage();
        Self { attempt: None, delivery: Some((ticket, Fate::Dead(Failure::Expired))) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    Delivered,
    RetryAt(Moment),
    Dead(Failure),
}

/// Tells an actor that its queue has more. Any number of raises cost one wake-up.
#[derive(Debug, Default)]
pub(crate) struct Signal {
    raised: AtomicBool,
    waker: AtomicWaker,
}

impl Signal {
    pub fn raise(&self) {
        if !self.raised.swap(true, Ordering::AcqRel) {
            self.waker.wake();
        }
    }

    /// Lowers the signal, says whether it was raised, and has the next raise wake `waker`.
    pub fn lower(&self, waker: &Waker) -> bool {
        self.waker.register(waker);
        self.raised.swap(false, Ordering::AcqRel)
    }
}
