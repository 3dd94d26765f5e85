//! Changing workspaces, keys, subscriptions and jobs.

use std::sync::Arc;

use tokio::sync::OwnedMutexGuard;

use super::supervisor::Apply;
use super::{Engine, Tenant};
use crate::error::{Error, Result};
use crate::model::{Timestamp, WorkspaceInfo, WorkspaceNo};
use crate::store::{Change, Document, DocumentId, Turn};

/// The sole right to change one workspace. What is read from its [`Tenant`] meanwhile is current.
///
/// When a change returns, it is durable and the catalog shows it.
pub(crate) struct Edit {
    engine: Arc<Engine>,
    workspace: WorkspaceNo,
    turn: OwnedMutexGuard<()>,
    among_nodes: Option<Box<dyn Turn>>,
}

impl Edit {
    pub async fn put(self, document: Document) -> Result<()> {
        let change = Change::Put(self.workspace, document);
        self.commit(change).await
    }

    pub async fn remove(self, id: DocumentId) -> Result<()> {
        let change = Change::Remove(self.workspace, id);
        self.commit(change).await
    }

    async fn commit(self, change: Change) -> Result<()> {
        let Self { engine, turn, among_nodes, .. } = self;
        // The turn outlives a caller that leaves, or the next editor would read a stale catalog.
        let work = {
            let engine = engine.clone();
            async move {
                let _turn = turn;
                engine.change(among_nodes, change).await
            }
        };
        engine.detached(work).await
    }
}

impl Engine {
    pub async fn edit(self: &Arc<Self>, tenant: &Tenant) -> Result<Edit> {
        let turn = tenant.editing.clone().lock_owned().await;
        let among_nodes = self.exclude_nodes(Some(tenant.number())).await?;
        if tenant.is_erased() {
            return Err(Error::NotFound("workspace"));
        }
        Ok(Edit { engine: self.clone(), workspace: tenant.number(), turn, among_nodes })
    }

    /// The id and labels must be valid.
    pub async fn create_workspace(
        self: &Arc<Self>,
        id: String,
        organization: String,
        account: String,
    ) -> Result<Arc<Tenant>> {
        let engine = self.clone();
        self.detached(async move {
            let _turn = engine.founding.lock().await;
            let among_nodes = engine.exclude_nodes(None).await?;
            if engine.catalog.tenant(&id).is_some() {
                return Err(Error::AlreadyExists(format!("workspace {id} already exists")));
            }
            let number = engine.store.reserve_workspace().await?;
            let created_at = Timestamp::now();
            let info = Arc::new(WorkspaceInfo { id, organization, account, created_at, number });
            engine
                .change(among_nodes, Change::Put(number, Document::Workspace(info.clone())))
                .await?;
            engine.catalog.tenant(&info.id).ok_or(Error::NotFound("workspace"))
        })
        .await
    }

    /// Waits until the supervisor has applied every change that the store has sent it.
    pub(super) async fn catch_up(&self) -> Result<()> {
        self.supervisor.send(Apply(Vec::new())).await.map_err(|_| Error::ShutDown)
    }
}
