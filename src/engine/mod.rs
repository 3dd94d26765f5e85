//! The running engine: a supervisor, one actor for each subscription, and their background work.

mod actor;
mod budget;
mod calls;
mod catalog;
mod cluster;
mod edit;
mod housekeeping;
mod jobs;
mod publish;
mod router;
mod subscriber;
mod supervisor;
#[cfg(test)]
mod tests;
mod threads;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::thread::JoinHandle;

use actix::Addr;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use self::budget::Budgets;
pub(crate) use self::catalog::{Catalog, Tenant};
#[cfg(feature = "server")]
pub(crate) use self::publish::Slice;
pub(crate) use self::router::Router;
pub(crate) use self::subscriber::Subscriber;
use self::supervisor::Supervisor;
pub(crate) use self::threads::Running;
use crate::error::{Error, Result};
use crate::metrics::Metrics;
use crate::model::Stats;
use crate::policy::{CircuitState, Clock};
use crate::settings::Settings;
use crate::store::{Cluster, Store};
use crate::transport::webhook::Network;

/// The workspace that exists from the first start.
pub(crate) const DEFAULT_WORKSPACE: &str = "default";

/// What the bus, the supervisor and the actors share. Its futures run under any executor.
pub(crate) struct Engine {
    pub settings: Settings,
    pub store: Arc<dyn Store>,
    pub catalog: Catalog,
    pub network: Arc<Network>,
    pub metrics: Arc<Metrics>,
    /// The supervisor's runtime, for work that must not be cut short by its caller leaving.
    pub runtime: Handle,
    cluster: Option<Arc<dyn Cluster>>,
    /// See [`Engine::revision`].
    revision: AtomicI64,
    clock: Clock,
    budgets: Budgets,
    supervisor: Addr<Supervisor>,
    /// Held while a workspace is created, so that its id is taken once.
    founding: tokio::sync::Mutex<()>,
    handler_threads: Mutex<Vec<JoinHandle<()>>>,
    stopping: AtomicBool,
}

impl Engine {
    /// Fails while the engine should be sent no new work.
    pub fn readiness(&self) -> Result<()> {
        if self.is_stopping() { Err(Error::ShutDown) } else { self.store.health() }
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    /// The counts of these workspaces together. Deleted subscriptions add only to the totals.
    pub async fn stats(&self, tenants: &[Arc<Tenant>]) -> Result<Stats> {
        let mut live: Vec<_> = tenants.iter().flat_map(|tenant| tenant.subscribers()).collect();
        live.retain(|subscriber| subscriber.config().deleted_at.is_none());
        let is_open = |subscriber: &&Arc<Subscriber>| subscriber.circuit() != CircuitState::Closed;
        let tallies = self.store.tallies(live.iter().map(|subscriber| subscriber.id).collect());
        let now: Stats = tallies.await?.into_iter().sum();
        let totals =
            self.store.totals(tenants.iter().map(|tenant| tenant.number()).collect()).await?;
        Ok(Stats {
            published: totals.published,
            delivered: totals.delivered,
            failed_attempts: totals.failed_attempts,
            open_circuits: live.iter().filter(is_open).count() as u64,
            ..now
        })
    }

    /// Runs `work` to its end on the engine's runtime, even if the caller stops waiting.
    pub async fn detached<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.runtime.spawn(work).await.map_err(|_| Error::ShutDown)?
    }
}
