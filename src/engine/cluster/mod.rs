//! What the engine does only as one node of several. With the embedded store, none of it runs.

mod calls;
mod health;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::supervisor::Adopt;
use super::{Engine, Tenant};
use crate::error::Result;
use crate::model::WorkspaceNo;
use crate::store::{Change, Cluster, Duty, News, Publication, Revision, Routed, Turn};

/// Acts on the cluster's news for as long as the engine runs.
pub(super) async fn run(engine: Arc<Engine>, cluster: Arc<dyn Cluster>) {
    actix::spawn(health::share(engine.clone(), cluster.clone()));
    loop {
        match cluster.news().await {
            News::Revised(revision) => drop(engine.reach(revision).await),
            News::Gained => engine.supervisor.do_send(Adopt),
            News::Called(caller) => drop(actix::spawn(calls::serve(engine.clone(), caller))),
        }
    }
}

impl Engine {
    /// Brings the catalog up to date with the other nodes. Returns whether there can be any.
    pub async fn refresh(&self) -> Result<bool> {
        let Some(cluster) = &self.cluster else { return Ok(false) };
        self.reach(cluster.refresh().await?).await.map(|()| true)
    }

    /// Waits until the catalog shows what the watcher has been given up to `revision`.
    async fn reach(&self, revision: Revision) -> Result<()> {
        if self.revision() < revision {
            self.catch_up().await?;
            self.revision.fetch_max(revision.0, Ordering::AcqRel);
        }
        Ok(())
    }

    pub(super) fn owns(&self, duty: Duty) -> bool {
        self.cluster.as_ref().is_none_or(|cluster| cluster.owns(duty))
    }

    /// Shuts out other nodes' editors, and brings the catalog up to date with what they did.
    pub(super) async fn exclude_nodes(
        &self,
        workspace: Option<WorkspaceNo>,
    ) -> Result<Option<Box<dyn Turn>>> {
        let Some(cluster) = &self.cluster else { return Ok(None) };
        let turn = cluster.take_turn(workspace).await?;
        self.catch_up().await?;
        Ok(Some(turn))
    }

    /// Stores a change, and waits until the catalog shows it.
    pub(super) async fn change(&self, turn: Option<Box<dyn Turn>>, change: Change) -> Result<()> {
        match turn {
            Some(turn) => turn.change(change).await?,
            None => self.store.change(change).await?,
        }
        self.catch_up().await
    }

    /// A revision that the catalog has reached. It must be read before the events are routed.
    pub(super) fn revision(&self) -> Revision {
        Revision(self.revision.load(Ordering::Acquire))
    }

    /// Stores events, unless another node has changed their workspace since `revision`.
    pub(super) async fn store_as_of(
        &self,
        revision: Revision,
        tenant: &Tenant,
        events: Vec<Routed>,
    ) -> Result<Publication> {
        match &self.cluster {
            Some(cluster) => cluster.publish_as_of(revision, &tenant.info, events).await,
            None => self.store.publish(&tenant.info, events).await.map(Publication::Stored),
        }
    }
}
