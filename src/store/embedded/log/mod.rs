//! The log: the commit point, and the truth from which the queues and the history can be rebuilt.
//!
//! It is a row of segment files, named by their first position and the time they were begun.
//! A `.log` segment is as it was written. A `.kept` one is what retention left of an older one.

mod append;
pub mod frame;
mod read;
pub mod scan;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use parking_lot::RwLock;

pub use self::append::{Appender, Bond};
use self::read::OpenSegments;
pub use self::read::Reader;
use self::scan::{Found, Layout};
use crate::files::sync_folder;
use crate::model::Timestamp;

/// A record's place in the log. It rises in commit order and never changes.
pub type Position = u64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Whole,
    Kept,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Segment {
    pub start: Position,
    pub begun: Timestamp,
    pub kind: Kind,
}

impl Segment {
    pub fn file_name(&self) -> String {
        let extension = if self.kind == Kind::Whole { "log" } else { "kept" };
        format!("{:020}-{}.{extension}", self.start, self.begun.unix_ms())
    }

    fn from_file_name(name: &str) -> Option<Self> {
        let (stem, extension) = name.split_once('.')?;
        let (start, begun) = stem.split_once('-')?;
        let kind = match extension {
            "log" => Kind::Whole,
            "kept" => Kind::Kept,
            _ => return None,
        };
        Some(Self {
            start: start.parse().ok()?,
            begun: Timestamp::from_unix_ms(begun.parse().ok()?),
            kind,
        })
    }
}

pub struct Log {
    folder: PathBuf,
    segments: RwLock<BTreeMap<Position, Segment>>,
    open: OpenSegments,
}

impl Log {
    pub fn open(folder: &Path) -> io::Result<Arc<Self>> {
        let mut found = Vec::new();
        for entry in fs::read_dir(folder)? {
            found.extend(entry?.file_name().to_str().and_then(Segment::from_file_name));
        }
        found.sort_by_key(|segment| segment.kind == Kind::Kept);
        let mut segments = BTreeMap::new();
        for segment in found {
            // Retention was cut short after it had written the replacement.
            if let Some(replaced) = segments.insert(segment.start, segment) {
                fs::remove_file(folder.join(replaced.file_name()))?;
            }
        }
        Ok(Arc::new(Self {
            folder: folder.into(),
            segments: segments.into(),
            open: OpenSegments::new(),
        }))
    }

    /// Oldest first.
    pub fn segments(&self) -> Vec<Segment> {
        self.segments.read().values().copied().collect()
    }

    pub fn path(&self, segment: &Segment) -> PathBuf {
        self.folder.join(segment.file_name())
    }

    /// Below this, retention has left only what was still needed.
    pub fn floor(&self) -> Position {
        let segments = self.segments.read();
        segments
            .values()
            .find(|segment| segment.kind == Kind::Whole)
            .map_or(0, |segment| segment.start)
    }

    /// Visits a segment's frames and damage, from the position `from` or before it.
    pub fn scan<E: From<io::Error>>(
        &self,
        segment: &Segment,
        from: Position,
        visit: impl FnMut(Found<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (layout, offset) = match segment.kind {
            Kind::Whole => (Layout::Dense(segment.start), from.saturating_sub(segment.start)),
            Kind::Kept => (Layout::Sparse, 0),
        };
        scan::scan_file(&fs::File::open(self.path(segment))?, layout, offset, visit)
    }

    /// Puts a file of kept frames in the place of `old`, or with `None` drops it.
    pub fn replace(&self, old: &Segment, kept: Option<&Path>) -> io::Result<()> {
        let new = Segment { kind: Kind::Kept, ..*old };
        if let Some(kept) = kept {
            fs::rename(kept, self.path(&new))?;
            sync_folder(&self.folder)?;
            self.segments.write().insert(new.start, new);
        } else {
            self.segments.write().remove(&old.start);
        }
        self.open.forget(old);
        if kept.is_none() || old.kind == Kind::Whole {
            fs::remove_file(self.path(old))?;
        }
        // Were an older segment to come back after a power cut, it would hide the floor.
        sync_folder(&self.folder)
    }

    fn segment_of(&self, position: Position) -> Option<Segment> {
        self.segments.read().range(..=position).next_back().map(|(_, segment)| *segment)
    }
}
