//! Creating, listing, counting and erasing workspaces.

use serde::Deserialize;

use super::limits::{self, check_label, counted, room_for};
use super::paging::{checked, cut};
use super::{Caller, Workspace};
use crate::engine::DEFAULT_WORKSPACE;
use crate::error::{Error, Result};
use crate::model::{Page, Paging, Permission, Stats, WorkspaceInfo};
use crate::store::DocumentId;

const LIST: char = 'W';
const DEFAULT_LABEL: &str = "default";

/// A workspace to create.
#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct NewWorkspace {
    #[cfg_attr(feature = "server", schema(pattern = "^[A-Za-z0-9_-]{1,64}$"))]
    id: String,
    organization: Option<String>,
    account: Option<String>,
}

impl NewWorkspace {
    /// The id is 1 to 64 of `A-Z a-z 0-9 _ -`. Both labels start as `default`.
    pub fn new(id: impl Into<String>) -> Self {
        Self { id: id.into(), organization: None, account: None }
    }

    /// Sets the `tenant.organization` of its envelopes.
    pub fn organization(self, label: impl Into<String>) -> Self {
        Self { organization: Some(label.into()), ..self }
    }

    /// Sets the `tenant.account` of its envelopes.
    pub fn account(self, label: impl Into<String>) -> Self {
        Self { account: Some(label.into()), ..self }
    }
}

impl Caller {
    /// Creates a workspace. Admin only.
    pub async fn create_workspace(&self, new: NewWorkspace) -> Result<WorkspaceInfo> {
        self.require_admin()?;
        counted("id", new.id.len(), limits::WORKSPACE_ID_BYTES, "characters")?;
        if !new.id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)) {
            return Err(Error::invalid("id", "may have only A-Z a-z 0-9 _ -"));
        }
        let label = |field, text: Option<String>| {
            let text = text.unwrap_or_else(|| DEFAULT_LABEL.into());
            check_label(field, &text).map(|()| text)
        };
        let organization = label("organization", new.organization)?;
        let account = label("account", new.account)?;
        let engine = self.bus.engine()?;
        room_for("workspaces", engine.catalog.tenant_count(), limits::WORKSPACES)?;
        let tenant = engine.create_workspace(new.id, organization, account).await?;
        Ok(WorkspaceInfo::clone(&tenant.info))
    }

    /// Lists the workspaces in the order of their ids. Admin only.
    pub async fn workspaces(&self, paging: Paging) -> Result<Page<WorkspaceInfo>> {
        self.require_admin()?;
        self.bus.refresh().await?;
        let paging = checked(paging)?;
        let after = paging.place::<String>(LIST)?;
        let tenants = self.bus.engine()?.catalog.tenants(after.as_deref(), paging.limit + 1);
        let items = tenants.iter().map(|it| (&it.info.id, WorkspaceInfo::clone(&it.info)));
        Ok(cut(items, LIST, paging.limit))
    }

    /// The counts of all the workspaces that the caller can see, together.
    pub async fn stats(&self) -> Result<Stats> {
        self.bus.refresh().await?;
        let engine = self.bus.engine()?;
        match self.standing()? {
            None => engine.stats(&engine.catalog.all_tenants()).await,
            Some(_) => self.own_workspace()?.stats().await,
        }
    }
}

impl Workspace {
    /// The workspace's labels. Admin only.
    pub async fn info(&self) -> Result<WorkspaceInfo> {
        Ok(WorkspaceInfo::clone(&self.enter_as_admin().await?.tenant.info))
    }

    /// The workspace's counts.
    pub async fn stats(&self) -> Result<Stats> {
        let visit = self.enter_current(&[Permission::SubscriptionsRead]).await?;
        visit.engine.stats(&[visit.tenant]).await
    }

    /// Erases the workspace and all that is in it. `default` is left present and empty. Admin only.
    pub async fn erase(&self) -> Result<()> {
        let visit = self.enter_as_admin().await?;
        let (engine, tenant) = (visit.engine.clone(), visit.tenant);
        let work = async move {
            engine.edit(&tenant).await?.remove(DocumentId::Workspace).await?;
            let WorkspaceInfo { id, organization, account, .. } =
                WorkspaceInfo::clone(&tenant.info);
            if id != DEFAULT_WORKSPACE {
                return Ok(());
            }
            match engine.create_workspace(id, organization, account).await {
                Ok(_) | Err(Error::AlreadyExists(_)) => Ok(()),
                Err(error) => Err(error),
            }
        };
        visit.engine.detached(work).await
    }
}
