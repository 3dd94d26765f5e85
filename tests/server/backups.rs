//! Backing up a running server, restoring it, and replacing its keys, from the command line.

use std::fs;

use crate::support::*;

/// Runs a command in the server's folder, and returns whether it succeeded and all that it said.
fn run(setup: &Setup, arguments: &[&str]) -> (bool, String) {
    let output = setup.command().args(arguments).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn assert_says(setup: &Setup, arguments: &[&str], succeeds: bool, text: &str) {
    let (succeeded, said) = run(setup, arguments);
    assert!(succeeded == succeeds && said.contains(text), "{said}");
}

#[test]
fn a_restored_server_goes_on_where_the_backup_was_taken() {
    let mut server = Setup::embedded().start();
    let (publisher, consumer) =
        (server.new_key(&["events:publish"]), server.consumer("pull", json!({})));
    let events = server.publish_many(3000);
    publisher.get("/v1/backup").expect(403);
    assert_says(server.setup(), &["backup", "copy", "--json"], true, r#""pending":3000"#);
    assert_says(server.setup(), &["backup", "copy"], false, "exists");
    server.publish("after.the.backup", json!(1));
    server.stop();
    assert_says(server.setup(), &["restore", "copy"], false, "not empty");

    fs::remove_dir_all(server.setup().data_dir()).unwrap();
    assert_says(server.setup(), &["restore", "copy"], true, "events 3000");
    server.start_again();
    server.wait_for("stats", json!({ "published": 3000, "pending": 3000 }));
    assert_eq!(
        consumer.pull(json!({ "max": 1, "wait_ms": 20_000 }))[0]["event"]["event_id"],
        events[0]
    );
    publisher.publish("order.paid", json!(1));
}

#[test]
fn both_keys_can_be_replaced() {
    let mut server = Setup::embedded().unset("admin_key").unset("master_key").start();
    let (old_admin, event) = (server.api(), server.publish("order.paid", json!(1)));
    let key_file = server.setup().folder().join("hookloft-data.key");
    let old_master = fs::read(&key_file).unwrap();
    assert_says(server.setup(), &["master-key", "rotate"], false, "another hookloft is using it");
    server.stop();
    assert_says(server.setup(), &["master-key", "rotate"], true, "hookloft-data.key.until-");
    assert_ne!(fs::read(&key_file).unwrap(), old_master);
    assert_says(
        server.setup(),
        &["admin-key", "reset", "--data-dir", "typo"],
        false,
        "no such folder",
    );
    let (succeeded, said) = run(server.setup(), &["admin-key", "reset"]);
    assert!(succeeded && !said.contains("sk_live_"), "{said}");

    server.start_again();
    old_admin.get("stats").expect(401);
    server.get(&format!("events/{event}")).expect(200);
}
