//! Rate limits, concurrency, and keeping one subscription's trouble from the others.

use std::time::Instant;

use crate::common::*;
use crate::support::*;

fn limited(per_second: f64) -> Value {
    json!({ "rate_limit": { "per_second": per_second } })
}

#[test]
fn what_exceeds_the_rate_waits_and_spends_no_attempt() {
    let (server, receiver) = (Server::start(), Receiver::ok());
    let subscription = server.webhook(&receiver, limited(1.0 / 60.0));
    server.publish_many(5);

    receiver.wait_for_exactly(1);
    for waiting in server.wait_for_list(&subscription.at("pending"), 4) {
        assert_eq!(waiting["attempts"], 0);
    }
    server.post(&subscription.at("test"), json!({})).refused(429, "rate_limited");
    subscription.change(json!({ "rate_limit": null }));
    receiver.wait_for_exactly(5);
}

#[test]
fn a_burst_goes_at_once_in_every_mode() {
    let (server, receiver) = (Server::start(), Receiver::ok());
    let options = json!({ "rate_limit": { "per_second": 0.01, "burst": 3 } });
    server.webhook(&receiver, options.clone());
    let pull = server.consumer("pull", options.clone());
    let mut stream = server.consumer("stream", options).stream(30_000);
    let ids = server.publish_many(10);

    receiver.wait_for_exactly(3);
    assert_eq!(event_ids(&pull.pull(json!({}))), ids[..3]);
    assert!(pull.pull(json!({})).is_empty());
    assert_eq!(event_ids(&[stream.item(), stream.item(), stream.item()]), ids[..3]);
    assert!(stream.is_quiet_for(ms(100)));
}

#[test]
fn the_rate_covers_first_tries_and_retries_together() {
    let server = Server::start();
    let receiver = Receiver::new(|it| Reply::status(if it.try_number == 1 { 500 } else { 200 }));
    server.webhook(&receiver, merged(retrying(1, 1), limited(100.0)));
    let began = Instant::now();
    server.publish_many(30);

    // The default burst is 20 ms of traffic: two.
    for (request, earlier) in receiver.wait_for(60).iter().skip(1).zip(0..) {
        assert!(request.at - began + ms(20) >= ms(10) * earlier, "request {earlier} is early");
    }
}

#[test]
fn attempts_overlap_up_to_max_in_flight() {
    let (server, (receiver, release)) = (Server::start(), Receiver::holding());
    let subscription = server
        .webhook(&receiver, json!({ "max_in_flight": 3, "delivery": { "timeout_ms": 60_000 } }));
    server.publish_many(100);
    receiver.wait_for_exactly(3);

    subscription.change(json!({ "max_in_flight": null }));
    receiver.wait_for_exactly(64);
    release.set(true);
    receiver.wait_for_exactly(100);
}

#[test]
fn hanging_endpoints_with_backlogs_hold_up_nobody_even_on_their_host() {
    let server = Server::start();
    let host =
        Receiver::new(|it| if it.path == "/hook" { Reply::Hang } else { Reply::status(200) });
    // No attempt ends within the test, so whatever is delivered has not waited for one.
    let hanging = json!({ "max_in_flight": 20, "delivery": { "timeout_ms": 300_000 } });
    for _ in 0..8 {
        server.webhook(&host, hanging.clone());
    }
    server.publish_many(5000);
    host.wait_for(8);

    for api in [server.api(), server.new_workspace("other")] {
        let healthy = api.webhook(&host, json!({ "delivery": { "url": host.url() + "/well" } }));
        api.publish_many(200);
        healthy.wait_for_health(json!({ "delivered": 200, "failed_attempts": 0 }));
    }
    assert_eq!(server.get("stats").expect(200)["pending"], 8 * 5200);
}

#[test]
fn a_test_that_waits_for_its_turn_is_not_sent_after_a_deletion() {
    let (server, receiver) = (Server::start(), Receiver::ok());
    let subscription = server.webhook(&receiver, json!({ "rate_limit": { "per_second": 0.1 } }));
    subscription.act("test");
    let mut waiting = server.begin("POST", &subscription.at("test"), &[], b"");
    server.wait_for_list("events?type=hookloft.test", 2);
    server.delete(&subscription.path).expect(204);
    waiting.receive().unwrap().refused(404, "not_found");
    assert_eq!(receiver.count(), 1);
}
