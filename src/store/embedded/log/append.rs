//! The writing end of the log.

use std::io;
use std::sync::Arc;
#[cfg(not(test))]
use std::{fs::File, fs::OpenOptions, os::unix::fs::FileExt};

use serde::Serialize;

use super::frame::{self, Flags, MAGIC};
use super::{Kind, Log, Position, Segment};
#[cfg(not(test))]
use crate::files::sync_folder;
use crate::model::Timestamp;
#[cfg(test)]
use crate::store::embedded::hooks::disk::{File, OpenOptions, sync_folder};

/// The buffer keeps this much of its room between commits.
const KEPT_ROOM: usize = 4 << 20;

/// What a record needs in order to count after a power cut.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bond {
    Alone,
    /// It is part of a batch, which is all or none.
    WithNext,
}

/// Gathers frames, and commits them with one write and one sync.
pub struct Appender {
    log: Arc<Log>,
    /// `None` until the next segment has been begun.
    active: Option<(Segment, File)>,
    /// Everything before this is durable.
    end: Position,
    buffer: Vec<u8>,
    /// Whether the file may hold bytes past `end`.
    ragged: bool,
}

impl Appender {
    /// Goes on from `end`, cutting off whatever follows it.
    pub fn resume(log: Arc<Log>, end: Position) -> io::Result<Self> {
        let mut appender = Self { active: None, end, buffer: Vec::new(), ragged: false, log };
        if let Some(segment) =
            appender.log.segment_of(end).filter(|segment| segment.kind == Kind::Whole)
        {
            let file = OpenOptions::new().write(true).open(appender.log.path(&segment))?;
            let (length, wanted) = (file.metadata()?.len(), end - segment.start);
            // A file that has lost its end is left alone: positions in it must not be used again.
            if length >= wanted || wanted <= MAGIC.len() as u64 {
                appender.end = end.max(segment.start + MAGIC.len() as u64);
                appender.ragged = length != appender.end - segment.start;
                appender.active = Some((segment, file));
            }
        }
        Ok(appender)
    }

    pub fn end(&self) -> Position {
        self.end
    }

    /// The size of the records that have been pushed and not committed.
    pub fn staged(&self) -> u64 {
        self.buffer.len() as u64
    }

    /// The active segment's size, and when it was begun, if it holds any record.
    pub fn filled(&self) -> Option<(u64, Timestamp)> {
        let (segment, _) = self.active.as_ref()?;
        Some((self.end + self.staged() - segment.start, segment.begun))
            .filter(|(size, _)| *size > MAGIC.len() as u64)
    }

    /// Has the next [`Self::prepare`] begin a new segment.
    pub fn seal(&mut self) {
        if !self.ragged {
            self.active = None;
        }
    }

    /// Makes ready for frames: undoes a failed commit, or begins a segment.
    pub fn prepare(&mut self) -> io::Result<()> {
        self.prepare_at(Timestamp::now())
    }

    /// With the time to date a new segment by.
    pub fn prepare_at(&mut self, now: Timestamp) -> io::Result<()> {
        self.buffer.clear();
        if self.active.is_none() {
            let segment = Segment { start: self.end, begun: now, kind: Kind::Whole };
            let file =
                OpenOptions::new().write(true).create_new(true).open(self.log.path(&segment))?;
            self.log.segments.write().insert(segment.start, segment);
            (self.active, self.ragged) = (Some((segment, file)), true);
            self.end += MAGIC.len() as u64;
        }
        if let Some((segment, file)) = self.active.as_ref().filter(|_| self.ragged) {
            // After a failed sync the kernel may have dropped the pages, so they are never trusted.
            file.set_len(self.end - segment.start)?;
            file.write_all_at(MAGIC, 0)?;
            file.sync_data()?;
            sync_folder(&self.log.folder)?;
            self.ragged = false;
        }
        Ok(())
    }

    /// Adds a record to the next commit.
    pub fn push(&mut self, record: &impl Serialize, bond: Bond) -> io::Result<Position> {
        let position = self.end + self.buffer.len() as u64;
        let flags =
            Flags { opens_commit: self.buffer.is_empty(), continued: bond == Bond::WithNext };
        frame::encode(&mut self.buffer, position, flags, record).map(|()| position)
    }

    /// Writes and syncs this many bytes past the end, and cuts them off again.
    pub fn try_out(&mut self, size: usize) -> io::Result<()> {
        self.prepare()?;
        // Random, so that a file system that compresses needs room for them too.
        self.buffer.resize(size, 0);
        rand::fill(&mut self.buffer[..]);
        let written = self.write_past_end();
        written.and(self.prepare())
    }

    fn write_past_end(&mut self) -> io::Result<()> {
        let Some((segment, file)) = &self.active else { return Ok(()) };
        self.ragged = true;
        file.write_all_at(&self.buffer, self.end - segment.start)?;
        file.sync_data()
    }

    /// Makes the pushed records durable, and returns their size.
    pub fn commit(&mut self) -> io::Result<u64> {
        let size = self.buffer.len() as u64;
        if self.active.is_some() && size > 0 {
            self.write_past_end()?;
            self.ragged = false;
            self.end += size;
        }
        self.buffer.clear();
        self.buffer.shrink_to(KEPT_ROOM);
        Ok(size)
    }
}
