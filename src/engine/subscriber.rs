//! A subscription at run time: its current settings, and the way to its actor.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use actix::dev::ToEnvelope;
use actix::{Addr, Message};
use arc_swap::{ArcSwap, ArcSwapOption};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, oneshot};

use super::actor::{Answer, SubscriptionActor, Test, Wait};
use super::{Engine, Tenant};
use crate::error::{Error, Result};
use crate::filter::{Filter, Subject};
use crate::model::{Attempt, Draft, Receipt, Subscription, SubscriptionId};
use crate::policy::CircuitState;
use crate::store::{Routed, Signal};
use crate::transport::Verdict;
use crate::transport::handler::{Handler, HandlerFn};
use crate::transport::lease::{Leased, Pull};

/// Tests that may be waiting or under way. They are outside `max_in_flight` and the socket budget.
const MAX_TESTS: usize = 16;

/// It outlives its actor, which may be rebuilt.
pub(crate) struct Subscriber {
    pub id: SubscriptionId,
    /// The actor reads this before each attempt, so a change holds as soon as it is stored here.
    config: ArcSwap<Subscription>,
    filter: ArcSwapOption<Result<Filter>>,
    test_places: Arc<Semaphore>,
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

    /// As [`Self::judge`], for an event on its way: a failure counts, and turns it down.
    pub(super) fn accepts(&self, subject: &Subject) -> bool {
        self.judge(subject).unwrap_or_else(|| {
            self.filter_errors.fetch_add(1, Ordering::Relaxed);
            false
        })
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

/// Gives back the leases of a pull that is dropped with its answer already on the way.
struct WaitingPull<'a> {
    subscriber: &'a Subscriber,
    answer: oneshot::Receiver<Result<Vec<Leased>>>,
}

impl Drop for WaitingPull<'_> {
    fn drop(&mut self) {
        // From here on, the actor sees for itself that nobody is waiting.
        self.answer.close();
        if let Ok(Ok(unseen)) = self.answer.try_recv() {
            let receipts = unseen.iter().map(|item| item.receipt).collect();
            let (reply, _) = oneshot::channel();
            self.subscriber.tell(Answer { receipts, verdict: Verdict::NotSent, reply });
        }
    }
}

/// What callers ask of a subscription's actor. They have checked its mode.
impl Engine {
    /// Leases events. A stream subscription has at most `max_in_flight` leases open.
    pub async fn pull(&self, subscriber: &Subscriber, pull: Pull) -> Result<Vec<Leased>> {
        match &self.cluster {
            Some(cluster) => self.pull_at_owner(&**cluster, subscriber, pull).await,
            None => self.pull_here(subscriber, pull).await,
        }
    }

    pub(super) async fn pull_here(
        &self,
        subscriber: &Subscriber,
        pull: Pull,
    ) -> Result<Vec<Leased>> {
        let (reply, answer) = oneshot::channel();
        subscriber.tell(Wait { pull, reply });
        let mut waiting = WaitingPull { subscriber, answer };
        (&mut waiting.answer).await.map_err(|_| self.actor_is_away())?
    }

    /// Ends leases with one verdict, durably, and returns how many of them were open.
    pub async fn answer(
        &self,
        subscriber: &Subscriber,
        receipts: Vec<Receipt>,
        verdict: Verdict,
    ) -> Result<usize> {
        match &self.cluster {
            Some(cluster) => self.answer_at_owner(&**cluster, subscriber, receipts, verdict).await,
            None => self.answer_here(subscriber, receipts, verdict).await,
        }
    }

    pub(super) async fn answer_here(
        &self,
        subscriber: &Subscriber,
        receipts: Vec<Receipt>,
        verdict: Verdict,
    ) -> Result<usize> {
        let (reply, answer) = oneshot::channel();
        subscriber.tell(Answer { receipts, verdict, reply });
        let ended = answer.await.map_err(|_| self.actor_is_away())?;
        self.store.flush().await?;
        Ok(ended)
    }

    /// Sends a `hookloft.test` event to a webhook or handler, once, even while it is paused.
    pub async fn test(&self, tenant: &Tenant, subscriber: &Subscriber) -> Result<Attempt> {
        match &self.cluster {
            Some(cluster) => self.test_at_owner(&**cluster, tenant, subscriber).await,
            None => self.test_here(tenant, subscriber).await,
        }
    }

    pub(super) async fn test_here(
        &self,
        tenant: &Tenant,
        subscriber: &Subscriber,
    ) -> Result<Attempt> {
        let place =
            subscriber.test_places.clone().try_acquire_owned().map_err(|_| Error::Overloaded)?;
        let draft =
            Draft::of_engine("test", &serde_json::json!({ "subscription_id": subscriber.id }));
        let stored = self
            .store
            .publish(&tenant.info, vec![Routed { draft, recipients: Vec::new() }])
            .await?;
        let id = stored.first().ok_or(Error::NotFound("event"))?.event_id;
        let event = self.store.event(&tenant.info, id).await?.ok_or(Error::NotFound("event"))?;
        let (reply, answer) = oneshot::channel();
        subscriber.tell(Test { event, reply, place });
        let attempt = answer.await.map_err(|_| self.actor_is_away())??;
        self.store.flush().await?;
        Ok(attempt)
    }

    /// Gives a handler subscription its function, in place of any that it had.
    pub fn attach_handler(
        &self,
        subscriber: &Subscriber,
        runtime: Handle,
        function: HandlerFn,
    ) -> Result<()> {
        let mut threads = self.handler_threads.lock();
        if self.is_stopping() {
            return Err(Error::ShutDown);
        }
        let (handler, thread) = Handler::spawn(runtime, function).map_err(|_| Error::Overloaded)?;
        threads.retain(|thread| !thread.is_finished());
        threads.push(thread);
        subscriber.handler.store(Some(Arc::new(handler)));
        subscriber.signal.raise();
        self.cluster.iter().for_each(|cluster| cluster.offer_handler(subscriber.id));
        Ok(())
    }

    fn actor_is_away(&self) -> Error {
        if self.is_stopping() { Error::ShutDown } else { Error::Overloaded }
    }
}
