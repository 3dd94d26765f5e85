//! The three webhook formats: how a request is signed, and how a receiver checks it.

mod key;
mod sign;
#[cfg(test)]
mod tests;
mod verify;

use serde::{Deserialize, Serialize};

pub(crate) use key::{check_secret, generate_secret, public_key};
pub(crate) use sign::Signer;
pub use verify::{VerifyError, verify, verify_at};

/// The shape of a webhook's body, headers and signature.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Format {
    /// The whole envelope, with `x-event-*` headers.
    #[default]
    Envelope,
    /// Svix's signature, with `svix-*` headers.
    Svix,
    /// Standard Webhooks, with `webhook-*` headers.
    Standard,
}

/// The lower-case names of the headers that a format signs with.
#[derive(Debug, Clone, Copy)]
pub(crate) struct HeaderNames {
    pub id: &'static str,
    pub timestamp: &'static str,
    pub signature: &'static str,
}

impl Format {
    pub(crate) const ALL: [Self; 3] = [Self::Envelope, Self::Svix, Self::Standard];

    pub(crate) fn header_names(self) -> HeaderNames {
        let (id, timestamp, signature) = match self {
            Self::Envelope => ("x-event-id", "x-event-timestamp", "x-event-signature"),
            Self::Svix => ("svix-id", "svix-timestamp", "svix-signature"),
            Self::Standard => ("webhook-id", "webhook-timestamp", "webhook-signature"),
        };
        HeaderNames { id, timestamp, signature }
    }

    /// What stands between two signatures in a header.
    fn separator(self) -> u8 {
        if self == Self::Envelope { b',' } else { b' ' }
    }

    /// What a signature begins with.
    fn label(self, algorithm: Algorithm) -> &'static [u8] {
        match (self, algorithm) {
            (Self::Envelope, _) => b"v1=",
            (_, Algorithm::Hmac) => b"v1,",
            (_, Algorithm::Ed25519) => b"v1a,",
        }
    }

    /// The pieces that, end to end, are signed.
    fn content<'a>(self, id: &'a [u8], timestamp: &'a [u8], body: &'a [u8]) -> [&'a [u8]; 5] {
        match self {
            Self::Envelope => [b"", b"", timestamp, b".", body],
            Self::Svix | Self::Standard => [id, b".", timestamp, b".", body],
        }
    }
}

/// How a webhook is signed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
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
