//! The background threads: one checkpoints and applies retention, one compacts the history.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::checkpoint::{self, checkpoint};
use super::fault::{Fallible, Fault};
use super::log::Position;
use super::retention::Retention;
use super::{Indexes, Shared, snapshot};

const ROUND: Duration = Duration::from_millis(250);
/// The most log that a start has to replay, and the longest that changes wait for sled.
const REPLAY_BYTES: u64 = 64 << 20;
const CHECKPOINT_AGE: Duration = Duration::from_secs(5);
pub(super) const HISTORY_MEMORY: u64 = 8 << 20;
/// sled is rebuilt when it is larger than this, and many times its contents.
const BLOAT_BYTES: u64 = 64 << 20;
const BLOAT_CHECK: Duration = Duration::from_secs(30);

/// Wakes the background threads early, or for the last time.
#[derive(Default)]
pub(super) struct Bell {
    is_last: Mutex<bool>,
    rung: Condvar,
}

impl Bell {
    pub fn ring(&self) {
        self.rung.notify_all();
    }

    pub fn close(&self) {
        *self.is_last.lock() = true;
        self.ring();
    }

    /// Returns whether to go on.
    fn wait(&self, span: Duration) -> bool {
        let mut is_last = self.is_last.lock();
        if !*is_last {
            self.rung.wait_for(&mut is_last, span);
        }
        !*is_last
    }
}

pub(super) struct Upkeep {
    pub shared: Arc<Shared>,
    /// The position that sled reflects, and when it was brought there.
    checkpointed: (Position, Instant),
    bloat_checked: Instant,
}

impl Upkeep {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, checkpointed: (0, Instant::now()), bloat_checked: Instant::now() }
    }

    pub fn run(shared: Arc<Shared>) {
        let mut upkeep = Self::new(shared);
        let mut retention = Retention::default();
        loop {
            let is_behind = upkeep.shared.state.lock().changed.edits > checkpoint::EDITS
                && upkeep.usable().is_some();
            if !upkeep.shared.upkeep.wait(if is_behind { Duration::ZERO } else { ROUND }) {
                break;
            }
            upkeep.shared.health.measure(upkeep.shared.folder.root());
            upkeep.attempt(Self::keep_up);
            upkeep.attempt(|upkeep, indexes| retention.run(upkeep, indexes));
            upkeep.attempt(Self::shrink_queues);
        }
        upkeep.attempt(|upkeep, indexes| {
            upkeep.checkpoint(indexes).and_then(|_| indexes.history.flush())
        });
    }

    /// The indexes, unless they are waiting to be loaded again or have no room to grow.
    pub fn usable(&self) -> Option<Arc<Indexes>> {
        let loaded = self.shared.loaded.lock();
        loaded
            .indexes
            .clone()
            .filter(|_| loaded.reload.is_none() && self.shared.health.has_room_for_indexes())
    }

    pub fn attempt(&mut self, step: impl FnOnce(&mut Self, &Indexes) -> Fallible<()>) {
        let shared = self.shared.clone();
        let _tending = shared.tending.lock();
        if let Some(Err(fault)) = self.usable().map(|indexes| step(self, &indexes)) {
            let error = self.shared.report(fault);
            tracing::debug!(%error, "upkeep was put off");
        }
    }

    fn keep_up(&mut self, indexes: &Indexes) -> Fallible<()> {
        let state = self.shared.state.lock();
        let (position, behind) = (state.meta.position, state.meta.position - self.checkpointed.0);
        let is_due = behind > REPLAY_BYTES
            || (behind > 0 && self.checkpointed.1.elapsed() > CHECKPOINT_AGE)
            || state.changed.edits > checkpoint::EDITS
            || !state.changed.erased.is_empty();
        drop(state);
        if is_due {
            self.checkpoint(indexes)?;
        }
        let history = &indexes.history;
        if position.saturating_sub(history.flushed()) > REPLAY_BYTES
            || history.unflushed_bytes() > HISTORY_MEMORY
        {
            history.flush()?;
        }
        Ok(())
    }

    /// Returns the position that sled now reflects.
    pub fn checkpoint(&mut self, indexes: &Indexes) -> Fallible<Position> {
        self.shared.state.lock().meta.timeline.reach(self.shared.clock.now());
        let is_sound = || self.shared.indexes_now().is_ok();
        let meta = checkpoint(&self.shared.state, &indexes.rows, &self.shared.keyring, is_sound);
        let position = meta.inspect_err(|fault| self.shared.plan_reload(fault))?.position;
        self.checkpointed = (position, Instant::now());
        Ok(position)
    }

    /// sled reuses its file and seldom shortens it, so after a large backlog it is made anew.
    fn shrink_queues(&mut self, indexes: &Indexes) -> Fallible<()> {
        if self.bloat_checked.elapsed() < BLOAT_CHECK {
            return Ok(());
        }
        self.bloat_checked = Instant::now();
        self.shrink_queues_above(indexes, BLOAT_BYTES)
    }

    pub fn shrink_queues_above(&mut self, indexes: &Indexes, least: u64) -> Fallible<()> {
        let size = indexes.rows.size_on_disk()?;
        if size < least {
            return Ok(());
        }
        // Few enough bytes that the pause for writing them back is short.
        let (mut bytes, most) = (0, (size / 16).min(BLOAT_BYTES / 16));
        let counted = indexes.rows.each(|_, value| {
            bytes += value.len() as u64 + 40;
            if bytes < most { Ok(()) } else { Err(Fault::Unloaded) }
        });
        if bytes < most {
            counted?;
            let position = self.checkpoint(indexes)?;
            snapshot::write(&self.shared.folder, &indexes.rows, position)?;
            self.shared.loaded.lock().reload.get_or_insert_default().queues = true;
        }
        Ok(())
    }
}

/// Compaction can take long, and must not hold up a checkpoint.
pub(super) fn compact_history(shared: &Shared) {
    let (mut compacted, mut swept) = (0, shared.log.floor());
    while shared.upkeep.wait(ROUND) {
        let Ok(indexes) = shared.indexes_now() else { continue };
        let (flushed, floor) = (indexes.history.flushed(), shared.log.floor());
        let result = if !shared.health.has_room_for_indexes() {
            continue;
        } else if floor.saturating_sub(swept) > flushed.saturating_sub(floor).max(REPLAY_BYTES) / 2
        {
            // A third of what the tree points to is gone.
            swept = floor;
            indexes.history.sweep()
        } else if flushed != compacted {
            compacted = flushed;
            indexes.history.compact()
        } else {
            continue;
        };
        if let Err(fault) = result {
            let error = shared.report(fault);
            tracing::debug!(%error, "compaction was put off");
        }
    }
}
