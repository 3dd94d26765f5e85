//! Signals and kills, with work under way.

use std::collections::BTreeSet;
use std::thread;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::common::*;
use crate::support::*;

fn four_at_a_time() -> Value {
    merged(no_retries(), json!({ "max_in_flight": 4, "delivery": { "timeout_ms": 300_000 } }))
}

#[test]
fn a_signal_fails_readiness_and_lets_attempts_end_so_that_none_is_sent_twice() {
    for signal in ["TERM", "INT"] {
        let (mut server, (receiver, release)) =
            (Server::with("shutdown_grace", "10m"), Receiver::holding());
        server.webhook(&receiver, four_at_a_time());
        let ids = server.publish_many(20);
        receiver.wait_for(4);

        server.process().signal(signal);
        until_equal(503, || server.get("/readyz").status);
        server.get("/healthz").expect(200);
        release.set(true);
        assert!(server.wait_for_exit().success());
        assert_eq!(receiver.count(), 4);
        server.start_again();
        server.wait_for("stats", json!({ "delivered": 20, "pending": 0 }));
        assert_eq!(sorted(receiver.ids()), ids);
    }
}

#[test]
fn an_attempt_that_is_cut_off_is_made_again_and_not_counted() {
    for end in [Server::stop, Server::kill] {
        let (mut server, (receiver, release)) =
            (Server::with("shutdown_grace", "100ms"), Receiver::holding());
        server.webhook(&receiver, four_at_a_time());
        server.publish_many(20);
        receiver.wait_for(4);

        end(&mut server);
        release.set(true);
        server.start_again();
        server.wait_for("stats", json!({ "delivered": 20, "pending": 0, "failed_attempts": 0 }));
        assert_eq!(receiver.count(), 24);
    }
}

#[test]
fn stops_under_load_neither_lose_nor_repeat() {
    let (receiver, ids) = deliver_under_load(3, Server::restart);
    assert_eq!(sorted(receiver.ids()), ids);
}

/// `HOOKLOFT_TEST_KILLS=1000` makes this the long run.
#[test]
fn kills_under_load_lose_nothing_and_split_no_batch() {
    let kills = std::env::var("HOOKLOFT_TEST_KILLS").map_or(8, |count| count.parse().unwrap());
    let (receiver, ids) = deliver_under_load(kills, Server::kill_and_restart);
    assert_eq!(Vec::from_iter(BTreeSet::from_iter(receiver.ids())), ids);
}

/// Publishes from several threads while the server is interrupted, until all has been delivered.
/// Returns the ids that were accepted, in order.
fn deliver_under_load(times: usize, interrupt: fn(&mut Server)) -> (Receiver, Vec<String>) {
    let (mut server, receiver, done) = (Server::start(), Receiver::ok(), Switch::default());
    let sent = server.webhook(&receiver, retrying(10, 10_000));
    let unread = server.consumer("pull", json!({}));
    let publishers = [1, 2, 5].map(|size| {
        let (api, done) = (server.api(), done.clone());
        thread::spawn(move || {
            let batches = (0..).take_while(|_| !done.is_on());
            batches
                .flat_map(|number| publish_until_accepted(&api, size, number))
                .collect::<Vec<_>>()
        })
    });
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..times {
        // Long enough, now and then, to fall in a checkpoint.
        let longest = if random.random_ratio(1, 8) { 700 } else { 100 };
        thread::sleep(ms(random.random_range(0..longest)));
        interrupt(&mut server);
    }
    receiver.wait_for(1);
    done.set(true);
    let ids = sorted(publishers.map(|publisher| publisher.join().unwrap()).concat());

    sent.wait_for_health(json!({ "pending": 0, "dead": 0, "delivered": ids.len() }));
    assert_eq!(unread.read()["health"]["pending"], ids.len());
    assert_eq!(server.get("stats").expect(200)["published"], ids.len());
    assert_eq!(reversed(column(&server.list("events?limit=1000"), "/event_id")), ids);
    (receiver, ids)
}

/// Does as a publisher should after a lost connection: it repeats the request with the same keys.
fn publish_until_accepted(api: &Api, size: usize, number: usize) -> Vec<String> {
    let event = |index| json!({ "type": "load", "data": number, "idempotency_key": format!("{size}-{number}-{index}") });
    let body = json!({ "events": Vec::from_iter((0..size).map(event)) }).to_string();
    let answer = poll(|| match api.try_send("POST", "events/batch", &[], body.as_bytes()) {
        Ok(answer) if answer.status == 202 => Ok(answer.json()),
        other => Err(format!("{other:?}")),
    });
    let results = answer.items("data");
    assert!(
        results.iter().all(|it| it["duplicate"] == results[0]["duplicate"]),
        "a part was kept: {answer}"
    );
    column(results, "/event_id")
}
