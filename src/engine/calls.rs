//! What callers ask of a subscription's actor: pull, ack, nack, test, and taking a handler.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::actor::{Answer, Test, Wait};
use super::{Engine, Subscriber, Tenant};
use crate::error::{Error, Result};
use crate::model::{Attempt, Draft, Receipt};
use crate::store::Routed;
use crate::transport::Verdict;
use crate::transport::handler::{Handler, HandlerFn};
use crate::transport::lease::{Leased, Pull};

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

/// Callers have checked the subscription's mode.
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
