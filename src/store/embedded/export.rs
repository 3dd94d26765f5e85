//! Writes a backup: a fresh snapshot of the queues, and the log up to the snapshot's position.
//!
//! Commits go on meanwhile. Retention waits, so that the log up to there stays as it is.

use std::fs::File;

use foldhash::HashMap;

use super::fault::{Fallible, Fault};

use super::log::Position;
use super::log::scan::{Found, Layout, report_damage, scan_file};
use super::past::event_record;
use super::queues::entry::{self, Entry, Order, Stage};
use super::queues::{Counts, LaneId, RowKey};
use super::record::{Id, Record, StoredAttempt, StoredDocument};
use super::recovery::decode;
use super::state::{Meta, Totals};
use super::upkeep::Upkeep;
use super::{Shared, snapshot};
use crate::error::Error;
use crate::model::{EventId, SubscriptionId, Timestamp, WorkspaceNo};
use crate::policy::Moment;
use crate::store::DocumentId;
use crate::store::backup::{Export, Item, SavedAttempt, SavedDelivery, SavedEvent, WrappedKey};
use crate::store::cipher::Idempotency;
use crate::store::naming::FirstUse;

pub(super) fn export(shared: &std::sync::Arc<Shared>, out: Export) -> Fallible<()> {
    let Some(_alone) = shared.exporting.try_lock() else {
        return Err(Error::LimitReached("another backup is being taken".into()).into());
    };
    let tending = shared.tending.lock();
    let mut upkeep = Upkeep::new(shared.clone());
    // After a checkpoint has failed, another would leave out the changes that it had taken.
    let indexes = upkeep.usable().ok_or_else(|| {
        Error::storage("the queues are being loaded again, or the disk has no room for a snapshot")
    })?;
    let position = upkeep.checkpoint(&indexes)?;
    snapshot::write(&shared.folder, &indexes.rows, position)?;
    // Keys are destroyed only by a checkpoint, so each workspace of the snapshot has its own.
    let (rows, keys) = (File::open(shared.folder.snapshot())?, shared.keyring.wrapped()?);
    drop((indexes, tending));

    let mut exporter = Exporter {
        shared,
        out,
        keys,
        owners: HashMap::default(),
        now: Timestamp::from_unix_ms(shared.clock.cautious_unix_ms()),
        skew_ms: shared.clock.skew_ms(),
    };
    exporter.catalog(&rows)?;
    exporter.history(position)?;
    exporter.deliveries(&rows)?;
    Ok(shared.runtime.block_on(exporter.out.finish())?)
}

struct Exporter<'a> {
    shared: &'a Shared,
    out: Export,
    /// After the catalog, only of the workspaces that exist.
    keys: HashMap<WorkspaceNo, WrappedKey>,
    owners: HashMap<SubscriptionId, WorkspaceNo>,
    now: Timestamp,
    skew_ms: i64,
}

impl Exporter<'_> {
    fn push(&mut self, item: Item) -> Fallible<()> {
        Ok(self.shared.runtime.block_on(self.out.push(&item))?)
    }

    fn catalog(&mut self, rows: &File) -> Fallible<()> {
        let (mut meta, mut workspaces, mut totals) =
            (Meta::default(), Vec::new(), HashMap::default());
        each_row(rows, |key, value| {
            match key {
                RowKey::Meta => meta = decode(value)?,
                RowKey::Document(number, DocumentId::Workspace) => workspaces.push(number),
                RowKey::Totals(number) => drop(totals.insert(number, decode::<Totals>(value)?)),
                _ => {}
            }
            Ok(())
        })?;
        let Meta { next_workspace, last_event, .. } = meta;
        self.push(Item::Start {
            taken_at: Timestamp::now().unix_ms(),
            next_workspace,
            last_event,
        })?;
        let mut keys = std::mem::take(&mut self.keys);
        for (number, key) in workspaces.into_iter().filter_map(|it| keys.remove_entry(&it)) {
            let Totals { published, delivered, failed_attempts } =
                totals.remove(&number).unwrap_or_default();
            self.keys.insert(number, key.clone());
            self.push(Item::Workspace { number, key, published, delivered, failed_attempts })?;
        }
        each_row(rows, |key, value| match key {
            RowKey::Document(workspace, id) if self.keys.contains_key(&workspace) => {
                if let DocumentId::Subscription(id) = id {
                    self.owners.insert(SubscriptionId(id), workspace);
                }
                let StoredDocument { ordered, sealed } = decode(value)?;
                self.push(Item::Document { workspace, id, ordered, sealed })
            }
            RowKey::Counts(id) if self.owners.contains_key(&id) => {
                let Counts { delivered, failed_attempts, deaths } = decode(value)?;
                let (subscription, deaths) = (id.0, deaths.into());
                self.push(Item::Counts { subscription, delivered, failed_attempts, deaths })
            }
            _ => Ok(()),
        })
    }

    fn history(&mut self, end: Position) -> Fallible<()> {
        let log = &self.shared.log;
        for segment in log.segments().iter().filter(|segment| segment.start < end) {
            log.scan(segment, 0, |found| match found {
                Found::Frame { frame, .. } if frame.position < end => {
                    let item = Record::decode(frame.body).and_then(|record| self.item_of(record));
                    item.map_or(Ok(()), |item| self.push(item))
                }
                Found::Damage(offsets) if segment.start + offsets.start < end => {
                    report_damage(&log.path(segment), offsets.start);
                    Ok(())
                }
                _ => Ok(()),
            })?;
        }
        Ok(())
    }

    fn item_of(&self, record: Record<'_>) -> Option<Item> {
        let holds = |event: Id, key: &Idempotency| {
            FirstUse { event: EventId(event.0), content: key.content }.holds_at(self.now)
        };
        match record {
            Record::Event(event) if self.keys.contains_key(&event.workspace) => {
                Some(Item::Event(SavedEvent {
                    workspace: event.workspace,
                    id: event.id.0,
                    time: event.unix_ms,
                    event_type: event.event_type.into(),
                    ordering: event.ordering,
                    idempotency: event.idempotency.filter(|key| holds(event.id, key)),
                    sealed: event.sealed.into(),
                }))
            }
            Record::Key { event, idempotency } if holds(event, &idempotency) => {
                Some(Item::Key { event: event.0, idempotency })
            }
            Record::Settled(settled) => {
                let subscription = settled.subscription.0;
                let workspace = *self.owners.get(&SubscriptionId(subscription))?;
                let attempts = settled.outcomes.into_iter().filter_map(|outcome| outcome.attempt);
                let attempts: Vec<_> = attempts.map(saved_attempt).collect();
                (!attempts.is_empty()).then_some(Item::Attempts {
                    workspace,
                    subscription,
                    attempts,
                })
            }
            _ => None,
        }
    }

    /// The lanes come in the order that keeps each key's: those that are open, then the parked.
    fn deliveries(&mut self, rows: &File) -> Fallible<()> {
        let (shared, mut last_key) = (self.shared, None);
        let mut reader = shared.log.reader();
        each_row(rows, |key, value| {
            let RowKey::Entries(LaneId(id, order), _) = key else { return Ok(()) };
            let (Some(&workspace), false) =
                (self.owners.get(&id), matches!(order, Order::Waiting | Order::Buried))
            else {
                return Ok(());
            };
            let mut entries = entry::unpack(value).ok_or(Fault::DamagedQueues)?;
            if order == Order::Keyed {
                // The first of a key is open, and its own lane knows more of it.
                entries.retain(|Entry { ticket, .. }| {
                    last_key.replace((id, ticket.key)) == Some((id, ticket.key))
                });
            }
            let mut deliveries = Vec::with_capacity(entries.len());
            for (index, entry) in entries.iter().enumerate() {
                let upcoming = entries[index..].iter().map(|entry| entry.ticket.event);
                let event = event_record(&mut reader, entry.ticket.event, upcoming)?;
                deliveries.extend(event.map(|event| self.saved_delivery(event.id, entry)));
            }
            self.push(Item::Deliveries { workspace, subscription: id.0, deliveries })
        })
    }

    fn saved_delivery(&self, event: Id, Entry { ticket, stage }: &Entry) -> SavedDelivery {
        let wall = |moment: Moment| moment.0.saturating_add_signed(-self.skew_ms);
        let dead = if let Stage::Dead(code) = stage { Some(*code) } else { None };
        SavedDelivery {
            event: event.0,
            attempts: ticket.attempts,
            replays: ticket.replays,
            due: if dead.is_some() { ticket.due.0 } else { wall(ticket.due) },
            since: wall(ticket.since),
            timed: ticket.timed,
            key: ticket.key,
            dead,
        }
    }
}

fn saved_attempt(attempt: StoredAttempt) -> SavedAttempt {
    SavedAttempt {
        event: attempt.event.0,
        number: attempt.number,
        at: attempt.unix_ms,
        duration_ms: attempt.duration_ms,
        status: attempt.status,
        failure: attempt.failure,
        internal: attempt.internal,
        sealed_response: attempt.sealed_response,
    }
}

/// Visits the rows of a snapshot, none of which may be damaged.
fn each_row(file: &File, mut visit: impl FnMut(RowKey, &[u8]) -> Fallible<()>) -> Fallible<()> {
    scan_file(file, Layout::Sparse, 0, |found| {
        let row = if let Found::Frame { frame, .. } = found { snapshot::row(&frame) } else { None };
        let (key, value) = row.ok_or_else(|| Error::storage("the new snapshot is damaged"))?;
        visit(key, value)
    })
}
