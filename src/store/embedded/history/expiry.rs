//! Drops rows that lead nowhere, and keys that no longer hold, as the tree is compacted.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use lsm_tree::compaction::filter::Context;
use lsm_tree::compaction::{CompactionFilter, Factory, ItemAccessor, Verdict};

use super::row::{EVENTS, KEYS, Row};
use super::{POSITION_KEY, decode_first_use};
use crate::model::Timestamp;
use crate::store::embedded::log::{Log, Position};

pub(super) struct Expiry(pub AssertUnwindSafe<Arc<Log>>);

impl Factory for Expiry {
    fn name(&self) -> &str {
        "expiry"
    }

    fn make_filter(&self, _: &Context) -> Box<dyn CompactionFilter> {
        // An hour late, in case the wall clock has stepped forward.
        let now = Timestamp::now() - std::time::Duration::from_secs(3600);
        Box::new(Pass { log: self.0.clone(), floor: self.0.floor(), now })
    }
}

struct Pass {
    log: Arc<Log>,
    floor: Position,
    now: Timestamp,
}

impl CompactionFilter for Pass {
    fn filter_item(&mut self, item: ItemAccessor<'_>, _: &Context) -> lsm_tree::Result<Verdict> {
        let is_dead = match item.key().first() {
            Some(&KEYS) => {
                decode_first_use(&item.value()?).is_some_and(|first| !first.holds_at(self.now))
            }
            Some(&kind) if self.floor > 0 && **item.key() != *POSITION_KEY => {
                let is_gone = |position| {
                    position < self.floor
                        && (kind != EVENTS || self.log.holds(position).is_ok_and(|held| !held))
                };
                Row::decode(&item.value()?)
                    .is_some_and(|row| row.marks.iter().rev().all(|mark| is_gone(mark.position)))
            }
            _ => false,
        };
        // Only a key can have an older version beneath it, and that has expired as well.
        Ok(if is_dead { Verdict::Destroy } else { Verdict::Keep })
    }
}
