//! The schemas of the types that write their own JSON.

use utoipa::openapi::schema::{SchemaType, Type};
use utoipa::openapi::{KnownFormat, ObjectBuilder, RefOr, Schema, SchemaFormat};
use utoipa::{PartialSchema, ToSchema};

use crate::model::{
    DeliveryId, Event, EventId, Failure, JobId, KeyId, Pattern, Receipt, SubscriptionId, Timestamp,
};
use crate::signing::Secret;

fn text() -> ObjectBuilder {
    ObjectBuilder::new().schema_type(Type::String)
}

fn matching(pattern: &str) -> ObjectBuilder {
    text().pattern(Some(format!("^{pattern}$")))
}

fn id(prefix: &str) -> ObjectBuilder {
    matching(&format!("{prefix}_[0-7][0-9A-HJKMNP-TV-Z]{{25}}"))
}

fn object(fields: impl IntoIterator<Item = (&'static str, RefOr<Schema>)>) -> ObjectBuilder {
    let add = |object: ObjectBuilder, (name, schema)| object.property(name, schema).required(name);
    fields.into_iter().fold(ObjectBuilder::new(), add)
}

fn envelope() -> ObjectBuilder {
    let tenant = object(["organization", "account", "workspace"].map(|name| (name, text().into())));
    object([
        ("event_id", EventId::schema()),
        ("type", text().into()),
        ("source", text().into()),
        ("time", Timestamp::schema()),
        ("tenant", tenant.property("application", text()).into()),
        ("idempotency_key", text().into()),
        ("data", ObjectBuilder::new().schema_type(SchemaType::AnyValue).into()),
    ])
}

macro_rules! schemas {
    ($($type:ty => $schema:expr,)*) => {$(
        impl PartialSchema for $type {
            fn schema() -> RefOr<Schema> {
                $schema.into()
            }
        }

        impl ToSchema for $type {}
    )*};
}

schemas! {
    Event => envelope(),
    EventId => id("evt"),
    SubscriptionId => id("sub"),
    KeyId => id("key"),
    JobId => id("job"),
    Receipt => id("rcpt"),
    DeliveryId => matching("msg_[0-9A-Z]+"),
    Pattern => matching(r"([A-Za-z0-9_-]+\.)*([A-Za-z0-9_-]+|\*)"),
    Failure => text().description(Some("Why an attempt failed, such as webhook_status_500 or lease_expired")),
    Secret => text(),
    Timestamp => text().format(Some(SchemaFormat::KnownFormat(KnownFormat::DateTime))),
}
