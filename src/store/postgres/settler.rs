//! Stores outcomes in batches, and keeps them for as long as the database is away.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{sleep, timeout};

use super::Node;
use super::backlog::Backlog;
use super::rows::Entry;
use super::settlement::Settlement;
use crate::error::{Error, Result};
use crate::model::Attempt;
use crate::store::{Fate, Ticket};

/// How long outcomes that nothing waits for are left to gather.
const GATHER: Duration = Duration::from_millis(20);
const BATCH: usize = 4000;
/// With this many outcomes unstored, no more deliveries are given out.
const CONGESTED: usize = 16_000;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Settling {
    pub attempt: Option<Attempt>,
    pub delivery: Option<(Entry, Fate)>,
}

impl Settling {
    /// The delivery's ticket once this is stored, but for where it then waits.
    pub fn counted(&self, ticket: Ticket) -> Ticket {
        Ticket { attempts: ticket.attempts.saturating_add(self.attempt.is_some().into()), ..ticket }
    }

    fn retry(&self) -> Option<Entry> {
        let Some((entry, Fate::RetryAt(due))) = self.delivery else { return None };
        Some(Entry { ticket: Ticket { due, timed: true, ..self.counted(entry.ticket) }, ..entry })
    }
}

/// Outcomes of one queue.
pub(super) type Run = (Arc<Backlog>, Vec<Settling>);

enum Item {
    Outcomes(Run),
    Flush(oneshot::Sender<Result<()>>),
}

#[derive(Default)]
pub(super) struct Outbox {
    items: Mutex<VecDeque<Item>>,
    unstored: AtomicUsize,
    filled: Notify,
    urgent: Notify,
}

impl Outbox {
    pub fn push(&self, backlog: &Arc<Backlog>, outcomes: Vec<Settling>) {
        if outcomes.is_empty() {
            return;
        }
        let unstored = self.unstored.fetch_add(outcomes.len(), Ordering::Relaxed);
        self.items.lock().push_back(Item::Outcomes((backlog.clone(), outcomes)));
        self.filled.notify_one();
        // The next delivery of a key waits for this one's end.
        if backlog.queue.ordered || unstored >= BATCH {
            self.urgent.notify_one();
        }
    }

    pub fn is_congested(&self) -> bool {
        self.unstored.load(Ordering::Relaxed) >= CONGESTED
    }

    pub async fn flush(&self) -> Result<()> {
        let (reply, answer) = oneshot::channel();
        self.items.lock().push_back(Item::Flush(reply));
        self.filled.notify_one();
        self.urgent.notify_one();
        answer.await.map_err(|_| Error::ShutDown)?
    }

    /// Takes the next runs that were made under one membership of the node.
    fn next_batch(&self) -> Vec<Run> {
        let (mut items, mut runs, mut count) = (self.items.lock(), Vec::<Run>::new(), 0);
        let fits = |item: &Item, runs: &[Run], count| match (item, runs.first()) {
            (_, None) | (Item::Flush(_), _) => true,
            (Item::Outcomes((it, _)), Some((first, _))) => {
                count < BATCH && it.lease.node == first.lease.node
            }
        };
        let mut flushes = Vec::new();
        while let Some(item) = items.pop_front_if(|item| fits(item, &runs, count)) {
            match item {
                Item::Outcomes(run) => {
                    count += run.1.len();
                    runs.push(run);
                }
                Item::Flush(reply) if runs.is_empty() => drop(reply.send(Ok(()))),
                flush => flushes.push(flush),
            }
        }
        // They are answered when the batch after this one is taken.
        flushes.into_iter().for_each(|flush| items.push_front(flush));
        runs
    }

    fn has_haste(&self) -> bool {
        matches!(self.items.lock().front(), Some(Item::Flush(_)))
            || self.unstored.load(Ordering::Relaxed) >= BATCH
    }

    pub fn refuse_flushes(&self, error: &Error) {
        let mut items = self.items.lock();
        for item in std::mem::take(&mut *items) {
            match item {
                Item::Flush(reply) => drop(reply.send(Err(error.clone()))),
                outcomes => items.push_back(outcomes),
            }
        }
    }
}

pub(super) async fn run(node: Arc<Node>) {
    let outbox = &node.outbox;
    for batch in 1.. {
        if outbox.items.lock().is_empty() {
            outbox.filled.notified().await;
        }
        if !outbox.has_haste() {
            let _ = timeout(GATHER, outbox.urgent.notified()).await;
        }
        let runs = outbox.next_batch();
        if !runs.is_empty() {
            store(&node, batch, runs).await;
        }
    }
}

async fn store(node: &Node, batch: i64, mut runs: Vec<Run>) {
    runs.sort_by_key(|(backlog, _)| (backlog.queue.number, backlog.lease.epoch));
    let settlement = Settlement::new(node, &runs);
    let mut is_repeat = false;
    let freed = loop {
        match settlement.store(node, batch).await {
            Ok(freed) => break freed,
            Err(error) => {
                if !is_repeat && node.health().is_ok() {
                    tracing::warn!(%error, "outcomes could not be stored; trying until they are");
                }
                is_repeat = true;
                node.outbox.refuse_flushes(&error);
                sleep(RETRY_PAUSE).await;
            }
        }
    };
    let room = node.backlogs.room();
    for (backlog, outcomes) in &runs {
        let mut state = backlog.state.lock();
        let mut has_more = is_repeat;
        for outcome in outcomes {
            let Some((entry, _)) = outcome.delivery else { continue };
            has_more |= outcome.retry().is_some();
            state.reading.land(entry.ticket.place, outcome.retry(), room);
        }
        if is_repeat {
            // The answer that was lost may have named deliveries that are no longer parked.
            state.reading.doubt();
        }
        if has_more {
            state.signal.raise();
        }
        node.outbox.unstored.fetch_sub(outcomes.len(), Ordering::Relaxed);
    }
    for row in freed {
        if let Some(backlog) = node.backlogs.get(row.get("queue")) {
            let mut state = backlog.state.lock();
            state.reading.offer(Entry::read(&row), room);
            state.signal.raise();
        }
    }
}
