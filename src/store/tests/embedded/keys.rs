//! The keyring: damage, erasure and rotation.

use std::fs;

use super::{Image, edit, rig};
use crate::error::Error;
use crate::settings::MasterKey;
use crate::store::embedded::StoppedStore;
use crate::store::tests::rig::*;
use crate::store::{Change, DocumentId, rotate_master_key};

const COPIES: [&str; 2] = ["keyring", "keyring.copy"];

#[tokio::test]
async fn a_damaged_copy_is_mended_from_the_other() {
    let mut rig = rig(|_| {}).await;
    let space = rig.workspace().await;
    let events = rig.publish(&space, &[], drafts(1)).await;
    for name in COPIES {
        rig.store.close().await.unwrap();
        edit(&rig.path(name), |bytes| bytes[40] ^= 1);
        rig.reopen().await;
        assert_eq!(rig.history_ids(&space).await, events);
    }
    rig.store.close().await.unwrap();
    COPIES.iter().for_each(|name| edit(&rig.path(name), |bytes| bytes[40] ^= 1));
    assert!(rig.refusal().await.contains("neither copy"));
}

#[tokio::test]
async fn a_wrong_master_key_is_refused_untouched() {
    let mut rig = rig(|_| {}).await;
    rig.store.close().await.unwrap();
    let before = Image::of(rig.data_dir());
    rig.place.settings.master_key = Some(MasterKey::generate().to_base64());
    assert!(rig.refusal().await.contains("master_key is not the key"));
    assert!(Image::of(rig.data_dir()) == before);
}

#[tokio::test]
async fn an_erased_workspace_cannot_be_read_even_with_the_master_key() {
    let mut rig = rig(|_| {}).await;
    let (erased, kept) = (rig.workspace().await, rig.workspace().await);
    rig.publish(&erased, &[], [draft("\"a private payload\"")]).await;
    rig.publish(&kept, &[], [draft("\"a private payload\"")]).await;
    rig.store.close().await.unwrap();
    // As a crash leaves it, just before a new keyring takes its name.
    fs::copy(rig.path("keyring"), rig.path(".hookloft-staged-Ab12Cd")).unwrap();
    let before = Image::of(rig.data_dir());
    rig.reopen().await;
    rig.change(Change::Remove(erased.number, DocumentId::Workspace)).await;
    rig.store.close().await.unwrap();
    let after = Image::of(rig.data_dir());
    assert!(after.0.iter().all(|(_, bytes)| !bytes.windows(7).any(|text| text == b"private")));

    // With a log that knows of no erasure, only the lack of a key can keep the data from a reader.
    let (mut keyrings, master) = (0, MASTER_KEY.parse().unwrap());
    for (_, bytes) in after.0.iter().filter(|(name, _)| name.components().count() == 1) {
        before.put_at(rig.data_dir());
        COPIES.iter().for_each(|name| fs::write(rig.path(name), bytes).unwrap());
        if StoppedStore::open(&rig.place.settings, &master).is_ok() {
            keyrings += 1;
            rig.reopen().await;
            let events = rig.store.events(&erased, Default::default(), Default::default()).await;
            assert_eq!(events.err(), Some(Error::NotFound("workspace")));
            assert_eq!(rig.history(&kept).await.len(), 1);
            rig.store.close().await.unwrap();
        }
    }
    assert_eq!(keyrings, 2);
}

#[tokio::test]
async fn a_crash_within_a_rotation_leaves_a_store_that_either_key_opens() {
    let mut rig = rig(|_| {}).await;
    let space = rig.workspace().await;
    let events = rig.publish(&space, &[], drafts(1)).await;
    rig.store.close().await.unwrap();
    let (old, new): (MasterKey, _) = (MASTER_KEY.parse().unwrap(), MasterKey::generate());
    let store = StoppedStore::open(&rig.place.settings, &old).unwrap();
    assert_eq!(store.rotate(&new, || Err(Error::ShutDown)), Err(Error::ShutDown));
    let halfway = Image::of(rig.data_dir());
    for (given, other) in [(&old, &new), (&new, &old)] {
        halfway.put_at(rig.data_dir());
        rig.place.settings.master_key = Some(given.to_base64());
        rig.reopen().await;
        assert_eq!(rig.history_ids(&space).await, events);
        rig.store.close().await.unwrap();
        rig.place.settings.master_key = Some(other.to_base64());
        assert!(rig.refusal().await.contains("master_key is not the key"));
    }
}

#[tokio::test]
async fn rotation_works_wherever_the_key_is_and_rewrites_no_payload() {
    let mut rig = rig(|settings| settings.master_key = None).await;
    let space = rig.workspace().await;
    let events = rig.publish(&space, &[], drafts(1)).await;
    assert!(rotate_master_key(&rig.place.settings, None).await.is_err());
    let [given, made] = ["given", "made"].map(|name| rig.data_dir().with_file_name(name));
    for source in ["default", "master_key_file", "master_key"] {
        rig.store.close().await.unwrap();
        let (log, inside) = (Image::of(&rig.path("log")), rig.path("key"));
        let settings = &mut rig.place.settings;
        let old = settings.master_key(true).unwrap().to_base64();
        if source == "master_key" {
            (settings.master_key, settings.master_key_file) = (Some(old.clone()), None);
            for unusable in [None, Some(&*inside), Some(&*given)] {
                assert!(rotate_master_key(settings, unusable).await.is_err());
            }
            assert_eq!(rotate_master_key(settings, Some(&made)).await, Ok(None));
            settings.master_key = Some(fs::read_to_string(&made).unwrap().into());
        } else {
            if source == "master_key_file" {
                fs::rename(settings.master_key_path().unwrap().unwrap(), &given).unwrap();
                settings.master_key_file = Some(given.clone());
            }
            let copy = rotate_master_key(settings, None).await.unwrap().unwrap();
            assert_eq!(fs::read_to_string(copy).unwrap().trim(), old.expose());
        }
        let stale = crate::settings::Settings {
            master_key: Some(old),
            master_key_file: None,
            ..settings.clone()
        };
        assert!(try_open(&stale).await.is_err());
        assert!(Image::of(&rig.path("log")) == log);
        rig.reopen().await;
        assert_eq!(rig.history_ids(&space).await, events);
    }
}
