//! `hookloft publish`: one event, or a file of them.

mod batches;
mod lines;
mod upload;

use std::path::{Path, PathBuf};

use clap::{Args, value_parser};
use serde::Serialize;
use serde_json::value::RawValue;

use super::request::{Remote, Request};
use super::{Outcome, block_on, input, values};
use crate::model::Timestamp;

#[derive(Args)]
#[command(after_help = concat!(
    examples!(
        "publish order.paid '{\"id\": 7, \"total\": 120}'",
        "publish order.paid - --idempotency-key order-7 < order.json",
        "publish --file events.jsonl",
    ),
    "\n\nEach line of a file is one event: {\"type\": \"order.paid\", \"data\": {\"id\": 7}}"
))]
pub(super) struct Publish {
    /// Words joined by dots, such as order.paid
    #[arg(value_name = "TYPE", required_unless_present = "file")]
    event_type: Option<String>,
    /// Any JSON value, or - to read it from standard input
    #[arg(required_unless_present = "file", allow_negative_numbers = true)]
    data: Option<String>,
    /// For 24 hours, a repeat with this key publishes nothing
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// Ordered subscriptions get the events with one key one at a time
    #[arg(long, value_name = "KEY")]
    ordering_key: Option<String>,
    /// Deliver no sooner than this time, or than this far ahead, such as 10m
    #[arg(long, value_name = "TIME", value_parser = values::future_time)]
    deliver_at: Option<Timestamp>,
    /// Publish JSON Lines, in order, from a file or from - for standard input
    #[arg(short, long, conflicts_with_all = ["event_type", "idempotency_key", "ordering_key", "deliver_at"])]
    file: Option<PathBuf>,
    /// Skip the file's earlier lines, to go on after a failure
    #[arg(long, value_name = "LINE", conflicts_with = "event_type", value_parser = value_parser!(u64).range(1..))]
    from_line: Option<u64>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Serialize)]
struct Body<'a> {
    r#type: Option<String>,
    data: &'a RawValue,
    idempotency_key: Option<String>,
    ordering_key: Option<String>,
    deliver_at: Option<Timestamp>,
}

impl Publish {
    pub fn run(self) -> Outcome {
        if let Some(file) = &self.file {
            return block_on(upload::run(file, self.from_line.unwrap_or(1), &self.remote));
        }
        let Self { event_type, data, idempotency_key, ordering_key, deliver_at, .. } = self;
        let data = match data.unwrap_or_default() {
            dash if dash == "-" => input::read(Path::new(&dash), lines::LINE_BYTES)?,
            json => json.into_bytes(),
        };
        let data = serde_json::from_slice(&data).map_err(|cause| {
            format!(r#"DATA is not JSON ({cause}); quote it for the shell, as in '{{"id": 7}}' or '"text"'"#)
        })?;
        let body = Body { r#type: event_type, data, idempotency_key, ordering_key, deliver_at };
        self.remote.run(Request::post("~/events").body(serde_json::to_string(&body)?))
    }
}
