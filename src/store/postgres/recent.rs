//! Events that were just published or read here, so that their deliveries need not read them.

use std::collections::VecDeque;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::model::{Event, EventId};

const CAPACITY_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Recent(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    events: HashMap<EventId, Event>,
    oldest_first: VecDeque<EventId>,
    bytes: usize,
}

impl Recent {
    pub fn extend(&self, events: impl IntoIterator<Item = Event>) {
        let kept = &mut *self.0.lock();
        for event in events {
            let (id, weight) = (event.id(), event.weight());
            if kept.events.insert(id, event).is_none() {
                kept.oldest_first.push_back(id);
                kept.bytes += weight;
            }
        }
        while let Some(id) = kept.oldest_first.pop_front_if(|_| kept.bytes > CAPACITY_BYTES) {
            kept.bytes -= kept.events.remove(&id).map_or(0, |event| event.weight());
        }
    }

    pub fn get(&self, ids: impl Iterator<Item = EventId>) -> Vec<Option<Event>> {
        let kept = self.0.lock();
        ids.map(|id| kept.events.get(&id).cloned()).collect()
    }

    pub fn clear(&self) {
        *self.0.lock() = Kept::default();
    }
}
