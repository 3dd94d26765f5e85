//! What a backup holds, in terms that every store shares.
//!
//! Items are written with postcard, so the order of fields and variants is the format: add
//! variants at the end, and change none. Times are Unix milliseconds by the wall clock.

use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::error::{Error, Result};
use crate::model::WorkspaceNo;
use crate::store::DocumentId;
use crate::store::cipher::{Cipher, Idempotency, Purpose};

/// A backup is a run of these, in four parts. Nothing in it belongs to an erased workspace or a
/// purged subscription.
///
/// 1. `Start`.
/// 2. Every `Workspace`; every `Document`, a workspace's own before its others; every `Counts`.
/// 3. `Event`s in the order of their ids, `Key`s, and `Attempts` oldest first, mixed in any way.
/// 4. `Deliveries`, each of an event that came before.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::store) enum Item {
    Start {
        taken_at: u64,
        /// No number below it may be used for a new workspace.
        next_workspace: WorkspaceNo,
        /// New events must get greater ids.
        last_event: u128,
    },
    Workspace {
        number: WorkspaceNo,
        key: WrappedKey,
        published: u64,
        delivered: u64,
        failed_attempts: u64,
    },
    Document {
        workspace: WorkspaceNo,
        id: DocumentId,
        /// Whether it is an ordered subscription.
        ordered: bool,
        #[serde(with = "serde_bytes")]
        sealed: Vec<u8>,
    },
    /// A subscription's totals. One that has none may be left out.
    Counts {
        subscription: u128,
        delivered: u64,
        failed_attempts: u64,
        /// How many deliveries died in each Unix minute of the last hour, oldest first.
        deaths: Vec<(u64, u64)>,
    },
    Event(SavedEvent),
    /// An idempotency key that still holds. Its event may have left the history.
    Key {
        event: u128,
        idempotency: Idempotency,
    },
    /// At most 64.
    Attempts {
        workspace: WorkspaceNo,
        subscription: u128,
        attempts: Vec<SavedAttempt>,
    },
    /// At most 1,000. Pending ones that share an ordering key come in the order that they must be
    /// sent in, from one item to the next too.
    Deliveries {
        workspace: WorkspaceNo,
        subscription: u128,
        deliveries: Vec<SavedDelivery>,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::store) struct SavedEvent {
    pub workspace: WorkspaceNo,
    pub id: u128,
    pub time: u64,
    pub event_type: String,
    /// As [`Cipher::ordering`] gives it.
    pub ordering: u64,
    /// Its key, unless that has expired or comes as an [`Item::Key`].
    pub idempotency: Option<Idempotency>,
    /// As [`Cipher::seal_event`] gives it.
    #[serde(with = "serde_bytes")]
    pub sealed: Vec<u8>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::store) struct SavedAttempt {
    pub event: u128,
    pub number: u32,
    pub at: u64,
    pub duration_ms: u32,
    pub status: Option<u16>,
    /// The failure's code, or 0.
    pub failure: u16,
    pub internal: bool,
    #[serde(with = "serde_bytes")]
    pub sealed_response: Option<Vec<u8>>,
}

/// A pending delivery or a dead letter. The fields mean what a [`Ticket`](crate::store::Ticket)'s do.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(in crate::store) struct SavedDelivery {
    pub event: u128,
    pub attempts: u32,
    pub replays: u32,
    /// For a dead letter, when it died.
    pub due: u64,
    pub since: u64,
    pub timed: bool,
    pub key: u64,
    /// For a dead letter, its failure's code.
    pub dead: Option<u16>,
}

/// A workspace's key, sealed under the master key.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::store) struct WrappedKey(#[serde(with = "serde_bytes")] pub Vec<u8>);

impl WrappedKey {
    pub fn new(master: &Cipher, key: &[u8; 32]) -> Result<Self> {
        master.seal(Purpose::Keyring, key).map(Self)
    }

    pub fn open(&self, master: &Cipher) -> Result<[u8; 32]> {
        let key = master.open(Purpose::Keyring, &self.0).map(Zeroizing::new);
        key.and_then(|key| key.as_slice().try_into().ok()).ok_or_else(|| {
            Error::Startup(
                "master_key is not the key that the store had when this backup was taken".into(),
            )
        })
    }
}
