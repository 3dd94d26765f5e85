//! Each step does one thing to the store and the same to the model.

use std::time::Duration;

use rand::RngExt;
use rand::seq::IteratorRandom;

use super::Run;
use super::state::{Subscriber, Waiting, Workspace};
use crate::error::Error;
use crate::model::*;
use crate::store::tests::rig::*;
use crate::store::*;

/// Further off than any run lasts, however it ages.
const LATER: Duration = Duration::from_secs(1000 * 86_400);

/// A workspace, and one of its subscriptions.
type At = (usize, usize);
/// An event, how its attempt ends, and whether its retry is in the far future.
type Ending = (EventId, Fate, bool);

impl Run<'_> {
    pub async fn add_workspace(&mut self) {
        let (info, totals) = (self.rig.workspace().await, Stats::default());
        let (subscriptions, events) = Default::default();
        self.workspaces.push(Workspace { info, subscriptions, events, totals });
    }

    pub async fn erase(&mut self, space: usize) {
        let number = self.workspaces.remove(space).info.number;
        self.rig.change(Change::Remove(number, DocumentId::Workspace)).await;
    }

    pub async fn subscribe(&mut self, space: usize) {
        let (workspace, ordered) = (&mut self.workspaces[space], self.rng.random());
        let id = self.rig.subscribe(&workspace.info, ordered).await;
        let queue = self.rig.queue(&workspace.info, id);
        let (pending, dead, attempts, counts) = Default::default();
        workspace.subscriptions.push(Subscriber {
            id,
            ordered,
            queue,
            pending,
            dead,
            attempts,
            counts,
        });
    }

    pub async fn purge(&mut self, (space, index): At) {
        let workspace = &mut self.workspaces[space];
        let id = DocumentId::Subscription(workspace.subscriptions.remove(index).id.0);
        self.rig.change(Change::Remove(workspace.info.number, id)).await;
    }

    pub fn hand_over(&mut self, (space, index): At) {
        let Workspace { info, subscriptions, .. } = &mut self.workspaces[space];
        let subscriber = &mut subscriptions[index];
        subscriber.queue = self.rig.queue(info, subscriber.id);
        subscriber.pending.iter_mut().for_each(|it| it.taken = None);
    }

    /// With new idempotency keys only.
    fn batch(&mut self, space: usize) -> Vec<Routed> {
        let rng = &mut self.rng;
        let count = if rng.random_ratio(1, 25) { 300 } else { rng.random_range(1..8) };
        let event = |_| {
            self.serial += 1;
            let draft = Draft {
                idempotency_key: rng.random_ratio(1, 4).then(|| self.serial.to_string()),
                ordering_key: rng.random_ratio(4, 5).then(|| rng.random_range(0..12).to_string()),
                deliver_at: rng.random_ratio(1, 10).then(|| Timestamp::now() + LATER),
                ..draft(format!("{}{}", self.serial, " ".repeat(rng.random_range(0..400))))
            };
            let subscriptions = self.workspaces[space].subscriptions.iter().map(|it| it.id);
            Routed { draft, recipients: subscriptions.filter(|_| rng.random_ratio(2, 3)).collect() }
        };
        (0..count).map(event).collect()
    }

    pub async fn publish(&mut self, space: usize) {
        let mut batch = self.batch(space);
        let workspace = &mut self.workspaces[space];
        let used = workspace.events.values().filter(|it| it.draft.idempotency_key.is_some());
        if let Some(known) = used.choose(&mut self.rng).filter(|_| self.rng.random()) {
            batch[0].draft.idempotency_key = known.draft.idempotency_key.clone();
            if self.rng.random_ratio(3, 4) {
                batch[0].draft.data = known.draft.data.clone();
            }
        }
        let first = workspace.first_use(&batch[0].draft);
        let (repeat, conflicts) =
            (first.map(|it| it.0), first.is_some_and(|it| it.1.data != batch[0].draft.data));
        let publish = || async {
            match self.rig.store.publish(&workspace.info, copy(&batch)).await {
                Err(Error::IdempotencyConflict { index: 0 }) => Ok(None),
                result => result.map(Some),
            }
        };
        let published = patiently(publish).await;
        assert_eq!(published.is_none(), conflicts);
        for (index, (answer, event)) in published.into_iter().flatten().zip(batch).enumerate() {
            assert_eq!(answer.duplicate.then_some(answer.event_id), repeat.filter(|_| index == 0));
            if !answer.duplicate {
                workspace.record(answer.event_id, event);
            }
        }
    }

    pub async fn take(&mut self, (space, index): At) {
        let workspace = &mut self.workspaces[space];
        let subscriber = &mut workspace.subscriptions[index];
        let (count, with_later) =
            ([1, 4, 30, 400][self.rng.random_range(0..4)], self.rng.random_ratio(1, 4));
        let can_go = |(it, is_first): &(&Waiting, bool)| {
            *is_first && it.taken.is_none() && (with_later || !it.is_later)
        };
        let due: Vec<_> = subscriber.line().filter(can_go).map(|(it, _)| it.event).collect();
        let span = if with_later { 2 * LATER } else { MINUTE };
        let taken = self.rig.take_within(&*subscriber.queue, count, span).await;
        assert_eq!(taken.len(), count.min(due.len()));
        for delivery in taken {
            let id = delivery.event.id();
            assert!(due.contains(&id), "{id} is not due");
            assert_eq!(delivery.event.raw_data(), workspace.events[&id].draft.data);
            let waiting = subscriber.pending.iter_mut().find(|it| it.event == id).unwrap();
            assert_eq!(
                (delivery.ticket.attempts, delivery.ticket.replays),
                (waiting.attempts, waiting.replays)
            );
            assert!(waiting.taken.replace(delivery).is_none());
        }
    }

    pub fn release(&mut self, (space, index): At) {
        let subscriber = &mut self.workspaces[space].subscriptions[index];
        let some =
            subscriber.pending.iter_mut().filter_map(|it| it.taken.take_if(|_| self.rng.random()));
        subscriber.queue.release(some.map(|delivery| delivery.ticket).collect());
    }

    /// Gives the store outcomes for up to `most` of the deliveries that are out.
    fn end_some(&mut self, (space, index): At, most: usize) -> Vec<Ending> {
        let (subscriber, now) =
            (&self.workspaces[space].subscriptions[index], self.rig.store.clock().now());
        let (mut outcomes, mut endings) = (Vec::new(), Vec::new());
        for delivery in subscriber.pending.iter().filter_map(|it| it.taken.as_ref()).take(most) {
            let (fate, is_later) = match self.rng.random_range(0..12) {
                0..5 => (Fate::Delivered, false),
                5..7 => (DEAD, false),
                7..9 => (Fate::RetryAt(now), false),
                9 => (Fate::RetryAt(now + LATER), true),
                _ => continue,
            };
            outcomes.push(outcome(subscriber.id, delivery, fate));
            endings.push((delivery.event.id(), fate, is_later));
        }
        subscriber.queue.settle(outcomes);
        endings
    }

    fn record_endings(&mut self, (space, index): At, endings: Vec<Ending>) {
        let Workspace { subscriptions, totals, .. } = &mut self.workspaces[space];
        for (event, fate, is_later) in endings {
            subscriptions[index].settle(totals, event, fate, is_later);
        }
    }

    pub async fn settle(&mut self, at: At) {
        let endings = self.end_some(at, usize::MAX);
        patiently(|| self.rig.store.flush()).await;
        self.record_endings(at, endings);
    }

    pub async fn repair(&mut self, (space, index): At) {
        let Workspace { info, subscriptions, events, .. } = &mut self.workspaces[space];
        let (subscriber, rng) = (&mut subscriptions[index], &mut self.rng);
        let letter = subscriber.dead.iter().map(|it| it.event).choose(rng);
        let (repair, chosen) = match (rng.random_range(0..4), letter) {
            (0, Some(event)) => (Repair::ReplayDead(Letters::Of(event)), vec![event]),
            (1, Some(event)) => (Repair::DiscardDead(Letters::Of(event)), vec![event]),
            (2, _) => {
                // Only the store knows which of them died within one millisecond.
                let dead = all(1000, |it| self.rig.store.dead(info, vec![subscriber.id], it)).await;
                let oldest = dead.iter().rev().take(5).map(|it| it.event.id());
                (Repair::ReplayDead(Letters::DiedIn(Period::default(), 5)), oldest.collect())
            }
            _ => {
                let young = events.iter().filter(|(_, it)| it.age_hours == 0).map(|(id, _)| *id);
                let mut chosen = sorted(young.sample(rng, 4).into_iter().chain(letter));
                chosen.dedup();
                (Repair::Resend(chosen.clone()), chosen)
            }
        };
        let mut expected = 0;
        for event in chosen {
            if subscriber.pending.iter().all(|it| it.event != event) {
                let replays = subscriber.unbury(event).unwrap_or(0) + 1;
                if !matches!(repair, Repair::DiscardDead(_)) {
                    subscriber.pending.push(Waiting::new(event, &events[&event].draft, replays));
                }
                expected += 1;
            }
        }
        assert_eq!(
            self.rig.repair(info, subscriber.id, repair.clone()).await,
            expected,
            "{repair:?}"
        );
    }

    pub async fn publish_into_a_power_cut(&mut self, space: usize) {
        if !self.faults.fail_power(&self.rig) {
            return;
        }
        let (batch, info) = (self.batch(space), self.workspaces[space].info.clone());
        let answer = self.rig.store.publish(&info, copy(&batch)).await;
        self.come_back().await;
        let mut new = self.rig.history_ids(&info).await;
        new.retain(|id| !self.workspaces[space].events.contains_key(id));
        assert!(
            new.len() == batch.len() || (new.is_empty() && answer.is_err()),
            "{} of {}",
            new.len(),
            batch.len()
        );
        new.into_iter().zip(batch).for_each(|(id, event)| self.workspaces[space].record(id, event));
        self.check().await;
    }

    pub async fn settle_into_a_power_cut(&mut self, at: At) {
        if !self.faults.fail_power(&self.rig) {
            return;
        }
        let mut endings = self.end_some(at, 200);
        let answer = self.rig.store.flush().await;
        self.come_back().await;
        // Outcomes are stored in order, so those that were kept are the first.
        let Subscriber { id, counts, .. } = self.workspaces[at.0].subscriptions[at.1];
        let ended = |it: Stats| (it.delivered + it.failed_attempts) as usize;
        let kept =
            ended(self.rig.tally(id).await).checked_sub(ended(counts)).expect("outcomes are lost");
        assert!(kept == endings.len() || answer.is_err());
        endings.truncate(kept);
        self.record_endings(at, endings);
        self.check().await;
    }

    async fn come_back(&mut self) {
        self.power_cuts += 1;
        let _ = self.rig.store.close().await;
        self.reopen().await;
    }
}

fn copy(batch: &[Routed]) -> Vec<Routed> {
    batch.iter().flat_map(|it| routed(&it.recipients, [it.draft.clone()])).collect()
}
