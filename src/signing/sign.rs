//! Signing a request.

use std::time::{SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};

use super::key::{Key, SecretError};
use super::{Algorithm, Format, Secret};

/// Room for the longest signature: 64 bytes in base64.
const ENCODED_BYTES: usize = 88;

/// Signs requests in one format, with keys that are set up once.
pub(crate) struct Signer {
    pub(super) format: Format,
    algorithm: Algorithm,
    keys: Vec<(Key, Option<SystemTime>)>,
}

impl Signer {
    /// Takes the secrets newest first, each with the time at which it stops signing.
    ///
    /// The newest must be usable. A replaced one that does not suit the format is left out.
    pub fn new<'a>(
        format: Format,
        algorithm: Algorithm,
        secrets: impl IntoIterator<Item = (&'a Secret, Option<SystemTime>)>,
    ) -> Result<Self, SecretError> {
        let mut parsed = secrets
            .into_iter()
            .map(|(secret, until)| Key::parse(secret, format, algorithm).map(|key| (key, until)));
        let mut keys = vec![parsed.next().ok_or(SecretError::Absent)??];
        keys.extend(parsed.flatten());
        Ok(Self { format, algorithm, keys })
    }

    /// The number in the timestamp header of a request sent at `now`.
    pub fn timestamp(now: SystemTime) -> u64 {
        now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
    }

    /// Appends the signature header's value: one signature for each key that is valid at `now`.
    pub fn write_signatures(
        &self,
        id: &[u8],
        timestamp: &[u8],
        body: &[u8],
        now: SystemTime,
        out: &mut Vec<u8>,
    ) -> Result<(), SecretError> {
        let content = self.format.content(id, timestamp, body);
        let start = out.len();
        for (key, _) in self.keys.iter().filter(|(_, until)| until.is_none_or(|end| now < end)) {
            if out.len() > start {
                out.push(self.format.separator());
            }
            out.extend_from_slice(self.format.label(self.algorithm));
            let written = match key {
                Key::Hmac(key) => self.encode(&key.tag(&content), out),
                Key::Ed25519(pair) => (pair.try_sign(&content.concat()).ok())
                    .and_then(|signature| self.encode(signature.as_ref(), out)),
            };
            written.ok_or(SecretError::KeyPair)?;
        }
        if out.len() > start { Ok(()) } else { Err(SecretError::Absent) }
    }

    fn encode(&self, signature: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let mut text = [0; ENCODED_BYTES];
        let length = if self.format == Format::Envelope {
            hex::encode_to_slice(signature, text.get_mut(..signature.len() * 2)?).ok()?;
            signature.len() * 2
        } else {
            BASE64_STANDARD.encode_slice(signature, &mut text).ok()?
        };
        out.extend_from_slice(&text[..length]);
        Some(())
    }
}
