//! Changing many of sled's rows, all or none.
//!
//! sled frees nothing while it applies one of its own batches, which costs over 10 KiB a row. So a
//! large change is written to a redo file and applied in parts, and a start finishes what a kill
//! cut short. The file is not synced: after a power cut, the rows' checksum decides.

use std::collections::BTreeMap;
use std::fs;

use serde_bytes::ByteBuf;

use super::entry::{FIRST, LAST, Order};
use super::rows::{LANE_PREFIX, LaneId, RowKey, Rows, SUM_KEY, checksum, free_garbage};
use crate::error::Error;
use crate::model::SubscriptionId;
use crate::store::embedded::fault::{Fallible, Fault};

const ROWS_A_PART: usize = 256;
const REDO_FILE: &str = "redo";

type Changes = Vec<(ByteBuf, Option<ByteBuf>)>;

/// Rows to write or (with `None`) remove.
#[derive(Default)]
pub struct Batch(BTreeMap<Vec<u8>, Option<Vec<u8>>>);

impl Batch {
    pub fn set(&mut self, key: RowKey, value: Option<Vec<u8>>) {
        self.0.insert(key.bytes(), value);
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Removes all of a subscription's rows.
    pub fn drop_subscription(&mut self, rows: &Rows, subscription: SubscriptionId) -> Fallible<()> {
        self.set(RowKey::Counts(subscription), None);
        for order in Order::ALL {
            for key in rows.between(LaneId(subscription, order), FIRST, LAST).keys() {
                self.0.insert(key?.to_vec(), None);
            }
        }
        Ok(())
    }
}

impl Rows {
    /// Applies all of the batch or none. A reader sees each lane change at once.
    pub fn apply(&self, batch: Batch) -> Fallible<()> {
        let changes = self.with_sum(batch)?;
        if changes.len() <= ROWS_A_PART {
            return self.write(changes);
        }
        self.write_redo(&changes)?;
        self.write(changes)?;
        Ok(fs::remove_file(self.folder.join(REDO_FILE))?)
    }

    pub(super) fn finish_last_batch(&self) -> Fallible<()> {
        let redo = self.folder.join(REDO_FILE);
        if redo.try_exists()? {
            self.write(postcard::from_bytes(&fs::read(&redo)?).map_err(|_| Fault::DamagedQueues)?)?;
            fs::remove_file(redo)?;
        }
        Ok(())
    }

    /// The batch's changes in order, the last of which is the new checksum.
    fn with_sum(&self, Batch(batch): Batch) -> Fallible<Changes> {
        let (mut changes, mut sum) = (Vec::with_capacity(batch.len() + 1), self.sum()?);
        for (key, value) in batch {
            sum = sum.wrapping_sub(self.db.get(&key)?.map_or(0, |old| checksum(&key, &old)));
            sum = sum.wrapping_add(value.as_ref().map_or(0, |new| checksum(&key, new)));
            changes.push((key.into(), value.map(Into::into)));
        }
        changes.push((ByteBuf::from(SUM_KEY), Some(ByteBuf::from(sum.to_le_bytes()))));
        Ok(changes)
    }

    fn write_redo(&self, changes: &Changes) -> Fallible<()> {
        let draft = self.folder.join(REDO_FILE).with_extension("draft");
        fs::write(&draft, postcard::to_stdvec(changes).map_err(Error::storage)?)?;
        Ok(fs::rename(draft, self.folder.join(REDO_FILE))?)
    }

    fn write(&self, changes: Changes) -> Fallible<()> {
        let (mut changes, mut gate) = (changes.into_iter(), None);
        while let Some((last, _)) = changes.as_slice().iter().take(ROWS_A_PART).next_back() {
            let next = changes.as_slice().get(ROWS_A_PART);
            let ends_a_lane =
                next.is_none_or(|(next, _)| next.get(..LANE_PREFIX) != last.get(..LANE_PREFIX));
            let mut part = sled::Batch::default();
            for (key, value) in changes.by_ref().take(ROWS_A_PART) {
                match value {
                    Some(value) => part.insert(key.into_vec(), value.into_vec()),
                    None => part.remove(key.into_vec()),
                }
            }
            gate.get_or_insert_with(|| self.gate.write());
            self.db.apply_batch(part)?;
            gate.take_if(|_| ends_a_lane);
            free_garbage(ROWS_A_PART);
        }
        self.db.flush()?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_start_finishes_a_batch_that_was_cut_short() {
        let folder = tempfile::tempdir().unwrap();
        let rows = Rows::open(folder.path()).unwrap();
        let mut batch = Batch::default();
        (0..1000).for_each(|id| batch.set(RowKey::Counts(SubscriptionId(id)), Some(vec![1])));
        let changes = rows.with_sum(batch).unwrap();
        rows.write_redo(&changes).unwrap();
        rows.write(changes[..300].to_vec()).unwrap();
        assert!(matches!(rows.each(|_, _| Ok(())), Err(Fault::DamagedQueues)));
        drop(rows);

        let mut found = 0;
        let count = |_, _: &[u8]| {
            found += 1;
            Ok(())
        };
        Rows::open(folder.path()).unwrap().each(count).unwrap();
        assert_eq!(found, 1000);
    }
}
