//! The data folder: its layout, its lock and its format version.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::files::{is_staged, sync_folder, write_atomically};

pub(super) const FORMAT: u32 = 1;
const FORMAT_FILE: &str = "format";
const FORMAT_PREFIX: &str = "hookloft store ";
const RESTORING: &str = "hookloft restore, unfinished\n";

/// A data folder that this process alone is using.
pub(super) struct Folder {
    root: PathBuf,
    lock: File,
}

impl Folder {
    /// Creates the folder if need be. One of a newer format is refused before anything is written.
    pub fn open(root: &Path) -> Result<Self> {
        Self::lock(root, |folder| folder.check_format().and_then(|()| folder.prepare()))
    }

    /// As [`Self::open`], but makes no store where there is none.
    pub fn existing(root: &Path) -> Result<Self> {
        if !root.join(FORMAT_FILE).exists() {
            return Err(Error::Startup(format!("data_dir {}: it holds no store", root.display())));
        }
        Self::open(root)
    }

    /// Takes an empty folder, which a start refuses until [`Self::finish_restore`].
    pub fn for_restore(root: &Path) -> Result<Self> {
        Self::lock(root, |folder| {
            let format = fs::read(folder.root.join(FORMAT_FILE));
            if format.is_ok_and(|text| text == RESTORING.as_bytes()) {
                folder.abandon_restore()?;
            }
            if !folder.contents()?.is_empty() {
                return Err(io::Error::other("it is not empty, and a restore replaces nothing"));
            }
            folder.mark(RESTORING)?;
            folder.prepare()
        })
    }

    pub fn finish_restore(&self) -> io::Result<()> {
        self.mark(&format!("{FORMAT_PREFIX}{FORMAT}\n"))
    }

    /// Empties the folder. The mark goes last.
    pub fn abandon_restore(&self) -> io::Result<()> {
        let mark = self.root.join(FORMAT_FILE);
        for path in self.contents()?.iter().filter(|path| **path != mark) {
            if path.is_dir() { fs::remove_dir_all(path)? } else { fs::remove_file(path)? }
        }
        sync_folder(&self.root)?;
        fs::remove_file(mark)
    }

    /// All that is in it, but for what a fresh file system has.
    fn contents(&self) -> io::Result<Vec<PathBuf>> {
        let paths = fs::read_dir(&self.root)?.map(|entry| Ok(entry?.path()));
        paths
            .filter(|path| !path.as_ref().is_ok_and(|it: &PathBuf| it.ends_with("lost+found")))
            .collect()
    }

    fn lock(root: &Path, ready: impl FnOnce(&Self) -> io::Result<()>) -> Result<Self> {
        let refuse = |why: &dyn std::fmt::Display| {
            Error::Startup(format!("data_dir {}: {why}", root.display()))
        };
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(root)
            .map_err(|error| refuse(&error))?;
        let lock = File::open(root).map_err(|error| refuse(&error))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => refuse(&"another hookloft is using it"),
            TryLockError::Error(error) => refuse(&error),
        })?;
        let folder = Self { root: fs::canonicalize(root).map_err(|error| refuse(&error))?, lock };
        ready(&folder).map_err(|error| refuse(&error))?;
        Ok(folder)
    }

    fn mark(&self, format: &str) -> io::Result<()> {
        // A volume that belongs to another user cannot be narrowed, and is encrypted all the same.
        let _ = fs::set_permissions(&self.root, fs::Permissions::from_mode(0o700));
        write_atomically(self.root.join(FORMAT_FILE), format.as_bytes())?;
        self.root.parent().map_or(Ok(()), sync_folder)
    }

    fn check_format(&self) -> io::Result<()> {
        let text = match fs::read_to_string(self.root.join(FORMAT_FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            text => text?,
        };
        match text.trim().strip_prefix(FORMAT_PREFIX).and_then(|number| number.parse().ok()) {
            Some(FORMAT) => Ok(()),
            Some(other) => Err(io::Error::other(format!(
                "its store has format {other}, and this version reads format {FORMAT}; run a newer hookloft"
            ))),
            None if text == RESTORING => {
                Err(io::Error::other("a restore into it was cut short; run it again"))
            }
            None => Err(io::Error::other("its `format` file is not hookloft's")),
        }
    }

    fn prepare(&self) -> io::Result<()> {
        if !self.root.join(FORMAT_FILE).exists() {
            // A rebuild removes folders by name, so it must never meet somebody else's.
            if [self.log(), self.queues(), self.history()].iter().any(|path| path.exists()) {
                return Err(io::Error::other("it holds other files, and no `format` file"));
            }
            self.mark(&format!("{FORMAT_PREFIX}{FORMAT}\n"))?;
        }
        // A keyring that a crash left unnamed would keep the keys of workspaces erased later.
        for path in self.contents()?.iter().filter(|path| is_staged(path)) {
            fs::remove_file(path)?;
        }
        if !self.log().exists() {
            fs::create_dir(self.log())?;
            sync_folder(&self.root)?;
        }
        Ok(())
    }

    /// Lets another open the folder, though readers may still hold this value.
    pub fn unlock(&self) {
        let _ = self.lock.unlock();
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn log(&self) -> PathBuf {
        self.root.join("log")
    }

    /// sled's folder.
    pub fn queues(&self) -> PathBuf {
        self.root.join("queues")
    }

    pub fn history(&self) -> PathBuf {
        self.root.join("history")
    }

    pub fn snapshot(&self) -> PathBuf {
        self.root.join("snapshot")
    }

    /// Where a snapshot or a kept segment is written before it takes its name.
    pub fn scratch(&self) -> PathBuf {
        self.root.join("scratch")
    }

    pub fn keyrings(&self) -> [PathBuf; 2] {
        ["keyring", "keyring.copy"].map(|name| self.root.join(name))
    }

    /// Whether anything has been stored that needs the master key.
    pub fn holds_a_store(&self) -> bool {
        let has_log = fs::read_dir(self.log()).is_ok_and(|mut files| files.next().is_some());
        has_log || self.keyrings().iter().any(|path| path.exists())
    }
}

/// Removes an index that will be rebuilt from the log.
pub(super) fn wipe(index: &Path) -> io::Result<()> {
    if index.exists() { fs::remove_dir_all(index) } else { Ok(()) }
}
