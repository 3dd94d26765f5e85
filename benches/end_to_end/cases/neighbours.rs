//! What other subscriptions cost: idle ones, hanging ones and failing ones.

use std::time::Duration;

use serde_json::{Value, json};

use super::Case;
use crate::Result;
use crate::options::Options;
use crate::rig::api::{Api, SUBSCRIPTIONS_PER_WORKSPACE, Tenants, at_once, items, webhook};
use crate::rig::ledger::{Ledger, Tally};
use crate::rig::load::{Target, Traffic};
use crate::rig::millis;
use crate::rig::receiver::{Manner, Receiver};
use crate::rig::server::Server;

/// Events for each troubled subscription before the timing: enough to fill `max_in_flight`.
const OPENING_EVENTS: usize = 100;
/// Lets the work of a start end before idleness is measured.
const SETTLING: Duration = Duration::from_secs(2);

pub fn cases() -> Vec<Case> {
    let beside = |name, about, manner| {
        Case::new(name, about, async move |options: &Options| trouble(options, manner).await)
            .repeated()
    };
    vec![
        Case::new("idle", "100,000 idle subscriptions: memory, CPU and time to ready", idle),
        beside("hanging", "a healthy subscription's latency beside 1,000 that hang", Manner::Hang),
        beside("failing", "the same beside 1,000 that answer 500", Manner::Fail),
    ]
}

/// About `count` subscriptions in full workspaces. `make` is given each one's place in its workspace.
async fn crowd(api: &Api, count: usize, make: impl Fn(usize) -> Value) -> Result<Tenants> {
    let subscriptions = Vec::from_iter((0..count.min(SUBSCRIPTIONS_PER_WORKSPACE)).map(make));
    api.tenants("crowd", count / subscriptions.len(), &subscriptions).await
}

async fn idle(options: &Options) -> Result<Value> {
    let ledger = Ledger::new(1);
    let receiver = Receiver::start(Manner::Accept, &[&ledger])?;
    let mut server = Server::start(options, &[])?;
    let make = |place| webhook(&receiver.url(0), json!({ "types": [format!("kind{place}.*")] }));
    let crowd = crowd(&server.api, options.scaled(100_000), make).await?;
    let creating_peak_mib = server.process().peak_mib()?;
    server.kill();
    let ready = server.start_again().await?;
    tokio::time::sleep(SETTLING).await;
    let peak_mib = server.process().peak_mib()?;
    let meter = server.process().meter()?;
    tokio::time::sleep(options.duration()).await;
    let (cpu, resident_mib) = (meter.cpu()?, server.process().resident_mib()?);

    let api = &server.api;
    let count = async |at| Ok(items(&api.get(&format!("{at}/subscriptions")).await?).len());
    let found: usize = at_once(crowd.target.workspaces.iter().map(count)).await?.iter().sum();
    ensure!(found == crowd.subscriptions.len(), "{found} subscriptions came back after the kill");
    let waking = Traffic { event_type: "kind0.wake", ..Traffic::TRICKLE };
    api.target(&crowd.target.workspaces).publish(200, waking, &ledger).await?;
    server.finish(&ledger).await?;
    Ok(json!({
        "subscriptions": found,
        "creating_peak_mib": creating_peak_mib,
        "ready_ms": millis(ready),
        "peak_mib": peak_mib,
        "resident_mib": resident_mib,
        "cpu_percent": 100.0 * cpu.div_duration_f64(options.duration()),
        "waking": ledger.audit()?,
    }))
}

async fn trouble(options: &Options, manner: Manner) -> Result<Value> {
    let (before, during, troubled) = (Ledger::new(1), Ledger::new(1), Ledger::new(1));
    let healthy = Receiver::start(Manner::Accept, &[&before, &during])?;
    let unwell = Receiver::start(manner, &[&troubled])?;
    let server = Server::start(options, &[])?;
    let api = &server.api;
    let target = api.tenants("healthy", 1, &[webhook(&healthy.url(0), json!({}))]).await?.target;
    let alone = trickle(options, &target, &before).await?;

    let crowd = crowd(api, options.scaled(1000), |_| webhook(&unwell.url(0), json!({}))).await?;
    let workspaces = &crowd.target.workspaces;
    for workspace in workspaces.chunks(1) {
        api.target(workspace).publish(OPENING_EVENTS, Traffic::BULK, &troubled).await?;
    }
    // Each troubled subscription goes on getting about one event a second.
    let rate = Some(workspaces.len() as f64);
    let load = crowd.target.start(Traffic { rate, connections: 1, ..Traffic::SINGLE }, &troubled);
    let load = load.await?;
    let beside = trickle(options, &target, &during).await?;
    let open_files = server.process().open_files()?;
    load.stop().await?;

    ensure!(unwell.requests() > 0, "the troubled subscriptions were never tried");
    let owed = troubled.issued() * crowd.subscriptions.len() / workspaces.len();
    api.reach("delivered", alone.delivered + beside.delivered).await?;
    let stats = api.get("/stats").await?;
    let held: u64 = ["pending", "dead"].iter().filter_map(|name| stats[name].as_u64()).sum();
    ensure!(held == owed as u64, "{held} of {owed} troubled deliveries are pending or dead");
    Ok(json!({
        "p99_ratio": beside.p99_ms / alone.p99_ms,
        "alone": alone,
        "beside": beside,
        "neighbours": crowd.subscriptions.len(),
        "their_attempts": unwell.requests(),
        "open_files": open_files,
        "peak_mib": server.process().peak_mib()?,
    }))
}

/// Times a light load from publish to arrival.
pub async fn trickle(options: &Options, target: &Target, ledger: &Ledger) -> Result<Tally> {
    target.publish_for(options.duration(), Traffic::TRICKLE, ledger).await?;
    ledger.drained().await?;
    ledger.audit()
}
