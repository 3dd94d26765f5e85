//! The way in: rate limit, route, store.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant};

use governor::clock::Clock as _;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};

use super::{Engine, Subscriber, Tenant};
use crate::error::{Error, Result};
use crate::filter::Subject;
use crate::model::{Draft, Published, SubscriptionId};
use crate::store::{Publication, Routed};

/// A publish is routed this many times at most, while its workspace's subscriptions keep changing.
const ROUTINGS: usize = 20;
/// Filters may keep a thread this long before its other work gets a turn.
const ROUTING_SLICE: Duration = Duration::from_millis(1);

/// Shares a thread between one workspace's filters and everybody else.
pub(crate) struct Slice(Instant);

impl Slice {
    pub fn begin() -> Self {
        Self(Instant::now())
    }

    pub async fn yield_if_spent(&mut self) {
        if self.0.elapsed() > ROUTING_SLICE {
            tokio::task::yield_now().await;
            *self = Self::begin();
        }
    }
}

/// A workspace's `max_publish_rate`, which allows one second's events at once.
pub(super) fn publish_limiter(per_second: f64) -> Option<DefaultDirectRateLimiter> {
    let period = Duration::try_from_secs_f64(per_second.recip()).ok()?;
    let burst = NonZeroU32::new(per_second as u32).unwrap_or(NonZeroU32::MIN);
    Some(RateLimiter::direct(Quota::with_period(period)?.allow_burst(burst)))
}

impl Engine {
    /// Stores all of the events or none, each for the subscriptions that match it now.
    pub async fn publish(&self, tenant: &Tenant, drafts: Vec<Draft>) -> Result<Vec<Published>> {
        let began = Instant::now();
        tenant.admit(drafts.len())?;
        let published = self.route_and_store(tenant, drafts).await?;
        self.metrics.observe_publish(began.elapsed());
        Ok(published)
    }

    /// Publishes one of the engine's own events, waiting out an outage of the store.
    pub(super) async fn announce(&self, tenant: &Tenant, draft: Draft) {
        loop {
            match self.route_and_store(tenant, vec![draft.clone()]).await {
                Err(error) if error.is_temporary() => {
                    tokio::time::sleep(Duration::from_secs(1)).await
                }
                _ => return,
            }
        }
    }

    /// Routes again if another node changes a subscription meanwhile.
    async fn route_and_store(
        &self,
        tenant: &Tenant,
        mut drafts: Vec<Draft>,
    ) -> Result<Vec<Published>> {
        for _ in 0..ROUTINGS {
            let revision = self.revision();
            let (events, failed_filters) = tenant.route(drafts).await;
            match self.store_as_of(revision, tenant, events).await? {
                Publication::Stored(published) => {
                    failed_filters.iter().for_each(|subscriber| subscriber.count_filter_error());
                    return Ok(published);
                }
                Publication::Stale(events) => {
                    drafts = events.into_iter().map(|it| it.draft).collect()
                }
            }
            self.refresh().await?;
        }
        Err(Error::Overloaded)
    }
}

impl Tenant {
    /// Also returns a subscription for each time that its filter failed.
    pub(super) async fn route(&self, drafts: Vec<Draft>) -> (Vec<Routed>, Vec<Arc<Subscriber>>) {
        let mut failed_filters = Vec::new();
        let (mut events, mut slice) = (Vec::with_capacity(drafts.len()), Slice::begin());
        for draft in drafts {
            if !events.is_empty() {
                slice.yield_if_spent().await;
            }
            let (mut recipients, filtered) = self.candidates(&draft);
            if !filtered.is_empty() {
                let subject = Subject::new(&draft);
                for subscriber in filtered {
                    match subscriber.judge(&subject) {
                        Some(true) => recipients.push(subscriber.id),
                        Some(false) => {}
                        None => failed_filters.push(subscriber),
                    }
                    slice.yield_if_spent().await;
                }
                recipients.sort_unstable();
            }
            events.push(Routed { draft, recipients });
        }
        (events, failed_filters)
    }

    /// Those whose patterns match: the ones with no filter, and the ones with one. No filter runs
    /// under the lock, where the supervisor would have to wait for it.
    fn candidates(&self, draft: &Draft) -> (Vec<SubscriptionId>, Vec<Arc<Subscriber>>) {
        let contents = self.contents();
        let (mut plain, mut filtered) = (contents.router.matches(&draft.event_type), Vec::new());
        plain.retain(|id| match contents.subscribers.get(id) {
            Some(subscriber) if subscriber.has_filter() => {
                filtered.push(subscriber.clone());
                false
            }
            found => found.is_some(),
        });
        (plain, filtered)
    }

    fn admit(&self, events: usize) -> Result<()> {
        let (Some(limiter), Some(events)) = (&self.publish_rate, NonZeroU32::new(events as u32))
        else {
            return Ok(());
        };
        match limiter.check_n(events) {
            Ok(Ok(())) => Ok(()),
            Ok(Err(refusal)) => Err(Error::RateLimited {
                message: "the workspace is publishing faster than max_publish_rate".into(),
                retry_after: refusal.wait_time_from(limiter.clock().now()),
            }),
            Err(most) => Err(Error::RateLimited {
                message: format!(
                    "max_publish_rate allows {} events at once; send smaller batches",
                    most.0
                ),
                retry_after: Duration::from_secs(1),
            }),
        }
    }
}
