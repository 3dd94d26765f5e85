//! Backups: one stream of [`Item`]s that any store can write, and any can be restored from.
//!
//! A store takes part through [`Store::export`] and a branch in [`restore`].

mod file;
mod item;

use std::fs::File;
use std::future::ready;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use serde::Serialize;
use tempfile::NamedTempFile;
use tokio::sync::mpsc;

pub(crate) use self::file::Export;
pub(super) use self::file::Import;
use self::file::{read_head, refuse};
pub(super) use self::item::{Item, SavedAttempt, SavedDelivery, SavedEvent, WrappedKey};
use super::cipher::Cipher;
use super::{Store, embedded};
use crate::error::{Error, Result};
use crate::files::{folder_of, sync_folder};
use crate::model::Timestamp;
use crate::settings::Settings;

/// What a backup holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct BackupSummary {
    /// The moment that it shows.
    pub taken_at: Timestamp,
    /// Workspaces.
    pub workspaces: u64,
    /// Events in the history.
    pub events: u64,
    /// Deliveries that were waiting or in flight.
    pub pending: u64,
    /// Dead letters.
    pub dead: u64,
}

/// The bytes of a backup of `store`. An error among them is final; dropping them ends the export.
pub(crate) fn stream(store: Arc<dyn Store>) -> BoxStream<'static, Result<Bytes>> {
    let (sender, mut receiver) = mpsc::channel(2);
    let blocks = stream::poll_fn(move |task| receiver.poll_recv(task)).map(Ok);
    let export = async move { store.export(Export::new(sender)).await.err().map(Err) };
    stream::select(blocks, stream::once(export).filter_map(ready)).boxed()
}

/// A backup on its way into a file that only its owner can read. Dropped, it leaves nothing.
pub(crate) struct Unchecked {
    file: NamedTempFile,
    path: PathBuf,
}

impl Unchecked {
    /// A file at `path` is left alone.
    pub fn create(path: &Path) -> Result<Self> {
        if path.symlink_metadata().is_ok() {
            return Err(refuse(path, "the file exists; choose another name, or remove it"));
        }
        let file = NamedTempFile::new_in(folder_of(path)).map_err(|cause| refuse(path, cause))?;
        Ok(Self { file, path: path.into() })
    }

    /// Gives it its name, if it is whole and sound, and makes it durable.
    pub fn keep(self) -> Result<BackupSummary> {
        let Self { file, path } = self;
        let summary = check(Import::new(file.reopen(), &path)?, None)?;
        let keep = || {
            file.as_file().sync_all()?;
            file.persist_noclobber(&path)?;
            sync_folder(folder_of(&path))
        };
        keep().map(|()| summary).map_err(|cause| refuse(&path, cause))
    }
}

impl Write for Unchecked {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Writes a backup's bytes to a new file.
pub(crate) async fn save(
    path: &Path,
    bytes: impl Stream<Item = Result<Bytes>>,
) -> Result<BackupSummary> {
    let (mut file, mut bytes) = (Unchecked::create(path)?, std::pin::pin!(bytes));
    while let Some(block) = bytes.next().await.transpose()? {
        let write = move || Ok(file.write_all(&block).map(|()| file));
        file = blocking(write).await?.map_err(|cause| refuse(path, cause))?;
    }
    blocking(move || file.keep()).await
}

/// Fills the empty store that the settings name. After a failure it is still empty.
pub(crate) async fn restore(settings: &Settings, path: &Path) -> Result<BackupSummary> {
    restore_from(settings, File::open(path).map_err(|cause| refuse(path, cause))?, path).await
}

/// As [`restore`], from a file or a pipe that errors call `name`.
pub(crate) async fn restore_from(
    settings: &Settings,
    source: File,
    name: &Path,
) -> Result<BackupSummary> {
    let (settings, name) = (settings.clone(), PathBuf::from(name));
    let master = settings.master_key(true)?;
    let cipher = Cipher::new(master.bytes())?;
    // All of it is read once before anything is written.
    let checked = move || {
        let (mut file, start) = seekable(source, &name)?;
        let summary = check(Import::new(file.try_clone(), &name)?, Some(&cipher))?;
        Ok((summary, Import::new(file.seek(SeekFrom::Start(start)).map(|_| file), &name)?))
    };
    let (summary, import) = blocking(checked).await?;
    match &settings.database_url {
        None => blocking(move || embedded::import(&settings, &master, import)).await?,
        #[cfg(feature = "postgres")]
        Some(url) => super::postgres::import(url.expose(), &settings, &master, import).await?,
        #[cfg(not(feature = "postgres"))]
        Some(_) => return Err(super::without_postgres()),
    }
    Ok(summary)
}

/// A file that can be read twice, and where it stands. A pipe that begins as a backup is copied to
/// one that has no name.
fn seekable(mut source: File, name: &Path) -> Result<(File, u64)> {
    if let Ok(start) = source.stream_position() {
        return Ok((source, start));
    }
    let head = read_head(&mut source, name)?;
    let copied = tempfile::tempfile().and_then(|mut copy| {
        copy.write_all(&head)?;
        io::copy(&mut source, &mut copy)?;
        copy.rewind().map(|()| (copy, 0))
    });
    copied.map_err(|cause| refuse(name, format_args!("cannot copy it to TMPDIR: {cause}")))
}

/// Reads a backup to its end. With `master`, it must also be the key to it.
fn check(mut import: Import, master: Option<&Cipher>) -> Result<BackupSummary> {
    let Some(Item::Start { taken_at, .. }) = import.next_item()? else {
        return Err(import.damaged());
    };
    let mut summary =
        BackupSummary { taken_at: Timestamp::from_unix_ms(taken_at), ..BackupSummary::default() };
    while let Some(item) = import.next_item()? {
        match item {
            Item::Workspace { key, .. } => {
                master.map(|master| key.open(master)).transpose()?;
                summary.workspaces += 1;
            }
            Item::Event(_) => summary.events += 1,
            Item::Deliveries { deliveries, .. } => {
                let dead = deliveries.iter().filter(|delivery| delivery.dead.is_some()).count();
                summary.dead += dead as u64;
                summary.pending += (deliveries.len() - dead) as u64;
            }
            _ => {}
        }
    }
    Ok(summary)
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::storage)?
}
