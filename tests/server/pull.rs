//! Consuming by pull.

use std::thread;
use std::time::Instant;

use crate::common::*;
use crate::support::*;

fn patiently() -> Value {
    json!({ "wait_ms": 25_000 })
}

#[test]
fn acknowledged_events_stay_gone_and_leased_ones_return_after_a_kill() {
    let mut server = Server::start();
    let subscription = server.consumer("pull", json!({}));
    let ids = server.publish_many(250);
    let first = subscription.pull(json!({}));
    assert_eq!(event_ids(&first), ids[..100]);
    assert!(first.iter().all(|item| item["attempt"] == 1));
    let leased = subscription.pull(json!({ "max": 7 }));
    assert_eq!(event_ids(&leased), ids[100..107]);

    subscription.answer("ack", &first);
    server.kill_and_restart();
    subscription.answer("ack", &leased);
    assert_eq!(event_ids(&subscription.pull(json!({ "max": 1000 }))), ids[100..]);
}

#[test]
fn the_first_pull_is_full_however_large_its_events() {
    let server = Server::start();
    let subscription = server.consumer("pull", json!({}));
    let ids = [(); 10].map(|()| server.publish("order.paid", json!("x".repeat(50_000))));
    assert_eq!(event_ids(&subscription.pull(json!({ "max": 10 }))), ids);
}

#[test]
fn a_long_poll_ends_with_the_first_event_or_with_its_wait() {
    let server = Server::start();
    let subscription = server.consumer("pull", json!({}));
    let began = Instant::now();
    assert!(subscription.pull(json!({ "wait_ms": 150 })).is_empty());
    assert!(began.elapsed() >= ms(149));

    let mut poll = server.begin("POST", &subscription.at("pull"), &[], br#"{"wait_ms":200000}"#);
    thread::sleep(ms(50));
    let ids = server.publish_many(1);
    assert_eq!(event_ids(poll.receive().unwrap().expect(200).items("data")), ids);
}

#[test]
fn a_nack_and_an_expired_lease_are_failed_attempts() {
    let server = Server::start();
    let subscription = server.consumer("pull", retrying(100, 1));
    let id = server.publish("order.paid", json!(1));
    let items = subscription.pull(json!({}));
    let began = Instant::now();
    subscription.answer("nack", &items);
    assert_eq!(subscription.pull(merged(patiently(), json!({ "lease_ms": 50 })))[0]["attempt"], 2);
    assert!(began.elapsed() >= ms(100));

    // Nobody pulls again.
    server.wait_for_list("dead", 1)[0]
        .assert_has(json!({ "attempts": 2, "last_error": "lease_expired" }));
    assert_eq!(
        column(&server.list(&subscription.at("attempts")), "/error"),
        ["lease_expired", "nacked"]
    );
    server.post(&format!("dead/{id}/replay"), json!({})).expect(202);
    subscription.pull(patiently())[0]
        .assert_has(json!({ "attempt": 1, "event": items[0]["event"] }));
}

#[test]
fn a_stale_repeated_or_foreign_receipt_changes_nothing() {
    let server = Server::start();
    let [ours, theirs] = [(); 2].map(|()| server.consumer("pull", retrying(1, 5)));
    server.publish_many(1);
    let stale = ours.pull(json!({ "lease_ms": 1 }));
    let (current, foreign) = (ours.pull(patiently()), theirs.pull(json!({})));
    let invented = vec![json!({ "receipt": "" }), json!({ "receipt": "not a receipt" })];

    for verdict in ["ack", "nack"] {
        for items in [&stale, &foreign, &invented] {
            ours.answer(verdict, items);
        }
    }
    ours.read()
        .assert_has(json!({ "health": { "pending": 1, "failed_attempts": 1, "delivered": 0 } }));
    theirs
        .read()
        .assert_has(json!({ "health": { "pending": 1, "failed_attempts": 0, "delivered": 0 } }));
    ours.answer("ack", &[current[0].clone(), current[0].clone()]);
    ours.answer("nack", &current);
    ours.read()
        .assert_has(json!({ "health": { "pending": 0, "failed_attempts": 1, "delivered": 1 } }));
}

#[test]
fn competing_consumers_share_the_events_and_none_is_given_twice() {
    let server = Server::start();
    let subscription = server.consumer("pull", json!({}));
    let consume = || {
        let mut got = Vec::new();
        eventually("every event is acknowledged", || {
            let items = subscription.pull(json!({ "max": 37, "wait_ms": 20 }));
            subscription.answer("ack", &items);
            got.extend(event_ids(&items));
            subscription.read()["health"]["delivered"] == 2000
        });
        got
    };
    thread::scope(|scope| {
        let consumers = [(); 6].map(|()| scope.spawn(consume));
        let ids: Vec<_> = (0..20).flat_map(|_| server.publish_many(100)).collect();
        assert_eq!(sorted(consumers.map(|consumer| consumer.join().unwrap()).concat()), ids);
    });
}

#[test]
fn a_consumer_that_has_left_its_long_poll_is_leased_nothing() {
    let server = Server::start();
    let subscription = server.consumer("pull", json!({}));
    let (open_files, body) = (server.open_files(), br#"{"wait_ms":200000,"lease_ms":200000}"#);
    let polls: Vec<_> =
        (0..20).map(|_| server.begin("POST", &subscription.at("pull"), &[], body)).collect();
    eventually("the polls are accepted", || server.open_files() >= open_files + 15);
    drop(polls);
    eventually("the polls have ended", || server.open_files() < open_files + 5);
    settle();

    let ids = server.publish_many(3);
    assert_eq!(event_ids(&subscription.pull(patiently())), ids);
}

#[test]
fn a_paused_subscription_gives_nothing_and_bad_options_are_named() {
    let server = Server::start();
    let subscription = server.consumer("pull", json!({}));
    server.publish_many(1);
    subscription.act("pause");
    assert!(subscription.pull(json!({ "wait_ms": 20 })).is_empty());
    subscription.act("resume");
    for (field, value) in
        [("max", 0), ("max", 1001), ("wait_ms", -1), ("wait_ms", i64::MAX), ("lease_ms", 0)]
    {
        server.post(&subscription.at("pull"), json!({ field: value })).invalid(field);
    }
    assert_eq!(subscription.act("pull").items("data").len(), 1);
}

#[test]
fn what_was_leased_to_a_key_that_is_revoked_comes_back_at_once_and_uncounted() {
    let server = Server::start();
    let subscription = server.consumer("pull", no_retries());
    let body = br#"{"wait_ms":200000,"lease_ms":200000}"#;
    let mut poll =
        server.new_key(&["events:consume"]).begin("POST", &subscription.at("pull"), &[], body);
    settle();
    server.delete(&format!("keys/{}", server.list("keys")[0].text("key_id"))).expect(204);
    let ids = server.publish_many(1);
    poll.receive().unwrap().refused(401, "unauthorized");

    let items = subscription.pull(patiently());
    assert_eq!((event_ids(&items), items[0].number("attempt")), (ids, 1));
}
