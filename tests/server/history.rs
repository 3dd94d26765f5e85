//! Looking back: events, attempts, deliveries, and what is waiting.

use std::thread::sleep;

use crate::common::*;
use crate::support::*;

#[test]
fn events_are_listed_newest_first_by_type_and_time() {
    let mut server = Server::start();
    let ids = ["order.paid", "user.created", "order.sent", "order.paid"].map(|name| {
        sleep(ms(3));
        server.publish(name, json!(1))
    });
    let third = server.get(&format!("events/{}", ids[2])).expect(200).time("time");
    let in_tokyo = third.display_with_offset(jiff::tz::offset(9)).to_string().replace('+', "%2B");
    for _ in 0..2 {
        for (query, expected) in [
            ("limit=3".into(), vec![3, 2, 1, 0]),
            ("type=order.*&limit=1".into(), vec![3, 2, 0]),
            ("type=order.paid".into(), vec![3, 0]),
            ("type=order".into(), vec![]),
            (format!("since={third}"), vec![3, 2]),
            (format!("until={in_tokyo}"), vec![1, 0]),
            (format!("since={LONG_AGO}&until={third}&type=user.*"), vec![1]),
        ] {
            let expected: Vec<_> = expected.into_iter().map(|index: usize| &*ids[index]).collect();
            assert_eq!(
                column(&server.list(&format!("events?{query}")), "/event_id"),
                expected,
                "{query}"
            );
        }
        server.kill_and_restart();
    }
}

#[test]
fn a_rare_type_is_found_among_many_events() {
    let server = Server::start();
    let rare = server.publish("rare", json!(1));
    server.publish_many(20_000);
    assert_eq!(column(&server.list("events?type=rare"), "/event_id"), [rare]);
}

#[test]
fn attempts_are_kept_by_event_and_by_subscription() {
    let mut server = Server::start();
    let receiver = Receiver::new(|it| match it.try_number {
        1 => Reply::full(500, &[], &"é".repeat(3000)),
        _ => Reply::full(201, &[], "thanks"),
    });
    let subscription = server.webhook(&receiver, retrying(1, 1));
    let id = server.publish("order.paid", json!(1));
    let of_event = format!("events/{id}/attempts");
    let attempts = server.wait_for_list(&of_event, 2);

    let about = json!({ "event_id": id, "subscription_id": subscription.id, "delivery_id": attempts[1].text("delivery_id") });
    let success = json!({ "attempt": 2, "status": 201, "error": null, "response": null });
    let failure = json!({ "attempt": 1, "status": 500, "error": "webhook_status_500", "response": "é".repeat(512) });
    attempts[0].assert_has(merged(success, about.clone()));
    attempts[1].assert_has(merged(failure, about.clone()));
    assert!(
        attempts[0].time("at") >= attempts[1].time("at") + ms(attempts[1].number("duration_ms"))
    );

    server.kill_and_restart();
    assert_eq!(server.list(&of_event), attempts);
    assert_eq!(server.list(&subscription.at("attempts")), attempts);
    assert_eq!(server.list(&subscription.at("attempts?failed=true")), attempts[1..]);
    let status = server.get(&format!("deliveries/{}", about.text("delivery_id"))).expect(200);
    status.assert_has(merged(
        about,
        json!({ "state": "delivered", "attempts": 2, "next_attempt_at": null }),
    ));
}

#[test]
fn only_the_admin_sees_a_response_from_an_allowed_network() {
    let server = Server::start();
    let receiver = Receiver::new(|_| Reply::full(500, &[], "internal details"));
    let api = server.new_key(&PERMISSIONS);
    let subscription = api.webhook(&receiver, no_retries());
    let of_event = format!("events/{}/attempts", api.publish("order.paid", json!(1)));

    assert_eq!(server.wait_for_list(&of_event, 1)[0]["response"], "internal details");
    let seen = [of_event, subscription.at("attempts")].map(|path| api.list(&path).remove(0));
    for attempt in seen.into_iter().chain([subscription.act("test")]) {
        attempt.assert_has(json!({ "status": 500, "response": null }));
    }
}

#[test]
fn waiting_deliveries_are_listed_next_first() {
    let server = Server::start();
    let subscription = server.consumer("pull", json!({}));
    let event = |hours| json!({ "type": "a", "data": 1, "deliver_at": time_in(hours * HOUR_MS) });
    let ids = server.publish_all([3, 1, -1, 2].map(event));

    let waiting = server.list(&subscription.at("pending?limit=1"));
    assert_eq!(column(&waiting, "/event_id"), [2, 1, 3, 0].map(|index| &*ids[index]));
    for status in waiting {
        status.assert_has(
            json!({ "state": "pending", "attempts": 0, "subscription_id": subscription.id }),
        );
        let by_id = server.get(&format!("deliveries/{}", status.text("delivery_id"))).expect(200);
        let drift = by_id.time("next_attempt_at").duration_since(status.time("next_attempt_at"));
        assert!(drift.as_millis().abs() < 100);
    }
}
