//! Delivery by lease: a consumer asks for events, and has a while to answer for each.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use foldhash::HashMap;
use serde::Serialize;
use tokio::sync::oneshot;

use crate::error::{Error, Result};
use crate::model::{Event, Receipt};
use crate::policy::Moment;

/// The most pulls that may wait on one subscription.
const MAX_WAITING: usize = 1000;
/// The most unanswered leases of one pull subscription. They hold no payload.
pub(crate) const MAX_LEASES: usize = 100_000;

/// An event that a consumer has been given, and must `ack` or `nack`.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Leased {
    /// What to answer with.
    pub receipt: Receipt,
    /// Which attempt this is, from 1.
    pub attempt: u32,
    /// The event.
    pub event: Event,
}

/// A consumer's request for events.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Pull {
    pub max: usize,
    /// How long to wait for the first.
    pub wait: Duration,
    pub lease: Duration,
}

pub(crate) type Reply = oneshot::Sender<Result<Vec<Leased>>>;

struct Waiter {
    pull: Pull,
    until: Moment,
    reply: Reply,
}

/// The waiting pulls and open leases of one subscription. `T` is what a lease stands for.
pub(crate) struct Leases<T> {
    waiting: VecDeque<Waiter>,
    open: HashMap<Receipt, (Moment, T)>,
    deadlines: BTreeSet<(Moment, Receipt)>,
}

impl<T> Default for Leases<T> {
    fn default() -> Self {
        Self { waiting: VecDeque::new(), open: HashMap::default(), deadlines: BTreeSet::new() }
    }
}

impl<T> Leases<T> {
    pub fn wait(&mut self, pull: Pull, reply: Reply, now: Moment) {
        if self.waiting.len() < MAX_WAITING {
            self.waiting.push_back(Waiter { pull, until: now + pull.wait, reply });
        } else {
            let _ = reply.send(Err(Error::Overloaded));
        }
    }

    /// How many events the next pull, and all the waiting pulls together, can take while at most
    /// `window` leases are open.
    pub fn demand(&mut self, window: usize) -> (usize, usize) {
        self.waiting.retain(|waiter| !waiter.reply.is_closed());
        let room = window.saturating_sub(self.open.len());
        let mut wanted = self.waiting.iter().map(|waiter| waiter.pull.max);
        let next = wanted.next().unwrap_or(0);
        (next.min(room), (next + wanted.sum::<usize>()).min(room))
    }

    /// Answers the next pull. Returns the leases that it did not get because it had just left.
    pub fn grant(&mut self, items: Vec<(Event, u32, T)>, now: Moment) -> Vec<T> {
        let Some(Waiter { pull, reply, .. }) = self.waiting.pop_front() else {
            return items.into_iter().map(|(.., held)| held).collect();
        };
        let deadline = now + pull.lease;
        let lease = |(event, attempt, held)| {
            let receipt = Receipt::generate();
            self.open.insert(receipt, (deadline, held));
            self.deadlines.insert((deadline, receipt));
            Leased { receipt, attempt, event }
        };
        let unsent = reply.send(Ok(items.into_iter().map(lease).collect())).err();
        unsent.into_iter().flatten().flatten().filter_map(|item| self.close(item.receipt)).collect()
    }

    /// Ends a lease. A stale, repeated or foreign receipt names none.
    pub fn close(&mut self, receipt: Receipt) -> Option<T> {
        let (deadline, held) = self.open.remove(&receipt)?;
        self.deadlines.remove(&(deadline, receipt));
        Some(held)
    }

    pub fn pop_expired(&mut self, now: Moment) -> Option<T> {
        let &(_, receipt) = self.deadlines.first().filter(|(deadline, _)| *deadline <= now)?;
        self.close(receipt)
    }

    /// Sends away, with nothing, the pulls whose wait ends by `now`.
    pub fn dismiss(&mut self, now: Moment) {
        while let Some(index) = self.waiting.iter().position(|waiter| waiter.until <= now) {
            if let Some(waiter) = self.waiting.remove(index) {
                let _ = waiter.reply.send(Ok(Vec::new()));
            }
        }
    }

    pub fn next_expiry(&self) -> Option<Moment> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }

    pub fn next_dismissal(&self) -> Option<Moment> {
        self.waiting.iter().map(|waiter| waiter.until).min()
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.open.is_empty()
    }
}
