//! Brings the queues and the history up to the end of the log, rebuilding either if need be.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::checkpoint::{self, checkpoint};
use super::fault::{Fallible, Fault};
use super::folder::{Folder, wipe};
use super::history::History;
use super::keyring::Keyring;
use super::log::frame::Frame;
use super::log::scan::{Found, report_damage};
use super::log::{Kind, Log, Position, Segment};
use super::queues::{LaneId, RowKey, Rows, entry};
use super::record::{Record, StoredDocument};
use super::state::State;
use super::upkeep::HISTORY_MEMORY;
use super::{Indexes, snapshot};
use crate::error::Error;
use crate::metrics::Metrics;
use crate::model::WorkspaceNo;
use crate::store::DocumentId;

pub(super) type Documents = BTreeMap<(WorkspaceNo, DocumentId), StoredDocument>;

/// Which indexes to throw away first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Rebuild {
    pub queues: bool,
    pub history: bool,
}

impl Rebuild {
    /// Returns whether the fault calls for a rebuild that was not yet planned.
    pub fn cover(&mut self, fault: &Fault) -> bool {
        match fault {
            Fault::DamagedQueues => !std::mem::replace(&mut self.queues, true),
            Fault::DamagedHistory => !std::mem::replace(&mut self.history, true),
            _ => false,
        }
    }
}

/// Reads the value of one of sled's rows.
pub(super) fn decode<T: serde::de::DeserializeOwned>(value: &[u8]) -> Fallible<T> {
    postcard::from_bytes(value).map_err(|_| Fault::DamagedQueues)
}

pub(super) struct Recovery<'a> {
    pub folder: &'a Folder,
    pub log: &'a Arc<Log>,
    pub keyring: &'a Keyring,
    pub state: &'a Mutex<State>,
    pub metrics: &'a Metrics,
}

impl Recovery<'_> {
    /// `durable_end` is the log's end if it is known; otherwise a torn tail is looked for.
    pub fn run(
        &self,
        mut rebuild: Rebuild,
        durable_end: Option<Position>,
    ) -> Fallible<(Indexes, Documents)> {
        loop {
            match self.attempt(rebuild, durable_end) {
                Err(fault) if rebuild.cover(&fault) => {
                    tracing::warn!("{fault}; rebuilding from the log")
                }
                result => return result,
            }
        }
    }

    fn attempt(
        &self,
        rebuild: Rebuild,
        durable_end: Option<Position>,
    ) -> Fallible<(Indexes, Documents)> {
        self.reset();
        for (path, asked) in
            [(self.folder.queues(), rebuild.queues), (self.folder.history(), rebuild.history)]
        {
            if asked {
                wipe(&path)?;
            }
        }
        let indexes = Indexes {
            rows: Rows::open(&self.folder.queues())?,
            history: History::open(&self.folder.history(), self.log.clone())?,
        };
        let has_gaps = rebuild.queues && snapshot::restore(self.folder, &indexes.rows)?;
        // sled's iterators panic on some damage.
        let load = std::panic::AssertUnwindSafe(|| self.load(&indexes.rows));
        let mut documents = std::panic::catch_unwind(load).map_err(|_| Fault::DamagedQueues)??;
        let position = self.state.lock().meta.position;
        if position < self.log.floor() || position < snapshot::position(self.folder)? {
            return Err(match rebuild.queues {
                false => Fault::DamagedQueues,
                true => {
                    Error::storage("the queues and their snapshot are both lost; restore a backup")
                        .into()
                }
            });
        }
        if has_gaps {
            self.metrics.observe_damage();
            self.state.lock().has_gaps = true;
        }
        self.replay(&indexes, &mut documents, durable_end)?;

        let mut state = self.state.lock();
        documents.retain(|(workspace, _), _| state.workspaces.contains_key(workspace));
        state.reusable.clear();
        Ok((indexes, documents))
    }

    fn reset(&self) {
        let mut state = self.state.lock();
        let State { backlogs, mut reusable, has_gaps, .. } = std::mem::take(&mut *state);
        reusable.extend(backlogs);
        reusable.values().for_each(|backlog| backlog.lock().reset());
        (state.reusable, state.has_gaps) = (reusable, has_gaps);
    }

    fn load(&self, rows: &Rows) -> Fallible<Documents> {
        let (mut state, mut documents) = (self.state.lock(), Documents::new());
        rows.each(|key, value| {
            match key {
                RowKey::Meta => state.meta = decode(value)?,
                RowKey::Document(workspace, id) => {
                    let document = decode(value)?;
                    state.load_document(workspace, id, &document);
                    documents.insert((workspace, id), document);
                }
                RowKey::Totals(number) => {
                    let totals = decode(value)?;
                    state
                        .workspaces
                        .entry(number)
                        .and_modify(|workspace| workspace.totals = totals);
                }
                RowKey::Counts(id) => {
                    let counts = decode(value)?;
                    state.backlogs.entry(id).and_modify(|backlog| backlog.lock().counts = counts);
                }
                RowKey::Entries(LaneId(id, order), last) => {
                    let count = entry::count(value).ok_or(Fault::DamagedQueues)?;
                    state
                        .backlogs
                        .entry(id)
                        .and_modify(|backlog| backlog.lock().load(order, last, count));
                }
            }
            Ok(())
        })?;
        Ok(documents)
    }

    fn replay(
        &self,
        indexes: &Indexes,
        documents: &mut Documents,
        durable_end: Option<Position>,
    ) -> Fallible<()> {
        let (queues_from, history_from) =
            (self.state.lock().meta.position, indexes.history.flushed());
        let (from, known) = (queues_from.min(history_from), queues_from.max(history_from));
        let segments = self.log.segments();
        let end = match (durable_end, segments.last()) {
            (Some(end), _) => end,
            (None, Some(last)) => self.sound_end(last, known)?,
            (None, None) => known,
        };
        let first = segments.partition_point(|segment| segment.start <= from).saturating_sub(1);
        let mut replayed = 0u64;
        for (index, segment) in segments.iter().enumerate().skip(first) {
            let next = segments.get(index + 1).map_or(end, |next| next.start);
            self.check_length(segment, next)?;
            self.log.scan(segment, from, |found| {
                let (offset, frame) = match found {
                    Found::Frame { offset, frame } => (offset, Some(frame)),
                    Found::Damage(offsets) => (offsets.start, None),
                };
                if segment.kind == Kind::Whole && segment.start + offset >= end {
                    return Ok(());
                }
                let Some((frame, record)) =
                    frame.and_then(|frame| Some((frame, Record::decode(frame.body)?)))
                else {
                    self.note_gap(segment, offset);
                    return Ok(());
                };
                if frame.position >= history_from {
                    indexes.history.note([(frame.position, &record)].into_iter(), frame.end());
                }
                if frame.position >= queues_from {
                    self.apply(&indexes.rows, &frame, record, documents)?;
                }
                replayed += 1;
                if replayed.is_multiple_of(4096)
                    && indexes.history.unflushed_bytes() > HISTORY_MEMORY
                {
                    indexes.history.flush()?;
                    indexes.history.compact()?;
                }
                Fallible::Ok(())
            })?;
        }
        indexes.history.note([].into_iter(), end);
        self.state.lock().meta.position = end;
        Ok(())
    }

    /// Notices a file that has lost its end, or is missing before the position `next`.
    fn check_length(&self, segment: &Segment, next: Position) -> Fallible<()> {
        let length = self.log.path(segment).metadata()?.len();
        if segment.kind == Kind::Whole && segment.start + length < next {
            self.note_gap(segment, length);
        }
        Ok(())
    }

    fn note_gap(&self, segment: &Segment, offset: u64) {
        report_damage(&self.log.path(segment), offset);
        self.metrics.observe_damage();
        self.state.lock().has_gaps = true;
    }

    fn apply(
        &self,
        rows: &Rows,
        frame: &Frame<'_>,
        record: Record<'_>,
        documents: &mut Documents,
    ) -> Fallible<()> {
        let mut state = self.state.lock();
        state.apply(rows, frame.position, &record)?;
        state.meta.position = frame.end();
        state.news.clear();
        match record {
            Record::Put { workspace, id, document } => {
                drop(documents.insert((workspace, id), document))
            }
            Record::Remove { workspace, id } => drop(documents.remove(&(workspace, id))),
            _ => {}
        }
        if state.changed.edits > 3 * checkpoint::EDITS {
            drop(state);
            checkpoint(self.state, rows, self.keyring, || true)?;
        }
        Ok(())
    }

    /// Where the last segment's last whole group ends, given that all before `known` was synced.
    ///
    /// A power cut can leave any part of the last commit. Unsound bytes are damage rather than
    /// such a tear only if a later commit follows them.
    fn sound_end(&self, last: &Segment, known: Position) -> Fallible<Position> {
        let (mut end, mut torn) = (known.max(last.start), false);
        self.log.scan(last, known, |found| {
            match found {
                Found::Damage(_) => torn = true,
                Found::Frame { frame, .. } => {
                    if frame.flags.opens_commit {
                        (end, torn) = (frame.position, false);
                    }
                    if !torn && !frame.flags.continued {
                        end = frame.end();
                    }
                }
            }
            Fallible::Ok(())
        })?;
        if torn {
            let (file, offset) = (self.log.path(last), end - last.start);
            tracing::warn!(file = %file.display(), offset, "the log's last commit is torn or damaged, and is cut off here");
        }
        // A process that was killed between its write and its sync left bytes that are about to count.
        std::fs::File::open(self.log.path(last))?.sync_data()?;
        Ok(end)
    }
}
