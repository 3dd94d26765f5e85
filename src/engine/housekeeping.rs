//! Ends what has outlived its time: pending deliveries, dead letters, deleted subscriptions, keys.

use std::sync::Arc;
use std::time::Duration;

use super::actor::{Expire, Expired};
use super::{Engine, Subscriber, Tenant};
use crate::error::Result;
use crate::model::{Paging, Period, Timestamp};
use crate::store::{DocumentId, Duty, Letters, Repair};

const DISCARD_AT_ONCE: usize = 1000;
const EXPIRE_AT_ONCE: usize = 256;

pub(super) async fn run(engine: Arc<Engine>) {
    let shortest = engine.settings.pending_ttl.min(engine.settings.dead_retention);
    let interval = (shortest / 10).clamp(Duration::from_millis(250), Duration::from_secs(60));
    loop {
        tokio::time::sleep(interval).await;
        for tenant in engine.catalog.all_tenants() {
            // The store reports its own outages, and the next round tries again.
            if let Err(error) = tidy(&engine, &tenant).await {
                tracing::debug!(%error, "housekeeping was put off");
            }
        }
    }
}

async fn tidy(engine: &Arc<Engine>, tenant: &Tenant) -> Result<()> {
    let now = Timestamp::from_unix_ms(engine.clock.cautious_unix_ms());
    let kept_from = now - engine.settings.dead_retention;
    let mut subscribers = tenant.subscribers();
    subscribers.retain(|subscriber| engine.owns(Duty::Subscription(subscriber.id)));
    let tallies = engine.store.tallies(subscribers.iter().map(|it| it.id).collect()).await?;
    for (subscriber, tally) in subscribers.iter().zip(tallies) {
        if Duration::from_millis(tally.oldest_pending_ms) >= engine.settings.pending_ttl {
            subscriber.tell(Expire);
        }
        if subscriber.config().ordered && tally.pending > 1 {
            expire_parked(engine, subscriber).await?;
        }
        if tally.dead > 0 {
            let old =
                Letters::DiedIn(Period { since: None, until: Some(kept_from) }, DISCARD_AT_ONCE);
            while engine
                .store
                .repair(tenant.number(), subscriber.id, Repair::DiscardDead(old))
                .await?
                > 0
            {}
        }
        let is_past_restoring = || subscriber.config().deleted_at.is_some_and(|at| at < kept_from);
        if is_past_restoring() {
            let edit = engine.edit(tenant).await?;
            if is_past_restoring() {
                edit.remove(DocumentId::Subscription(subscriber.id.0)).await?;
            }
        }
    }
    if !engine.owns(Duty::Workspace(tenant.number())) {
        return Ok(());
    }
    let keys: Vec<_> = tenant.contents().keys.values().cloned().collect();
    for key in keys.iter().filter(|key| key.expires_at.is_some_and(|at| at < now)) {
        engine.edit(tenant).await?.remove(DocumentId::Key(key.id.0)).await?;
    }
    Ok(())
}

async fn expire_parked(engine: &Engine, subscriber: &Subscriber) -> Result<()> {
    let due_by = engine.clock.now().before(engine.settings.pending_ttl);
    let mut cursor = None;
    loop {
        let paging = Paging { limit: EXPIRE_AT_ONCE, cursor };
        let page = engine.store.expire_parked(subscriber.id, due_by, paging).await?;
        if !page.data.is_empty() {
            subscriber.tell(Expired(page.data));
        }
        cursor = page.next_cursor;
        if cursor.is_none() {
            return Ok(());
        }
    }
}
