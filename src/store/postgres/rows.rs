//! Values as the database holds them.

use std::error::Error as StdError;

use bytes::{BufMut, BytesMut};
use tokio_postgres::Row;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, accepts, to_sql_checked};

use crate::model::EventId;
use crate::policy::Moment;
use crate::store::Ticket;

type Failed = Box<dyn StdError + Sync + Send>;

/// 128 bits, stored as a `uuid`, which sorts as they do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Id(pub u128);

impl ToSql for Id {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Failed> {
        out.put_u128(self.0);
        Ok(IsNull::No)
    }

    accepts!(UUID);
    to_sql_checked!();
}

impl FromSql<'_> for Id {
    fn from_sql(_: &Type, raw: &[u8]) -> Result<Self, Failed> {
        Ok(Self(u128::from_be_bytes(raw.try_into()?)))
    }

    accepts!(UUID);
}

/// A `bigint` that is never negative, or is a hash.
pub(super) fn unsigned(row: &Row, column: &str) -> u64 {
    row.get::<_, i64>(column).cast_unsigned()
}

/// An `integer` that is never negative.
pub(super) fn count(row: &Row, column: &str) -> u32 {
    row.get::<_, i32>(column).cast_unsigned()
}

pub(super) fn event_id(row: &Row, column: &str) -> EventId {
    EventId(row.get::<_, Id>(column).0)
}

/// The values of `deliveries.lane`.
pub(super) mod lane {
    pub const READY: i16 = 0;
    pub const TIMED: i16 = 1;
    pub const PARKED: i16 = 2;
    pub const DEAD: i16 = 3;
}

/// A delivery's rank and place, which order its lane.
pub(super) type Spot = (i64, i64);
pub(super) const FIRST: Spot = (0, 0);
pub(super) const LAST: Spot = (i64::MAX, i64::MAX);

pub(super) fn spot(row: &Row) -> Spot {
    (row.get("rank"), row.get("place"))
}

/// A delivery in the ready or the timed lane. Its ticket's `event` is its place.
#[derive(Debug, Clone, Copy)]
pub(super) struct Entry {
    pub ticket: Ticket,
    pub event: EventId,
    pub era: i32,
    pub weight: u32,
}

impl Entry {
    pub fn read(row: &Row) -> Self {
        let place = unsigned(row, "place");
        let ticket = Ticket {
            event: place,
            attempts: count(row, "attempts"),
            replays: count(row, "replays"),
            due: Moment(unsigned(row, "due")),
            since: Moment(unsigned(row, "since")),
            timed: row.get("timed"),
            key: unsigned(row, "key"),
            place,
        };
        Self {
            ticket,
            event: event_id(row, "event"),
            era: row.get("era"),
            weight: count(row, "weight"),
        }
    }

    pub fn lane(&self) -> i16 {
        if self.ticket.timed { lane::TIMED } else { lane::READY }
    }

    pub fn spot(&self) -> Spot {
        let rank = if self.ticket.timed { self.ticket.due.0 } else { 0 };
        (rank.cast_signed(), self.ticket.place.cast_signed())
    }
}
