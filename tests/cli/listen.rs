//! `listen`.

use std::io;
use std::process::Stdio;

use hookloft::Format;

use crate::run::{Run, line};
use crate::support::{Process, Receiver, Reply, Server, Setup, json};

const ODD_EVENT: &str =
    "{\"type\":\"order.paid\",\"idempotency_key\":\"é\\\"\",\"data\":{\"a\":\n1.10}}";

fn listen(server: &Server, arguments: &str) -> Run {
    line(server, &format!("listen {arguments}")).until_it_says("Listening")
}

#[track_caller]
fn assert_no_subscription(server: &Server) {
    assert!(
        server.list("subscriptions").is_empty()
            && server.list("subscriptions?status=deleted").is_empty()
    );
}

#[test]
fn it_prints_matching_events_and_leaves_no_subscription() {
    let server = Server::start();
    for signal in ["INT", "TERM", "HUP"] {
        let run = listen(&server, "order.* --filter data!=0");
        server.publish("user.created", json!(1));
        server.publish("order.paid", json!(0));
        let id = server.publish("order.paid", json!("\u{9b}"));
        let out = run.until_it_says(&id).signal(signal).ok();
        assert_eq!(out, format!("{id}  order.paid  \"\\u009b\"\n"));
        assert_no_subscription(&server);
    }
}

#[test]
fn a_closed_pipe_leaves_no_subscription() {
    let server = Server::start();
    let closed = io::pipe().map(|(_, writer)| writer).unwrap();
    let mut process =
        Process::spawn(server.setup().command().arg("listen").stdout(closed).stderr(Stdio::null()));
    server.wait_for_list("subscriptions", 1);
    server.publish_many(1);
    assert!(process.wait().success());
    assert_no_subscription(&server);
}

#[test]
fn forwarded_events_are_the_webhooks_that_the_server_would_send() {
    let server = Server::start();
    for (name, format, body) in [
        ("envelope", Format::Envelope, "wrapped"),
        ("svix", Format::Svix, "wrapped"),
        ("svix", Format::Svix, "data"),
        ("standard", Format::Standard, "wrapped"),
    ] {
        let (direct, local, id) = (Receiver::ok(), Receiver::ok(), format!("{name}-{body}"));
        let workspace = server.new_workspace(&id);
        workspace.webhook(&direct, json!({ "delivery": { "format": name, "body": body } }));
        let flags = format!("-w {id} --format {name} --body {body} --forward {}", local.url());
        let run = listen(&server, &flags);
        let said = run.err();
        let secret = said.split_whitespace().find(|word| word.starts_with("whsec_")).unwrap();
        workspace.new_key(&["events:publish"]).send("POST", "events", ODD_EVENT).expect(202);
        let forwarded = &local.wait_for(1)[0];
        assert_eq!(forwarded.text(), direct.wait_for(1)[0].text());
        hookloft::verify(format, secret, |name| forwarded.headers.get(name), &forwarded.body)
            .unwrap();
        run.until_it_says("[200]").signal("INT").ok();
    }
}

#[test]
fn only_a_2xx_acknowledges_and_the_server_needs_no_way_to_the_program() {
    let server = Setup::any_store().unset("allow_networks").start();
    let local = Receiver::new(|it| Reply::status(if it.try_number == 1 { 302 } else { 204 }));
    let run = listen(&server, &format!("--secret example-key-0001 --forward {}", local.address()));
    server.publish_many(1);
    let run = run.until_it_says("try 1 failed: webhook_status_302").until_it_says("[204]");
    server.wait_for("stats", json!({ "delivered": 1, "failed_attempts": 1, "pending": 0 }));
    let retry = &local.wait_for_exactly(2)[1];
    hookloft::verify(Format::Envelope, "example-key-0001", |it| retry.headers.get(it), &retry.body)
        .unwrap();
    run.signal("TERM").ok();
}

#[test]
fn real_webhooks_are_verified() {
    let server = Server::start();
    let run = listen(&server, "--webhook --format standard");
    server.publish_many(1);
    let run = run.until_it_says("order.paid  [signature verified]  0");
    server.wait_for("stats", json!({ "delivered": 1 }));

    let url = server.list("subscriptions")[0]["delivery"]["url"].take();
    let forger = json!({ "delivery": { "format": "standard" }, "retry": { "max_retries": 0 } });
    let forger = server.subscribe(json!({ "mode": "webhook", "url": url }), forger);
    assert_eq!(forger.act("test")["status"], 401);
    run.until_it_says("no signature matches").signal("INT").ok();
    assert_eq!(server.list("subscriptions").len(), 1);
}

#[test]
fn bad_flags_make_no_subscription() {
    let server = Setup::any_store().unset("allow_networks").start();
    line(&server, "listen --webhook").fails(&["--allow-networks 127.0.0.1"]);
    line(&server, "listen --webhook --body data").fails(&["--body"]);
    line(&server, "listen a*").fails(&["types"]);
    line(&server, "listen --forward ftp://127.0.0.1").fails(&["--forward"]);
    line(&server, "listen --webhook --format svix --secret plain-text-secret").fails(&["--secret"]);
    assert_no_subscription(&server);
}

#[test]
fn a_subscription_that_cannot_be_removed_is_named() {
    let server = Server::start();
    let key = server
        .post("keys", json!({ "application": "a", "permissions": crate::support::PERMISSIONS }))
        .expect(201);
    let run = listen(&server, &format!("--key {}", key["key"].as_str().unwrap()));
    server.delete(&format!("keys/{}", key["key_id"].as_str().unwrap()));
    let id = server.list("subscriptions")[0]["subscription_id"].take();
    run.fails(&["revoked", &format!("subscriptions delete {} --purge", id.as_str().unwrap())]);
}
