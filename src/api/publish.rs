//! Publishing: the hottest path. A body is parsed once, and each payload copied once.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use actix_web::HttpRequest;
use actix_web::dev::Payload;
use actix_web::http::Method;
use actix_web::http::header::HeaderName;
use bytes::Bytes;
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::json;
use utoipa::ToSchema;

use super::answer::{Items, Json};
use super::body::{self, Held};
use super::call::Call;
use super::fault::Fault;
use super::input::{Input, parse};
use super::openapi::Operation;
use super::route::{Needs, Reply, Route};
use crate::bus::NewEvent;
use crate::bus::limits::{BATCH_BYTES, BATCH_EVENTS};
use crate::bus::shapes::{Object, Verbatim};
use crate::error::{Error, Result};
use crate::model::{Permission, Published, Timestamp};

static IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
const HEADER: &str = "Idempotency-Key";

pub(super) fn routes() -> Vec<Route> {
    let needs = Needs::All(&[Permission::EventsPublish]);
    vec![
        Route::new(Method::POST, "~/events", needs, one).doc("Publish an event"),
        Route::new(Method::POST, "~/events/batch", needs, batch).doc("Publish events, all or none"),
    ]
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct EventToPublish<'a> {
    #[serde(rename = "type", borrow)]
    #[schema(value_type = String, max_length = 128, pattern = r"^[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*$")]
    event_type: Cow<'a, str>,
    /// Any JSON value, up to 1 MiB as written.
    #[serde(borrow)]
    #[schema(value_type = Value)]
    data: Verbatim<'a>,
    idempotency_key: Option<String>,
    ordering_key: Option<String>,
    deliver_at: Option<Timestamp>,
}

impl From<EventToPublish<'_>> for NewEvent {
    fn from(sent: EventToPublish<'_>) -> Self {
        let mut event = Self::verbatim(&sent.event_type, sent.data);
        event.idempotency_key = sent.idempotency_key;
        event.ordering_key = sent.ordering_key;
        event.deliver_at = sent.deliver_at;
        event
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Batch {
    #[serde(deserialize_with = "events")]
    #[schema(value_type = Vec<EventToPublish>, max_items = 1000)]
    events: Vec<NewEvent>,
}

/// Stops at the limit, so that a body of tiny events costs no more than a full batch.
fn events<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<NewEvent>, D::Error> {
    struct Events;

    impl<'de> Visitor<'de> for Events {
        type Value = Vec<NewEvent>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an array of events")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
            let mut events = Vec::new();
            while let Some(Object::<EventToPublish>(event)) = items.next_element()? {
                if events.len() == BATCH_EVENTS {
                    return Err(serde::de::Error::custom(format!(
                        "must have at most {BATCH_EVENTS} events"
                    )));
                }
                events.push(event.into());
            }
            Ok(events)
        }
    }

    deserializer.deserialize_seq(Events)
}

/// A body of the shape `T` that is not parsed yet, so that its parts can be borrowed.
struct Unparsed<T>(Bytes, PhantomData<T>);

impl<T: ToSchema> Input for Unparsed<T> {
    async fn read(request: &HttpRequest, payload: &mut Payload, held: &mut Held) -> Reply<Self> {
        Ok(Self(body::read(request, payload, BATCH_BYTES, held).await?, PhantomData))
    }

    fn describe(operation: &mut Operation) {
        operation.takes::<T>(true);
        if T::name() == EventToPublish::name() {
            operation.parameter(
                "header",
                HEADER,
                "In place of idempotency_key",
                json!({ "type": "string" }),
            );
        }
    }
}

impl<T> Unparsed<T> {
    /// Frees the body before the wait for the store.
    fn read_with<R>(self, read: impl FnOnce(&[u8]) -> Result<R>) -> Result<R> {
        read(&self.0)
    }
}

async fn one(call: Call, body: Unparsed<EventToPublish<'static>>) -> Reply<Json<Published, 202>> {
    let mut event = body.read_with(|json| parse::<EventToPublish>(json).map(NewEvent::from))?;
    for header in call.request.headers().get_all(&IDEMPOTENCY_KEY) {
        let key = str::from_utf8(header.as_bytes())
            .map_err(|_| Error::invalid(HEADER, "must be UTF-8"))?;
        if event.idempotency_key.get_or_insert_with(|| key.into()) != key {
            return Err(Error::invalid(
                "idempotency_key",
                format!("differs from the {HEADER} header"),
            )
            .into());
        }
    }
    let published = call.workspace.publish_event(event).await;
    published.map(Json).map_err(|error| blame(error, |_| "idempotency_key".into()))
}

async fn batch(call: Call, body: Unparsed<Batch>) -> Reply<Items<Published, 202>> {
    if call.request.headers().contains_key(&IDEMPOTENCY_KEY) {
        return Err(Error::invalid(
            HEADER,
            "does not apply to a batch; give each event an idempotency_key",
        )
        .into());
    }
    let Batch { events } = body.read_with(|json| parse(json))?;
    let published = call.workspace.publish_batch(events).await;
    let field = |index| format!("events[{index}].idempotency_key");
    published.map(|data| Items { data }).map_err(|error| blame(error, field))
}

fn blame(error: Error, field: impl FnOnce(usize) -> String) -> Fault {
    match error {
        Error::IdempotencyConflict { index } => Fault::Conflict { error, field: field(index) },
        error => error.into(),
    }
}
