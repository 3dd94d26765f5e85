//! For tests: stands in for the files that the log appends to, to see what has been synced and to
//! make writes and syncs fail.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::{fs, io};

use parking_lot::Mutex;
use rand::RngExt;
use rand::rngs::StdRng;

const SECTOR: usize = 512;

/// By the folder of the log.
static DISKS: Mutex<BTreeMap<PathBuf, Weak<Mutex<State>>>> = Mutex::new(BTreeMap::new());

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Condition {
    #[default]
    Well,
    /// A write stores half of its bytes, and fails.
    Full,
    /// Only writes of up to a sector fit.
    NearlyFull,
    SyncsFail,
    /// The power goes during the next sync.
    PowerFailing,
    Off,
}

#[derive(Default)]
struct State {
    condition: Condition,
    files: BTreeMap<PathBuf, Durable>,
}

/// What a power cut is sure to leave of a file.
struct Durable {
    bytes: Vec<u8>,
    has_name: bool,
}

/// The disk under one store's log. It sees the files that are opened after it was made.
pub struct Disk(Arc<Mutex<State>>);

impl Disk {
    pub fn under(data_dir: &Path) -> Self {
        let state = Arc::default();
        DISKS.lock().insert(data_dir.canonicalize().unwrap().join("log"), Arc::downgrade(&state));
        Self(state)
    }

    pub fn set(&self, condition: Condition) {
        self.0.lock().condition = condition;
    }

    /// Leaves each sector that was not synced as it was or as it was written, and turns the disk
    /// back on. The store must be closed.
    pub fn lose_unsynced(&self, rng: &mut StdRng) {
        for (path, durable) in std::mem::take(&mut *self.0.lock()).files {
            let Ok(mut bytes) = fs::read(&path) else { continue };
            if !durable.has_name && rng.random() {
                fs::remove_file(path).unwrap();
                continue;
            }
            let (mut old, loss) = (durable.bytes, [0.0, 0.1, 0.5, 1.0][rng.random_range(0..4)]);
            let lengths = old.len().min(bytes.len())..=old.len().max(bytes.len());
            let length = if rng.random() { bytes.len() } else { rng.random_range(lengths) };
            old.resize(length, 0);
            bytes.resize(length, 0);
            for (sector, old) in bytes.chunks_mut(SECTOR).zip(old.chunks(SECTOR)) {
                if rng.random_bool(loss) {
                    sector.copy_from_slice(old);
                }
            }
            fs::write(path, bytes).unwrap();
        }
    }
}

/// Runs `work` on the disk under `folder`, if a test watches it, unless its power is off.
fn on_disk(folder: &Path, work: impl FnOnce(&mut State) -> io::Result<()>) -> io::Result<()> {
    let Some(disk) = DISKS.lock().get(folder).and_then(Weak::upgrade) else { return Ok(()) };
    let mut state = disk.lock();
    if state.condition == Condition::Off {
        Err(io::Error::other("no power"))
    } else {
        work(&mut state)
    }
}

pub fn sync_folder(folder: &Path) -> io::Result<()> {
    crate::files::sync_folder(folder)?;
    on_disk(folder, |disk| {
        disk.files.values_mut().for_each(|file| file.has_name = true);
        Ok(())
    })
}

pub struct OpenOptions(fs::OpenOptions);

impl OpenOptions {
    pub fn new() -> Self {
        Self(fs::OpenOptions::new())
    }

    pub fn write(&mut self, write: bool) -> &mut Self {
        self.0.write(write);
        self
    }

    pub fn create_new(&mut self, create_new: bool) -> &mut Self {
        self.0.create_new(create_new);
        self
    }

    pub fn open(&self, path: PathBuf) -> io::Result<File> {
        on_disk(path.parent().unwrap(), |disk| {
            let (has_name, bytes) = (path.exists(), fs::read(&path).unwrap_or_default());
            disk.files.entry(path.clone()).or_insert(Durable { bytes, has_name });
            Ok(())
        })?;
        Ok(File { file: self.0.open(&path)?, path })
    }
}

pub struct File {
    file: fs::File,
    path: PathBuf,
}

impl File {
    pub fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        on_disk(self.path.parent().unwrap(), |disk| match disk.condition {
            Condition::NearlyFull if bytes.len() <= SECTOR => Ok(()),
            Condition::Full | Condition::NearlyFull => self
                .file
                .write_all_at(&bytes[..bytes.len() / 2], offset)
                .and(Err(io::ErrorKind::StorageFull.into())),
            _ => Ok(()),
        })?;
        self.file.write_all_at(bytes, offset)
    }

    pub fn set_len(&self, length: u64) -> io::Result<()> {
        on_disk(self.path.parent().unwrap(), |_| Ok(()))?;
        self.file.set_len(length)
    }

    pub fn sync_data(&self) -> io::Result<()> {
        self.file.sync_data()?;
        on_disk(self.path.parent().unwrap(), |disk| {
            if disk.condition == Condition::PowerFailing {
                disk.condition = Condition::Off;
            }
            if matches!(disk.condition, Condition::Off | Condition::SyncsFail) {
                return Err(io::Error::other("the sync failed"));
            }
            if let Some(durable) = disk.files.get_mut(&self.path) {
                durable.bytes = fs::read(&self.path)?;
            }
            Ok(())
        })
    }
}

impl Deref for File {
    type Target = fs::File;

    fn deref(&self) -> &fs::File {
        &self.file
    }
}
