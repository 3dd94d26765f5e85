//! A batch of outcomes, laid out as the arrays that the `settle` function takes.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio_postgres::Row;

use super::Node;
use super::rows::Id;
use super::settler::{Run, Settling};
use crate::error::Result;
use crate::model::{Attempt, Failure, Timestamp};
use crate::store::Fate;
use crate::store::cipher::{Cipher, Purpose};

const SETTLE: &str = "SELECT * FROM settle($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, \
    $14, $15, $16, $17, $18, $19, $20, $21, $22, $23, $24, $25, $26, $27, $28, $29)";

#[derive(Default)]
pub(super) struct Settlement {
    node: i32,
    ordered_workspaces: BTreeSet<i32>,
    queues: Queues,
    deliveries: Deliveries,
    attempts: Attempts,
}

#[derive(Default)]
struct Queues {
    numbers: Vec<i32>,
    shards: Vec<i32>,
    epochs: Vec<i64>,
    delivered: Vec<i32>,
    failed: Vec<i32>,
    ended: Vec<i32>,
    died: Vec<i32>,
}

#[derive(Default)]
struct Deliveries {
    /// Positions in [`Queues`], from 1.
    of: Vec<i32>,
    events: Vec<Id>,
    lanes: Vec<i16>,
    ranks: Vec<i64>,
    places: Vec<i64>,
    keys: Vec<i64>,
    attempts: Vec<i32>,
    retries: Vec<Option<i64>>,
    /// 0 if delivered, and `None` for a retry.
    failures: Vec<Option<i16>>,
}

#[derive(Default)]
struct Attempts {
    of: Vec<i32>,
    events: Vec<Id>,
    numbers: Vec<i32>,
    began: Vec<i64>,
    durations: Vec<i32>,
    statuses: Vec<Option<i16>>,
    failures: Vec<i16>,
    internal: Vec<bool>,
    responses: Vec<Option<Vec<u8>>>,
}

fn code(failure: Failure) -> i16 {
    failure.code().cast_signed()
}

impl Settlement {
    /// `runs` are in the order of their queues.
    pub fn new(node: &Node, runs: &[Run]) -> Self {
        let mut settlement = Self::default();
        for runs in runs.chunk_by(|one, next| Arc::ptr_eq(&one.0, &next.0)) {
            let backlog = &runs[0].0;
            settlement.node = backlog.lease.node;
            if backlog.queue.ordered {
                settlement.ordered_workspaces.insert(backlog.queue.workspace.0.cast_signed());
            }
            let queues = &mut settlement.queues;
            queues.numbers.push(backlog.queue.number);
            queues.shards.push(backlog.queue.shard);
            queues.epochs.push(backlog.lease.epoch);
            let (of, cipher) =
                (queues.numbers.len() as i32, node.catalog.cipher(backlog.queue.workspace).ok());
            let [mut delivered, mut failed, mut ended, mut died] = [0; 4];
            for outcome in runs.iter().flat_map(|(_, outcomes)| outcomes) {
                if let Some(attempt) = &outcome.attempt {
                    settlement.attempts.push(of, attempt, cipher.as_deref());
                }
                let Some((_, fate)) = outcome.delivery else { continue };
                settlement.deliveries.push(of, outcome);
                let error = outcome.attempt.as_ref().map(|attempt| attempt.error);
                delivered += i32::from(matches!(error, Some(None)));
                failed += i32::from(matches!(error, Some(Some(_))));
                ended += i32::from(!matches!(fate, Fate::RetryAt(_)));
                died += i32::from(matches!(fate, Fate::Dead(_)));
            }
            queues.delivered.push(delivered);
            queues.failed.push(failed);
            queues.ended.push(ended);
            queues.died.push(died);
        }
        settlement
    }

    /// Returns the deliveries that are no longer parked. Storing a `batch` again changes nothing.
    pub async fn store(&self, node: &Node, batch: i64) -> Result<Vec<Row>> {
        let Self { queues: q, deliveries: d, attempts: a, .. } = self;
        let workspaces: Vec<_> = self.ordered_workspaces.iter().collect();
        let unix_ms = Timestamp::now().unix_ms().cast_signed();
        #[rustfmt::skip]
        let freed = node.links.settler.query(SETTLE, &[
            &self.node, &batch, &unix_ms, &workspaces,
            &q.numbers, &q.shards, &q.epochs, &q.delivered, &q.failed, &q.ended, &q.died,
            &d.of, &d.events, &d.lanes, &d.ranks, &d.places, &d.keys, &d.attempts, &d.retries, &d.failures,
            &a.of, &a.events, &a.numbers, &a.began, &a.durations,
            &a.statuses, &a.failures, &a.internal, &a.responses,
        ]).await?;
        Ok(freed)
    }
}

impl Deliveries {
    fn push(&mut self, of: i32, outcome: &Settling) {
        let Some((entry, fate)) = outcome.delivery else { return };
        let (retry, failure) = match fate {
            Fate::Delivered => (None, Some(0)),
            Fate::RetryAt(due) => (Some(due.0.cast_signed()), None),
            Fate::Dead(failure) => (None, Some(code(failure))),
        };
        self.of.push(of);
        self.events.push(Id(entry.event.0));
        self.lanes.push(entry.lane());
        self.ranks.push(entry.spot().0);
        self.places.push(entry.spot().1);
        self.keys.push(entry.ticket.key.cast_signed());
        self.attempts.push(outcome.counted(entry.ticket).attempts.cast_signed());
        self.retries.push(retry);
        self.failures.push(failure);
    }
}

impl Attempts {
    /// Without a cipher the workspace has been erased, and nothing of this will be stored.
    fn push(&mut self, of: i32, attempt: &Attempt, cipher: Option<&Cipher>) {
        let seal = |text: &String| cipher?.seal(Purpose::Response, text.as_bytes()).ok();
        self.of.push(of);
        self.events.push(Id(attempt.event_id.0));
        self.numbers.push(attempt.attempt.cast_signed());
        self.began.push(attempt.at.unix_ms().cast_signed());
        self.durations.push(attempt.duration_ms.cast_signed());
        self.statuses.push(attempt.status.map(u16::cast_signed));
        self.failures.push(attempt.error.map_or(0, code));
        self.internal.push(attempt.internal);
        self.responses.push(attempt.response.as_ref().and_then(seal));
    }
}
