//! The engine's own threads, from start to stop. actix needs a `System`, and callers may have none.

use std::cell::Cell;
use std::num::NonZero;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use actix::{Arbiter, AsyncContext, Context, System};
use parking_lot::Mutex;
use tokio::runtime::{self, Handle};
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep};

use super::supervisor::{Apply, Drain, Supervisor};
use super::{Budgets, Catalog, DEFAULT_WORKSPACE, Engine, Ordering};
use crate::error::{Error, Result};
use crate::metrics::Metrics;
use crate::settings::Settings;
use crate::store;
use crate::transport::webhook::Network;

/// Threads for reads of the store that may wait on the disk.
const READ_THREADS: usize = 8;
/// How long a stop waits for a handler that is blocking its thread.
const HANDLER_EXIT: Duration = Duration::from_secs(1);

thread_local! {
    static HANDLER_OF: Cell<Option<EngineId>> = const { Cell::new(None) };
}

/// Tells the engines in a process apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct EngineId(u64);

impl EngineId {
    /// Notes that this thread calls one of the engine's handlers. A stop waits for such a thread,
    /// so the thread must not wait for the stop.
    pub fn claim_thread(self) {
        HANDLER_OF.set(Some(self));
    }

    fn has_claimed_thread(self) -> bool {
        HANDLER_OF.get() == Some(self)
    }
}

/// Owns a running engine. Dropping it stops the engine at once; nothing accepted is lost.
pub(crate) struct Running {
    pub engine: Arc<Engine>,
    pub id: EngineId,
    /// Takes the grace that attempts under way get.
    stop: Mutex<Option<oneshot::Sender<Duration>>>,
    stopped: watch::Receiver<Option<Result<()>>>,
    thread: Option<JoinHandle<()>>,
}

impl Running {
    /// Opens the store and starts delivering. The future runs under any executor.
    ///
    /// `afterwards` runs once the engine has stopped, whether or not anyone waits for that.
    pub async fn start(
        settings: Settings,
        afterwards: impl FnOnce() + Send + 'static,
    ) -> Result<Self> {
        let (ready, started) = oneshot::channel();
        let (stop, stop_asked) = oneshot::channel();
        let (report, stopped) = watch::channel(None);
        let thread = thread::Builder::new()
            .name("hookloft-engine".into())
            .spawn(move || {
                let result = run(settings, ready, stop_asked);
                afterwards();
                drop(report.send(Some(result)));
            })
            .map_err(startup)?;
        match started.await {
            Ok(engine) => {
                let (id, stop) = (EngineId(rand::random()), Mutex::new(Some(stop)));
                Ok(Self { engine, id, stop, stopped, thread: Some(thread) })
            }
            Err(_) => Err(result_of(stopped).await.err().unwrap_or(Error::ShutDown)),
        }
    }

    /// Gives attempts under way `shutdown_grace` to end, and then frees the store.
    pub async fn shutdown(&self) -> Result<()> {
        self.ask_to_stop(self.engine.settings.shutdown_grace);
        if self.id.has_claimed_thread() {
            return Ok(());
        }
        result_of(self.stopped.clone()).await
    }

    fn ask_to_stop(&self, grace: Duration) {
        self.engine.stopping.store(true, Ordering::Relaxed);
        if let Some(stop) = self.stop.lock().take() {
            let _ = stop.send(grace);
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // A graceful stop is under way, and waits for the very call that is dropping this.
        if self.id.has_claimed_thread() && self.stop.get_mut().is_none() {
            return;
        }
        self.ask_to_stop(Duration::ZERO);
        if let Some(thread) =
            self.thread.take().filter(|it| it.thread().id() != thread::current().id())
        {
            let _ = thread.join();
        }
    }
}

async fn result_of(mut stopped: watch::Receiver<Option<Result<()>>>) -> Result<()> {
    let result = stopped.wait_for(Option::is_some).await.ok().and_then(|result| result.clone());
    result.unwrap_or(Err(Error::ShutDown))
}

fn startup(error: std::io::Error) -> Error {
    Error::Startup(format!("cannot start the engine's threads: {error}"))
}

fn new_runtime() -> Result<runtime::Runtime> {
    let mut builder = runtime::Builder::new_current_thread();
    builder.enable_all().thread_name("hookloft-read").max_blocking_threads(READ_THREADS);
    builder.build().map_err(startup)
}

fn run(
    settings: Settings,
    ready: oneshot::Sender<Arc<Engine>>,
    stop: oneshot::Receiver<Duration>,
) -> Result<()> {
    let runtime = Mutex::new(Some(new_runtime()?));
    let system = System::with_tokio_rt(|| runtime.lock().take().expect("called once"));
    // The other half of the cores serves publishers and the store.
    let count = thread::available_parallelism().map_or(1, NonZero::get).div_ceil(2);
    let arbiters: Vec<_> = (0..count).map(|_| Arbiter::new()).collect();
    let result = system.block_on(async {
        let (engine, supervisor) = assemble(settings).await?;
        let arbiters = arbiters.iter().map(Arbiter::handle).collect();
        supervisor.run(Supervisor::new(engine.clone(), arbiters));
        let loaded = load(&engine).await;
        let mut grace = Duration::ZERO;
        if loaded.is_ok() && ready.send(engine.clone()).is_ok() {
            grace = stop.await.unwrap_or_default();
        }
        engine.cluster.iter().for_each(|cluster| cluster.leave());
        let _ = engine.supervisor.send(Drain(grace)).await;
        end_handlers(&engine).await;
        loaded.and(engine.store.close().await)
    });
    for arbiter in arbiters {
        arbiter.stop();
        let _ = arbiter.join();
    }
    result
}

async fn assemble(settings: Settings) -> Result<(Arc<Engine>, Context<Supervisor>)> {
    let metrics = Arc::new(Metrics::default());
    let network = Arc::new(Network::new(&settings)?);
    let store = store::open(&settings, metrics.clone()).await?;
    let supervisor = Context::<Supervisor>::new();
    let engine = Engine {
        clock: store.clock(),
        budgets: Budgets::new(network.concurrency()),
        cluster: store.cluster(),
        revision: 0.into(),
        settings,
        store,
        catalog: Catalog::default(),
        network,
        metrics,
        runtime: Handle::current(),
        supervisor: supervisor.address(),
        founding: tokio::sync::Mutex::default(),
        handler_threads: Mutex::default(),
        stopping: false.into(),
    };
    Ok((Arc::new(engine), supervisor))
}

async fn load(engine: &Arc<Engine>) -> Result<()> {
    let supervisor = engine.supervisor.clone();
    engine.store.watch(Box::new(move |changes| supervisor.do_send(Apply(changes)))).await?;
    engine.catch_up().await?;
    let name = || DEFAULT_WORKSPACE.to_owned();
    match engine.create_workspace(name(), name(), name()).await {
        Ok(_) | Err(Error::AlreadyExists(_)) => Ok(()),
        Err(error) => Err(error),
    }
}

async fn end_handlers(engine: &Engine) {
    for subscriber in engine.catalog.subscribers() {
        subscriber.detach_handler();
    }
    let threads = std::mem::take(&mut *engine.handler_threads.lock());
    let give_up = Instant::now() + HANDLER_EXIT;
    while !threads.iter().all(JoinHandle::is_finished) && Instant::now() < give_up {
        sleep(Duration::from_millis(1)).await;
    }
    for thread in threads.into_iter().filter(JoinHandle::is_finished) {
        let _ = thread.join();
    }
}
