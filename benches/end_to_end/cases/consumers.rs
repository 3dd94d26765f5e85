//! Handlers, pulls and streams, each beside the relay's `single` rate.
//!
//! In the library cases, CPU and memory are this whole process's: publishers and ledger too.

use std::sync::Arc;
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use hookloft::{Bus, NewEvent, PullOptions, SubscriptionId, SubscriptionOptions, Workspace};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::task::JoinSet;

use super::Case;
use super::workloads::SINGLE;
use crate::Result;
use crate::options::Options;
use crate::report::Figures;
use crate::rig::api::Api;
use crate::rig::ledger::{Ledger, UNORDERED};
use crate::rig::load::Traffic;
use crate::rig::process::Process;
use crate::rig::server::{Database, Server};
use crate::rig::stamp::{self, Stamp};
use crate::rig::{PATIENCE, count_down};

/// Competing consumers, so that one can pull while another's ack is synced.
const CONSUMERS: usize = 4;
const PULL: PullOptions = PullOptions { max: 100, wait_ms: 1000, lease_ms: 30_000 };

#[derive(Clone, Copy)]
enum Consumer {
    Handler,
    LibraryPull,
    HttpPull,
    HttpStream,
}

pub fn cases() -> Vec<Case> {
    let case = |name, about, consumer| {
        let run = async move |options: &Options| {
            let ours = match consumer {
                Consumer::Handler | Consumer::LibraryPull => in_process(options, consumer).await?,
                Consumer::HttpPull | Consumer::HttpStream => over_http(options, consumer).await?,
            };
            SINGLE.beside_relay(options, &ours).await
        };
        Case::new(name, about, run).repeated()
    };
    vec![
        case("handler", "the library: 256 publishers, to a handler", Consumer::Handler),
        case("library-pull", "the same, pulled and acked in hundreds", Consumer::LibraryPull),
        case("pull", "over HTTP: published, pulled and acked in hundreds", Consumer::HttpPull),
        case(
            "stream",
            "over HTTP: published in hundreds, streamed and acked",
            Consumer::HttpStream,
        ),
    ]
}

/// Runs `work`, unless one of the consumers fails first.
async fn while_consuming(
    mut consumers: JoinSet<Result>,
    work: impl Future<Output = Result>,
) -> Result {
    tokio::select! {
        result = work => result,
        Some(ended) = consumers.join_next() => ended?.and(Err("a consumer ended".into())),
    }
}

async fn in_process(options: &Options, consumer: Consumer) -> Result<Figures> {
    let database = options.database_url.as_ref().map(Database::create).transpose()?;
    let mut builder = Bus::builder().temporary();
    if let Some(database) = &database {
        let master_key = BASE64_STANDARD.encode(rand::random::<[u8; 32]>());
        builder = builder.database_url(database.url().as_str()).master_key(&master_key);
    }
    let (bus, ledger, mut consumers) = (builder.open().await?, Ledger::new(1), JoinSet::new());
    let workspace = bus.workspace("default");
    if let Consumer::Handler = consumer {
        let ledger = ledger.clone();
        let handler = move |event: hookloft::Event| {
            ledger.arrive(Stamp::find(event.raw_data()), 0);
            async { Ok(()) }
        };
        bus.on("benchmark", ["order.*"], handler).await?;
    } else {
        let id = workspace.subscribe(SubscriptionOptions::pull(["order.*"])).await?.subscription_id;
        consumers
            .extend((0..CONSUMERS).map(|_| pull_library(workspace.clone(), id, ledger.clone())));
    }
    let meter = Process(std::process::id()).meter()?;
    let end = Instant::now() + options.duration();
    let publishers =
        (0..Traffic::SINGLE.connections).map(|_| publish(bus.clone(), end, ledger.clone()));
    let publishers: JoinSet<_> = publishers.collect();
    while_consuming(consumers, async {
        publishers.join_all().await.into_iter().collect::<Result>()?;
        ledger.drained().await?;
        count_down("outcomes", PATIENCE, async || Ok(workspace.stats().await?.pending as usize))
            .await
    })
    .await?;
    let figures = meter.figures(&ledger);
    bus.shutdown().await?;
    figures
}

async fn publish(bus: Bus, end: Instant, ledger: Ledger) -> Result {
    let Traffic { event_type, size, .. } = Traffic::SINGLE;
    let mut payload = Stamp::blank_payload(size).into_bytes();
    while Instant::now() < end {
        ledger.issue(UNORDERED, stamp::now()).write(&mut payload[Stamp::OFFSET..]);
        bus.publish_event(NewEvent::raw(event_type, &payload)).await?;
    }
    Ok(())
}

async fn pull_library(workspace: Workspace, id: SubscriptionId, ledger: Ledger) -> Result {
    loop {
        let items = workspace.pull(id, PULL).await?;
        items.iter().for_each(|item| ledger.arrive(Stamp::find(item.event.raw_data()), 0));
        let acked = workspace.ack(id, items.iter().map(|item| item.receipt).collect()).await?;
        ensure!(acked == items.len(), "{acked} of {} receipts were taken", items.len());
    }
}

async fn over_http(options: &Options, consumer: Consumer) -> Result<Figures> {
    let (server, ledger) = (Server::start(options, &[])?, Ledger::new(1));
    let mode = if let Consumer::HttpPull = consumer { "pull" } else { "stream" };
    let subscription = json!({ "types": ["order.*"], "delivery": { "mode": mode } });
    let tenant = server.api.tenants("w", 1, &[subscription]).await?;
    let remote = Arc::new(Remote {
        api: Api::new(tenant.target.port, &tenant.target.key),
        subscription: tenant.subscriptions[0].clone(),
        ledger: ledger.clone(),
    });
    let consumers = match consumer {
        Consumer::HttpPull => (0..CONSUMERS).map(|_| remote.clone().pull()).collect(),
        _ => JoinSet::from_iter([remote.stream()]),
    };
    let meter = server.process().meter()?;
    while_consuming(consumers, async {
        tenant.target.publish_for(options.duration(), Traffic::BATCHES, &ledger).await?;
        server.finish(&ledger).await
    })
    .await?;
    meter.figures(&ledger)
}

/// A consumer at the far end of the HTTP API.
struct Remote {
    api: Api,
    subscription: String,
    ledger: Ledger,
}

#[derive(Deserialize)]
struct Item<'a> {
    receipt: &'a str,
    #[serde(borrow)]
    event: &'a RawValue,
}

#[derive(Deserialize)]
struct Pulled<'a> {
    #[serde(borrow)]
    data: Vec<Item<'a>>,
}

impl Remote {
    async fn pull(self: Arc<Self>) -> Result {
        let path = format!("{}/pull", self.subscription);
        let wanted = json!({ "max": PULL.max, "wait_ms": PULL.wait_ms }).to_string();
        loop {
            let answer = self.api.call("POST", &path, wanted.as_bytes()).await?;
            self.take(serde_json::from_slice::<Pulled>(&answer)?.data).await?;
        }
    }

    async fn stream(self: Arc<Self>) -> Result {
        let mut wire = self.api.open_stream(&format!("{}/stream", self.subscription)).await?;
        let mut text = String::new();
        loop {
            // The payloads are ASCII with no line break, so each item is one line.
            text += str::from_utf8(wire.chunk().await?)?;
            let whole = text.rfind('\n').map_or(0, |last| last + 1);
            let items = text[..whole].lines().filter_map(|line| line.strip_prefix("data:"));
            self.take(items.map(serde_json::from_str).collect::<serde_json::Result<_>>()?).await?;
            text.drain(..whole);
        }
    }

    async fn take(&self, items: Vec<Item<'_>>) -> Result {
        if items.is_empty() {
            return Ok(());
        }
        for item in &items {
            self.ledger.arrive(Stamp::find(item.event.get().as_bytes()), 0);
        }
        let receipts = json!({ "receipts": Vec::from_iter(items.iter().map(|item| item.receipt)) });
        let answer = self.api.post(&format!("{}/ack", self.subscription), &receipts).await?;
        ensure!(answer["acked"] == items.len(), "{} receipts got the answer {answer}", items.len());
        Ok(())
    }
}
