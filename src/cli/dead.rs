//! `hookloft dead`.

use clap::{ArgGroup, Subcommand};
use serde_json::json;

use super::Outcome;
use super::request::{Extent, Period, Remote, Request};
use super::table::Columns;
use crate::model::{EventId, SubscriptionId};

const COLUMNS: Columns = &[
    ("EVENT", "event.event_id"),
    ("TYPE", "event.type"),
    ("SUBSCRIPTION", "subscription_id"),
    ("DIED", "dead_at"),
    ("TRIES", "attempts"),
    ("ERROR", "last_error"),
];
const REPLAYS: Columns = &[
    ("REPLAY", "job_id"),
    ("SUBSCRIPTION", "subscription_id"),
    ("OF", "kind"),
    ("QUEUED", "replayed"),
];
/// A replay that has only just started has no count yet.
const STARTED: Columns = &[("STARTED", "job_id"), ("SUBSCRIPTION", "subscription_id")];
pub(super) const IN_BACKGROUND: &str = "Replays run in the background: `hookloft dead replays` lists \
    the unfinished ones, and `hookloft subscriptions attempts ID` shows what was sent.";

#[derive(Subcommand)]
pub(super) enum Action {
    /// List dead letters, newest first
    #[command(after_help = examples!("dead list", "dead list --subscription SUBSCRIPTION_ID --all"))]
    List {
        /// Only this subscription's
        #[arg(long, value_name = "ID")]
        subscription: Option<SubscriptionId>,
        #[command(flatten)]
        extent: Extent,
    },
    /// Send one event again wherever it died, or many dead letters
    #[command(
        group = ArgGroup::new("which").required(true).multiple(true).args(["event_id", "all", "subscription", "since", "until"]),
        after_help = examples!("dead replay EVENT_ID", "dead replay --subscription SUBSCRIPTION_ID --since 2h", "dead replay --all"),
    )]
    Replay {
        #[arg(conflicts_with_all = ["all", "subscription", "since", "until"])]
        event_id: Option<EventId>,
        /// Every dead letter that the other flags allow
        #[arg(long)]
        all: bool,
        /// Only this subscription's
        #[arg(long, value_name = "ID")]
        subscription: Option<SubscriptionId>,
        #[command(flatten)]
        period: Period,
    },
    /// List the bulk replays that are still running
    #[command(after_help = examples!("dead replays"))]
    Replays(Extent),
    /// Give up on an event's dead letters
    #[command(after_help = examples!("dead delete EVENT_ID"))]
    Delete { event_id: EventId },
}

pub(super) fn run(action: Action, remote: &Remote) -> Outcome {
    remote.run(match action {
        Action::List { subscription, extent } => {
            Request::list("~/dead", COLUMNS, extent).query("subscription_id", subscription)
        }
        Action::Replay { event_id: Some(id), .. } => Request::post(format!("~/dead/{id}/replay")),
        Action::Replay { subscription, period: Period { since, until }, .. } => {
            Request::post("~/dead/replay")
                .fields(json!({ "subscription_id": subscription, "since": since, "until": until }))
                .items(STARTED)
                .if_none("There are no dead letters to replay.")
                .hint(IN_BACKGROUND)
        }
        Action::Replays(extent) => Request::list("~/replays", REPLAYS, extent),
        Action::Delete { event_id } => {
            Request::delete(format!("~/dead/{event_id}"), "Deleted the event's dead letters.")
        }
    })
}
