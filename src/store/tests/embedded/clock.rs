//! The wall clock stepping by an hour, either way.

use super::rig;
use crate::model::{Event, Period, SubscriptionId, Timestamp};
use crate::store::tests::rig::*;
use crate::store::{Direction, Fate, Search};
use crate::testing::Alone;

const HOUR_MS: i64 = 3_600_000;

/// Checks that `count` deliveries are due in about ten minutes, and not before.
async fn assert_waits(rig: &Rig, space: &Space, id: SubscriptionId, count: usize) {
    let queue = rig.queue(space, id);
    assert_eq!(rig.take_within(&*queue, 9, 5 * MINUTE).await.len(), 0);
    assert_eq!(rig.take_within(&*queue, 9, 11 * MINUTE).await.len(), count);
    let pending = all(9, |paging| rig.store.pending(id, paging)).await;
    let soon = Timestamp::now() + 5 * MINUTE..Timestamp::now() + 11 * MINUTE;
    assert!(pending.iter().all(|it| soon.contains(&it.next_attempt_at.unwrap())));
}

#[tokio::test]
async fn a_step_under_a_running_store_changes_no_wait_and_erases_nothing() {
    let Some(alone) = Alone::or_rerun() else { return };
    for step in [HOUR_MS, -HOUR_MS] {
        let mut rig = rig(|settings| settings.history_retention = 30 * MINUTE).await;
        let (space, id) = rig.simple(false).await;
        let mut events = rig.publish(&space, &[], [idempotent("k", 1)]).await;
        // Ten minutes pass, so that the first segment has been sealed before the step.
        rig.store.close().await.unwrap();
        alone.step_wall_clock(HOUR_MS / 6);
        rig.reopen().await;
        for step in [0, step] {
            alone.step_wall_clock(step);
            events.extend(rig.publish(&space, &[id], [draft(1), delayed(10 * MINUTE)]).await);
            rig.drain(&space, id, Fate::RetryAt(rig.store.clock().now() + 10 * MINUTE)).await;
        }
        for _ in 0..3 {
            rig.hooks().retain();
            assert_waits(&rig, &space, id, 4).await;
            assert_eq!(rig.publish(&space, &[], [idempotent("k", 1)]).await, events[..1]);
            events.extend(rig.publish(&space, &[], drafts(1)).await);
            let history = rig.history(&space).await;
            assert!(
                history.iter().map(Event::id).eq(events.clone())
                    && events.is_sorted_by(|a, b| a < b)
            );
            for around in [&history[0], &history[3]].map(Event::time) {
                let period = Period { since: Some(around), until: Some(around + 20 * MINUTE) };
                let search =
                    Search { period, direction: Direction::OldestFirst, ..Search::default() };
                let found = all(2, |paging| rig.store.events(&space, search.clone(), paging)).await;
                let inside = history.iter().filter(|event| period.contains(event.time()));
                assert!(found.iter().map(Event::id).eq(inside.map(Event::id)));
            }
            if events.len() % 2 == 0 {
                rig.store.close().await.unwrap()
            } else {
                rig.lose_indexes().await
            }
            rig.reopen().await;
        }
    }
}

#[tokio::test]
async fn a_step_back_while_the_store_is_closed_strands_nothing() {
    let Some(alone) = Alone::or_rerun() else { return };
    let mut rig = rig(|_| {}).await;
    let (space, id) = rig.simple(false).await;
    let mut events = rig.publish(&space, &[id], [delayed(10 * MINUTE), draft(1)]).await;
    rig.store.close().await.unwrap();
    alone.step_wall_clock(-HOUR_MS);
    rig.reopen().await;
    events.extend(rig.publish(&space, &[id], drafts(1)).await);
    assert!(events.is_sorted_by(|a, b| a < b));
    assert_eq!(rig.drain(&space, id, Fate::Delivered).await, events[1..]);
    assert_waits(&rig, &space, id, 1).await;
}
