//! `hookloft events`.

use clap::Subcommand;

use super::Outcome;
use super::request::{Extent, Period, Remote, Request};
use super::table::Columns;
use crate::model::{DeliveryId, EventId};

const COLUMNS: Columns = &[
    ("EVENT", "event_id"),
    ("TIME", "time"),
    ("TYPE", "type"),
    ("SOURCE", "source"),
    ("DATA", "data"),
];
const ATTEMPTS: Columns = &[
    ("AT", "at"),
    ("SUBSCRIPTION", "subscription_id"),
    ("TRY", "attempt"),
    ("MS", "duration_ms"),
    ("STATUS", "status"),
    ("ERROR", "error"),
    ("RESPONSE", "response"),
];
const UNTRIED: &str = "There are none. Either its deliveries are waiting (`hookloft subscriptions \
    pending ID`), or no subscription's types and filter took it. The event's page in the console \
    says which.";

#[derive(Subcommand)]
pub(super) enum Action {
    /// List events, newest first
    #[command(after_help = examples!("events list --type 'order.*' --since 2h"))]
    List {
        /// Only those that match this pattern
        #[arg(long = "type", value_name = "PATTERN")]
        pattern: Option<String>,
        #[command(flatten)]
        period: Period,
        #[command(flatten)]
        extent: Extent,
    },
    /// Show an event
    #[command(after_help = examples!("events get EVENT_ID --json"))]
    Get { event_id: EventId },
    /// List an event's attempts with the receivers' answers
    #[command(after_help = examples!("events attempts EVENT_ID"))]
    Attempts {
        event_id: EventId,
        #[command(flatten)]
        extent: Extent,
    },
    /// Show where one delivery stands
    #[command(after_help = examples!("events delivery DELIVERY_ID"))]
    Delivery { delivery_id: DeliveryId },
    /// Send one delivery again, dead or delivered
    #[command(after_help = examples!("events replay DELIVERY_ID"))]
    Replay { delivery_id: DeliveryId },
}

pub(super) fn run(action: Action, remote: &Remote) -> Outcome {
    remote.run(match action {
        Action::List { pattern, period, extent } => Request::list("~/events", COLUMNS, extent)
            .query("type", pattern)
            .query("since", period.since)
            .query("until", period.until),
        Action::Get { event_id } => Request::get(format!("~/events/{event_id}")),
        Action::Attempts { event_id, extent } => {
            Request::list(format!("~/events/{event_id}/attempts"), ATTEMPTS, extent)
                .if_none(UNTRIED)
        }
        Action::Delivery { delivery_id } => Request::get(format!("~/deliveries/{delivery_id}")),
        Action::Replay { delivery_id } => {
            Request::post(format!("~/deliveries/{delivery_id}/replay"))
        }
    })
}
