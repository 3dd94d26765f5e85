//! Changing documents, and the turns that keep two nodes from editing one workspace at once.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, sleep};

use super::Node;
use super::catalog::encode;
use super::hints::Hint;
use super::link::PATIENCE;
use super::rows::Id;
use crate::error::{Error, Result};
use crate::model::{Mode, WorkspaceNo};
use crate::store::{Change, Document, DocumentId, Revision, Turn};

const TURN_PAUSE: Duration = Duration::from_millis(10);

/// A row of `turns`. It expires, so that a node which dies holds nobody up for long.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    scope: i32,
    token: i64,
}

pub(super) struct HeldTurn {
    node: Arc<Node>,
    /// `None` once a change has ended it.
    claim: Option<Claim>,
}

impl HeldTurn {
    pub async fn take(node: Arc<Node>, workspace: Option<WorkspaceNo>) -> Result<Self> {
        let scope = workspace.map_or(-1, |number| number.0.cast_signed());
        let (token, began) = (rand::random::<i64>(), Instant::now());
        let turn = Self { node: node.clone(), claim: Some(Claim { scope, token }) };
        while began.elapsed() < PATIENCE {
            let row =
                node.links.requests.one("SELECT take_turn($1, $2)", &[&scope, &token]).await?;
            if let Some(revision) = row.get(0) {
                node.follow(Revision(revision)).await?;
                return Ok(turn);
            }
            sleep(TURN_PAUSE).await;
        }
        Err(Error::Overloaded)
    }
}

#[async_trait]
impl Turn for HeldTurn {
    async fn change(mut self: Box<Self>, change: Change) -> Result<()> {
        let claim = self.claim;
        self.node.run(|node| async move { node.change(claim, change).await }).await?;
        self.claim = None;
        Ok(())
    }
}

impl Drop for HeldTurn {
    fn drop(&mut self) {
        let Some(Claim { scope, token }) = self.claim else { return };
        let node = self.node.clone();
        self.node.runtime.spawn(async move {
            let give_up = "DELETE FROM turns WHERE scope = $1 AND token = $2";
            node.links.requests.query(give_up, &[&scope, &token]).await
        });
    }
}

impl Node {
    pub async fn change(&self, claim: Option<Claim>, change: Change) -> Result<()> {
        let (Change::Put(workspace, _) | Change::Remove(workspace, _)) = change;
        let (number, link) = (workspace.0.cast_signed(), &self.links.requests);
        let (scope, token) = claim.map(|claim| (claim.scope, claim.token)).unzip();
        let mut is_handler = false;
        let row = match &change {
            Change::Put(_, document) => {
                let id = encode(document.id())?;
                let sealed = self.catalog.cipher(workspace)?.seal_document(document)?;
                let (mut subscription, mut ordered) = (None, false);
                if let Document::Subscription(it) = document {
                    (subscription, ordered) = (Some(Id(it.id.0)), it.ordered);
                    is_handler = it.mode() == Mode::Handler;
                }
                link.one(
                    "SELECT put_document($1, $2, $3, $4, $5, $6, $7, $8)",
                    &[&number, &scope, &token, &id, &sealed, &subscription, &ordered, &is_handler],
                )
                .await?
            }
            Change::Remove(_, id) => {
                let id = (*id != DocumentId::Workspace).then(|| encode(*id)).transpose()?;
                let remove = "SELECT remove_document($1, $2, $3, $4)";
                link.one(remove, &[&number, &scope, &token, &id]).await?
            }
        };
        self.hint(Hint::Poll);
        if is_handler {
            // It may be a new shard, which nobody leases yet.
            self.leases.review();
            self.hint(Hint::Renew);
        }
        let revision = row.get::<_, Option<i64>>(0).ok_or(Error::NotFound("workspace"))?;
        self.follow(Revision(revision)).await
    }
}
