//! The embedded store's [`Queue`]: a backlog as its actor takes from it and settles it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};

use super::Shared;
use super::fault::Fallible;
use super::inbox::Haste;
use super::queues::Rows;
use super::record::{Id, Next, Settled, StoredAttempt, StoredOutcome};
use super::state::SharedBacklog;
use crate::error::Result;
use crate::model::{Attempt, SubscriptionId, Timestamp, WorkspaceInfo};
use crate::store::cipher::Purpose;
use crate::store::{Delivery, Fate, Outcome, Queue, Signal, Taken, Ticket, Want};

/// Keeps a record small enough to read for the sake of one attempt.
const OUTCOMES_A_RECORD: usize = 64;
const CONGESTION_WAIT: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(super) struct Feed {
    shared: Arc<Shared>,
    workspace: Arc<WorkspaceInfo>,
    subscription: SubscriptionId,
    backlog: SharedBacklog,
    epoch: u64,
}

/// A take whose deliveries are being given their events.
struct Loading {
    taken: Taken,
    /// Those that have none yet.
    tickets: std::vec::IntoIter<Ticket>,
    bytes: usize,
    want: Want,
}

impl Loading {
    fn next(&self) -> Option<Ticket> {
        let has_room = self.taken.deliveries.is_empty() || self.bytes < self.want.bytes;
        self.tickets.as_slice().first().copied().filter(|_| has_room)
    }

    fn push(&mut self, delivery: Delivery) {
        self.tickets.next();
        self.bytes += delivery.event.weight();
        self.taken.deliveries.push(delivery);
    }
}

impl Feed {
    pub fn new(
        shared: Arc<Shared>,
        workspace: Arc<WorkspaceInfo>,
        backlog: SharedBacklog,
        signal: Arc<Signal>,
    ) -> Self {
        let mut locked = backlog.lock();
        let (subscription, epoch) = (locked.id, locked.reading.restart(signal));
        drop(locked);
        Self { shared, workspace, subscription, backlog, epoch }
    }

    /// Picks deliveries, and gives events to as many as memory has them for.
    ///
    /// Without `rows`, `None` means that sled is needed.
    fn begin(&self, rows: Option<&Rows>, want: Want) -> Fallible<Option<Loading>> {
        let mut backlog = self.backlog.lock();
        if rows.is_none()
            && (backlog.take_needs_rows(&want) || self.shared.loaded.lock().indexes.is_none())
        {
            return Ok(None);
        }
        let is_current = backlog.reading.epoch == self.epoch;
        let (tickets, next_due) =
            if is_current { backlog.take(rows, &want)? } else { Default::default() };
        drop(backlog);
        let taken = Taken { deliveries: Vec::with_capacity(tickets.len()), next_due };
        let mut loading = Loading { taken, tickets: tickets.into_iter(), bytes: 0, want };
        let mut recent = self.shared.recent.lock();
        while let Some((ticket, event)) =
            loading.next().and_then(|it| Some((it, recent.take(it.event)?)))
        {
            loading.push(Delivery { event, ticket });
        }
        Ok(Some(loading))
    }

    fn read_rest(&self, mut loading: Loading) -> Fallible<Taken> {
        let mut reader = self.shared.log.reader();
        while let Some(ticket) = loading.next() {
            let upcoming = loading.tickets.as_slice().iter().map(|ticket| ticket.event);
            let recent = self.shared.recent.lock().take(ticket.event);
            let event = match recent {
                None => {
                    self.shared.read_event(&mut reader, &self.workspace, ticket.event, upcoming)
                }
                event => Ok(event),
            };
            match event {
                Ok(Some(event)) => loading.push(Delivery { event, ticket }),
                Ok(None) => {
                    let metrics = &self.shared.metrics;
                    self.settle(vec![Outcome::of_damaged(ticket, self.subscription, metrics)]);
                    loading.tickets.next();
                }
                Err(fault) if loading.taken.deliveries.is_empty() => {
                    self.end(loading);
                    return Err(fault);
                }
                Err(_) => break,
            }
        }
        Ok(self.end(loading))
    }

    /// Gives back what there was no room for.
    fn end(&self, Loading { mut taken, tickets, want, .. }: Loading) -> Taken {
        if tickets.len() > 0 {
            self.release(tickets.collect());
            taken.next_due = Some(want.due_by);
        }
        taken
    }

    fn store_attempt(&self, attempt: Attempt) -> StoredAttempt {
        let seal = |text: String| {
            let cipher = self.shared.keyring.cipher(self.workspace.number).ok()?;
            cipher.seal(Purpose::Response, text.as_bytes()).ok()
        };
        StoredAttempt {
            event: Id(attempt.event_id.0),
            number: attempt.attempt,
            unix_ms: attempt.at.unix_ms(),
            duration_ms: attempt.duration_ms,
            status: attempt.status,
            failure: attempt.error.map_or(0, |failure| failure.code()),
            internal: attempt.internal,
            sealed_response: attempt.response.and_then(seal),
        }
    }
}

impl Queue for Feed {
    fn take(&self, want: Want) -> BoxFuture<'static, Result<Taken>> {
        if self.shared.inbox.is_congested() {
            let next_due = Some(self.shared.clock.now() + CONGESTION_WAIT);
            return ready(Ok(Taken { deliveries: Vec::new(), next_due })).boxed();
        }
        match self.begin(None, want) {
            Ok(Some(loading)) if loading.next().is_none() => ready(Ok(self.end(loading))).boxed(),
            Ok(Some(loading)) => {
                // Not through `Shared::read`, which may refuse, and these deliveries are held.
                let feed = self.clone();
                let task = self.shared.runtime.spawn_blocking(move || feed.read_rest(loading));
                task.map(|result| Ok(result.map_err(crate::error::Error::storage)??)).boxed()
            }
            Ok(None) => {
                let feed = self.clone();
                let take = move |_: &Shared, indexes: &super::Indexes| {
                    feed.begin(Some(&indexes.rows), want)?
                        .map_or(Ok(Taken::default()), |it| feed.read_rest(it))
                };
                self.shared.read(take).boxed()
            }
            Err(fault) => ready(Err(self.shared.report(fault))).boxed(),
        }
    }

    fn settle(&self, mut outcomes: Vec<Outcome>) {
        let mut backlog = self.backlog.lock();
        let is_current = backlog.reading.epoch == self.epoch;
        outcomes.retain(|it| {
            it.delivery
                .is_none_or(|(ticket, _)| is_current && backlog.reading.begin_settling(&ticket))
        });
        let haste = if backlog.ordered { Haste::Urgent } else { Haste::Lazy };
        drop(backlog);

        let store = |Outcome { attempt, delivery }| StoredOutcome {
            attempt: attempt.map(|attempt| self.store_attempt(attempt)),
            delivery: delivery.map(|(ticket, fate)| match fate {
                Fate::Delivered => (ticket, Next::Gone),
                Fate::RetryAt(due) => (ticket, Next::RetryAt(due)),
                Fate::Dead(failure) => (ticket, Next::Dead(failure.code())),
            }),
        };
        let mut outcomes = outcomes.into_iter().map(store);
        while outcomes.len() > 0 {
            let settled = Settled {
                workspace: self.workspace.number,
                subscription: Id(self.subscription.0),
                unix_ms: Timestamp::now().unix_ms(),
                outcomes: outcomes.by_ref().take(OUTCOMES_A_RECORD).collect(),
            };
            self.shared.inbox.settle(settled, haste);
        }
    }

    fn release(&self, tickets: Vec<Ticket>) {
        let mut backlog = self.backlog.lock();
        if backlog.reading.epoch == self.epoch {
            tickets.iter().for_each(|ticket| backlog.reading.release(ticket));
        }
    }
}
