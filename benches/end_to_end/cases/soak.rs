//! A long, moderate load on good and bad receivers, in which nothing may grow and nothing be lost.

use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};

use super::Case;
use crate::Result;
use crate::options::Options;
use crate::report::{joined, median};
use crate::rig::api::{Api, items, webhook};
use crate::rig::ledger::Ledger;
use crate::rig::load::{Load, Traffic};
use crate::rig::receiver::{Manner, Receiver};
use crate::rig::server::Server;
use crate::rig::stamp::Stamp;
use crate::rig::{PATIENCE, count_down, disk};

const EVENTS_PER_SECOND: usize = 2000;
/// The run is this many retention periods long, so that its second half is a steady state.
const PERIODS: u32 = 20;
const TICKS_PER_PERIOD: u32 = 12;
const SHORTEST_PERIOD: Duration = Duration::from_secs(3);

/// What is sampled, and the rise that is put down to noise on top of [`TOLERANCE`].
const GAUGES: [(&str, f64); 3] = [("memory_mib", 2.0), ("open_files", 16.0), ("disk_mib", 16.0)];
const TOLERANCE: f64 = 0.05;

pub fn cases() -> Vec<Case> {
    vec![Case::new("soak", "20 minutes of healthy, flapping and hanging receivers", run)]
}

/// A workspace with one subscription, its receiver, and its share of the load.
struct Party {
    name: &'static str,
    workspace: String,
    ledger: Ledger,
    receiver: Receiver,
}

async fn run(options: &Options) -> Result<Value> {
    let duration = options.duration_or(1200.0);
    let period = (duration / PERIODS).max(SHORTEST_PERIOD);
    let tick = period / TICKS_PER_PERIOD;
    let retentions = ["history_retention", "dead_retention", "pending_ttl"];
    let settings = retentions.map(|name| (name, format!("{}ms", period.as_millis())));
    let server = Server::start(options, &settings)?;
    let api = &server.api;
    let quick = json!({
        "retry": { "initial_ms": tick.as_millis() / 4, "max_retries": 2 },
        "circuit": { "cooldown_ms": tick.as_millis() / 4, "max_cooldown_ms": tick.as_millis() },
    });
    let impatient =
        joined(json!({ "delivery": { "timeout_ms": tick.as_millis() } }), quick.clone());
    let rate = options.scaled(EVENTS_PER_SECOND) as f64;
    let (healthy, first) =
        Party::join(api, "healthy", Manner::Accept, json!({}), rate * 0.7).await?;
    let (flapping, second) =
        Party::join(api, "flapping", Manner::Accept, quick, rate * 0.28).await?;
    let (hanging, third) =
        Party::join(api, "hanging", Manner::Hang, impatient, rate * 0.02).await?;
    let (parties, mut loads) = ([&healthy, &flapping, &hanging], [first, second, third]);

    let (began, mut samples) = (Instant::now(), Vec::new());
    while began.elapsed() < duration {
        tokio::time::sleep(tick).await;
        loads.iter_mut().try_for_each(Load::check)?;
        flapping.receiver.behave(if samples.len() % 6 < 2 { Manner::Fail } else { Manner::Accept });
        let process = server.process();
        let disk_mib = disk::size_mib(&server.data_dir())?;
        let sample @ [memory_mib, files, _] =
            [process.resident_mib()?, process.open_files()? as f64, disk_mib];
        samples.push(sample);
        if samples.len().is_multiple_of(TICKS_PER_PERIOD as usize) {
            let seconds = began.elapsed().as_secs();
            eprintln!("{seconds} s: {memory_mib:.0} MiB, {files} files, {disk_mib:.0} MiB of disk");
        }
        collect_dead(api, &parties).await?;
    }
    for load in loads {
        load.stop().await?;
    }
    flapping.receiver.behave(Manner::Accept);
    count_down("events that are neither delivered nor dead", period + PATIENCE, async || {
        tokio::time::sleep(tick).await;
        collect_dead(api, &parties).await?;
        Ok(parties.iter().map(|party| party.ledger.outstanding()).sum())
    })
    .await?;
    api.reach("pending", 0).await?;

    let mut line = trends(&samples)?;
    for Party { name, ledger, receiver, .. } in parties {
        let more = json!({ "dead": ledger.dead(), "attempts": receiver.requests() });
        line.insert((*name).into(), joined(serde_json::to_value(ledger.audit()?)?, more));
    }
    ensure!(healthy.ledger.dead() == 0, "deliveries to the healthy receiver died");
    Ok(joined(line.into(), json!({ "peak_mib": server.process().peak_mib()? })))
}

impl Party {
    async fn join(
        api: &Api,
        name: &'static str,
        manner: Manner,
        policy: Value,
        rate: f64,
    ) -> Result<(Self, Load)> {
        let ledger = Ledger::new(1);
        let receiver = Receiver::start(manner, &[&ledger])?;
        let target = api.tenants(name, 1, &[webhook(&receiver.url(0), policy)]).await?.target;
        // Few enough that none is idle for long, and so closed.
        let connections = (rate / 20.0).clamp(1.0, 32.0) as u16;
        let traffic = Traffic { rate: Some(rate), connections, ..Traffic::SINGLE };
        let load = target.start(traffic, &ledger).await?;
        Ok((Self { name, workspace: target.workspaces[0].clone(), ledger, receiver }, load))
    }
}

/// Enters every dead letter in its ledger, before retention removes it.
async fn collect_dead(api: &Api, parties: &[&Party]) -> Result {
    for Party { workspace, ledger, .. } in parties {
        let mut cursor = Some(String::new());
        while let Some(from) = cursor {
            let page = api.get(&format!("{workspace}/dead?limit=200{from}")).await?;
            for letter in items(&page) {
                let payload = json!({ "stamp": letter["event"]["data"]["stamp"] }).to_string();
                let stamp = Stamp::find(payload.as_bytes()).filter(|stamp| ledger.owns(*stamp));
                ledger.bury(stamp.ok_or("a dead letter holds an event that was never sent")?);
            }
            cursor = page["next_cursor"].as_str().map(|next| format!("&cursor={next}"));
        }
    }
    Ok(())
}

/// Fails if a gauge's median is higher in the run's last quarter than in the quarter before.
fn trends(samples: &[[f64; GAUGES.len()]]) -> Result<Map<String, Value>> {
    ensure!(samples.len() >= 4, "the run is too short to show a trend");
    let (third, fourth) = samples[samples.len() / 2..].split_at(samples.len() / 4);
    let (mut levels, mut rising) = (Map::new(), Vec::new());
    for (index, (name, noise)) in GAUGES.into_iter().enumerate() {
        let [earlier, later] = [third, fourth].map(|part| median(part.iter().map(|it| it[index])));
        levels.insert(name.into(), json!({ "third_quarter": earlier, "last_quarter": later }));
        if later > earlier * (1.0 + TOLERANCE) + noise {
            rising.push(format!("{name} rose from {earlier:.0} to {later:.0}"));
        }
    }
    ensure!(rising.is_empty(), "in the second half, {}", rising.join(", and "));
    Ok(levels)
}
