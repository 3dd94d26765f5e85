//! `hookloft publish --file` beside the batch route that it uses.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::{Value, json};
use tokio::process::Command;

use super::Case;
use crate::Result;
use crate::options::Options;
use crate::rig::api::webhook;
use crate::rig::ledger::{Ledger, UNORDERED};
use crate::rig::load::{Body, Target, Traffic};
use crate::rig::process::Process;
use crate::rig::receiver::{Manner, Receiver};
use crate::rig::server::Server;
use crate::rig::{PATIENCE, stamp};
use crate::support::BINARY;

const EVENTS: usize = 500_000;

pub fn cases() -> Vec<Case> {
    vec![Case::new("publish-file", "`publish --file` beside the batch route: rate and memory", run)]
}

#[derive(Serialize)]
struct Intake {
    events: usize,
    accepted_per_s: f64,
    /// The command's, not the server's.
    #[serde(skip_serializing_if = "Option::is_none")]
    peak_mib: Option<f64>,
}

async fn run(options: &Options) -> Result<Value> {
    let events = options.scaled(EVENTS);
    let file = intake(options, events, by_command).await?;
    let by_route = |traffic| {
        async move |target: &Target, events, ledger: &Ledger| {
            let began = Instant::now();
            target.publish(events, traffic, ledger).await?;
            Ok((began.elapsed(), None))
        }
    };
    let route = intake(options, events, by_route(Traffic::BATCHES)).await?;
    // A file's order can be kept only with one request at a time.
    let in_order =
        intake(options, events, by_route(Traffic { connections: 1, ..Traffic::BULK })).await?;
    // Memory is flat if a tenth of the file takes as much.
    let tenth = intake(options, events.div_ceil(10), by_command).await?;
    let ratio = file.accepted_per_s / route.accepted_per_s;
    Ok(json!({
        "ratio": ratio,
        "ratio_in_order": file.accepted_per_s / in_order.accepted_per_s,
        "file": file,
        "tenth_of_file": tenth,
        "batch_route": route,
        "batch_route_in_order": in_order,
    }))
}

/// Times publishing alone, to a paused subscription, and then checks what that delivers.
async fn intake(
    options: &Options,
    events: usize,
    publish: impl AsyncFn(&Target, usize, &Ledger) -> Result<(Duration, Option<f64>)>,
) -> Result<Intake> {
    let ledger = Ledger::new(1);
    let receiver = Receiver::start(Manner::Accept, &[&ledger])?;
    let server = Server::start(options, &[])?;
    let tenant = server.api.tenants("w", 1, &[webhook(&receiver.url(0), json!({}))]).await?;
    server.api.tell_all(&tenant.subscriptions, "pause").await?;
    let (took, peak_mib) = publish(&tenant.target, events, &ledger).await?;
    server.api.tell_all(&tenant.subscriptions, "resume").await?;
    server.finish(&ledger).await?;
    ledger.audit()?;
    Ok(Intake { events, accepted_per_s: events as f64 / took.as_secs_f64(), peak_mib })
}

async fn by_command(
    target: &Target,
    events: usize,
    ledger: &Ledger,
) -> Result<(Duration, Option<f64>)> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("events.jsonl");
    write_lines(&path, events, ledger)?;
    let mut command = Command::new(BINARY);
    command.args(["publish", "--workspace", "w-0", "--key", &target.key, "--url"]);
    command.arg(format!("http://127.0.0.1:{}", target.port)).arg("--file").arg(path);
    let began = Instant::now();
    let mut child = command.stdout(Stdio::null()).kill_on_drop(true).spawn()?;
    let process = Process(child.id().ok_or("the command ended at once")?);
    // The figure is gone once the process has ended, so the last reading stands.
    let (mut peak_mib, deadline) = (None, PATIENCE + Duration::from_millis(events as u64));
    let status = loop {
        match tokio::time::timeout(Duration::from_millis(10), child.wait()).await {
            Ok(status) => break status?,
            Err(_) => peak_mib = process.peak_mib().ok().or(peak_mib),
        }
        ensure!(began.elapsed() < deadline, "`hookloft publish --file` did not end");
    };
    ensure!(status.success(), "`hookloft publish --file` ended with {status}");
    Ok((began.elapsed(), peak_mib))
}

fn write_lines(path: &Path, events: usize, ledger: &Ledger) -> Result {
    let (mut file, mut line) = (BufWriter::new(File::create(path)?), Body::new(Traffic::SINGLE, 1));
    for _ in 0..events {
        line.fill(|| ledger.issue(UNORDERED, stamp::now()));
        file.write_all(&line.bytes)?;
        file.write_all(b"\n")?;
    }
    // Otherwise writing it back would compete with the server's syncs.
    Ok(file.into_inner()?.sync_all()?)
}
