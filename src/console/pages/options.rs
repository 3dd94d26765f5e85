//! Between the editor's fields and the options that the bus takes.

use serde_json::{Map, Number, Value, json};

use crate::bus::{SubscriptionInfo, SubscriptionOptions};
use crate::console::context::Fields;
use crate::error::{Error, Result};
use crate::model::Mode;

/// Each is named by its path in a subscription's JSON. Blank means the default.
const NUMBERS: [&str; 10] = [
    "delivery.timeout_ms",
    "retry.max_retries",
    "retry.initial_ms",
    "retry.max_ms",
    "rate_limit.per_second",
    "rate_limit.burst",
    "max_in_flight",
    "circuit.failures",
    "circuit.cooldown_ms",
    "circuit.max_cooldown_ms",
];
const TEXTS: [&str; 7] = [
    "delivery.mode",
    "delivery.url",
    "delivery.format",
    "delivery.body",
    "delivery.signature",
    "filter",
    "description",
];

/// The fields as they are before a subscription is edited.
pub(super) fn fields_of(it: &SubscriptionInfo) -> Fields {
    let json = json!(it);
    let types: Vec<_> = it.types.iter().map(|pattern| pattern.as_str()).collect();
    let mut fields = Fields::default().with("types", types.join(", "));
    for name in TEXTS.into_iter().chain(NUMBERS) {
        fields = match name.split('.').fold(&json, |value, step| &value[step]) {
            Value::String(text) => fields.with(name, text),
            Value::Number(number) => fields.with(name, number),
            _ => fields,
        };
    }
    if it.circuit.is_none() { fields.with("no_circuit", "on") } else { fields }
}

/// What the fields ask for: a new subscription, or changes to `current`.
pub(super) fn options_of(
    fields: &Fields,
    current: Option<&SubscriptionInfo>,
) -> Result<SubscriptionOptions> {
    let mode = match current {
        Some(it) => it.delivery.mode,
        None => fields.parsed("delivery.mode")?.unwrap_or(Mode::Webhook),
    };
    // Browsers send each line break as two characters.
    let text = |name| fields.given(name).map(|text| text.replace("\r\n", "\n"));
    let types = fields.text("types").split([',', ' ']).filter(|pattern| !pattern.is_empty());
    let mut json = json!({
        "types": types.collect::<Vec<_>>(),
        "delivery": { "mode": mode },
        "filter": text("filter"),
        "description": text("description"),
        "ordered": current.map_or(fields.given("ordered").is_some(), |it| it.ordered),
    });
    for name in NUMBERS {
        let applies = match name.split('.').next() {
            Some("delivery") => mode.is_pushed(),
            Some("circuit") => mode.is_pushed() && fields.given("no_circuit").is_none(),
            Some("rate_limit") => fields.given("rate_limit.per_second").is_some(),
            _ => true,
        };
        if applies {
            *name.split('.').fold(&mut json, |value, step| &mut value[step]) =
                number(fields, name)?;
        }
    }
    // A section with no field becomes null, which turns it off.
    for name in ["circuit", "rate_limit"] {
        json[name] = json[name].take();
    }
    if mode == Mode::Webhook {
        let url = fields
            .given("delivery.url")
            .ok_or_else(|| Error::invalid("delivery.url", "is required"))?;
        let delivery = &mut json["delivery"];
        delivery["url"] = url.into();
        for name in ["format", "body", "signature", "secret"] {
            delivery[name] = fields.given(&format!("delivery.{name}")).into();
        }
        if let Some(headers) = headers(fields)? {
            delivery["headers"] = headers.into();
        }
    }
    serde_path_to_error::deserialize(json).map_err(|error| {
        let field = error.path().to_string();
        let is_count = NUMBERS.contains(&field.as_str());
        Error::invalid(
            field,
            if is_count {
                "must be a whole number, and not a huge one"
            } else {
                "is not one of the choices"
            },
        )
    })
}

fn number(fields: &Fields, name: &str) -> Result<Value> {
    let number =
        fields.parsed::<Number>(name).map_err(|_| Error::invalid(name, "must be a number"))?;
    Ok(number.into())
}

/// The headers to set and to remove, or `None` to leave them alone.
fn headers(fields: &Fields) -> Result<Option<Map<String, Value>>> {
    let mut changes: Map<_, _> =
        fields.all("remove_header").map(|name| (name.into(), Value::Null)).collect();
    let lines = fields.text("delivery.headers").lines().zip(1..);
    for (line, number) in lines.filter(|(line, _)| !line.trim().is_empty()) {
        let refused = |why| Error::invalid("delivery.headers", format!("line {number} {why}"));
        let (name, value) = line.split_once(':').ok_or_else(|| refused("is not Name: value"))?;
        let earlier = changes.insert(name.trim().to_ascii_lowercase(), value.trim().into());
        if earlier.is_some_and(|value| !value.is_null()) {
            return Err(refused("names a header again"));
        }
    }
    Ok(Some(changes).filter(|changes| !changes.is_empty()))
}
