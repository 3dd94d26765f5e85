//! Reading a file of frames from end to end, past any damage.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use super::Position;
use super::frame::{self, Frame, MAGIC, Parsed};

const READ_SIZE: usize = 1 << 20;

/// How the positions in a file relate to its offsets. It tells a frame from a look-alike.
#[derive(Debug, Clone, Copy)]
pub enum Layout {
    /// Each is this much more than its offset.
    Dense(Position),
    /// Frames have been left out.
    Sparse,
}

pub enum Found<'a> {
    Frame {
        offset: u64,
        frame: Frame<'a>,
    },
    /// These offsets hold no sound frame.
    Damage(Range<u64>),
}

/// Visits all that is in the file from the offset `from`.
pub fn scan_file<E: From<io::Error>>(
    mut file: &File,
    layout: Layout,
    from: u64,
    mut visit: impl FnMut(Found<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let mut offset = from.max(MAGIC.len() as u64);
    file.seek(SeekFrom::Start(offset))?;
    let (mut buffer, mut used, mut at_end) = (Vec::new(), 0, false);
    let mut damage_from = None;
    while used < buffer.len() || !at_end {
        let plausible = |position| match layout {
            Layout::Dense(base) => position == base + offset,
            Layout::Sparse => position < 1 << 56,
        };
        let step = match frame::parse(&buffer[used..], plausible) {
            Parsed::Whole(frame) => {
                if let Some(from) = damage_from.take() {
                    visit(Found::Damage(from..offset))?;
                }
                let length = frame::HEADER + frame.body.len();
                visit(Found::Frame { offset, frame })?;
                length
            }
            Parsed::Needs(length) if !at_end => {
                buffer.drain(..std::mem::take(&mut used));
                let wanted = length.max(READ_SIZE);
                buffer.reserve(wanted);
                at_end = file.take(wanted as u64).read_to_end(&mut buffer)? < wanted;
                0
            }
            Parsed::Needs(_) | Parsed::Unsound => {
                damage_from.get_or_insert(offset);
                1
            }
        };
        used += step;
        offset += step as u64;
    }
    damage_from.map_or(Ok(()), |from| visit(Found::Damage(from..offset)))
}

pub fn report_damage(path: &Path, offset: u64) {
    tracing::error!(file = %path.display(), offset, "the store is damaged here; the records that it touches are lost");
}
