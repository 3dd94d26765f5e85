//! Consuming by lease: pulls, streams, and the answers to them.

use std::time::{Duration, Instant};

use serde::Deserialize;

use super::Workspace;
use super::limits::{self, counted, within};
use super::options::millis;
use crate::error::{Error, Result};
use crate::model::Permission::EventsConsume;
use crate::model::{Failure, Mode, Receipt, SubscriptionId};
use crate::transport::Verdict;
use crate::transport::lease::{Leased, Pull};

/// A consumer waits this long at a time, and is then checked again for its right to wait.
const WAIT_SLICE: Duration = Duration::from_millis(500);

/// How much to pull, and how long to wait and to keep it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct PullOptions {
    /// The most events to take. Default: 100.
    pub max: usize,
    /// How long to wait for the first. Default: 0.
    pub wait_ms: u64,
    /// How long there is to answer for each. Default: 30 seconds.
    pub lease_ms: u64,
}

impl Default for PullOptions {
    fn default() -> Self {
        Self { max: 100, wait_ms: 0, lease_ms: 30_000 }
    }
}

impl PullOptions {
    fn checked(self) -> Result<Pull> {
        Ok(Pull {
            max: within("max", self.max, limits::PULL_EVENTS)?,
            wait: Duration::from_millis(within("wait_ms", self.wait_ms, limits::WAIT_MS)?),
            lease: Duration::from_millis(within("lease_ms", self.lease_ms, limits::LEASE_MS)?),
        })
    }
}

/// One consumer of a stream subscription. It leases events only while it is being read.
#[derive(Debug)]
pub struct EventStream {
    workspace: Workspace,
    subscription: SubscriptionId,
    pull: Pull,
}

impl EventStream {
    /// The next events, or none after half a second without any.
    ///
    /// It fails once the key is revoked, the subscription is deleted or the bus is stopping.
    pub async fn next_batch(&mut self) -> Result<Vec<Leased>> {
        self.workspace.lease(self.subscription, self.pull).await
    }
}

impl Workspace {
    /// Leases events of a pull subscription. Each comes back unless it is acknowledged in time.
    ///
    /// ```
    /// # use hookloft::{Bus, PullOptions, SubscriptionOptions};
    /// # hookloft::block_on(async {
    /// let shop = Bus::temporary().await?.workspace("default");
    /// let id = shop.subscribe(SubscriptionOptions::pull(["order.*"])).await?.subscription_id;
    /// shop.publish("order.paid", 7).await?;
    /// let items = shop.pull(id, PullOptions { wait_ms: 30_000, ..Default::default() }).await?;
    /// assert_eq!(items[0].event.data::<u32>()?, 7);
    /// assert_eq!(shop.ack(id, vec![items[0].receipt]).await?, 1);
    /// # hookloft::Result::<()>::Ok(()) }).unwrap();
    /// ```
    pub async fn pull(&self, id: SubscriptionId, options: PullOptions) -> Result<Vec<Leased>> {
        self.caller
            .bus
            .on_a_miss_refresh(|| self.enter(&[EventsConsume])?.live_in(id, &[Mode::Pull]))
            .await?;
        let (pull, began) = (options.checked()?, Instant::now());
        loop {
            let left = pull.wait.saturating_sub(began.elapsed());
            let items = self.lease(id, Pull { wait: left.min(WAIT_SLICE), ..pull }).await?;
            if !items.is_empty() || left <= WAIT_SLICE {
                return Ok(items);
            }
        }
    }

    /// Starts consuming a stream subscription, which has at most `max_in_flight` events unanswered.
    ///
    /// `lease` is how long there is to answer for each, by default 30 seconds.
    pub fn stream(&self, id: SubscriptionId, lease: Option<Duration>) -> Result<EventStream> {
        self.enter(&[EventsConsume])?.live_in(id, &[Mode::Stream])?;
        let default = PullOptions::default();
        let lease_ms = lease.map_or(default.lease_ms, millis);
        let pull = PullOptions { wait_ms: millis(WAIT_SLICE), lease_ms, ..default }.checked()?;
        Ok(EventStream { workspace: self.clone(), subscription: id, pull })
    }

    /// Confirms leased events, and returns how many. A stale, repeated or foreign receipt does nothing.
    pub async fn ack(&self, id: SubscriptionId, receipts: Vec<Receipt>) -> Result<usize> {
        self.answer(id, receipts, Verdict::Confirmed { status: None }).await
    }

    /// Gives back leased events as failed attempts, and returns how many.
    pub async fn nack(&self, id: SubscriptionId, receipts: Vec<Receipt>) -> Result<usize> {
        self.answer(id, receipts, Verdict::failed(Failure::Nacked, None)).await
    }

    async fn answer(
        &self,
        id: SubscriptionId,
        receipts: Vec<Receipt>,
        verdict: Verdict,
    ) -> Result<usize> {
        let find = || self.enter(&[EventsConsume])?.live_in(id, &[Mode::Pull, Mode::Stream]);
        let subscriber = self.caller.bus.on_a_miss_refresh(find).await?;
        counted("receipts", receipts.len(), limits::RECEIPTS, "receipts")?;
        self.caller.bus.engine()?.answer(&subscriber, receipts, verdict).await
    }

    async fn lease(&self, id: SubscriptionId, pull: Pull) -> Result<Vec<Leased>> {
        let visit = self.enter(&[EventsConsume])?;
        if visit.engine.is_stopping() {
            return Err(Error::ShutDown);
        }
        let subscriber = visit.live(id)?;
        let items = visit.engine.pull(&subscriber, pull).await;
        // A key that was revoked during the wait must not see what came after.
        let Err(refusal) = self.enter(&[EventsConsume]).and_then(|visit| visit.live(id)) else {
            return items;
        };
        let unseen: Vec<_> = items.iter().flatten().map(|item| item.receipt).collect();
        if !unseen.is_empty() {
            // If this fails, they come back when their leases end.
            let _ = visit.engine.answer(&subscriber, unseen, Verdict::NotSent).await;
        }
        Err(refusal)
    }
}
