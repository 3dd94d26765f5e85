//! Shutting down, dropping, and opening again.

use std::future::pending;
use std::sync::{Arc, mpsc};

use hookloft::{Bus, Error, Event, block_on};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::common::{
    Folder, PATIENCE, health, in_time, inbox, ms, numbered, recorder, retrying, sorted, until,
};

/// Opens the folder, and expects the handler `mailer` to be owed exactly these.
async fn assert_owed(folder: &Folder, expected: impl IntoIterator<Item = u32>) {
    let (bus, (record, mut seen), expected) =
        (folder.open().await, recorder(), Vec::from_iter(expected));
    bus.on_with("mailer", retrying(0), record).await.unwrap();
    assert_eq!(sorted(seen.take(expected.len()).await), expected);
    seen.assert_quiet().await;
}

#[tokio::test]
async fn events_wait_for_a_handler_that_is_not_registered() {
    let folder = Folder::new();
    let bus = folder.open().await;
    let id = bus.on_with("mailer", retrying(0), async |_| Ok(())).await.unwrap();
    bus.shutdown().await.unwrap();
    for round in 0..2 {
        let bus = folder.open().await;
        bus.publish_batch(numbered(round * 5..round * 5 + 5)).await.unwrap();
        tokio::time::sleep(ms(100)).await;
        assert_eq!(health(&bus.workspace("default"), id, |_| true).await.failed_attempts, 0);
        bus.shutdown().await.unwrap();
    }
    assert_owed(&folder, 0..10).await;
}

#[tokio::test]
async fn shutdown_lets_calls_end_and_publish() {
    let (folder, (tell, mut calls), gate) = (Folder::new(), inbox(), Arc::new(Semaphore::new(0)));
    let bus = folder.open().await;
    let (publisher, held) = (bus.clone(), gate.clone());
    let slow = move |_| {
        let (bus, gate, _) = (publisher.clone(), held.clone(), tell.send(()));
        async move {
            drop(gate.acquire().await?);
            Ok(bus.publish("receipt.sent", 7).await.map(drop)?)
        }
    };
    bus.on_with("mailer", retrying(0), slow).await.unwrap();
    bus.publish("order.paid", 1).await.unwrap();
    calls.next().await;
    let open_gate = async {
        until(async || bus.readiness(), Result::is_err).await.unwrap_err();
        tokio::time::sleep(ms(100)).await;
        gate.add_permits(1);
    };
    let (first, second, ()) =
        in_time(async { tokio::join!(bus.shutdown(), bus.shutdown(), open_gate) }).await;
    assert_eq!((first, second), (Ok(()), Ok(())));
    assert_eq!(bus.publish("order.paid", 2).await, Err(Error::ShutDown));
    assert_owed(&folder, [7]).await;
}

#[tokio::test]
async fn a_call_that_outlasts_the_grace_is_not_counted_and_comes_again() {
    let (folder, (tell, mut calls)) = (Folder::new(), inbox());
    let bus = folder.builder().shutdown_grace(ms(50)).open().await.unwrap();
    bus.on_with("mailer", retrying(0), move |_| (tell.send(()), pending()).1).await.unwrap();
    bus.publish("order.paid", 1).await.unwrap();
    calls.next().await;
    in_time(bus.shutdown()).await.unwrap();
    assert_owed(&folder, [1]).await;
}

#[tokio::test]
async fn a_folder_opens_again_at_once_many_times_and_repeats_nothing() {
    let (folder, (record, mut seen)) = (Folder::new(), recorder());
    // Old handles hold nothing that a new bus needs.
    let mut old = Vec::new();
    for round in 0..40 {
        let bus = folder.open().await;
        bus.on_with("mailer", retrying(0), record.clone()).await.unwrap();
        bus.publish_batch(numbered(round * 10..round * 10 + 10)).await.unwrap();
        bus.shutdown().await.unwrap();
        old.push(bus);
    }
    let bus = folder.open().await;
    bus.on_with("mailer", retrying(0), record).await.unwrap();
    assert_eq!(sorted(seen.take(400).await), Vec::from_iter(0..400));
    seen.assert_quiet().await;
}

#[tokio::test]
async fn dropping_the_last_handle_in_async_code_frees_the_folder_and_loses_nothing() {
    let folder = Folder::new();
    for round in 0..10 {
        let bus = folder.open().await;
        bus.on_with("mailer", retrying(0), |_| pending()).await.unwrap();
        bus.publish_batch(numbered(round * 10..round * 10 + 10)).await.unwrap();
    }
    assert_owed(&folder, 0..100).await;
}

#[tokio::test]
async fn a_handler_may_drop_the_last_handle() {
    let (folder, (tell, mut dropped)) = (Folder::new(), inbox());
    let (bus, (hand_over, last)) = (folder.open().await, mpsc::channel::<Bus>());
    let drop_it = move |_| {
        drop(last.recv_timeout(PATIENCE).unwrap());
        (tell.send(()), pending()).1
    };
    bus.on_with("mailer", retrying(0).max_in_flight(1), drop_it).await.unwrap();
    bus.publish_batch(numbered(0..3)).await.unwrap();
    hand_over.send(bus).unwrap();
    dropped.next().await;
    assert_owed(&folder, 0..3).await;
}

#[tokio::test]
async fn shutdown_from_a_handler_does_not_wait_for_that_handler() {
    let (folder, (tell, mut results)) = (Folder::new(), inbox());
    let bus = folder.open().await;
    let own = bus.clone();
    let stop = move |_| {
        let (bus, tell) = (own.clone(), tell.clone());
        async move { Ok(tell.send(bus.shutdown().await)?) }
    };
    bus.on_with("mailer", retrying(0), stop).await.unwrap();
    bus.publish("stop", 0).await.unwrap();
    assert_eq!(results.next().await, Ok(()));
    until(async || bus.metrics().await.err(), |it| *it == Some(Error::ShutDown)).await;
    // The event that asked for the stop is done, or it would stop every later start too.
    assert_owed(&folder, []).await;
}

#[tokio::test]
async fn a_handler_may_shut_down_with_the_last_handle() {
    let (folder, (tell, mut results)) = (Folder::new(), inbox());
    let (bus, (hand_over, last)) = (folder.open().await, mpsc::channel::<Bus>());
    let stop = move |_| {
        let (bus, tell) = (last.recv_timeout(PATIENCE).unwrap(), tell.clone());
        async move {
            let result = bus.shutdown().await;
            drop(bus);
            Ok(tell.send(result)?)
        }
    };
    bus.on_with("mailer", retrying(0), stop).await.unwrap();
    bus.publish("order.paid", 1).await.unwrap();
    hand_over.send(bus).unwrap();
    assert_eq!(results.next().await, Ok(()));
    until(async || folder.builder().open().await.map(drop), Result::is_ok).await.unwrap();
    assert_owed(&folder, []).await;
}

#[test]
fn shutdown_from_a_blocking_handler_does_not_wait_for_that_handler() {
    let (folder, (tell, results)) = (Folder::new(), mpsc::channel());
    let bus = block_on(folder.open()).blocking();
    let own = bus.clone();
    bus.on_with("mailer", retrying(0), move |_| Ok(tell.send(own.shutdown())?)).unwrap();
    bus.publish("order.paid", 1).unwrap();
    assert_eq!(results.recv_timeout(PATIENCE), Ok(Ok(())));
    bus.shutdown().unwrap();
    let stats = block_on(block_on(folder.open()).workspace("default").stats()).unwrap();
    assert_eq!((stats.delivered, stats.pending), (1, 0));
}

#[tokio::test]
async fn shutdown_from_a_handler_of_another_bus_does_wait() {
    let (folder, (tell, mut reopened)) = (Folder::new(), inbox());
    let (other, bus, path) =
        (Mutex::new(Some(folder.open().await)), Bus::temporary().await.unwrap(), folder.path());
    let restart = move |_: Event| {
        let (other, path, tell) = (other.lock().take().unwrap(), path.clone(), tell.clone());
        async move {
            other.shutdown().await?;
            Ok(tell.send(Bus::open(path).await.map(drop))?)
        }
    };
    bus.on_with("restarter", retrying(0), restart).await.unwrap();
    bus.publish("restart", ()).await.unwrap();
    assert_eq!(reopened.next().await, Ok(()));
}

#[tokio::test]
async fn a_shutdown_that_is_not_awaited_to_its_end_still_ends() {
    let (folder, (tell, mut calls)) = (Folder::new(), inbox());
    let bus = folder.builder().shutdown_grace(ms(300)).open().await.unwrap();
    bus.on_with("mailer", retrying(0), move |_| (tell.send(()), pending()).1).await.unwrap();
    bus.publish("order.paid", 1).await.unwrap();
    calls.next().await;
    assert_eq!(futures_util::FutureExt::now_or_never(bus.shutdown()), None);
    let workspace = bus.workspace("default");
    until(async || workspace.info().await.err(), |it| *it == Some(Error::ShutDown)).await;
    assert_owed(&folder, [1]).await;
}
