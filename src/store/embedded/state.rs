//! What the log adds up to, and how each record changes it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::fault::Fallible;
use super::log::Position;
use super::queues::entry::{Entry, Stage};
use super::queues::{Backlog, Rows};
use super::record::{EventRecord, Record, Settled, StoredDocument};
use super::timeline::Timeline;
use crate::model::{ENGINE_PREFIX, EventId, SubscriptionId, WorkspaceNo};
use crate::store::{DocumentId, Signal, Ticket};

pub(super) type SharedBacklog = Arc<Mutex<Backlog>>;

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Meta {
    /// The state reflects the log up to here.
    pub position: Position,
    pub last_event: u128,
    /// The furthest that an id's time has been ahead of its event's, after a step of the clock.
    pub id_lead_ms: u64,
    pub timeline: Timeline,
    pub next_workspace: WorkspaceNo,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Totals {
    pub published: u64,
    pub delivered: u64,
    pub failed_attempts: u64,
}

#[derive(Default)]
pub(super) struct Workspace {
    pub totals: Totals,
    documents: BTreeSet<DocumentId>,
}

/// What has changed since the last checkpoint began.
#[derive(Default)]
pub(super) struct Changed {
    pub documents: BTreeMap<(WorkspaceNo, DocumentId), Option<StoredDocument>>,
    pub workspaces: HashSet<WorkspaceNo>,
    pub backlogs: HashSet<SubscriptionId>,
    /// Their keys have yet to be destroyed.
    pub erased: Vec<WorkspaceNo>,
    /// Edits to the lanes that are waiting in memory, and as many again as the documents weigh.
    pub edits: isize,
}

#[derive(Default)]
pub(super) struct State {
    pub meta: Meta,
    pub workspaces: HashMap<WorkspaceNo, Workspace>,
    pub backlogs: HashMap<SubscriptionId, SharedBacklog>,
    pub changed: Changed,
    /// Set once the log has been found to lack a record: outcomes then no longer say for sure
    /// where their deliveries were.
    pub has_gaps: bool,
    /// Backlogs from before a reload, which their actors still hold.
    pub reusable: HashMap<SubscriptionId, SharedBacklog>,
    /// The signals of backlogs with something new, to be raised once the commit is applied.
    pub news: Vec<Arc<Signal>>,
}

impl State {
    /// Returns how many deliveries a repair changed.
    pub fn apply(&mut self, rows: &Rows, position: Position, record: &Record<'_>) -> Fallible<u64> {
        match record {
            Record::Event(event) => self.publish(rows, position, event)?,
            Record::Settled(settled) => self.settle(rows, position, settled)?,
            Record::Put { workspace, id, document } => {
                if self.load_document(*workspace, *id, document) {
                    self.changed.documents.insert((*workspace, *id), Some(document.clone()));
                    self.changed.edits += (document.sealed.len() / size_of::<Entry>()) as isize;
                }
            }
            Record::Remove { workspace, id } => self.remove(*workspace, *id),
            Record::Repair { subscription, action, events, now } => {
                self.meta.timeline.reach(*now);
                let mut changed = 0;
                self.change_backlog(SubscriptionId(subscription.0), |backlog| {
                    // The record has more bytes than events, so these places are unique and rising.
                    for (place, event) in (position..).zip(events) {
                        changed += u64::from(backlog.repair(rows, *action, *event, place, *now)?);
                    }
                    Ok(())
                })?;
                return Ok(changed);
            }
            Record::Key { .. } => {}
            Record::Clock { skew_ms } => self.meta.timeline.step_to(*skew_ms),
        }
        Ok(0)
    }

    /// Returns whether the document's workspace exists.
    pub fn load_document(
        &mut self,
        number: WorkspaceNo,
        id: DocumentId,
        document: &StoredDocument,
    ) -> bool {
        if id == DocumentId::Workspace {
            self.workspaces.entry(number).or_default();
            self.meta.next_workspace = self.meta.next_workspace.max(WorkspaceNo(number.0 + 1));
        }
        let Some(workspace) = self.workspaces.get_mut(&number) else { return false };
        if let (true, DocumentId::Subscription(id)) = (workspace.documents.insert(id), id) {
            let id = SubscriptionId(id);
            let backlog =
                self.reusable.remove(&id).unwrap_or_else(|| Arc::new(Mutex::new(Backlog::new(id))));
            backlog.lock().ordered = document.ordered;
            self.backlogs.insert(id, backlog);
        }
        true
    }

    fn remove(&mut self, number: WorkspaceNo, id: DocumentId) {
        let Some(workspace) = self.workspaces.get_mut(&number) else { return };
        let removed = match id {
            DocumentId::Workspace => std::mem::take(&mut workspace.documents),
            _ => workspace.documents.take(&id).into_iter().collect(),
        };
        for id in removed {
            self.changed.documents.insert((number, id), None);
            if let DocumentId::Subscription(id) = id {
                self.backlogs.remove(&SubscriptionId(id)).inspect(|backlog| backlog.lock().reset());
                self.changed.backlogs.insert(SubscriptionId(id));
            }
        }
        if id == DocumentId::Workspace {
            self.workspaces.remove(&number);
            self.changed.workspaces.insert(number);
            self.changed.erased.push(number);
        }
    }

    fn publish(
        &mut self,
        rows: &Rows,
        position: Position,
        event: &EventRecord<'_>,
    ) -> Fallible<()> {
        let lead = EventId(event.id.0).time().unix_ms().saturating_sub(event.unix_ms);
        self.meta.id_lead_ms = self.meta.id_lead_ms.max(lead);
        self.meta.last_event = self.meta.last_event.max(event.id.0);
        self.meta.timeline.reach_wall_time(event.unix_ms);
        // Were its workspace's record lost, a new workspace must not inherit the number and the events.
        self.meta.next_workspace = self.meta.next_workspace.max(WorkspaceNo(event.workspace.0 + 1));
        let published = u64::from(!event.event_type.starts_with(ENGINE_PREFIX));
        self.count(event.workspace, Totals { published, ..Totals::default() });
        let ticket = Ticket {
            event: position,
            due: event.due,
            since: event.due,
            timed: event.delayed,
            key: event.ordering,
            place: position,
            ..Ticket::default()
        };
        let mut recipients = event.recipients.iter().map(|id| SubscriptionId(id.0));
        recipients
            .try_for_each(|id| self.change_backlog(id, |backlog| backlog.enqueue(rows, ticket)))
    }

    fn settle(&mut self, rows: &Rows, position: Position, settled: &Settled) -> Fallible<()> {
        let (mut totals, has_gaps) = (Totals::default(), self.has_gaps);
        self.change_backlog(SubscriptionId(settled.subscription.0), |backlog| {
            for outcome in &settled.outcomes {
                let Some((ticket, next)) = outcome.delivery else { continue };
                if let Some(attempt) = &outcome.attempt {
                    totals.delivered += u64::from(attempt.failure == 0);
                    totals.failed_attempts += u64::from(attempt.failure != 0);
                }
                let entry = match has_gaps {
                    true => backlog
                        .find(rows, ticket.event)?
                        .filter(|entry| !matches!(entry.stage, Stage::Dead(_))),
                    false => Some(Entry { ticket, stage: Stage::Open }),
                };
                if let Some(entry) = entry {
                    backlog.settle(
                        rows,
                        entry,
                        next,
                        outcome.attempt.is_some(),
                        settled.unix_ms,
                    )?;
                }
            }
            let deliveries = settled.outcomes.iter().filter_map(|it| it.delivery.as_ref());
            backlog.reading.settled(position, deliveries.map(|(ticket, _)| ticket.event));
            backlog.counts.delivered += totals.delivered;
            backlog.counts.failed_attempts += totals.failed_attempts;
            Ok(())
        })?;
        self.count(settled.workspace, totals);
        Ok(())
    }

    fn count(&mut self, number: WorkspaceNo, more: Totals) {
        if let Some(Workspace { totals, .. }) = self.workspaces.get_mut(&number) {
            totals.published += more.published;
            totals.delivered += more.delivered;
            totals.failed_attempts += more.failed_attempts;
            self.changed.workspaces.insert(number);
        }
    }

    /// Does nothing for a subscription that has been purged.
    pub fn change_backlog(
        &mut self,
        id: SubscriptionId,
        change: impl FnOnce(&mut Backlog) -> Fallible<()>,
    ) -> Fallible<()> {
        let Some(backlog) = self.backlogs.get(&id) else { return Ok(()) };
        let mut backlog = backlog.lock();
        let before = backlog.edits();
        let result = change(&mut backlog);
        self.changed.edits += backlog.edits() as isize - before as isize;
        self.changed.backlogs.insert(id);
        if let Some(signal) = backlog.reading.news() {
            self.news.push(signal);
        }
        result
    }
}
