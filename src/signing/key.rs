//! Secrets and public keys: making them, and reading them from their text.

use std::ops::RangeInclusive;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use zeroize::Zeroizing;

use super::{Algorithm, Format, Secret};

const HMAC_PREFIX: &str = "whsec_";
const PRIVATE_PREFIX: &str = "whsk_";
pub(super) const PUBLIC_PREFIX: &str = "whpk_";
const SEED_BYTES: usize = 32;
const IMPORTED_KEY_BYTES: RangeInclusive<usize> = 16..=256;

/// Why a secret cannot sign. It never quotes the secret.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum SecretError {
    #[error("a secret for the envelope format is 16 to 256 visible ASCII characters")]
    Text,
    #[error("a secret for this format is whsec_ and 16 to 256 bytes in standard base64")]
    Encoded,
    #[error(
        "an ed25519 secret is whsk_ and, in standard base64, a 32-byte seed alone or followed by \
         its public key"
    )]
    KeyPair,
    #[error("a whsk_ or whpk_ key is for ed25519 signatures, in the svix or standard format")]
    NotForHmac,
    #[error("ed25519 signatures need the svix or standard format")]
    NeedsOtherFormat,
    #[error("there is no signing secret")]
    Absent,
}

/// An HMAC-SHA256 key whose schedule is already computed.
pub(super) struct HmacKey(Hmac<Sha256>);

impl HmacKey {
    /// Reads a secret whose key has a length within `bytes`.
    pub fn parse(
        text: &str,
        format: Format,
        bytes: RangeInclusive<usize>,
    ) -> Result<Self, SecretError> {
        if text.starts_with(PRIVATE_PREFIX) || text.starts_with(PUBLIC_PREFIX) {
            return Err(SecretError::NotForHmac);
        }
        let (key, error) = match format {
            Format::Envelope => (Some(Zeroizing::new(text.into())), SecretError::Text),
            Format::Svix | Format::Standard => (decode(text, HMAC_PREFIX), SecretError::Encoded),
        };
        let key = key.filter(|key| bytes.contains(&key.len())).ok_or(error)?;
        Hmac::new_from_slice(&key).map(Self).map_err(|_| error)
    }

    pub fn tag(&self, content: &[&[u8]]) -> [u8; 32] {
        let mut mac = self.0.clone();
        content.iter().for_each(|piece| mac.update(piece));
        mac.finalize().into_bytes().into()
    }
}

/// A secret that is ready to sign.
pub(super) enum Key {
    Hmac(HmacKey),
    Ed25519(Ed25519KeyPair),
}

impl Key {
    pub fn parse(
        secret: &Secret,
        format: Format,
        algorithm: Algorithm,
    ) -> Result<Self, SecretError> {
        let text = secret.expose();
        match (algorithm, format) {
            (Algorithm::Ed25519, Format::Envelope) => Err(SecretError::NeedsOtherFormat),
            (Algorithm::Ed25519, _) => {
                key_pair(text).map(Self::Ed25519).ok_or(SecretError::KeyPair)
            }
            // A pasted space or line break would sign with a key that the receiver does not have.
            (Algorithm::Hmac, Format::Envelope) if !text.bytes().all(|b| b.is_ascii_graphic()) => {
                Err(SecretError::Text)
            }
            (Algorithm::Hmac, _) => {
                HmacKey::parse(text, format, IMPORTED_KEY_BYTES).map(Self::Hmac)
            }
        }
    }
}

pub(super) fn decode(text: &str, prefix: &str) -> Option<Zeroizing<Vec<u8>>> {
    BASE64_STANDARD.decode(text.strip_prefix(prefix)?).ok().map(Zeroizing::new)
}

fn encode(prefix: &str, bytes: &[u8]) -> String {
    let mut text = prefix.to_owned();
    BASE64_STANDARD.encode_string(bytes, &mut text);
    text
}

fn key_pair(text: &str) -> Option<Ed25519KeyPair> {
    match decode(text, PRIVATE_PREFIX)?.split_at_checked(SEED_BYTES)? {
        (seed, []) => Ed25519KeyPair::from_seed_unchecked(seed).ok(),
        (seed, public) if public.len() == SEED_BYTES => {
            Ed25519KeyPair::from_seed_and_public_key(seed, public).ok()
        }
        _ => None,
    }
}

/// A new secret of 32 random bytes, which suits every format that has the algorithm.
pub(crate) fn generate_secret(algorithm: Algorithm) -> Secret {
    let prefix = match algorithm {
        Algorithm::Hmac => HMAC_PREFIX,
        Algorithm::Ed25519 => PRIVATE_PREFIX,
    };
    encode(prefix, &*Zeroizing::new(rand::random::<[u8; SEED_BYTES]>())).into()
}

/// Checks that an imported secret can sign in this format.
pub(crate) fn check_secret(
    secret: &Secret,
    format: Format,
    algorithm: Algorithm,
) -> Result<(), SecretError> {
    Key::parse(secret, format, algorithm).map(drop)
}

/// The `whpk_…` key of an Ed25519 secret; `None` for any other secret.
pub(crate) fn public_key(secret: &Secret) -> Option<String> {
    key_pair(secret.expose()).map(|pair| encode(PUBLIC_PREFIX, pair.public_key().as_ref()))
}
