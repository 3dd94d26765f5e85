//! A durable copy of sled's rows. With the log from its position on, it rebuilds the queues, so
//! retention may drop what lies before that.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use serde::Serialize;
use serde_bytes::Bytes;

use super::fault::Fallible;
use super::folder::Folder;
use super::log::Position;
use super::log::frame::{self, Flags, Frame, MAGIC};
use super::log::scan::{Found, Layout, report_damage, scan_file};
use super::queues::{Batch, RowKey, Rows};
use crate::files::sync_folder;

const ROWS_A_BATCH: usize = 1000;

/// Writes a file of frames from start to end.
pub(super) struct FrameFile {
    file: BufWriter<File>,
    frame: Vec<u8>,
}

impl FrameFile {
    pub fn create(path: &Path) -> io::Result<Self> {
        let mut file = BufWriter::with_capacity(1 << 20, File::create(path)?);
        file.write_all(MAGIC)?;
        Ok(Self { file, frame: Vec::new() })
    }

    pub fn push(&mut self, position: Position, value: &impl Serialize) -> io::Result<()> {
        self.frame.clear();
        frame::encode(&mut self.frame, position, Flags::default(), value)?;
        self.file.write_all(&self.frame)
    }

    /// Makes the file durable.
    pub fn finish(self) -> io::Result<()> {
        self.file.into_inner()?.sync_all()
    }
}

/// Copies the rows as a checkpoint at `position` left them.
pub(super) fn write(folder: &Folder, rows: &Rows, position: Position) -> Fallible<()> {
    let draft = tempfile::TempPath::try_from_path(folder.scratch())?;
    let mut file = FrameFile::create(&draft)?;
    rows.each(|key, value| {
        Ok(file.push(position, &(Bytes::new(&key.bytes()), Bytes::new(value)))?)
    })?;
    // The first row again: all the others are of no use without it.
    if let Some(meta) = rows.get(RowKey::Meta)? {
        file.push(position, &(Bytes::new(&RowKey::Meta.bytes()), Bytes::new(&meta)))?;
    }
    file.finish()?;
    fs::rename(&draft, folder.snapshot())?;
    Ok(sync_folder(folder.root())?)
}

/// The position of the snapshot, or 0 if there is none or its start is damaged.
pub(super) fn position(folder: &Folder) -> io::Result<Position> {
    let mut start = Vec::new();
    if folder.snapshot().try_exists()? {
        File::open(folder.snapshot())?.take(1024).read_to_end(&mut start)?;
    }
    Ok(start.get(MAGIC.len()..).and_then(frame::position_of).unwrap_or(0))
}

/// The row in one of a snapshot's frames.
pub(super) fn row<'a>(frame: &Frame<'a>) -> Option<(RowKey, &'a [u8])> {
    let (key, value) = postcard::from_bytes::<(&[u8], &[u8])>(frame.body).ok()?;
    Some((RowKey::parse(key)?, value))
}

/// Fills an empty sled from the snapshot, if there is one. Returns whether any of it was damaged.
pub(super) fn restore(folder: &Folder, rows: &Rows) -> Fallible<bool> {
    let (path, mut batch, mut damaged) = (folder.snapshot(), Batch::default(), false);
    if !path.try_exists()? {
        return Ok(false);
    }
    let mut meta = None;
    scan_file(&File::open(&path)?, Layout::Sparse, 0, |found| {
        match found {
            Found::Frame { frame, .. } => {
                match row(&frame).map(|(key, value)| (key, value.to_vec())) {
                    Some((RowKey::Meta, value)) => meta = Some(value),
                    Some((key, value)) => batch.set(key, Some(value)),
                    None => damaged = true,
                }
            }
            Found::Damage(offsets) => {
                report_damage(&path, offsets.start);
                damaged = true;
            }
        }
        if batch.len() < ROWS_A_BATCH { Ok(()) } else { rows.apply(std::mem::take(&mut batch)) }
    })?;
    // Last, so that a restore that is cut short is not taken for a whole one.
    batch.set(RowKey::Meta, meta);
    rows.apply(batch)?;
    Ok(damaged)
}
