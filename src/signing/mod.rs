//! The three webhook formats: how a request is signed, and how a receiver checks it.

use serde::{Deserialize, Serialize};

/// The shape of a webhook's body, headers and signature.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    /// The whole envelope, with `x-event-*` headers.
    #[default]
    Envelope,
    /// What Svix sends, with `svix-*` headers.
    Svix,
    /// Standard Webhooks, with `webhook-*` headers.
    Standard,
}

/// How a webhook is signed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Algorithm {
    /// HMAC-SHA256 under a secret that the receiver shares.
    #[default]
    Hmac,
    /// Ed25519; the receiver holds only the public key.
    Ed25519,
}

/// Text that must stay out of logs: `Debug` hides it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    /// The secret's text.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl<T: Into<String>> From<T> for Secret {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Secret(..)")
    }
}
