//! The engine events and log lines that tell of a subscription's trouble, without flooding.

use std::collections::VecDeque;
use std::task::Context;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use serde_json::json;
use tokio::time::timeout;

use super::SubscriptionActor;
use crate::model::{Draft, EventId, Failure};
use crate::policy::{Moment, Transition};

const QUIET: Duration = Duration::from_secs(60);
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
        let living = self.lifeline.living.clone();
        actix::spawn(timeout(LAST_NOTICES, async move {
            let _living = living;
            for notice in notices {
                notice.await;
            }
        }));
    }

    fn next_notice(&mut self, now: Moment) -> Option<Notice> {
        let draft = self.tell_of_circuit(now).or_else(|| self.tell_of_deaths(now))?;
        let (engine, tenant) = (self.engine.clone(), self.tenant.clone());
        Some(async move { engine.announce(&tenant, draft).await }.boxed_local())
    }

    fn tell_of_circuit(&mut self, now: Moment) -> Option<Draft> {
        let subscription = self.config.id;
        let has_opened = self.notices().transitions.pop_front()? == Transition::Opened;
        if has_opened && self.notices().log_quiet_until <= now {
            self.notices().log_quiet_until = now + QUIET;
            tracing::warn!(workspace = self.tenant.info.id, %subscription, "the circuit opened");
        }
        let name = if has_opened { "circuit.opened" } else { "circuit.closed" };
        Some(Draft::of_engine(name, &json!({ "subscription_id": subscription })))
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
