//! What only a test inside the engine can bring about.

use std::sync::Arc;
use std::time::Duration;

use actix::{Context, Handler, Message};
use futures_util::FutureExt;
use tokio::time::{sleep, timeout};

use super::actor::SubscriptionActor;
use super::{DEFAULT_WORKSPACE, Engine, Running, Subscriber};
use crate::error::Error;
use crate::model::{Draft, EventId, EventType, Subscription, SubscriptionId, Target, Timestamp};
use crate::settings::Settings;
use crate::store::Document;
use crate::transport::Verdict;
use crate::transport::lease::{Leased, Pull};

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Message)]
#[rtype(result = "()")]
struct Crash;

impl Handler<Crash> for SubscriptionActor {
    type Result = ();

    fn handle(&mut self, _: Crash, _: &mut Context<Self>) {
        panic!("as the test asked");
    }
}

async fn start(folder: &tempfile::TempDir) -> Running {
    let settings =
        Settings { data_dir: folder.path().join("data"), min_free_disk: 0, ..Settings::default() };
    Running::start(settings, || ()).await.unwrap()
}

async fn subscribe(engine: &Arc<Engine>) -> Arc<Subscriber> {
    subscribe_with(engine, None).await
}

async fn subscribe_with(engine: &Arc<Engine>, filter: Option<&str>) -> Arc<Subscriber> {
    let (id, tenant) =
        (SubscriptionId::generate(), engine.catalog.tenant(DEFAULT_WORKSPACE).unwrap());
    let subscription = Subscription {
        id,
        types: vec!["*".parse().unwrap()],
        target: Target::Pull,
        retry: Default::default(),
        rate_limit: None,
        max_in_flight: 64,
        circuit: None,
        ordered: false,
        filter: filter.map(Into::into),
        description: None,
        created_at: Timestamp::now(),
        paused: false,
        deleted_at: None,
        circuit_resets: 0,
        circuit_open: false,
    };
    let edit = engine.edit(&tenant).await.unwrap();
    edit.put(Document::Subscription(subscription.into())).await.unwrap();
    tenant.subscriber(id).unwrap()
}

async fn publish(engine: &Engine, count: usize) -> Vec<EventId> {
    let event_type = EventType::parse("order.paid").unwrap();
    let drafts = vec![Draft { event_type, ..Draft::of_engine("unused", &1.into()) }; count];
    let published =
        engine.publish(&engine.catalog.tenant(DEFAULT_WORKSPACE).unwrap(), drafts).await;
    published.unwrap().iter().map(|it| it.event_id).collect()
}

/// Asks again, as a consumer would, while the actor is away.
async fn pull(engine: &Engine, subscriber: &Subscriber, max: usize) -> Vec<Leased> {
    let pull = Pull { max, wait: PATIENCE, lease: PATIENCE * 10 };
    let patiently = async {
        loop {
            match engine.pull(subscriber, pull).await {
                Err(Error::Overloaded) => sleep(Duration::from_millis(10)).await,
                answer => return answer.unwrap(),
            }
        }
    };
    timeout(PATIENCE, patiently).await.expect("the actor was not rebuilt")
}

async fn ack(engine: &Engine, subscriber: &Subscriber, items: &[Leased]) -> usize {
    let receipts = items.iter().map(|item| item.receipt).collect();
    engine.answer(subscriber, receipts, Verdict::Confirmed { status: None }).await.unwrap()
}

#[tokio::test]
async fn an_actor_that_panics_is_rebuilt_from_the_store_and_loses_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let running = start(&folder).await;
    let engine = &running.engine;
    let (victim, neighbour) = (subscribe(engine).await, subscribe(engine).await);
    let mut waiting = publish(engine, 10).await;
    let neighbours_leases = pull(engine, &neighbour, 10).await;

    let mut leased = pull(engine, &victim, 4).await;
    for _ in 0..2 {
        assert_eq!(ack(engine, &victim, &leased[..2]).await, 2);
        waiting.drain(..2);
        assert!(victim.tell(Crash));
        waiting.extend(publish(engine, 3).await);

        let lost_leases = std::mem::replace(&mut leased, pull(engine, &victim, 100).await);
        assert_eq!(Vec::from_iter(leased.iter().map(|item| item.event.id())), waiting);
        assert!(leased.iter().all(|item| item.attempt == 1));
        assert_eq!(ack(engine, &victim, &lost_leases).await, 0);
    }
    assert_eq!(ack(engine, &victim, &leased).await, 12);
    assert_eq!(ack(engine, &neighbour, &neighbours_leases).await, 10);
    let stats = engine.stats(&engine.catalog.all_tenants()).await.unwrap();
    assert_eq!((stats.delivered, stats.pending, stats.failed_attempts), (16 + 10, 6, 0));
    running.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_pull_that_is_dropped_with_its_answer_unread_costs_no_attempt() {
    let folder = tempfile::tempdir().unwrap();
    let running = start(&folder).await;
    let engine = &running.engine;
    let subscriber = subscribe(engine).await;
    let mut left =
        Box::pin(engine.pull(&subscriber, Pull { max: 1, wait: PATIENCE, lease: PATIENCE * 10 }));
    assert!((&mut left).now_or_never().is_none());
    let ids = publish(engine, 2).await;
    // Pulls are served in turn, so the first has its answer by now.
    assert_eq!(pull(engine, &subscriber, 1).await[0].event.id(), ids[1]);

    drop(left);
    let back = pull(engine, &subscriber, 1).await;
    assert_eq!((back[0].event.id(), back[0].attempt), (ids[0], 1));
}

#[tokio::test]
async fn costly_filters_let_go_of_the_thread_and_the_catalog_between_them() {
    let folder = tempfile::tempdir().unwrap();
    let running = start(&folder).await;
    let engine = &running.engine;
    let mut ids = Vec::new();
    for _ in 0..20 {
        ids.push(subscribe_with(engine, Some("data.all(n, n >= 0)")).await.id);
    }
    ids.sort();
    let tenant = engine.catalog.tenant(DEFAULT_WORKSPACE).unwrap();
    let event_type = EventType::parse("order.paid").unwrap();
    let draft = Draft { event_type, ..Draft::of_engine("unused", &vec![1; 5000].into()) };

    let mut routing = Box::pin(tenant.route(vec![draft]));
    assert!((&mut routing).now_or_never().is_none());
    timeout(PATIENCE, subscribe(engine)).await.expect("the supervisor is held up");
    assert_eq!(routing.await.0[0].recipients, ids);
}
