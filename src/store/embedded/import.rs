//! Fills an empty folder from a backup.
//!
//! The history becomes the log. Everything else goes into the queues and their snapshot, just
//! where it would be had retention dropped the records that it came from.

use foldhash::HashMap;
use parking_lot::Mutex;

use super::checkpoint::{self, checkpoint};
use super::fault::{Fallible, Fault};
use super::folder::Folder;
use super::history::History;
use super::keyring::Keyring;
use super::log::{Appender, Bond, Log};
use super::queues::entry::{Entry, Stage};
use super::queues::{Counts, Rows};
use super::record::{
    EventRecord, Id, Record, Settled, StoredAttempt, StoredDocument, StoredOutcome,
};
use super::shared::Limits;
use super::state::{State, Totals};
use super::upkeep::HISTORY_MEMORY;
use super::{lifecycle::startup_error, past, snapshot};
use crate::error::{Error, Result};
use crate::model::{EventId, SubscriptionId, Timestamp, WorkspaceNo};
use crate::policy::Moment;
use crate::settings::{MasterKey, Settings};
use crate::store::Ticket;
use crate::store::backup::{Import, Item, SavedAttempt, SavedDelivery, SavedEvent, WrappedKey};

/// Not 0, so that a start knows that the log alone does not give the queues.
const FIRST_POSITION: u64 = 1;
const COMMIT_BYTES: u64 = 1 << 20;

pub(in crate::store) fn import(
    settings: &Settings,
    master: &MasterKey,
    mut items: Import,
) -> Result<()> {
    let folder = Folder::for_restore(&settings.data_dir)?;
    let mut fill = || {
        let mut importer = Importer::new(&folder, master, Limits::of(settings))?;
        while let Some(item) = items.next_item()? {
            importer.add(item)?;
        }
        importer.finish(&folder)?;
        Ok(folder.finish_restore()?)
    };
    fill().map_err(|fault: Fault| {
        // If this fails too, the folder is still marked as an unfinished restore.
        let _ = folder.abandon_restore();
        startup_error(settings, fault)
    })
}

struct Importer {
    limits: Limits,
    keyring: Keyring,
    keys: Vec<(WorkspaceNo, WrappedKey)>,
    totals: Vec<(WorkspaceNo, Totals)>,
    appender: Appender,
    rows: Rows,
    history: History,
    state: Mutex<State>,
    /// The latest time in the history so far. Segments are dated by it, so that they keep their age.
    time: Timestamp,
    /// How many deliveries each subscription has had, to keep the order that they came in. It has
    /// fewer than the log has bytes, so later places, which are positions, lie beyond these.
    places: HashMap<SubscriptionId, u64>,
}

impl Importer {
    fn new(folder: &Folder, master: &MasterKey, limits: Limits) -> Fallible<Self> {
        let log = Log::open(&folder.log())?;
        Ok(Self {
            limits,
            keyring: Keyring::open(folder, master)?,
            keys: Vec::new(),
            totals: Vec::new(),
            appender: Appender::resume(log.clone(), FIRST_POSITION)?,
            rows: Rows::open(&folder.queues())?,
            history: History::open(&folder.history(), log)?,
            state: Mutex::default(),
            time: Timestamp::default(),
            places: HashMap::default(),
        })
    }

    fn add(&mut self, item: Item) -> Fallible<()> {
        let state = self.state.get_mut();
        match item {
            Item::Start { next_workspace, last_event, .. } => {
                (state.meta.next_workspace, state.meta.last_event) = (next_workspace, last_event);
            }
            Item::Workspace { number, key, published, delivered, failed_attempts } => {
                self.keys.push((number, key));
                self.totals.push((number, Totals { published, delivered, failed_attempts }));
            }
            Item::Document { workspace, id, ordered, sealed } => {
                let document = StoredDocument { ordered, sealed };
                state.apply(&self.rows, 0, &Record::Put { workspace, id, document })?;
            }
            Item::Counts { subscription, delivered, failed_attempts, deaths } => {
                state.change_backlog(SubscriptionId(subscription), |backlog| {
                    backlog.counts = Counts { delivered, failed_attempts, deaths: deaths.into() };
                    Ok(())
                })?;
            }
            Item::Event(event) => self.append(event.time, &Record::Event(event_record(event)))?,
            Item::Key { event, idempotency } => {
                let time = EventId(event).time().unix_ms();
                self.append(time, &Record::Key { event: Id(event), idempotency })?;
            }
            Item::Attempts { workspace, subscription, attempts } => {
                let unix_ms = attempts.iter().map(|attempt| attempt.at).max().unwrap_or(0);
                let outcomes = attempts.into_iter().map(outcome).collect();
                let settled =
                    Settled { workspace, subscription: Id(subscription), unix_ms, outcomes };
                self.append(unix_ms, &Record::Settled(settled))?;
            }
            Item::Deliveries { workspace, subscription, deliveries } => {
                self.enqueue(workspace, SubscriptionId(subscription), &deliveries)?;
            }
        }
        Ok(())
    }

    fn append(&mut self, unix_ms: u64, record: &Record<'_>) -> Fallible<()> {
        self.time = self.time.max(Timestamp::from_unix_ms(unix_ms));
        if self.appender.staged() == 0 {
            self.appender.prepare_at(self.time)?;
        }
        let position = self.appender.push(record, Bond::Alone)?;
        self.history.note([(position, record)].into_iter(), position);
        self.state.get_mut().apply(&self.rows, position, record)?;
        let is_done = self.limits.is_segment_done(&self.appender, self.time);
        if is_done || self.appender.staged() >= COMMIT_BYTES {
            self.commit()?;
        }
        if is_done {
            self.appender.seal();
        }
        Ok(())
    }

    fn commit(&mut self) -> Fallible<()> {
        self.appender.commit()?;
        if self.history.unflushed_bytes() > HISTORY_MEMORY {
            self.history.flush()?;
            self.history.compact()?;
        }
        Ok(())
    }

    fn enqueue(
        &mut self,
        workspace: WorkspaceNo,
        subscription: SubscriptionId,
        deliveries: &[SavedDelivery],
    ) -> Fallible<()> {
        let mut ids: Vec<_> = deliveries.iter().map(|delivery| EventId(delivery.event)).collect();
        ids.sort();
        let positions = past::positions(&self.history, workspace, ids.clone())?;
        if positions.len() != ids.len() {
            return Err(Error::storage("the backup has a delivery without its event").into());
        }
        let (state, place) = (self.state.get_mut(), self.places.entry(subscription).or_default());
        state.change_backlog(subscription, |backlog| {
            deliveries.iter().try_for_each(|saved| {
                *place += 1;
                let ticket = Ticket {
                    event: positions[ids.partition_point(|id| id.0 < saved.event)],
                    attempts: saved.attempts,
                    replays: saved.replays,
                    due: Moment(saved.due),
                    since: Moment(saved.since),
                    timed: saved.timed,
                    key: saved.key,
                    place: *place,
                };
                match saved.dead {
                    None => backlog.enqueue(&self.rows, ticket)?,
                    Some(code) => backlog.add(Entry { ticket, stage: Stage::Dead(code) }),
                }
                Ok(())
            })
        })?;
        if state.changed.edits > checkpoint::EDITS {
            checkpoint(&self.state, &self.rows, &self.keyring, || true)?;
        }
        Ok(())
    }

    fn finish(mut self, folder: &Folder) -> Fallible<()> {
        self.appender.commit()?;
        self.appender.seal();
        self.appender.prepare_at(self.time.max(Timestamp::now()))?;
        let (state, end) = (self.state.get_mut(), self.appender.end());
        state.meta.position = end;
        for (number, totals) in self.totals {
            state.workspaces.entry(number).and_modify(|workspace| workspace.totals = totals);
            state.changed.workspaces.insert(number);
        }
        self.keyring.restore(&self.keys)?;
        checkpoint(&self.state, &self.rows, &self.keyring, || true)?;
        snapshot::write(folder, &self.rows, end)?;
        self.history.note([].into_iter(), end);
        self.history.flush()
    }
}

/// With no recipients, since its deliveries come by themselves.
fn event_record(event: SavedEvent) -> EventRecord<'static> {
    EventRecord {
        workspace: event.workspace,
        id: Id(event.id),
        unix_ms: event.time,
        due: Moment(event.time),
        delayed: false,
        ordering: event.ordering,
        idempotency: event.idempotency,
        recipients: Vec::new(),
        event_type: event.event_type.into(),
        sealed: event.sealed.into(),
    }
}

fn outcome(attempt: SavedAttempt) -> StoredOutcome {
    let attempt = StoredAttempt {
        event: Id(attempt.event),
        number: attempt.number,
        unix_ms: attempt.at,
        duration_ms: attempt.duration_ms,
        status: attempt.status,
        failure: attempt.failure,
        internal: attempt.internal,
        sealed_response: attempt.sealed_response,
    };
    StoredOutcome { attempt: Some(attempt), delivery: None }
}
