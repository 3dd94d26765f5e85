//! How closely rate limits are kept, with all of them running at once.

use serde_json::{Map, Value, json};

use super::Case;
use crate::Result;
use crate::options::Options;
use crate::rig::api::webhook;
use crate::rig::ledger::Ledger;
use crate::rig::load::Traffic;
use crate::rig::receiver::{Manner, Receiver};
use crate::rig::server::Server;

const RATES: [f64; 6] = [0.1, 1.0, 10.0, 100.0, 1000.0, 10_000.0];
/// The default burst, in seconds of traffic.
const BURST: f64 = 0.02;

pub fn cases() -> Vec<Case> {
    vec![Case::new("rate-limits", "limits from 0.1 to 10,000 a second, against the setting", run)]
}

async fn run(options: &Options) -> Result<Value> {
    let ledgers = RATES.map(|_| Ledger::new(1));
    let receiver = Receiver::start(Manner::Accept, &ledgers.each_ref())?;
    let server = Server::start(options, &[])?;
    let seconds = options.duration_or(30.0).as_secs_f64();
    // The burst goes at once, so only the events after it show the pace.
    let paced = |rate: f64| (rate * seconds).round().max(1.0);
    let mut subscriptions = Vec::new();
    for (index, (rate, ledger)) in RATES.into_iter().zip(&ledgers).enumerate() {
        let limited = webhook(&receiver.url(0), json!({ "rate_limit": { "per_second": rate } }));
        let tenant = server.api.tenants(&format!("rate{index}"), 1, &[limited]).await?;
        server.api.tell_all(&tenant.subscriptions, "pause").await?;
        let events = paced(rate) + (rate * BURST).max(1.0);
        tenant.target.publish(events as usize, Traffic::BULK, ledger).await?;
        subscriptions.extend(tenant.subscriptions);
    }
    server.api.tell_all(&subscriptions, "resume").await?;
    for ledger in &ledgers {
        ledger.drained().await?;
    }
    server.api.reach("pending", 0).await?;
    let (mut errors, mut worst) = (Map::new(), 0.0_f64);
    for (rate, ledger) in RATES.into_iter().zip(&ledgers) {
        ledger.audit()?;
        let error = 100.0 * (paced(rate) / ledger.arrival_span().as_secs_f64() / rate - 1.0);
        errors.insert(rate.to_string(), error.into());
        worst = worst.max(error.abs());
    }
    Ok(json!({ "worst_error_percent": worst, "error_percent": errors }))
}
