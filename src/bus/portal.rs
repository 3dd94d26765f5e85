//! One-time links into the console, and the sessions that they start.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use super::keys::{mint, permission_set};
use super::limits::{self, room_for, within};
use super::{Bus, Workspace};
use crate::error::{Error, Result};
use crate::model::{Key, KeyHash, KeyId, KeyKind, Permission, Timestamp};
use crate::signing::Secret;
use crate::store::Document;

const DEFAULT_SECONDS: u64 = 3600;

/// What a portal session may do, and for how long.
#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct PortalOptions {
    /// No more than the caller's own. Default: the caller's own, less publishing and consuming.
    pub permissions: Option<Vec<Permission>>,
    /// The life of the link and of its session, from now. Default: an hour.
    pub expires_in_seconds: Option<u64>,
}

impl PortalOptions {
    /// What a customer needs to look after their webhooks. With more, they could forge events.
    pub(crate) const USUAL: [Permission; 5] = [
        Permission::EventsRead,
        Permission::SubscriptionsRead,
        Permission::SubscriptionsWrite,
        Permission::DeadRead,
        Permission::DeadReplay,
    ];
}

/// A link that starts one portal session.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PortalLink {
    /// The id by which the link, or its session, can be revoked.
    pub key_id: KeyId,
    /// What [`Bus::redeem_portal_link`] takes. It is not a key.
    pub token: Secret,
    /// When the link and its session end.
    pub expires_at: Timestamp,
}

impl PortalLink {
    /// The link's URL on the server at `origin`. Browsers keep its fragment out of requests and logs.
    pub fn url(&self, origin: &str) -> String {
        format!("{origin}/console/portal#{}", self.token.expose())
    }
}

/// What a portal link is exchanged for.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PortalSession {
    /// The session's key, for [`Bus::authenticate`].
    pub key: Secret,
    /// The workspace that it is for.
    pub workspace: String,
}

impl Workspace {
    /// Makes a one-time link into the console. It ends no later than the caller's key does.
    pub async fn create_portal_link(&self, options: PortalOptions) -> Result<PortalLink> {
        let (visit, bus) = (self.enter_current(&[]).await?, &self.caller.bus);
        let own = self.caller.identity()?;
        let permissions = match options.permissions {
            Some(asked) => visit.require(&asked).and_then(|()| permission_set(&asked))?,
            None => {
                own.permissions.into_iter().filter(|it| PortalOptions::USUAL.contains(it)).collect()
            }
        };
        let seconds = options.expires_in_seconds.unwrap_or(DEFAULT_SECONDS);
        let life =
            Duration::from_secs(within("expires_in_seconds", seconds, limits::PORTAL_SECONDS)?);
        let depth = visit.key.as_ref().and_then(|key| bus.ancestry(key)).unwrap_or(0);
        room_for("portal sessions made one by another", depth, limits::PORTAL_DEPTH)?;

        let created_at = Timestamp::now();
        let expires_at = (created_at + life).min(own.expires_at.unwrap_or(Timestamp::MAX));
        let (key_id, (token, hash)) = (KeyId::generate(), mint());
        let link = Key {
            id: key_id,
            hash,
            kind: KeyKind::PortalLink,
            application: own.application.into(),
            permissions,
            created_at,
            expires_at: Some(expires_at),
            parent: self.caller.key,
        };
        let edit = visit.engine.edit(&visit.tenant).await?;
        let keys: Vec<_> = visit.tenant.contents().keys.values().cloned().collect();
        let alive = keys.iter().filter(|key| {
            matches!(key.kind, KeyKind::PortalLink | KeyKind::PortalSession)
                && bus.ancestry(key).is_some()
        });
        room_for("portal sessions", alive.count(), limits::PORTAL_SESSIONS)?;
        edit.put(Document::Key(Arc::new(link))).await?;
        Ok(PortalLink { key_id, token, expires_at })
    }
}

impl Bus {
    /// Exchanges a link's token for a session's key. A second try is [`Error::Unauthorized`].
    pub async fn redeem_portal_link(&self, token: &str) -> Result<PortalSession> {
        let (engine, token) = (self.engine()?, KeyHash::of(token));
        let is_unused = |key: &Key| key.kind == KeyKind::PortalLink && self.ancestry(key).is_some();
        let find = || {
            engine.catalog.key(&token).filter(|(_, key)| is_unused(key)).ok_or(Error::Unauthorized)
        };
        let edit = engine.edit(&self.on_a_miss_refresh(find).await?.0).await?;
        // Found again under the edit, so that of two racing redeemers one loses.
        let (tenant, link) = find()?;
        let (key, hash) = mint();
        let session = Key { hash, kind: KeyKind::PortalSession, ..Key::clone(&link) };
        edit.put(Document::Key(Arc::new(session))).await?;
        Ok(PortalSession { key, workspace: tenant.info.id.clone() })
    }
}
