//! Who is calling, and what they may do. A key is looked up anew by every call.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Bus;
use super::visit::Visit;
use crate::engine::{DEFAULT_WORKSPACE, Tenant};
use crate::error::{Error, Result};
use crate::model::{Key, KeyHash, KeyId, KeyKind, Mode, Permission, Timestamp};

/// The holder of a key, or the program that opened the bus.
#[derive(Debug, Clone)]
pub struct Caller {
    pub(super) bus: Bus,
    /// `None` for the program.
    pub(super) key: Option<KeyHash>,
}

/// One workspace, as one [`Caller`] may use it.
#[derive(Debug, Clone)]
pub struct Workspace {
    pub(super) caller: Caller,
    id: String,
    only: Option<Mode>,
}

/// What kind of key a caller has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// It has every permission, in every workspace.
    Admin,
    /// A program's key for one workspace.
    Api,
    /// A browser's session in one workspace.
    Portal,
}

/// What a key is, and what it allows.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Identity {
    /// The kind of key.
    pub kind: Role,
    /// The key's id; the admin key has none.
    pub key_id: Option<KeyId>,
    /// The key's workspace; the admin's own is `default`.
    pub workspace: String,
    /// The `source` of the events that it publishes.
    pub application: String,
    /// What it may do.
    pub permissions: Vec<Permission>,
    /// When it ends by itself.
    pub expires_at: Option<Timestamp>,
}

impl Bus {
    /// The program's own access: what the admin key may do, with no key.
    pub fn admin(&self) -> Caller {
        Caller { bus: self.clone(), key: None }
    }

    /// The holder of this key, whose calls are checked against its permissions.
    ///
    /// ```
    /// # use hookloft::{Bus, Error, Permission};
    /// # hookloft::block_on(async {
    /// let bus = Bus::temporary().await?;
    /// let made = bus.workspace("default").create_key("shop", &[Permission::EventsPublish]).await?;
    /// let shop = bus.authenticate(made.key.expose())?.workspace("default");
    /// shop.publish("order.paid", 7).await?;
    /// assert!(matches!(shop.stats().await, Err(Error::Forbidden(_))));
    /// # hookloft::Result::<()>::Ok(()) }).unwrap();
    /// ```
    pub fn authenticate(&self, key: &str) -> Result<Caller> {
        let caller = Caller { bus: self.clone(), key: Some(KeyHash::of(key)) };
        caller.standing()?;
        Ok(caller)
    }

    /// Fails unless this is the admin key or the `metrics_key`.
    pub fn authorize_metrics(&self, key: &str) -> Result<()> {
        match &self.engine()?.settings.metrics_key {
            Some(own) if KeyHash::of(own.expose()).matches(&KeyHash::of(key)) => Ok(()),
            _ => self.authenticate(key)?.require_admin(),
        }
    }

    /// In a cluster, learns at once of what has been changed on other nodes, which otherwise takes
    /// a moment. Only calls that are not `async`, such as [`Bus::authenticate`], ever need it.
    pub async fn refresh(&self) -> Result<()> {
        self.engine()?.refresh().await.map(drop)
    }

    /// Looks again for a key, workspace or subscription that another node may just have made.
    pub(crate) async fn on_a_miss_refresh<T>(&self, find: impl Fn() -> Result<T>) -> Result<T> {
        match find() {
            Err(miss @ (Error::Unauthorized | Error::NotFound(_))) => {
                if self.engine()?.refresh().await? { find() } else { Err(miss) }
            }
            found => found,
        }
    }

    fn is_admin(&self, hash: &KeyHash) -> bool {
        self.0.admin_key.load().as_ref().is_some_and(|admin| admin.matches(hash))
    }

    /// How many workspace keys stand above this one, or `None` if it or one of them has ended.
    pub(super) fn ancestry(&self, key: &Key) -> Option<usize> {
        if key.expires_at.is_some_and(|at| at <= Timestamp::now()) {
            return None;
        }
        match key.parent.filter(|parent| !self.is_admin(parent)) {
            None => Some(0),
            Some(parent) => {
                Some(self.ancestry(&self.0.running.engine.catalog.key(&parent)?.1)? + 1)
            }
        }
    }
}

impl Caller {
    #[cfg(feature = "server")]
    pub(crate) fn bus(&self) -> &Bus {
        &self.bus
    }

    /// A workspace. To a key of another, it does not exist.
    pub fn workspace(&self, id: impl Into<String>) -> Workspace {
        self.clone().into_workspace(id.into())
    }

    pub(crate) fn into_workspace(self, id: String) -> Workspace {
        Workspace { caller: self, id, only: None }
    }

    /// The key's own workspace; for the admin, `default`.
    pub fn own_workspace(&self) -> Result<Workspace> {
        Ok(self.workspace(self.identity()?.workspace))
    }

    /// What the key is, and what it allows.
    pub fn identity(&self) -> Result<Identity> {
        Ok(match self.standing()? {
            None => Identity {
                kind: Role::Admin,
                key_id: None,
                workspace: DEFAULT_WORKSPACE.into(),
                application: self.bus.0.admin_source.to_string(),
                permissions: Permission::ALL.into(),
                expires_at: None,
            },
            Some((tenant, key)) => Identity {
                kind: if key.kind == KeyKind::Api { Role::Api } else { Role::Portal },
                key_id: Some(key.id),
                workspace: tenant.info.id.clone(),
                application: key.application.to_string(),
                permissions: key.permissions.iter().copied().collect(),
                expires_at: key.expires_at,
            },
        })
    }

    /// Fails unless this is the admin.
    pub fn require_admin(&self) -> Result<()> {
        match self.standing()? {
            None => Ok(()),
            Some(_) => Err(Error::Forbidden("this needs the admin key".into())),
        }
    }

    /// The caller's key and its workspace, or `None` for the admin.
    pub(super) fn standing(&self) -> Result<Option<(Arc<Tenant>, Arc<Key>)>> {
        let engine = self.bus.engine()?;
        let Some(hash) = self.key.filter(|hash| !self.bus.is_admin(hash)) else { return Ok(None) };
        let is_usable = |key: &Key| {
            matches!(key.kind, KeyKind::Api | KeyKind::PortalSession)
                && self.bus.ancestry(key).is_some()
        };
        engine
            .catalog
            .key(&hash)
            .filter(|(_, key)| is_usable(key))
            .map(Some)
            .ok_or(Error::Unauthorized)
    }
}

impl Workspace {
    /// The workspace's id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Who is using it.
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// A view of the workspace in which subscriptions of other modes are not found.
    pub fn only(self, mode: Mode) -> Self {
        Self { only: Some(mode), ..self }
    }

    /// Fails as a call that needs all of these permissions would, without making one.
    pub fn require(&self, permissions: &[Permission]) -> Result<()> {
        self.enter(permissions).map(drop)
    }

    /// Fails as a call that needs the admin would, without making one.
    pub fn require_admin(&self) -> Result<()> {
        self.enter(&[])?;
        self.caller.require_admin()
    }

    pub(super) fn enter(&self, needed: &[Permission]) -> Result<Visit<'_>> {
        let engine = self.caller.bus.engine()?;
        let (tenant, key) = match self.caller.standing()? {
            None => (engine.catalog.tenant(&self.id), None),
            Some((tenant, key)) => (Some(tenant).filter(|own| own.info.id == self.id), Some(key)),
        };
        let tenant = tenant.ok_or(Error::NotFound("workspace"))?;
        let visit = Visit { engine, tenant, key, only: self.only };
        visit.require(needed)?;
        Ok(visit)
    }

    /// For a call that must see every change so far, on any node.
    pub(super) async fn enter_current(&self, needed: &[Permission]) -> Result<Visit<'_>> {
        self.caller.bus.refresh().await?;
        self.enter(needed)
    }

    pub(super) async fn enter_as_admin(&self) -> Result<Visit<'_>> {
        let visit = self.enter_current(&[]).await?;
        self.caller.require_admin()?;
        Ok(visit)
    }
}
