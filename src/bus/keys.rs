//! A workspace's API keys.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Workspace;
use super::limits::{self, check_label, room_for};
use super::paging::page_of;
use crate::error::{Error, Result};
use crate::model::{
    Key, KeyHash, KeyId, KeyKind, Page, Paging, Permission, Permissions, Timestamp,
};
use crate::settings::generate_api_key;
use crate::signing::Secret;
use crate::store::{Document, DocumentId};

/// An API key, without its text.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct KeyInfo {
    /// What to revoke it by.
    pub key_id: KeyId,
    /// The `source` of the events that it publishes.
    pub application: String,
    /// What it may do.
    pub permissions: Vec<Permission>,
    /// When it was made.
    pub created_at: Timestamp,
}

/// A new API key. Only its hash is stored, so its text is never shown again.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct CreatedKey {
    /// The key's text.
    pub key: Secret,
    /// What lists show of it.
    #[serde(flatten)]
    pub info: KeyInfo,
}

fn describe(key: &Key) -> KeyInfo {
    KeyInfo {
        key_id: key.id,
        application: key.application.to_string(),
        permissions: key.permissions.iter().copied().collect(),
        created_at: key.created_at,
    }
}

/// A new key's text, and the hash that is kept of it.
pub(super) fn mint() -> (Secret, KeyHash) {
    let text = generate_api_key();
    let hash = KeyHash::of(text.expose());
    (text, hash)
}

pub(super) fn permission_set(permissions: &[Permission]) -> Result<Permissions> {
    if permissions.is_empty() {
        return Err(Error::invalid("permissions", "must name at least one permission"));
    }
    Ok(permissions.iter().copied().collect())
}

impl Workspace {
    /// Makes a key for this workspace. It lasts until it is revoked. Admin only.
    pub async fn create_key(
        &self,
        application: &str,
        permissions: &[Permission],
    ) -> Result<CreatedKey> {
        let visit = self.enter_as_admin().await?;
        check_label("application", application)?;
        let (text, hash) = mint();
        let key = Arc::new(Key {
            id: KeyId::generate(),
            hash,
            kind: KeyKind::Api,
            application: application.into(),
            permissions: permission_set(permissions)?,
            created_at: Timestamp::now(),
            expires_at: None,
            parent: None,
        });
        let edit = visit.engine.edit(&visit.tenant).await?;
        let held =
            visit.tenant.contents().keys.values().filter(|it| it.kind == KeyKind::Api).count();
        room_for("keys", held, limits::KEYS)?;
        edit.put(Document::Key(key.clone())).await?;
        Ok(CreatedKey { key: text, info: describe(&key) })
    }

    /// Lists the API keys, oldest first. Admin only.
    pub async fn keys(&self, paging: Paging) -> Result<Page<KeyInfo>> {
        let visit = self.enter_as_admin().await?;
        let contents = visit.tenant.contents();
        page_of(&contents.keys, 'K', paging, |key| {
            (key.kind == KeyKind::Api).then(|| describe(key))
        })
    }

    /// Ends a key or a portal session, with its streams and the sessions that it made. Admin only.
    pub async fn revoke_key(&self, id: KeyId) -> Result<()> {
        let visit = self.enter_as_admin().await?;
        let edit = visit.engine.edit(&visit.tenant).await?;
        if !visit.tenant.contents().keys.contains_key(&id) {
            return Err(Error::NotFound("key"));
        }
        edit.remove(DocumentId::Key(id.0)).await
    }
}
