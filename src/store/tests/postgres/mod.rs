//! The PostgreSQL store's places, and what only it promises.

#[allow(dead_code, reason = "the black-box tests use the rest")]
#[path = "../../../../tests/support/postgres.rs"]
mod server;

use self::server::Postgres;
use super::rig::*;
use super::{Backend, Place};
use crate::model::{Event, Stats, SubscriptionId};
use crate::settings::Settings;
use crate::store::{AttemptsOf, Fate};

pub async fn place() -> Option<Place> {
    let database = Postgres::shared("the tests of the PostgreSQL store")?.database();
    let settings = Settings { database_url: Some(database.url().into()), ..Settings::default() };
    Some(Place { settings, _guard: Box::new(database) })
}

/// Fills a store with something of each kind, and returns its workspace and subscription.
async fn fill(rig: &Rig) -> (Space, SubscriptionId) {
    let (space, id) = rig.simple(true).await;
    let first =
        [idempotent("once", "delivered"), keyed("dies"), keyed("retries"), keyed("retries")];
    rig.publish(&space, &[id], first.into_iter().chain([delayed(HOUR)])).await;
    let queue = rig.queue(&space, id);
    let fates = [Fate::Delivered, DEAD, Fate::RetryAt(rig.store.clock().now() + MINUTE)];
    for (delivery, fate) in rig.take(&*queue).await.chunks(1).zip(fates) {
        rig.settle(&*queue, id, delivery, fate).await;
    }
    (space, id)
}

/// All that a user can see of them, but for times that depend on a clock.
async fn view(rig: &Rig, space: &Space, id: SubscriptionId) -> String {
    let store = &rig.store;
    let envelopes: Vec<_> = rig.history(space).await.iter().map(Event::envelope).collect();
    let attempts =
        all(2, |page| store.attempts(space.number, AttemptsOf::Subscription(id), page)).await;
    let pending = all(2, |page| store.pending(id, page)).await;
    let pending: Vec<_> =
        pending.iter().map(|it| (it.event_id, it.attempts, it.next_attempt_at.is_some())).collect();
    let dead = all(2, |page| store.dead(space, vec![id], page)).await;
    let tally = Stats { oldest_pending_ms: 0, ..rig.tally(id).await };
    let totals = store.totals(vec![space.number]).await;
    let repeat = store.publish(space, routed(&[], [idempotent("once", "delivered")])).await;
    assert_eq!((envelopes.len(), attempts.len(), pending.len(), dead.len()), (5, 3, 3, 1));
    format!(
        "{:?}",
        (&*rig.documents.lock(), envelopes, attempts, pending, dead, tally, totals, repeat)
    )
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_installation_moves_to_postgres_and_back() {
    let Some(_) = place().await else { return };
    let mut rig = Rig::open(|| Box::pin(super::embedded::place()), |_| {}).await.unwrap();
    let (space, id) = fill(&rig).await;
    let before = view(&rig, &space, id).await;
    let backends: [Backend; 2] = [|| Box::pin(place()), || Box::pin(super::embedded::place())];
    for backend in backends {
        rig.backend = backend;
        rig = rig.restored().await;
        assert_eq!(view(&rig, &space, id).await, before);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_clock_that_drifts_either_way_is_brought_back() {
    let Some(rig) = Rig::open(|| Box::pin(place()), |_| {}).await else { return };
    let clock = rig.store.clock();
    for drift_ms in [500, -500] {
        clock.correct(drift_ms - clock.skew_ms());
        until("it has moved back", async || clock.skew_ms().abs() < 497).await;
    }
}
