//! A handler has a webhook's options and dead letters.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use hookloft::{
    CircuitPolicy, CircuitState, Event, Failure, NewEvent, Period, RateLimit, RetryPolicy,
    SubscriptionId, SubscriptionOptions, Workspace,
};
use tokio::sync::oneshot;

use crate::common::{
    Handled, Inbox, dead_letters, health, inbox, last_complaint, ms, numbered, recorder, retrying,
    sorted, workspace,
};

/// Registers a handler that fails until the flag is raised.
async fn unwell(
    bus: &Workspace,
    options: SubscriptionOptions,
) -> (SubscriptionId, Arc<AtomicBool>) {
    let well = Arc::new(AtomicBool::new(false));
    let seen = well.clone();
    let handler = move |_| ready(if seen.load(SeqCst) { Ok(()) } else { Err("unwell".into()) });
    (bus.on_with("unwell", options, handler).await.unwrap(), well)
}

/// Registers a handler whose calls the test answers.
async fn puppet(
    bus: &Workspace,
    options: SubscriptionOptions,
) -> Inbox<(u32, oneshot::Sender<Handled>)> {
    let (tell, calls) = inbox();
    let handler = move |event: Event| {
        let (reply, answer) = oneshot::channel();
        let _ = tell.send((event.data().unwrap(), reply));
        async { answer.await? }
    };
    bus.on_with("puppet", options, handler).await.unwrap();
    calls
}

#[tokio::test]
async fn retries_wait_their_turn_and_end_in_a_dead_letter() {
    let (bus, (tell, mut calls)) = (workspace().await, inbox());
    let options = retrying(0).retry(RetryPolicy { initial_ms: 50, max_ms: 1000, max_retries: 2 });
    let fail = move |event: Event| {
        tell.send((event.id(), Instant::now())).unwrap();
        ready(Err(std::io::Error::other("no database").into()))
    };
    let id = bus.on_with("fails", options, fail).await.unwrap();
    let event = bus.publish("order.paid", 1).await.unwrap();
    let dead = &dead_letters(&bus, 1).await[0];
    assert_eq!((dead.event.id(), dead.attempts, dead.last_error), (event, 3, Failure::Handler));
    assert_eq!(last_complaint(&bus, id).await, "no database");
    let calls = calls.take(3).await;
    assert!(calls.iter().all(|call| call.0 == event));
    assert!(calls[1].1 - calls[0].1 >= ms(48) && calls[2].1 - calls[1].1 >= ms(98));
}

#[tokio::test]
async fn dead_letters_and_history_can_be_replayed() {
    let bus = workspace().await;
    let (id, well) = unwell(&bus, retrying(0)).await;
    let first = bus.publish_batch(numbered(0..3)).await.unwrap()[0].event_id;
    let dead = dead_letters(&bus, 3).await;
    assert_eq!(bus.replay_dead_event(first).await, Ok(1));
    health(&bus, id, |it| it.failed_attempts == 4).await;
    assert_eq!(dead_letters(&bus, 3).await[0].replay_count, 1);

    well.store(true, SeqCst);
    bus.replay_dead(Some(id), Period::default()).await.unwrap();
    health(&bus, id, |it| (it.delivered, it.dead) == (3, 0)).await;
    let since = dead.iter().map(|it| it.event.time()).min();
    bus.replay_history(id, Period { since, until: None }).await.unwrap();
    health(&bus, id, |it| it.delivered == 6).await;
}

#[tokio::test]
async fn a_rate_limit_holds_events_back_and_spends_no_attempt() {
    let (bus, (record, mut seen)) = (workspace().await, recorder());
    let limit = RateLimit { per_second: 0.001, burst: Some(2) };
    let id = bus.on_with("slow", retrying(0).rate_limit(limit), record).await.unwrap();
    bus.publish_batch(numbered(0..5)).await.unwrap();
    seen.take(2).await;
    seen.assert_quiet().await;
    assert_eq!(health(&bus, id, |it| it.pending == 3).await.failed_attempts, 0);
    bus.update_subscription(id, SubscriptionOptions::new().rate_limit(None)).await.unwrap();
    seen.take(3).await;
}

#[tokio::test]
async fn the_circuit_opens_spares_the_backlog_and_closes() {
    let bus = workspace().await;
    let circuit = CircuitPolicy { failures: 5, cooldown_ms: 50, max_cooldown_ms: 50 };
    let (id, well) = unwell(&bus, retrying(10_000).circuit(circuit).max_in_flight(1)).await;
    bus.publish_batch(numbered(0..300)).await.unwrap();
    let open = health(&bus, id, |it| it.circuit != CircuitState::Closed).await;
    assert!(open.failed_attempts < 300, "{open:?}");
    well.store(true, SeqCst);
    health(&bus, id, |it| (it.delivered, it.circuit) == (300, CircuitState::Closed)).await;
}

#[tokio::test]
async fn calls_overlap_up_to_max_in_flight() {
    let bus = workspace().await;
    let mut calls = puppet(&bus, retrying(0).max_in_flight(3)).await;
    bus.publish_batch(numbered(0..5)).await.unwrap();
    let mut under_way = calls.take(3).await;
    calls.assert_quiet().await;
    under_way.remove(0).1.send(Ok(())).unwrap();
    under_way.push(calls.next().await);
    calls.assert_quiet().await;
}

#[tokio::test]
async fn an_ordering_key_waits_for_its_retries_and_holds_up_no_other() {
    let bus = workspace().await;
    let mut calls = puppet(&bus, retrying(5).ordered(true)).await;
    let keyed = |key, number: u32| NewEvent::new("order.paid", number).ordering_key(key);
    bus.publish_batch(vec![keyed("a", 0), keyed("a", 1), keyed("a", 2)]).await.unwrap();
    let (_, held) = calls.next().await;
    bus.publish_event(keyed("b", 9)).await.unwrap();
    let (other, _unanswered) = calls.next().await;
    assert_eq!(other, 9);
    held.send(Err("not yet".into())).unwrap();
    for expected in 0..3 {
        let (number, reply) = calls.next().await;
        assert_eq!(number, expected);
        reply.send(Ok(())).unwrap();
    }
}

#[tokio::test]
async fn registering_again_replaces_the_function_patterns_and_filter() {
    let (bus, (old, mut by_old), (new, mut by_new)) = (workspace().await, recorder(), recorder());
    let id = bus.on("mailer", ["user.*"], old).await.unwrap();
    let options = SubscriptionOptions::handler(["order.*"]).filter("data > 1");
    assert_eq!(bus.on_with("mailer", options, new).await, Ok(id));
    bus.publish("user.created", 9).await.unwrap();
    bus.publish_batch(numbered(0..4)).await.unwrap();
    assert_eq!(sorted(by_new.take(2).await), [2, 3]);
    tokio::join!(by_old.assert_quiet(), by_new.assert_quiet());
}
