//! Giving the disk back.

use std::time::Duration;

use super::{rig, size};
use crate::model::{EventId, SubscriptionId};
use crate::store::tests::rig::*;
use crate::store::{Fate, Letters, Repair};

/// A dead letter and a delayed delivery, which outlast the history around them.
async fn stragglers(rig: &Rig, space: &Space, id: SubscriptionId) -> Vec<EventId> {
    let events = rig.publish(space, &[id], [draft(1), delayed(HOUR)]).await;
    rig.drain(space, id, DEAD).await;
    events
}

async fn assert_usable(rig: &Rig, space: &Space, id: SubscriptionId, stragglers: &[EventId]) {
    for &event in stragglers {
        assert!(patiently(|| rig.store.event(space, event)).await.is_some());
    }
    assert_eq!(rig.repair(space, id, Repair::ReplayDead(Letters::Of(stragglers[0]))).await, 1);
    assert_eq!(ids(&rig.take_within(&*rig.queue(space, id), 9, 2 * HOUR).await), stragglers);
}

#[tokio::test]
async fn after_retention_a_rebuild_sends_nothing_again_and_keeps_the_keys() {
    let mut rig = rig(|settings| settings.history_retention = Duration::from_millis(200)).await;
    let (space, id) = rig.simple(false).await;
    let old = stragglers(&rig, &space, id).await;
    let finished = rig.publish(&space, &[id], drafts(500).chain([idempotent("k", 1)])).await;
    rig.drain(&space, id, Fate::Delivered).await;
    until("the history is gone", async || rig.history_ids(&space).await == old).await;
    until("the log is small", async || size(&rig.path("log")) < 2000).await;
    let documents = rig.documents.lock().clone();
    let totals = rig.store.totals(vec![space.number]).await;

    rig.lose_indexes().await;
    rig.reopen().await;
    assert_eq!(*rig.documents.lock(), documents);
    assert_eq!(rig.store.totals(vec![space.number]).await, totals);
    assert_eq!(rig.publish(&space, &[id], [idempotent("k", 1)]).await, finished[500..]);
    assert_eq!(rig.drain(&space, id, Fate::Delivered).await, []);
    assert_usable(&rig, &space, id, &old).await;

    rig.drain(&space, id, Fate::Delivered).await;
    let queue = rig.queue(&space, id);
    rig.settle(&*queue, id, &rig.take_within(&*queue, 9, 2 * HOUR).await, Fate::Delivered).await;
    until("the stragglers are gone", async || rig.history(&space).await.is_empty()).await;
}

#[tokio::test]
async fn history_max_size_bounds_the_log_and_its_index() {
    const MOST: u64 = 2 << 20;
    let rig = rig(|settings| settings.history_max_size = Some(MOST)).await;
    let ((space, id), mut hooks) = (rig.simple(false).await, rig.hooks());
    let old = stragglers(&rig, &space, id).await;
    let (mut newest, mut indexed) = (Vec::new(), 0);
    // The index is swept once some tens of MiB of the log have gone.
    for round in 0..40 {
        let bytes = if round < 10 { 1 } else { 40_000 };
        let batch = (0..if round < 10 { 1000 } else { 40 }).map(|_| draft("1".repeat(bytes)));
        newest = rig.publish(&space, &[id], batch).await;
        rig.drain(&space, id, Fate::Delivered).await;
        if round == 9 {
            hooks.flush_history();
            indexed = size(&rig.path("history"));
        }
    }
    until("the log fits", async || size(&rig.path("log")) < MOST + 10_000).await;
    until("the index has shrunk", async || size(&rig.path("history")) < indexed / 4).await;
    assert!(rig.history_ids(&space).await.ends_with(&newest));
    assert_usable(&rig, &space, id, &old).await;
}

#[tokio::test]
async fn sled_shrinks_after_a_backlog() {
    let rig = rig(|_| {}).await;
    let ((space, id), mut hooks) = (rig.simple(false).await, rig.hooks());
    let old = stragglers(&rig, &space, id).await;
    let mut many = Vec::new();
    for _ in 0..20 {
        many.push(rig.subscribe(&space, true).await);
    }
    for _ in 0..3 {
        rig.publish(&space, &many, (0..1000).map(|key| keyed(&key.to_string()))).await;
        hooks.checkpoint();
    }
    let grown = size(&rig.path("queues"));
    for id in many {
        let document = crate::store::DocumentId::Subscription(id.0);
        rig.change(crate::store::Change::Remove(space.number, document)).await;
    }
    hooks.checkpoint();
    hooks.shrink_queues_above(grown / 2);
    until("sled is small", async || size(&rig.path("queues")) < grown / 2).await;
    assert_usable(&rig, &space, id, &old).await;
    assert!(size(&rig.path("queues")) < grown / 2);
}
