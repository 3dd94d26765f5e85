//! An event's last steps before either store writes it: it is sealed, and then given its id.

use foldhash::HashMap;

use super::cipher::{Cipher, Idempotency};
use super::{IDEMPOTENCY_WINDOW, Routed};
use crate::error::{Error, Result};
use crate::model::{EventId, Published, Timestamp};

/// An event with all that its publisher's thread could work out for the one that commits it.
pub(super) struct Sealed {
    pub routed: Routed,
    pub sealed: Vec<u8>,
    pub idempotency: Option<Idempotency>,
    pub ordering: u64,
}

impl Sealed {
    pub fn all(cipher: &Cipher, events: Vec<Routed>) -> Result<Vec<Self>> {
        let seal = |routed: Routed| {
            Ok(Self {
                sealed: cipher.seal_event(&routed.draft)?,
                idempotency: cipher.idempotency(&routed.draft),
                ordering: cipher.ordering(&routed.draft),
                routed,
            })
        };
        events.into_iter().map(seal).collect()
    }
}

/// The publish that an idempotency key stands for.
#[derive(Debug, Clone, Copy)]
pub(super) struct FirstUse {
    pub event: EventId,
    pub content: [u8; 8],
}

impl FirstUse {
    pub fn holds_at(&self, now: Timestamp) -> bool {
        now < self.event.time() + IDEMPOTENCY_WINDOW
    }
}

/// By the hash of the key.
pub(super) type FirstUses = HashMap<[u8; 16], FirstUse>;

/// Names the events of one commit.
pub(super) struct Naming {
    pub last: EventId,
    time: Timestamp,
    /// Idempotency keys that this commit is the first to use.
    pub keys: FirstUses,
}

impl Naming {
    pub fn after(last: EventId, time: Timestamp) -> Self {
        Self { last, time, keys: FirstUses::default() }
    }

    /// Gives each event a new id, or the id that its idempotency key already has. After a
    /// conflict, none of the events' keys counts as used.
    pub fn name<E: From<Error>>(
        &mut self,
        events: &[Sealed],
        stored: impl Fn(&Idempotency) -> Result<Option<FirstUse>, E>,
    ) -> Result<Vec<Published>, E> {
        let (mut published, mut new_keys) =
            (Vec::with_capacity(events.len()), FirstUses::default());
        for (index, event) in events.iter().enumerate() {
            let event_id = EventId::after(self.last, self.time);
            if let Some(idempotency @ &Idempotency { key, content }) = event.idempotency.as_ref() {
                let first = match new_keys.get(&key).or(self.keys.get(&key)) {
                    Some(first) => Some(*first),
                    None => stored(idempotency)?,
                };
                match first {
                    Some(first) if first.content == content => {
                        published.push(Published { event_id: first.event, duplicate: true });
                        continue;
                    }
                    Some(_) => return Err(Error::IdempotencyConflict { index }.into()),
                    None => new_keys.insert(key, FirstUse { event: event_id, content }),
                };
            }
            self.last = event_id;
            published.push(Published { event_id, duplicate: false });
        }
        self.keys.extend(new_keys);
        Ok(published)
    }
}
