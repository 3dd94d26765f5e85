//! The index that finds events, attempts and idempotency keys in the log.
//!
//! It is a log-structured merge tree, which keeps little in memory however long the history is,
//! and gives its disk back. Like the queues it can be rebuilt from the log.

mod expiry;
mod row;

use std::ops::{ControlFlow, RangeInclusive};
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;
use lsm_tree::compaction::Leveled;
use lsm_tree::config::PinningPolicy;
use lsm_tree::{
    AbstractTree, AnyTree, Config, DescriptorTable, Guard, SeqNo, SequenceNumberCounter,
};
use parking_lot::Mutex;

use self::expiry::Expiry;
use self::row::{KEYS, Row};
pub use self::row::{Mark, Stream};
use super::fault::{Fallible, Fault};
use super::log::{Log, Position};
use super::record::{Record, Settled};
use crate::model::{EventId, SubscriptionId};
use crate::store::Direction;
use crate::store::cipher::Idempotency;
use crate::store::naming::FirstUse;

const ROW_LENGTH: usize = 128;
const TABLE_BYTES: u64 = 16 << 20;
/// Holds the position up to which the tree's files reflect the log.
const POSITION_KEY: &[u8] = b"position";

fn decode_first_use(bytes: &[u8]) -> Option<FirstUse> {
    let (event, content) = bytes.split_first_chunk()?;
    Some(FirstUse {
        event: EventId(u128::from_le_bytes(*event)),
        content: content.try_into().ok()?,
    })
}

fn key_of(idempotency: &Idempotency) -> [u8; 17] {
    let mut key = [KEYS; 17];
    key[1..].copy_from_slice(&idempotency.key);
    key
}

pub struct History {
    tree: AnyTree,
    versions: SequenceNumberCounter,
    open: Mutex<OpenRows>,
    flushed: AtomicU64,
}

/// Rows that are still being filled.
#[derive(Default)]
struct OpenRows {
    rows: HashMap<Stream, Row>,
    position: Position,
}

impl History {
    pub fn open(path: &Path, log: Arc<Log>) -> Fallible<Self> {
        let versions = SequenceNumberCounter::default();
        let tree = Config::new(path, versions.clone(), SequenceNumberCounter::default())
            .use_descriptor_table(Some(Arc::new(DescriptorTable::new(64))))
            // Whole filters and indexes of large tables would push each other out of the cache.
            .filter_block_partitioning_policy(PinningPolicy::new([false, false, true]))
            .index_block_partitioning_policy(PinningPolicy::new([false, false, true]))
            .filter_block_pinning_policy(PinningPolicy::new([true, true, false]))
            .with_compaction_filter_factory(Some(Arc::new(Expiry(AssertUnwindSafe(log)))))
            .open()?;
        versions.set(tree.get_highest_seqno().map_or(1, |highest| highest + 1));
        let stored = tree
            .get(POSITION_KEY, SeqNo::MAX)?
            .map(|bytes| (*bytes).try_into().map(u64::from_le_bytes));
        let position = stored.transpose().map_err(|_| Fault::DamagedHistory)?.unwrap_or(0);
        let open = Mutex::new(OpenRows { rows: HashMap::default(), position });
        Ok(Self { tree, versions, open, flushed: position.into() })
    }

    /// The position up to which the log need not be replayed.
    pub fn flushed(&self) -> Position {
        self.flushed.load(Ordering::Relaxed)
    }

    /// Indexes records in log order; `end` is the position after the last.
    pub fn note<'a>(
        &self,
        records: impl Iterator<Item = (Position, &'a Record<'a>)>,
        end: Position,
    ) {
        let mut open = self.open.lock();
        for (position, record) in records {
            match record {
                Record::Event(event) => {
                    let row = self.row(&mut open, Stream::Events(event.workspace));
                    let tag = row.tag_of(&event.event_type);
                    row.marks.push(Mark { rank: event.id.0, position, tag });
                    event.idempotency.inspect(|idempotency| self.note_key(event.id.0, idempotency));
                }
                Record::Key { event, idempotency } => self.note_key(event.0, idempotency),
                Record::Settled(settled) => self.note_attempts(&mut open, position, settled),
                _ => {}
            }
        }
        open.position = end;
    }

    fn note_key(&self, event: u128, idempotency: &Idempotency) {
        let value = [&event.to_le_bytes()[..], &idempotency.content].concat();
        self.tree.insert(key_of(idempotency), value, self.versions.next());
    }

    fn note_attempts(&self, open: &mut OpenRows, position: Position, settled: &Settled) {
        let subscription = SubscriptionId(settled.subscription.0);
        let attempts = || settled.outcomes.iter().filter_map(|outcome| outcome.attempt.as_ref());
        let all = attempts().next().map(|_| (Stream::Attempts(subscription), 0));
        let failed = attempts()
            .find(|attempt| attempt.failure != 0)
            .map(|_| (Stream::Failures(subscription), 0));
        let by_event = attempts().map(|attempt| Stream::attempts_of(EventId(attempt.event.0)));
        for (stream, tag) in all.into_iter().chain(failed).chain(by_event) {
            match open.rows.get_mut(&stream).and_then(|row| row.marks.last_mut()) {
                Some(last) if last.position == position => last.tag |= tag,
                _ => {
                    self.row(open, stream).marks.push(Mark { rank: position.into(), position, tag })
                }
            }
        }
    }

    /// The stream's open row, with room for a mark.
    fn row<'a>(&self, open: &'a mut OpenRows, stream: Stream) -> &'a mut Row {
        let row = open.rows.entry(stream).or_default();
        if row.marks.len() >= ROW_LENGTH {
            self.close(stream, std::mem::take(row));
        }
        row
    }

    fn close(&self, stream: Stream, row: Row) {
        if let Some(first) = row.marks.first() {
            self.tree.insert(stream.key(first.rank), row.encode(), self.versions.next());
        }
    }

    pub fn first_use(&self, idempotency: &Idempotency) -> Fallible<Option<FirstUse>> {
        Ok(self
            .tree
            .get(key_of(idempotency), SeqNo::MAX)?
            .and_then(|bytes| decode_first_use(&bytes)))
    }

    /// Visits a stream's marks within `ranks`, each with its event's type if it has one.
    pub fn walk(
        &self,
        stream: Stream,
        ranks: RangeInclusive<u128>,
        direction: Direction,
        mut visit: impl FnMut(Mark, &str) -> Fallible<ControlFlow<()>>,
    ) -> Fallible<()> {
        if ranks.is_empty() {
            return Ok(());
        }
        let mut open = self.open.lock();
        open.rows.remove(&stream).into_iter().for_each(|row| self.close(stream, row));
        drop(open);

        let rows =
            |first, last| self.tree.range(stream.key(first)..=stream.key(last), SeqNo::MAX, None);
        let (first, last) = (*ranks.start(), *ranks.end());
        let rows: Box<dyn Iterator<Item = _>> = match direction {
            Direction::NewestFirst => Box::new(rows(0, last).rev()),
            // The first mark may lie inside a row that begins before it.
            Direction::OldestFirst => {
                let earlier = first.checked_sub(1).and_then(|before| rows(0, before).next_back());
                Box::new(earlier.into_iter().chain(rows(first, last)))
            }
        };
        for row in rows {
            let Row { types, mut marks } =
                Row::decode(&row.value()?).ok_or(Fault::DamagedHistory)?;
            let is_last = direction == Direction::NewestFirst
                && marks.first().is_some_and(|mark| mark.rank <= first);
            marks.retain(|mark| ranks.contains(&mark.rank));
            if direction == Direction::NewestFirst {
                marks.reverse();
            }
            for mark in marks {
                if visit(mark, types.get(mark.tag as usize).map_or("", String::as_str))?.is_break()
                {
                    return Ok(());
                }
            }
            if is_last {
                break;
            }
        }
        Ok(())
    }

    /// Roughly the memory that a flush would free.
    pub fn unflushed_bytes(&self) -> u64 {
        self.tree.active_memtable().size() + self.open.lock().rows.len() as u64 * 256
    }

    /// Writes all that has been noted to the tree's files.
    pub fn flush(&self) -> Fallible<()> {
        let flushing = self.tree.get_flush_lock();
        let mut open = self.open.lock();
        let position = open.position;
        open.rows.drain().for_each(|(stream, row)| self.close(stream, row));
        self.tree.insert(POSITION_KEY, position.to_le_bytes(), self.versions.next());
        // Still under the lock, so that the position and the rows before it are one table.
        self.tree.rotate_memtable();
        drop(open);
        self.tree.flush(&flushing, SeqNo::MAX)?;
        self.flushed.store(position, Ordering::Relaxed);
        Ok(())
    }

    /// Merges tables for as long as their levels call for it.
    pub fn compact(&self) -> Fallible<()> {
        let strategy = Arc::new(Leveled::default().with_table_target_size(TABLE_BYTES));
        loop {
            let before = self.tree.current_version().id();
            self.tree.compact(strategy.clone(), SeqNo::MAX)?;
            if self.tree.current_version().id() == before {
                return Ok(());
            }
        }
    }

    /// Rewrites every table without what has expired.
    pub fn sweep(&self) -> Fallible<()> {
        Ok(self.tree.major_compact(TABLE_BYTES, SeqNo::MAX)?)
    }
}
