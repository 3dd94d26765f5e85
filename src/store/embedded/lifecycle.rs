//! Opening the store and starting its threads, and stopping them.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::folder::Folder;
use super::health::Health;
use super::keyring::Keyring;
use super::log::{Appender, Log};
use super::recovery::{Rebuild, Recovery};
use super::shared::{Limits, Loaded, Shared};
use super::upkeep::Upkeep;
use super::writer::Writer;
use super::{Embedded, PUBLISHING_BYTES, fault, upkeep};
use crate::error::{Error, Result};
use crate::metrics::Metrics;
use crate::settings::Settings;

pub(super) struct Threads {
    writer: JoinHandle<Result<()>>,
    upkeep: [JoinHandle<()>; 2],
}

impl Embedded {
    pub fn open(settings: &Settings, metrics: Arc<Metrics>) -> Result<Self> {
        let folder = Folder::open(&settings.data_dir)?;
        let master = settings.master_key(folder.holds_a_store())?;
        Self::start(folder, &master, settings, metrics)
            .map_err(|fault| startup_error(settings, fault))
    }

    fn start(
        folder: Folder,
        master: &crate::settings::MasterKey,
        settings: &Settings,
        metrics: Arc<Metrics>,
    ) -> fault::Fallible<Self> {
        let keyring = Keyring::open(&folder, master)?;
        let (log, state) = (Log::open(&folder.log())?, Mutex::default());
        let rebuild = Rebuild { queues: !folder.queues().exists(), history: false };
        let recovery = Recovery {
            folder: &folder,
            log: &log,
            keyring: &keyring,
            state: &state,
            metrics: &metrics,
        };
        let (indexes, documents) = recovery.run(rebuild, None)?;
        let meta = state.lock().meta;
        let appender = Appender::resume(log.clone(), meta.position)?;
        let shared = Arc::new(Shared {
            loaded: Mutex::new(Loaded { indexes: Some(Arc::new(indexes)), ..Loaded::default() }),
            reloaded: Default::default(),
            recent: Default::default(),
            inbox: Default::default(),
            health: Health::new(settings.min_free_disk),
            upkeep: Default::default(),
            watcher: Default::default(),
            resend_floor: Mutex::new(log.floor()),
            limits: Limits::of(settings),
            tending: Mutex::default(),
            exporting: Mutex::default(),
            clock: meta.timeline.resume(),
            runtime: Handle::current(),
            folder,
            keyring,
            log,
            state,
            metrics,
        });
        #[cfg(test)]
        super::hooks::opened(&shared);
        shared.health.measure(shared.folder.root());
        let named = |name: &str| thread::Builder::new().name(format!("hookloft-{name}"));
        let (writer, keeper, compactor) =
            (Writer::new(shared.clone(), appender), shared.clone(), shared.clone());
        let threads = Threads {
            writer: named("writer").spawn(move || writer.run())?,
            upkeep: [
                named("upkeep").spawn(move || Upkeep::run(keeper))?,
                named("merge").spawn(move || upkeep::compact_history(&compactor))?,
            ],
        };
        Ok(Self {
            shared,
            documents: documents.into(),
            publishing: Semaphore::new(PUBLISHING_BYTES),
            next_workspace: Arc::new(meta.next_workspace.into()),
            threads: Some(threads).into(),
        })
    }

    pub(super) fn stop(&self) -> Result<()> {
        let Some(Threads { writer, upkeep }) = self.threads.lock().take() else { return Ok(()) };
        self.shared.inbox.close();
        let result =
            writer.join().unwrap_or_else(|_| Err(Error::storage("the log's writer panicked")));
        self.shared.upkeep.close();
        upkeep.into_iter().for_each(|thread| drop(thread.join()));
        self.shared.retire();
        self.shared.close_retired();
        self.shared.folder.unlock();
        result
    }
}

pub(super) fn startup_error(settings: &Settings, fault: fault::Fault) -> Error {
    match Error::from(fault) {
        Error::StorageUnavailable(cause) => {
            Error::Startup(format!("data_dir {}: {cause}", settings.data_dir.display()))
        }
        error => error,
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}
