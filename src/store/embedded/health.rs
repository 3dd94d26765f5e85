//! Whether the disk can take a publish.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::error::{Error, Result};

/// With less room than this the indexes are left alone, so that they never meet a full disk.
const INDEX_ROOM: u64 = 32 << 20;

pub(super) struct Health {
    min_free: u64,
    free: AtomicU64,
    is_low: AtomicBool,
    write_error: Mutex<Option<Error>>,
}

impl Health {
    pub fn new(min_free: u64) -> Self {
        Self {
            min_free,
            free: u64::MAX.into(),
            is_low: false.into(),
            write_error: Mutex::default(),
        }
    }

    pub fn measure(&self, folder: &Path) {
        let Ok(disk) = rustix::fs::statvfs(folder) else { return };
        let free = disk.f_bavail.saturating_mul(disk.f_frsize);
        self.free.store(free, Ordering::Relaxed);
        match (self.is_low.swap(free < self.min_free, Ordering::Relaxed), free < self.min_free) {
            (false, true) => {
                tracing::error!(free, "the disk is below min_free_disk; publishing is refused")
            }
            (true, false) => tracing::info!(free, "the disk has room again"),
            _ => {}
        }
    }

    pub fn check_room(&self) -> Result<()> {
        let is_low = self.free.load(Ordering::Relaxed) < self.min_free;
        if is_low {
            Err(Error::storage("the disk has less room than min_free_disk"))
        } else {
            Ok(())
        }
    }

    pub fn has_room_for_indexes(&self) -> bool {
        self.free.load(Ordering::Relaxed) >= INDEX_ROOM
    }

    pub fn write_error(&self) -> Option<Error> {
        self.write_error.lock().clone()
    }

    pub fn wrote(&self, bytes: u64) {
        let _ = self.free.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |free| {
            Some(free.saturating_sub(bytes))
        });
    }

    pub fn recovered(&self) {
        if self.write_error.lock().take().is_some() {
            tracing::info!("the log can be written again");
        }
    }

    pub fn write_failed(&self, cause: &io::Error) -> Error {
        let error = Error::storage(format_args!("the log cannot be written: {cause}"));
        if self.write_error.lock().replace(error.clone()).is_none() {
            tracing::error!(%cause, "the log cannot be written; writes are refused until it can");
        }
        error
    }
}
