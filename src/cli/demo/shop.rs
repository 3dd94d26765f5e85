//! The demo's cast: a shop's events, and four receivers that treat them well or badly.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use actix_web::http::StatusCode;
use serde_json::json;

use crate::bus::{NewEvent, SubscriptionOptions};
use crate::policy::{CircuitPolicy, RetryPolicy};
use crate::signing::Format;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Billing,
    Crm,
    Warehouse,
    Legacy,
}

impl Part {
    pub const ALL: [Self; 4] = [Self::Billing, Self::Crm, Self::Warehouse, Self::Legacy];

    /// Its name, what it does, the types that it takes, and its format.
    pub fn profile(self) -> (&'static str, &'static str, &'static str, Format) {
        match self {
            Self::Billing => ("billing", "takes everything", "*", Format::Envelope),
            Self::Crm => ("crm", "fails each first try", "customer.*", Format::Standard),
            Self::Warehouse => ("warehouse", "has outages", "order.*", Format::Svix),
            Self::Legacy => ("legacy", "rejects everything", "refund.issued", Format::Envelope),
        }
    }

    pub fn name(self) -> &'static str {
        self.profile().0
    }

    /// A subscription whose schedules are short enough to watch.
    pub fn subscription(self, receiver: SocketAddr) -> SubscriptionOptions {
        let (name, habit, pattern, format) = self.profile();
        let max_retries = if self == Self::Legacy { 2 } else { 10 };
        SubscriptionOptions::webhook([pattern], format!("http://{receiver}/{name}"))
            .format(format)
            .description(format!("{name}: {habit}").as_str())
            .retry(RetryPolicy { initial_ms: 500, max_ms: 2000, max_retries })
            .circuit(CircuitPolicy { failures: 10, cooldown_ms: 500, max_cooldown_ms: 1000 })
    }
}

/// How the receivers behave just now.
#[derive(Default)]
pub(super) struct Receivers {
    pub warehouse_is_down: bool,
    /// The deliveries that the CRM has failed once.
    failed_once: BTreeSet<String>,
}

impl Receivers {
    pub fn answer(&mut self, part: Part, delivery: &str) -> (StatusCode, &'static str) {
        match part {
            Part::Crm if !self.failed_once.remove(delivery) => {
                self.failed_once.insert(delivery.into());
                (StatusCode::INTERNAL_SERVER_ERROR, "deadlock detected, try again")
            }
            Part::Warehouse if self.warehouse_is_down => {
                (StatusCode::SERVICE_UNAVAILABLE, "down for maintenance")
            }
            Part::Legacy => (StatusCode::BAD_REQUEST, r#"{"error": "unknown field: reason"}"#),
            _ => (StatusCode::OK, ""),
        }
    }
}

/// The shop's `number`th event.
pub(super) fn event(number: u64) -> NewEvent {
    let (order, total) = (1000 + number, rand::random_range(5..400));
    match number % 20 {
        1 | 11 => NewEvent::new("customer.created", json!({ "customer": number, "plan": "team" })),
        2 => NewEvent::new("refund.issued", json!({ "order": order - 2, "reason": "damaged" })),
        turn if turn % 3 == 1 => NewEvent::new("order.shipped", json!({ "order": order - 1 })),
        _ => NewEvent::new(
            "order.paid",
            json!({ "order": order, "total": total, "currency": "EUR" }),
        ),
    }
}
