//! The PostgreSQL store, which any number of nodes share.
//!
//! Every write is one statement: a call of a function in `sql/`. The [`publisher`] and the
//! [`settler`] each gather many callers' writes into one. A node [`leases`] shards, and its actors
//! read their queues through a [`feed`]. It learns what other nodes have done from its [`poll`],
//! which [`hints`] bring forward, and reaches them by [`mail`]. [`upkeep`] drops old history.

mod address;
mod backlog;
mod catalog;
mod changes;
mod cluster;
mod export;
mod feed;
mod group;
mod hints;
mod import;
mod leases;
mod link;
mod mail;
mod node;
mod offline;
mod parked;
mod past;
mod poll;
mod present;
mod publisher;
mod reading;
mod recent;
mod rows;
mod schema;
mod settlement;
mod settler;
mod time;
mod tls;
mod upkeep;
mod url;

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use self::address::Address;
use self::cluster::Member;
use self::hints::Hints;
pub(super) use self::import::import;
use self::leases::Leases;
use self::link::{LONG_PATIENCE, Link};
use self::node::{Links, Node};
pub(super) use self::offline::rewrap;
use self::publisher::Publisher;
use super::backup::Export;
use super::cipher::Cipher;
use super::{
    AttemptsOf, Change, Cluster, Publication, Queue, Repair, Revision, Routed, Search, Signal,
    Store, Watcher,
};
use crate::error::{Error, Result};
use crate::metrics::Metrics;
use crate::model::{
    Attempt, DeadLetter, DeliveryId, DeliveryStatus, Event, EventId, Page, Paging, Published,
    Stats, SubscriptionId, WorkspaceInfo, WorkspaceNo,
};
use crate::policy::{Clock, Moment};
use crate::settings::Settings;

pub(super) struct Postgres {
    node: Arc<Node>,
    member: Arc<Member>,
    /// Dropping them ends them. `None` once closed.
    tasks: Mutex<Option<JoinSet<()>>>,
}

/// Before the node has started, trouble with the database is a reason not to.
fn at_start(error: Error) -> Error {
    match error {
        Error::StorageUnavailable(cause) => url::refused(cause),
        error => error,
    }
}

impl Postgres {
    pub async fn open(url: &str, settings: &Settings, metrics: Arc<Metrics>) -> Result<Self> {
        Self::start(Address::parse(url)?, settings, metrics).await.map_err(at_start)
    }

    async fn start(address: Address, settings: &Settings, metrics: Arc<Metrics>) -> Result<Self> {
        let master = Cipher::new(settings.master_key(true)?.bytes())?;
        let clock =
            schema::prepare(&Link::alone(&address, LONG_PATIENCE)?.session().await?, &master)
                .await?;
        let (outage, (news, unread_news)) = (watch::Sender::new(None), mpsc::unbounded_channel());
        let node = Arc::new(Node {
            links: Links::new(&address, &outage)?,
            leases: Leases::new(clock.clone()),
            hints: Hints::new(),
            catalog: Default::default(),
            backlogs: Default::default(),
            recent: Default::default(),
            outbox: Default::default(),
            poller: Default::default(),
            mailbox: Default::default(),
            runtime: Handle::current(),
            address,
            clock,
            master,
            outage,
            news,
            metrics,
        });
        let mut told = None;
        node.renew(&mut told).await?;
        let (publisher, publishing) = Publisher::new(node.clone());
        let mut tasks = JoinSet::new();
        tasks.spawn(publishing);
        tasks.spawn(settler::run(node.clone()));
        tasks.spawn(leases::run(node.clone(), told));
        tasks.spawn(poll::run(node.clone()));
        tasks.spawn(hints::run(node.clone()));
        tasks.spawn(time::follow(node.clone()));
        tasks.spawn(upkeep::retain(node.clone(), settings.into()));
        tasks.spawn(upkeep::reclaim(node.clone()));
        node.poller.next().await?;
        let member = Arc::new(Member { node: node.clone(), publisher, news: unread_news.into() });
        Ok(Self { node, member, tasks: Some(tasks).into() })
    }
}

#[async_trait]
impl Store for Postgres {
    fn clock(&self) -> Clock {
        self.node.clock.clone()
    }

    fn cluster(&self) -> Option<Arc<dyn Cluster>> {
        Some(self.member.clone())
    }

    fn health(&self) -> Result<()> {
        self.node.health()
    }

    async fn watch(&self, watcher: Watcher) -> Result<()> {
        self.node.run(|node| async move { node.watch(watcher).await }).await.map_err(at_start)
    }

    async fn reserve_workspace(&self) -> Result<WorkspaceNo> {
        self.node.run(|node| async move { node.reserve_workspace().await }).await
    }

    async fn change(&self, change: Change) -> Result<()> {
        self.node.run(|node| async move { node.change(None, change).await }).await
    }

    async fn publish(
        &self,
        workspace: &Arc<WorkspaceInfo>,
        events: Vec<Routed>,
    ) -> Result<Vec<Published>> {
        match self.member.publish_as_of(Revision(i64::MAX), workspace, events).await? {
            Publication::Stored(published) => Ok(published),
            Publication::Stale(_) => Err(Error::Overloaded),
        }
    }

    fn queue(
        &self,
        workspace: &Arc<WorkspaceInfo>,
        subscription: SubscriptionId,
        signal: Arc<Signal>,
    ) -> Arc<dyn Queue> {
        feed::open(&self.node, workspace, subscription, signal)
    }

    async fn flush(&self) -> Result<()> {
        self.node.health()?;
        self.node.outbox.flush().await
    }

    async fn event(&self, workspace: &Arc<WorkspaceInfo>, id: EventId) -> Result<Option<Event>> {
        let workspace = workspace.clone();
        let read =
            |node: Arc<Node>| async move { node.events_by_id(&workspace, [id].into_iter()).await };
        Ok(self.node.run(read).await?.remove(&id))
    }

    async fn events(
        &self,
        workspace: &Arc<WorkspaceInfo>,
        search: Search,
        paging: Paging,
    ) -> Result<Page<Event>> {
        let workspace = workspace.clone();
        self.node.run(|node| async move { node.events(&workspace, search, paging).await }).await
    }

    async fn attempts(
        &self,
        workspace: WorkspaceNo,
        of: AttemptsOf,
        paging: Paging,
    ) -> Result<Page<Attempt>> {
        self.node.run(|node| async move { node.attempts(workspace, of, paging).await }).await
    }

    async fn delivery(
        &self,
        workspace: WorkspaceNo,
        id: DeliveryId,
    ) -> Result<Option<DeliveryStatus>> {
        self.node.run(|node| async move { node.delivery(workspace, id).await }).await
    }

    async fn pending(
        &self,
        subscription: SubscriptionId,
        paging: Paging,
    ) -> Result<Page<DeliveryStatus>> {
        self.node.run(|node| async move { node.pending(subscription, paging).await }).await
    }

    async fn dead(
        &self,
        workspace: &Arc<WorkspaceInfo>,
        subscriptions: Vec<SubscriptionId>,
        paging: Paging,
    ) -> Result<Page<DeadLetter>> {
        let workspace = workspace.clone();
        self.node
            .run(|node| async move { node.dead(&workspace, subscriptions, paging).await })
            .await
    }

    async fn repair(
        &self,
        workspace: WorkspaceNo,
        subscription: SubscriptionId,
        repair: Repair,
    ) -> Result<u64> {
        self.node
            .run(|node| async move { node.repair(workspace, subscription, repair).await })
            .await
    }

    async fn expire_parked(
        &self,
        subscription: SubscriptionId,
        due_by: Moment,
        paging: Paging,
    ) -> Result<Page<EventId>> {
        self.node
            .run(|node| async move { node.expire_parked(subscription, due_by, paging).await })
            .await
    }

    async fn totals(&self, workspaces: Vec<WorkspaceNo>) -> Result<Stats> {
        self.node.run(|node| async move { node.totals(workspaces).await }).await
    }

    async fn tallies(&self, subscriptions: Vec<SubscriptionId>) -> Result<Vec<Stats>> {
        self.node.run(|node| async move { node.tallies(subscriptions).await }).await
    }

    async fn export(&self, out: Export) -> Result<()> {
        self.node.run(|node| async move { node.export(out).await }).await
    }

    async fn close(&self) -> Result<()> {
        let Some(mut tasks) = self.tasks.lock().take() else { return Ok(()) };
        let close = |node: Arc<Node>| async move {
            node.leave();
            let flushed = node.outbox.flush().await;
            tasks.shutdown().await;
            let resigned = node.resign().await;
            node.outage.send_replace(Some(Error::ShutDown));
            node.poller.close();
            node.outbox.refuse_flushes(&Error::ShutDown);
            node.links.all().iter().for_each(|link| link.close());
            flushed.and(resigned)
        };
        self.node.run(close).await
    }
}
