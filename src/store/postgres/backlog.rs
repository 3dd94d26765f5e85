//! The queues that this node has open.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};

use super::catalog::QueueInfo;
use super::leases::Lease;
use super::reading::Reading;
use super::rows::Entry;
use crate::store::Signal;

/// The deliveries that all queues together keep read ahead, and the bounds of one lane's part.
const READ_AHEAD: usize = 200_000;
const LANE_ROOM: (usize, usize) = (16, 8192);

#[derive(Default)]
pub(super) struct Backlogs(RwLock<HashMap<i32, Weak<Backlog>>>);

/// It lives while its actor does or an outcome of it waits, and keeps its shard here that long.
pub(super) struct Backlog {
    pub queue: QueueInfo,
    pub lease: Arc<Lease>,
    pub state: Mutex<State>,
    /// Held for the length of a take.
    pub taking: tokio::sync::Mutex<()>,
}

#[derive(Default)]
pub(super) struct State {
    pub reading: Reading,
    /// Counts the feeds opened, so that an earlier actor's is ignored.
    pub feed: u64,
    pub signal: Arc<Signal>,
}

/// What a publish on this node has added to a queue.
pub(super) struct Addition {
    pub queue: i32,
    pub last: i64,
    pub has_timed: bool,
    /// All of it, or nothing if it has to be read.
    pub entries: Vec<Entry>,
}

impl Backlogs {
    pub fn open(&self, queue: QueueInfo, lease: Arc<Lease>) -> Arc<Backlog> {
        let mut open = self.0.write();
        let earlier = open.get(&queue.number).and_then(Weak::upgrade);
        earlier.filter(|it| Arc::ptr_eq(&it.lease, &lease)).unwrap_or_else(|| {
            let (state, taking) = Default::default();
            let backlog = Arc::new(Backlog { queue, lease, state, taking });
            open.insert(queue.number, Arc::downgrade(&backlog));
            backlog
        })
    }

    pub fn get(&self, queue: i32) -> Option<Arc<Backlog>> {
        self.0.read().get(&queue)?.upgrade()
    }

    /// How many deliveries one lane may keep in memory.
    pub fn room(&self) -> usize {
        (READ_AHEAD / self.0.read().len().max(1)).clamp(LANE_ROOM.0, LANE_ROOM.1)
    }

    pub fn wake_all(&self) {
        let open: Vec<_> = self.0.read().values().filter_map(Weak::upgrade).collect();
        open.iter().for_each(|backlog| backlog.state.lock().signal.raise());
    }

    pub fn forget_closed(&self) {
        self.0.write().retain(|_, backlog| backlog.strong_count() > 0);
    }
}

impl Backlog {
    pub fn add(&self, Addition { last, has_timed, entries, .. }: Addition, room: usize) {
        let mut state = self.state.lock();
        state.reading.append(entries, room);
        state.reading.hear(last, if has_timed { last } else { 0 });
        state.signal.raise();
    }

    pub fn doubt(&self) {
        let mut state = self.state.lock();
        state.reading.doubt();
        state.signal.raise();
    }

    pub fn hear(&self, placed: i64, last_timed: i64) {
        let mut state = self.state.lock();
        if state.reading.hear(placed, last_timed) {
            state.signal.raise();
        }
    }
}
