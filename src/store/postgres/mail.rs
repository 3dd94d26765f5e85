//! Calls to a subscription's owner, and their replies, as rows: nodes need only the database.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::Node;
use super::hints::Hint;
use crate::error::{Error, Result};
use crate::model::{Attempt, EventId, Receipt, SubscriptionId};
use crate::policy::Moment;
use crate::store::cipher::Purpose;
use crate::store::{Call, Caller, News, Reply, Response};

/// How long an owner may take to pick a call up. A later one leaves it, since the caller has gone.
const PICK_UP: Duration = Duration::from_secs(3);
/// How often a caller looks whether the owner is still there.
const OWNER_CHECK: Duration = Duration::from_secs(1);

const TO_OWNER: &str = "
    INSERT INTO mail (recipient, sender, sealed)
    SELECT node, $2, $3 FROM shards WHERE number = $1 AND node IS NOT NULL RETURNING recipient";
const TO_NODE: &str = "INSERT INTO mail (recipient, sender, sealed) VALUES ($1, $2, $3)";
const IS_ALIVE: &str = "SELECT FROM nodes WHERE id = $1 AND renewed > now() - interval '4 s'";

#[derive(Serialize, Deserialize)]
enum Letter {
    Call { id: u64, subscription: SubscriptionId, call: Call },
    Reply { id: u64, reply: Written },
}

/// A [`Reply`] or an error. It names events, which the caller reads for itself.
#[derive(Serialize, Deserialize)]
enum Written {
    Leased(Vec<(Receipt, u32, EventId)>),
    Ended(usize),
    Tested { attempt: Attempt, internal: bool },
    NotNow,
    WrongDeliveryMode(String),
    RateLimited { message: String, retry_after: Duration },
    Failed(String),
}

impl From<Result<Reply>> for Written {
    fn from(reply: Result<Reply>) -> Self {
        match reply {
            Ok(Reply::Leased(leases)) => {
                Self::Leased(leases.iter().map(|it| (it.0, it.1, it.2.id())).collect())
            }
            Ok(Reply::Ended(count)) => Self::Ended(count),
            Ok(Reply::Tested(attempt)) => Self::Tested { internal: attempt.internal, attempt },
            Err(Error::Overloaded | Error::ShutDown | Error::NotFound(_)) => Self::NotNow,
            Err(Error::WrongDeliveryMode(message)) => Self::WrongDeliveryMode(message),
            Err(Error::RateLimited { message, retry_after }) => {
                Self::RateLimited { message, retry_after }
            }
            Err(Error::StorageUnavailable(cause)) => Self::Failed(cause),
            Err(error) => Self::Failed(error.to_string()),
        }
    }
}

/// The calls that wait for a reply.
#[derive(Default)]
pub(super) struct Mailbox(Mutex<HashMap<u64, oneshot::Sender<Written>>>);

impl Node {
    pub async fn call(self: &Arc<Self>, subscription: SubscriptionId, call: Call) -> Result<Reply> {
        let (node, (reply, answer)) = (self.clone(), oneshot::channel());
        self.runtime.spawn(async move {
            let written = node.exchange(subscription, call).await;
            let receipts = match &written {
                Ok(Written::Leased(leases)) => leases.iter().map(|lease| lease.0).collect(),
                _ => Vec::new(),
            };
            let result = async { node.read_reply(subscription, written?).await }.await;
            let is_leased = result.is_ok();
            let (confirm, seen) = oneshot::channel();
            drop(reply.send((result, confirm)));
            // Otherwise the leases of a consumer that has left would cost an attempt each.
            if !(receipts.is_empty() || is_leased && seen.await.is_ok()) {
                let _ = node.exchange(subscription, Call::Answer(receipts, Response::Unseen)).await;
            }
        });
        let (result, confirm) = answer.await.map_err(|_| Error::ShutDown)?;
        let _ = confirm.send(());
        result
    }

    async fn exchange(&self, subscription: SubscriptionId, call: Call) -> Result<Written> {
        let (id, (reply, answer)) = (rand::random(), oneshot::channel());
        self.mailbox.0.lock().insert(id, reply);
        let written = self.send_call(id, subscription, call, answer).await;
        self.mailbox.0.lock().remove(&id);
        written
    }

    async fn send_call(
        &self,
        id: u64,
        subscription: SubscriptionId,
        call: Call,
        mut answer: oneshot::Receiver<Written>,
    ) -> Result<Written> {
        let (shard, patience) = (self.catalog.queue(subscription)?.shard, patience(&call));
        let sealed = self.seal(&Letter::Call { id, subscription, call })?;
        let link = &self.links.requests;
        let posted = link.query(TO_OWNER, &[&shard, &self.leases.node(), &sealed]).await?;
        let owner: i32 = posted.first().ok_or(Error::Overloaded)?.get(0);
        let give_up = self.clock.now() + PICK_UP + patience;
        self.ring(owner);
        loop {
            if let Ok(written) = timeout(OWNER_CHECK, &mut answer).await {
                return written.map_err(|_| Error::ShutDown);
            }
            if self.clock.now() > give_up || link.query(IS_ALIVE, &[&owner]).await?.is_empty() {
                return Err(Error::storage("the node that owns the subscription did not answer"));
            }
        }
    }

    async fn read_reply(&self, subscription: SubscriptionId, written: Written) -> Result<Reply> {
        match written {
            Written::Leased(leases) => {
                let workspace = self.catalog.info(self.catalog.queue(subscription)?.workspace)?;
                let events = self.events_by_id(&workspace, leases.iter().map(|it| it.2)).await?;
                let join =
                    |(receipt, attempt, id)| Some((receipt, attempt, events.get(&id)?.clone()));
                Ok(Reply::Leased(leases.into_iter().filter_map(join).collect()))
            }
            Written::Ended(count) => Ok(Reply::Ended(count)),
            Written::Tested { attempt, internal } => {
                Ok(Reply::Tested(Attempt { internal, ..attempt }))
            }
            Written::NotNow => Err(Error::Overloaded),
            Written::WrongDeliveryMode(message) => Err(Error::WrongDeliveryMode(message)),
            Written::RateLimited { message, retry_after } => {
                Err(Error::RateLimited { message, retry_after })
            }
            Written::Failed(cause) => Err(Error::StorageUnavailable(cause)),
        }
    }

    /// Acts on a letter that a poll has fetched. `sent` is by this node's clock, since the
    /// sender's may differ.
    pub fn receive(self: &Arc<Self>, sender: i32, sent: Moment, sealed: &[u8]) {
        let text = self.master.open(Purpose::Mail, sealed).unwrap_or_default();
        match serde_json::from_slice(&text) {
            Ok(Letter::Reply { id, reply }) => {
                if let Some(caller) = self.mailbox.0.lock().remove(&id) {
                    let _ = caller.send(reply);
                }
            }
            Ok(Letter::Call { id, subscription, call }) if self.clock.now() < sent + PICK_UP => {
                let node = self.clone();
                self.runtime.spawn(async move {
                    let reply = node.serve(subscription, call).await.into();
                    let sealed = node.seal(&Letter::Reply { id, reply })?;
                    node.links
                        .requests
                        .query(TO_NODE, &[&sender, &node.leases.node(), &sealed])
                        .await?;
                    node.ring(sender);
                    Result::<()>::Ok(())
                });
            }
            _ => {}
        }
    }

    async fn serve(&self, subscription: SubscriptionId, call: Call) -> Result<Reply> {
        let workspace = self.catalog.info(self.catalog.queue(subscription)?.workspace)?;
        let (reply, answer) = oneshot::channel();
        let _ = self.news.send(News::Called(Caller { workspace, subscription, call, reply }));
        answer.await.map_err(|_| Error::ShutDown)?
    }

    fn seal(&self, letter: &Letter) -> Result<Vec<u8>> {
        self.master.seal(Purpose::Mail, &serde_json::to_vec(letter).map_err(Error::storage)?)
    }

    fn ring(&self, recipient: i32) {
        if recipient == self.leases.node() { self.poller.wake() } else { self.hint(Hint::Poll) }
    }
}

/// How long an owner that is alive may take to serve a call.
fn patience(call: &Call) -> Duration {
    match call {
        Call::Pull { wait, .. } => *wait + Duration::from_secs(2),
        Call::Answer(..) => Duration::from_secs(2),
        // The longest timeout of a webhook, after the longest wait for its rate limit.
        Call::Test => Duration::from_secs(300 + 10),
    }
}
