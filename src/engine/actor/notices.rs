//! The engine events and log lines that tell of a subscription's trouble, without flooding.

use std::time::Duration;

use serde_json::{Value, json};

use super::SubscriptionActor;
use crate::model::{Draft, EventId, Failure};
use crate::policy::{Moment, Transition};

const QUIET: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Notices {
    /// How many have died untold, and the last of them.
    deaths: Option<(u64, EventId, Failure)>,
    deaths_quiet_until: Moment,
    transitions: Vec<Transition>,
    /// A closing is told only if its opening was.
    told_open: bool,
    log_quiet_until: Moment,
}

impl Notices {
    pub fn died(&mut self, event: EventId, failure: Failure) {
        let count = self.deaths.map_or(0, |(count, ..)| count);
        self.deaths = Some((count + 1, event, failure));
    }

    pub fn circuit_moved(&mut self, transition: Option<Transition>) {
        if let Some(transition) =
            transition.filter(|it| self.told_open != (*it == Transition::Opened))
        {
            self.told_open = !self.told_open;
            self.transitions.push(transition);
        }
    }
}

impl SubscriptionActor {
    pub(super) fn send_notices(&mut self, now: Moment) {
        let subscription = self.config.id;
        for transition in std::mem::take(&mut self.notices.transitions) {
            if transition == Transition::Opened && self.notices.log_quiet_until <= now {
                self.notices.log_quiet_until = now + QUIET;
                tracing::warn!(workspace = self.tenant.info.id, %subscription, "the circuit opened");
            }
            let name =
                if transition == Transition::Opened { "circuit.opened" } else { "circuit.closed" };
            self.announce(name, &json!({ "subscription_id": subscription }));
        }
        let Some((count, event, failure)) = self.notices.deaths else { return };
        if now < self.notices.deaths_quiet_until {
            return self.wake_at(self.notices.deaths_quiet_until);
        }
        (self.notices.deaths, self.notices.deaths_quiet_until) = (None, now + QUIET);
        tracing::warn!(workspace = self.tenant.info.id, %subscription, count, error = %failure, "deliveries died");
        let data = json!({ "subscription_id": subscription, "count": count, "last_event_id": event, "last_error": failure });
        self.announce("delivery.dead", &data);
    }

    fn announce(&self, name: &'static str, data: &Value) {
        let (engine, tenant, draft) =
            (self.engine.clone(), self.tenant.clone(), Draft::of_engine(name, data));
        actix::spawn(async move { engine.announce(&tenant, draft).await });
    }
}
