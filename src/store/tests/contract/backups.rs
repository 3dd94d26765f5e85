//! Backups and restores. The model test checks, besides, that a restored store has every detail.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::Engine;
use futures_util::{StreamExt, stream};

use crate::error::Error;
use crate::settings::{MasterKey, Settings};
use crate::store::tests::rig::*;
use crate::store::*;

pub async fn one_taken_under_load_is_consistent(rig: Rig) {
    let ((space, id), is_done) = (rig.simple(false).await, AtomicBool::new(false));
    let large = || (0..10).map(|_| draft("1".repeat(2000)));
    let mut before = Vec::new();
    for _ in 0..150 {
        before.extend(rig.publish(&space, &[id], large()).await);
    }
    let load = async {
        let queue = rig.queue(&space, id);
        while !is_done.load(Ordering::Relaxed) {
            rig.publish(&space, &[id], drafts(10)).await;
            rig.settle(&*queue, id, &rig.take_within(&*queue, 3, MINUTE).await, Fate::Delivered)
                .await;
            rig.settle(&*queue, id, &rig.take_within(&*queue, 1, MINUTE).await, DEAD).await;
        }
    };
    let (folder, place) = (tempfile::tempdir().unwrap(), new_place(rig.backend).await.unwrap());
    let file = folder.path().join("backup");
    let take = async {
        until("the load has begun", async || rig.tally(id).await.dead > 0).await;
        // The reader waits for a publish after each block, so one that the backup held up would hang.
        let slowly = backup::stream(rig.store.clone()).then(async |block| {
            rig.publish(&space, &[id], drafts(10)).await;
            block
        });
        let summary = backup::save(&file, slowly).await;
        is_done.store(true, Ordering::Relaxed);
        summary.unwrap()
    };
    let ((), summary) = tokio::join!(load, take);

    backup::restore(&place.settings, &file).await.unwrap();
    let copy = Rig::at(rig.backend, place).await;
    let (events, all_events) = (copy.history_ids(&space).await, rig.history_ids(&space).await);
    assert!(events.starts_with(&before) && events.len().is_multiple_of(10));
    assert!(
        events.len() < all_events.len()
            && events.iter().all(|it| all_events.binary_search(it).is_ok())
    );
    let (tally, count) = (copy.tally(id).await, events.len() as u64);
    assert_eq!((summary.events, summary.pending, summary.dead), (count, tally.pending, tally.dead));
    assert_eq!(copy.store.totals(vec![space.number]).await.unwrap().published, count);
    let tried =
        all(1000, |it| copy.store.attempts(space.number, AttemptsOf::Subscription(id), it)).await;
    assert_eq!(tried.len() as u64, tally.delivered + tally.dead);
    let waiting = copy.drain(&space, id, Fate::Delivered).await;
    assert_eq!(sorted(tried.iter().map(|it| it.event_id).chain(waiting)), events);
}

pub async fn a_bad_restore_changes_nothing(rig: Rig) {
    let (space, id) = rig.simple(false).await;
    let events = rig.publish(&space, &[id], (0..30).map(|_| draft("1".repeat(20_000)))).await;
    let (folder, place) = (tempfile::tempdir().unwrap(), new_place(rig.backend).await.unwrap());
    let (good, bad) = (folder.path().join("good"), folder.path().join("bad"));
    backup::save(&good, backup::stream(rig.store.clone())).await.unwrap();
    let refusal = async |settings: &Settings, file, reason: &str| {
        let error = backup::restore(settings, file).await.unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    };
    let bytes = fs::read(&good).unwrap();
    let flipped = |at: usize| [&bytes[..at], &[bytes[at] ^ 2], &bytes[at + 1..]].concat();
    for (bytes, reason) in [
        (bytes[..bytes.len() / 2].to_vec(), "cut short"),
        (bytes[..bytes.len() - 8].to_vec(), "cut short"),
        (Vec::new(), "cut short"),
        (flipped(bytes.len() - 100), "damaged in the block at offset"),
        (flipped(0), "not a hookloft backup"),
        (flipped(16), "run a newer hookloft"),
        ([&bytes[..], b"x"].concat(), "more after its end"),
    ] {
        let saved = backup::save(&bad, stream::iter([Ok(bytes.clone().into())])).await;
        assert!(saved.unwrap_err().to_string().contains(reason));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
        fs::write(&bad, bytes).unwrap();
        refusal(&place.settings, &bad, reason).await;
        fs::remove_file(&bad).unwrap();
    }
    let master_key = Some(MasterKey::generate().to_base64());
    refusal(&Settings { master_key, ..place.settings.clone() }, &good, "master_key is not").await;

    backup::restore(&place.settings, &good).await.unwrap();
    refusal(&place.settings, &good, "not empty").await;
    assert_eq!(Rig::at(rig.backend, place).await.history_ids(&space).await, events);
}

pub async fn it_holds_no_secret_and_is_private(rig: Rig) {
    let (space, id) = rig.simple(false).await;
    rig.publish(&space, &[id], [idempotent("a private key", "\"a private payload\"")]).await;
    rig.drain(&space, id, DEAD).await;
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("backup");
    let failing = backup::stream(rig.store.clone()).chain(stream::iter([Err(Error::ShutDown)]));
    assert_eq!(backup::save(&file, failing).await, Err(Error::ShutDown));
    backup::save(&file, backup::stream(rig.store.clone())).await.unwrap();
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    let bytes = fs::read(&file).unwrap();
    let master = base64::engine::general_purpose::STANDARD.decode(MASTER_KEY).unwrap();
    for secret in [&b"private"[..], MASTER_KEY.as_bytes(), &master] {
        assert!(!bytes.windows(secret.len()).any(|window| window == secret));
    }
    let again = backup::save(&file, backup::stream(rig.store.clone())).await;
    assert!(again.unwrap_err().to_string().contains("exists"));
}

pub async fn it_outlives_a_rotation(mut rig: Rig) {
    let space = rig.workspace().await;
    let events = rig.publish(&space, &[], drafts(2)).await;
    let folder = tempfile::tempdir().unwrap();
    let (file, key) = (folder.path().join("backup"), folder.path().join("key"));
    backup::save(&file, backup::stream(rig.store.clone())).await.unwrap();
    assert!(rotate_master_key(&rig.place.settings, Some(&key)).await.is_err());
    rig.store.close().await.unwrap();
    rotate_master_key(&rig.place.settings, Some(&key)).await.unwrap();
    assert!(try_open(&rig.place.settings).await.is_err());
    (rig.place.settings.master_key, rig.place.settings.master_key_file) = (None, Some(key));
    rig.reopen().await;
    assert_eq!(rig.history_ids(&space).await, events);

    let place = new_place(rig.backend).await.unwrap();
    backup::restore(&place.settings, &file).await.unwrap();
    assert_eq!(Rig::at(rig.backend, place).await.history_ids(&space).await, events);
}
