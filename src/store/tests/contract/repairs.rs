//! Dead letters, and sending again.

use crate::model::*;
use crate::store::tests::rig::*;
use crate::store::*;

pub async fn a_delivery_tells_its_state(rig: Rig) {
    let (space, subscription) = rig.simple(false).await;
    let mut events = rig.publish(&space, &[subscription], drafts(5)).await;
    events.extend(rig.publish(&space, &[], drafts(1)).await);
    let queue = rig.queue(&space, subscription);
    let taken = rig.take(&*queue).await;
    let fates = [Fate::Delivered, DEAD, Fate::RetryAt(rig.store.clock().now() + HOUR)];
    queue.settle(
        taken.iter().zip(fates).map(|(it, fate)| outcome(subscription, it, fate)).collect(),
    );
    let expired = (taken[3].ticket, Fate::Dead(Failure::Expired));
    queue.settle(vec![Outcome { attempt: None, delivery: Some(expired) }]);
    rig.store.flush().await.unwrap();

    use DeliveryState::{Dead, Delivered, Pending};
    let expected = [(Delivered, 1), (Dead, 1), (Pending, 1), (Dead, 0), (Pending, 0)].map(Some);
    for (event, expected) in events.into_iter().zip(expected.into_iter().chain([None])) {
        let status =
            rig.store.delivery(space.number, DeliveryId { event, subscription }).await.unwrap();
        assert!(status.iter().all(|it| it.next_attempt_at.is_some() == (it.state == Pending)));
        assert_eq!(status.map(|it| (it.state, it.attempts)), expected);
    }
    assert_eq!(rig.tally(subscription).await.failed_attempts, 2);
}

pub async fn a_replay_starts_afresh_at_the_tail(rig: Rig) {
    let (space, id) = rig.simple(true).await;
    let events = rig.publish(&space, &[id], drafts(3)).await;
    rig.drain(&space, id, DEAD).await;
    for expected in [1, 0] {
        assert_eq!(
            rig.repair(&space, id, Repair::ReplayDead(Letters::Of(events[0]))).await,
            expected
        );
    }
    assert_eq!(rig.repair(&space, id, Repair::DiscardDead(Letters::Of(events[0]))).await, 0);
    for (fate, event) in [(Fate::Delivered, 1), (Fate::Delivered, 2), (DEAD, 0)] {
        assert_eq!(rig.drain(&space, id, fate).await, [events[event]]);
    }
    let dead = all(9, |paging| rig.store.dead(&space, vec![id], paging)).await;
    assert!(dead.iter().map(|it| (it.attempts, it.replay_count)).eq([(1, 1)]));
}

pub async fn letters_are_chosen_by_time_and_limit(rig: Rig) {
    let (space, id) = rig.simple(false).await;
    for _ in 0..4 {
        rig.publish(&space, &[id], drafts(1)).await;
        rig.drain(&space, id, DEAD).await;
        pause().await;
    }
    let mut dead = all(9, |paging| rig.store.dead(&space, vec![id], paging)).await;
    dead.reverse();
    let middle = Period { since: Some(dead[1].dead_at), until: Some(dead[3].dead_at) };
    assert_eq!(rig.repair(&space, id, Repair::ReplayDead(Letters::DiedIn(middle, 1))).await, 1);
    assert_eq!(rig.repair(&space, id, Repair::DiscardDead(Letters::DiedIn(middle, 9))).await, 1);
    assert_eq!(rig.drain(&space, id, Fate::Delivered).await, [dead[1].event.id()]);
    let left = all(9, |paging| rig.store.dead(&space, vec![id], paging)).await;
    assert!(left.iter().map(|it| it.delivery_id).eq([dead[3].delivery_id, dead[0].delivery_id]));
}

pub async fn a_resend_leaves_the_pending_alone(rig: Rig) {
    let (space, id) = rig.simple(false).await;
    let mut events = rig.publish(&space, &[], drafts(1)).await;
    for fate in [Fate::Delivered, DEAD, Fate::RetryAt(rig.store.clock().now() + HOUR)] {
        events.extend(rig.publish(&space, &[id], drafts(1)).await);
        rig.drain(&space, id, fate).await;
    }
    let asked = [&events[..], &[EventId(1)]].concat();
    assert_eq!(rig.repair(&space, id, Repair::Resend(asked)).await, 3);
    assert_eq!(sorted(rig.drain(&space, id, Fate::Delivered).await), events[..3]);
    let tally = rig.tally(id).await;
    assert_eq!((tally.pending, tally.dead), (1, 0));
}
