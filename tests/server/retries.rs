//! The retry schedule, `Retry-After`, and `deliver_at`.

use crate::common::*;
use crate::support::*;

/// The time from the end of the one attempt so far to the next, as the server has planned it.
fn planned_wait_ms(subscription: &Subscription) -> i128 {
    let attempt = subscription.api.wait_for_list(&subscription.at("attempts"), 1).remove(0);
    let path = format!("deliveries/{}", attempt.text("delivery_id"));
    let status = subscription.api.wait_for(&path, json!({ "state": "pending", "attempts": 1 }));
    let span = status.time("next_attempt_at").duration_since(attempt.time("at"));
    span.as_millis() - i128::from(attempt.number("duration_ms"))
}

/// Allows for the jitter, and for a busy machine between the attempt's end and the planning.
#[track_caller]
fn assert_planned(subscription: &Subscription, wait_ms: i128) {
    let planned = planned_wait_ms(subscription);
    assert!(
        (wait_ms - 5..wait_ms * 11 / 10 + 2000).contains(&planned),
        "{planned} ms for {wait_ms}"
    );
}

#[test]
fn waits_double_until_the_retries_are_used_up() {
    let (server, failing) = (Server::start(), Receiver::always(500));
    let retry = json!({ "initial_ms": 40, "max_ms": 160, "max_retries": 4 });
    server.webhook(&failing, json!({ "retry": retry }));
    server.publish_many(1);

    server.wait_for_list("dead", 1)[0]
        .assert_has(json!({ "attempts": 5, "last_error": "webhook_status_500" }));
    let gaps = gaps(&failing.wait_for_exactly(5));
    assert!(gaps.iter().zip([40, 80, 160, 160]).all(|(gap, wait)| *gap >= ms(wait)), "{gaps:?}");
}

#[test]
fn the_first_retry_is_planned_ten_seconds_on_and_keeps_its_time_across_a_kill() {
    let (mut server, failing) = (Server::start(), Receiver::always(500));
    let subscription = server.webhook(&failing, json!({}));
    server.publish_many(1);
    assert_planned(&subscription, 10_000);
    let before = planned_wait_ms(&subscription);

    server.kill_and_restart();
    assert!((planned_wait_ms(&subscription) - before).abs() < 100);
    failing.wait_for_exactly(1);
}

#[test]
fn every_retry_fires_with_a_restart_between_attempts() {
    let (mut server, failing) = (Server::start(), Receiver::always(500));
    let subscription = server.webhook(&failing, retrying(400, 3));
    let id = server.publish("order.paid", json!(1));
    for attempts in 1..=3 {
        failing.wait_for(attempts);
        server.restart();
    }

    server.wait_for_list("dead", 1)[0].assert_has(json!({ "attempts": 4 }));
    let requests = failing.wait_for_exactly(4);
    assert!(gaps(&requests).iter().all(|gap| *gap >= ms(400)), "{:?}", gaps(&requests));
    for request in &requests {
        assert_eq!((request.id(), request.text()), (&*id, requests[0].text()));
        assert_signed(request, &[subscription.secret()]);
    }
    let [first, last] = [0, 3].map(|index| requests[index].header("x-event-timestamp"));
    assert!(first < last, "the timestamp is not made anew");
}

#[test]
fn retry_after_lengthens_the_wait_up_to_the_maximum() {
    let server = Server::start();
    let date = httpdate::fmt_http_date(std::time::SystemTime::now() + ms(30_000_000));
    let cases = [
        (429, "120", 120_000),
        (503, "120", 120_000),
        (503, "99999999999", 600_000),
        (503, &date, 600_000),
        (503, "1", 60_000),
        (503, "soon", 60_000),
        (500, "120", 60_000),
    ];
    let cases = cases.map(|(status, header, wait_ms)| {
        let header = header.to_owned();
        let receiver = Receiver::new(move |_| Reply::full(status, &[("retry-after", &header)], ""));
        (server.webhook(&receiver, json!({ "retry": { "initial_ms": 60_000 } })), receiver, wait_ms)
    });
    server.publish_many(1);
    for (subscription, _, wait_ms) in &cases {
        assert_planned(subscription, *wait_ms);
    }
}

#[test]
fn only_a_2xx_confirms_and_each_failure_has_its_name() {
    let server = Server::start();
    let brief = merged(no_retries(), json!({ "delivery": { "timeout_ms": 100 } }));
    let mut cases = vec![
        (Receiver::new(|_| Reply::Hang), brief, json!("webhook_timeout")),
        (Receiver::new(|_| Reply::Close), no_retries(), json!("webhook_network")),
    ];
    cases.extend(
        [200, 202, 299].map(|status| (Receiver::always(status), no_retries(), Value::Null)),
    );
    let named = |status| {
        (Receiver::always(status), no_retries(), json!(format!("webhook_status_{status}")))
    };
    cases.extend([304, 400, 410, 502].map(named));
    let subscriptions: Vec<_> =
        cases.iter().map(|(it, options, _)| server.webhook(it, options.clone())).collect();
    server.publish_many(1);

    for (subscription, (.., error)) in subscriptions.iter().zip(&cases) {
        assert_eq!(server.wait_for_list(&subscription.at("attempts"), 1)[0]["error"], *error);
        subscription.wait_for_health(json!({ "pending": 0, "dead": u8::from(!error.is_null()) }));
    }
}

#[test]
fn deliver_at_holds_an_event_back_across_a_kill_and_delays_no_other() {
    let (mut server, receiver) = (Server::start(), Receiver::ok());
    let subscription = server.webhook(&receiver, json!({}));
    let at = |time: &str| json!({ "type": "reminder.due", "data": 1, "deliver_at": time });
    let (soon, distant) = (time_in(700), "2100-01-01T02:00:00+02:00");
    let ids = server.publish_all([at(distant), at(&soon), at(LONG_AGO)]);
    server.kill_and_restart();

    receiver.wait_for_ids(&ids[1..]);
    let attempts = server.wait_for_list(&format!("events/{}/attempts", ids[1]), 1);
    // The server keeps its own time, which may differ from the wall clock by a rounding.
    assert!(attempts[0].time("at") + ms(5) >= soon.parse::<jiff::Timestamp>().unwrap());
    let waiting = server.wait_for_list(&subscription.at("pending"), 1).remove(0);
    waiting.assert_has(json!({ "event_id": ids[0], "attempts": 0 }));
    let error = waiting.time("next_attempt_at").duration_since(distant.parse().unwrap());
    assert!(error.as_millis().abs() < 100);
    server.get("stats").expect(200).assert_has(json!({ "pending": 1, "oldest_pending_ms": 0 }));
}
