//! Ten million pending deliveries: holding them, starting with them, and draining them from disk.

use serde_json::{Value, json};

use super::Case;
use super::workloads::{FANOUT, SINGLE, Workload};
use crate::Result;
use crate::options::Options;
use crate::rig::ledger::Ledger;
use crate::rig::load::Traffic;
use crate::rig::receiver::{Manner, Receiver};
use crate::rig::server::Server;
use crate::rig::{disk, millis};

const DELIVERIES: usize = 10_000_000;

pub fn cases() -> Vec<Case> {
    let case = |name, about, workload| {
        Case::new(name, about, async move |options: &Options| run(options, workload).await)
    };
    vec![
        case("backlog", "ten million 1 KiB events wait, then drain cold (11 GiB of disk)", SINGLE),
        case("backlog-fanout", "the same with a million events and ten subscriptions", FANOUT),
    ]
}

async fn run(options: &Options, workload: Workload) -> Result<Value> {
    ensure!(options.database_url.is_none(), "only the embedded store's files can be evicted");
    let live = workload.on_hookloft(options).await?;
    let ledger = Ledger::new(workload.fanout);
    let receiver = Receiver::start(Manner::Accept, &[&ledger])?;
    let mut server = Server::start(options, &[])?;
    let tenant = server.api.tenants("w", 1, &workload.subscriptions(&receiver)).await?;
    server.api.tell_all(&tenant.subscriptions, "pause").await?;
    let events = options.scaled(DELIVERIES / usize::from(workload.fanout));
    tenant.target.publish(events, Traffic::BULK, &ledger).await?;
    let filling_peak_mib = server.process().peak_mib()?;

    server.kill();
    let ready_warm = server.start_again().await?;
    let starting_peak_mib = server.process().peak_mib()?;
    server.kill();
    disk::evict(&server.data_dir())?;
    let ready_cold = server.start_again().await?;
    let pending = ledger.outstanding();
    server.api.reach("pending", pending).await?;

    let meter = server.process().meter()?;
    ledger.restart_clock();
    server.api.tell_all(&tenant.subscriptions, "resume").await?;
    server.finish(&ledger).await?;
    let drain = meter.figures(&ledger)?;
    Ok(json!({
        "pending": pending,
        "disk_mib": disk::size_mib(&server.data_dir())?,
        "filling_peak_mib": filling_peak_mib,
        "starting_peak_mib": starting_peak_mib,
        "ready_after_kill_ms": millis(ready_warm),
        "ready_cold_ms": millis(ready_cold),
        "drain": {
            "per_s": drain.tally.per_s,
            "cpu_us": drain.cpu_us,
            "peak_mib": drain.peak_mib,
            // Near `disk_mib` if the cache really was cold.
            "disk_read_mib": server.process().disk_read_mib()?,
        },
        "ratio": drain.tally.per_s / live.tally.per_s,
        "live": live,
    }))
}
