//! How far a subscription's actor has read its backlog. None of this is stored.

use std::sync::Arc;

use foldhash::HashMap;

use super::backlog::Backlog;
use super::entry::{FIRST, Key, LAST, Order};
use super::rows::{LaneId, Rows};
use crate::policy::Moment;
use crate::store::embedded::fault::Fallible;
use crate::store::embedded::log::Position;
use crate::store::{Pick, Signal, Ticket, Want};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Held {
    Taken,
    /// Its outcome is on the way to the log.
    Settling,
}

#[derive(Default)]
pub struct Reading {
    /// Counts the queues opened, so that an earlier actor's is ignored.
    pub epoch: u64,
    signal: Option<Arc<Signal>>,
    /// Whether something has been added since the signal was last raised.
    has_news: bool,
    held: HashMap<Position, Held>,
    /// The last record of outcomes whose deliveries have been let go.
    settled_to: Position,
    /// For the ready and the timed lane: every entry before this key is held.
    unread_from: [Key; 2],
    /// Which lane gets the odd one, so that takes of one alternate too.
    timed_first: bool,
}

fn lane_of(ticket: &Ticket) -> Order {
    if ticket.timed { Order::Timed } else { Order::Ready }
}

impl Reading {
    /// Hands the backlog to a new actor, and returns its epoch.
    pub fn restart(&mut self, signal: Arc<Signal>) -> u64 {
        self.held.retain(|_, held| *held != Held::Taken);
        self.signal = Some(signal);
        self.rewind_all();
        self.epoch += 1;
        self.epoch
    }

    pub(super) fn rewind_all(&mut self) {
        (self.unread_from, self.has_news) = ([FIRST; 2], true);
    }

    /// An entry behind unread ones is no news, so an actor that has fallen behind is not woken.
    pub(super) fn rewind(&mut self, ticket: &Ticket) {
        let (from, key) =
            (&mut self.unread_from[lane_of(ticket) as usize], lane_of(ticket).key(ticket));
        if key < *from {
            (*from, self.has_news) = (key, true);
        }
    }

    /// The signal to raise, if there is reason to.
    pub fn news(&mut self) -> Option<Arc<Signal>> {
        self.signal.as_ref().filter(|_| std::mem::take(&mut self.has_news)).cloned()
    }

    pub fn wake(&self) {
        self.signal.iter().for_each(|signal| signal.raise());
    }

    pub fn release(&mut self, ticket: &Ticket) {
        if self.held.get(&ticket.event) == Some(&Held::Taken) {
            self.held.remove(&ticket.event);
            self.rewind(ticket);
        }
    }

    /// Returns whether the delivery was out, and so is the caller's to settle.
    pub fn begin_settling(&mut self, ticket: &Ticket) -> bool {
        let taken = self.held.get_mut(&ticket.event).filter(|held| **held == Held::Taken);
        taken.map(|held| *held = Held::Settling).is_some()
    }

    /// Lets go of the deliveries whose outcomes are in the record at `position`.
    pub fn settled(&mut self, position: Position, events: impl Iterator<Item = Position>) {
        // A reload meets old records again, and their deliveries may be out on a later attempt.
        if position <= self.settled_to {
            return;
        }
        self.settled_to = position;
        for event in events {
            self.held.remove(&event);
        }
        if self.held.is_empty() {
            self.held.shrink_to(16);
        }
    }
}

impl Backlog {
    /// Whether [`Self::take`] may have to read sled.
    pub fn take_needs_rows(&self, want: &Want) -> bool {
        let is_stored = |order: Order| {
            self.lanes[order].is_stored_from(self.reading.unread_from[order as usize])
        };
        is_stored(Order::Ready) || is_stored(Order::Timed) || want.pick == Pick::Probe
    }

    /// Marks deliveries as held, and says when the next that is not falls due.
    pub fn take(
        &mut self,
        rows: Option<&Rows>,
        want: &Want,
    ) -> Fallible<(Vec<Ticket>, Option<Moment>)> {
        if want.pick == Pick::Probe {
            let from = self.reading.unread_from[Order::Ready as usize];
            let newest = self.unheld(rows, Order::Ready, LAST, from).next().transpose()?;
            if let Some(newest) = newest {
                self.reading.held.insert(newest.event, Held::Taken);
                return Ok((vec![newest], Some(want.due_by)));
            }
        }
        self.reading.timed_first ^= true;
        let first = if self.reading.timed_first { Order::Timed } else { Order::Ready };
        let orders = [first, if first == Order::Timed { Order::Ready } else { Order::Timed }];
        let mut lanes = orders
            .map(|order| self.unheld(rows, order, self.reading.unread_from[order as usize], LAST));
        let mut heads = [lanes[0].next().transpose()?, lanes[1].next().transpose()?];
        let mut tickets = Vec::new();
        while tickets.len() < want.count {
            let turn = tickets.len() % 2;
            let is_due =
                |lane: &usize| heads[*lane].is_some_and(|ticket| ticket.due <= want.due_by);
            let Some(lane) = [turn, 1 - turn].into_iter().find(is_due) else { break };
            tickets.extend(std::mem::replace(&mut heads[lane], lanes[lane].next().transpose()?));
        }
        drop(lanes);
        for (order, head) in orders.into_iter().zip(heads) {
            self.reading.unread_from[order as usize] =
                head.map_or(LAST, |ticket| order.key(&ticket));
        }
        self.reading.held.extend(tickets.iter().map(|ticket| (ticket.event, Held::Taken)));
        Ok((tickets, heads.into_iter().flatten().map(|ticket| ticket.due).min()))
    }

    fn unheld<'a>(
        &'a self,
        rows: Option<&'a Rows>,
        order: Order,
        from: Key,
        to: Key,
    ) -> impl Iterator<Item = Fallible<Ticket>> {
        let entries = self.lanes[order].read(LaneId(self.id, order), rows, from, to);
        let tickets = entries.map(|entry| entry.map(|entry| entry.ticket));
        tickets.filter(|ticket| {
            !ticket.as_ref().is_ok_and(|ticket| self.reading.held.contains_key(&ticket.event))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::SubscriptionId;
    use crate::store::embedded::queues::entry::{Entry, Stage};

    #[test]
    fn a_record_that_is_replayed_lets_go_of_no_later_attempt() {
        let mut backlog = Backlog::new(SubscriptionId(1));
        let ticket = Ticket { event: 5, ..Ticket::default() };
        let want = Want { pick: Pick::Oldest, count: 1, bytes: 1, due_by: Moment(0) };
        let mut taken_after = |record: Position| {
            backlog.reset();
            backlog.add(Entry { ticket, stage: Stage::Open });
            backlog.reading.settled(record, [ticket.event].into_iter());
            backlog.take(None, &want).unwrap().0.len()
        };
        assert_eq!([10, 20, 10, 20, 30].map(&mut taken_after), [1, 1, 0, 0, 1]);
    }
}
