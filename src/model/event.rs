//! Events, before and after they are stored.

use std::fmt;
use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{EventId, ParseError, Timestamp, WorkspaceInfo};
use crate::error::{Error, Result};

/// Types that begin with this are published by the engine alone.
pub(crate) const ENGINE_PREFIX: &str = "hookloft.";

/// Words joined by dots. It needs no escaping in JSON or in a header.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct EventType(Box<str>);

impl EventType {
    const MAX_BYTES: usize = 128;

    pub fn parse(text: &str) -> Result<Self, ParseError> {
        Self::check(text).map(|()| Self(text.into()))
    }

    pub(super) fn check(text: &str) -> Result<(), ParseError> {
        let is_word = |word: &str| {
            !word.is_empty()
                && word.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_' || b == b'-')
        };
        if text.len() > Self::MAX_BYTES {
            Err(ParseError("a type has at most 128 bytes"))
        } else if text.split('.').all(is_word) {
            Ok(())
        } else {
            Err(ParseError("a type is words of A-Z a-z 0-9 _ - joined by dots, such as order.paid"))
        }
    }

    /// One of the engine's own types, from what follows [`ENGINE_PREFIX`].
    pub fn of_engine(name: &'static str) -> Self {
        Self([ENGINE_PREFIX, name].concat().into())
    }

    pub fn is_engine(&self) -> bool {
        self.0.starts_with(ENGINE_PREFIX)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// A validated event that has no id yet.
#[derive(Clone)]
pub(crate) struct Draft {
    pub event_type: EventType,
    /// One valid JSON value. It owns its allocation, so that holding it holds no request.
    pub data: Bytes,
    pub source: Arc<str>,
    /// Whether `source` is the application of a workspace's key, and so part of `tenant`.
    pub from_application: bool,
    pub idempotency_key: Option<String>,
    pub ordering_key: Option<String>,
    pub deliver_at: Option<Timestamp>,
}

impl Draft {
    /// See [`Event::weight`].
    pub fn weight(&self) -> usize {
        self.data.len() + 512
    }

    /// An event that the engine itself publishes; `name` follows [`ENGINE_PREFIX`].
    pub fn of_engine(name: &'static str, data: &serde_json::Value) -> Self {
        Self {
            event_type: EventType::of_engine(name),
            data: data.to_string().into(),
            source: "hookloft".into(),
            from_application: false,
            idempotency_key: None,
            ordering_key: None,
            deliver_at: None,
        }
    }
}

/// The answer to a publish.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Published {
    /// The event's id; for a duplicate, the id that the first publish got.
    pub event_id: EventId,
    /// Whether the idempotency key had been seen, so that nothing new was stored.
    pub duplicate: bool,
}

/// A stored event. Cloning is cheap, and it serializes as its JSON envelope.
#[derive(Clone)]
pub struct Event(Arc<Stored>);

struct Stored {
    id: EventId,
    time: Timestamp,
    workspace: Arc<WorkspaceInfo>,
    draft: Draft,
}

impl Event {
    pub(crate) fn new(
        id: EventId,
        time: Timestamp,
        workspace: Arc<WorkspaceInfo>,
        draft: Draft,
    ) -> Self {
        Self(Arc::new(Stored { id, time, workspace, draft }))
    }

    /// The event's id, which is the same on every retry and replay.
    pub fn id(&self) -> EventId {
        self.0.id
    }

    /// The event's type, such as `order.paid`.
    pub fn event_type(&self) -> &str {
        self.0.draft.event_type.as_str()
    }

    /// Whether it was made to test one subscription, once.
    pub(crate) fn is_test(&self) -> bool {
        self.event_type().strip_prefix(ENGINE_PREFIX) == Some("test")
    }

    /// Whether its `deliver_at` is still to come.
    pub(crate) fn is_scheduled(&self) -> bool {
        self.0.draft.deliver_at.is_some_and(|at| at > Timestamp::now())
    }

    /// When it was published.
    pub fn time(&self) -> Timestamp {
        self.0.time
    }

    /// The application of the key that published it, or `admin`.
    pub fn source(&self) -> &str {
        &self.0.draft.source
    }

    /// The workspace that it was published in.
    pub fn workspace(&self) -> &WorkspaceInfo {
        &self.0.workspace
    }

    /// The publisher's idempotency key, if it gave one.
    pub fn idempotency_key(&self) -> Option<&str> {
        self.0.draft.idempotency_key.as_deref()
    }

    /// The publisher's ordering key, if it gave one.
    pub fn ordering_key(&self) -> Option<&str> {
        self.0.draft.ordering_key.as_deref()
    }

    /// Reads the payload as a `T`.
    pub fn data<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        serde_json::from_slice(self.raw_data()).map_err(|error| {
            // serde's own message quotes the value, and a payload must not reach a log.
            Error::InvalidJson(format!(
                "the event's data is not a {} (line {}, column {})",
                std::any::type_name::<T>(),
                error.line(),
                error.column(),
            ))
        })
    }

    /// The payload's JSON, byte for byte as it was published.
    pub fn raw_data(&self) -> &[u8] {
        &self.0.draft.data
    }

    pub(crate) fn draft(&self) -> &Draft {
        &self.0.draft
    }

    /// Roughly the memory that it, or its envelope, takes.
    pub(crate) fn weight(&self) -> usize {
        self.0.draft.weight()
    }

    /// The envelope: the same bytes in every mode, on every retry and on replay.
    pub fn envelope(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.weight());
        self.write_envelope(&mut out);
        out
    }

    pub(crate) fn write_envelope(&self, out: &mut Vec<u8>) {
        // Writing to a Vec cannot fail, and neither can serializing a string.
        fn field(out: &mut Vec<u8>, opening: &str, text: &str) {
            out.extend_from_slice(opening.as_bytes());
            let _ = serde_json::to_writer(out, text);
        }
        let Stored { id, time, workspace, draft } = &*self.0;
        let _ = write!(out, r#"{{"event_id":"{id}","type":"{}""#, self.event_type());
        field(out, r#","source":"#, &draft.source);
        let _ = write!(out, r#","time":"{time}""#);
        field(out, r#","tenant":{"organization":"#, &workspace.organization);
        field(out, r#","account":"#, &workspace.account);
        field(out, r#","workspace":"#, &workspace.id);
        if draft.from_application {
            field(out, r#","application":"#, &draft.source);
        }
        match &draft.idempotency_key {
            Some(key) => field(out, r#"},"idempotency_key":"#, key),
            None => drop(write!(out, r#"}},"idempotency_key":"{id}""#)),
        }
        out.extend_from_slice(br#","data":"#);
        out.extend_from_slice(&draft.data);
        out.push(b'}');
    }
}

impl Serialize for Event {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let envelope = self.envelope();
        let raw: &RawValue =
            serde_json::from_slice(&envelope).map_err(serde::ser::Error::custom)?;
        raw.serialize(serializer)
    }
}

/// Leaves out the payload, so that an event can be logged.
impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut event = f.debug_struct("Event");
        event.field("id", &self.id()).field("type", &self.event_type()).finish_non_exhaustive()
    }
}
