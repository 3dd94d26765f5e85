//! What the parts of one node's store share.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};

use super::address::Address;
use super::backlog::Backlogs;
use super::catalog::Catalog;
use super::hints::Hints;
use super::leases::Leases;
use super::link::{LONG_PATIENCE, Link, PATIENCE};
use super::mail::Mailbox;
use super::poll::Poller;
use super::recent::Recent;
use super::settler::Outbox;
use crate::error::{Error, Result};
use crate::metrics::Metrics;
use crate::policy::Clock;
use crate::store::News;
use crate::store::cipher::Cipher;

/// Connections for reads and for changes to documents.
const REQUEST_CONNECTIONS: usize = 4;
/// The database is taken to be away once a poll has had no answer for this long.
pub(super) const POLL_PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct Node {
    pub address: Address,
    pub links: Links,
    pub clock: Clock,
    pub master: Cipher,
    pub catalog: Catalog,
    pub leases: Leases,
    pub backlogs: Backlogs,
    pub recent: Recent,
    pub outbox: Outbox,
    pub poller: Poller,
    pub hints: Hints,
    pub mailbox: Mailbox,
    pub outage: watch::Sender<Option<Error>>,
    pub news: mpsc::UnboundedSender<News>,
    pub metrics: Arc<Metrics>,
    /// Drives the connections and their timers.
    pub runtime: Handle,
}

pub(super) struct Links {
    pub requests: Link,
    pub publisher: Link,
    pub settler: Link,
    pub upkeep: Link,
    pub leases: Link,
    pub poll: Link,
}

impl Links {
    pub fn new(address: &Address, outage: &watch::Sender<Option<Error>>) -> Result<Self> {
        let link = |size, patience| Link::new(address, size, patience, outage.subscribe());
        Ok(Self {
            requests: link(REQUEST_CONNECTIONS, PATIENCE)?,
            publisher: link(1, PATIENCE)?,
            settler: link(1, PATIENCE)?,
            upkeep: link(2, LONG_PATIENCE)?,
            leases: link(1, PATIENCE / 2)?,
            poll: Link::alone(address, POLL_PATIENCE)?,
        })
    }

    pub fn all(&self) -> [&Link; 6] {
        [&self.requests, &self.publisher, &self.settler, &self.upkeep, &self.leases, &self.poll]
    }
}

impl Node {
    /// Runs `work` to its end on the node's runtime, whatever the caller runs under.
    pub async fn run<T, F>(self: &Arc<Self>, work: impl FnOnce(Arc<Self>) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.runtime.spawn(work(self.clone())).await.map_err(|_| Error::ShutDown)?
    }

    pub fn health(&self) -> Result<()> {
        self.outage.borrow().clone().map_or(Ok(()), Err)
    }

    /// The steady time, as the database holds it.
    pub fn now(&self) -> i64 {
        self.clock.now().0.cast_signed()
    }
}
