//! Pull, ack, nack and test, at whichever node owns the subscription.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::engine::{Engine, Subscriber, Tenant};
use crate::error::{Error, Result};
use crate::model::{Attempt, Failure, Receipt};
use crate::store::{Call, Caller, Cluster, Duty, Reply, Response};
use crate::transport::Verdict;
use crate::transport::lease::{Leased, Pull};

/// How long a call waits for a subscription that is between owners.
const HANDOVER: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(20);
/// A long pull is asked for in parts, so that it follows its subscription from owner to owner.
const PULL_PART: Duration = Duration::from_secs(2);

/// Serves another node's call.
pub(super) async fn serve(engine: Arc<Engine>, caller: Caller) {
    let tenant = engine.catalog.tenant(&caller.workspace.id);
    let found = tenant.and_then(|tenant| Some((tenant.subscriber(caller.subscription)?, tenant)));
    let reply = match found {
        Some((subscriber, tenant)) => engine.serve(Some(&tenant), &subscriber, caller.call).await,
        None => Err(Error::Overloaded),
    };
    let _ = caller.reply.send(reply);
}

fn mismatch() -> Error {
    Error::storage("the subscription's owner answered another question")
}

impl Engine {
    pub(in crate::engine) async fn pull_at_owner(
        &self,
        cluster: &dyn Cluster,
        subscriber: &Subscriber,
        Pull { max, wait, lease }: Pull,
    ) -> Result<Vec<Leased>> {
        let began = Instant::now();
        if wait.is_zero() && cluster.owns(Duty::Subscription(subscriber.id)) {
            // It must see what another node has just accepted.
            cluster.refresh().await?;
        }
        loop {
            let left = wait.saturating_sub(began.elapsed());
            let call = Call::Pull { max, wait: left.min(PULL_PART), lease };
            let Reply::Leased(leases) = self.at_owner(cluster, None, subscriber, call).await?
            else {
                return Err(mismatch());
            };
            if !leases.is_empty() || wait <= began.elapsed() + PAUSE || self.is_stopping() {
                let leased = |(receipt, attempt, event)| Leased { receipt, attempt, event };
                return Ok(leases.into_iter().map(leased).collect());
            }
        }
    }

    pub(in crate::engine) async fn answer_at_owner(
        &self,
        cluster: &dyn Cluster,
        subscriber: &Subscriber,
        receipts: Vec<Receipt>,
        verdict: Verdict,
    ) -> Result<usize> {
        let response = match verdict {
            Verdict::Confirmed { .. } => Response::Ack,
            Verdict::Failed(_) => Response::Nack,
            Verdict::NotSent => Response::Unseen,
        };
        match self.at_owner(cluster, None, subscriber, Call::Answer(receipts, response)).await? {
            Reply::Ended(count) => Ok(count),
            _ => Err(mismatch()),
        }
    }

    pub(in crate::engine) async fn test_at_owner(
        &self,
        cluster: &dyn Cluster,
        tenant: &Tenant,
        subscriber: &Subscriber,
    ) -> Result<Attempt> {
        match self.at_owner(cluster, Some(tenant), subscriber, Call::Test).await? {
            Reply::Tested(attempt) => Ok(attempt),
            _ => Err(mismatch()),
        }
    }

    async fn at_owner(
        &self,
        cluster: &dyn Cluster,
        tenant: Option<&Tenant>,
        subscriber: &Subscriber,
        call: Call,
    ) -> Result<Reply> {
        let began = Instant::now();
        loop {
            let reply = match subscriber.has_actor() {
                true => self.serve(tenant, subscriber, call.clone()).await,
                false => cluster.call(subscriber.id, call.clone()).await,
            };
            if !matches!(reply, Err(Error::Overloaded)) || began.elapsed() > HANDOVER {
                return reply;
            }
            // The caller's executor may have no timer.
            let pause = async {
                tokio::time::sleep(PAUSE).await;
                Ok(())
            };
            self.detached(pause).await?;
        }
    }

    /// Only a test needs `tenant`.
    async fn serve(
        &self,
        tenant: Option<&Tenant>,
        subscriber: &Subscriber,
        call: Call,
    ) -> Result<Reply> {
        // An actor that is handing over still takes answers, and nothing else.
        let is_owner = self.owns(Duty::Subscription(subscriber.id)) && subscriber.has_actor();
        match (call, tenant) {
            (Call::Answer(receipts, response), _) => {
                let verdict = match response {
                    Response::Ack => Verdict::Confirmed { status: None },
                    Response::Nack => Verdict::failed(Failure::Nacked, None),
                    Response::Unseen => Verdict::NotSent,
                };
                self.answer_here(subscriber, receipts, verdict).await.map(Reply::Ended)
            }
            (Call::Pull { max, wait, lease }, _) if is_owner => {
                let leases = self.pull_here(subscriber, Pull { max, wait, lease }).await?;
                let parts = |it: Leased| (it.receipt, it.attempt, it.event);
                Ok(Reply::Leased(leases.into_iter().map(parts).collect()))
            }
            (Call::Test, Some(tenant)) if is_owner => {
                self.test_here(tenant, subscriber).await.map(Reply::Tested)
            }
            _ if self.is_stopping() => Err(Error::ShutDown),
            _ => Err(Error::Overloaded),
        }
    }
}
