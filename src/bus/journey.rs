//! What became of one event: where it went, where it did not, and why not.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::try_join_all;

use super::Workspace;
use super::visit::Visit;
use crate::engine::{Slice, Subscriber};
use crate::error::{Error, Result};
use crate::filter::Subject;
use crate::model::Permission::{DeadReplay, EventsRead, SubscriptionsRead};
use crate::model::{Attempt, DeliveryId, DeliveryStatus, Event, EventId, Paging};
use crate::model::{DeliveryState, Subscription, SubscriptionId};
use crate::store::{AttemptsOf, Repair};

/// The most subscriptions that a journey looks at.
pub(crate) const JOURNEY_SUBSCRIPTIONS: usize = 100;
/// The most attempts that a journey holds.
pub(crate) const JOURNEY_ATTEMPTS: usize = 200;
/// The most subscriptions that a summary looks at.
const SUMMED_SUBSCRIPTIONS: usize = 20;

pub(crate) struct Journey {
    pub event: Event,
    pub legs: Vec<Leg>,
    /// Empty for a caller that may not read subscriptions.
    pub misses: Vec<(SubscriptionId, Miss)>,
    /// Whether the limits above left anything out.
    pub is_partial: bool,
}

/// The event's way to one subscription.
pub(crate) struct Leg {
    pub id: DeliveryId,
    /// `None` for a failed test, and for a dead letter that was deleted.
    pub status: Option<DeliveryStatus>,
    /// Newest first.
    pub attempts: Vec<Attempt>,
}

/// Where an event's deliveries stand.
pub(crate) struct Summary {
    /// `None` as for a [`Leg`].
    pub states: Vec<Option<DeliveryState>>,
    /// Whether it may have more.
    pub is_partial: bool,
}

/// Why a subscription has no delivery of an event, judged by its settings of today.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Miss {
    FilterFailed,
    FilteredOut,
    CreatedLater,
    /// It matches now, but a replay would come before the event's `deliver_at`.
    Scheduled,
    /// It matches now, so it has changed since, or the delivery was deleted untried.
    MatchesNow,
    Deleted,
    OtherTypes,
}

fn takes_type(subscription: &Subscription, event: &Event) -> bool {
    subscription.types.iter().any(|pattern| pattern.matches(event.event_type()))
}

fn miss(subscriber: &Subscriber, event: &Event, subject: &Subject) -> Miss {
    let subscription = subscriber.config();
    if !takes_type(&subscription, event) {
        return Miss::OtherTypes;
    }
    match subscriber.judge(subject) {
        _ if subscription.deleted_at.is_some() => Miss::Deleted,
        None => Miss::FilterFailed,
        Some(false) => Miss::FilteredOut,
        Some(true) if event.is_scheduled() => Miss::Scheduled,
        Some(true) if subscription.created_at > event.time() => Miss::CreatedLater,
        Some(true) => Miss::MatchesNow,
    }
}

impl Workspace {
    /// An event, with each of its deliveries and the subscriptions that did not get it.
    pub(crate) async fn journey(&self, id: EventId) -> Result<Journey> {
        let (visit, event) = (self.enter(&[EventsRead])?, self.event(id).await?);
        let page = self.event_attempts(id, Paging::first(JOURNEY_ATTEMPTS)).await?;
        let mut tried = BTreeMap::<_, Vec<_>>::new();
        for attempt in page.data {
            tried.entry(attempt.subscription_id).or_default().push(attempt);
        }
        let mut candidates = visit.tenant.subscribers();
        candidates.sort_by_cached_key(|subscriber| {
            let it = subscriber.config();
            (!tried.contains_key(&it.id), !takes_type(&it, &event), it.deleted_at.is_some())
        });
        let is_partial = page.next_cursor.is_some() || candidates.len() > JOURNEY_SUBSCRIPTIONS;
        let tells_misses = visit.require(&[SubscriptionsRead]).is_ok() && !event.is_test();
        let (mut legs, mut misses) = (Vec::new(), Vec::new());
        let (subject, mut slice) = (Subject::new(event.draft()), Slice::begin());
        for subscriber in candidates.iter().take(JOURNEY_SUBSCRIPTIONS) {
            let subscription = subscriber.config();
            let id = DeliveryId { event: id, subscription: subscription.id };
            let status = visit.delivery_if_any(id).await?;
            let attempts = tried.remove(&subscription.id).unwrap_or_default();
            if status.is_some() || !attempts.is_empty() {
                legs.push(Leg { id, status, attempts });
            } else if tells_misses
                && (subscription.deleted_at.is_none() || takes_type(&subscription, &event))
            {
                misses.push((subscription.id, miss(subscriber, &event, &subject)));
                slice.yield_if_spent().await;
            }
        }
        drop(subject);
        misses.sort_by_key(|(_, miss)| *miss);
        Ok(Journey { event, legs, misses, is_partial })
    }

    /// A journey in brief, for each event of a list.
    pub(crate) async fn summaries(&self, events: &[Event]) -> Result<Vec<Summary>> {
        let (visit, mut summaries) = (self.enter(&[EventsRead])?, Vec::new());
        let subscriptions: Vec<_> =
            visit.tenant.subscribers().iter().map(|it| it.config()).collect();
        for event in events {
            let (of, paging) =
                (AttemptsOf::Event(event.id()), Paging::first(2 * SUMMED_SUBSCRIPTIONS));
            let attempts = visit.engine.store.attempts(visit.tenant.number(), of, paging).await?;
            let tried: BTreeSet<_> = attempts.data.iter().map(|it| it.subscription_id).collect();
            let mut candidates =
                subscriptions.iter().filter(|it| tried.contains(&it.id) || takes_type(it, event));
            let ids: Vec<_> =
                candidates.by_ref().take(SUMMED_SUBSCRIPTIONS).map(|it| it.id).collect();
            let find = |&subscription| {
                visit.delivery_if_any(DeliveryId { event: event.id(), subscription })
            };
            let found = try_join_all(ids.iter().map(find)).await?.into_iter().zip(&ids);
            let legs = found.filter(|(status, id)| status.is_some() || tried.contains(id));
            let states = legs.map(|(status, _)| status.map(|it| it.state)).collect();
            summaries.push(Summary { states, is_partial: candidates.next().is_some() });
        }
        Ok(summaries)
    }

    /// Sends a past event to a subscription that matches it today: a replay of history, of one event.
    pub(crate) async fn send_past_event(&self, id: DeliveryId) -> Result<()> {
        let visit = self.enter(&[DeadReplay, EventsRead])?;
        let (subscriber, event) = (visit.live(id.subscription)?, self.event(id.event).await?);
        let refuse = |field, why| Err(Error::invalid(field, why));
        let miss = miss(&subscriber, &event, &Subject::new(event.draft()));
        match miss {
            Miss::CreatedLater | Miss::MatchesNow if !event.is_test() => {}
            Miss::Scheduled => return refuse("deliver_at", "is still to come"),
            _ => return refuse("subscription", "does not match this event"),
        }
        let resend = Repair::Resend(vec![id.event]);
        visit.repair(id.subscription, resend).await.map(drop)
    }
}

impl Visit<'_> {
    async fn delivery_if_any(&self, id: DeliveryId) -> Result<Option<DeliveryStatus>> {
        match self.delivery(id).await {
            Err(Error::NotFound(_)) => Ok(None),
            found => found.map(Some),
        }
    }
}
