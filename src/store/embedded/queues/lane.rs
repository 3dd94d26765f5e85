//! One sorted set of entries: recent edits over those being checkpointed over sled's rows.

use std::collections::BTreeMap;
use std::collections::btree_map::{self, Range};
use std::sync::Arc;

use super::batch::Batch;
use super::entry::{self, Entry, FIRST, Key, LAST};
use super::rows::{LaneId, RowKey, Rows};
use crate::policy::Moment;
use crate::store::Direction;
use crate::store::embedded::fault::{Fallible, Fault};

/// The most deliveries that are not yet due which a look for the oldest passes over.
const SCHEDULED_TO_PASS: usize = 1000;

#[derive(Debug, Clone, Copy)]
enum Edit {
    /// Nothing lies beneath it, so removing it leaves no trace.
    Added(Entry),
    Replaced(Entry),
    Removed,
}

impl Edit {
    fn entry(&self) -> Option<Entry> {
        match self {
            Self::Added(entry) | Self::Replaced(entry) => Some(*entry),
            Self::Removed => None,
        }
    }
}

#[derive(Default)]
pub(super) struct Lane {
    recent: BTreeMap<Key, Edit>,
    frozen: Option<Edits>,
    len: u64,
    /// The last key in sled, so that reads beyond it need no disk.
    stored_last: Option<Key>,
    /// The last key that [`Self::oldest`] looked at and what it found, until an entry up to there changes.
    oldest: Option<(Key, Moment)>,
}

/// A lane's edits on their way into sled.
#[derive(Clone)]
pub struct Edits(Arc<BTreeMap<Key, Edit>>);

/// What a lane's rows have become.
pub struct Merged {
    stored_last: Option<Key>,
}

impl Lane {
    pub const EMPTY: Self =
        Self { recent: BTreeMap::new(), frozen: None, len: 0, stored_last: None, oldest: None };

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn edits(&self) -> usize {
        self.recent.len()
    }

    /// Notes a row found in sled at the start.
    pub fn load(&mut self, last: Key, count: u64) {
        self.len += count;
        self.stored_last = Some(last);
    }

    /// The key must not be in the lane.
    pub fn insert(&mut self, key: Key, entry: Entry) {
        self.oldest.take_if(|(last, _)| key <= *last);
        self.recent
            .entry(key)
            .and_modify(|edit| *edit = Edit::Replaced(entry))
            .or_insert(Edit::Added(entry));
        self.len += 1;
    }

    /// The key must be in the lane.
    pub fn remove(&mut self, key: Key) {
        self.oldest.take_if(|(last, _)| key <= *last);
        match self.recent.entry(key) {
            btree_map::Entry::Occupied(edit) if matches!(edit.get(), Edit::Added(_)) => {
                edit.remove();
            }
            edit => *edit.or_insert(Edit::Removed) = Edit::Removed,
        }
        self.len = self.len.saturating_sub(1);
    }

    /// The earliest `since` up to the first entry that has fallen due by `now`. It is remembered,
    /// since reading even one entry costs a whole row.
    pub fn oldest(&mut self, id: LaneId, rows: &Rows, now: Moment) -> Fallible<Moment> {
        if let Some((_, oldest)) = self.oldest {
            return Ok(oldest);
        }
        let (mut last, mut oldest) = (LAST, Moment(u64::MAX));
        for (passed, entry) in self.read(id, Some(rows), FIRST, LAST).enumerate() {
            let ticket = entry?.ticket;
            oldest = oldest.min(ticket.since);
            if oldest <= now || passed == SCHEDULED_TO_PASS {
                last = id.1.key(&ticket);
                break;
            }
        }
        self.oldest = Some((last, oldest));
        Ok(oldest)
    }

    /// Whether reading on from `from` may need sled.
    pub fn is_stored_from(&self, from: Key) -> bool {
        self.len > 0 && self.stored_last.is_some_and(|last| last >= from)
    }

    /// Whether an entry between the two keys is known without a look at sled.
    pub fn has_recent(&self, first: Key, last: Key) -> bool {
        self.recent.range(first..=last).next_back().is_some_and(|(_, edit)| edit.entry().is_some())
    }

    /// The entries from `from` to `to`, both included. `rows` may be `None` for a forward read
    /// that [`Self::is_stored_from`] has cleared.
    pub fn read<'a>(
        &'a self,
        id: LaneId,
        rows: Option<&'a Rows>,
        from: Key,
        to: Key,
    ) -> Entries<'a> {
        let direction = if from <= to { Direction::OldestFirst } else { Direction::NewestFirst };
        let keys = from.min(to)..=from.max(to);
        let layers = [Some(&self.recent), self.frozen.as_ref().map(|edits| &*edits.0)];
        let layers = layers.map(|edits| {
            let mut edits = edits
                .filter(|_| self.len > 0)
                .map(|edits| edits.range(keys.clone()))
                .unwrap_or_default();
            (step(&mut edits, direction), edits)
        });
        let next_row = self.is_stored_from(*keys.start()).then_some(from);
        Entries {
            id,
            rows,
            direction,
            keys,
            layers,
            row: Vec::new(),
            next_row,
            stored_last: self.stored_last,
        }
    }

    pub fn freeze(&mut self) -> Option<Edits> {
        self.frozen =
            (!self.recent.is_empty()).then(|| Edits(Arc::new(std::mem::take(&mut self.recent))));
        self.frozen.clone()
    }

    pub fn thaw(&mut self, merged: Merged) {
        self.frozen = None;
        self.stored_last = merged.stored_last;
    }
}

impl Edits {
    /// Adds to `batch` the rows that these edits change.
    pub fn merge(&self, id: LaneId, rows: &Rows, batch: &mut Batch) -> Fallible<Merged> {
        let key = |entry: &Entry| id.1.key(&entry.ticket);
        let mut last_row = rows.row_up_to(id, LAST)?;
        let old_last = last_row.last().map(key);
        let (mut edits, mut stored_last) = (self.0.iter().peekable(), old_last);
        while let Some(&(&first, _)) = edits.peek() {
            // Entries past the end top up the last row, rather than begin a short one each time.
            let old = if Some(first) > old_last {
                std::mem::take(&mut last_row)
            } else {
                rows.row_from(id, first)?
            };
            let end = old.last().map(key);
            let reach = if end == old_last { LAST } else { end.ok_or(Fault::DamagedQueues)? };
            end.inspect(|end| batch.set(RowKey::Entries(id, *end), None));

            let (mut old, mut new) = (old.into_iter().peekable(), Vec::new());
            while let Some((edited, edit)) = edits.next_if(|(edited, _)| **edited <= reach) {
                new.extend(std::iter::from_fn(|| old.next_if(|entry| key(entry) < *edited)));
                old.next_if(|entry| key(entry) == *edited);
                new.extend(edit.entry());
            }
            new.extend(old);
            let length = new.len().div_ceil(new.len().div_ceil(id.1.row_length()).max(1));
            for row in new.chunks(length.max(1)) {
                let last = row.last().map(key).unwrap_or_default();
                batch.set(RowKey::Entries(id, last), Some(entry::pack(row)));
                stored_last = stored_last.max(Some(last));
            }
        }
        Ok(Merged { stored_last })
    }
}

type Layer<'a> = (Option<(Key, Edit)>, Range<'a, Key, Edit>);

fn step(edits: &mut Range<'_, Key, Edit>, direction: Direction) -> Option<(Key, Edit)> {
    let next = if direction == Direction::OldestFirst { edits.next() } else { edits.next_back() };
    next.map(|(key, edit)| (*key, *edit))
}

/// Merges a lane's layers. Each row is sought anew, so a checkpoint may land meanwhile.
pub struct Entries<'a> {
    id: LaneId,
    rows: Option<&'a Rows>,
    direction: Direction,
    keys: std::ops::RangeInclusive<Key>,
    /// Newest first, each with its next edit.
    layers: [Layer<'a>; 2],
    /// What is left of the row being read, last first.
    row: Vec<Entry>,
    next_row: Option<Key>,
    stored_last: Option<Key>,
}

impl Entries<'_> {
    fn stored_key(&mut self) -> Fallible<Option<Key>> {
        let key = |entry: &Entry| self.id.1.key(&entry.ticket);
        if self.row.is_empty()
            && let Some(from) = self.next_row.take()
        {
            self.row = self.rows.ok_or(Fault::Unloaded)?.entries(self.id, from, self.direction)?;
            let next = self.row.last().map(key).and_then(|last| match self.direction {
                Direction::OldestFirst => {
                    Some(entry::after(last)).filter(|next| Some(*next) <= self.stored_last)
                }
                Direction::NewestFirst => Some(entry::before(last)),
            });
            self.next_row = next.filter(|next| self.keys.contains(next));
            self.row.reverse();
        }
        Ok(self.row.last().map(key).filter(|key| self.keys.contains(key)))
    }

    fn advance(&mut self) -> Fallible<Option<Entry>> {
        loop {
            let stored = self.stored_key()?;
            let heads =
                self.layers.iter().filter_map(|(head, _)| head.map(|(key, _)| key)).chain(stored);
            let next =
                if self.direction == Direction::OldestFirst { heads.min() } else { heads.max() };
            let Some(next) = next else { return Ok(None) };
            let mut entry = self.row.pop_if(|_| stored == Some(next));
            for (head, edits) in self.layers.iter_mut().rev() {
                if let Some((_, edit)) = head.take_if(|(key, _)| *key == next) {
                    (entry, *head) = (edit.entry(), step(edits, self.direction));
                }
            }
            if entry.is_some() {
                return Ok(entry);
            }
        }
    }
}

impl Iterator for Entries<'_> {
    type Item = Fallible<Entry>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().transpose()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::SubscriptionId;
    use crate::store::Ticket;
    use crate::store::embedded::queues::entry::{Order, Stage};

    proptest! {
        #![proptest_config(ProptestConfig { cases: 24, ..crate::testing::seeded() })]

        /// Each step toggles a run of keys, and then takes a checkpoint one stage further.
        #[test]
        fn it_reads_as_a_sorted_map(steps in prop::collection::vec((1..400u64, 0..150u64, 0..600u64, 0..600u64), 1..30)) {
            let folder = tempfile::tempdir().unwrap();
            let rows = Rows::open(folder.path()).unwrap();
            let id = LaneId(SubscriptionId(1), Order::Keyed);
            let (mut lane, mut model) = (Lane::default(), BTreeMap::new());
            let (mut frozen, mut merged) = (None, None);
            for (step, (first, count, from, to)) in (0..).zip(steps) {
                for place in first..first + count {
                    let ticket = Ticket { key: 1, place, since: Moment(step * 1000 + place), ..Ticket::default() };
                    if model.remove(&place).is_some() {
                        lane.remove((1, place));
                    } else {
                        lane.insert((1, place), Entry { ticket, stage: Stage::Open });
                        model.insert(place, ticket);
                    }
                }
                if let Some(merged) = merged.take() {
                    lane.thaw(merged);
                } else if let Some(edits) = frozen.take() {
                    let mut batch = Batch::default();
                    merged = Some(Edits::merge(&edits, id, &rows, &mut batch).unwrap());
                    rows.apply(batch).unwrap();
                } else {
                    frozen = lane.freeze();
                }
                let mut expected: Vec<_> = model.range(from.min(to)..=from.max(to)).map(|(_, it)| *it).collect();
                if from > to {
                    expected.reverse();
                }
                let read = lane.read(id, Some(&rows), (1, from), (1, to)).map(|entry| entry.unwrap().ticket);
                prop_assert!(read.eq(expected), "at step {step}");
                prop_assert_eq!(lane.len(), model.len() as u64);
                let never = Moment(u64::MAX);
                prop_assert_eq!(lane.oldest(id, &rows, never).unwrap(), model.values().next().map_or(never, |it| it.since));
            }
            prop_assert!(rows.each(|_, _| Ok(())).is_ok());
        }
    }
}
