//! Reading single records by their position.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::frame::{self, Parsed};
use super::scan::{Found, report_damage};
use super::{Kind, Log, Position, Segment};

/// Read at first for a record of unknown length.
const GUESS: usize = 2048;
/// Records this close together are fetched by one read.
const NEAR: u64 = 16 << 10;
const LONGEST_RUN: u64 = 256 << 10;

struct OpenSegment {
    file: File,
    /// For a kept segment: each frame's distance from the segment's start, and its offset.
    kept: Vec<(u32, u32)>,
}

/// Counts an open file as 256 KiB, so that the cache bounds descriptors and memory together.
#[derive(Clone)]
struct Cost;

impl Weighter<Segment, Arc<OpenSegment>> for Cost {
    fn weight(&self, _: &Segment, open: &Arc<OpenSegment>) -> u64 {
        (256 << 10) + size_of_val(&open.kept[..]) as u64
    }
}

pub(super) struct OpenSegments(Cache<Segment, Arc<OpenSegment>, Cost>);

impl OpenSegments {
    pub fn new() -> Self {
        // An estimate this low gives the cache a single shard, so that a large entry fits.
        Self(Cache::with_weighter(16, 24 << 20, Cost))
    }

    pub fn forget(&self, segment: &Segment) {
        self.0.remove(segment);
    }
}

impl Log {
    pub fn reader(&self) -> Reader<'_> {
        Reader { log: self, source: None, offset: 0, buffer: Vec::new() }
    }

    /// Whether retention has spared the record at `position`.
    pub fn holds(&self, position: Position) -> io::Result<bool> {
        Ok(self.locate(position)?.is_some())
    }

    fn locate(&self, position: Position) -> io::Result<Option<(Segment, Arc<OpenSegment>, u64)>> {
        loop {
            let Some(segment) = self.segment_of(position) else { return Ok(None) };
            let open =
                match self.open.0.get_or_insert_with(&segment, || self.open_segment(&segment)) {
                    // Retention replaced it between the look-up and the opening.
                    Err(_) if self.segment_of(position) != Some(segment) => continue,
                    open => open?,
                };
            let distance = position - segment.start;
            let offset = match segment.kind {
                Kind::Whole => Some(distance),
                Kind::Kept => {
                    let index = open
                        .kept
                        .binary_search_by_key(&distance, |(distance, _)| (*distance).into());
                    index.ok().map(|index| open.kept[index].1.into())
                }
            };
            return Ok(offset.map(|offset| (segment, open, offset)));
        }
    }

    fn open_segment(&self, segment: &Segment) -> io::Result<Arc<OpenSegment>> {
        let path = self.path(segment);
        let (file, mut kept) = (File::open(&path)?, Vec::new());
        if segment.kind == Kind::Kept {
            // The index must be of this very file, though retention may put another in its place.
            super::scan::scan_file(&file, super::Layout::Sparse, 0, |found| {
                match found {
                    Found::Frame { offset, frame } => {
                        kept.push((
                            frame.position.wrapping_sub(segment.start) as u32,
                            offset as u32,
                        ));
                    }
                    Found::Damage(offsets) => report_damage(&path, offsets.start),
                }
                io::Result::Ok(())
            })?;
        }
        Ok(Arc::new(OpenSegment { file, kept }))
    }
}

/// Keeps its last read, which often holds the next record too.
pub struct Reader<'a> {
    log: &'a Log,
    source: Option<Arc<OpenSegment>>,
    offset: u64,
    buffer: Vec<u8>,
}

impl Reader<'_> {
    /// The body of the record at `position`; `None` if it is gone or damaged.
    ///
    /// `upcoming` are the positions that will be asked for next.
    pub fn read(
        &mut self,
        position: Position,
        upcoming: impl Iterator<Item = Position>,
    ) -> io::Result<Option<&[u8]>> {
        let Some((segment, open, offset)) = self.log.locate(position)? else { return Ok(None) };
        let buffered = self.offset..self.offset + self.buffer.len() as u64;
        if !(self.source.as_ref().is_some_and(|source| Arc::ptr_eq(source, &open))
            && buffered.contains(&offset))
        {
            self.buffer.clear();
            (self.source, self.offset) = (Some(open.clone()), offset);
        }
        let mut ahead = Some(upcoming);
        let body = loop {
            let start = (offset - self.offset) as usize;
            let needed = match frame::parse(&self.buffer[start..], |found| found == position) {
                Parsed::Whole(frame) => {
                    break Some(start + frame::HEADER..start + frame::HEADER + frame.body.len());
                }
                Parsed::Needs(length) => length,
                Parsed::Unsound => break None,
            };
            let run = ahead.take().map_or(0, |upcoming| run_length(position, upcoming) + GUESS);
            if self.fill(&open.file, offset, needed.max(run))? < needed {
                break None;
            }
        };
        if body.is_none() {
            report_damage(&self.log.path(&segment), offset);
        }
        Ok(body.map(|range| &self.buffer[range]))
    }

    /// Buffers up to `length` bytes from `offset`, and says how many the file had.
    fn fill(&mut self, file: &File, offset: u64, length: usize) -> io::Result<usize> {
        self.buffer.drain(..(offset - self.offset) as usize);
        self.offset = offset;
        let mut filled = self.buffer.len();
        self.buffer.resize(length, 0);
        let result = loop {
            match file.read_at(&mut self.buffer[filled..], offset + filled as u64) {
                Ok(count) if count == 0 || filled + count == length => break Ok(filled + count),
                Ok(count) => filled += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => break Err(error),
            }
        };
        self.buffer.truncate(*result.as_ref().unwrap_or(&0));
        result
    }
}

/// The distance to the last of the upcoming records that one read should fetch with this one.
fn run_length(position: Position, upcoming: impl Iterator<Item = Position>) -> usize {
    let mut last = position;
    for next in upcoming {
        if next < last || next - last > NEAR || next - position > LONGEST_RUN {
            break;
        }
        last = next;
    }
    (last - position) as usize
}
