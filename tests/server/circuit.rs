//! The circuit, its probes, and the events that the engine publishes.

use crate::common::*;
use crate::support::*;

/// One attempt at a time, so that the tests can count them.
fn circuit(cooldown_ms: i64, max_cooldown_ms: i64) -> Value {
    let circuit =
        json!({ "failures": 5, "cooldown_ms": cooldown_ms, "max_cooldown_ms": max_cooldown_ms });
    merged(retrying(HOUR_MS, 5), json!({ "max_in_flight": 1, "circuit": circuit }))
}

fn stays_open() -> Value {
    circuit(HOUR_MS, HOUR_MS)
}

/// A pull subscription to the engine's events.
fn alerts(server: &Server) -> Subscription {
    server.consumer("pull", json!({ "types": ["hookloft.*"] }))
}

fn next_alert(alerts: &Subscription) -> Value {
    alerts.pull(json!({ "max": 1, "wait_ms": 25_000 })).remove(0)["event"].take()
}

#[test]
fn an_open_circuit_holds_deliveries_back_and_they_spend_no_attempts() {
    let server = Server::start();
    for status in [408, 429, 500] {
        let (api, failing) =
            (server.new_workspace(&format!("w{status}")), Receiver::always(status));
        let subscription = api.webhook(&failing, stays_open());
        api.publish_many(30);

        subscription
            .wait_for_health(json!({ "circuit": "open", "pending": 30, "failed_attempts": 5 }));
        failing.wait_for_exactly(5);
        let stats = api.get("stats").expect(200);
        stats.assert_has(json!({ "open_circuits": 1, "dead": 0 }));
        assert!(stats.number("oldest_pending_ms") >= 190);
    }
}

#[test]
fn probes_take_the_newest_untried_delivery_at_doubling_intervals() {
    let (server, failing) = (Server::start(), Receiver::always(503));
    server.webhook(&failing, circuit(50, 200));
    let ids = server.publish_many(20);

    let requests = failing.wait_for(9);
    assert_eq!(failing.ids()[..9], [&ids[..5], &reversed(ids[16..].to_vec())].concat());
    let gaps = gaps(&requests[4..9]);
    // The server's clock ticks in milliseconds.
    assert!(
        gaps.iter().zip([50, 100, 200, 200]).all(|(gap, wait)| *gap >= ms(wait - 1)),
        "{gaps:?}"
    );
    assert_eq!(server.wait_for_list(&format!("events/{}/attempts", ids[19]), 1)[0]["attempt"], 1);
}

#[test]
fn only_one_probe_is_out_at_a_time() {
    let server = Server::start();
    let receiver =
        Receiver::new(|it| if it.data() == "probe" { Reply::Hang } else { Reply::status(500) });
    let options = merged(
        circuit(10, 10),
        json!({ "max_in_flight": 64, "delivery": { "timeout_ms": 60_000 } }),
    );
    let subscription = server.webhook(&receiver, options);
    server.publish_many(5);
    subscription.wait_for_health(json!({ "circuit": "half_open" }));

    server.publish_all(vec![json!({ "type": "a", "data": "probe" }); 10]);
    receiver.wait_for_exactly(6);
}

#[test]
fn after_an_outage_everything_goes_out_by_itself_and_both_turns_are_announced() {
    let (server, (receiver, well)) = (Server::start(), Receiver::failing(500));
    let (alerts, everything) = (alerts(&server), server.consumer("pull", json!({})));
    let subscription = server.webhook(
        &receiver,
        merged(circuit(20, 50), json!({ "retry": retrying(20, 10_000)["retry"] })),
    );
    server.publish_many(100);
    let about = json!({ "subscription_id": subscription.id });
    next_alert(&alerts).assert_has(json!({ "type": "hookloft.circuit.opened", "data": about }));
    receiver.wait_for(8);

    well.set(true);
    next_alert(&alerts).assert_has(json!({ "type": "hookloft.circuit.closed", "data": about }));
    subscription.wait_for_health(json!({ "circuit": "closed", "delivered": 100, "dead": 0 }));
    assert!(alerts.pull(json!({})).is_empty());
    assert_eq!(everything.read()["health"]["pending"], 100, "* matches the engine's events");
}

#[test]
fn any_answer_from_a_well_endpoint_closes_it_and_one_more_failure_does_not_open_it() {
    let server = Server::start();
    let receiver = Receiver::new(|it| Reply::status(it.data().as_u64().unwrap() as u16));
    let subscription = server.webhook(&receiver, circuit(10, 10));
    let answer_with = |statuses: &[u16]| {
        server.publish_all(statuses.iter().map(|it| json!({ "type": "a", "data": it })))
    };
    answer_with(&[500; 5]);
    subscription.wait_for_health(json!({ "circuit": "half_open" }));

    answer_with(&[400]);
    subscription.wait_for_health(json!({ "circuit": "closed", "failed_attempts": 6 }));
    answer_with(&[500, 500, 500, 500, 404, 500, 500, 500, 500]);
    let health =
        server.wait_for(&subscription.path, json!({ "health": { "failed_attempts": 15 } }));
    assert_eq!(health["health"]["circuit"], "closed");
}

#[test]
fn a_resume_or_a_new_url_closes_it() {
    let (server, failing, healthy) = (Server::start(), Receiver::always(500), Receiver::ok());
    let subscription = server.webhook(&failing, stays_open());
    server.publish_many(20);
    subscription.wait_for_health(json!({ "circuit": "open" }));
    subscription.change(json!({ "description": "says nothing of the endpoint" }));
    failing.wait_for_exactly(5);

    subscription.act("resume");
    failing.wait_for_exactly(10);
    subscription.wait_for_health(json!({ "circuit": "open" }));
    subscription.change(json!({ "delivery": { "url": healthy.url() } }));
    healthy.wait_for_exactly(10);
    assert_eq!(subscription.read()["health"]["circuit"], "closed");
}

#[test]
fn a_few_poison_events_never_open_it_and_follow_their_schedule() {
    let server = Server::start();
    let receiver = Receiver::new(|it| Reply::status(if it.data() == "poison" { 500 } else { 200 }));
    let subscription = server
        .webhook(&receiver, merged(stays_open(), json!({ "retry": retrying(1, 11)["retry"] })));
    server.publish_all(vec![json!({ "type": "a", "data": "poison" }); 4]);

    assert!(server.wait_for_list("dead", 4).iter().all(|letter| letter["attempts"] == 12));
    server.publish_many(10);
    subscription.wait_for_health(json!({ "circuit": "closed", "delivered": 10 }));
}

#[test]
fn deaths_are_announced_at_most_once_a_minute() {
    let (server, failing) = (Server::start(), Receiver::always(400));
    let (alerts, subscription) = (alerts(&server), server.webhook(&failing, no_retries()));
    let first = server.publish("order.paid", json!(1));
    let data = json!({ "subscription_id": subscription.id, "count": 1, "last_event_id": first });
    next_alert(&alerts).assert_has(json!({ "type": "hookloft.delivery.dead", "data": data }));

    server.publish_many(50);
    subscription.wait_for_health(json!({ "dead": 51 }));
    assert!(alerts.pull(json!({ "wait_ms": 200 })).is_empty());
    assert_eq!(server.get("stats").expect(200)["published"], 51);
}

#[test]
fn the_failures_of_engine_events_raise_no_more_of_them() {
    let (server, failing) = (Server::start(), Receiver::always(500));
    let options =
        merged(stays_open(), json!({ "types": ["hookloft.*"], "retry": { "max_retries": 0 } }));
    let broken_alerts = server.webhook(&failing, options);
    for _ in 0..5 {
        server.webhook(&failing, no_retries());
    }
    server.publish_many(1);

    broken_alerts.wait_for_health(json!({ "dead": 5, "circuit": "open" }));
    settle();
    assert_eq!(server.list("events?type=hookloft.*").len(), 5);
}

#[test]
fn deaths_that_are_still_untold_are_announced_at_a_clean_stop() {
    let (mut server, failing) = (Server::start(), Receiver::always(500));
    let subscription = server.webhook(&failing, no_retries());
    server.publish_many(1);
    server.wait_for_list("events?type=hookloft.*", 1);
    server.publish_many(7);
    subscription.wait_for_health(json!({ "dead": 8 }));

    server.restart();
    let told = server.list("events?type=hookloft.delivery.dead");
    assert_eq!(Vec::from_iter(told.iter().map(|event| event["data"].number("count"))), [7, 1]);
}
