//! Checking a request, as its receiver does.

use std::time::SystemTime;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::signature::{ED25519, ED25519_PUBLIC_KEY_LEN, UnparsedPublicKey};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::key::{HmacKey, PUBLIC_PREFIX, decode};
use super::{Algorithm, Format, Signer};

const TOLERANCE_SECONDS: u64 = 300;
/// Bounds the work that a forged request can cause: each Ed25519 signature hashes the body again.
const MAX_HEADER_BYTES: usize = 8192;

/// Why a request is not a genuine, recent webhook. It never quotes a key or a header's value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum VerifyError {
    /// The key that was passed in is at fault, not the request.
    #[error(
        "the key does not suit the format: envelope takes the signing secret, and svix and \
         standard take whsec_ or whpk_ followed by base64"
    )]
    InvalidKey,
    /// The request lacks this header.
    #[error("the {0} header is missing")]
    MissingHeader(&'static str),
    /// This header is over 8 KiB, is not a number of seconds, or has no signature of the key's kind.
    #[error("the {0} header is malformed, or is for another kind of key")]
    MalformedHeader(&'static str),
    /// No signature matches: the key is another, or the request was changed.
    #[error("no signature matches: the key is wrong, or the body, id or timestamp was changed")]
    Mismatch,
    /// The signature is right, but was made more than 300 s ago.
    #[error("the signature is right, but {seconds} s old; the limit is 300 s")]
    TooOld {
        /// The timestamp's age.
        seconds: u64,
    },
    /// The signature is right, but its timestamp is more than 300 s ahead of the clock.
    #[error("the signature is right, but dated {seconds} s ahead; the limit is 300 s")]
    TooNew {
        /// How far ahead the timestamp is.
        seconds: u64,
    },
}

/// Checks that a webhook was signed with `key` within 300 seconds of now.
///
/// `key` is the subscription's signing secret, or its `whpk_…` public key. `header` is given a
/// lower-case name and returns that header's value as text or bytes: with most HTTP libraries it is
/// `|name| request.headers().get(name)`. `body` must be the bytes as they arrived.
///
/// Any one matching signature is enough, and the comparison takes constant time.
///
/// ```
/// use std::collections::HashMap;
/// use hookloft::{Format, VerifyError};
///
/// fn status_for(headers: &HashMap<String, String>, body: &[u8]) -> u16 {
///     match hookloft::verify(Format::Envelope, "example-key-0001", |name| headers.get(name), body) {
///         Ok(()) => 204,
///         Err(VerifyError::InvalidKey) => 500,
///         Err(_) => 401,
///     }
/// }
///
/// assert_eq!(status_for(&HashMap::new(), b"{}"), 401);
/// ```
pub fn verify<V: AsRef<[u8]>>(
    format: Format,
    key: &str,
    header: impl FnMut(&'static str) -> Option<V>,
    body: &[u8],
) -> Result<(), VerifyError> {
    verify_at(format, key, header, body, SystemTime::now())
}

/// Does what [`verify`] does, as if the clock read `now`: for tests and captured requests.
///
/// ```
/// use std::collections::HashMap;
/// use std::time::{Duration, UNIX_EPOCH};
/// use hookloft::{Format, VerifyError};
///
/// let headers = HashMap::from([
///     ("x-event-timestamp", "1791201600"),
///     ("x-event-signature", "v1=05080ab29a6abfb44033966c7837c2a1889fbf1a909f9cbd12b9dd5d12bb2bf5"),
/// ]);
/// let check_at = |seconds| {
///     let now = UNIX_EPOCH + Duration::from_secs(seconds);
///     let body = br#"{"hello":"world"}"#;
///     hookloft::verify_at(Format::Envelope, "example-key-0001", |name| headers.get(name), body, now)
/// };
///
/// assert_eq!(check_at(1791201600), Ok(()));
/// assert_eq!(check_at(1791202200), Err(VerifyError::TooOld { seconds: 600 }));
/// ```
pub fn verify_at<V: AsRef<[u8]>>(
    format: Format,
    key: &str,
    mut header: impl FnMut(&'static str) -> Option<V>,
    body: &[u8],
    now: SystemTime,
) -> Result<(), VerifyError> {
    let key = VerifyingKey::parse(key, format).ok_or(VerifyError::InvalidKey)?;
    let names = format.header_names();
    let mut required = |name| match header(name) {
        Some(value) if value.as_ref().len() <= MAX_HEADER_BYTES => Ok(value),
        Some(_) => Err(VerifyError::MalformedHeader(name)),
        None => Err(VerifyError::MissingHeader(name)),
    };
    let id = (format != Format::Envelope).then(|| required(names.id)).transpose()?;
    let (timestamp, signatures) = (required(names.timestamp)?, required(names.signature)?);

    let timestamp = timestamp.as_ref().trim_ascii();
    let signed_at =
        parse_seconds(timestamp).ok_or(VerifyError::MalformedHeader(names.timestamp))?;
    let signatures = parse_signatures(signatures.as_ref(), format, key.algorithm());
    if signatures.is_empty() {
        return Err(VerifyError::MalformedHeader(names.signature));
    }
    let id = id.as_ref().map_or(&[][..], |id| id.as_ref().trim_ascii());
    if !key.made_any(&signatures, &format.content(id, timestamp, body)) {
        return Err(VerifyError::Mismatch);
    }

    let now = Signer::timestamp(now);
    match now.abs_diff(signed_at) {
        ..=TOLERANCE_SECONDS => Ok(()),
        seconds if signed_at < now => Err(VerifyError::TooOld { seconds }),
        seconds => Err(VerifyError::TooNew { seconds }),
    }
}

enum VerifyingKey {
    Hmac(HmacKey),
    Ed25519(UnparsedPublicKey<[u8; ED25519_PUBLIC_KEY_LEN]>),
}

impl VerifyingKey {
    fn parse(text: &str, format: Format) -> Option<Self> {
        match decode(text, PUBLIC_PREFIX).filter(|_| format != Format::Envelope) {
            Some(key) => {
                Some(Self::Ed25519(UnparsedPublicKey::new(&ED25519, key[..].try_into().ok()?)))
            }
            // An empty key, as from a variable that is not set, is one that anybody can sign with.
            None => HmacKey::parse(text, format, 1..=usize::MAX).ok().map(Self::Hmac),
        }
    }

    fn algorithm(&self) -> Algorithm {
        match self {
            Self::Hmac(_) => Algorithm::Hmac,
            Self::Ed25519(_) => Algorithm::Ed25519,
        }
    }

    fn made_any(&self, signatures: &[Vec<u8>], content: &[&[u8]]) -> bool {
        match self {
            Self::Hmac(key) => {
                let tag = key.tag(content);
                signatures.iter().any(|signature| verify_slices_are_equal(signature, &tag).is_ok())
            }
            Self::Ed25519(key) => {
                let content = content.concat();
                let mut whole = signatures.iter().filter(|signature| signature.len() == 64);
                whole.any(|signature| key.verify(&content, signature).is_ok())
            }
        }
    }
}

fn parse_seconds(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok().filter(|text| !text.starts_with('+'))?.parse().ok()
}

/// The signatures of this algorithm. Other entries are skipped, so that new kinds can be added.
fn parse_signatures(header: &[u8], format: Format, algorithm: Algorithm) -> Vec<Vec<u8>> {
    header
        .split(|byte| *byte == format.separator())
        .filter_map(|entry| entry.trim_ascii().strip_prefix(format.label(algorithm)))
        .filter_map(|text| match format {
            Format::Envelope => hex::decode(text).ok(),
            Format::Svix | Format::Standard => BASE64_STANDARD.decode(text).ok(),
        })
        .collect()
}
