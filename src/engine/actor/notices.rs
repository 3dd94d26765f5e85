//! The engine events and log lines that tell of a subscription's trouble, without flooding.

use std::collections::VecDeque;
use std::rc::Rc;
use std::task::Context;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use serde_json::json;
use tokio::time::timeout;

use super::SubscriptionActor;
use super::cadence::{Cadence, QUIET};
use crate::model::{Draft, EventId, Failure, Subscription, Timestamp};
use crate::policy::{Circuit, Moment, Transition};
use crate::store::Document;

/// How long a stop waits for a store that does not take the last notices.
const LAST_NOTICES: Duration = Duration::from_secs(2);
/// How many of the circuit's moves wait for the store.
const MAX_TRANSITIONS: usize = 16;

/// Ends once the store has the event.
type Notice = LocalBoxFuture<'static, ()>;

#[derive(Default)]
pub(super) struct Notices {
    /// How many have died untold, and the last of them.
    deaths: Option<(u64, EventId, Failure)>,
    deaths_quiet_until: Moment,
    cadence: Option<Rc<Cadence>>,
    transitions: VecDeque<Transition>,
    /// A closing is told only if its opening was.
    told_open: bool,
    log_quiet_until: Moment,
    sending: Option<Notice>,
}

impl Notices {
    pub fn died(&mut self, event: EventId, failure: Failure) {
        let count = self.deaths.map_or(0, |(count, ..)| count);
        self.deaths = Some((count + 1, event, failure));
    }

    pub fn circuit_moved(&mut self, transition: Transition) {
        if self.told_open != (transition == Transition::Opened) {
            self.told_open = !self.told_open;
            if self.transitions.len() < MAX_TRANSITIONS {
                self.transitions.push_back(transition);
            } else {
                // They alternate, so this one undoes the last.
                self.transitions.pop_back();
            }
        }
    }
}

impl SubscriptionActor {
    pub(super) fn notices(&mut self) -> &mut Notices {
        self.notices.get_or_insert_default()
    }

    /// Takes up a circuit that an earlier actor left open, or a restart in an outage would cost
    /// the waiting deliveries an attempt.
    pub(super) fn inherit_circuit(&mut self) {
        if self.config.circuit_open {
            self.notices().told_open = true;
            match &self.config.circuit {
                Some(policy) => self.circuit = Circuit::reopened(policy),
                None => self.notices().circuit_moved(Transition::Closed),
            }
        }
    }

    /// Publishes what is due, one event at a time, so that they are stored in order.
    pub(super) fn send_notices(&mut self, now: Moment, task: &mut Context<'_>) {
        while let Some(notices) = &mut self.notices
            && notices.sending.as_mut().is_none_or(|it| it.poll_unpin(task).is_ready())
        {
            self.notices().sending = self.next_notice(now);
            if self.notices().sending.is_none() {
                return;
            }
        }
    }

    /// Publishes all that is still untold as the actor ends. A stopping engine waits for it.
    pub(super) fn send_last_notices(&mut self, now: Moment) {
        self.notices().deaths_quiet_until = now;
        let under_way = self.notices().sending.take();
        let rest = std::iter::from_fn(|| self.next_notice(now));
        let notices: Vec<_> = under_way.into_iter().chain(rest).collect();
        if notices.is_empty() || self.tenant.is_erased() {
            return;
        }
        // The queue keeps the next owner from starting until these are in the history.
        let held = (self.lifeline.living.clone(), self.window.queue.clone());
        actix::spawn(timeout(LAST_NOTICES, async move {
            let _held = held;
            for notice in notices {
                notice.await;
            }
        }));
    }

    fn next_notice(&mut self, now: Moment) -> Option<Notice> {
        if let Some(transition) = self.notices().transitions.pop_front() {
            return Some(self.tell_of_circuit(transition, now));
        }
        let draft = self.tell_of_deaths(now)?;
        let began = Timestamp::from_unix_ms(self.engine.clock.unix_ms_of(self.began));
        let first = Cadence::new(&self.config, began);
        let cadence = self.notices().cadence.get_or_insert_with(|| first.into()).clone();
        Some(self.announce(draft, Some(cadence)))
    }

    fn announce(&self, mut draft: Draft, cadence: Option<Rc<Cadence>>) -> Notice {
        let (engine, tenant) = (self.engine.clone(), self.tenant.clone());
        Box::pin(async move {
            if let Some(cadence) = cadence {
                cadence.schedule(&engine, &tenant, &mut draft).await;
            }
            engine.announce(&tenant, draft).await
        })
    }

    fn tell_of_circuit(&mut self, transition: Transition, now: Moment) -> Notice {
        let subscription = self.config.id;
        let has_opened = transition == Transition::Opened;
        if has_opened && self.notices().log_quiet_until <= now {
            self.notices().log_quiet_until = now + QUIET;
            tracing::warn!(workspace = self.tenant.info.id, %subscription, "the circuit opened");
        }
        let name = if has_opened { "circuit.opened" } else { "circuit.closed" };
        let draft = Draft::of_engine(name, &json!({ "subscription_id": subscription }));
        let announced = self.announce(draft, None);
        let (engine, tenant, subscriber) =
            (self.engine.clone(), self.tenant.clone(), self.subscriber.clone());
        Box::pin(async move {
            announced.await;
            // If this fails, the next actor starts from the state before, and puts that right.
            let Ok(edit) = engine.edit(&tenant).await else { return };
            if tenant.subscriber(subscription).is_some() {
                let config =
                    Subscription { circuit_open: has_opened, ..(*subscriber.config()).clone() };
                let _ = edit.put(Document::Subscription(config.into())).await;
            }
        })
    }

    fn tell_of_deaths(&mut self, now: Moment) -> Option<Draft> {
        let (subscription, (count, event, failure)) = (self.config.id, self.notices().deaths?);
        let quiet_until = self.notices().deaths_quiet_until;
        if now < quiet_until {
            self.wake_at(quiet_until);
            return None;
        }
        (self.notices().deaths, self.notices().deaths_quiet_until) = (None, now + QUIET);
        tracing::warn!(workspace = self.tenant.info.id, %subscription, count, error = %failure, "deliveries died");
        let data = json!({ "subscription_id": subscription, "count": count, "last_event_id": event, "last_error": failure });
        Some(Draft::of_engine("delivery.dead", &data))
    }
}
