//! The mark in each payload by which it is known when it arrives.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

const OPENING: &str = r#"{"stamp":""#;
const DIGITS: usize = 32;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The time on the clock that stamps carry.
pub fn now() -> Duration {
    EPOCH.elapsed()
}

#[derive(Clone, Copy)]
pub struct Stamp {
    /// Which ledger issued it.
    pub ledger: u16,
    pub ordering_key: u16,
    pub number: u32,
    pub sent: Duration,
}

impl Stamp {
    /// Where the digits begin in a [`Self::blank_payload`].
    pub const OFFSET: usize = OPENING.len();

    /// A JSON object of `size` bytes, or of as few as will hold a stamp.
    pub fn blank_payload(size: usize) -> String {
        let start = format!(r#"{OPENING}{:0DIGITS$}","total":42,"note":""#, 0);
        format!(r#"{start}{}"}}"#, "x".repeat(size.saturating_sub(start.len() + 2)))
    }

    /// Overwrites the front of `out`.
    pub fn write(self, out: &mut [u8]) {
        let packed = u128::from(self.ledger) << 112
            | u128::from(self.ordering_key) << 96
            | u128::from(self.number) << 64
            | self.sent.as_nanos();
        write_hex(packed, out);
    }

    /// The first stamp in a body, whatever format wraps the payload.
    pub fn find(body: &[u8]) -> Option<Self> {
        let start = body.windows(Self::OFFSET).position(|window| window == OPENING.as_bytes())?;
        let mut bytes = [0; DIGITS / 2];
        hex::decode_to_slice(body[start + Self::OFFSET..].get(..DIGITS)?, &mut bytes).ok()?;
        let packed = u128::from_be_bytes(bytes);
        Some(Self {
            ledger: (packed >> 112) as u16,
            ordering_key: (packed >> 96) as u16,
            number: (packed >> 64) as u32,
            sent: Duration::from_nanos(packed as u64),
        })
    }
}

/// Overwrites the first 32 bytes of `out`.
pub fn write_hex(value: u128, out: &mut [u8]) {
    hex::encode_to_slice(value.to_be_bytes(), &mut out[..DIGITS]).expect("the lengths agree");
}
