//! The bus for plain threads.

use std::panic::resume_unwind;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;
use tokio::runtime::{self, Runtime};
use tokio::sync::Semaphore;

use super::{Bus, HandlerError, SubscriptionOptions, Workspace};
use crate::engine::DEFAULT_WORKSPACE;
use crate::error::{Error, Result};
use crate::model::{Event, EventId, SubscriptionId};

/// The most calls of one blocking handler that run at once, each on a thread.
const HANDLER_THREADS: usize = 256;

/// Waits on this thread for any of the crate's futures. It is not for use in async code.
pub fn block_on<F: Future>(future: F) -> F::Output {
    pollster::block_on(future)
}

/// A [`Bus`] for programs with no async runtime. For the other calls, use [`block_on`].
///
/// ```
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let bus = hookloft::BlockingBus::temporary()?;
/// let (seen, totals) = std::sync::mpsc::channel();
/// bus.on("ledger", ["order.*"], move |event| Ok(seen.send(event.data::<u32>()?)?))?;
/// bus.publish("order.paid", 42)?;
/// assert_eq!(totals.recv()?, 42);
/// assert_eq!(hookloft::block_on(bus.workspace().stats())?.published, 1);
/// bus.shutdown()?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct BlockingBus(Workspace);

impl Bus {
    /// This bus, for plain threads.
    pub fn blocking(&self) -> BlockingBus {
        self.workspace(DEFAULT_WORKSPACE).blocking()
    }
}

impl Workspace {
    /// The bus for plain threads, with this workspace in place of `default`.
    pub fn blocking(&self) -> BlockingBus {
        BlockingBus(self.clone())
    }
}

impl BlockingBus {
    /// As [`Bus::open`].
    pub fn open(data_dir: impl Into<PathBuf>) -> Result<Self> {
        Ok(block_on(Bus::open(data_dir))?.blocking())
    }

    /// As [`Bus::temporary`].
    pub fn temporary() -> Result<Self> {
        Ok(block_on(Bus::temporary())?.blocking())
    }

    /// The workspace that it uses, whose other calls [`block_on`] can wait for.
    pub fn workspace(&self) -> &Workspace {
        &self.0
    }

    /// As [`Workspace::publish`].
    pub fn publish(&self, event_type: &str, data: impl Serialize) -> Result<EventId> {
        block_on(self.0.publish(event_type, data))
    }

    /// As [`Workspace::on`], for a function that may block. Each call gets a thread.
    pub fn on<F>(
        &self,
        name: &str,
        patterns: impl IntoIterator<Item: AsRef<str>>,
        handler: F,
    ) -> Result<SubscriptionId>
    where
        F: Fn(Event) -> Result<(), HandlerError> + Send + Sync + 'static,
    {
        self.on_with(name, SubscriptionOptions::handler(patterns), handler)
    }

    /// As [`Workspace::on_with`], for a function that may block. A call that times out is not stopped.
    pub fn on_with<F>(
        &self,
        name: &str,
        options: SubscriptionOptions,
        handler: F,
    ) -> Result<SubscriptionId>
    where
        F: Fn(Event) -> Result<(), HandlerError> + Send + Sync + 'static,
    {
        let runtime = runtime::Builder::new_current_thread().thread_name("hookloft-call").build();
        let runtime = runtime.map_err(|_| Error::Overloaded)?;
        let handle = runtime.handle().clone();
        let engine = self.0.caller.bus.0.running.id;
        let pool = Arc::new(Pool {
            handler: move |event| {
                engine.claim_thread();
                handler(event)
            },
            turns: Arc::new(Semaphore::new(HANDLER_THREADS)),
            _threads: Threads(Some(runtime)),
        });
        block_on(self.0.register(name, options, handle, move |event| pool.clone().call(event)))
    }

    /// As [`Bus::shutdown`]. Admin only.
    pub fn shutdown(&self) -> Result<()> {
        let caller = &self.0.caller;
        if caller.key.is_some() {
            caller.require_admin()?;
        }
        block_on(caller.bus.shutdown())
    }
}

/// One blocking handler and its threads, which no other handler shares.
struct Pool<F> {
    handler: F,
    /// A call waits here, where a timeout can still cancel it, and not in the threads' queue.
    turns: Arc<Semaphore>,
    _threads: Threads,
}

impl<F: Fn(Event) -> Result<(), HandlerError> + Send + Sync + 'static> Pool<F> {
    async fn call(self: Arc<Self>, event: Event) -> Result<(), HandlerError> {
        let turn = self.turns.clone().acquire_owned().await?;
        let call = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            (self.handler)(event)
        });
        match call.await {
            Ok(result) => result,
            Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
            Err(error) => Err(error.into()),
        }
    }
}

struct Threads(Option<Runtime>);

impl Drop for Threads {
    fn drop(&mut self) {
        // A plain drop would wait for the threads, and this may be one of them.
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
