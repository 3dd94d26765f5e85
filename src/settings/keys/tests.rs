use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::Barrier;

use tempfile::TempDir;

use super::*;

fn at(data_dir: impl Into<PathBuf>) -> Settings {
    Settings { data_dir: data_dir.into(), ..Settings::default() }
}

fn scratch() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().canonicalize().unwrap();
    (folder, path)
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, cause: &str) {
    let message = outcome.err().unwrap().to_string();
    assert!(message.contains(cause), "{message}");
}

#[test]
fn a_master_key_is_made_only_for_a_new_store() {
    let (_guard, root) = scratch();
    let (settings, file) = (at(root.join("var/data.v1")), root.join("var/data.v1.key"));
    assert_refused(settings.master_key(true), "data.v1.key: no such file");
    assert!(!file.exists());
    let key = settings.master_key(false).unwrap();
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    for store_exists in [false, true] {
        assert_eq!(settings.master_key(store_exists).unwrap().bytes(), key.bytes());
    }
    fs::write(&file, "damaged").unwrap();
    assert_refused(settings.master_key(false), "32 bytes in base64");
    assert_eq!(fs::read(&file).unwrap(), b"damaged");
}

#[test]
fn every_spelling_of_a_folder_has_one_key_file_before_and_after_it_exists() {
    let (_guard, root) = scratch();
    symlink("data", root.join("link")).unwrap();
    for _ in 0..2 {
        for spelling in ["data", "data/", "./data/.", "data/sub/..", "link", "link/"] {
            let path = at(root.join(spelling)).master_key_path().unwrap();
            assert_eq!(path, Some(root.join("data.key")), "{spelling}");
        }
        fs::create_dir_all(root.join("data")).unwrap();
    }
    let here = std::env::current_dir().unwrap();
    let beside = at(".").admin_key_file().unwrap().path;
    assert_eq!(beside, PathBuf::from(format!("{}.admin-key", here.display())));
    assert_refused(at("/").admin_key_file(), "must be set");
    symlink("absent/../ring", root.join("ring")).unwrap();
    assert_refused(at(root.join("ring")).master_key(false), "data_dir");
}

#[test]
fn a_given_master_key_is_used_and_no_file_is_made() {
    let (_guard, root) = scratch();
    let key = MasterKey::generate();
    let mut settings = at(root.join("data"));
    settings.set("master_key", key.to_base64().expose()).unwrap();
    assert_eq!(settings.master_key(false).unwrap().bytes(), key.bytes());
    settings.master_key = None;
    settings.master_key_file = Some(root.join(key.to_base64().expose()));
    assert_refused(settings.master_key(false), "(a key, not a path)");
    settings.master_key_file = Some(root.join("mine"));
    assert_refused(settings.master_key(false), "mine: no such file");
    assert_eq!(fs::read_dir(&root).unwrap().count(), 0);
    fs::write(root.join("mine"), format!("{}\r\n", key.to_base64().expose())).unwrap();
    assert_eq!(settings.master_key(true).unwrap().bytes(), key.bytes());
}

#[test]
fn a_master_key_is_never_kept_where_it_would_leak_or_be_lost() {
    let (_guard, root) = scratch();
    let mut settings = at(root.join("data"));
    assert_refused(settings.master_key_location(|_| true), "mount point");
    assert!(!paths::is_mount_point(&root));
    settings.set("database_url", "postgres://db/hookloft").unwrap();
    assert_refused(settings.master_key(false), "database_url");
    symlink("data/key", root.join("link")).unwrap();
    for inside in ["data/key", "other/../data/sub/key", "link"] {
        settings.master_key_file = Some(root.join(inside));
        assert_refused(settings.master_key(false), "outside data_dir");
    }
}

#[test]
fn racing_starts_agree_on_both_keys() {
    let (_guard, root) = scratch();
    let (settings, barrier) = (at(root.join("data")), Barrier::new(8));
    let start = || {
        barrier.wait();
        (settings.master_key(false).unwrap(), settings.admin_key().unwrap())
    };
    let keys = std::thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(start)).map(|thread| thread.join().unwrap())
    });
    for (master, admin) in &keys {
        assert_eq!((master.bytes(), &admin.key), (keys[0].0.bytes(), &keys[0].1.key));
    }
    assert_eq!(keys.iter().filter(|(_, admin)| admin.just_made).count(), 1);
    assert_eq!(fs::read_dir(&root).unwrap().count(), 2);
}

#[test]
fn the_admin_key_is_made_once_and_can_be_reset() {
    let (_guard, root) = scratch();
    let (mut settings, file) = (at(root.join("data")), root.join("data.admin-key"));
    assert!(settings.existing_admin_key().unwrap().is_none() && !file.exists());
    let first = settings.admin_key().unwrap();
    assert_eq!((first.just_made, first.path), (true, Some(file.clone())));
    assert_eq!(first.key.expose().strip_prefix("sk_live_").unwrap().len(), 64);
    let again = settings.admin_key().unwrap();
    assert_eq!((again.just_made, &again.key), (false, &first.key));

    fs::write(&file, "\n").unwrap();
    assert_refused(settings.admin_key(), "16 to 512");
    let reset = settings.reset_admin_key().unwrap();
    assert_ne!(reset.key, first.key);
    assert_eq!(settings.existing_admin_key().unwrap().unwrap().key, reset.key);

    settings.set("admin_key", first.key.expose()).unwrap();
    let given = settings.admin_key().unwrap();
    assert_eq!((given.key, given.path), (first.key, None));
    assert_refused(settings.reset_admin_key(), "change it there");
}
