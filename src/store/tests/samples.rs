//! Subscriptions, events and outcomes to test with.

use std::time::Duration;

use crate::model::*;
use crate::policy::{Moment, RetryPolicy};
use crate::store::*;

pub fn subscription(ordered: bool) -> Subscription {
    Subscription {
        id: SubscriptionId::generate(),
        types: vec!["*".parse().unwrap()],
        target: Target::Pull,
        retry: RetryPolicy::default(),
        rate_limit: None,
        max_in_flight: 64,
        circuit: None,
        ordered,
        filter: None,
        description: Some("a private description".into()),
        created_at: Timestamp::now(),
        paused: false,
        deleted_at: None,
        circuit_resets: 0,
        circuit_open: false,
    }
}

pub fn draft(data: impl ToString) -> Draft {
    Draft {
        event_type: EventType::parse("order.paid").unwrap(),
        data: data.to_string().into(),
        source: "admin".into(),
        from_application: false,
        idempotency_key: None,
        ordering_key: None,
        deliver_at: None,
    }
}

pub fn drafts(count: usize) -> impl Iterator<Item = Draft> {
    (0..count).map(draft)
}

pub fn idempotent(key: &str, data: impl ToString) -> Draft {
    Draft { idempotency_key: Some(key.into()), ..draft(data) }
}

pub fn keyed(key: &str) -> Draft {
    Draft { ordering_key: Some(key.into()), ..draft(0) }
}

pub fn delayed(span: Duration) -> Draft {
    Draft { deliver_at: Some(Timestamp::now() + span), ..draft(0) }
}

pub fn routed(to: &[SubscriptionId], drafts: impl IntoIterator<Item = Draft>) -> Vec<Routed> {
    drafts.into_iter().map(|draft| Routed { draft, recipients: to.to_vec() }).collect()
}

pub fn want(count: usize, due_by: Moment) -> Want {
    Want { pick: Pick::Oldest, count, bytes: 1 << 30, due_by }
}

pub const DEAD: Fate = Fate::Dead(Failure::Status(500));

pub fn outcome(subscription: SubscriptionId, delivery: &Delivery, fate: Fate) -> Outcome {
    let (event, error) =
        (delivery.event.id(), (fate != Fate::Delivered).then_some(Failure::Status(500)));
    let attempt = Attempt {
        event_id: event,
        subscription_id: subscription,
        delivery_id: DeliveryId { event, subscription },
        attempt: delivery.ticket.attempts + 1,
        at: Timestamp::now(),
        duration_ms: 12,
        status: Some(if error.is_some() { 500 } else { 200 }),
        error,
        response: error.map(|_| "a private answer".into()),
        internal: error.is_some(),
    };
    Outcome { attempt: Some(attempt), delivery: Some((delivery.ticket, fate)) }
}
