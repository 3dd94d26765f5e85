//! Browsers' sessions in the console. A session is a stored pointer to the key that began it.

use std::sync::Arc;
use std::time::Duration;

use super::limits;
use super::{Bus, Caller};
use crate::engine::Tenant;
use crate::error::{Error, Result};
use crate::model::{Key, KeyHash, KeyId, KeyKind, Timestamp};
use crate::signing::Secret;
use crate::store::{Document, DocumentId};

const TOKEN_PREFIX: &str = "session_";

/// A session that has just begun.
pub(crate) struct Session {
    /// What the browser keeps. The API does not take it, and it tells nothing of the key.
    pub token: Secret,
    pub life: Duration,
}

impl Caller {
    /// Begins a session. Beyond the limit for one key, that key's oldest session ends.
    pub(crate) async fn begin_session(&self) -> Result<Session> {
        let (own, workspace) = (self.identity()?, self.own_workspace()?);
        let (visit, parent) = (workspace.enter(&[])?, self.key.ok_or(Error::Unauthorized)?);
        let now = Timestamp::now();
        let expires_at =
            own.expires_at.unwrap_or(now + Duration::from_secs(limits::CONSOLE_SESSION_SECONDS));
        let token = format!("{TOKEN_PREFIX}{}", hex::encode(rand::random::<[u8; 32]>()));
        let session = Key {
            id: KeyId::generate(),
            hash: KeyHash::of(&token),
            kind: KeyKind::ConsoleSession,
            application: own.application.into(),
            permissions: Default::default(),
            created_at: now,
            expires_at: Some(expires_at),
            parent: Some(parent),
        };
        visit.engine.edit(&visit.tenant).await?.put(Document::Key(Arc::new(session))).await?;

        let is_sibling =
            |key: &&Arc<Key>| key.kind == KeyKind::ConsoleSession && key.parent == Some(parent);
        let siblings: Vec<_> =
            visit.tenant.contents().keys.values().filter(is_sibling).map(|key| key.id).collect();
        for id in siblings.iter().rev().skip(limits::CONSOLE_SESSIONS) {
            visit.engine.edit(&visit.tenant).await?.remove(DocumentId::Key(id.0)).await?;
        }
        let life = Duration::from_millis(expires_at.unix_ms().saturating_sub(now.unix_ms()));
        Ok(Session { token: token.into(), life })
    }
}

impl Bus {
    /// The holder of the key that began this session.
    pub(crate) async fn resume_session(&self, token: &str) -> Result<Caller> {
        // Any other text is no reason to ask a cluster for news.
        token.strip_prefix(TOKEN_PREFIX).ok_or(Error::Unauthorized)?;
        let find = || {
            let alive =
                self.session(token)?.filter(|(_, session)| self.ancestry(session).is_some());
            alive.and_then(|(_, session)| session.parent).ok_or(Error::Unauthorized)
        };
        let parent = self.on_a_miss_refresh(find).await?;
        Ok(Caller { bus: self.clone(), key: Some(parent) })
    }

    /// Ends a session, if the token names one.
    pub(crate) async fn end_session(&self, token: &str) -> Result<()> {
        let Some((tenant, session)) = self.session(token)? else { return Ok(()) };
        self.engine()?.edit(&tenant).await?.remove(DocumentId::Key(session.id.0)).await
    }

    /// The name that the console goes by.
    pub(crate) fn brand(&self) -> &str {
        &self.0.running.engine.settings.brand
    }

    fn session(&self, token: &str) -> Result<Option<(Arc<Tenant>, Arc<Key>)>> {
        let found = self.engine()?.catalog.key(&KeyHash::of(token));
        Ok(found.filter(|(_, key)| key.kind == KeyKind::ConsoleSession))
    }
}
