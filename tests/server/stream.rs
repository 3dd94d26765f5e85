//! Consuming by Server-Sent Events.

use std::fs;
use std::process::Command;

use crate::common::*;
use crate::support::*;

#[test]
fn a_stream_has_at_most_max_in_flight_unacknowledged() {
    let server = Server::start();
    let subscription = server.consumer("stream", json!({ "max_in_flight": 3 }));
    let ids = server.publish_many(10);
    let mut stream = subscription.stream(60_000);
    let items = [(); 3].map(|()| stream.item());
    assert_eq!(event_ids(&items), ids[..3]);
    assert!(stream.is_quiet_for(ms(150)));

    subscription.answer("ack", &items[..1]);
    subscription.answer("nack", &items[1..2]);
    assert_eq!(event_ids(&[stream.item(), stream.item()]), ids[3..5]);
    assert!(stream.is_quiet_for(ms(150)));
}

#[test]
fn the_events_of_a_consumer_that_vanishes_go_to_the_next() {
    let server = Server::start();
    let subscription = server.consumer("stream", retrying(1, 10_000));
    let ids = server.publish_many(5);
    subscription.stream(100).item();

    let mut stream = subscription.stream(60_000);
    let items = [(); 5].map(|()| stream.item());
    assert_eq!(sorted(event_ids(&items)), ids);
    assert!(items.iter().all(|item| item.number("attempt") > 1));
}

#[test]
fn a_stream_that_is_closed_at_once_is_leased_nothing() {
    let server = Server::start();
    let subscription = server.consumer("stream", json!({}));
    drop(subscription.stream(600_000));
    let ids = server.publish_many(1);
    let item = subscription.stream(600_000).item();
    item.assert_has(json!({ "attempt": 1, "event": { "event_id": ids[0] } }));
}

#[test]
fn a_consumer_that_stops_reading_is_given_no_more() {
    let server = Server::start();
    let subscription =
        server.consumer("stream", merged(retrying(1, 10_000), json!({ "max_in_flight": 4 })));
    let _stalled = subscription.stream(10);
    let ids = server.publish_all(vec![json!({ "type": "a", "data": "x".repeat(500_000) }); 8]);

    // Its leases run out and are renewed until its socket is full, and no longer.
    let failures = || subscription.read()["health"].number("failed_attempts");
    eventually("the leases stop", || {
        let before = failures();
        settle();
        before > 0 && failures() == before
    });
    assert!(failures() < 100, "{} events were buffered for it", failures());
    let mut stream = subscription.stream(60_000);
    let read = [(); 8].map(|()| {
        let item = stream.item();
        subscription.answer("ack", std::slice::from_ref(&item));
        item
    });
    assert_eq!(sorted(event_ids(&read)), ids);
}

#[test]
fn a_stream_ends_with_its_key_its_subscription_or_the_server() {
    let mut server = Server::start();
    let subscription = server.consumer("stream", json!({}));
    let of_key = Subscription { api: server.new_key(&["events:consume"]), ..subscription.clone() };
    let mut stream = of_key.stream(60_000);
    server.delete(&format!("keys/{}", server.list("keys")[0].text("key_id"))).expect(204);
    server.publish_many(1);
    assert_eq!(stream.next_text(), None);

    let deleted = server.consumer("stream", json!({}));
    let mut stream = deleted.stream(60_000);
    server.delete(&deleted.path).expect(204);
    assert_eq!(stream.next_text(), None);

    server.configure(|setup| setup.set("shutdown_grace", "10m"));
    server.restart();
    let mut stream = server.consumer("stream", json!({})).stream(60_000);
    server.stop();
    assert_eq!(stream.next_text(), None);
}

#[test]
fn a_real_event_source_reads_and_acknowledges_payloads_with_line_breaks() {
    let Some(node) = outside::program("node") else { return };
    let has_client =
        Command::new(&node).args(["--experimental-eventsource", "-e", "EventSource"]).output();
    if !has_client.unwrap().status.success() {
        return outside::missing("a Node.js with EventSource (20.18 or later)");
    }
    let server = Server::start();
    let subscription = server.consumer("stream", json!({ "max_in_flight": 2 }));
    let payloads = ["{\n \"a\": 1\n\n}", "[1,\r\n2,\r3]", r#""data: \n\u2028é😀""#, "null"];
    for payload in payloads {
        server.send("POST", "events", format!(r#"{{"type":"a","data":{payload}}}"#)).expect(202);
    }

    let output = server.setup().folder().join("read.jsonl");
    let mut client = Command::new(node);
    client.arg("--experimental-eventsource").arg(peer_file("event_source.mjs"));
    client
        .args([&server.url(&subscription.path), "4"])
        .env("API_KEY", &server.key)
        .env("NODE_NO_WARNINGS", "1");
    assert!(Process::spawn(client.stdout(fs::File::create(&output).unwrap())).wait().success());
    let parse = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    assert_eq!(
        Vec::from_iter(fs::read_to_string(output).unwrap().lines().map(parse)),
        payloads.map(parse)
    );
    subscription.wait_for_health(json!({ "delivered": 4, "pending": 0 }));
}
