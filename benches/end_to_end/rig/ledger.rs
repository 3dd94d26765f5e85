//! Follows each event from its publish to its arrivals, and finds any that went wrong.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::Serialize;

use super::stamp::{self, Stamp};
use super::{PATIENCE, count_down, millis};
use crate::Result;
use crate::report::percentile;

// An event's marks. The bits below these are its lanes: one for each subscription it goes to.
const DIED: u16 = 1 << 15;
const TURNED_AWAY: u16 = 1 << 14;
const MOST_LANES: u8 = 14;

/// The ordering key in the stamp of an event that may arrive in any order.
pub const UNORDERED: u16 = u16::MAX;

#[derive(Clone)]
pub struct Ledger {
    id: u16,
    lanes: u8,
    book: Arc<Mutex<Book>>,
}

#[derive(Default)]
struct Book {
    marks: Vec<u16>,
    latest_by_key: HashMap<(u8, u16), u32>,
    latencies_ms: Vec<f64>,
    clock_started: Option<Duration>,
    first_arrival: Option<Duration>,
    last_arrival: Duration,
    turned_away: usize,
    dead: usize,
    faults: Faults,
}

#[derive(Debug, Default, PartialEq)]
struct Faults {
    missing: usize,
    repeated: usize,
    out_of_order: usize,
    never_sent: usize,
}

/// What arrived. Latency is from the start of the publish to the arrival.
#[derive(Serialize)]
pub struct Tally {
    pub delivered: usize,
    pub per_s: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
}

impl Ledger {
    /// Each event is to arrive once in each of `lanes`.
    pub fn new(lanes: u8) -> Self {
        static NEXT_ID: AtomicU16 = AtomicU16::new(0);
        assert!((1..=MOST_LANES).contains(&lanes));
        Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), lanes, book: Arc::default() }
    }

    /// Stamps an event, which must then arrive or die: a refused publish fails the case at once.
    pub fn issue(&self, ordering_key: u16, sent: Duration) -> Stamp {
        let mut book = self.book.lock();
        let number = book.marks.len() as u32;
        book.marks.push(0);
        book.clock_started.get_or_insert(sent);
        Stamp { ledger: self.id, ordering_key, number, sent }
    }

    pub fn issued(&self) -> usize {
        self.book.lock().marks.len()
    }

    pub fn owns(&self, stamp: Stamp) -> bool {
        stamp.ledger == self.id
    }

    /// Counts the rate from now, and not from the first publish.
    pub fn restart_clock(&self) {
        self.book.lock().clock_started = Some(stamp::now());
    }

    pub fn arrive(&self, stamp: Option<Stamp>, lane: u8) {
        let (now, mut book) = (stamp::now(), self.book.lock());
        let Some(stamp) = stamp.filter(|stamp| self.owns(*stamp) && lane < self.lanes) else {
            book.faults.never_sent += 1;
            return;
        };
        if !book.mark(stamp, 1 << lane) {
            book.faults.repeated += 1;
            return;
        }
        if stamp.ordering_key != UNORDERED {
            let previous = book.latest_by_key.insert((lane, stamp.ordering_key), stamp.number);
            book.faults.out_of_order += usize::from(previous > Some(stamp.number));
        }
        book.latencies_ms.push(millis(now.saturating_sub(stamp.sent)));
        book.first_arrival.get_or_insert(now);
        book.last_arrival = now;
    }

    /// Notes an attempt that the receiver failed.
    pub fn turn_away(&self, stamp: Stamp) {
        let mut book = self.book.lock();
        book.turned_away += usize::from(book.mark(stamp, TURNED_AWAY));
    }

    /// The events that have not yet been turned away once.
    pub fn untried(&self) -> usize {
        let book = self.book.lock();
        book.marks.len() - book.turned_away
    }

    /// Notes a dead letter, in a ledger of one lane.
    pub fn bury(&self, stamp: Stamp) {
        let mut book = self.book.lock();
        book.dead += usize::from(book.mark(stamp, DIED));
    }

    pub fn dead(&self) -> usize {
        self.book.lock().dead
    }

    /// Deliveries that have neither arrived nor died.
    pub fn outstanding(&self) -> usize {
        let book = self.book.lock();
        let expected = book.marks.len() * usize::from(self.lanes);
        expected.saturating_sub(book.latencies_ms.len() + book.dead)
    }

    pub async fn drained(&self) -> Result {
        count_down("deliveries", PATIENCE, async || Ok(self.outstanding())).await
    }

    /// From the first arrival to the last.
    pub fn arrival_span(&self) -> Duration {
        let book = self.book.lock();
        book.last_arrival - book.first_arrival.unwrap_or_default()
    }

    /// Fails unless every event arrived once in each lane, in order, or is known to have died.
    pub fn audit(&self) -> Result<Tally> {
        let book = &mut *self.book.lock();
        let all_lanes = (1 << self.lanes) - 1;
        let is_missing = |marks: &&u16| **marks & all_lanes != all_lanes && **marks & DIED == 0;
        book.faults.missing = book.marks.iter().filter(is_missing).count();
        ensure!(!book.marks.is_empty(), "no event was published");
        let sent = book.marks.len();
        ensure!(book.faults == Faults::default(), "of {sent} events: {:?}", book.faults);
        let took = book.last_arrival.saturating_sub(book.clock_started.unwrap_or_default());
        Ok(Tally {
            delivered: book.latencies_ms.len(),
            per_s: book.latencies_ms.len() as f64 / took.as_secs_f64(),
            p50_ms: percentile(&mut book.latencies_ms, 0.5),
            p99_ms: percentile(&mut book.latencies_ms, 0.99),
        })
    }
}

impl Book {
    /// Returns whether the mark is new.
    fn mark(&mut self, stamp: Stamp, mark: u16) -> bool {
        let marks = self.marks.get_mut(stamp.number as usize);
        marks.is_some_and(|marks| std::mem::replace(marks, *marks | mark) & mark == 0)
    }
}
