//! Ordered subscriptions, in every mode.

use std::collections::BTreeMap;

use crate::common::*;
use crate::support::*;

fn ordered(options: Value) -> Value {
    merged(options, json!({ "ordered": true }))
}

/// Publishes events named like `a1`: the letter is the ordering key, and `_` means none.
fn publish(api: &Api, names: &str) -> Vec<String> {
    api.publish_all(names.split(' ').map(|name| {
        let key = Some(&name[..1]).filter(|key| *key != "_");
        json!({ "type": "step", "data": name, "ordering_key": key })
    }))
}

fn names_sent(receiver: &Receiver) -> Vec<String> {
    column(&receiver.received().iter().map(Received::json).collect::<Vec<_>>(), "/data")
}

#[test]
fn each_key_keeps_its_order_through_retries_and_kills() {
    let mut server = Server::start();
    let flaky =
        |it: &Received| it.try_number == 1 && it.data()[1].as_u64().unwrap().is_multiple_of(3);
    let receiver = Receiver::new(move |it| Reply::status(if flaky(it) { 500 } else { 200 }));
    let subscription = server.webhook(&receiver, ordered(retrying(5, 100)));
    let event = |n: u64| json!({ "type": "step", "data": [n % 8, n / 8], "ordering_key": (n % 8).to_string() });
    server.publish_all((0..320).map(event));
    for sent in [60, 160, 260] {
        receiver.wait_for(sent);
        server.kill_and_restart();
    }
    subscription.wait_for_health(json!({ "pending": 0, "dead": 0 }));

    let mut steps = BTreeMap::<u64, Vec<u64>>::new();
    for request in receiver.received() {
        let (key, step) = serde_json::from_value(request.data()).unwrap();
        steps.entry(key).or_default().push(step);
    }
    assert_eq!(steps.len(), 8);
    for mut seen in steps.into_values() {
        seen.dedup();
        assert_eq!(seen, Vec::from_iter(0..40));
    }
}

#[test]
fn one_event_of_each_key_is_in_flight_and_those_with_none_share_a_turn() {
    let (server, (receiver, release)) = (Server::start(), Receiver::holding());
    server.webhook(&receiver, ordered(json!({ "delivery": { "timeout_ms": 60_000 } })));
    publish(&server, "a1 a2 _1 b1 _2 b2");
    receiver.wait_for_exactly(3);
    assert_eq!(sorted(names_sent(&receiver)), ["_1", "a1", "b1"]);
    release.set(true);
    receiver.wait_for_exactly(6);
}

#[test]
fn a_stuck_key_with_a_long_tail_holds_up_no_other() {
    let server = Server::start();
    let receiver = Receiver::new(|it| Reply::status(if it.data() == "a1" { 500 } else { 200 }));
    let subscription = server.webhook(&receiver, ordered(retrying(HOUR_MS, 1)));
    publish(&server, &format!("a1{} b1 b2", " a2".repeat(5000)));

    receiver.wait_for_exactly(3);
    assert_eq!(sorted(names_sent(&receiver)), ["a1", "b1", "b2"]);
    subscription.wait_for_health(json!({ "pending": 5001 }));
}

#[test]
fn a_dead_delivery_frees_its_key_and_its_replay_joins_the_tail() {
    let mut server = Server::start();
    let receiver = Receiver::new(|it| {
        Reply::status(if it.data() == "a1" && it.try_number < 3 { 500 } else { 200 })
    });
    let subscription = server.webhook(&receiver, ordered(retrying(1, 1)));
    let ids = publish(&server, "a1 a2");
    subscription.wait_for_health(json!({ "pending": 0, "dead": 1 }));

    subscription.act("pause");
    publish(&server, "a3 a4");
    server.post(&format!("dead/{}/replay", ids[0]), json!({})).expect(202);
    publish(&server, "a5");
    server.kill_and_restart();
    subscription.act("resume");
    receiver.wait_for_exactly(7);
    assert_eq!(names_sent(&receiver), ["a1", "a1", "a2", "a3", "a4", "a1", "a5"]);
}

#[test]
fn a_probe_never_jumps_its_keys_queue() {
    let (server, failing) = (Server::start(), Receiver::always(500));
    let circuit = json!({ "circuit": { "failures": 5, "cooldown_ms": 5, "max_cooldown_ms": 5 }, "max_in_flight": 1 });
    server.webhook(&failing, ordered(merged(retrying(HOUR_MS, 1), circuit)));
    publish(&server, "a1 b1 c1 d1 e1 f1 g1 g2 a2");
    failing.wait_for_exactly(7);
    assert_eq!(names_sent(&failing)[5..], ["g1", "f1"]);
}

#[test]
fn a_pull_gets_a_keys_next_event_only_once_the_last_has_ended() {
    let mut server = Server::start();
    let subscription = server.consumer("pull", ordered(retrying(1, 1)));
    publish(&server, "a1 a2 a3 b1");
    let pull = |expected: &[&str]| {
        let items =
            subscription.pull(json!({ "wait_ms": if expected.is_empty() { 0 } else { 25_000 } }));
        assert_eq!(column(&items, "/event/data"), expected);
        items
    };
    let first = pull(&["a1", "b1"]);
    pull(&[]);
    subscription.answer("ack", &first[1..]);
    subscription.answer("nack", &first[..1]);
    subscription.answer("nack", &pull(&["a1"]));
    pull(&["a2"]);
    server.kill_and_restart();
    subscription.answer("ack", &pull(&["a2"]));
    pull(&["a3"]);
}

#[test]
fn a_stream_keeps_the_order_when_a_lease_ends_unanswered() {
    let server = Server::start();
    let subscription = server.consumer("stream", ordered(retrying(1, 10_000)));
    publish(&server, "a1 a2 a3");
    let mut hasty = subscription.stream(20);
    assert_eq!(column(&[hasty.item(), hasty.item()], "/event/data"), ["a1", "a1"]);
    drop(hasty);

    let mut stream = subscription.stream(60_000);
    for name in ["a1", "a2", "a3"] {
        let item = stream.item();
        assert_eq!(item["event"]["data"], name);
        assert!(stream.is_quiet_for(ms(50)));
        subscription.answer("ack", &[item]);
    }
}
