//! A delivery's entry in the queues, and the rows that entries are packed into.

use integer_encoding::VarInt;

use crate::policy::Moment;
use crate::store::Ticket;

/// An entry's place in a lane.
pub type Key = (u64, u64);
pub const FIRST: Key = (0, 0);
pub const LAST: Key = (u64::MAX, u64::MAX);

/// The key that follows. No entry has the key [`LAST`].
pub fn after((major, minor): Key) -> Key {
    minor.checked_add(1).map_or((major.saturating_add(1), 0), |minor| (major, minor))
}

/// The key that comes before. No entry has the key [`FIRST`].
pub fn before((major, minor): Key) -> Key {
    minor.checked_sub(1).map_or((major.saturating_sub(1), u64::MAX), |minor| (major, minor))
}

/// One order of some of a subscription's deliveries. The number is part of sled's keys.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// First tries, by event.
    Ready = 0,
    /// Retries, delays and replays, by when they are due.
    Timed = 1,
    /// Every pending delivery of an ordered subscription, by ordering key and place.
    Keyed = 2,
    /// Pending deliveries that are not ready, by event, to find one.
    Waiting = 3,
    /// Dead letters, by when they died.
    Dead = 4,
    /// Dead letters, by event, to find one.
    Buried = 5,
}

impl Order {
    pub const ALL: [Self; 6] =
        [Self::Ready, Self::Timed, Self::Keyed, Self::Waiting, Self::Dead, Self::Buried];

    pub fn key(self, ticket: &Ticket) -> Key {
        match self {
            Self::Ready | Self::Waiting | Self::Buried => (0, ticket.event),
            Self::Timed | Self::Dead => (ticket.due.0, ticket.event),
            Self::Keyed => (ticket.key, ticket.place),
        }
    }

    /// The most entries in a row. Rows that are read for a single entry are shorter.
    pub fn row_length(self) -> usize {
        match self {
            Self::Keyed => 64,
            Self::Waiting | Self::Buried => 128,
            Self::Ready | Self::Timed | Self::Dead => 256,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// It can be taken when it is due.
    Open,
    /// It waits behind its ordering key.
    Parked,
    /// With the failure's code. The ticket's `due` is then the time of death, in Unix milliseconds.
    Dead(u16),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Entry {
    pub ticket: Ticket,
    pub stage: Stage,
}

impl Entry {
    fn fields(&self) -> [u64; 8] {
        let Ticket { event, attempts, replays, due, since, timed, key, place } = self.ticket;
        let stage = match self.stage {
            Stage::Open => 0,
            Stage::Parked => 1,
            Stage::Dead(code) => 2 + u64::from(code),
        };
        [
            event,
            attempts.into(),
            replays.into(),
            due.0,
            since.0,
            stage << 1 | u64::from(timed),
            key,
            place,
        ]
    }

    fn from_fields([event, attempts, replays, due, since, state, key, place]: [u64; 8]) -> Self {
        let (attempts, replays, timed) = (attempts as u32, replays as u32, state & 1 == 1);
        let stage = match state >> 1 {
            0 => Stage::Open,
            1 => Stage::Parked,
            code => Stage::Dead((code - 2) as u16),
        };
        let (due, since) = (Moment(due), Moment(since));
        Self { ticket: Ticket { event, attempts, replays, due, since, timed, key, place }, stage }
    }
}

/// A count, and then for each entry a byte that says which fields differ from the previous
/// entry's, and the differences. A plain backlog takes about three bytes a delivery.
pub fn pack(entries: &[Entry]) -> Vec<u8> {
    let (mut row, mut previous) = (entries.len().encode_var_vec(), [0; 8]);
    for fields in entries.iter().map(Entry::fields) {
        let mask = row.len();
        row.push(0);
        for (index, (field, previous)) in fields.into_iter().zip(previous).enumerate() {
            if field != previous {
                row[mask] |= 1 << index;
                let mut bytes = [0; 10];
                let length = (field.wrapping_sub(previous) as i64).encode_var(&mut bytes);
                row.extend_from_slice(&bytes[..length]);
            }
        }
        previous = fields;
    }
    row
}

pub fn count(row: &[u8]) -> Option<u64> {
    u64::decode_var(row).map(|(count, _)| count)
}

/// The first entry's event, without unpacking the rest. No event is at position 0.
pub fn first_event(row: &[u8]) -> Option<u64> {
    let (_, length) = u64::decode_var(row)?;
    i64::decode_var(row.get(length + 1..)?).map(|(event, _)| event as u64)
}

pub fn unpack(row: &[u8]) -> Option<Vec<Entry>> {
    let (count, length) = usize::decode_var(row)?;
    let (mut rest, mut fields) = (&row[length..], [0u64; 8]);
    let mut entries = Vec::with_capacity(count.min(row.len()));
    for _ in 0..count {
        let mut mask = *rest.split_off_first()?;
        while mask != 0 {
            let (difference, length) = i64::decode_var(rest)?;
            let field = &mut fields[mask.trailing_zeros() as usize];
            (*field, rest, mask) =
                (field.wrapping_add_signed(difference), &rest[length..], mask & (mask - 1));
        }
        entries.push(Entry::from_fields(fields));
    }
    Some(entries)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn entries_survive_packing(fields: Vec<[u64; 8]>) {
            let entries: Vec<_> = fields.into_iter().map(Entry::from_fields).collect();
            prop_assert_eq!(unpack(&pack(&entries)), Some(entries));
        }

        #[test]
        fn stray_bytes_unpack_to_no_more_entries_than_bytes(row: Vec<u8>) {
            prop_assert!(unpack(&row).is_none_or(|entries| entries.len() <= row.len()));
        }
    }
}
