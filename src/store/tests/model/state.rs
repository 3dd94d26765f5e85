//! What a store should hold, kept in the plainest way.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use crate::model::*;
use crate::store::tests::rig::*;
use crate::store::*;

pub struct Workspace {
    pub info: Space,
    pub subscriptions: Vec<Subscriber>,
    pub events: BTreeMap<EventId, Known>,
    pub totals: Stats,
}

pub struct Known {
    pub draft: Draft,
    pub age_hours: u32,
}

pub struct Subscriber {
    pub id: SubscriptionId,
    pub ordered: bool,
    pub queue: Arc<dyn Queue>,
    /// In the order that they were queued.
    pub pending: Vec<Waiting>,
    pub dead: Vec<Waiting>,
    /// The attempts that are too young for retention.
    pub attempts: Vec<(EventId, u32)>,
    pub counts: Stats,
}

#[derive(Clone)]
pub struct Waiting {
    pub event: EventId,
    pub key: Option<String>,
    pub attempts: u32,
    pub replays: u32,
    /// Whether it is due only in the far future.
    pub is_later: bool,
    pub taken: Option<Delivery>,
}

impl Waiting {
    pub fn new(event: EventId, draft: &Draft, replays: u32) -> Self {
        let (key, is_later) =
            (draft.ordering_key.clone(), replays == 0 && draft.deliver_at.is_some());
        Self { event, key, attempts: 0, replays, is_later, taken: None }
    }
}

impl Subscriber {
    /// Each pending delivery, and whether it is first in line for its key.
    pub fn line(&self) -> impl Iterator<Item = (&Waiting, bool)> {
        let mut keys = HashSet::new();
        self.pending.iter().map(move |it| (it, keys.insert(&it.key) || !self.ordered))
    }

    pub fn settle(&mut self, totals: &mut Stats, event: EventId, fate: Fate, is_later: bool) {
        let index = self.pending.iter().position(|it| it.event == event).unwrap();
        let waiting = &mut self.pending[index];
        (waiting.attempts, waiting.is_later, waiting.taken) =
            (waiting.attempts + 1, is_later, None);
        self.attempts.push((event, waiting.attempts));
        for counts in [&mut self.counts, totals] {
            counts.delivered += u64::from(fate == Fate::Delivered);
            counts.failed_attempts += u64::from(fate != Fate::Delivered);
        }
        match fate {
            Fate::Delivered => drop(self.pending.remove(index)),
            Fate::Dead(_) => self.dead.push(self.pending.remove(index)),
            Fate::RetryAt(_) => {}
        }
    }

    /// Returns how often it had been replayed, if it was dead.
    pub fn unbury(&mut self, event: EventId) -> Option<u32> {
        let index = self.dead.iter().position(|it| it.event == event)?;
        Some(self.dead.remove(index).replays)
    }

    async fn check(&self, rig: &Rig, space: &Space) {
        let counts = |it: Stats| (it.delivered, it.failed_attempts, it.pending, it.dead);
        let (pending, dead) = (self.pending.len() as u64, self.dead.len() as u64);
        assert_eq!(
            counts(rig.tally(self.id).await),
            counts(Stats { pending, dead, ..self.counts })
        );

        let pending = all(200, |paging| rig.store.pending(self.id, paging)).await;
        assert_eq!(
            sorted(pending.iter().map(|it| (
                it.event_id,
                it.attempts,
                it.next_attempt_at.is_some()
            ))),
            sorted(self.line().map(|(it, is_first)| (it.event, it.attempts, is_first))),
        );
        let dead = all(50, |paging| rig.store.dead(space, vec![self.id], paging)).await;
        assert_eq!(
            sorted(dead.iter().map(|it| (it.event.id(), it.attempts, it.replay_count))),
            sorted(self.dead.iter().map(|it| (it.event, it.attempts, it.replays))),
        );
        let of = AttemptsOf::Subscription(self.id);
        let attempts = all(200, |paging| rig.store.attempts(space.number, of, paging)).await;
        assert!(attempts.len() as u64 <= self.counts.delivered + self.counts.failed_attempts);
        let young = attempts.iter().take(self.attempts.len());
        assert_eq!(
            sorted(young.map(|it| (it.event_id, it.attempt))),
            sorted(self.attempts.clone())
        );
    }
}

impl Workspace {
    pub fn record(&mut self, event: EventId, Routed { draft, recipients }: Routed) {
        assert!(self.events.last_key_value().is_none_or(|(last, _)| *last < event));
        for subscriber in self.subscriptions.iter_mut().filter(|it| recipients.contains(&it.id)) {
            subscriber.pending.push(Waiting::new(event, &draft, 0));
        }
        self.totals.published += 1;
        self.events.insert(event, Known { draft, age_hours: 0 });
    }

    /// The event that an idempotency key stands for.
    pub fn first_use(&self, draft: &Draft) -> Option<(EventId, &Draft)> {
        let key = draft.idempotency_key.as_ref()?;
        let mut holding = self.events.iter().filter(|(_, it)| it.age_hours < 24);
        let first = holding.find(|(_, it)| it.draft.idempotency_key.as_ref() == Some(key));
        first.map(|(id, it)| (*id, &it.draft))
    }

    pub async fn check(&self, rig: &Rig) {
        assert_eq!(patiently(|| rig.store.totals(vec![self.info.number])).await, self.totals);
        let history = rig.history(&self.info).await;
        assert!(history.is_sorted_by(|a, b| a.id() < b.id()));
        for event in &history {
            assert_eq!(event.raw_data(), self.events[&event.id()].draft.data);
        }
        let young = self.events.iter().filter(|(_, it)| it.age_hours == 0).map(|(id, _)| *id);
        let queued = self.subscriptions.iter().flat_map(|it| it.pending.iter().chain(&it.dead));
        for id in young.chain(queued.map(|it| it.event)) {
            assert!(history.binary_search_by_key(&id, Event::id).is_ok(), "{id} is lost");
        }
        for subscriber in &self.subscriptions {
            subscriber.check(rig, &self.info).await;
        }
    }
}
