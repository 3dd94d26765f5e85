//! A folder's size, the page cache, and the cost of a sync.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{Advice, fadvise};

use super::{mebibytes, millis};
use crate::Result;
use crate::report::median;

/// Files that vanish meanwhile are left out.
fn files_under(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() { files.extend(files_under(&path)?) } else { files.push(path) }
    }
    Ok(files)
}

pub fn size_mib(folder: &Path) -> Result<f64> {
    let files = files_under(folder)?;
    Ok(mebibytes(files.iter().filter_map(|file| Some(file.metadata().ok()?.len())).sum()))
}

/// Drops a folder's files from the page cache.
pub fn evict(folder: &Path) -> Result {
    for path in files_under(folder)? {
        let file = File::open(path)?;
        // Pages that are still dirty would stay.
        file.sync_all()?;
        fadvise(&file, 0, None, Advice::DontNeed)?;
    }
    Ok(())
}

/// Brings a folder's files into the page cache.
pub fn preload(folder: &Path) -> Result {
    for path in files_under(folder)? {
        io::copy(&mut File::open(path)?, &mut io::sink())?;
    }
    Ok(())
}

/// What one durable append of 1 KiB takes here, when appends are as sparse as in a light load.
pub fn sync_ms() -> Result<f64> {
    let mut file = tempfile::tempfile()?;
    let mut append = || -> Result<f64> {
        std::thread::sleep(Duration::from_millis(5));
        let began = Instant::now();
        file.write_all(&[b'x'; 1024])?;
        file.sync_data()?;
        Ok(millis(began.elapsed()))
    };
    Ok(median((0..101).map(|_| append()).collect::<Result<Vec<_>>>()?))
}
