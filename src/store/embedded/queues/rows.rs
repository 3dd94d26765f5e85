//! sled, and the layout of its keys.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use sled::IVec;

use super::entry::{self, Entry, FIRST, Key, LAST, Order};
use crate::model::{SubscriptionId, WorkspaceNo};
use crate::store::embedded::fault::{Fallible, Fault};
use crate::store::{Direction, DocumentId};

/// sled counts its cache by serialized size, and holds a few times as much.
const CACHE_BYTES: u64 = 8 << 20;
/// sled's own threads let go of its file a moment after the last handle is dropped.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);
/// The bytes of a row's key that name its lane.
pub(super) const LANE_PREFIX: usize = 18;
/// The sum of the checksums of all other rows.
pub(super) const SUM_KEY: &[u8] = &[0xff];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LaneId(pub SubscriptionId, pub Order);

/// Names a row. Rows sort in the order of these variants.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RowKey {
    Meta,
    Document(WorkspaceNo, DocumentId),
    Totals(WorkspaceNo),
    Counts(SubscriptionId),
    /// With the key of the row's last entry.
    Entries(LaneId, Key),
}

impl RowKey {
    pub fn bytes(self) -> Vec<u8> {
        match self {
            Self::Meta => vec![0],
            Self::Document(workspace, id) => {
                let id = postcard::to_stdvec(&id).unwrap_or_default();
                [&[1][..], &workspace.0.to_be_bytes(), &id].concat()
            }
            Self::Totals(workspace) => [&[2][..], &workspace.0.to_be_bytes()].concat(),
            Self::Counts(subscription) => [&[3][..], &subscription.0.to_be_bytes()].concat(),
            Self::Entries(LaneId(subscription, order), (major, minor)) => {
                let id = subscription.0.to_be_bytes();
                [&[4][..], &id, &[order as u8], &major.to_be_bytes(), &minor.to_be_bytes()].concat()
            }
        }
    }

    pub fn parse(mut bytes: &[u8]) -> Option<Self> {
        fn next<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
            bytes.split_off(..N)?.try_into().ok()
        }
        let bytes = &mut bytes;
        let workspace = |bytes: &mut &[u8]| next(bytes).map(u32::from_be_bytes).map(WorkspaceNo);
        let subscription =
            |bytes: &mut &[u8]| next(bytes).map(u128::from_be_bytes).map(SubscriptionId);
        Some(match next(bytes)? {
            [0] => Self::Meta,
            [1] => Self::Document(workspace(bytes)?, postcard::from_bytes(bytes).ok()?),
            [2] => Self::Totals(workspace(bytes)?),
            [3] => Self::Counts(subscription(bytes)?),
            [4] => Self::Entries(
                LaneId(
                    subscription(bytes)?,
                    *Order::ALL.get(usize::from(u8::from_be_bytes(next(bytes)?)))?,
                ),
                (u64::from_be_bytes(next(bytes)?), u64::from_be_bytes(next(bytes)?)),
            ),
            _ => return None,
        })
    }
}

pub struct Rows {
    pub(super) folder: PathBuf,
    pub(super) db: sled::Db,
    /// sled's iterators are not isolated from its batches.
    pub(super) gate: RwLock<()>,
}

impl Rows {
    pub fn open(path: &Path) -> Fallible<Self> {
        let config =
            || sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None);
        let give_up = Instant::now() + LOCK_PATIENCE;
        loop {
            // sled panics on some damage to its own files.
            match std::panic::catch_unwind(|| config().open()).map_err(|_| Fault::DamagedQueues)? {
                Err(error)
                    if error.to_string().contains("could not acquire lock")
                        && Instant::now() < give_up =>
                {
                    std::thread::sleep(Duration::from_millis(5));
                }
                db => {
                    let rows = Self { folder: path.into(), db: db?, gate: RwLock::default() };
                    let finish = std::panic::AssertUnwindSafe(|| rows.finish_last_batch());
                    std::panic::catch_unwind(finish).map_err(|_| Fault::DamagedQueues)??;
                    return Ok(rows);
                }
            }
        }
    }

    /// Visits every row, and checks that together they are what some checkpoint left.
    ///
    /// sled's flush does not survive a power cut, so this check is what makes it safe to trust.
    /// Only the thread that applies batches may call it.
    pub fn each(&self, mut visit: impl FnMut(RowKey, &[u8]) -> Fallible<()>) -> Fallible<()> {
        let mut sum = 0u64;
        for (count, row) in (1usize..).zip(self.db.range(..SUM_KEY)) {
            let (key, value) = row?;
            if count.is_multiple_of(1024) {
                free_garbage(0);
            }
            sum = sum.wrapping_add(checksum(&key, &value));
            visit(RowKey::parse(&key).ok_or(Fault::DamagedQueues)?, &value)?;
        }
        if sum == self.sum()? { Ok(()) } else { Err(Fault::DamagedQueues) }
    }

    pub fn get(&self, key: RowKey) -> Fallible<Option<IVec>> {
        Ok(self.db.get(key.bytes())?)
    }

    pub fn size_on_disk(&self) -> Fallible<u64> {
        Ok(self.db.size_on_disk()?)
    }

    /// A reader that met a batch while it held a backlog would hold up the log's writer as well.
    pub fn wait_for_batch(&self) {
        drop(self.gate.read());
    }

    /// The entries of the row nearest to `from`, beginning there, in the order of `direction`.
    pub fn entries(&self, lane: LaneId, from: Key, direction: Direction) -> Fallible<Vec<Entry>> {
        let _gate = self.gate.read();
        let key = |entry: &Entry| lane.1.key(&entry.ticket);
        let mut entries = self.row_from(lane, from)?;
        if direction == Direction::OldestFirst {
            entries.drain(..entries.partition_point(|entry| key(entry) < from));
        } else {
            entries.truncate(entries.partition_point(|entry| key(entry) <= from));
            if entries.is_empty() {
                entries = self.row_up_to(lane, from)?;
            }
            entries.reverse();
        }
        Ok(entries)
    }

    /// The first row that ends at or after `key`.
    pub(super) fn row_from(&self, lane: LaneId, key: Key) -> Fallible<Vec<Entry>> {
        unpack(self.between(lane, key, LAST).next())
    }

    /// The last row that ends at or before `key`.
    pub(super) fn row_up_to(&self, lane: LaneId, key: Key) -> Fallible<Vec<Entry>> {
        unpack(self.between(lane, FIRST, key).next_back())
    }

    pub(super) fn between(&self, lane: LaneId, first: Key, last: Key) -> sled::Iter {
        self.db.range(RowKey::Entries(lane, first).bytes()..=RowKey::Entries(lane, last).bytes())
    }

    pub(super) fn sum(&self) -> Fallible<u64> {
        let Some(bytes) = self.db.get(SUM_KEY)? else { return Ok(0) };
        Ok(u64::from_le_bytes(bytes.as_ref().try_into().map_err(|_| Fault::DamagedQueues)?))
    }
}

/// Pages that sled has replaced or evicted are freed only as epochs advance, which they do slowly.
pub(super) fn free_garbage(rows: usize) {
    (0..4 + rows / 32).for_each(|_| crossbeam_epoch::pin().flush());
}

fn unpack(row: Option<sled::Result<(IVec, IVec)>>) -> Fallible<Vec<Entry>> {
    let Some((_, value)) = row.transpose()? else { return Ok(Vec::new()) };
    entry::unpack(&value).ok_or(Fault::DamagedQueues)
}

pub(super) fn checksum(key: &[u8], value: &[u8]) -> u64 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(value);
    hasher.finalize().into()
}
