//! The flags that describe a subscription, to create it or to change it.

use std::path::PathBuf;

use clap::Args;
use serde_json::{Value, json};

use crate::bus::limits::REQUEST_BYTES;
use crate::cli::{Outcome, input, values};
use crate::model::WebhookBody;
use crate::signing::{Algorithm, Format};

#[derive(Args)]
pub(in crate::cli) struct Options {
    /// The types to take: *, an exact type, or prefix.*
    #[arg(value_name = "PATTERN")]
    types: Vec<String>,
    /// Where webhooks go
    #[arg(long, value_name = "URL")]
    to: Option<String>,
    /// The shape of a webhook's body and headers
    #[arg(long, value_parser = values::format())]
    format: Option<Format>,
    /// Whether a webhook's body wraps the event's data, or is that data alone
    #[arg(long, value_parser = values::body())]
    body: Option<WebhookBody>,
    /// Sign with this secret, in place of a generated one
    #[arg(long)]
    secret: Option<String>,
    /// How webhooks are signed
    #[arg(long, value_parser = values::one_of(&[Algorithm::Hmac, Algorithm::Ed25519]))]
    signature: Option<Algorithm>,
    /// An extra header for each webhook; may be repeated
    #[arg(long, value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// The deadline of an attempt
    #[arg(long, value_name = "MS")]
    timeout_ms: Option<u64>,
    /// Attempts after the first
    #[arg(long, value_name = "COUNT")]
    max_retries: Option<u32>,
    /// The most attempts a second
    #[arg(long, value_name = "RATE")]
    rate_limit: Option<serde_json::Number>,
    /// The most attempts under way at once
    #[arg(long, value_name = "COUNT")]
    max_in_flight: Option<u32>,
    /// Send the events of each ordering key one at a time
    #[arg(long)]
    ordered: bool,
    /// A CEL expression that events must pass
    #[arg(long, value_name = "CEL")]
    filter: Option<String>,
    /// Free text
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// Any fields, as the API takes them; the other flags go on top
    #[arg(long, value_name = "JSON")]
    set: Option<String>,
    /// As --set, from a file or from - for standard input
    #[arg(long, conflicts_with = "set")]
    file: Option<PathBuf>,
}

impl Options {
    /// The request's body. The server checks it.
    pub fn body(self) -> Outcome<Value> {
        let (flag, text) = match (self.set, &self.file) {
            (_, Some(file)) => ("--file", input::read(file, REQUEST_BYTES)?),
            (set, None) => ("--set", set.unwrap_or("{}".into()).into()),
        };
        let fields = serde_json::from_slice(&text);
        let mut body = Value::Object(
            fields.map_err(|cause| format!("{flag}: expected a JSON object: {cause}"))?,
        );
        let flags = [
            (&["types"][..], json!((!self.types.is_empty()).then_some(self.types))),
            (&["delivery", "url"], json!(self.to)),
            (&["delivery", "format"], json!(self.format)),
            (&["delivery", "body"], json!(self.body)),
            (&["delivery", "secret"], json!(self.secret)),
            (&["delivery", "signature"], json!(self.signature)),
            (&["delivery", "timeout_ms"], json!(self.timeout_ms)),
            (&["retry", "max_retries"], json!(self.max_retries)),
            (&["rate_limit", "per_second"], json!(self.rate_limit)),
            (&["max_in_flight"], json!(self.max_in_flight)),
            (&["ordered"], json!(self.ordered.then_some(true))),
            (&["filter"], json!(self.filter)),
            (&["description"], json!(self.description)),
        ];
        for (path, value) in flags.into_iter().filter(|(_, value)| !value.is_null()) {
            put(&mut body, path, value);
        }
        for header in &self.header {
            let (name, value) = header.split_once(':').ok_or("--header: expected 'NAME: VALUE'")?;
            put(&mut body, &["delivery", "headers", name], value.trim().into());
        }
        Ok(body)
    }
}

/// Sets one field at any depth, and keeps its neighbours.
pub(super) fn put(body: &mut Value, path: &[&str], value: Value) {
    json_patch::merge(body, &path.iter().rfold(value, |inner, name| json!({ *name: inner })));
}
