//! What ends with time: pending deliveries, dead letters, deleted subscriptions and history.

use crate::common::*;
use crate::support::*;

#[test]
fn a_delivery_due_for_pending_ttl_dies_whatever_held_it() {
    let (server, receiver, failing) =
        (Server::with("pending_ttl", "1s"), Receiver::ok(), Receiver::always(500));
    let [paused, deleted] = [(); 2].map(|()| server.webhook(&receiver, json!({})));
    paused.act("pause");
    deleted.act("pause");
    let unread = server.consumer("pull", json!({}));
    let unread_stream = server.consumer("stream", json!({}));
    let circuit = json!({ "failures": 5, "cooldown_ms": HOUR_MS, "max_cooldown_ms": HOUR_MS });
    let broken =
        server.webhook(&failing, merged(retrying(1, 10_000), json!({ "circuit": circuit })));
    server.publish_many(300);
    server.publish_event(json!({ "type": "a", "data": "not due", "deliver_at": time_in(HOUR_MS) }));
    server.delete(&deleted.path).expect(204);

    for subscription in [&paused, &deleted, &unread, &unread_stream, &broken] {
        subscription.wait_for_health(json!({ "pending": 1, "dead": 300 }));
    }
    deleted.act("restore");
    let letters = server.list("dead?limit=1000");
    assert_eq!(column(&letters, "/last_error"), ["expired"; 1500]);
    let lived =
        |letter: &Value| letter.time("dead_at").duration_since(letter["event"].time("time"));
    assert!(letters.iter().all(|letter| lived(letter).as_millis() >= 990));
    assert_eq!(receiver.count(), 0);

    paused.act("resume");
    server.post("dead/replay", json!({ "subscription_id": paused.id })).expect(202);
    receiver.wait_for(1);
}

#[test]
fn all_the_overdue_deliveries_of_an_ordering_key_die_in_one_round() {
    let server = Server::with("pending_ttl", "1s");
    let subscription = server.consumer("pull", json!({ "ordered": true }));
    // At one for each round of housekeeping, these would outlast the test's patience.
    server.publish_many(130);
    subscription.wait_for_health(json!({ "pending": 0, "dead": 130 }));
}

#[test]
fn deliveries_that_wait_too_long_behind_their_key_die_untried_and_its_first_goes_on() {
    let (server, receiver) = (Server::with("pending_ttl", "2s"), Receiver::ok());
    server.webhook(&receiver, json!({ "ordered": true }));
    let behind = json!({ "type": "a", "data": "behind" });
    let head = json!({ "type": "a", "data": "head", "deliver_at": time_in(3500) });
    let ids = server.publish_all([head, behind.clone(), behind]);

    assert_eq!(sorted(event_ids(&server.wait_for_list("dead", 2))), ids[1..]);
    assert_eq!(receiver.wait_for_exactly(1)[0].id(), ids[0]);
}

#[test]
fn dead_letters_and_deleted_subscriptions_end_after_dead_retention() {
    let (mut server, failing) = (Server::start(), Receiver::always(500));
    let dying = server.webhook(&failing, no_retries());
    let deleted = server.consumer("pull", json!({}));
    let ids = server.publish_many(3);
    server.delete(&deleted.path).expect(204);
    dying.wait_for_health(json!({ "dead": 3 }));

    server.configure(|setup| setup.set("dead_retention", "300ms"));
    server.restart();
    dying.wait_for_health(json!({ "dead": 0 }));
    server.post(&format!("dead/{}/replay", ids[0]), json!({})).refused(404, "not_found");
    until_equal(404, || server.get(&deleted.path).status);
    server.post(&deleted.at("restore"), json!({})).refused(404, "not_found");
}

#[test]
fn old_history_frees_the_disk_and_spares_what_is_pending_or_dead() {
    let mut server = Setup::embedded().set("history_retention", "1s").start();
    let failing = Receiver::always(500);
    let waiting = server.consumer("pull", json!({ "types": ["waits"] }));
    server.webhook(&failing, merged(no_retries(), json!({ "types": ["dies"] })));
    let [waits, dies] = ["waits", "dies"].map(|name| server.publish(name, json!(name)));
    let filler = json!({ "type": "filler", "data": "x".repeat(100_000) });
    let finished = server.publish_all(vec![filler; 100]);

    let data_dir = server.setup().data_dir();
    until_equal(404, || server.get(&format!("events/{}", finished[99])).status);
    eventually("the disk comes back", || {
        let sizes = files_under(&data_dir.join("log")).into_iter().flat_map(|file| file.metadata());
        sizes.map(|file| file.len()).sum::<u64>() < 5_000_000
    });
    server.kill_and_restart();
    assert_eq!(event_ids(&waiting.pull(json!({}))), [&*waits]);
    assert_eq!(event_ids(&server.list("dead")), [&*dies]);
    assert_eq!(server.get(&format!("events/{waits}")).expect(200)["data"], "waits");
    assert_eq!(server.get("stats").expect(200)["published"], 102);
}

#[test]
fn above_history_max_size_the_oldest_finished_events_go_early() {
    let server = Setup::embedded().set("history_max_size", "8MiB").start();
    let waiting = server.consumer("pull", json!({ "types": ["waits"] }));
    let waits = server.publish("waits", json!(1));
    let filler = json!("x".repeat(500_000));
    let finished: Vec<_> = (0..40).map(|_| server.publish("filler", filler.clone())).collect();

    until_equal(404, || server.get(&format!("events/{}", finished[0])).status);
    server.get(&format!("events/{}", finished[39])).expect(200);
    assert_eq!(event_ids(&waiting.pull(json!({}))), [waits]);
}
