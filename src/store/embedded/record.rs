//! What the log holds. Records are written with postcard, so the order of fields and variants is
//! the format: add variants at the end, and change none.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::log::Position;
use crate::model::WorkspaceNo;
use crate::policy::Moment;
use crate::store::cipher::Idempotency;
use crate::store::{DocumentId, Ticket};

/// An event's or a subscription's id, in a fixed 16 bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Id(#[serde(with = "postcard::fixint::le")] pub u128);

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Record<'a> {
    /// The position of this record is the event's reference in the queues.
    Event(#[serde(borrow)] EventRecord<'a>),
    Settled(Settled),
    Put {
        workspace: WorkspaceNo,
        id: DocumentId,
        document: StoredDocument,
    },
    Remove {
        workspace: WorkspaceNo,
        id: DocumentId,
    },
    Repair {
        subscription: Id,
        action: Action,
        events: Vec<EventRef>,
        now: Moment,
    },
    /// What retention leaves of an event whose idempotency key still holds.
    Key {
        event: Id,
        idempotency: Idempotency,
    },
    /// How far steady time is ahead of the wall clock. Also written to see whether writing works.
    Clock {
        skew_ms: i64,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct EventRecord<'a> {
    pub workspace: WorkspaceNo,
    pub id: Id,
    pub unix_ms: u64,
    pub due: Moment,
    /// Whether `due` comes from `deliver_at`.
    pub delayed: bool,
    pub ordering: u64,
    pub idempotency: Option<Idempotency>,
    pub recipients: Vec<Id>,
    #[serde(borrow)]
    pub event_type: Cow<'a, str>,
    #[serde(borrow, with = "serde_bytes")]
    pub sealed: Cow<'a, [u8]>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct StoredDocument {
    /// Whether it is an ordered subscription: all that the queues need to know of any document.
    pub ordered: bool,
    #[serde(with = "serde_bytes")]
    pub sealed: Vec<u8>,
}

/// Outcomes of one subscription.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Settled {
    pub workspace: WorkspaceNo,
    pub subscription: Id,
    pub unix_ms: u64,
    pub outcomes: Vec<StoredOutcome>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct StoredOutcome {
    pub attempt: Option<StoredAttempt>,
    pub delivery: Option<(Ticket, Next)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Next {
    Gone,
    RetryAt(Moment),
    /// With the failure's code.
    Dead(u16),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct StoredAttempt {
    pub event: Id,
    pub number: u32,
    pub unix_ms: u64,
    pub duration_ms: u32,
    pub status: Option<u16>,
    /// The failure's code, or 0.
    pub failure: u16,
    pub internal: bool,
    #[serde(with = "serde_bytes")]
    pub sealed_response: Option<Vec<u8>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Action {
    ReplayDead,
    DiscardDead,
    Resend,
    /// Of those that are still parked, and were due before `due_by`.
    Expire {
        due_by: Moment,
        unix_ms: u64,
    },
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct EventRef {
    pub position: Position,
    pub ordering: u64,
}

impl<'a> Record<'a> {
    pub fn decode(body: &'a [u8]) -> Option<Self> {
        postcard::from_bytes(body).ok()
    }
}
