//! Publishing: validation, routing, batches, idempotency and the publish rate.

use std::collections::BTreeSet;
use std::thread;

use crate::common::*;
use crate::support::*;

fn keyed(key: &str, data: u32) -> Value {
    json!({ "type": "order.paid", "data": data, "idempotency_key": key })
}

#[test]
fn a_bad_event_is_refused_by_its_field() {
    let server = Server::start();
    let with =
        |field: &str, value| server.post("events", merged(keyed("k", 1), json!({ field: value })));
    for name in ["", ".a", "a.", "a..b", "a b", "a.*", "é", "hookloft.test", &"t".repeat(129)] {
        with("type", json!(name)).invalid("type");
    }
    with("type", json!(7)).invalid("type");
    for field in ["idempotency_key", "ordering_key"] {
        with(field, json!("k".repeat(257))).invalid(field);
    }
    with("deliver_at", json!("tomorrow")).invalid("deliver_at");
    server.post("events", json!({ "type": "a" })).invalid("data");
    server.post("events", json!({ "data": 1 })).invalid("type");
    assert!(server.list("events").is_empty());

    for name in ["a", "organizationMembership.created", "a-b.c_d.9", "hookloft", &"t".repeat(128)] {
        server.publish(name, Value::Null);
    }
    server.publish_event(keyed(&"k".repeat(256), 1));
}

#[test]
fn an_event_goes_once_to_each_subscription_that_matches_it_when_published() {
    let server = Server::start();
    let early = server.publish("org.created", json!(0));
    let types = ["org", "org.created", "org.policy.updated", "orgMember.created", "Org.created"];
    let cases: [(&[&str], &[&str]); 4] = [
        (&["*"], &types),
        (&["org.*"], &["org.created", "org.policy.updated"]),
        (&["org"], &["org"]),
        (&["org.*", "org.policy.*", "org.policy.updated"], &["org.created", "org.policy.updated"]),
    ];
    let cases = cases
        .map(|(patterns, wanted)| (server.consumer("pull", json!({ "types": patterns })), wanted));
    server.publish_all(types.map(|name| json!({ "type": name, "data": 1 })));

    for (subscription, wanted) in cases {
        assert_eq!(column(&subscription.pull(json!({})), "/event/type"), wanted);
    }
    server.get(&format!("events/{early}")).expect(200);
}

#[test]
fn a_batch_is_stored_whole_and_in_order_or_not_at_all() {
    let server = Server::start();
    let batch = |events: Vec<Value>| server.post("events/batch", json!({ "events": events }));
    let taken = server.publish_event(keyed("taken", 1));

    batch(vec![keyed("a", 1), json!({ "type": "a b", "data": 1 })]).invalid("events[1].type");
    batch(vec![keyed("a", 1), keyed("taken", 2)]).refused(409, "idempotency_conflict");
    batch(vec![keyed("a", 1), keyed("a", 2)]).refused(409, "idempotency_conflict");
    batch(vec![keyed("a", 1); 1001]).invalid("events");
    assert_eq!(server.list("events").len(), 1);

    let answer = batch(vec![keyed("a", 3), keyed("taken", 1), keyed("a", 3)]).expect(202);
    let new = answer["data"][0].text("event_id");
    let expected = [(new, false), (&taken, true), (new, true)];
    let expected =
        expected.map(|(id, duplicate)| json!({ "event_id": id, "duplicate": duplicate }));
    assert_eq!(answer.items("data"), expected);

    let ids = server.publish_many(1000);
    let stored = reversed(server.get("events?limit=1000").expect(200).items("data").to_vec());
    assert_eq!(column(&stored, "/event_id"), ids);
    assert!(stored.iter().zip(0..).all(|(event, number)| event["data"] == number));
}

#[test]
fn an_idempotency_key_holds_in_its_workspace_across_a_kill() {
    let mut server = Server::start();
    let subscription = server.consumer("pull", json!({}));
    let first = server.publish_event(keyed("order-1", 1));
    let repeat = json!({ "event_id": first, "duplicate": true });
    for _ in 0..2 {
        assert_eq!(server.post("events", keyed("order-1", 1)).expect(202), repeat);
        let respaced = r#"{"type":"order.paid","data":1.0,"idempotency_key":"order-1"}"#;
        let retyped = merged(keyed("order-1", 1), json!({ "type": "order.sent" })).to_string();
        for other in [respaced, &retyped] {
            server.send("POST", "events", other).refused(409, "idempotency_conflict");
        }
        server.kill_and_restart();
    }
    assert_ne!(server.new_workspace("other").publish_event(keyed("order-1", 1)), first);
    assert_eq!(event_ids(&subscription.pull(json!({}))), [first]);
    assert_eq!(server.get("stats").expect(200)["published"], 1);
}

#[test]
fn the_idempotency_header_stands_for_the_field_except_on_a_batch() {
    let server = Server::start();
    let send = |path, body: Value| {
        server
            .try_send("POST", path, &[("Idempotency-Key", "h")], body.to_string().as_bytes())
            .unwrap()
    };
    let first = send("events", json!({ "type": "order.paid", "data": 1 })).expect(202);
    assert_eq!(server.publish_event(keyed("h", 1)), first.text("event_id"));
    send("events", keyed("another", 1)).invalid("idempotency_key");
    send("events/batch", json!({ "events": [keyed("b", 1)] })).invalid("Idempotency-Key");
}

#[test]
fn concurrent_repeats_make_one_event() {
    let server = Server::start();
    let body = keyed("race", 1).to_string();
    let calls: Vec<_> =
        (0..50).map(|_| server.begin("POST", "events", &[], body.as_bytes())).collect();
    let answers: Vec<_> =
        calls.into_iter().map(|mut call| call.receive().unwrap().expect(202)).collect();

    assert_eq!(BTreeSet::from_iter(column(&answers, "/event_id")).len(), 1);
    assert_eq!(answers.iter().filter(|answer| answer["duplicate"] == false).count(), 1);
    assert_eq!(server.list("events").len(), 1);
}

#[test]
fn max_publish_rate_limits_each_workspace_by_itself() {
    let mut server = Server::with("max_publish_rate", 0.01);
    let event = || json!({ "type": "order.paid", "data": 1 });
    server.publish_event(event());
    let refusal = server.post("events", event());
    refusal.refused(429, "rate_limited");
    let wait: u64 = refusal.headers.get("retry-after").unwrap().parse().unwrap();
    assert!((60..=101).contains(&wait), "Retry-After is {wait}");
    server.post("events/batch", json!({ "events": [event()] })).refused(429, "rate_limited");
    server.new_workspace("other").publish_event(event());
    assert_eq!(server.list("events").len(), 1);

    server.configure(|setup| setup.set("max_publish_rate", 20));
    server.restart();
    server.publish_many(20);
    thread::sleep(ms(100));
    server.publish_event(event());
}
