//! Writes and syncs that fail, and indexes that are reloaded under load.

use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::StreamExt;

use super::rig;
use crate::error::Error;
use crate::store::embedded::hooks::disk::{Condition, Disk};
use crate::store::tests::rig::*;
use crate::store::{Change, DocumentId, Fate, backup};

#[tokio::test]
async fn a_failing_disk_refuses_writes_keeps_outcomes_and_recovers() {
    for condition in [Condition::Full, Condition::SyncsFail] {
        let mut rig = rig(|_| {}).await;
        let disk = Disk::under(rig.data_dir());
        let (space, id) = rig.simple(false).await;
        let mut events = rig.publish(&space, &[id], drafts(3)).await;
        let queue = rig.queue(&space, id);

        disk.set(condition);
        let refused = rig.store.publish(&space, routed(&[id], [idempotent("k", 1)])).await;
        assert!(matches!(refused, Err(Error::StorageUnavailable(_))));
        let taken = rig.take(&*queue).await;
        assert_eq!(ids(&taken), events);
        queue.settle(taken.iter().map(|it| outcome(id, it, Fate::Delivered)).collect());
        assert!(matches!(rig.store.flush().await, Err(Error::StorageUnavailable(_))));
        assert!(rig.store.health().is_err());
        assert!(rig.take(&*queue).await.is_empty());
        assert_eq!(rig.history_ids(&space).await, events);

        disk.set(Condition::Well);
        until("it is well", async || rig.store.health().is_ok()).await;
        until("the outcomes are stored", async || rig.tally(id).await.delivered == 3).await;
        events.extend(rig.publish(&space, &[id], [idempotent("k", 2)]).await);
        rig.lose_indexes().await;
        rig.reopen().await;
        assert_eq!(rig.history_ids(&space).await, events);
        assert_eq!(rig.drain(&space, id, Fate::Delivered).await, events[3..]);
    }
}

#[tokio::test]
async fn a_disk_with_room_only_for_small_writes_is_not_healthy() {
    let mut rig = rig(|_| {}).await;
    let disk = Disk::under(rig.data_dir());
    let (space, id) = rig.simple(false).await;
    disk.set(Condition::NearlyFull);
    assert!(rig.store.publish(&space, routed(&[id], drafts(50))).await.is_err());
    let events = rig.publish(&space, &[id], drafts(1)).await;
    for _ in 0..12 {
        assert!(rig.store.health().is_err());
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }

    disk.set(Condition::Well);
    until("it is well", async || rig.store.health().is_ok()).await;
    rig.lose_indexes().await;
    rig.reopen().await;
    assert_eq!(rig.history_ids(&space).await, events);
}

#[tokio::test]
async fn below_min_free_disk_only_publishing_stops() {
    let mut rig = rig(|_| {}).await;
    let (space, id) = rig.simple(false).await;
    let events = rig.publish(&space, &[id], drafts(2)).await;
    rig.place.settings.min_free_disk = u64::MAX;
    rig.restart().await;
    let refused = rig.store.publish(&space, routed(&[id], drafts(1))).await;
    assert!(matches!(refused, Err(Error::StorageUnavailable(_))) && rig.store.health().is_err());
    assert_eq!(rig.drain(&space, id, Fate::Delivered).await, events);
}

/// Checkpoints, retention, rebuilds and backups all race with a publisher and a consumer.
#[tokio::test(flavor = "multi_thread")]
async fn upkeep_under_load_loses_repeats_and_reorders_nothing() {
    let rig =
        rig(|settings| settings.history_retention = std::time::Duration::from_millis(80)).await;
    let ((space, id), is_done) = (rig.simple(true).await, AtomicBool::new(false));
    let mut hooks = rig.hooks();
    let upkeep = tokio::task::spawn_blocking(move || {
        for round in 0..160 {
            std::thread::sleep(std::time::Duration::from_millis(10));
            match round % 40 {
                39 => hooks.rebuild(round % 80 == 39),
                _ if round % 4 == 0 => hooks.retain(),
                _ if round % 7 == 0 => hooks.flush_history(),
                _ => hooks.checkpoint(),
            }
        }
    });
    let back_up = async {
        while !upkeep.is_finished() {
            let errors = backup::stream(rig.store.clone()).filter_map(async |block| block.err());
            assert!(errors.all(async |error| error.is_temporary()).await);
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    };
    let publish = async {
        let mut events = Vec::new();
        while !upkeep.is_finished() {
            let batch = || routed(&[id], (0..20).map(|key| keyed(&key.to_string())));
            events.extend(
                patiently(|| rig.store.publish(&space, batch())).await.iter().map(|it| it.event_id),
            );
            pause().await;
        }
        is_done.store(true, Ordering::Relaxed);
        events
    };
    let consume = async {
        let (queue, clock) = (rig.queue(&space, id), rig.store.clock());
        let (mut sent, mut last) = (Vec::new(), std::collections::HashMap::new());
        let give_up = clock.now() + 2 * MINUTE;
        while !is_done.load(Ordering::Relaxed) || rig.tally(id).await.pending > 0 {
            assert!(clock.now() < give_up, "deliveries are stranded");
            for delivery in rig.take(&*queue).await {
                let is_retried = delivery.ticket.attempts == 0 && delivery.event.id().0 % 3 == 0;
                let fate = if is_retried { Fate::RetryAt(clock.now()) } else { Fate::Delivered };
                queue.settle(vec![outcome(id, &delivery, fate)]);
                if !is_retried {
                    let event = delivery.event.id();
                    assert!(last.insert(delivery.ticket.key, event) < Some(event));
                    sent.push(event);
                }
            }
            tokio::task::yield_now().await;
        }
        sent
    };
    let ((), published, sent) = tokio::join!(back_up, publish, consume);
    upkeep.await.unwrap();
    assert!(sorted(sent) == published);
}

#[tokio::test]
async fn no_backup_is_taken_from_a_checkpoint_that_failed() {
    let rig = rig(|_| {}).await;
    let ((space, id), erased) = (rig.simple(false).await, rig.workspace().await);
    let events = rig.publish(&space, &[id], drafts(3)).await;
    // A checkpoint that passes an erasure writes the keyring, which now it cannot.
    std::fs::remove_file(rig.path("keyring")).unwrap();
    std::fs::create_dir(rig.path("keyring")).unwrap();
    rig.change(Change::Remove(erased.number, DocumentId::Workspace)).await;
    rig.hooks().checkpoint();
    rig.hooks().between_steps(|| std::fs::remove_dir(rig.path("keyring")).unwrap());
    for rig in [&rig.restored().await, &rig] {
        assert_eq!(rig.drain(&space, id, Fate::Delivered).await, events);
    }
}
