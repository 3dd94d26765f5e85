//! Lists, and their pages.

use crate::model::*;
use crate::store::tests::rig::*;
use crate::store::*;

pub async fn events_page_by_type_time_and_direction(rig: Rig) {
    let space = rig.workspace().await;
    for _ in 0..3 {
        let typed = |index: usize| Draft {
            event_type: EventType::parse(["order.paid", "order.a.b", "user"][index % 3]).unwrap(),
            ..draft(index)
        };
        rig.publish(&space, &[], (0..150).map(typed)).await;
        pause().await;
    }
    let events = rig.history(&space).await;
    assert!(events.len() == 450 && events.is_sorted_by_key(Event::id));
    let middle = Period { since: Some(events[150].time()), until: Some(events[300].time()) };
    for (patterns, period) in
        [(&[][..], Period::default()), (&["order.*"], middle), (&["user", "order.paid"], middle)]
    {
        let types: Vec<Pattern> = patterns.iter().map(|it| it.parse().unwrap()).collect();
        let is_typed =
            |it: &&Event| types.is_empty() || types.iter().any(|p| p.matches(it.event_type()));
        let wanted = events.iter().filter(is_typed).filter(|it| period.contains(it.time()));
        let mut expected: Vec<_> = wanted.map(Event::id).collect();
        for direction in [Direction::OldestFirst, Direction::NewestFirst] {
            let search = Search { types: types.clone(), period, direction };
            let found = all(37, |paging| rig.store.events(&space, search.clone(), paging)).await;
            assert_eq!(found.iter().map(Event::id).collect::<Vec<_>>(), expected);
            expected.reverse();
        }
    }
}

pub async fn a_page_ends_at_its_weight(rig: Rig) {
    let (space, id) = rig.simple(false).await;
    rig.publish(&space, &[id], (0..10).map(|_| draft("1".repeat(PAGE_BYTES / 8)))).await;
    rig.drain(&space, id, DEAD).await;
    let events = rig.store.events(&space, Search::default(), Paging::first(50)).await.unwrap();
    let dead = rig.store.dead(&space, vec![id], Paging::first(50)).await.unwrap();
    assert_eq!((events.data.len(), dead.data.len()), (8, 8));
    assert_eq!(rig.history(&space).await.len(), 10);
    assert_eq!(all(50, |paging| rig.store.dead(&space, vec![id], paging)).await.len(), 10);
}

pub async fn attempts_page_newest_first(rig: Rig) {
    let (space, id) = rig.simple(false).await;
    let events = rig.publish(&space, &[id], drafts(70)).await;
    let (queue, mut made) = (rig.queue(&space, id), Vec::new());
    for fate in [Fate::RetryAt(rig.store.clock().now()), Fate::Delivered] {
        let mut outcomes: Vec<_> =
            rig.take(&*queue).await.iter().map(|it| outcome(id, it, fate)).collect();
        // A test's attempt belongs to no queue, and counts in no total.
        outcomes.push(Outcome { delivery: None, ..outcomes[69].clone() });
        made.extend(outcomes.iter().filter_map(|it| it.attempt.clone()));
        queue.settle(outcomes);
        rig.store.flush().await.unwrap();
        pause().await;
    }
    made.reverse();
    let list = async |of| all(9, |paging| rig.store.attempts(space.number, of, paging)).await;
    assert_eq!(list(AttemptsOf::Subscription(id)).await, made);
    assert_eq!(list(AttemptsOf::FailuresOf(id)).await, made[71..]);
    made.retain(|attempt| attempt.event_id == events[3]);
    assert_eq!(list(AttemptsOf::Event(events[3])).await, made);
    let (tally, totals) =
        (rig.tally(id).await, rig.store.totals(vec![space.number]).await.unwrap());
    assert_eq!(
        [tally.delivered, tally.failed_attempts, totals.delivered, totals.failed_attempts],
        [70; 4]
    );
}

pub async fn pending_pages_next_first(rig: Rig) {
    let (space, id) = rig.simple(true).await;
    let later =
        |key: &str, hours| Draft { ordering_key: Some(key.into()), ..delayed(HOUR * hours) };
    let batch = [later("x", 2), keyed("a"), keyed("a"), later("y", 1), keyed("b")];
    let events = rig.publish(&space, &[id], batch).await;
    for limit in [1, 2, 50] {
        let pending = all(limit, |paging| rig.store.pending(id, paging)).await;
        let listed: Vec<_> = pending.iter().map(|it| it.event_id).collect();
        assert_eq!(listed, [1, 4, 3, 0, 2].map(|index| events[index]));
        assert!(pending[2].next_attempt_at > Some(Timestamp::now() + HOUR / 2));
        assert_eq!(pending[4].next_attempt_at, None);
    }
    until("the oldest has waited", async || rig.tally(id).await.oldest_pending_ms >= 20).await;
}

pub async fn pending_misses_none_that_fails_between_pages(rig: Rig) {
    for scheduled in [0, 1] {
        let (space, id) = rig.simple(false).await;
        let batch = drafts(4).chain((0..scheduled).map(|_| delayed(2 * HOUR)));
        let (events, queue) = (rig.publish(&space, &[id], batch).await, rig.queue(&space, id));
        let first = rig.store.pending(id, Paging::first(2)).await.unwrap();
        let retry = Fate::RetryAt(rig.store.clock().now() + HOUR);
        rig.settle(&*queue, id, &rig.take(&*queue).await[2..], retry).await;

        let rest = Paging { limit: 50, cursor: first.next_cursor };
        let rest = rig.store.pending(id, rest).await.unwrap().data;
        assert_eq!(Vec::from_iter(first.data.iter().chain(&rest).map(|it| it.event_id)), events);
    }
}

pub async fn a_scheduled_delivery_hides_no_older_one(rig: Rig) {
    let (space, id) = rig.simple(true).await;
    rig.publish(&space, &[id], [delayed(HOUR)]).await;
    assert_eq!(rig.tally(id).await.oldest_pending_ms, 0);
    rig.publish(&space, &[id], drafts(1)).await;
    until("the parked one has waited", async || rig.tally(id).await.oldest_pending_ms >= 20).await;
}

pub async fn dead_letters_page_together(rig: Rig) {
    let (space, first) = rig.simple(false).await;
    let both = [first, rig.subscribe(&space, false).await];
    let mut expected = Vec::new();
    for subscription in [both, both].concat() {
        rig.publish(&space, &[subscription], drafts(10)).await;
        let died = rig.drain(&space, subscription, DEAD).await;
        expected.extend(died.into_iter().map(|event| DeliveryId { event, subscription }));
    }
    for limit in [1, 7, 50] {
        let dead = all(limit, |paging| rig.store.dead(&space, both.to_vec(), paging)).await;
        assert!(dead.iter().rev().is_sorted_by_key(|letter| letter.dead_at));
        assert_eq!(sorted(dead.iter().map(|letter| letter.delivery_id)), expected);
        assert!(dead.iter().all(|it| (it.attempts, it.last_error) == (1, Failure::Status(500))));
    }
    let tallies = rig.store.tallies(both.to_vec()).await.unwrap();
    assert!(tallies.iter().map(|it| (it.dead, it.dlq_inflow, it.pending)).eq([(20, 20, 0); 2]));
}

pub async fn a_foreign_cursor_is_refused(rig: Rig) {
    let (space, id) = rig.simple(false).await;
    let paging = || Paging { limit: 5, cursor: Some(Cursor::new('?', &1u8)) };
    let refusals = [
        rig.store.events(&space, Search::default(), paging()).await.err(),
        rig.store.attempts(space.number, AttemptsOf::Subscription(id), paging()).await.err(),
        rig.store.pending(id, paging()).await.err(),
        rig.store.dead(&space, vec![id], paging()).await.err(),
    ];
    assert!(refusals.iter().all(|it| it.as_ref().unwrap().field() == Some("cursor")));
}
