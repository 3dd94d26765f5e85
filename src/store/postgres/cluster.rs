//! The PostgreSQL store's [`Cluster`].

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::{Mutex, mpsc};

use super::Node;
use super::catalog::SHARDS;
use super::changes::HeldTurn;
use super::publisher::Publisher;
use crate::error::{Error, Result};
use crate::model::{SubscriptionId, WorkspaceInfo, WorkspaceNo};
use crate::store::{
    Call, Cluster, Duty, HealthNote, News, Publication, Reply, Revision, Routed, Turn,
};

const TRADE_HEALTH: &str = "
    WITH told AS (
        INSERT INTO health_notes SELECT $1, $2
        WHERE (SELECT notes FROM health_notes WHERE node = $1) IS DISTINCT FROM $2::bytea
        ON CONFLICT (node) DO UPDATE SET notes = excluded.notes
    )
    SELECT notes FROM health_notes WHERE node = ANY(array(SELECT id FROM nodes WHERE id <> $1))";

pub(super) struct Member {
    pub node: Arc<Node>,
    pub publisher: Publisher,
    pub news: Mutex<mpsc::UnboundedReceiver<News>>,
}

#[async_trait]
impl Cluster for Member {
    async fn refresh(&self) -> Result<Revision> {
        self.node.health()?;
        self.node.poller.next().await?;
        Ok(self.node.catalog.revision())
    }

    async fn take_turn(&self, workspace: Option<WorkspaceNo>) -> Result<Box<dyn Turn>> {
        Ok(Box::new(self.node.run(|node| HeldTurn::take(node, workspace)).await?))
    }

    async fn publish_as_of(
        &self,
        revision: Revision,
        workspace: &Arc<WorkspaceInfo>,
        events: Vec<Routed>,
    ) -> Result<Publication> {
        self.publisher.publish(&self.node, revision, workspace, events).await
    }

    fn owns(&self, duty: Duty) -> bool {
        let shard = match duty {
            Duty::Subscription(id) => self.node.catalog.queue(id).ok().map(|queue| queue.shard),
            Duty::Workspace(number) => Some(number.0.cast_signed() % SHARDS),
        };
        shard.is_some_and(|shard| self.node.leases.get(shard).is_some())
    }

    fn offer_handler(&self, subscription: SubscriptionId) {
        if let Ok(queue) = self.node.catalog.queue(subscription) {
            self.node.offer_handler(queue.shard);
        }
    }

    async fn call(&self, subscription: SubscriptionId, call: Call) -> Result<Reply> {
        self.node.call(subscription, call).await
    }

    async fn trade_health(&self, own: Vec<HealthNote>) -> Result<Vec<HealthNote>> {
        let own = postcard::to_stdvec(&own).map_err(Error::storage)?;
        let trade = |node: Arc<Node>| async move {
            node.links.requests.query(TRADE_HEALTH, &[&node.leases.node(), &own]).await
        };
        let rows = self.node.run(trade).await?;
        let read = |row| postcard::from_bytes::<Vec<HealthNote>>(row).unwrap_or_default();
        Ok(rows.iter().map(|row| row.get(0)).flat_map(read).collect())
    }

    async fn news(&self) -> News {
        // The node holds a sender for as long as this lives.
        self.news.lock().await.recv().await.unwrap_or(News::Gained)
    }

    fn leave(&self) {
        self.node.leave();
    }
}
