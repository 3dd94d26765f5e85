//! Faults of files, disks and clocks, which only the embedded store meets.

mod clock;
mod crashes;
mod damage;
mod failures;
mod fixture;
mod keys;
mod retention;

use std::fs;
use std::path::{Path, PathBuf};

use super::rig::Rig;
use super::{Backend, Place};
use crate::settings::Settings;
use crate::store::embedded::hooks::Hooks;

pub const EMBEDDED: Backend = || Box::pin(place());
const INDEXES: [&str; 2] = ["queues", "history"];

pub async fn place() -> Option<Place> {
    let folder = tempfile::tempdir().unwrap();
    let settings = Settings { data_dir: folder.path().join("data"), ..Settings::default() };
    Some(Place { settings, _guard: Box::new(folder) })
}

async fn rig(set: impl FnOnce(&mut Settings)) -> Rig {
    Rig::open(EMBEDDED, set).await.unwrap()
}

fn size(path: &Path) -> u64 {
    files(path).iter().filter_map(|file| fs::metadata(file).ok()).map(|it| it.len()).sum()
}

fn edit(file: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(file).unwrap();
    change(&mut bytes);
    fs::write(file, bytes).unwrap();
}

impl Rig {
    fn path(&self, name: &str) -> PathBuf {
        self.data_dir().join(name)
    }

    fn segments(&self) -> Vec<PathBuf> {
        files(&self.path("log"))
    }

    /// Closes the store, and leaves a start nothing but the log and the snapshot.
    async fn lose_indexes(&self) {
        self.store.close().await.unwrap();
        INDEXES.iter().for_each(|name| fs::remove_dir_all(self.path(name)).unwrap());
    }

    /// Why the closed store does not start.
    async fn refusal(&self) -> String {
        super::rig::try_open(&self.place.settings).await.err().expect("it started").to_string()
    }

    fn hooks(&self) -> Hooks {
        Hooks::of(self.data_dir())
    }
}

/// Every file at or under `path`, in the order of their names.
fn files(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(path) else {
        return path.is_file().then(|| path.into()).into_iter().collect();
    };
    super::rig::sorted(entries.flatten().flat_map(|entry| files(&entry.path())))
}

/// The files under a folder, by their paths within it.
#[derive(Clone, Default, PartialEq)]
struct Image(Vec<(PathBuf, Vec<u8>)>);

impl Image {
    /// Leaves out a file that is removed meanwhile.
    fn of(folder: &Path) -> Self {
        let read =
            |path: PathBuf| Some((path.strip_prefix(folder).ok()?.into(), fs::read(&path).ok()?));
        Self(files(folder).into_iter().filter_map(read).collect())
    }

    fn put_at(&self, folder: &Path) {
        let _ = fs::remove_dir_all(folder);
        for (name, bytes) in &self.0 {
            fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
            fs::write(folder.join(name), bytes).unwrap();
        }
    }
}
