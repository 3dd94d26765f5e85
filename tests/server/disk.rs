//! The embedded store on a disk that fills up, fails or loses files.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::common::*;
use crate::support::*;

/// A small file system in memory.
struct Volume(PathBuf);

impl Volume {
    fn mount(at: PathBuf) -> Option<Self> {
        fs::create_dir(&at).unwrap();
        let mut mount = Command::new(outside::program("mount")?);
        if mount
            .args(["-t", "tmpfs", "-o", "size=64m", "tmpfs"])
            .arg(&at)
            .output()
            .unwrap()
            .status
            .success()
        {
            return Some(Self(at));
        }
        outside::left_out("this user may not mount a tmpfs");
        None
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

/// Makes each of the server's syncs fail, for as long as the returned tracer lives.
fn fail_syncs(server: &Server) -> Option<Process> {
    let mut strace = Command::new(outside::program("strace")?);
    strace.args([
        "-f",
        "-o",
        "/dev/null",
        "-e",
        "trace=fsync,fdatasync",
        "-e",
        "inject=fsync,fdatasync:error=EIO",
    ]);
    let mut tracer =
        Process::spawn(strace.args(["-p", &server.pid().to_string()]).stderr(Stdio::null()));
    let mut has_ended = false;
    eventually("a sync fails", || {
        has_ended = tracer.exit_status().is_some();
        has_ended || server.post("events", json!({ "type": "filler", "data": 1 })).status == 503
    });
    if has_ended {
        outside::left_out("this user may not trace a process");
        return None;
    }
    Some(tracer)
}

#[track_caller]
fn assert_unavailable(answer: &Response) {
    answer.refused(503, "storage_unavailable");
    assert!(answer.headers.get("retry-after").is_some());
}

#[test]
fn below_min_free_disk_publishing_stops_and_delivery_goes_on() {
    let (mut server, receiver) = (Setup::embedded().start(), Receiver::ok());
    let subscription = server.webhook(&receiver, json!({}));
    subscription.act("pause");
    server.publish_many(10);
    server.configure(|setup| setup.set("min_free_disk", "1000PiB"));
    server.restart();

    assert_unavailable(&server.post("events", json!({ "type": "a", "data": 1 })));
    assert_unavailable(&server.get("/readyz"));
    subscription.act("resume");
    server.wait_for("stats", json!({ "published": 10, "delivered": 10, "pending": 0 }));
}

#[test]
fn a_full_disk_refuses_writes_loses_nothing_and_recovers_by_itself() {
    let folder = tempfile::tempdir().unwrap();
    let Some(volume) = Volume::mount(folder.path().join("volume")) else { return };
    let setup = Setup::embedded().set("data_dir", volume.0.join("data").display());
    let mut server = setup.set("min_free_disk", 0).start();
    let subscription = server.consumer("pull", json!({}));
    let mut accepted = server.publish_many(10);

    let mut ballast = File::create(volume.0.join("ballast")).unwrap();
    io::copy(&mut io::repeat(1), &mut ballast).unwrap_err();
    let event = json!({ "type": "a", "data": "x".repeat(100_000) });
    assert_unavailable(&loop {
        match server.post("events", event.clone()) {
            answer if answer.status == 202 => accepted.push(answer.json().text("event_id").into()),
            answer => break answer,
        }
    });
    server.get(&format!("events/{}", accepted[0])).expect(200);
    assert_eq!(subscription.read()["health"]["pending"], accepted.len());

    // Removing it would free nothing while a child that another test is starting has it open.
    ballast.set_len(0).unwrap();
    until_equal(200, || server.get("/readyz").status);
    accepted.push(server.publish_event(event));
    server.kill_and_restart();
    let pending = column(&server.list(&subscription.at("pending")), "/event_id");
    assert!(accepted.iter().all(|id| pending.contains(id)));
}

#[test]
fn while_syncs_fail_nothing_is_accepted_and_outcomes_wait_to_be_recorded() {
    let (mut server, (receiver, release)) = (Setup::embedded().start(), Receiver::holding());
    let options = json!({ "types": ["order.*"], "delivery": { "timeout_ms": 300_000 } });
    let subscription = server.webhook(&receiver, options);
    server.publish_many(5);
    receiver.wait_for(5);
    let Some(mut tracer) = fail_syncs(&server) else { return };

    release.set(true);
    assert_unavailable(&server.post("events", json!({ "type": "order.paid", "data": "refused" })));
    assert_unavailable(&server.patch(&subscription.path, json!({ "description": "refused" })));
    assert_unavailable(&server.get("/readyz"));
    assert_eq!(server.list("events?type=order.*").len(), 5);
    receiver.wait_for_exactly(5);

    tracer.signal("TERM");
    tracer.wait();
    until_equal(200, || server.get("/readyz").status);
    subscription.wait_for_health(json!({ "delivered": 5, "pending": 0 }));
    server.kill_and_restart();
    receiver.wait_for_exactly(5);
}

#[test]
fn a_torn_log_and_lost_indexes_cost_nothing_that_was_accepted() {
    let (mut server, failing) = (Setup::embedded().start(), Receiver::always(500));
    let waiting = server.consumer("pull", json!({}));
    let dying = server.webhook(&failing, no_retries());
    let ids = server.publish_many(50);
    waiting.answer("ack", &waiting.pull(json!({ "max": 20 })));
    dying.wait_for_health(json!({ "dead": 50 }));
    let dead = server.list("dead");
    server.stop();

    let data_dir = server.setup().data_dir();
    let newest = sorted(files_under(&data_dir.join("log"))).pop().unwrap();
    File::options().append(true).open(newest).unwrap().write_all(b"half of a record").unwrap();
    for index in ["queues", "history"] {
        fs::remove_dir_all(data_dir.join(index)).unwrap();
    }
    server.start_again();
    assert_eq!(event_ids(&waiting.pull(json!({}))), ids[20..]);
    assert_eq!(server.list("dead"), dead);
    assert_eq!(failing.count(), 50);
    server.publish_many(1);
}
