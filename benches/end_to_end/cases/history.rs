//! Whether reading one of a thousand workspaces slows down as the whole store grows a thousandfold.

use std::collections::BTreeMap;
use std::time::Instant;

use serde::Serialize;
use serde_json::{Value, json};

use super::Case;
use crate::Result;
use crate::options::Options;
use crate::report::median;
use crate::rig::api::{Api, items, no_retries, text, webhook, without_circuit};
use crate::rig::ledger::{Ledger, UNORDERED};
use crate::rig::load::{Body, Traffic};
use crate::rig::receiver::{Manner, Receiver};
use crate::rig::server::Server;
use crate::rig::{disk, millis, stamp};

const WORKSPACES: usize = 1000;
/// The history is filled in this many rounds, and one event of each is fetched later, once.
const ROUNDS: usize = 100;
const PAGE: usize = 50;
const SMALL: Traffic = Traffic { size: 100, connections: 16, ..Traffic::BATCHES };

/// What is timed: a name, a path, and what the answer must hold. [`Sample::path`] fills in the words
/// in braces.
const READS: &[(&str, &str, Holds)] = &[
    ("event", "{workspace}/events/{event}", Holds::Text("order.paid")),
    ("event_attempts", "{workspace}/events/{event}/attempts", Holds::Items(1)),
    ("events", "{workspace}/events", Holds::Items(PAGE)),
    ("rare_type", "{workspace}/events?type=rare.find", Holds::Lacks("order.paid")),
    ("attempts", "{delivering}/attempts", Holds::Items(PAGE)),
    ("failed_attempts", "{failing}/attempts?failed=true", Holds::Items(PAGE)),
    ("no_failed_attempts", "{delivering}/attempts?failed=true", Holds::Items(0)),
    ("pending", "{paused}/pending", Holds::Items(PAGE)),
    ("dead", "{workspace}/dead", Holds::Items(PAGE)),
    ("subscriptions", "{workspace}/subscriptions", Holds::Items(3)),
    ("keys", "{workspace}/keys", Holds::Items(1)),
    ("workspaces", "/v1/workspaces", Holds::Text("w-0")),
    ("workspace_stats", "{workspace}/stats", Holds::Text("published")),
    ("stats", "/stats", Holds::Text("published")),
    ("console_overview", "/console{workspace}", Holds::Text("</html>")),
    ("console_subscriptions", "/console{workspace}/subscriptions", Holds::Text("sub_")),
    ("console_delivering", "/console{delivering}", Holds::Text("evt_")),
    ("console_paused", "/console{paused}", Holds::Text("Waiting")),
    ("console_failing", "/console{failing}", Holds::Text("evt_")),
    ("console_editor", "/console{delivering}/edit", Holds::Text("order.*")),
    ("console_events", "/console{workspace}/events", Holds::Text("evt_")),
    ("console_rare_type", "/console{workspace}/events?q=rare.find", Holds::Lacks("doomed")),
    ("console_event", "/console{workspace}/events/{event}", Holds::Text("order.paid")),
    ("console_dead", "/console{workspace}/dead", Holds::Text("doomed")),
    ("console_keys", "/console{workspace}/keys", Holds::Text("shop")),
    ("console_workspaces", "/console{workspace}/workspaces", Holds::Text("w-0")),
];

#[derive(Debug)]
enum Holds {
    Items(usize),
    Text(&'static str),
    Lacks(&'static str),
}

pub fn cases() -> Vec<Case> {
    vec![Case::new("history", "reads with ten million events stored, beside ten thousand", run)]
}

type Medians = BTreeMap<&'static str, f64>;

#[derive(Serialize)]
struct Readings {
    events: usize,
    disk_mib: f64,
    filling_peak_mib: f64,
    reading_peak_mib: f64,
    cached_ms: Medians,
    cold_ms: Medians,
}

/// What the system's page cache holds of the store. Left alone, it would hold all of the small
/// store and whatever part of the large one it pleased.
#[derive(Clone, Copy, PartialEq)]
enum Cache {
    Everything,
    Nothing,
}

async fn run(options: &Options) -> Result<Value> {
    let small = measure(options, options.scaled(10_000)).await?;
    let large = measure(options, options.scaled(10_000_000)).await?;
    let ratios = |large: &Medians, small: &Medians| -> Medians {
        large.iter().map(|(name, ms)| (*name, ms / small[name])).collect()
    };
    Ok(json!({
        "cached_ratios": ratios(&large.cached_ms, &small.cached_ms),
        "cold_ratios": ratios(&large.cold_ms, &small.cold_ms),
        "small": small,
        "large": large,
    }))
}

async fn measure(options: &Options, events: usize) -> Result<Readings> {
    let server = Server::start(options, &[])?;
    let sample = fill(&server.api, options.scaled(WORKSPACES), events).await?;
    server.process().at_rest().await?;
    let filling_peak_mib = server.process().peak_mib()?;
    server.process().meter()?;
    let cached_ms = time_reads(&server, &sample, Cache::Everything).await?;
    let cold_ms = time_reads(&server, &sample, Cache::Nothing).await?;
    ensure!(count_rare(&server.api, &sample).await? == 1, "the search missed the rare event");
    Ok(Readings {
        events: server.api.stat("published").await?,
        disk_mib: disk::size_mib(&server.data_dir())?,
        filling_peak_mib,
        reading_peak_mib: server.process().peak_mib()?,
        cached_ms,
        cold_ms,
    })
}

async fn time_reads(server: &Server, sample: &Sample, cache: Cache) -> Result<Medians> {
    let (console, mut medians) = (server.console(), Medians::new());
    if cache == Cache::Everything {
        disk::preload(&server.data_dir())?;
    }
    for (name, template, holds) in READS {
        let client = if template.starts_with("/console") { &console } else { &server.api };
        let mut times = Vec::new();
        // Each pass has events of its own, which the server's caches have not met.
        for event in sample.events.iter().skip(cache as usize).step_by(2) {
            if cache == Cache::Nothing {
                disk::evict(&server.data_dir())?;
            }
            let (path, began) = (sample.path(template, event), Instant::now());
            let answer = client.call("GET", &path, b"").await?;
            times.push(millis(began.elapsed()));
            ensure!(holds.is_true_of(&answer)?, "the answer to {path} does not hold {holds:?}");
        }
        medians.insert(*name, median(times));
    }
    Ok(medians)
}

/// Follows the search to its end.
async fn count_rare(api: &Api, sample: &Sample) -> Result<usize> {
    let search = format!("{}/events?type=rare.find", sample.workspace);
    let (mut path, mut found) = (search.clone(), 0);
    loop {
        let page = api.get(&path).await?;
        found += items(&page).len();
        let Some(cursor) = page["next_cursor"].as_str() else { return Ok(found) };
        path = format!("{search}&cursor={cursor}");
    }
}

impl Holds {
    fn is_true_of(&self, answer: &[u8]) -> Result<bool> {
        Ok(match self {
            Self::Items(count) => items(&serde_json::from_slice(answer)?).len() == *count,
            Self::Text(text) => str::from_utf8(answer)?.contains(text),
            Self::Lacks(text) => !str::from_utf8(answer)?.contains(text),
        })
    }
}

/// The workspace that is read, its subscriptions, and events from all through its history.
struct Sample {
    workspace: String,
    delivering: String,
    paused: String,
    failing: String,
    events: Vec<String>,
}

impl Sample {
    fn path(&self, template: &str, event: &str) -> String {
        template
            .replace("{workspace}", &self.workspace)
            .replace("{delivering}", &self.delivering)
            .replace("{paused}", &self.paused)
            .replace("{failing}", &self.failing)
            .replace("{event}", event)
            .replace("/console/v1/workspaces/", "/console/w/")
    }
}

/// Of every hundred events, 98 are delivered, one waits and one dies.
async fn fill(api: &Api, workspaces: usize, events: usize) -> Result<Sample> {
    let (delivered, held, doomed) = (Ledger::new(1), Ledger::new(1), Ledger::new(1));
    let healthy = Receiver::start(Manner::Accept, &[&delivered])?;
    let broken = Receiver::start(Manner::Fail, &[&doomed])?;
    let mut failing = without_circuit(webhook(&broken.url(0), no_retries()));
    failing["types"] = json!(["doomed"]);
    let paused = webhook(&healthy.url(0), json!({ "types": ["held"] }));
    let subscriptions = [webhook(&healthy.url(0), json!({})), paused, failing];
    let tenants = api.tenants("w", workspaces, &subscriptions).await?;
    api.tell_all(&tenants.subscriptions[workspaces..2 * workspaces], "pause").await?;
    let [delivering, paused, failing] =
        [0, 1, 2].map(|kind| tenants.subscriptions[kind * workspaces].clone());
    let workspace = tenants.target.workspaces[0].clone();
    let key = json!({ "application": "shop", "permissions": ["events:read"] });
    api.post(&format!("{workspace}/keys"), &key).await?;

    // The one event of the rare type is the oldest, so a search finds nothing to stop at.
    let publish = format!("{workspace}/events");
    api.post(&publish, &json!({ "type": "rare.find", "data": null })).await?;
    let mut sample = Sample { workspace, delivering, paused, failing, events: Vec::new() };
    let kinds = [("held", 1, &held), ("doomed", 1, &doomed), (SMALL.event_type, 98, &delivered)];
    for _ in 0..ROUNDS {
        for (event_type, percent, ledger) in kinds {
            let count = events * percent / 100 / ROUNDS;
            let batch = (count / workspaces).clamp(1, SMALL.batch);
            tenants.target.publish(count, Traffic { event_type, batch, ..SMALL }, ledger).await?;
            // One more of each kind keeps the sample's pages full in the small history too.
            let mut body = Body::new(Traffic { event_type, batch: 1, ..SMALL }, 1);
            body.fill(|| ledger.issue(UNORDERED, stamp::now()));
            let answer = serde_json::from_slice(&api.call("POST", &publish, &body.bytes).await?)?;
            if event_type == SMALL.event_type {
                sample.events.push(text(&answer, "event_id")?);
            }
        }
    }
    delivered.drained().await?;
    api.reach("dead", doomed.issued()).await?;
    api.reach("pending", held.issued()).await?;
    delivered.audit()?;
    Ok(sample)
}
