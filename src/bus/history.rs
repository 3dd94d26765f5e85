//! What was published, what was tried, and what is waiting.

use super::Workspace;
use super::paging::{check_period, checked};
use super::visit::Visit;
use crate::error::{Error, Result};
use crate::model::Permission::EventsRead;
use crate::model::{
    Attempt, DeliveryId, DeliveryStatus, Event, EventId, Page, Paging, Pattern, Period,
    SubscriptionId,
};
use crate::store::{AttemptsOf, Direction, Search};

impl Workspace {
    /// Lists the events of a period, newest first; with a pattern, only those that match it.
    pub async fn events(
        &self,
        pattern: Option<Pattern>,
        period: Period,
        paging: Paging,
    ) -> Result<Page<Event>> {
        let visit = self.enter_current(&[EventsRead]).await?;
        check_period(period)?;
        let search = Search {
            types: pattern.into_iter().collect(),
            period,
            direction: Direction::NewestFirst,
        };
        visit.engine.store.events(&visit.tenant.info, search, checked(paging)?).await
    }

    /// One event of the history.
    pub async fn event(&self, id: EventId) -> Result<Event> {
        let visit = self.enter_current(&[EventsRead]).await?;
        visit.engine.store.event(&visit.tenant.info, id).await?.ok_or(Error::NotFound("event"))
    }

    /// Lists an event's attempts, to any subscription, newest first.
    pub async fn event_attempts(&self, id: EventId, paging: Paging) -> Result<Page<Attempt>> {
        self.event(id).await?;
        self.enter_current(&[EventsRead]).await?.attempts(AttemptsOf::Event(id), paging).await
    }

    /// Lists a subscription's attempts, newest first.
    pub async fn attempts(&self, id: SubscriptionId, paging: Paging) -> Result<Page<Attempt>> {
        self.enter_history_of(id).await?.attempts(AttemptsOf::Subscription(id), paging).await
    }

    /// Lists a subscription's failed attempts, newest first.
    pub async fn failed_attempts(
        &self,
        id: SubscriptionId,
        paging: Paging,
    ) -> Result<Page<Attempt>> {
        self.enter_history_of(id).await?.attempts(AttemptsOf::FailuresOf(id), paging).await
    }

    /// Lists a subscription's waiting deliveries, next first.
    pub async fn pending(
        &self,
        id: SubscriptionId,
        paging: Paging,
    ) -> Result<Page<DeliveryStatus>> {
        self.enter_history_of(id).await?.engine.store.pending(id, checked(paging)?).await
    }

    /// Where one delivery stands.
    pub async fn delivery(&self, id: DeliveryId) -> Result<DeliveryStatus> {
        self.enter_current(&[EventsRead]).await?.delivery(id).await
    }

    async fn enter_history_of(&self, id: SubscriptionId) -> Result<Visit<'_>> {
        let visit = self.enter_current(&[EventsRead]).await?;
        visit.subscriber(id).map(|_| visit)
    }
}

impl Visit<'_> {
    async fn attempts(&self, of: AttemptsOf, paging: Paging) -> Result<Page<Attempt>> {
        let mut page =
            self.engine.store.attempts(self.tenant.number(), of, checked(paging)?).await?;
        page.data.iter_mut().for_each(|attempt| self.censor(attempt));
        Ok(page)
    }

    pub(super) async fn delivery(&self, id: DeliveryId) -> Result<DeliveryStatus> {
        self.subscriber(id.subscription).map_err(|_| Error::NotFound("delivery"))?;
        self.engine
            .store
            .delivery(self.tenant.number(), id)
            .await?
            .ok_or(Error::NotFound("delivery"))
    }

    /// Keeps a tenant from reading the operator's private network through a subscription.
    pub(super) fn censor(&self, attempt: &mut Attempt) {
        if attempt.internal && self.key.is_some() {
            attempt.response = None;
        }
    }
}
