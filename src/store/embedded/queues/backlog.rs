//! One subscription's pending deliveries and dead letters, and how records change them.
//!
//! Every change here follows from a log record and the state before it alone, so that replaying
//! the log gives the same queues.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::entry::{Entry, Key, Order, Stage};
use super::lane::{Edits, Entries, Merged};
use super::lanes::Lanes;
use super::reading::Reading;
use super::rows::{LaneId, Rows};
use crate::model::{Failure, Stats, SubscriptionId, Timestamp};
use crate::policy::Moment;
use crate::store::Ticket;
use crate::store::embedded::fault::Fallible;
use crate::store::embedded::log::Position;
use crate::store::embedded::record::{Action, EventRef, Next};

const MINUTE_MS: u64 = 60_000;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Counts {
    pub delivered: u64,
    pub failed_attempts: u64,
    /// The last hour's deaths, by Unix minute.
    pub deaths: VecDeque<(u64, u64)>,
}

impl Counts {
    fn died(&mut self, unix_ms: u64) {
        let minute = unix_ms / MINUTE_MS;
        match self.deaths.back_mut() {
            Some((last, count)) if *last == minute => *count += 1,
            _ => {
                self.deaths.retain(|(earlier, _)| earlier.abs_diff(minute) <= 60);
                self.deaths.push_back((minute, 1));
            }
        }
    }

    fn died_in_last_hour(&self, now: Timestamp) -> u64 {
        let is_recent = |minute: u64| minute + 60 >= now.unix_ms() / MINUTE_MS;
        self.deaths.iter().filter(|(minute, _)| is_recent(*minute)).map(|(_, count)| count).sum()
    }
}

pub struct Backlog {
    pub id: SubscriptionId,
    pub ordered: bool,
    pub counts: Counts,
    pub reading: Reading,
    pub(super) lanes: Lanes,
}

impl Backlog {
    pub fn new(id: SubscriptionId) -> Self {
        Self {
            id,
            ordered: false,
            counts: Counts::default(),
            reading: Reading::default(),
            lanes: Default::default(),
        }
    }

    /// Forgets all but what its actor holds, before it is loaded again.
    pub fn reset(&mut self) {
        (self.counts, self.lanes) = Default::default();
        self.reading.rewind_all();
    }

    pub fn load(&mut self, order: Order, last: Key, count: u64) {
        self.lanes[order].load(last, count);
    }

    pub fn edits(&self) -> usize {
        Order::ALL.into_iter().map(|order| self.lanes[order].edits()).sum()
    }

    pub fn freeze(&mut self) -> Vec<(Order, Edits)> {
        self.lanes.in_use().filter_map(|(order, lane)| Some((order, lane.freeze()?))).collect()
    }

    pub fn thaw(&mut self, order: Order, merged: Merged) {
        self.lanes[order].thaw(merged);
    }

    /// A lane's entries from `from` to `to`, both included, in either direction.
    pub fn read<'a>(&'a self, order: Order, rows: &'a Rows, from: Key, to: Key) -> Entries<'a> {
        self.lanes[order].read(LaneId(self.id, order), Some(rows), from, to)
    }

    /// The delivery of the event at `event`, if it is pending or dead.
    pub fn find(&self, rows: &Rows, event: Position) -> Fallible<Option<Entry>> {
        let look = |order| self.read(order, rows, (0, event), (0, event)).next();
        [Order::Buried, Order::Ready, Order::Waiting].into_iter().find_map(look).transpose()
    }

    pub fn has_parked(&self) -> bool {
        self.lanes[Order::Waiting].len() > self.lanes[Order::Timed].len()
    }

    /// The delivery that holds an ordering key.
    pub fn first_of_key(&self, rows: &Rows, key: u64) -> Fallible<Option<Entry>> {
        let first = self.read(Order::Keyed, rows, (key, 0), (key, u64::MAX)).next().transpose()?;
        // That lane has it as it was queued, without its retries.
        first.map_or(Ok(None), |first| self.find(rows, first.ticket.event))
    }

    pub fn tally(&mut self, rows: &Rows, now: Moment) -> Fallible<Stats> {
        let mut oldest = now;
        for (order, lane) in self.lanes.in_use() {
            if matches!(order, Order::Ready | Order::Timed | Order::Waiting) {
                oldest = oldest.min(lane.oldest(LaneId(self.id, order), rows, now)?);
            }
        }
        let len = |order: Order| self.lanes[order].len();
        Ok(Stats {
            delivered: self.counts.delivered,
            failed_attempts: self.counts.failed_attempts,
            pending: len(Order::Ready) + len(Order::Waiting),
            dead: len(Order::Dead),
            dlq_inflow: self.counts.died_in_last_hour(Timestamp::now()),
            oldest_pending_ms: now.0 - oldest.0,
            ..Stats::default()
        })
    }

    /// Adds a delivery, behind any other with its ordering key.
    pub fn enqueue(&mut self, rows: &Rows, ticket: Ticket) -> Fallible<()> {
        if !self.ordered {
            self.add(Entry { ticket: Ticket { key: 0, place: 0, ..ticket }, stage: Stage::Open });
            return Ok(());
        }
        let (first, last) = ((ticket.key, 0), (ticket.key, u64::MAX));
        let is_busy = self.lanes[Order::Keyed].has_recent(first, last)
            || self.read(Order::Keyed, rows, last, first).next().transpose()?.is_some();
        let entry = Entry { ticket, stage: if is_busy { Stage::Parked } else { Stage::Open } };
        self.lanes[Order::Keyed].insert(Order::Keyed.key(&ticket), entry);
        self.add(entry);
        Ok(())
    }

    /// Moves on a pending delivery. `tried` says whether an attempt led to this.
    pub fn settle(
        &mut self,
        rows: &Rows,
        entry: Entry,
        next: Next,
        tried: bool,
        unix_ms: u64,
    ) -> Fallible<()> {
        self.remove(entry);
        let ticket =
            Ticket { attempts: entry.ticket.attempts.saturating_add(tried.into()), ..entry.ticket };
        match next {
            Next::RetryAt(due) => {
                self.add(Entry { ticket: Ticket { due, timed: true, ..ticket }, ..entry });
                return Ok(());
            }
            Next::Dead(code) => {
                self.counts.died(unix_ms);
                self.add(Entry {
                    ticket: Ticket { due: Moment(unix_ms), ..ticket },
                    stage: Stage::Dead(code),
                });
            }
            Next::Gone => {}
        }
        if ticket.key != 0 {
            let key = Order::Keyed.key(&ticket);
            self.lanes[Order::Keyed].remove(key);
            // One that ends while it is parked frees nothing.
            if entry.stage == Stage::Open
                && let Some(behind) =
                    self.read(Order::Keyed, rows, key, (ticket.key, u64::MAX)).next().transpose()?
            {
                self.remove(Entry { stage: Stage::Parked, ..behind });
                self.add(Entry { stage: Stage::Open, ..behind });
            }
        }
        Ok(())
    }

    /// Returns whether the delivery was one that `action` applies to.
    pub fn repair(
        &mut self,
        rows: &Rows,
        action: Action,
        event: EventRef,
        place: u64,
        now: Moment,
    ) -> Fallible<bool> {
        let replays = match (action, self.find(rows, event.position)?) {
            (Action::Expire { due_by, unix_ms }, found) => {
                let late = found.filter(|it| it.stage == Stage::Parked && it.ticket.due < due_by);
                let Some(entry) = late else { return Ok(false) };
                self.settle(rows, entry, Next::Dead(Failure::Expired.code()), false, unix_ms)?;
                return Ok(true);
            }
            (_, Some(entry @ Entry { stage: Stage::Dead(_), .. })) => {
                self.remove(entry);
                entry.ticket.replays
            }
            (Action::Resend, None) => 0,
            _ => return Ok(false),
        };
        if action != Action::DiscardDead {
            let (event, key, replays) = (event.position, event.ordering, replays.saturating_add(1));
            self.enqueue(
                rows,
                Ticket {
                    event,
                    attempts: 0,
                    replays,
                    due: now,
                    since: now,
                    timed: true,
                    key,
                    place,
                },
            )?;
        }
        Ok(true)
    }

    pub fn add(&mut self, entry: Entry) {
        for &order in lanes_of(&entry) {
            self.lanes[order].insert(order.key(&entry.ticket), entry);
        }
        if entry.stage == Stage::Open {
            self.reading.rewind(&entry.ticket);
        }
    }

    fn remove(&mut self, entry: Entry) {
        for &order in lanes_of(&entry) {
            self.lanes[order].remove(order.key(&entry.ticket));
        }
    }
}

/// The lanes that hold an entry, besides [`Order::Keyed`].
fn lanes_of(entry: &Entry) -> &'static [Order] {
    match entry.stage {
        Stage::Open if entry.ticket.timed => &[Order::Timed, Order::Waiting],
        Stage::Open => &[Order::Ready],
        Stage::Parked => &[Order::Waiting],
        Stage::Dead(_) => &[Order::Dead, Order::Buried],
    }
}
