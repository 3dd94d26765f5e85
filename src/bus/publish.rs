//! Publishing, one event at a time or in batches.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use serde_json::value::RawValue;

use super::Workspace;
use super::limits::{self, counted};
use super::shapes::Verbatim;
use super::visit::Visit;
use crate::error::{Error, Result};
use crate::model::{
    Draft, ENGINE_PREFIX, EventId, EventType, ParseError, Permission, Published, Timestamp,
};

/// An event to publish. Anything wrong with it is reported when it is published.
///
/// ```
/// # use hookloft::{Bus, NewEvent};
/// # hookloft::block_on(async {
/// let bus = Bus::temporary().await?;
/// let event = NewEvent::raw("order.paid", r#"{"total": 1.10}"#).idempotency_key("order-7");
/// let first = bus.publish_event(event.clone()).await?;
/// let again = bus.publish_event(event).await?;
/// assert!(again.duplicate && again.event_id == first.event_id);
/// # hookloft::Result::<()>::Ok(()) }).unwrap();
/// ```
#[derive(Clone)]
#[must_use]
pub struct NewEvent {
    event_type: Result<EventType, ParseError>,
    data: Result<Bytes>,
    pub(crate) idempotency_key: Option<String>,
    pub(crate) ordering_key: Option<String>,
    pub(crate) deliver_at: Option<Timestamp>,
}

fn check_size(field: &str, bytes: usize, most: usize) -> Result<()> {
    if bytes <= most { Ok(()) } else { Err(Error::too_large(field, most)) }
}

impl NewEvent {
    /// An event whose data is `data`, written as JSON.
    pub fn new(event_type: &str, data: impl Serialize) -> Self {
        let json = serde_json::to_vec(&data).map_err(|error| Error::invalid("data", error));
        Self::with(event_type, json.map(|json| json.into_boxed_slice().into()))
    }

    /// An event whose data is this JSON value, which every receiver gets byte for byte.
    pub fn raw(event_type: &str, json: impl AsRef<[u8]>) -> Self {
        match serde_json::from_slice(json.as_ref()) {
            Ok(json) => Self::verbatim(event_type, json),
            Err(error) => {
                Self::with(event_type, Err(Error::invalid("data", format!("not JSON: {error}"))))
            }
        }
    }

    /// As [`NewEvent::raw`], for JSON that has been checked already.
    pub fn from_raw_value(event_type: &str, json: &RawValue) -> Self {
        Self::verbatim(event_type, json.into())
    }

    pub(crate) fn verbatim(event_type: &str, json: Verbatim<'_>) -> Self {
        let json = json.bytes();
        let fits = check_size("data", json.len(), limits::DATA_BYTES);
        Self::with(event_type, fits.map(|()| Bytes::copy_from_slice(json)))
    }

    fn with(event_type: &str, data: Result<Bytes>) -> Self {
        let event_type = EventType::parse(event_type);
        Self { event_type, data, idempotency_key: None, ordering_key: None, deliver_at: None }
    }

    /// For 24 hours, a repeat with this key stores nothing and answers with the first event's id.
    pub fn idempotency_key(self, key: impl Into<String>) -> Self {
        Self { idempotency_key: Some(key.into()), ..self }
    }

    /// Ordered subscriptions get the events with one key one at a time, in publish order.
    pub fn ordering_key(self, key: impl Into<String>) -> Self {
        Self { ordering_key: Some(key.into()), ..self }
    }

    /// The earliest time of the first attempt.
    pub fn deliver_at(self, time: impl Into<Timestamp>) -> Self {
        Self { deliver_at: Some(time.into()), ..self }
    }
}

/// Leaves out the payload, so that an event can be logged.
impl fmt::Debug for NewEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NewEvent").field("type", &self.event_type).finish_non_exhaustive()
    }
}

impl Workspace {
    /// Publishes `data` as JSON. When this returns, the event would survive a power cut.
    pub fn publish(
        &self,
        event_type: &str,
        data: impl Serialize,
    ) -> impl Future<Output = Result<EventId>> + Send {
        let published = self.publish_event(NewEvent::new(event_type, data));
        async move { Ok(published.await?.event_id) }
    }

    /// Publishes an event that has keys, a delay or raw JSON.
    pub async fn publish_event(&self, event: NewEvent) -> Result<Published> {
        let visit =
            self.caller.bus.on_a_miss_refresh(|| self.enter(&[Permission::EventsPublish])).await?;
        let draft = self.draft(&visit, event)?;
        let published = visit.engine.publish(&visit.tenant, vec![draft]).await?;
        published.first().copied().ok_or_else(|| Error::storage("the event got no id"))
    }

    /// Publishes all of the events, in order, or none.
    pub async fn publish_batch(&self, events: Vec<NewEvent>) -> Result<Vec<Published>> {
        let visit =
            self.caller.bus.on_a_miss_refresh(|| self.enter(&[Permission::EventsPublish])).await?;
        counted("events", events.len(), 0..=limits::BATCH_EVENTS, "events")?;
        let mut drafts = Vec::with_capacity(events.len());
        for (index, event) in events.into_iter().enumerate() {
            let in_batch =
                |error: Error| error.relocate(|field| format!("events[{index}].{field}"));
            drafts.push(self.draft(&visit, event).map_err(in_batch)?);
        }
        check_size(
            "events",
            drafts.iter().map(|draft| draft.data.len()).sum(),
            limits::BATCH_BYTES,
        )?;
        if drafts.is_empty() {
            return Ok(Vec::new());
        }
        visit.engine.publish(&visit.tenant, drafts).await
    }

    fn draft(&self, visit: &Visit<'_>, event: NewEvent) -> Result<Draft> {
        let NewEvent { event_type, data, idempotency_key, ordering_key, deliver_at } = event;
        let event_type = event_type.map_err(|error| Error::invalid("type", error))?;
        if event_type.is_engine() {
            return Err(Error::invalid(
                "type",
                format!("types that begin with {ENGINE_PREFIX} are the engine's own"),
            ));
        }
        let data = data?;
        check_size("data", data.len(), limits::DATA_BYTES)?;
        for (field, key) in [("idempotency_key", &idempotency_key), ("ordering_key", &ordering_key)]
        {
            if let Some(key) = key {
                counted(field, key.len(), limits::EVENT_KEY_BYTES, "bytes")?;
            }
        }
        let days = limits::SCHEDULE_DAYS;
        if deliver_at.is_some_and(|at| at > Timestamp::now() + Duration::from_hours(24 * days)) {
            return Err(Error::invalid("deliver_at", format!("must be at most {days} days ahead")));
        }
        let source =
            visit.key.as_ref().map_or(&self.caller.bus.0.admin_source, |key| &key.application);
        let (source, from_application) = (source.clone(), visit.key.is_some());
        Ok(Draft {
            event_type,
            data,
            source,
            from_application,
            idempotency_key,
            ordering_key,
            deliver_at,
        })
    }
}
