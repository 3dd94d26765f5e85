//! For tests: makes an open store do now what its threads would do in their own time.

pub(in crate::store) mod disk;

use std::path::Path;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::fault::{Fallible, Fault};
use super::retention::Retention;
use super::upkeep::Upkeep;
use super::{Indexes, Shared};

static OPEN: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

pub(super) fn opened(shared: &Arc<Shared>) {
    let mut open = OPEN.lock();
    open.retain(|shared| shared.strong_count() > 0);
    open.push(Arc::downgrade(shared));
}

pub(in crate::store) struct Hooks {
    upkeep: Upkeep,
    retention: Retention,
}

impl Hooks {
    /// Of the store that was last opened in `data_dir`.
    pub fn of(data_dir: &Path) -> Self {
        let root = data_dir.canonicalize().unwrap();
        let open = OPEN.lock();
        let shared =
            open.iter().rev().filter_map(Weak::upgrade).find(|it| it.folder.root() == root);
        Self { upkeep: Upkeep::new(shared.unwrap()), retention: Retention::default() }
    }

    pub fn checkpoint(&mut self) {
        self.upkeep.attempt(|upkeep, indexes| upkeep.checkpoint(indexes).map(drop));
    }

    pub fn retain(&mut self) {
        self.upkeep.attempt(|upkeep, indexes| {
            while self.retention.round(upkeep, indexes)? {}
            Ok(())
        });
    }

    pub fn flush_history(&mut self) {
        self.upkeep.attempt(|_, indexes: &Indexes| indexes.history.flush());
    }

    /// As if sled's size were worth shrinking from `bytes` on.
    pub fn shrink_queues_above(&mut self, bytes: u64) {
        self.upkeep.attempt(|upkeep, indexes| upkeep.shrink_queues_above(indexes, bytes));
    }

    /// As if a read had found sled, or the history's index, damaged.
    pub fn rebuild(&mut self, queues: bool) {
        let fault = if queues { Fault::DamagedQueues } else { Fault::DamagedHistory };
        self.upkeep.attempt(|_, _| Fallible::Err(fault));
    }

    /// Runs `work` between two steps of upkeep.
    pub fn between_steps<T>(&self, work: impl FnOnce() -> T) -> T {
        let _tending = self.upkeep.shared.tending.lock();
        work()
    }
}
