//! Where a bus can live.

use std::sync::{Arc, mpsc};
use std::thread;

use hookloft::{BlockingBus, Bus, Event, NewWorkspace};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::Mutex;

use crate::common::{PATIENCE, in_time, ms, numbered, recorder, sorted};

/// A handler uses a timer, a task and a socket of the program's, and publishes.
async fn a_handler_is_at_home() {
    let bus = Bus::temporary().await.unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let pool =
        Arc::new(Mutex::new(TcpStream::connect(listener.local_addr().unwrap()).await.unwrap()));
    let (mut peer, home, publisher) =
        (listener.accept().await.unwrap().0, Handle::current().id(), bus.clone());
    let ask_peer = move |event: Event| {
        let (pool, bus) = (pool.clone(), publisher.clone());
        async move {
            assert_eq!(Handle::current().id(), home);
            tokio::time::sleep(ms(5)).await;
            let question = tokio::spawn(async move { event.data::<u32>() }).await??;
            let mut socket = pool.lock().await;
            socket.write_u32(question).await?;
            bus.publish("answer", socket.read_u32().await?).await?;
            Ok(())
        }
    };
    bus.on("asker", ["question"], ask_peer).await.unwrap();
    let (record, mut answers) = recorder();
    bus.on("recorder", ["answer"], record).await.unwrap();

    bus.publish("question", 6).await.unwrap();
    let question = in_time(peer.read_u32()).await.unwrap();
    peer.write_u32(question * 7).await.unwrap();
    assert_eq!(answers.next().await, 42);
    bus.shutdown().await.unwrap();
}

#[tokio::test(flavor = "current_thread")]
async fn under_tokio_with_one_thread() {
    a_handler_is_at_home().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn under_tokio_with_several_threads() {
    a_handler_is_at_home().await;
}

#[test]
fn under_actix() {
    actix_rt::System::new().block_on(a_handler_is_at_home());
}

#[test]
fn on_plain_threads() {
    let (bus, (tell, seen)) = (BlockingBus::temporary().unwrap(), mpsc::channel());
    bus.on("recorder", ["*"], move |event| Ok(tell.send(event.data::<u32>()?)?)).unwrap();
    thread::scope(|threads| {
        for number in 0..8 {
            let bus = bus.clone();
            threads.spawn(move || bus.publish("order.paid", number).unwrap());
        }
    });
    let seen = (0..8).map(|_| seen.recv_timeout(PATIENCE).unwrap());
    assert_eq!(sorted(seen.collect()), Vec::from_iter(0..8));
    bus.shutdown().unwrap();
}

#[test]
fn a_bus_outlives_the_runtime_that_opened_it() {
    let runtime = || tokio::runtime::Runtime::new().unwrap();
    let bus = runtime().block_on(Bus::temporary()).unwrap();
    runtime().block_on(async {
        let (record, mut seen) = recorder();
        bus.on("recorder", ["*"], record).await.unwrap();
        bus.publish("order.paid", 1).await.unwrap();
        assert_eq!(seen.next().await, 1);
    });
    bus.blocking().shutdown().unwrap();
}

#[tokio::test]
async fn buses_and_workspaces_keep_to_themselves() {
    let (first, second) = (Bus::temporary().await.unwrap(), Bus::temporary().await.unwrap());
    second.admin().create_workspace(NewWorkspace::new("acme")).await.unwrap();
    let places =
        [first.workspace("default"), second.workspace("default"), second.workspace("acme")];
    let mut inboxes = Vec::new();
    for (place, number) in places.iter().zip(0..) {
        let (record, seen) = recorder();
        place.on("same-name", ["*"], record).await.unwrap();
        inboxes.push((number, seen));
    }
    for (place, number) in places.iter().zip(0..) {
        place.publish_batch(numbered([number])).await.unwrap();
    }
    for (number, seen) in &mut inboxes {
        assert_eq!(seen.next().await, *number);
        seen.assert_quiet().await;
    }
    first.shutdown().await.unwrap();
    second.publish("order.paid", 9).await.unwrap();
    assert_eq!(inboxes[1].1.next().await, 9);
}
