//! Publishing, and idempotency keys.

use futures_util::FutureExt;
use futures_util::future::join_all;

use crate::error::Error;
use crate::model::*;
use crate::store::tests::rig::*;
use crate::store::*;

pub async fn an_event_comes_back_byte_for_byte(mut rig: Rig) {
    let (space, subscription) = rig.simple(false).await;
    let data = r#"{"z":1, "a":[9007199254740993,1.10,1E+308,-0],"s":"a\u0000b\/😀","z":2}"#;
    let full = Draft {
        source: "shop".into(),
        from_application: true,
        ordering_key: Some("a\0b".into()),
        ..idempotent("k\0é", data)
    };
    let notice = Draft::of_engine("circuit.opened", &serde_json::json!({}));
    let id = rig.publish(&space, &[subscription], [full]).await[0];
    let unmatched = rig.publish(&space, &[], [draft(1), notice]).await;
    let first = rig.take(&*rig.queue(&space, subscription)).await.remove(0).event;
    assert_eq!((first.id(), first.raw_data()), (id, data.as_bytes()));

    rig.restart().await;
    let again = rig.take(&*rig.queue(&space, subscription)).await.remove(0).event;
    let fetched = rig.store.event(&space, id).await.unwrap().unwrap();
    assert_eq!([again.envelope(), fetched.envelope()], [first.envelope(), first.envelope()]);
    assert_eq!(fetched.ordering_key(), Some("a\0b"));
    assert_eq!(rig.history_ids(&space).await, [id, unmatched[0], unmatched[1]]);
    assert_eq!(rig.store.totals(vec![space.number]).await.unwrap().published, 2);
    assert!(rig.store.event(&space, EventId(1)).await.unwrap().is_none());
}

pub async fn a_key_stands_for_its_first_publish(mut rig: Rig) {
    let ((space, subscription), other) = (rig.simple(false).await, rig.workspace().await);
    let twice = || routed(&[subscription], [idempotent("k", 1), idempotent("k", 1)]);
    let first = rig.store.publish(&space, twice()).await.unwrap();
    let repeat = Published { duplicate: true, ..first[0] };
    assert_eq!((first[0].duplicate, first[1]), (false, repeat));
    rig.restart().await;
    assert_eq!(rig.store.publish(&space, twice()).await.unwrap(), [repeat; 2]);
    assert_ne!(rig.publish(&other, &[], [idempotent("k", 2)]).await, [repeat.event_id]);
    assert_eq!(rig.tally(subscription).await.pending, 1);
    let totals = rig.store.totals(vec![space.number, other.number]).await.unwrap();
    assert_eq!(totals.published, 2);
}

pub async fn a_conflict_refuses_the_whole_batch(rig: Rig) {
    let (space, subscription) = rig.simple(false).await;
    let first = rig.publish(&space, &[subscription], [idempotent("k", 1)]).await;
    let retyped = Draft { event_type: EventType::parse("other").unwrap(), ..idempotent("k", 1) };
    for conflict in [idempotent("k", 2), retyped, idempotent("new", 2)] {
        let batch = routed(&[subscription], [idempotent("new", 1), conflict, draft(3)]);
        let refusal = rig.store.publish(&space, batch).await;
        assert_eq!(refusal, Err(Error::IdempotencyConflict { index: 1 }));
    }
    assert_eq!(rig.history_ids(&space).await, first);
    let unused = rig.store.publish(&space, routed(&[], [idempotent("new", 9)])).await.unwrap();
    assert!(!unused[0].duplicate);
}

pub async fn concurrent_repeats_make_one_event(rig: Rig) {
    let (space, subscription) = rig.simple(false).await;
    let publish = |_| rig.store.publish(&space, routed(&[subscription], [idempotent("k", 1)]));
    let answers: Vec<_> =
        join_all((0..50).map(publish)).await.into_iter().map(|it| it.unwrap()[0]).collect();
    assert!(answers.iter().all(|it| it.event_id == answers[0].event_id));
    assert_eq!(answers.iter().filter(|it| !it.duplicate).count(), 1);
    assert_eq!(rig.tally(subscription).await.pending, 1);
}

pub async fn an_abandoned_publish_is_whole_or_absent(mut rig: Rig) {
    let (space, subscription) = rig.simple(false).await;
    for _ in 0..20 {
        drop(rig.store.publish(&space, routed(&[subscription], drafts(7))).now_or_never());
    }
    rig.publish(&space, &[subscription], drafts(7)).await;
    rig.restart().await;
    let events = rig.history_ids(&space).await;
    assert!(!events.is_empty() && events.len().is_multiple_of(7));
    assert_eq!(rig.drain(&space, subscription, Fate::Delivered).await, events);
}
