//! Engine events for what happens out of an actor's sight: behind a key, or across a restart.

use crate::common::*;
use crate::support::*;

#[test]
fn deliveries_behind_a_busy_key_die_at_pending_ttl_and_are_announced() {
    let (server, receiver) = (Server::with("pending_ttl", "1s"), Receiver::ok());
    let subscription = server.webhook(&receiver, json!({ "ordered": true }));
    let behind = json!({ "type": "a", "data": "behind" });
    let head = json!({ "type": "a", "data": "head", "deliver_at": time_in(HOUR_MS) });
    let ids = server.publish_all([head, behind.clone(), behind]);

    assert_eq!(event_ids(&server.wait_for_list("dead", 2)), reversed(ids[1..].to_vec()));
    subscription.wait_for_health(json!({ "pending": 1, "dead": 2 }));
    server.wait_for_list("events?type=hookloft.delivery.dead", 1)[0]["data"]
        .assert_has(json!({ "count": 2, "last_event_id": ids[2], "last_error": "expired" }));
    assert_eq!(receiver.count(), 0);
}

#[test]
fn deaths_reach_subscribers_a_minute_apart_across_restarts() {
    let (mut server, failing) = (Server::start(), Receiver::always(500));
    let alerts = server.consumer("pull", json!({ "types": ["hookloft.*"] }));
    let subscription = server.webhook(&failing, no_retries());
    server.publish_many(1);
    let first = server.wait_for_list("events?type=hookloft.*", 1).remove(0);
    server.publish_many(1);
    subscription.wait_for_health(json!({ "dead": 2 }));
    server.restart();
    server.publish_many(1);

    let waiting = server.wait_for_list(&alerts.at("pending"), 3);
    for (minutes, delivery) in (0..).zip(&waiting) {
        let after = delivery.time("next_attempt_at").duration_since(first.time("time"));
        assert!(after.as_secs() >= 55 * minutes, "{waiting:?}");
    }
}

#[test]
fn an_open_circuit_outlasts_a_restart_which_costs_one_probe() {
    let (mut server, (receiver, well)) = (Server::start(), Receiver::failing(500));
    let circuit = json!({ "failures": 5, "cooldown_ms": HOUR_MS, "max_cooldown_ms": HOUR_MS });
    let options = merged(retrying(HOUR_MS, 5), json!({ "circuit": circuit }));
    let subscription = server.webhook(&receiver, options);
    server.publish_many(5);
    subscription.wait_for_health(json!({ "circuit": "open" }));
    server.publish_many(20);
    server.restart();
    subscription.wait_for_health(json!({ "circuit": "open" }));
    assert_eq!(receiver.count(), 5 + 1);

    well.set(true);
    server.kill_and_restart();
    let told = server.wait_for_list("events?type=hookloft.*", 2);
    assert_eq!(column(&told, "/type"), ["hookloft.circuit.closed", "hookloft.circuit.opened"]);
    subscription.wait_for_health(json!({ "circuit": "closed" }));
}
