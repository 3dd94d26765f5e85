//! Torn, damaged and missing files.

use std::fs;
use std::path::Path;

use super::{INDEXES, Image, edit, files, rig};
use crate::model::EventId;
use crate::store::Fate;
use crate::store::tests::rig::*;

/// Where the record of a [`marked`] event has its type, which is not sealed.
fn offset_of(segment: &Path, mark: &str) -> usize {
    let bytes = fs::read(segment).unwrap();
    bytes.windows(mark.len()).position(|window| window == mark.as_bytes()).unwrap()
}

fn marked(mark: &str) -> crate::model::Draft {
    crate::model::Draft { event_type: crate::model::EventType::parse(mark).unwrap(), ..draft(0) }
}

#[tokio::test]
async fn a_torn_tail_is_cut_off_with_its_whole_batch() {
    let mut rig = rig(|_| {}).await;
    let (space, id) = rig.simple(false).await;
    let kept = rig.publish(&space, &[id], drafts(2)).await;
    rig.publish(&space, &[id], ["the-first", "the-second", "the-third"].map(marked)).await;
    rig.lose_indexes().await;
    let (segment, whole) = (rig.segments().remove(0), Image::of(rig.data_dir()));
    let (first, third) = (offset_of(&segment, "the-first"), offset_of(&segment, "the-third"));
    for (at, is_hole) in (first..third + 30).step_by(23).zip([false, true].into_iter().cycle()) {
        whole.put_at(rig.data_dir());
        edit(
            &segment,
            |bytes| if is_hole { bytes[at..at + 20].fill(0) } else { bytes.truncate(at) },
        );
        rig.reopen().await;
        let next = rig.publish(&space, &[id], drafts(1)).await;
        rig.lose_indexes().await;
        rig.reopen().await;
        assert_eq!(rig.drain(&space, id, Fate::Delivered).await, [&kept[..], &next].concat());
        rig.store.close().await.unwrap();
    }
}

#[cfg(feature = "server")]
#[tokio::test]
async fn damage_is_reported_and_costs_only_its_record() {
    use std::sync::Arc;

    use crate::metrics::{Metrics, Snapshot};
    use crate::model::{DeliveryId, DeliveryState};

    let Some(_alone) = crate::testing::Alone::or_rerun() else { return };
    let logs = tempfile::NamedTempFile::new().unwrap();
    tracing_subscriber::fmt().with_ansi(false).with_writer(logs.reopen().unwrap()).init();
    for rebuild in [false, true] {
        let mut rig = rig(|_| {}).await;
        let (space, id) = rig.simple(true).await;
        let mut events =
            rig.publish(&space, &[id], [draft(0), marked("the-victim"), draft(2)]).await;
        events.extend(rig.publish(&space, &[id], drafts(1)).await);
        if rebuild {
            rig.lose_indexes().await
        } else {
            rig.store.close().await.unwrap()
        }
        let segment = rig.segments().remove(0).canonicalize().unwrap();
        let at = offset_of(&segment, "the-victim");
        edit(&segment, |bytes| bytes[at] ^= 1);
        let metrics = Arc::new(Metrics::default());
        rig.store = crate::store::open(&rig.place.settings, metrics.clone()).await.unwrap();

        let victim = DeliveryId { event: events.remove(1), subscription: id };
        assert_eq!(rig.history_ids(&space).await, events);
        let mut sent = Vec::new();
        until("the queue is empty", async || {
            sent.extend(rig.drain(&space, id, Fate::Delivered).await);
            rig.tally(id).await.pending == 0
        })
        .await;
        assert_eq!(sent, events);
        assert!(metrics.render(&Snapshot::default()).contains("\nhookloft_damage_total 1\n"));
        // A rebuild cannot tell whom the event was for.
        let state = rig.store.delivery(space.number, victim).await.unwrap().map(|it| it.state);
        assert_eq!(state, (!rebuild).then_some(DeliveryState::Dead));
        assert_eq!(rig.tally(id).await.delivered, 3);
        let logs = fs::read_to_string(logs.path()).unwrap();
        let (_, report) = logs.split_once(&format!("file={} offset=", segment.display())).unwrap();
        let offset: usize = report.split_whitespace().next().unwrap().parse().unwrap();
        assert!((at - 100..at).contains(&offset));
    }
}

/// Outcomes outlive the events that they are of, and must not be charged to other deliveries.
#[tokio::test]
async fn a_missing_segment_costs_only_its_records() {
    let mut rig = rig(|settings| settings.history_max_size = Some(8 << 20)).await;
    let (space, id) = rig.simple(false).await;
    let fill = async || rig.publish(&space, &[], [draft("1".repeat(1 << 20))]).await;
    fill().await;
    rig.publish(&space, &[id], drafts(3)).await;
    fill().await;
    let waiting = rig.publish(&space, &[id], drafts(3)).await;
    let queue = rig.queue(&space, id);
    rig.settle(&*queue, id, &rig.take(&*queue).await[..3], Fate::Delivered).await;
    rig.lose_indexes().await;
    fs::remove_file(&rig.segments()[1]).unwrap();
    rig.reopen().await;
    assert_eq!(rig.drain(&space, id, Fate::Delivered).await, waiting);
}

#[tokio::test]
async fn any_missing_or_damaged_file_of_an_index_is_rebuilt() {
    let mut rig = rig(|_| {}).await;
    let (space, id) = rig.simple(false).await;
    let dead = rig.publish(&space, &[id], [idempotent("k", 1)]).await;
    rig.drain(&space, id, DEAD).await;
    let waiting = rig.publish(&space, &[id], drafts(300)).await;
    rig.restart().await;
    rig.store.close().await.unwrap();
    let whole = Image::of(rig.data_dir());
    let harms: [fn(&Path); 4] = [
        |file| fs::remove_file(file).unwrap(),
        |file| edit(file, Vec::clear),
        |file| edit(file, |bytes| bytes.truncate(bytes.len() / 2)),
        |file| {
            edit(file, |bytes| bytes.iter_mut().skip(9).step_by(97).for_each(|byte| *byte ^= 0x55))
        },
    ];
    for file in INDEXES.map(|name| files(&rig.path(name))).concat() {
        for (number, harm) in harms.iter().enumerate() {
            println!("harm {number} to {}", file.display());
            whole.put_at(rig.data_dir());
            harm(&file);
            rig.reopen().await;
            let all: Vec<EventId> = [&dead[..], &waiting].concat();
            assert_eq!(rig.history_ids(&space).await, all);
            let repeat = patiently(|| rig.store.publish(&space, routed(&[], [idempotent("k", 1)])));
            assert_eq!(repeat.await[0].event_id, dead[0]);
            assert_eq!(ids(&rig.take(&*rig.queue(&space, id)).await), waiting);
            assert_eq!(rig.tally(id).await.dead, 1);
            rig.store.close().await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_rebuild_expires_the_same_parked_deliveries() {
    let mut rig = rig(|_| {}).await;
    let (space, id) = rig.simple(true).await;
    let events = rig.publish(&space, &[id], [delayed(HOUR), draft(1)]).await;
    let due_by = rig.store.clock().now() + MINUTE;
    assert_eq!(all(9, |page| rig.store.expire_parked(id, due_by, page)).await, events[1..]);
    let letters = async |rig: &Rig| {
        let dead = all(9, |page| rig.store.dead(&space, vec![id], page)).await;
        Vec::from_iter(dead.iter().map(|letter| (letter.event.id(), letter.dead_at)))
    };
    let before = letters(&rig).await;
    rig.lose_indexes().await;
    rig.reopen().await;
    assert_eq!((letters(&rig).await, rig.tally(id).await.pending), (before, 1));
}

#[tokio::test]
async fn a_newer_format_is_refused_untouched() {
    let rig = rig(|_| {}).await;
    rig.workspace().await;
    assert!(rig.refusal().await.contains("another hookloft is using it"));
    rig.store.close().await.unwrap();
    fs::write(rig.path("format"), "hookloft store 999\n").unwrap();
    let before = Image::of(rig.data_dir());
    assert!(rig.refusal().await.contains("format 999"));
    assert!(Image::of(rig.data_dir()) == before);
}

#[tokio::test]
async fn an_unfinished_restore_does_not_start_and_can_be_run_again() {
    let source = rig(|_| {}).await;
    let space = source.workspace().await;
    let events = source.publish(&space, &[], drafts(3)).await;
    let file = source.data_dir().with_file_name("backup");
    let bytes = crate::store::backup::stream(source.store.clone());
    crate::store::backup::save(&file, bytes).await.unwrap();

    let mut rig = source.restored().await;
    rig.store.close().await.unwrap();
    fs::write(rig.path("format"), "hookloft restore, unfinished\n").unwrap();
    assert!(rig.refusal().await.contains("cut short"));
    crate::store::backup::restore(&rig.place.settings, &file).await.unwrap();
    rig.reopen().await;
    assert_eq!(rig.history_ids(&space).await, events);

    // Its queues were never in its log, so a start must not take them for empty.
    rig.lose_indexes().await;
    fs::remove_file(rig.path("snapshot")).unwrap();
    assert!(rig.refusal().await.contains("restore a backup"));
}

#[tokio::test]
async fn a_workspace_whose_record_is_lost_leaves_its_events_to_no_other() {
    let mut rig = rig(|_| {}).await;
    let space = rig.workspace().await;
    rig.publish(&space, &[], drafts(1)).await;
    rig.lose_indexes().await;
    edit(&rig.segments()[0], |bytes| bytes[60] ^= 1);
    rig.reopen().await;
    assert!(rig.documents.lock().is_empty());
    assert!(rig.history(&rig.workspace().await).await.is_empty());
}
