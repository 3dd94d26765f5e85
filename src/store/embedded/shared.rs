//! What the store's threads and its callers share.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::runtime::Handle;

use super::fault::{Fallible, Fault};
use super::folder::Folder;
use super::health::Health;
use super::history::History;
use super::inbox::Inbox;
use super::keyring::Keyring;
use super::log::{Appender, Log, Position};
use super::queues::Rows;
use super::recent::Recent;
use super::recovery::{Rebuild, Recovery};
use super::state::{SharedBacklog, State};
use super::upkeep::Bell;
use crate::error::{Error, Result};
use crate::metrics::Metrics;
use crate::model::{SubscriptionId, Timestamp};
use crate::policy::Clock;
use crate::settings::Settings;
use crate::store::Watcher;

/// How long a read waits for the indexes while they are loaded again.
const RELOAD_PATIENCE: Duration = Duration::from_secs(2);

/// A segment this old is sealed, at the latest, so that retention reaches a quiet store too.
const SEGMENT_AGE: Duration = Duration::from_secs(3600);
const SEGMENT_BYTES: u64 = 64 << 20;

/// The two things that are derived from the log.
pub(super) struct Indexes {
    pub rows: Rows,
    pub history: History,
}

#[derive(Default)]
pub(super) struct Loaded {
    /// `None` while the state cannot be trusted.
    pub indexes: Option<Arc<Indexes>>,
    /// Set when they must be opened again. The writer does it, at its next tick.
    pub reload: Option<Rebuild>,
    /// Indexes that are out of use, and may still have readers.
    pub retired: Option<Arc<Indexes>>,
}

pub(super) struct Limits {
    pub history_retention: Duration,
    pub history_max_size: Option<u64>,
}

impl Limits {
    pub fn of(settings: &Settings) -> Self {
        Self {
            history_retention: settings.history_retention,
            history_max_size: settings.history_max_size,
        }
    }

    /// Whether the segment being written is large or old enough to be sealed.
    pub fn is_segment_done(&self, appender: &Appender, now: Timestamp) -> bool {
        let most_bytes = self
            .history_max_size
            .map_or(SEGMENT_BYTES, |size| (size / 8).clamp(1 << 20, SEGMENT_BYTES));
        let oldest = now - (self.history_retention / 4).min(SEGMENT_AGE);
        appender.filled().is_some_and(|(size, begun)| size >= most_bytes || begun < oldest)
    }
}

/// Locks are taken in this order: `tending`, `state`, a backlog, `loaded`.
pub(super) struct Shared {
    pub folder: Folder,
    pub keyring: Keyring,
    pub log: Arc<Log>,
    pub state: Mutex<State>,
    pub loaded: Mutex<Loaded>,
    pub reloaded: Condvar,
    pub recent: Mutex<Recent>,
    pub inbox: Inbox,
    pub health: Health,
    pub upkeep: Bell,
    pub watcher: OnceLock<Watcher>,
    /// Events before this position may be on their way out, and are not sent again.
    pub resend_floor: Mutex<Position>,
    /// Held for a checkpoint, and for as long as sled must stay as that left it.
    pub tending: Mutex<()>,
    /// Held while a backup is being taken, which retention must wait for.
    pub exporting: Mutex<()>,
    pub limits: Limits,
    pub clock: Clock,
    pub metrics: Arc<Metrics>,
    pub runtime: Handle,
}

impl Shared {
    pub fn indexes_now(&self) -> Fallible<Arc<Indexes>> {
        self.loaded.lock().indexes.clone().ok_or(Fault::Unloaded)
    }

    /// Runs a read that may wait on the disk, off the caller's thread. It starts at once.
    pub fn read<T, F>(self: &Arc<Self>, read: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&Self, &Indexes) -> Fallible<T> + Send + 'static,
    {
        let shared = self.clone();
        let task = self.runtime.spawn_blocking(move || {
            let mut loaded = shared.loaded.lock();
            shared.reloaded.wait_while_for(
                &mut loaded,
                |it| it.indexes.is_none() && it.reload.is_some(),
                RELOAD_PATIENCE,
            );
            let indexes = loaded.indexes.clone().ok_or(Fault::Unloaded);
            drop(loaded);
            indexes
                .inspect(|indexes| indexes.rows.wait_for_batch())
                .and_then(|indexes| read(&shared, &indexes))
                .map_err(|fault| shared.report(fault))
        });
        async {
            task.await.map_err(|ended| {
                if ended.is_panic() { Error::storage("a read failed") } else { Error::ShutDown }
            })?
        }
    }

    pub fn backlog(&self, id: SubscriptionId) -> Option<SharedBacklog> {
        let state = self.state.lock();
        state.backlogs.get(&id).or(state.reusable.get(&id)).cloned()
    }

    /// Plans the recovery that a fault calls for, and turns it into the caller's error.
    pub fn report(&self, fault: Fault) -> Error {
        if matches!(fault, Fault::Queues(_) | Fault::DamagedQueues | Fault::DamagedHistory) {
            self.plan_reload(&fault);
        }
        fault.into()
    }

    pub fn plan_reload(&self, fault: &Fault) {
        let mut loaded = self.loaded.lock();
        if loaded.reload.is_none() {
            tracing::error!(%fault, "an index has failed, and will be loaded again from the log");
        }
        loaded.reload.get_or_insert_default().cover(fault);
    }

    /// Takes the state out of use until it has been loaded again.
    pub fn unload(&self, fault: &Fault) {
        self.plan_reload(fault);
        self.retire();
    }

    /// Waits for nothing: see [`Self::close_retired`].
    pub fn retire(&self) {
        let mut loaded = self.loaded.lock();
        loaded.retired = loaded.indexes.take().or(loaded.retired.take());
    }

    /// Closes the retired indexes, once their last reader has left.
    pub fn close_retired(&self) {
        let Some(retired) = self.loaded.lock().retired.take() else { return };
        while Arc::strong_count(&retired) > 1 {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Only the writer calls this, so the log stands still at `end`.
    pub fn reload_if_asked(&self, end: Position) {
        if self.loaded.lock().reload.is_none() || !self.health.has_room_for_indexes() {
            return;
        }
        self.retire();
        self.close_retired();
        let rebuild = self.loaded.lock().reload.unwrap_or_default();
        match self.recovery().run(rebuild, Some(end)) {
            Ok((indexes, _)) => {
                *self.loaded.lock() =
                    Loaded { indexes: Some(Arc::new(indexes)), ..Loaded::default() };
                self.reloaded.notify_all();
                for backlog in self.state.lock().backlogs.values() {
                    backlog.lock().reading.wake();
                }
            }
            Err(fault) => tracing::debug!(%fault, "the indexes could not be loaded yet"),
        }
    }

    fn recovery(&self) -> Recovery<'_> {
        Recovery {
            folder: &self.folder,
            log: &self.log,
            keyring: &self.keyring,
            state: &self.state,
            metrics: &self.metrics,
        }
    }
}
