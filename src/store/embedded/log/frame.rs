//! Frames: the checksummed unit of segments and snapshots.
//!
//! ```text
//! crc32 (4) | length of the body (4) | position (8) | flags (1) | body
//! ```

use std::io;

use serde::Serialize;

use super::Position;

pub(super) const HEADER: usize = 17;
/// Above any real record, so that a damaged length is known for what it is.
const MAX_BODY: usize = 16 << 20;

/// Begins every segment and snapshot; the last byte is the format version.
pub const MAGIC: &[u8; 9] = b"hookloft\x01";

/// Where a frame stands among its neighbours.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Flags {
    /// Everything before it had been synced when it was written.
    pub opens_commit: bool,
    /// It counts only together with the next frame.
    pub continued: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Frame<'a> {
    pub position: Position,
    pub flags: Flags,
    pub body: &'a [u8],
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Parsed<'a> {
    Whole(Frame<'a>),
    /// It may be sound, and takes this many bytes in all.
    Needs(usize),
    Unsound,
}

/// Appends a frame whose body is `value`.
pub fn encode(
    out: &mut Vec<u8>,
    position: Position,
    flags: Flags,
    value: &impl Serialize,
) -> io::Result<()> {
    let start = out.len();
    out.extend_from_slice(&[0; HEADER]);
    let written = postcard::to_io(value, &mut *out).map(drop).map_err(io::Error::other);
    let length = out.len() - start - HEADER;
    if written.is_err() || length > MAX_BODY {
        out.truncate(start);
        return written.and(Err(io::Error::other("a record is too large")));
    }
    let frame = &mut out[start..];
    frame[4..8].copy_from_slice(&(length as u32).to_le_bytes());
    frame[8..16].copy_from_slice(&position.to_le_bytes());
    frame[16] = u8::from(flags.opens_commit) | u8::from(flags.continued) << 1;
    let sum = crc32fast::hash(&frame[4..]);
    frame[..4].copy_from_slice(&sum.to_le_bytes());
    Ok(())
}

/// Reads the frame at the start of `bytes`. One whose position is not `plausible` is unsound.
pub(super) fn parse(bytes: &[u8], plausible: impl FnOnce(Position) -> bool) -> Parsed<'_> {
    let Some(header) = bytes.first_chunk::<HEADER>() else { return Parsed::Needs(HEADER) };
    let [s0, s1, s2, s3, l0, l1, l2, l3, position @ .., flags] = *header;
    let (length, position) =
        (u32::from_le_bytes([l0, l1, l2, l3]) as usize, u64::from_le_bytes(position));
    if length > MAX_BODY || flags > 3 || !plausible(position) {
        return Parsed::Unsound;
    }
    let Some(frame) = bytes.get(..HEADER + length) else { return Parsed::Needs(HEADER + length) };
    if crc32fast::hash(&frame[4..]).to_le_bytes() != [s0, s1, s2, s3] {
        return Parsed::Unsound;
    }
    let flags = Flags { opens_commit: flags & 1 != 0, continued: flags & 2 != 0 };
    Parsed::Whole(Frame { position, flags, body: &frame[HEADER..] })
}

/// The position of the frame at the start of `bytes`, if it is whole and sound.
pub fn position_of(bytes: &[u8]) -> Option<Position> {
    match parse(bytes, |_| true) {
        Parsed::Whole(frame) => Some(frame.position),
        _ => None,
    }
}

impl Frame<'_> {
    /// The position just past it.
    pub fn end(&self) -> Position {
        self.position + (HEADER + self.body.len()) as u64
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::store::embedded::record::Record;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_flipped_bit_is_noticed(text: String, position: u32, flip: prop::sample::Index) {
            let mut bytes = Vec::new();
            encode(&mut bytes, position.into(), Flags::default(), &text).unwrap();
            let Parsed::Whole(frame) = parse(&bytes, |_| true) else { panic!("a sound frame") };
            prop_assert_eq!(postcard::from_bytes(frame.body), Ok(text));
            let bit = flip.index(bytes.len() * 8);
            bytes[bit / 8] ^= 1 << (bit % 8);
            prop_assert!(!matches!(parse(&bytes, |_| true), Parsed::Whole(_)));
        }

        #[test]
        fn stray_bytes_decode_to_a_record_no_larger_than_they_are(kind in 0..8u8, rest: Vec<u8>) {
            let body = [&[kind], &rest[..]].concat();
            if let Some(record) = Record::decode(&body) {
                prop_assert!(postcard::to_stdvec(&record).unwrap().len() <= body.len());
            }
        }
    }
}
