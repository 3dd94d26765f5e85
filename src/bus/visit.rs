//! What a call may reach once it is inside a workspace.

use std::sync::Arc;

use crate::engine::{Engine, Subscriber, Tenant};
use crate::error::{Error, Result};
use crate::model::{Key, Mode, Permission, SubscriptionId};

/// A call that has been let into a workspace.
pub(super) struct Visit<'a> {
    pub engine: &'a Arc<Engine>,
    pub tenant: Arc<Tenant>,
    /// `None` for the admin.
    pub key: Option<Arc<Key>>,
    pub only: Option<Mode>,
}

impl Visit<'_> {
    pub fn require(&self, needed: &[Permission]) -> Result<()> {
        let Some(key) = &self.key else { return Ok(()) };
        match needed.iter().find(|permission| !key.permissions.contains(permission)) {
            Some(missing) => {
                Err(Error::Forbidden(format!("the key lacks the permission {missing}")))
            }
            None => Ok(()),
        }
    }

    pub fn sees(&self, subscriber: &Subscriber) -> bool {
        self.only.is_none_or(|mode| subscriber.config().mode() == mode)
    }

    /// A subscription, deleted or not.
    pub fn subscriber(&self, id: SubscriptionId) -> Result<Arc<Subscriber>> {
        self.tenant.subscriber(id).filter(|it| self.sees(it)).ok_or(Error::NotFound("subscription"))
    }

    /// A subscription that is not deleted.
    pub fn live(&self, id: SubscriptionId) -> Result<Arc<Subscriber>> {
        Some(self.subscriber(id)?).filter(|it| is_live(it)).ok_or(Error::NotFound("subscription"))
    }

    /// A subscription that is not deleted, for a call that fits only these modes.
    pub fn live_in(&self, id: SubscriptionId, modes: &[Mode]) -> Result<Arc<Subscriber>> {
        let subscriber = self.live(id)?;
        match subscriber.config().mode() {
            mode if modes.contains(&mode) => Ok(subscriber),
            mode => Err(wrong_mode(mode)),
        }
    }

    /// The one subscription that is named, or else all that are not deleted.
    pub fn live_ids(&self, one: Option<SubscriptionId>) -> Result<Vec<SubscriptionId>> {
        if let Some(id) = one {
            return Ok(vec![self.live(id)?.id]);
        }
        let all = self.tenant.subscribers().into_iter();
        Ok(all.filter(|it| is_live(it) && self.sees(it)).map(|it| it.id).collect())
    }
}

pub(super) fn is_live(subscriber: &Subscriber) -> bool {
    subscriber.config().deleted_at.is_none()
}

pub(super) fn wrong_mode(mode: Mode) -> Error {
    Error::WrongDeliveryMode(format!(
        "this does not fit a subscription whose delivery.mode is {mode}"
    ))
}
