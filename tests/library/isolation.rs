//! Handlers that block, panic and hang.

use std::future::pending;
use std::sync::mpsc;

use hookloft::{Event, Failure};

use crate::common::{
    Handled, PATIENCE, dead_letters, health, inbox, last_complaint, ms, numbered, recorder,
    retrying, sorted, workspace,
};

async fn bad_handlers_stall_no_other() {
    let bus = workspace().await;
    let (tell, mut blocked) = inbox();
    let mut releases = Vec::new();
    // More of them than the runtime has threads.
    for name in ["first", "second", "third"] {
        let ((release, gate), tell) = (mpsc::channel::<()>(), tell.clone());
        let block = move |_| {
            let _ = (tell.send(()), gate.recv_timeout(PATIENCE * 2));
            async { Ok(()) }
        };
        releases.push((bus.on_with(name, retrying(0), block).await.unwrap(), release));
    }
    let panics = bus
        .on_with("panics", retrying(0).circuit(None), async |_| panic!("on purpose"))
        .await
        .unwrap();
    bus.on_with("hangs", retrying(0), |_| pending()).await.unwrap();
    let (record, mut seen) = recorder();
    let with_timer = move |event| {
        let record = record.clone();
        async move {
            tokio::time::sleep(ms(1)).await;
            record(event).await
        }
    };
    bus.on("well", ["*"], with_timer).await.unwrap();

    bus.publish_batch(numbered([0])).await.unwrap();
    blocked.take(3).await;
    bus.publish_batch(numbered(1..10)).await.unwrap();
    assert_eq!(sorted(seen.take(10).await), Vec::from_iter(0..10));
    health(&bus, panics, |it| it.dead == 10).await;
    assert_eq!(last_complaint(&bus, panics).await, "the handler panicked: on purpose");

    for (id, release) in releases {
        assert_eq!(health(&bus, id, |_| true).await.delivered, 0);
        drop(release);
        health(&bus, id, |it| it.delivered == 10).await;
    }
}

#[tokio::test(flavor = "current_thread")]
async fn bad_handlers_stall_no_other_on_one_thread() {
    bad_handlers_stall_no_other().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn bad_handlers_stall_no_other_on_several_threads() {
    bad_handlers_stall_no_other().await;
}

#[tokio::test]
async fn a_handler_that_panics_before_its_future_goes_on() {
    let (bus, (record, mut seen)) = (workspace().await, recorder());
    let picky = move |event: Event| {
        assert_ne!(event.data(), Ok(0));
        record(event)
    };
    bus.on_with("picky", retrying(0), picky).await.unwrap();
    bus.publish_batch(numbered(0..2)).await.unwrap();
    assert_eq!(seen.next().await, 1);
    assert_eq!(dead_letters(&bus, 1).await[0].event.data(), Ok(0));
}

#[tokio::test]
async fn a_call_that_times_out_is_cancelled_and_fails() {
    let (bus, (tell, mut calls)) = (workspace().await, inbox());
    let hang = move |_| {
        let (alive, dropped) = tokio::sync::oneshot::channel::<()>();
        tell.send(dropped).unwrap();
        async move {
            let _alive = alive;
            pending::<Handled>().await
        }
    };
    let id = bus.on_with("hangs", retrying(1).timeout(ms(50)), hang).await.unwrap();
    bus.publish("order.paid", 1).await.unwrap();
    let dead = &dead_letters(&bus, 1).await[0];
    assert_eq!((dead.attempts, dead.last_error), (2, Failure::Handler));
    assert_eq!(last_complaint(&bus, id).await, "the handler took over 50ms");
    for dropped in calls.take(2).await {
        crate::common::in_time(dropped).await.unwrap_err();
    }
}

#[tokio::test]
async fn a_call_that_blocks_past_its_deadline_fails_but_not_those_behind_it() {
    let (bus, (release, gate)) = (workspace().await, mpsc::channel::<()>());
    let block = move |_| {
        let _ = gate.recv_timeout(PATIENCE * 2);
        async { Ok(()) }
    };
    let id = bus.on_with("blocks", retrying(0).timeout(ms(1000)), block).await.unwrap();
    bus.publish_batch(numbered(0..5)).await.unwrap();
    dead_letters(&bus, 1).await;
    drop(release);
    assert_eq!(health(&bus, id, |it| it.pending == 0).await.delivered, 4);
}
