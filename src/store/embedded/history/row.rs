//! The history's rows: runs of marks that point into the log.

use serde::{Deserialize, Serialize};

use crate::model::{EventId, SubscriptionId, WorkspaceNo};
use crate::store::embedded::log::Position;

/// Events whose ids differ only in these low bits share the rows that lead to their attempts.
const NEIGHBOUR_BITS: u32 = 6;

pub(super) const EVENTS: u8 = b'e';
pub(super) const KEYS: u8 = b'k';

/// A list of marks in the order of their ranks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Stream {
    /// Ranked by event id.
    Events(WorkspaceNo),
    /// Ranked by position, as are the rest.
    Attempts(SubscriptionId),
    Failures(SubscriptionId),
    /// The attempts of up to 64 events with neighbouring ids.
    Neighbours(u128),
}

impl Stream {
    /// The stream with an event's attempts, and the event's bit in its tags.
    pub fn attempts_of(event: EventId) -> (Self, u64) {
        (Self::Neighbours(event.0 >> NEIGHBOUR_BITS), 1 << (event.0 % (1 << NEIGHBOUR_BITS)))
    }

    /// The key of the row that begins at `rank`.
    pub(super) fn key(self, rank: u128) -> Vec<u8> {
        let (kind, owner) = match self {
            Self::Events(workspace) => (EVENTS, workspace.0.into()),
            Self::Attempts(subscription) => (b'a', subscription.0),
            Self::Failures(subscription) => (b'f', subscription.0),
            Self::Neighbours(events) => (b'n', events),
        };
        [&[kind][..], &u128::to_be_bytes(owner), &rank.to_be_bytes()].concat()
    }
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Mark {
    pub rank: u128,
    pub position: Position,
    /// For an event, its type's place in the row's `types`. Among neighbours, a bit for each event.
    pub tag: u64,
}

/// Ranks and positions are stored as differences from the previous mark's.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Row {
    pub types: Vec<String>,
    pub marks: Vec<Mark>,
}

impl Row {
    pub fn tag_of(&mut self, event_type: &str) -> u64 {
        let known = self.types.iter().rposition(|known| known == event_type);
        known.unwrap_or_else(|| {
            self.types.push(event_type.into());
            self.types.len() - 1
        }) as u64
    }

    pub fn encode(mut self) -> Vec<u8> {
        let mut previous = Mark::default();
        for mark in &mut self.marks {
            let whole = *mark;
            mark.rank = mark.rank.wrapping_sub(previous.rank);
            mark.position = mark.position.wrapping_sub(previous.position);
            previous = whole;
        }
        postcard::to_stdvec(&self).unwrap_or_default()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (mut row, mut previous) = (postcard::from_bytes::<Self>(bytes).ok()?, Mark::default());
        for mark in &mut row.marks {
            mark.rank = mark.rank.wrapping_add(previous.rank);
            mark.position = mark.position.wrapping_add(previous.position);
            previous = *mark;
        }
        Some(row)
    }
}
