//! Encryption at rest: AES-256-GCM under one key for each workspace.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use bytes::Bytes;
use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use super::Document;
use crate::error::{Error, Result};
use crate::model::{Draft, EventType, Timestamp, WorkspaceNo};

/// What a sealed text is. It is authenticated, so that one kind cannot be passed off as another.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Keyring = 1,
    Document = 2,
    Event = 3,
    Response = 4,
    Derive = 5,
    IdempotencyKey = 6,
    OrderingKey = 7,
    #[cfg(feature = "postgres")]
    Mail = 20,
}

/// What recognises a repeated publish. Both hashes are keyed, so they reveal nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Idempotency {
    pub key: [u8; 16],
    /// Of the type and the data.
    pub content: [u8; 8],
}

/// The parts of an event that follow its payload inside the seal.
#[derive(Serialize, Deserialize)]
struct Trailer<'a> {
    source: &'a str,
    from_application: bool,
    idempotency_key: Option<&'a str>,
    ordering_key: Option<&'a str>,
    deliver_at: Option<u64>,
}

pub(super) struct Cipher {
    key: LessSafeKey,
    hasher: Hmac<Sha256>,
    /// Nonces count up from a random point of 2^96, drawn anew in each process. That stays unique
    /// across crashes and restores, for far more messages than random nonces allow.
    first_nonce: u128,
    sealed: AtomicU64,
}

impl Cipher {
    pub fn new(secret: &[u8; 32]) -> Result<Self> {
        let hmac = |key: &[u8]| Hmac::<Sha256>::new_from_slice(key).map_err(Error::storage);
        let root = hmac(secret)?;
        let derive = |number| {
            root.clone().chain_update([Purpose::Derive as u8, number]).finalize().into_bytes()
        };
        Ok(Self {
            key: LessSafeKey::new(
                UnboundKey::new(&AES_256_GCM, &derive(1)).map_err(Error::storage)?,
            ),
            hasher: hmac(&derive(2))?,
            first_nonce: rand::random(),
            sealed: AtomicU64::new(0),
        })
    }

    pub fn seal(&self, purpose: Purpose, text: &[u8]) -> Result<Vec<u8>> {
        self.seal_parts(purpose, text, &[])
    }

    fn seal_parts(&self, purpose: Purpose, head: &[u8], tail: &[u8]) -> Result<Vec<u8>> {
        let count = self.sealed.fetch_add(1, Ordering::Relaxed);
        let nonce: [u8; NONCE_LEN] =
            prefix(&self.first_nonce.wrapping_add(count.into()).to_le_bytes());
        let mut sealed =
            Vec::with_capacity(NONCE_LEN + head.len() + tail.len() + AES_256_GCM.tag_len());
        sealed.extend_from_slice(&nonce);
        let (nonce, aad) = (Nonce::assume_unique_for_key(nonce), Aad::from([purpose as u8]));
        self.key
            .seal_out_of_place_append(nonce, aad, head, tail, &mut sealed)
            .map_err(Error::storage)?;
        Ok(sealed)
    }

    /// `None` if it was sealed under another key, or has been altered.
    pub fn open(&self, purpose: Purpose, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, rest) = sealed.split_first_chunk::<NONCE_LEN>()?;
        let mut text = rest.to_vec();
        let (nonce, aad) = (Nonce::assume_unique_for_key(*nonce), Aad::from([purpose as u8]));
        let length = self.key.open_in_place(nonce, aad, &mut text).ok()?.len();
        text.truncate(length);
        Some(text)
    }

    /// Seals all of a draft but its type: the payload, the trailer, and the trailer's length.
    pub fn seal_event(&self, draft: &Draft) -> Result<Vec<u8>> {
        let trailer = Trailer {
            source: &draft.source,
            from_application: draft.from_application,
            idempotency_key: draft.idempotency_key.as_deref(),
            ordering_key: draft.ordering_key.as_deref(),
            deliver_at: draft.deliver_at.map(Timestamp::unix_ms),
        };
        let mut tail =
            postcard::to_extend(&trailer, Vec::with_capacity(64)).map_err(Error::storage)?;
        tail.extend(u16::try_from(tail.len()).map_err(Error::storage)?.to_le_bytes());
        self.seal_parts(Purpose::Event, &draft.data, &tail)
    }

    pub fn open_event(&self, event_type: &str, sealed: &[u8]) -> Option<Draft> {
        let text = Bytes::from(self.open(Purpose::Event, sealed)?);
        let (rest, length) = text.split_last_chunk()?;
        let data_end = rest.len().checked_sub(u16::from_le_bytes(*length).into())?;
        let trailer: Trailer = postcard::from_bytes(&rest[data_end..]).ok()?;
        Some(Draft {
            event_type: EventType::parse(event_type).ok()?,
            source: trailer.source.into(),
            from_application: trailer.from_application,
            idempotency_key: trailer.idempotency_key.map(Into::into),
            ordering_key: trailer.ordering_key.map(Into::into),
            deliver_at: trailer.deliver_at.map(Timestamp::from_unix_ms),
            data: text.slice(..data_end),
        })
    }

    pub fn seal_document(&self, document: &Document) -> Result<Vec<u8>> {
        self.seal(Purpose::Document, &serde_json::to_vec(document).map_err(Error::storage)?)
    }

    pub fn open_document(&self, workspace: WorkspaceNo, sealed: &[u8]) -> Option<Document> {
        let mut document = serde_json::from_slice(&self.open(Purpose::Document, sealed)?).ok()?;
        if let Document::Workspace(info) = &mut document {
            Arc::make_mut(info).number = workspace;
        }
        Some(document)
    }

    pub fn idempotency(&self, draft: &Draft) -> Option<Idempotency> {
        let key = draft.idempotency_key.as_deref()?;
        let content = [draft.event_type.as_str().as_bytes(), b" ", &draft.data];
        Some(Idempotency {
            key: self.hash(Purpose::IdempotencyKey, &[key.as_bytes()]),
            content: self.hash(Purpose::Event, &content),
        })
    }

    /// Never 0, which stands for an unordered subscription. Events with no key share one.
    pub fn ordering(&self, draft: &Draft) -> u64 {
        let hash =
            |key: &str| u64::from_le_bytes(self.hash(Purpose::OrderingKey, &[key.as_bytes()]));
        draft.ordering_key.as_deref().map_or(1, |key| hash(key).max(2))
    }

    fn hash<const N: usize>(&self, purpose: Purpose, parts: &[&[u8]]) -> [u8; N] {
        let hasher = self.hasher.clone().chain_update([purpose as u8]);
        prefix(&parts.iter().fold(hasher, Mac::chain_update).finalize().into_bytes())
    }
}

fn prefix<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|index| bytes[index])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seal_opens_only_unaltered_under_its_key_and_purpose() {
        let cipher = Cipher::new(&[1; 32]).unwrap();
        let mut sealed = cipher.seal(Purpose::Response, b"text").unwrap();
        assert_eq!(cipher.open(Purpose::Response, &sealed).unwrap(), b"text");
        assert_eq!(cipher.open(Purpose::Document, &sealed), None);
        assert_eq!(Cipher::new(&[2; 32]).unwrap().open(Purpose::Response, &sealed), None);
        sealed[NONCE_LEN] ^= 1;
        assert_eq!(cipher.open(Purpose::Response, &sealed), None);
    }

    #[test]
    fn nonces_differ_within_a_run_and_between_runs() {
        let runs = [(); 2].map(|()| Cipher::new(&[1; 32]).unwrap());
        let seals = runs
            .iter()
            .flat_map(|run| [run, run])
            .map(|run| run.seal(Purpose::Event, b"").unwrap());
        assert_eq!(seals.collect::<std::collections::BTreeSet<_>>().len(), 4);
    }
}
