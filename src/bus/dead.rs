//! Dead letters, and sending single deliveries again.

use futures_util::future::try_join_all;

use super::Workspace;
use super::paging::checked;
use super::visit::Visit;
use crate::error::{Error, Result};
use crate::model::Permission::{DeadRead, DeadReplay, EventsRead};
use crate::model::{DeadLetter, DeliveryId, DeliveryState, EventId, Page, Paging, SubscriptionId};
use crate::store::{Letters, Repair};

/// Repairs that are sent together, so that they share a commit.
pub(super) const REPAIRS_AT_ONCE: usize = 64;

impl Workspace {
    /// Lists the dead letters of one subscription, or of all, newest first.
    pub async fn dead_letters(
        &self,
        of: Option<SubscriptionId>,
        paging: Paging,
    ) -> Result<Page<DeadLetter>> {
        let visit = self.enter_current(&[DeadRead]).await?;
        visit.engine.store.dead(&visit.tenant.info, visit.live_ids(of)?, checked(paging)?).await
    }

    /// Sends an event again to the subscriptions where it died, and returns how many they are.
    pub async fn replay_dead_event(&self, id: EventId) -> Result<u64> {
        self.repair_everywhere(Repair::ReplayDead(Letters::Of(id))).await
    }

    /// Deletes an event's dead letters, and returns how many there were.
    pub async fn discard_dead_event(&self, id: EventId) -> Result<u64> {
        self.repair_everywhere(Repair::DiscardDead(Letters::Of(id))).await
    }

    /// Sends one dead or delivered delivery again. Returns `false` for one that is still pending.
    pub async fn replay_delivery(&self, id: DeliveryId) -> Result<bool> {
        let visit = self.enter_current(&[DeadReplay]).await?;
        let state = visit.delivery(id).await?.state;
        visit.live(id.subscription)?;
        let repair = match state {
            DeliveryState::Pending => return Ok(false),
            DeliveryState::Dead => Repair::ReplayDead(Letters::Of(id.event)),
            DeliveryState::Delivered => {
                visit.require(&[EventsRead]).map(|()| Repair::Resend(vec![id.event]))?
            }
        };
        Ok(visit.repair(id.subscription, repair).await? > 0)
    }

    async fn repair_everywhere(&self, repair: Repair) -> Result<u64> {
        let visit = self.enter_current(&[DeadReplay]).await?;
        let repairs = visit.live_ids(None)?.into_iter().map(|id| (id, repair.clone()));
        match visit.repair_all(repairs.collect(), REPAIRS_AT_ONCE).await? {
            0 => Err(Error::NotFound("dead letter")),
            repaired => Ok(repaired),
        }
    }
}

impl Visit<'_> {
    /// Returns how many deliveries it changed.
    pub(super) async fn repair(&self, id: SubscriptionId, repair: Repair) -> Result<u64> {
        self.engine.store.repair(self.tenant.number(), id, repair).await
    }

    pub(super) async fn repair_all(
        &self,
        repairs: Vec<(SubscriptionId, Repair)>,
        at_once: usize,
    ) -> Result<u64> {
        let mut repaired = 0;
        for group in repairs.chunks(at_once) {
            let group: Vec<_> = group.iter().map(|(id, it)| self.repair(*id, it.clone())).collect();
            repaired += try_join_all(group).await?.iter().sum::<u64>();
        }
        Ok(repaired)
    }
}
