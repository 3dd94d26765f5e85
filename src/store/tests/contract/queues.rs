//! Taking, settling and releasing.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use crate::model::{Draft, EventType, Failure};
use crate::store::tests::rig::*;
use crate::store::*;

pub async fn a_taken_delivery_is_not_given_twice(rig: Rig) {
    let (space, id) = rig.simple(false).await;
    let (events, queue) = (rig.publish(&space, &[id], drafts(5)).await, rig.queue(&space, id));
    let due_by = rig.store.clock().now() + MINUTE;
    let first = queue.take(want(2, due_by)).await.unwrap();
    assert_eq!(ids(&first.deliveries), events[..2]);
    assert!(first.next_due.is_some_and(|next| next <= due_by));
    assert_eq!(ids(&rig.take(&*queue).await), events[2..]);
    assert!(rig.take(&*queue).await.is_empty());
    assert_eq!(rig.tally(id).await.pending, 5);

    queue.release(vec![first.deliveries[1].ticket]);
    let again = rig.take(&*queue).await;
    assert_eq!((ids(&again), again[0].ticket.attempts), (vec![events[1]], 0));
}

pub async fn a_new_queue_takes_over(rig: Rig) {
    let (space, id) = rig.simple(false).await;
    let (events, old) = (rig.publish(&space, &[id], drafts(3)).await, rig.queue(&space, id));
    let taken = rig.take(&*old).await;
    old.settle(vec![outcome(id, &taken[0], Fate::Delivered)]);
    assert_eq!(rig.drain(&space, id, Fate::Delivered).await, events[1..]);
    let tally = rig.tally(id).await;
    assert_eq!((tally.pending, tally.delivered), (0, 3));
}

pub async fn a_take_keeps_to_its_bytes(rig: Rig) {
    let (space, id) = rig.simple(false).await;
    let events = rig.publish(&space, &[id], (0..5).map(|_| draft("1".repeat(10_000)))).await;
    let (queue, due_by) = (rig.queue(&space, id), rig.store.clock().now() + MINUTE);
    for (bytes, expected) in [(1, &events[..1]), (15_000, &events[1..3])] {
        let taken = queue.take(Want { bytes, ..want(5, due_by) }).await.unwrap();
        assert_eq!(ids(&taken.deliveries), expected);
        assert!(taken.next_due.is_some_and(|next| next <= due_by));
    }
    assert_eq!(ids(&rig.take(&*queue).await), events[3..]);
}

pub async fn delays_and_retries_wait_until_due(mut rig: Rig) {
    let (space, id) = rig.simple(false).await;
    let events = rig.publish(&space, &[id], [delayed(2 * HOUR), draft(1)]).await;
    let retry = rig.store.clock().now() + HOUR;
    assert_eq!(rig.drain(&space, id, Fate::RetryAt(retry)).await, events[1..]);
    rig.restart().await;
    let queue = rig.queue(&space, id);
    let early = queue.take(want(9, retry.before(MINUTE))).await.unwrap();
    assert_eq!((early.deliveries.len(), early.next_due), (0, Some(retry)));
    let retried = queue.take(want(9, retry)).await.unwrap().deliveries;
    assert_eq!((ids(&retried), retried[0].ticket.attempts), (vec![events[1]], 1));
    assert!(retried[0].ticket.since < retry.before(HOUR / 2));
    assert_eq!(ids(&rig.take_within(&*queue, 9, 2 * HOUR + MINUTE).await), events[..1]);
}

pub async fn lanes_share_evenly(rig: Rig) {
    let (space, id) = rig.simple(false).await;
    rig.publish(&space, &[id], drafts(20)).await;
    rig.drain(&space, id, Fate::RetryAt(rig.store.clock().now())).await;
    rig.publish(&space, &[id], drafts(20)).await;
    let taken = rig.take_within(&*rig.queue(&space, id), 10, MINUTE).await;
    assert_eq!(taken.iter().filter(|it| it.ticket.timed).count(), 5);
}

pub async fn a_probe_takes_the_newest_untried(rig: Rig) {
    let (space, id) = rig.simple(false).await;
    let tried = rig.publish(&space, &[id], drafts(2)).await;
    rig.drain(&space, id, Fate::RetryAt(rig.store.clock().now())).await;
    let (fresh, queue) = (rig.publish(&space, &[id], drafts(2)).await, rig.queue(&space, id));
    for expected in [fresh[1], fresh[0], tried[0]] {
        let probe = Want { pick: Pick::Probe, ..want(1, rig.store.clock().now() + MINUTE) };
        assert_eq!(ids(&queue.take(probe).await.unwrap().deliveries), [expected]);
    }
}

pub async fn a_key_goes_one_at_a_time(mut rig: Rig) {
    let (space, id) = rig.simple(true).await;
    let batch = [keyed("a"), keyed("a"), keyed("b"), draft(0), draft(1), keyed("a")];
    let [a1, a2, b, none1, none2, a3] = rig.publish(&space, &[id], batch).await[..] else {
        panic!()
    };
    let retry = Fate::RetryAt(rig.store.clock().now());
    assert_eq!(rig.drain(&space, id, retry).await, [a1, b, none1]);
    rig.restart().await;
    assert_eq!(sorted(rig.drain(&space, id, DEAD).await), [a1, b, none1]);
    assert_eq!(rig.drain(&space, id, Fate::Delivered).await, [a2, none2]);
    assert_eq!(rig.drain(&space, id, Fate::Delivered).await, [a3]);
}

pub async fn the_parked_expire_unless_their_turn_is_coming(mut rig: Rig) {
    let (space, id) = rig.simple(true).await;
    let later = |key: &str| Draft { ordering_key: Some(key.into()), ..delayed(2 * HOUR) };
    let notice = Draft { event_type: EventType::of_engine("test"), ..keyed("a") };
    let batch = [
        keyed("a"),
        later("a"),
        keyed("a"),
        notice,
        later("b"),
        keyed("b"),
        keyed("c"),
        keyed("c"),
    ];
    let [a1, a2, a3, notice, b1, b2, c1, c2] = rig.publish(&space, &[id], batch).await[..] else {
        panic!()
    };
    let (queue, now) = (rig.queue(&space, id), rig.store.clock().now());
    rig.settle(&*queue, id, &rig.take(&*queue).await[..1], Fate::RetryAt(now + HOUR)).await;
    let expire = async |due_by| all(1, |page| rig.store.expire_parked(id, due_by, page)).await;
    assert_eq!(expire(now.before(MINUTE)).await, []);
    assert_eq!(expire(now + MINUTE).await, [a3, b2]);

    drop(queue);
    rig.restart().await;
    let dead = all(9, |paging| rig.store.dead(&space, vec![id], paging)).await;
    assert_eq!(sorted(dead.iter().map(|it| it.event.id())), [a3, notice, b2]);
    assert!(dead.iter().all(|it| (it.attempts, it.last_error) == (0, Failure::Expired)));
    let tally = rig.tally(id).await;
    assert_eq!((tally.pending, tally.dead, tally.dlq_inflow), (5, 3, 3));
    let queue = rig.queue(&space, id);
    for expected in [&[a1, b1, c1][..], &[a2, c2], &[]] {
        let taken = rig.take_within(&*queue, 9, 3 * HOUR).await;
        assert_eq!(sorted(ids(&taken)), expected);
        rig.settle(&*queue, id, &taken, Fate::Delivered).await;
    }
}

pub async fn news_raises_the_signal(rig: Rig) {
    let ((space, id), signal) = (rig.simple(true).await, Arc::<Signal>::default());
    let queue = rig.store.queue(&space, id, signal.clone());
    let nothing_more = async || {
        let taken = rig.take(&*queue).await;
        signal.lower(Waker::noop());
        taken
    };
    let raised = async |why| until(why, async || signal.lower(Waker::noop())).await;
    nothing_more().await;
    let events = rig.publish(&space, &[id], drafts(2)).await;
    raised("a publish raises it").await;
    rig.settle(&*queue, id, &nothing_more().await, DEAD).await;
    raised("a freed key raises it").await;
    rig.settle(&*queue, id, &nothing_more().await, Fate::Delivered).await;
    nothing_more().await;
    rig.repair(&space, id, Repair::ReplayDead(Letters::Of(events[0]))).await;
    raised("a replay raises it").await;
}

/// Takes run on while outcomes are being stored, as they do under load.
pub async fn a_busy_queue_strands_no_retry(rig: Rig) {
    const ATTEMPTS: u32 = 12;
    let (space, id) = rig.simple(false).await;
    let mut left = rig.publish(&space, &[id], drafts(500)).await.len();
    let (queue, clock) = (rig.queue(&space, id), rig.store.clock());
    let give_up = clock.now() + Duration::from_secs(60);
    while left > 0 {
        assert!(clock.now() < give_up, "{left} deliveries are stranded");
        let taken = queue.take(want(100, give_up)).await.unwrap().deliveries;
        let is_last = |delivery: &Delivery| delivery.ticket.attempts + 1 == ATTEMPTS;
        let fate = |it| if is_last(it) { Fate::Delivered } else { Fate::RetryAt(clock.now()) };
        left -= taken.iter().filter(|it| is_last(it)).count();
        queue.settle(taken.iter().map(|it| outcome(id, it, fate(it))).collect());
        tokio::task::yield_now().await;
    }
    rig.store.flush().await.unwrap();
    let tally = rig.tally(id).await;
    assert_eq!((tally.pending, tally.failed_attempts), (0, 500 * u64::from(ATTEMPTS - 1)));
}

pub async fn closing_stores_the_last_outcomes(mut rig: Rig) {
    let (space, id) = rig.simple(false).await;
    rig.publish(&space, &[id], drafts(3)).await;
    let queue = rig.queue(&space, id);
    let taken = rig.take(&*queue).await;
    queue.settle(taken.iter().map(|it| outcome(id, it, Fate::Delivered)).collect());
    rig.store.close().await.unwrap();
    assert!(rig.store.publish(&space, routed(&[id], drafts(1))).await.is_err());
    rig.reopen().await;
    assert_eq!(rig.drain(&space, id, Fate::Delivered).await, []);
    assert_eq!(rig.store.totals(vec![space.number]).await.unwrap().delivered, 3);
}
