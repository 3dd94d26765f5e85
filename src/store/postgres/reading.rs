//! What a queue's owner has read of it, and has given to its actor. None of this is stored.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::rows::{Entry, FIRST, LAST, Spot};
use crate::policy::Moment;
use crate::store::{Ticket, Want};

/// The front of the ready or the timed lane.
struct Lane {
    /// Every delivery before `unread_from` is here or held, unless it is from `stale_from` on.
    entries: BTreeMap<Spot, Entry>,
    unread_from: Spot,
    /// News takes effect at the next take, so that a stream of it cannot keep a read from ending.
    stale_from: Spot,
    /// The queue's last place that this lane has been told of.
    heard: i64,
}

impl Default for Lane {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), unread_from: FIRST, stale_from: LAST, heard: 0 }
    }
}

impl Lane {
    fn rewind(&mut self, spot: Spot) {
        if spot < self.unread_from {
            self.unread_from = spot;
            self.entries.split_off(&spot);
        }
    }

    fn needs_read(&self, want: &Want) -> bool {
        let is_all_due =
            self.entries.values().next_back().is_none_or(|it| it.ticket.due <= want.due_by);
        self.unread_from != LAST && self.entries.len() < want.count && is_all_due
    }

    fn next_due(&self) -> Option<Moment> {
        match self.entries.values().next() {
            _ if self.stale_from != LAST => Some(Moment(0)),
            Some(entry) => Some(entry.ticket.due),
            None => (self.unread_from != LAST).then_some(Moment(0)),
        }
    }
}

#[derive(Default)]
pub(super) struct Reading {
    /// Ready, then timed.
    lanes: [Lane; 2],
    /// By place. `None` while its outcome is on the way to the database.
    held: HashMap<u64, Option<Entry>>,
    /// While a read is under way, it may still see deliveries that have since been settled. They
    /// stay held until it ends, each with its retry.
    landed: Option<Vec<(u64, Option<Entry>)>>,
    /// Which lane gets the odd one, so that takes of one alternate too.
    timed_first: bool,
}

impl Reading {
    /// Forgets what an earlier actor had taken and not settled.
    pub fn restart(&mut self) {
        self.held.retain(|_, entry| entry.is_none());
        self.doubt();
    }

    /// Has both lanes read again from their heads.
    pub fn doubt(&mut self) {
        self.lanes.iter_mut().for_each(|lane| lane.stale_from = FIRST);
    }

    /// Notes a queue's counters, and returns whether they tell of anything new.
    pub fn hear(&mut self, placed: i64, last_timed: i64) -> bool {
        let [ready, timed] = &mut self.lanes;
        let is_news = placed > ready.heard || last_timed > timed.heard;
        if placed > ready.heard {
            ready.stale_from = ready.stale_from.min((0, ready.heard + 1));
            ready.heard = placed;
        }
        if last_timed > timed.heard {
            (timed.stale_from, timed.heard) = (FIRST, last_timed);
        }
        is_news
    }

    /// Takes in ready deliveries with consecutive places, if they are the very next ones.
    pub fn append(&mut self, entries: Vec<Entry>, room: usize) {
        for entry in entries {
            if entry.spot().1 != self.lanes[0].heard + 1 {
                return;
            }
            self.lanes[0].heard += 1;
            self.offer(entry, room);
        }
    }

    /// Takes in a delivery that is known to be in its lane, or leaves it to be read if `room` is used up.
    pub fn offer(&mut self, entry: Entry, room: usize) {
        let lane = &mut self.lanes[usize::from(entry.ticket.timed)];
        if entry.spot() < lane.unread_from && !self.held.contains_key(&entry.ticket.place) {
            lane.entries.insert(entry.spot(), entry);
            if lane.entries.len() > room
                && let Some((last, _)) = lane.entries.pop_last()
            {
                lane.unread_from = last;
            }
        }
    }

    pub fn begin_take(&mut self) {
        for lane in &mut self.lanes {
            let stale_from = std::mem::replace(&mut lane.stale_from, LAST);
            lane.rewind(stale_from);
        }
    }

    pub fn needs_read(&self, want: &Want) -> bool {
        self.lanes.iter().any(|lane| lane.needs_read(want))
    }

    /// Returns where to read each lane from, which is `LAST` for one that needs no read.
    pub fn begin_read(&mut self, want: &Want) -> [Spot; 2] {
        self.begin_look();
        self.lanes.each_mut().map(|lane| match lane.needs_read(want) {
            true => std::mem::replace(&mut lane.unread_from, LAST),
            false => LAST,
        })
    }

    /// `entries` are in lane order, and a lane that gave `limit` of them may have more.
    pub fn end_read(&mut self, from: [Spot; 2], limit: usize, placed: i64, entries: Vec<Entry>) {
        for (timed, lane) in [false, true].into_iter().zip(&mut self.lanes) {
            if let Some(last) = entries.iter().filter(|it| it.ticket.timed == timed).nth(limit - 1)
            {
                lane.rewind((last.spot().0, last.spot().1 + 1));
            }
        }
        if from[0] != LAST {
            // So that a publisher's late word of these does not bring them back.
            self.lanes[0].heard = self.lanes[0].heard.max(placed);
        }
        entries.into_iter().for_each(|entry| self.offer(entry, usize::MAX));
    }

    pub fn fail_read(&mut self, from: [Spot; 2]) {
        self.lanes.iter_mut().zip(from).for_each(|(lane, from)| lane.rewind(from));
    }

    /// Comes before any read of the queue. Returns how many deliveries are held.
    pub fn begin_look(&mut self) -> usize {
        self.landed.get_or_insert_default();
        self.held.len()
    }

    pub fn end_look(&mut self, room: usize) {
        for (place, retry) in self.landed.take().unwrap_or_default() {
            self.land(place, retry, room);
        }
    }

    /// Holds the first of `entries` that is not held.
    pub fn hold_first(&mut self, placed: i64, entries: Vec<Entry>) -> Option<Entry> {
        self.hear(placed, 0);
        let entry = entries.into_iter().find(|it| !self.held.contains_key(&it.ticket.place))?;
        self.lanes[0].entries.remove(&entry.spot());
        self.held.insert(entry.ticket.place, Some(entry));
        Some(entry)
    }

    /// Holds what is due, and says when another take will find something.
    pub fn pick(&mut self, want: &Want) -> (Vec<Entry>, Option<Moment>) {
        self.timed_first ^= true;
        let (mut picked, mut bytes) = (Vec::new(), 0);
        while picked.len() < want.count && (picked.is_empty() || bytes < want.bytes) {
            let turn = (picked.len() + usize::from(self.timed_first)) % 2;
            let next = [turn, 1 - turn].into_iter().find_map(|lane| {
                let first = self.lanes[lane].entries.first_entry()?;
                (first.get().ticket.due <= want.due_by).then(|| first.remove())
            });
            let Some(entry) = next else { break };
            self.held.insert(entry.ticket.place, Some(entry));
            bytes += entry.weight as usize;
            picked.push(entry);
        }
        (picked, self.lanes.iter().filter_map(Lane::next_due).min())
    }

    pub fn release(&mut self, ticket: &Ticket, room: usize) {
        if let Some(&Some(entry)) = self.held.get(&ticket.place) {
            self.held.remove(&ticket.place);
            self.offer(entry, room);
        }
    }

    /// Returns the delivery if it was out, and so is the caller's to settle.
    pub fn begin_settling(&mut self, ticket: &Ticket) -> Option<Entry> {
        self.held.get_mut(&ticket.place)?.take()
    }

    /// Lets go of a delivery whose outcome has been stored.
    pub fn land(&mut self, place: u64, retry: Option<Entry>, room: usize) {
        if let Some(landed) = &mut self.landed {
            return landed.push((place, retry));
        }
        self.held.remove(&place);
        if self.held.is_empty() {
            self.held.shrink_to(256);
        }
        retry.into_iter().for_each(|entry| self.offer(entry, room));
    }
}
