//! The file in `data_dir` that tells client commands where the server listens.
//!
//! A killed server leaves it behind, and the port may since have become a stranger's. So it counts
//! only while it is locked, and the lock ends with the server's process.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::Outcome;
use crate::files;

const NAME: &str = "address";

/// Dropping it takes the address back.
pub(super) struct Posted {
    path: PathBuf,
    locked: File,
}

pub(super) fn post(data_dir: &Path, address: SocketAddr) -> Outcome<Posted> {
    let path = data_dir.join(NAME);
    // With a database, nothing else makes the folder.
    let locked = (DirBuilder::new().recursive(true).mode(0o700).create(data_dir))
        .and_then(|()| files::write_locked(&path, format!("{address}\n").as_bytes()))
        .map_err(|cause| format!("{}: {cause}", path.display()))?;
    Ok(Posted { path, locked })
}

impl Drop for Posted {
    fn drop(&mut self) {
        // Nodes of a cluster may share a folder, and a later one has then replaced the file.
        if let (Ok(named), Ok(own)) = (fs::metadata(&self.path), self.locked.metadata())
            && named.ino() == own.ino()
        {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// `None` unless a server is running on the folder.
pub(super) fn find(data_dir: &Path) -> Outcome<Option<SocketAddr>> {
    let path = data_dir.join(NAME);
    let read = || -> Outcome<_> {
        let file = match File::open(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        match file.try_lock_shared() {
            Ok(()) => Ok(None),
            Err(TryLockError::WouldBlock) => Ok(Some(io::read_to_string(file)?.trim().parse()?)),
            Err(TryLockError::Error(cause)) => Err(cause.into()),
        }
    };
    Ok(read().map_err(|cause| format!("{}: {cause}", path.display()))?)
}
