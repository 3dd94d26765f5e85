//! Events that have just been committed, kept until their actors have taken them, so that a
//! delivery that keeps up reads nothing back from the log.

use std::collections::VecDeque;

use super::log::Position;
use crate::model::Event;

const CAPACITY_BYTES: usize = 8 << 20;

struct Slot {
    position: Position,
    /// With the number of actors that have yet to take it.
    event: Option<(Event, usize)>,
}

/// In log order.
#[derive(Default)]
pub(super) struct Recent {
    slots: VecDeque<Slot>,
    bytes: usize,
}

impl Recent {
    pub fn extend(&mut self, events: Vec<(Position, Event, usize)>) {
        for (position, event, takers) in events {
            self.bytes += event.weight() + size_of::<Slot>();
            self.slots.push_back(Slot { position, event: Some((event, takers)) });
        }
        while let Some(slot) =
            self.slots.pop_front_if(|slot| slot.event.is_none() || self.bytes > CAPACITY_BYTES)
        {
            self.bytes -= slot.event.map_or(0, |(event, _)| event.weight()) + size_of::<Slot>();
        }
    }

    pub fn take(&mut self, position: Position) -> Option<Event> {
        let index = self.slots.binary_search_by_key(&position, |slot| slot.position).ok()?;
        let slot = &mut self.slots[index].event;
        let (event, takers) = slot.as_mut()?;
        *takers -= 1;
        if *takers > 0 {
            return Some(event.clone());
        }
        self.bytes -= event.weight();
        slot.take().map(|(event, _)| event)
    }
}
