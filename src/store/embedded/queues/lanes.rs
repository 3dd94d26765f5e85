//! A subscription's lanes. Most use one or none, so each is made when it is first changed.

use std::ops::{Index, IndexMut};

use super::entry::Order;
use super::lane::Lane;

static UNUSED: Lane = Lane::EMPTY;

#[derive(Default)]
pub(super) struct Lanes([Option<Box<Lane>>; Order::ALL.len()]);

impl Lanes {
    pub fn in_use(&mut self) -> impl Iterator<Item = (Order, &mut Lane)> {
        Order::ALL
            .into_iter()
            .zip(&mut self.0)
            .filter_map(|(order, lane)| Some((order, lane.as_deref_mut()?)))
    }
}

impl Index<Order> for Lanes {
    type Output = Lane;

    fn index(&self, order: Order) -> &Lane {
        self.0[order as usize].as_deref().unwrap_or(&UNUSED)
    }
}

impl IndexMut<Order> for Lanes {
    fn index_mut(&mut self, order: Order) -> &mut Lane {
        self.0[order as usize].get_or_insert_default()
    }
}
