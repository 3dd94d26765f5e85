//! Dead letters, and sending things again.

use std::thread::sleep;

use crate::common::*;
use crate::support::*;

/// A time after all that has happened, and before all that will.
fn dividing_time() -> String {
    sleep(ms(5));
    let time = time_in(0);
    sleep(ms(5));
    time
}

#[test]
fn a_replay_goes_only_where_the_event_died_on_a_fresh_schedule() {
    let (server, (receiver, well), healthy) =
        (Server::start(), Receiver::failing(502), Receiver::ok());
    let subscription = server.webhook(&receiver, retrying(1, 1));
    server.webhook(&healthy, json!({}));
    let id = server.publish("order.paid", json!(1));
    let replay = || server.send("POST", &format!("dead/{id}/replay"), "");

    let mut deaths = Vec::new();
    for replay_count in 0..2 {
        let letter = server.wait_for_list("dead", 1).remove(0);
        letter.assert_has(json!({
            "event": receiver.received()[0].json(), "subscription_id": subscription.id, "attempts": 2,
            "replay_count": replay_count, "last_error": "webhook_status_502",
        }));
        let status = server.get(&format!("deliveries/{}", letter.text("delivery_id"))).expect(200);
        assert_eq!(status["state"], "dead");
        deaths.push(letter.time("dead_at"));
        subscription.act("pause");
        assert_eq!(replay().expect(202), json!({ "replayed": 1 }));
        assert!(server.list("dead").is_empty());
        replay().refused(404, "not_found");
        well.set(replay_count == 1);
        subscription.act("resume");
    }
    assert!(deaths[0] < deaths[1]);
    receiver.wait_for_exactly(5);
    subscription.wait_for_health(json!({ "pending": 0, "dead": 0, "delivered": 1 }));
    assert_eq!(healthy.count(), 1);
}

#[test]
fn dead_letters_are_listed_newest_first_and_can_be_deleted() {
    let (mut server, failing) = (Server::start(), Receiver::always(400));
    let [one, _] = [(); 2].map(|()| server.webhook(&failing, no_retries()));
    let ids = [2, 4].map(|dead| {
        dividing_time();
        let id = server.publish("order.paid", json!(1));
        server.wait_for_list("dead", dead);
        id
    });
    assert_eq!(event_ids(&server.list("dead?limit=3")), [1, 1, 0, 0].map(|index| &*ids[index]));
    assert_eq!(server.list(&format!("dead?subscription_id={}", one.id)).len(), 2);

    server.delete(&format!("dead/{}", ids[1])).expect(204);
    server.delete(&format!("dead/{}", ids[1])).refused(404, "not_found");
    server.kill_and_restart();
    assert_eq!(event_ids(&server.list("dead")), [&*ids[0]; 2]);
    assert_eq!(
        server.post(&format!("dead/{}/replay", ids[0]), json!({})).expect(202)["replayed"],
        2
    );
}

#[test]
fn one_delivery_can_be_replayed_dead_or_delivered() {
    let (server, (receiver, well), other) =
        (Server::start(), Receiver::failing(500), Receiver::always(500));
    let subscription = server
        .webhook(&receiver, merged(no_retries(), json!({ "delivery": { "format": "svix" } })));
    server.webhook(&other, no_retries());
    server.publish_many(1);
    server.wait_for_list("dead", 2);
    let delivery = receiver.ids().remove(0);

    well.set(true);
    for delivered in 1..=2 {
        server.post(&format!("deliveries/{delivery}/replay"), json!({})).expect(202);
        subscription.wait_for_health(json!({ "delivered": delivered, "pending": 0, "dead": 0 }));
    }
    assert_eq!(receiver.ids(), [&*delivery; 3]);
    assert_eq!(other.count(), 1);
}

#[test]
fn a_bulk_replay_takes_the_letters_of_one_subscription_and_period() {
    let (server, (receiver, well)) = (Server::start(), Receiver::failing(500));
    let [chosen, other] = [(); 2].map(|()| server.webhook(&receiver, no_retries()));
    let [_, (since, ids), (until, _)] = [6, 12, 18].map(|dead| {
        let batch = (dividing_time(), server.publish_many(3));
        server.wait_for_list("dead", dead);
        batch
    });

    well.set(true);
    server
        .post("dead/replay", json!({ "since": until, "until": since }))
        .refused(422, "validation_failed");
    server
        .post(
            "dead/replay",
            json!({ "subscription_id": chosen.id, "since": since, "until": until }),
        )
        .expect(202);
    receiver.wait_for_exactly(21);
    assert_eq!(sorted(receiver.ids().split_off(18)), ids);
    assert_eq!(other.read()["health"]["dead"], 9);

    server.send("POST", "dead/replay", "").expect(202);
    server.wait_for("stats", json!({ "delivered": 18, "dead": 0, "pending": 0 }));
}

#[test]
fn a_replay_cannot_begin_in_the_future_by_more_than_clocks_differ() {
    let server = Server::start();
    let subscription = server.consumer("pull", json!({}));
    for route in ["dead/replay", &subscription.at("replay")] {
        server.post(route, json!({ "since": time_in(1_800_000) })).invalid("since");
        server.post(route, json!({ "since": time_in(30_000) })).expect(202);
    }
}

#[test]
fn a_bulk_replay_does_not_feed_on_what_dies_again() {
    let (server, failing) = (Server::start(), Receiver::always(400));
    let subscription = server.webhook(&failing, no_retries());
    server.publish_many(1200);
    subscription.wait_for_health(json!({ "dead": 1200 }));

    server.post("dead/replay", json!({})).expect(202);
    server.wait_for_list("replays", 0);
    subscription.wait_for_health(json!({ "dead": 1200, "failed_attempts": 2400 }));
}

#[test]
fn a_history_replay_sends_what_matches_now_whether_or_not_it_went_before() {
    let (server, receiver) = (Server::start(), Receiver::ok());
    server.publish("order.paid", json!(1));
    let since = dividing_time();
    let unseen = server.publish("order.paid", json!(1));
    let subscription =
        server.webhook(&receiver, json!({ "types": ["order.*"], "filter": "data > 0" }));
    let delivered = server.publish("order.sent", json!(2));
    server.publish_all([
        json!({ "type": "order.paid", "data": 0 }),
        json!({ "type": "user.new", "data": 1 }),
    ]);
    let until = dividing_time();
    server.publish("order.paid", json!(3));
    subscription.wait_for_health(json!({ "delivered": 2 }));

    server.post(&subscription.at("replay"), json!({})).invalid("since");
    server.post(&subscription.at("replay"), json!({ "since": since, "until": until })).expect(202);
    receiver.wait_for_exactly(4);
    assert_eq!(sorted(receiver.ids().split_off(2)), [unseen, delivered]);
}

#[test]
fn a_history_replay_sends_nothing_before_its_deliver_at() {
    let (server, receiver) = (Server::start(), Receiver::ok());
    server.publish_event(json!({ "type": "a", "data": 1, "deliver_at": time_in(HOUR_MS) }));
    let due = server.publish_event(json!({ "type": "a", "data": 2, "deliver_at": LONG_AGO }));
    let subscription = server.webhook(&receiver, json!({}));

    server.post(&subscription.at("replay"), json!({ "since": LONG_AGO })).expect(202);
    assert_eq!(receiver.wait_for_exactly(1)[0].id(), due);
}

#[test]
fn bulk_replays_survive_a_kill_and_obey_the_rate_limit() {
    const EVENTS: usize = 3000;
    let mut server = Server::start();
    let dying = server.consumer("pull", no_retries());
    let ids = server.publish_many(EVENTS);
    while dying.read()["health"]["pending"] != 0 {
        dying.answer("nack", &dying.pull(json!({ "max": 1000 })));
    }
    let (receiver, slowly) = (Receiver::ok(), json!({ "rate_limit": { "per_second": 0.001 } }));
    let newcomer = server.webhook(&receiver, slowly);

    server.post("dead/replay", json!({})).expect(202);
    server.post(&newcomer.at("replay"), json!({ "since": LONG_AGO })).expect(202);
    server.kill_and_restart();
    dying.wait_for_health(json!({ "pending": EVENTS, "dead": 0 }));
    server.wait_for_list("replays", 0);
    assert!(receiver.count() <= 2, "one a start, and no more");
    newcomer.change(json!({ "rate_limit": null }));
    receiver.wait_for_ids(&ids);
}

#[test]
fn a_live_event_does_not_wait_behind_a_bulk_replay() {
    let (server, receiver) = (Server::start(), Receiver::ok());
    server.publish_many(5000);
    // At this rate the replay takes far longer than the test's patience.
    let subscription = server.webhook(&receiver, json!({ "rate_limit": { "per_second": 50 } }));
    server.post(&subscription.at("replay"), json!({ "since": LONG_AGO })).expect(202);
    server.wait_for_list("replays", 0);
    receiver.wait_for_ids(&server.publish_many(3));
}
