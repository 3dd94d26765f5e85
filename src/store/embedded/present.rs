//! Reading the queues: what is waiting, what is dead, and which of it a repair means.

use std::sync::Arc;

use super::fault::Fallible;
use super::past::{event_record, position, positions};
use super::queues::entry::{Entry, FIRST, Key, LAST, Order, Stage, after, before};
use super::record::{Action, EventRef};
use super::{Indexes, Shared};
use crate::error::Error;
use crate::model::{
    Cursor, DeadLetter, DeliveryId, DeliveryState, DeliveryStatus, EventId, Failure, Page, Paging,
    SubscriptionId, Timestamp, WorkspaceInfo, WorkspaceNo,
};
use crate::store::{AttemptsOf, Letters, PAGE_BYTES, Repair};

/// The most entries that a page of pending deliveries passes over.
const ENTRIES_A_PAGE: usize = 10_000;

impl Shared {
    pub fn delivery(
        &self,
        indexes: &Indexes,
        workspace: WorkspaceNo,
        id: DeliveryId,
    ) -> Fallible<Option<DeliveryStatus>> {
        let found =
            position(&indexes.history, workspace, id.event)?.zip(self.backlog(id.subscription));
        let Some((position, backlog)) = found else { return Ok(None) };
        let entry = backlog.lock().find(&indexes.rows, position)?;
        if let Some(entry) = entry {
            return Ok(Some(self.status(id, &entry)));
        }
        let of = AttemptsOf::Event(id.event);
        let last = self
            .attempts(&indexes.history, workspace, of, Some(id.subscription), &Paging::first(1))?
            .data
            .pop();
        let confirmed = last.filter(|attempt| attempt.error.is_none());
        Ok(confirmed.map(|attempt| {
            DeliveryStatus::new(id, DeliveryState::Delivered, attempt.attempt, None)
        }))
    }

    fn status(&self, id: DeliveryId, Entry { ticket, stage }: &Entry) -> DeliveryStatus {
        let due = Timestamp::from_unix_ms(self.clock.unix_ms_of(ticket.due));
        let (state, next) = match stage {
            Stage::Open => (DeliveryState::Pending, Some(due)),
            Stage::Parked => (DeliveryState::Pending, None),
            Stage::Dead(_) => (DeliveryState::Dead, None),
        };
        DeliveryStatus::new(id, state, ticket.attempts, next)
    }

    /// Three lanes give the list: first tries and timed deliveries merged by when they are due,
    /// and then the parked ones. The cursor is the next key of each.
    pub fn pending(
        &self,
        indexes: &Indexes,
        subscription: SubscriptionId,
        paging: &Paging,
    ) -> Fallible<Page<DeliveryStatus>> {
        let from = paging.place::<[Key; 3]>('p')?.unwrap_or([FIRST; 3]);
        let backlog = self.backlog(subscription).ok_or(Error::NotFound("subscription"))?;
        let backlog = backlog.lock();
        let orders = [Order::Ready, Order::Timed, Order::Waiting];
        let mut lanes =
            [0, 1, 2].map(|lane| backlog.read(orders[lane], &indexes.rows, from[lane], LAST));
        let parked = if backlog.ordered { lanes[2].next().transpose()? } else { None };
        let mut heads = [lanes[0].next().transpose()?, lanes[1].next().transpose()?, parked];
        let (mut entries, mut timed_from) = (Vec::new(), from[1]);
        for _ in 0..ENTRIES_A_PAGE {
            let rank = |lane: usize| heads[lane].map(|entry| (lane == 2, entry.ticket.due, lane));
            let Some((.., lane)) =
                (0..3).filter_map(rank).min().filter(|_| entries.len() < paging.limit)
            else {
                break;
            };
            let entry = std::mem::replace(&mut heads[lane], lanes[lane].next().transpose()?);
            if let (1, Some(entry)) = (lane, entry) {
                timed_from = after(Order::Timed.key(&entry.ticket));
            }
            entries.extend(entry.filter(|entry| lane < 2 || entry.stage == Stage::Parked));
        }
        drop(lanes);
        drop(backlog);

        let mut next =
            [0, 1, 2].map(|lane| heads[lane].map_or(LAST, |entry| orders[lane].key(&entry.ticket)));
        if next[0] != LAST {
            // A first try that is still unlisted may fail, and come back ahead of the timed head.
            next[1] = timed_from;
        }
        let (mut data, mut reader) = (Vec::new(), self.log.reader());
        for (index, entry) in entries.iter().enumerate() {
            let upcoming = entries[index..].iter().map(|entry| entry.ticket.event);
            let event = event_record(&mut reader, entry.ticket.event, upcoming)?
                .map(|record| EventId(record.id.0));
            data.extend(event.map(|event| self.status(DeliveryId { event, subscription }, entry)));
        }
        Ok(Page { data, next_cursor: (next != [LAST; 3]).then(|| Cursor::new('p', &next)) })
    }

    pub fn dead(
        &self,
        indexes: &Indexes,
        workspace: &Arc<WorkspaceInfo>,
        subscriptions: &[SubscriptionId],
        paging: &Paging,
    ) -> Fallible<Page<DeadLetter>> {
        let (next_key, next_subscription) =
            paging.place::<(Key, u128)>('d')?.unwrap_or((LAST, u128::MAX));
        let mut letters = Vec::new();
        for &subscription in subscriptions {
            let Some(backlog) = self.backlog(subscription) else { continue };
            let from =
                if subscription.0 <= next_subscription { next_key } else { before(next_key) };
            // Once a page and one more are in hand, nothing older can be on it.
            let to = letters.get(paging.limit).map_or(FIRST, |((key, _), _)| *key).min(from);
            for entry in
                backlog.lock().read(Order::Dead, &indexes.rows, from, to).take(paging.limit + 1)
            {
                let entry = entry?;
                letters.push(((Order::Dead.key(&entry.ticket), subscription.0), entry));
            }
            letters.sort_by_key(|(place, _)| std::cmp::Reverse(*place));
            letters.truncate(paging.limit + 1);
        }
        let (mut page, mut reader, mut bytes) =
            (Page { data: Vec::new(), next_cursor: None }, self.log.reader(), 0);
        for (index, (place, Entry { ticket, stage })) in letters.into_iter().enumerate() {
            if index == paging.limit || bytes >= PAGE_BYTES {
                page.next_cursor = Some(Cursor::new('d', &place));
                break;
            }
            let event = self.read_event(&mut reader, workspace, ticket.event, [].into_iter())?;
            let (Some(event), Stage::Dead(code)) = (event, stage) else { continue };
            let subscription = SubscriptionId(place.1);
            bytes += event.weight();
            page.data.push(DeadLetter {
                subscription_id: subscription,
                delivery_id: DeliveryId { event: event.id(), subscription },
                attempts: ticket.attempts,
                dead_at: Timestamp::from_unix_ms(ticket.due.0),
                replay_count: ticket.replays,
                last_error: Failure::from_code(code).unwrap_or(Failure::Expired),
                event,
            });
        }
        Ok(page)
    }

    /// Finds the events that a repair means. The writer checks each again as it applies it.
    pub fn plan_repair(
        &self,
        indexes: &Indexes,
        workspace: WorkspaceNo,
        subscription: SubscriptionId,
        repair: Repair,
    ) -> Fallible<(Action, Vec<EventRef>)> {
        let (action, letters) = match repair {
            Repair::ReplayDead(letters) => (Action::ReplayDead, letters),
            Repair::DiscardDead(letters) => (Action::DiscardDead, letters),
            Repair::Resend(ids) => {
                return Ok((Action::Resend, self.resendable(indexes, workspace, ids)?));
            }
        };
        let backlog = self.backlog(subscription).ok_or(Error::NotFound("subscription"))?;
        let (order, from, to, limit) = match letters {
            Letters::Of(id) => {
                let position = position(&indexes.history, workspace, id)?;
                let key = (0, position.unwrap_or(0));
                (Order::Buried, key, key, 1)
            }
            Letters::DiedIn(period, limit) => {
                let (start, end) = (period.start().unix_ms(), period.end().unix_ms());
                (Order::Dead, (start, 0), (end.max(start), 0), limit)
            }
        };
        let backlog = backlog.lock();
        let entries = backlog.read(order, &indexes.rows, from, to).take(limit);
        let events = entries.map(|entry| {
            entry.map(|it| EventRef { position: it.ticket.event, ordering: it.ticket.key })
        });
        Ok((action, events.collect::<Fallible<_>>()?))
    }

    fn resendable(
        &self,
        indexes: &Indexes,
        workspace: WorkspaceNo,
        ids: Vec<EventId>,
    ) -> Fallible<Vec<EventRef>> {
        let positions = positions(&indexes.history, workspace, ids)?;
        let (mut events, mut reader) = (Vec::new(), self.log.reader());
        for (index, &position) in positions.iter().enumerate() {
            let record = event_record(&mut reader, position, positions[index..].iter().copied())?;
            events.extend(record.map(|record| EventRef { position, ordering: record.ordering }));
        }
        Ok(events)
    }
}
