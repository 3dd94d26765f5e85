//! API keys and what they allow.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{KeyId, Timestamp};

/// Something that a key may do in its workspace.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub enum Permission {
    /// Publish events.
    #[serde(rename = "events:publish")]
    EventsPublish,
    /// Read the history, attempts and deliveries.
    #[serde(rename = "events:read")]
    EventsRead,
    /// Pull, stream, ack and nack.
    #[serde(rename = "events:consume")]
    EventsConsume,
    /// Read subscriptions and stats.
    #[serde(rename = "subscriptions:read")]
    SubscriptionsRead,
    /// Create and change subscriptions.
    #[serde(rename = "subscriptions:write")]
    SubscriptionsWrite,
    /// Read dead letters.
    #[serde(rename = "dead:read")]
    DeadRead,
    /// Replay and delete dead letters.
    #[serde(rename = "dead:replay")]
    DeadReplay,
}

impl Permission {
    /// Every permission.
    pub const ALL: [Self; 7] = [
        Self::EventsPublish,
        Self::EventsRead,
        Self::EventsConsume,
        Self::SubscriptionsRead,
        Self::SubscriptionsWrite,
        Self::DeadRead,
        Self::DeadReplay,
    ];
}

pub(crate) type Permissions = BTreeSet<Permission>;

/// All that is kept of a key's text. Keys are long and random, so a plain hash is enough.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct KeyHash([u8; 32]);

impl KeyHash {
    pub fn of(key: &str) -> Self {
        Self(Sha256::digest(key).into())
    }

    /// Compares in constant time, for keys that an operator chose and that may be weak.
    pub fn matches(&self, other: &Self) -> bool {
        aws_lc_rs::constant_time::verify_slices_are_equal(&self.0, &other.0).is_ok()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum KeyKind {
    /// Made by the admin, for a program.
    Api,
    /// A one-time link, good only for starting a portal session.
    PortalLink,
    /// A browser's session in the portal.
    PortalSession,
    /// What a browser holds in place of its `parent`. It is not a key.
    ConsoleSession,
}

/// A key of one workspace, as it is stored.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Key {
    pub id: KeyId,
    pub hash: KeyHash,
    pub kind: KeyKind,
    pub application: Arc<str>,
    pub permissions: Permissions,
    pub created_at: Timestamp,
    /// After this, housekeeping removes it.
    pub expires_at: Option<Timestamp>,
    /// The key that made this one, which may be the admin's. This one ends when that one does.
    pub parent: Option<KeyHash>,
}
