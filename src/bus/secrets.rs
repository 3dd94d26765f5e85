//! A webhook's signing secrets: importing, generating and rotating them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Workspace;
use super::limits::{self, room_for, within};
use super::visit::wrong_mode;
use crate::error::{Error, Result};
use crate::model::{
    Permission, SigningKey, Subscription, SubscriptionId, Target, Timestamp, Webhook,
};
use crate::signing::{Algorithm, Format, Secret, check_secret, generate_secret, public_key};

const DEFAULT_GRACE: Duration = Duration::from_hours(24);

/// A subscription's new secret.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Rotation {
    /// The subscription.
    pub subscription_id: SubscriptionId,
    /// The new HMAC secret, which is never shown again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signing_secret: Option<Secret>,
    /// The new Ed25519 public key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub public_key: Option<String>,
    /// When the secret that it replaces stops signing.
    pub previous_valid_until: Timestamp,
}

fn unexpired(webhook: &Webhook) -> impl Iterator<Item = SigningKey> {
    let now = Timestamp::now();
    webhook.keys.iter().filter(move |key| key.valid_until.is_none_or(|until| until > now)).cloned()
}

/// The newest secret, if it is one that the receiver shares.
pub(super) fn shared_secret(webhook: &Webhook) -> Option<Secret> {
    let newest = webhook.keys.first().filter(|_| webhook.algorithm == Algorithm::Hmac);
    newest.map(|key| key.secret.clone())
}

/// What a webhook signs with once it has this format and algorithm, and perhaps an imported secret.
pub(super) fn signing_keys(
    webhook: &Webhook,
    format: Format,
    algorithm: Algorithm,
    imported: Option<Secret>,
) -> Result<Vec<SigningKey>> {
    if (algorithm, format) == (Algorithm::Ed25519, Format::Envelope) {
        return Err(Error::invalid(
            "delivery.signature",
            "ed25519 needs the svix or standard format",
        ));
    }
    let alone = |secret| vec![SigningKey { secret, valid_until: None }];
    let (keys, at_fault) = match imported {
        Some(secret) => (alone(secret), "delivery.secret"),
        None if !webhook.keys.is_empty() && algorithm == webhook.algorithm => {
            (unexpired(webhook).collect(), "delivery.format")
        }
        // Only creating and rotating show a secret, so nobody could learn one that was made here.
        None if !webhook.keys.is_empty() && algorithm == Algorithm::Hmac => {
            return Err(Error::invalid(
                "delivery.secret",
                "is required to change the signature to hmac",
            ));
        }
        None => return Ok(alone(generate_secret(algorithm))),
    };
    for key in &keys {
        check_secret(&key.secret, format, algorithm)
            .map_err(|error| Error::invalid(at_fault, error))?;
    }
    Ok(keys)
}

impl Workspace {
    /// Gives a webhook a new secret. The one that it had signs too for `grace`, by default a day.
    ///
    /// Secrets from earlier rotations keep their own ends, but a grace of zero ends them all.
    pub async fn rotate_secret(
        &self,
        id: SubscriptionId,
        grace: Option<Duration>,
    ) -> Result<Rotation> {
        let visit = self.enter_current(&[Permission::SubscriptionsWrite]).await?;
        let edit = visit.engine.edit(&visit.tenant).await?;
        let mut subscription = Subscription::clone(&visit.live(id)?.config());
        let Target::Webhook(webhook) = &mut subscription.target else {
            return Err(wrong_mode(subscription.mode()));
        };
        let grace = grace.unwrap_or(DEFAULT_GRACE);
        within("grace_seconds", grace.as_secs(), limits::GRACE_SECONDS)?;
        let previous_valid_until = Timestamp::now() + grace;
        let mut keys: Vec<_> = unexpired(webhook).filter(|_| !grace.is_zero()).collect();
        room_for("unexpired signing secrets", keys.len(), limits::SIGNING_SECRETS)?;
        for key in &mut keys {
            key.valid_until.get_or_insert(previous_valid_until);
        }
        let secret = generate_secret(webhook.algorithm);
        let public_key = public_key(&secret);
        keys.insert(0, SigningKey { secret, valid_until: None });
        webhook.keys = keys;
        let signing_secret = shared_secret(webhook);
        edit.put(subscription.into()).await?;
        Ok(Rotation { subscription_id: id, signing_secret, public_key, previous_valid_until })
    }
}
