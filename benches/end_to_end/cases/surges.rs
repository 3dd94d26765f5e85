//! A million deliveries that become due at once, and what live events see meanwhile.

use std::time::Duration;

use serde_json::{Value, json};

use super::Case;
use super::neighbours::trickle;
use crate::Result;
use crate::options::Options;
use crate::rig::api::{no_retries, webhook, without_circuit};
use crate::rig::ledger::Ledger;
use crate::rig::load::Traffic;
use crate::rig::receiver::{Manner, Receiver};
use crate::rig::server::Server;
use crate::rig::{PATIENCE, count_down};

const EVENTS: usize = 1_000_000;
/// About what it takes to fail them all once, so that few are tried twice while the case is set up.
const RETRY_WAIT_MS: usize = 20_000;

#[derive(Clone, Copy)]
enum Surge {
    Retries,
    Replay,
}

pub fn cases() -> Vec<Case> {
    let case = |name, about, surge| {
        Case::new(name, about, async move |options: &Options| run(options, surge).await)
    };
    vec![
        case("retries", "a million retries fall due together, among live events", Surge::Retries),
        case("replay", "a million dead letters are replayed, among live events", Surge::Replay),
    ]
}

async fn run(options: &Options, surge: Surge) -> Result<Value> {
    let [bulk, before, same, other] = [(); 4].map(|()| Ledger::new(1));
    let receiver = Receiver::start(Manner::Accept, &[&bulk, &before, &same, &other])?;
    let server = Server::start(options, &[])?;
    let api = &server.api;
    let wait_ms = options.scaled(RETRY_WAIT_MS).max(1000) as u64;
    let retry = match surge {
        Surge::Retries => {
            json!({ "retry": { "initial_ms": wait_ms, "max_ms": wait_ms, "max_retries": 20 } })
        }
        Surge::Replay => no_retries(),
    };
    let subscription = [without_circuit(webhook(&receiver.url(0), retry))];
    let surging = api.tenants("surging", 1, &subscription).await?;
    let neighbour = api.tenants("neighbour", 1, &subscription).await?;
    let alone = trickle(options, &surging.target, &before).await?;

    receiver.behave(Manner::Fail);
    surging.target.publish(options.scaled(EVENTS), Traffic::BULK, &bulk).await?;
    count_down("first attempts", PATIENCE, async || Ok(bulk.untried())).await?;
    let (path, release) = match surge {
        Surge::Retries => {
            // A pause gathers them: when it ends, every wait is over, jitter and all.
            api.tell_all(&surging.subscriptions, "pause").await?;
            tokio::time::sleep(Duration::from_millis(wait_ms).mul_f64(1.15)).await;
            api.reach("pending", bulk.issued()).await?;
            (&surging.subscriptions[0], "resume")
        }
        Surge::Replay => {
            api.reach("dead", bulk.issued()).await?;
            (&surging.target.workspaces[0], "dead/replay")
        }
    };
    receiver.behave(Manner::Accept);

    let process = server.process();
    let (failing_peak_mib, before_mib) = (process.peak_mib()?, process.resident_mib()?);
    let meter = process.meter()?;
    bulk.restart_clock();
    api.tell(path, release).await?;
    let on_same = surging.target.start(Traffic::TRICKLE, &same).await?;
    let on_other = neighbour.target.start(Traffic::TRICKLE, &other).await?;
    // The loads get their first turn even if the surge is over at once.
    tokio::time::sleep(Duration::from_millis(50)).await;
    bulk.drained().await?;
    tokio::try_join!(on_same.stop(), on_other.stop())?;
    server.finish(&same).await?;
    api.reach("dead", 0).await?;
    let figures = meter.figures(&bulk)?;
    Ok(json!({
        "delivered": figures.tally.delivered,
        "per_s": figures.tally.per_s,
        "cpu_us": figures.cpu_us,
        "failing_peak_mib": failing_peak_mib,
        "before_mib": before_mib,
        "peak_mib": figures.peak_mib,
        "live_alone": alone,
        "live_same_subscription": same.audit()?,
        "live_other_subscription": other.audit()?,
    }))
}
