//! A subscription's life: creating, changing, pausing, deleting and restoring it.

use std::sync::Arc;

use super::limits::{self, room_for};
use super::paging::page_of;
use super::secrets::shared_secret;
use super::visit::Visit;
use super::{SubscriptionInfo, SubscriptionOptions, Workspace, validate};
use crate::engine::Subscriber;
use crate::error::{Error, Result};
use crate::model::Permission::{SubscriptionsRead, SubscriptionsWrite};
use crate::model::{
    Attempt, Mode, Page, Paging, Status, Subscription, SubscriptionId, Target, Timestamp,
};
use crate::store::{Document, DocumentId};

impl From<Subscription> for Document {
    fn from(subscription: Subscription) -> Self {
        Self::Subscription(Arc::new(subscription))
    }
}

impl Workspace {
    /// Creates a webhook, pull or stream subscription. Only this answer shows its `signing_secret`.
    ///
    /// ```
    /// # use hookloft::{Bus, Format, SubscriptionOptions};
    /// # hookloft::block_on(async {
    /// let shop = Bus::temporary().await?.workspace("default");
    /// let options = SubscriptionOptions::webhook(["order.*"], "https://hooks.example.com/orders");
    /// let created = shop.subscribe(options.format(Format::Standard)).await?;
    /// assert!(created.signing_secret.is_some());
    /// assert!(shop.subscription(created.subscription_id).await?.signing_secret.is_none());
    /// # hookloft::Result::<()>::Ok(()) }).unwrap();
    /// ```
    pub async fn subscribe(&self, options: SubscriptionOptions) -> Result<SubscriptionInfo> {
        let visit = self.enter_current(&[SubscriptionsWrite]).await?;
        let subscription = validate::create(options.clone(), None, &visit.engine.network)?;
        visit.check_destination(&options).await?;
        let signing_secret = match &subscription.target {
            Target::Webhook(webhook) => shared_secret(webhook),
            _ => None,
        };
        let (id, edit) = (subscription.id, visit.engine.edit(&visit.tenant).await?);
        visit.check_room_for_new()?;
        edit.put(subscription.into()).await?;
        // Nothing that could fail is asked of the store now, for the secret would be lost.
        let info = SubscriptionInfo::new(&*visit.subscriber(id)?, Default::default());
        Ok(SubscriptionInfo { signing_secret, ..info })
    }

    /// One subscription, even if it is deleted.
    pub async fn subscription(&self, id: SubscriptionId) -> Result<SubscriptionInfo> {
        self.enter_current(&[SubscriptionsRead]).await?.describe(id).await
    }

    /// Lists the subscriptions that have this status, or else all that are not deleted, oldest first.
    pub async fn subscriptions(
        &self,
        status: Option<Status>,
        paging: Paging,
    ) -> Result<Page<SubscriptionInfo>> {
        let visit = self.enter_current(&[SubscriptionsRead]).await?;
        let is_wanted = |own: Status| status.map_or(own != Status::Deleted, |status| status == own);
        let pick = |it: &Arc<Subscriber>| {
            (visit.sees(it) && is_wanted(it.config().status())).then(|| it.clone())
        };
        let page = page_of(&visit.tenant.contents().subscribers, 'S', paging, pick)?;
        Ok(Page { data: visit.describe_all(&page.data).await?, next_cursor: page.next_cursor })
    }

    /// Changes what the options set. Patterns and the filter affect new events; the rest, the next attempt.
    pub async fn update_subscription(
        &self,
        id: SubscriptionId,
        changes: SubscriptionOptions,
    ) -> Result<SubscriptionInfo> {
        let visit = self.enter_current(&[SubscriptionsWrite]).await?;
        // Before the edit begins, because the guard may wait for a name to be looked up.
        if visit.live(id)?.config().mode() == Mode::Webhook {
            visit.check_destination(&changes).await?;
        }
        visit.amend(id, |it| validate::change(live(it)?, changes, &visit.engine.network)).await
    }

    /// Stops attempts. Events queue up meanwhile.
    pub async fn pause(&self, id: SubscriptionId) -> Result<SubscriptionInfo> {
        let visit = self.enter_current(&[SubscriptionsWrite]).await?;
        visit.amend(id, |it| Ok(Subscription { paused: true, ..live(it)? })).await
    }

    /// Ends a pause, and closes the circuit.
    pub async fn resume(&self, id: SubscriptionId) -> Result<SubscriptionInfo> {
        let visit = self.enter_current(&[SubscriptionsWrite]).await?;
        let resumed = |old: Subscription| {
            let circuit_resets = old.circuit_resets.wrapping_add(1);
            Ok(Subscription { paused: false, circuit_resets, ..live(old)? })
        };
        visit.amend(id, resumed).await
    }

    /// Stops a subscription from taking and sending events. It can be restored for `dead_retention`.
    pub async fn delete_subscription(&self, id: SubscriptionId) -> Result<()> {
        let visit = self.enter_current(&[SubscriptionsWrite]).await?;
        let deleted = |old: Subscription| {
            Ok(Subscription { deleted_at: old.deleted_at.or(Some(Timestamp::now())), ..old })
        };
        visit.amend(id, deleted).await.map(drop)
    }

    /// Erases a subscription for good, with its pending deliveries and dead letters.
    pub async fn purge_subscription(&self, id: SubscriptionId) -> Result<()> {
        let visit = self.enter_current(&[SubscriptionsWrite]).await?;
        let edit = visit.engine.edit(&visit.tenant).await?;
        visit.subscriber(id)?;
        edit.remove(DocumentId::Subscription(id.0)).await
    }

    /// Brings back a deleted subscription, with its secret, its dead letters and what was waiting.
    pub async fn restore_subscription(&self, id: SubscriptionId) -> Result<SubscriptionInfo> {
        let visit = self.enter_current(&[SubscriptionsWrite]).await?;
        let restored = |old: Subscription| {
            if let Some(deleted_at) = old.deleted_at {
                visit.check_restorable(&old, deleted_at)?;
            }
            Ok(Subscription { deleted_at: None, ..old })
        };
        visit.amend(id, restored).await
    }

    /// Sends one `hookloft.test` event to a webhook or handler, with no retry, and returns the attempt.
    pub async fn send_test(&self, id: SubscriptionId) -> Result<Attempt> {
        let visit = self.enter_current(&[SubscriptionsWrite]).await?;
        let subscriber = visit.live_in(id, &[Mode::Webhook, Mode::Handler])?;
        let mut attempt = visit.engine.test(&visit.tenant, &subscriber).await?;
        visit.censor(&mut attempt);
        Ok(attempt)
    }
}

/// A deleted subscription can only be restored or purged.
fn live(it: Subscription) -> Result<Subscription> {
    if it.deleted_at.is_none() { Ok(it) } else { Err(Error::NotFound("subscription")) }
}

impl Visit<'_> {
    /// Stores what `change` makes of a subscription, with no other edit in between.
    async fn amend(
        &self,
        id: SubscriptionId,
        change: impl FnOnce(Subscription) -> Result<Subscription>,
    ) -> Result<SubscriptionInfo> {
        let edit = self.engine.edit(&self.tenant).await?;
        let old = self.subscriber(id)?.config();
        let new = change(Subscription::clone(&old))?;
        if new != *old {
            edit.put(new.into()).await?;
        }
        self.describe(id).await
    }

    async fn describe(&self, id: SubscriptionId) -> Result<SubscriptionInfo> {
        let mut described = self.describe_all(&[self.subscriber(id)?]).await?;
        described.pop().ok_or(Error::NotFound("subscription"))
    }

    async fn describe_all(&self, subscribers: &[Arc<Subscriber>]) -> Result<Vec<SubscriptionInfo>> {
        let tallies =
            self.engine.store.tallies(subscribers.iter().map(|it| it.id).collect()).await?;
        Ok(subscribers
            .iter()
            .zip(tallies)
            .map(|(it, tally)| SubscriptionInfo::new(it, tally))
            .collect())
    }

    async fn check_destination(&self, options: &SubscriptionOptions) -> Result<()> {
        let Some(url) = options.delivery.url.clone() else { return Ok(()) };
        let network = self.engine.network.clone();
        self.engine
            .detached(async move { network.check_url(url.expose(), "delivery.url").await })
            .await
    }

    pub(super) fn check_room_for_new(&self) -> Result<()> {
        self.check_room()?;
        let contents = self.tenant.contents();
        let deleted = contents.subscribers.len().saturating_sub(contents.live_subscriptions);
        room_for(
            "deleted subscriptions that are not purged",
            deleted,
            limits::DELETED_SUBSCRIPTIONS,
        )
    }

    fn check_room(&self) -> Result<()> {
        let live = self.tenant.contents().live_subscriptions;
        room_for("subscriptions (max_subscriptions)", live, self.engine.settings.max_subscriptions)
    }

    fn check_restorable(&self, subscription: &Subscription, deleted_at: Timestamp) -> Result<()> {
        if deleted_at + self.engine.settings.dead_retention < Timestamp::now() {
            return Err(Error::NotFound("subscription"));
        }
        if let Target::Handler { name, .. } = &subscription.target
            && self.handler_named(name).is_some()
        {
            return Err(Error::AlreadyExists(
                "another subscription now has this handler's name".into(),
            ));
        }
        self.check_room()
    }
}
