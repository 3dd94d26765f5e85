//! A subscription at run time: its current settings, and the way to its actor.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use actix::dev::ToEnvelope;
use actix::{Addr, Message};
use arc_swap::{ArcSwap, ArcSwapOption};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::actor::SubscriptionActor;
use crate::error::Result;
use crate::filter::{Filter, Subject};
use crate::model::{Subscription, SubscriptionId};
use crate::policy::CircuitState;
use crate::store::Signal;
use crate::transport::handler::Handler;

/// Tests that may be waiting or under way. They are outside `max_in_flight` and the socket budget.
const MAX_TESTS: usize = 16;

/// It outlives its actor, which may be rebuilt.
pub(crate) struct Subscriber {
    pub id: SubscriptionId,
    /// The actor reads this before each attempt, so a change holds as soon as it is stored here.
    config: ArcSwap<Subscription>,
    filter: ArcSwapOption<Result<Filter>>,
    pub(super) test_places: Arc<Semaphore>,
    pub(super) filter_errors: AtomicU64,
    /// The same, on the other nodes.
    pub(super) filter_errors_elsewhere: AtomicU64,
    pub(super) handler: ArcSwapOption<Handler>,
    pub(super) signal: Arc<Signal>,
    pub(super) circuit: Mutex<CircuitState>,
    pub(super) actor: Mutex<Option<Addr<SubscriptionActor>>>,
}

fn compile(config: &Subscription) -> Option<Arc<Result<Filter>>> {
    config.filter.as_deref().map(Filter::compile).map(Arc::new)
}

impl Subscriber {
    pub(super) fn new(config: Arc<Subscription>) -> Self {
        Self {
            id: config.id,
            filter: compile(&config).into(),
            config: config.into(),
            test_places: Arc::new(Semaphore::new(MAX_TESTS)),
            filter_errors: AtomicU64::new(0),
            filter_errors_elsewhere: AtomicU64::new(0),
            handler: ArcSwapOption::empty(),
            signal: Arc::default(),
            circuit: Mutex::default(),
            actor: Mutex::default(),
        }
    }

    pub fn config(&self) -> Arc<Subscription> {
        self.config.load_full()
    }

    pub fn circuit(&self) -> CircuitState {
        *self.circuit.lock()
    }

    /// Events that the filter has failed on since the start.
    pub fn filter_errors(&self) -> u64 {
        self.filter_errors.load(Ordering::Relaxed)
            + self.filter_errors_elsewhere.load(Ordering::Relaxed)
    }

    pub(super) fn reconfigure(&self, config: Arc<Subscription>) {
        let old = self.config();
        if config.filter != old.filter {
            self.filter.store(compile(&config));
        }
        if config.circuit_resets != old.circuit_resets || config.circuit.is_none() {
            // The actor does the same when it wakes; the very next request must already see it.
            *self.circuit.lock() = CircuitState::Closed;
        }
        self.config.store(config);
        self.signal.raise();
    }

    pub(super) fn has_filter(&self) -> bool {
        self.filter.load().is_some()
    }

    /// Whether the filter, if there is one, lets the event through, or `None` if it fails on it.
    pub fn judge(&self, subject: &Subject) -> Option<bool> {
        let filter = self.filter.load();
        let Some(filter) = filter.as_deref() else { return Some(true) };
        filter.as_ref().ok()?.matches(subject).ok()
    }

    pub(super) fn count_filter_error(&self) {
        self.filter_errors.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn detach_handler(&self) {
        self.handler.store(None);
    }

    pub(super) fn has_actor(&self) -> bool {
        self.actor.lock().is_some()
    }

    /// Returns whether there was an actor to tell.
    pub(super) fn tell<M>(&self, message: M) -> bool
    where
        M: Message<Result = ()> + Send + 'static,
        SubscriptionActor: actix::Handler<M>,
        <SubscriptionActor as actix::Actor>::Context: ToEnvelope<SubscriptionActor, M>,
    {
        self.actor.lock().as_ref().map(|actor| actor.do_send(message)).is_some()
    }
}
