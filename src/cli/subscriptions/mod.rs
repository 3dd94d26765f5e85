//! `hookloft subscriptions`.

mod options;

use awc::http::Method;
use clap::Subcommand;
use serde_json::{Value, json};

use self::options::{Options, put};
use super::dead::IN_BACKGROUND;
use super::request::{Extent, Period, Remote, Request};
use super::table::Columns;
use super::terminal::note;
use super::{Outcome, values};
use crate::model::{Attempt, Mode, Status, SubscriptionId};

const COLUMNS: Columns = &[
    ("SUBSCRIPTION", "subscription_id"),
    ("TYPES", "types"),
    ("MODE", "delivery.mode"),
    ("STATUS", "status"),
    ("CIRCUIT", "health.circuit"),
    ("PENDING", "health.pending"),
    ("DEAD", "health.dead"),
    ("URL", "delivery.url"),
];
const ATTEMPTS: Columns = &[
    ("AT", "at"),
    ("EVENT", "event_id"),
    ("TRY", "attempt"),
    ("MS", "duration_ms"),
    ("STATUS", "status"),
    ("ERROR", "error"),
    ("RESPONSE", "response"),
];
const PENDING: Columns = &[
    ("EVENT", "event_id"),
    ("DELIVERY", "delivery_id"),
    ("TRIES", "attempts"),
    ("NEXT", "next_attempt_at"),
];
const LEASED: Columns = &[
    ("RECEIPT", "receipt"),
    ("TRY", "attempt"),
    ("EVENT", "event.event_id"),
    ("TYPE", "event.type"),
    ("DATA", "event.data"),
];
#[derive(Subcommand)]
pub(super) enum Action {
    /// List subscriptions and their health
    #[command(after_help = examples!("subscriptions list", "subscriptions list --status deleted"))]
    List {
        /// Only those with this status [default: all but the deleted]
        #[arg(long, value_parser = values::one_of(&[Status::Active, Status::Paused, Status::Deleted]))]
        status: Option<Status>,
        #[command(flatten)]
        extent: Extent,
    },
    /// Create a subscription
    #[command(after_help = examples!(
        "subscriptions create 'order.*' --to https://example.com/hooks",
        "subscriptions create '*' --mode pull --filter 'data.total > 100'",
        "subscriptions create --file subscription.json",
    ))]
    Create {
        /// How its events reach their consumer [default: webhook]
        #[arg(long, value_parser = values::one_of(&[Mode::Webhook, Mode::Pull, Mode::Stream]))]
        mode: Option<Mode>,
        #[command(flatten)]
        options: Options,
    },
    /// Show a subscription
    #[command(after_help = examples!("subscriptions get ID"))]
    Get { id: SubscriptionId },
    /// Change what the flags name, and keep the rest
    #[command(after_help = examples!("subscriptions update ID --rate-limit 20", "subscriptions update ID --set '{\"filter\": null}'"))]
    Update {
        id: SubscriptionId,
        #[command(flatten)]
        options: Options,
    },
    /// Delete a subscription
    #[command(after_help = examples!("subscriptions delete ID"))]
    Delete {
        id: SubscriptionId,
        /// Erase it for good, with what waits for it and its dead letters
        #[arg(long)]
        purge: bool,
    },
    /// Undo a deletion
    #[command(after_help = examples!("subscriptions restore ID"))]
    Restore { id: SubscriptionId },
    /// Send nothing, and let its events queue up
    #[command(after_help = examples!("subscriptions pause ID"))]
    Pause { id: SubscriptionId },
    /// End a pause, and close the circuit
    #[command(after_help = examples!("subscriptions resume ID"))]
    Resume { id: SubscriptionId },
    /// Give it a new signing secret
    #[command(after_help = examples!("subscriptions rotate-secret ID --grace-seconds 3600"))]
    RotateSecret {
        id: SubscriptionId,
        /// How long the present secret goes on signing; 0 ends all earlier ones [default: 86400]
        #[arg(long, value_name = "SECONDS")]
        grace_seconds: Option<u64>,
    },
    /// Send it one test event, and fail unless the receiver takes it
    #[command(after_help = examples!("subscriptions test ID"))]
    Test { id: SubscriptionId },
    /// List its attempts with the receiver's answers, newest first
    #[command(after_help = examples!("subscriptions attempts ID --failed"))]
    Attempts {
        id: SubscriptionId,
        /// Only failed attempts
        #[arg(long)]
        failed: bool,
        #[command(flatten)]
        extent: Extent,
    },
    /// List its waiting deliveries, next first
    #[command(after_help = examples!("subscriptions pending ID"))]
    Pending {
        id: SubscriptionId,
        #[command(flatten)]
        extent: Extent,
    },
    /// Send a period's events again, delivered or not
    #[command(mut_arg("since", |since| since.required(true)), after_help = examples!("subscriptions replay ID --since 2h"))]
    Replay {
        id: SubscriptionId,
        #[command(flatten)]
        period: Period,
    },
    /// Lease events of a pull subscription
    #[command(after_help = examples!("subscriptions pull ID --max 10 --wait-ms 5000 --json"))]
    Pull {
        id: SubscriptionId,
        /// The most events to take [default: 100]
        #[arg(long, value_name = "COUNT")]
        max: Option<u32>,
        /// How long to wait for the first [default: 0]
        #[arg(long, value_name = "MS")]
        wait_ms: Option<u64>,
        /// How long there is to answer for each [default: 30000]
        #[arg(long, value_name = "MS")]
        lease_ms: Option<u64>,
    },
    /// Print a stream subscription's Server-Sent Events, without acknowledging them
    #[command(after_help = examples!("subscriptions stream ID"))]
    Stream {
        id: SubscriptionId,
        /// How long there is to answer for each [default: 30000]
        #[arg(long, value_name = "MS")]
        lease_ms: Option<u64>,
    },
    /// Confirm leased events
    #[command(after_help = examples!("subscriptions ack ID RECEIPT"))]
    Ack {
        id: SubscriptionId,
        #[arg(required = true)]
        receipts: Vec<String>,
    },
    /// Give leased events back, as failed attempts
    #[command(after_help = examples!("subscriptions nack ID RECEIPT"))]
    Nack {
        id: SubscriptionId,
        #[arg(required = true)]
        receipts: Vec<String>,
    },
}

/// The path of one of a subscription's routes.
fn at(id: SubscriptionId, route: &str) -> String {
    format!("~/subscriptions/{id}{route}")
}

pub(super) fn run(action: Action, remote: &Remote) -> Outcome {
    remote.run(match action {
        Action::List { status, extent } => {
            Request::list("~/subscriptions", COLUMNS, extent).query("status", status)
        }
        Action::Create { mode, options } => return show_secret(create(mode, options)?, remote),
        Action::Get { id } => Request::get(at(id, "")),
        Action::Update { id, options } => {
            Request::new(Method::PATCH, at(id, "")).body(options.body()?.to_string())
        }
        Action::Delete { id, purge: true } => {
            Request::delete(at(id, "?purge=true"), "Erased the subscription.")
        }
        Action::Delete { id, purge: false } => {
            Request::delete(at(id, ""), "Deleted the subscription.")
                .hint("`hookloft subscriptions restore` can bring it back.")
        }
        Action::Restore { id } => Request::post(at(id, "/restore")),
        Action::Pause { id } => Request::post(at(id, "/pause")),
        Action::Resume { id } => Request::post(at(id, "/resume")),
        Action::RotateSecret { id, grace_seconds } => {
            let rotation = Request::post(at(id, "/rotate-secret"));
            return show_secret(rotation.fields(json!({ "grace_seconds": grace_seconds })), remote);
        }
        Action::Test { id } => return test(id, remote),
        Action::Attempts { id, failed, extent } => {
            Request::list(at(id, "/attempts"), ATTEMPTS, extent)
                .query("failed", failed.then_some(true))
        }
        Action::Pending { id, extent } => Request::list(at(id, "/pending"), PENDING, extent),
        Action::Replay { id, period } => Request::post(at(id, "/replay"))
            .fields(json!({ "since": period.since, "until": period.until }))
            .done("Started the replay.")
            .hint(IN_BACKGROUND),
        Action::Pull { id, max, wait_ms, lease_ms } => Request::post(at(id, "/pull"))
            .fields(json!({ "max": max, "wait_ms": wait_ms, "lease_ms": lease_ms }))
            .items(LEASED),
        Action::Stream { id, lease_ms } => {
            Request::get(at(id, "/stream")).query("lease_ms", lease_ms).text()
        }
        Action::Ack { id, receipts } => {
            Request::post(at(id, "/ack")).fields(json!({ "receipts": receipts }))
        }
        Action::Nack { id, receipts } => {
            Request::post(at(id, "/nack")).fields(json!({ "receipts": receipts }))
        }
    })
}

fn create(mode: Option<Mode>, options: Options) -> Outcome<Request> {
    let mut body = options.body()?;
    if mode.is_some() || body["delivery"]["mode"].is_null() {
        put(&mut body, &["delivery", "mode"], json!(mode.unwrap_or(Mode::Webhook)));
    }
    let is_webhook = body["delivery"]["mode"] == json!(Mode::Webhook);
    if is_webhook && body["delivery"]["url"].is_null() {
        return Err(
            "say where its webhooks go with --to URL, or choose --mode pull or stream".into()
        );
    }
    Ok(Request::post("~/subscriptions").body(body.to_string()))
}

/// Runs a request whose answer may hold a secret. With Ed25519 it has only a public key.
fn show_secret(request: Request, remote: &Remote) -> Outcome {
    let answer: Value = serde_json::from_slice(&remote.ask(request)?)?;
    if answer["signing_secret"].is_string() && !remote.json {
        note("Keep the signing_secret now: it is never shown again.");
    }
    Ok(())
}

fn test(id: SubscriptionId, remote: &Remote) -> Outcome {
    let attempt: Attempt = serde_json::from_slice(&remote.ask(Request::post(at(id, "/test")))?)?;
    attempt.error.map_or(Ok(()), |failure| Err(format!("the test failed: {failure}").into()))
}
