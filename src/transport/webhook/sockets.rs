//! How many connections are open, and which of them to keep.
//!
//! awc's pool uses its connections in turn and never closes one, so a pool would stay as large as
//! its busiest moment. A connection that is not worth keeping is closed after its answer instead.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rlimit::Resource;
use tokio::time::Instant;

use super::fault::Fault;

/// A pool keeps as many connections as it needed at once in the last one or two of these.
const PERIOD: Duration = Duration::from_secs(3);
/// Bounds the memory of connections where the open-file limit is high.
const MOST_KEPT: usize = 6144;
/// A pool whose connections each carry this many attempts in a period keeps them beyond that bound.
const WELL_USED: usize = 32;

/// All of an engine's connections.
pub(super) struct Sockets {
    open: AtomicUsize,
    /// Half of the open-file limit. The rest is for publishers and the store.
    limit: usize,
}

impl Sockets {
    pub fn new() -> Arc<Self> {
        Self::limited_to(
            usize::try_from(Resource::NOFILE.get_soft().unwrap_or(1024) / 2).unwrap_or(usize::MAX),
        )
    }

    pub fn limited_to(limit: usize) -> Arc<Self> {
        Arc::new(Self { open: AtomicUsize::new(0), limit })
    }

    /// How many attempts should be under way at most, which leaves room for idle connections.
    pub fn attempts(&self) -> usize {
        self.limit.min(MOST_KEPT) / 2
    }

    fn has_room(&self, is_well_used: bool) -> bool {
        let open = self.open.load(Ordering::Relaxed);
        open <= self.limit / 4 * 3 && (open <= MOST_KEPT || is_well_used)
    }
}

/// One subscription's connections.
pub(super) struct Pool {
    all: Arc<Sockets>,
    open: Cell<usize>,
    busy: Cell<usize>,
    /// In this period, and in the one before.
    usage: Cell<[Usage; 2]>,
    period_ends: Cell<Instant>,
}

#[derive(Clone, Copy, Default)]
struct Usage {
    attempts: usize,
    most_at_once: usize,
}

impl Pool {
    pub fn new(all: Arc<Sockets>) -> Rc<Self> {
        let period_ends = Cell::new(Instant::now() + PERIOD);
        Rc::new(Self {
            all,
            open: Cell::new(0),
            busy: Cell::new(0),
            usage: Cell::default(),
            period_ends,
        })
    }

    /// The most attempts that have lately been under way at once.
    pub fn width(&self) -> usize {
        let [this, last] = self.usage.get();
        this.most_at_once.max(last.most_at_once)
    }

    fn is_well_used(&self) -> bool {
        self.usage.get().iter().any(|usage| usage.attempts >= self.width() * WELL_USED)
    }

    /// Counts an attempt for as long as the guard lives.
    pub fn attempt(&self, now: Instant) -> Busy<'_> {
        self.busy.update(|busy| busy + 1);
        if self.period_ends.get() <= now {
            self.period_ends.set(now + PERIOD);
            self.usage.update(|[this, _]| [Usage::default(), this]);
        }
        self.usage.update(|[this, last]| {
            let most_at_once = this.most_at_once.max(self.busy.get());
            [Usage { attempts: this.attempts + 1, most_at_once }, last]
        });
        Busy(self)
    }

    /// Counts a connection that is about to be dialled.
    pub fn admit(self: &Rc<Self>) -> Result<Slot, Fault> {
        self.open.update(|open| open + 1);
        let others = self.all.open.fetch_add(1, Ordering::Relaxed);
        let slot = Slot(self.clone());
        if others < self.all.limit { Ok(slot) } else { Err(Fault::Exhausted) }
    }
}

pub(super) struct Busy<'a>(&'a Pool);

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        self.0.busy.update(|busy| busy - 1);
    }
}

/// A connection's place in the counts.
pub(super) struct Slot(Rc<Pool>);

impl Slot {
    pub fn is_worth_keeping(&self) -> bool {
        let pool = &self.0;
        pool.open.get() <= pool.width() && pool.all.has_room(pool.is_well_used())
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.open.update(|open| open - 1);
        self.0.all.open.fetch_sub(1, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_shrinks_to_what_it_has_lately_needed() {
        let (pool, start) = (Pool::new(Sockets::limited_to(100)), Instant::now());
        let burst: Vec<_> = (0..10).map(|_| pool.attempt(start)).collect();
        let mut slots: Vec<_> = burst.into_iter().map(|_| pool.admit().unwrap()).collect();
        for (periods, kept) in [(1, 10), (2, 1)] {
            let _one = pool.attempt(start + PERIOD * periods);
            while slots.pop_if(|slot| !slot.is_worth_keeping()).is_some() {}
            assert_eq!(slots.len(), kept);
        }
    }

    #[test]
    fn many_endpoints_stop_keeping_connections_before_they_run_out() {
        let all = Sockets::limited_to(8);
        let connect = || {
            let pool = Pool::new(all.clone());
            drop(pool.attempt(Instant::now()));
            pool.admit()
        };
        let mut slots: Vec<_> = std::iter::repeat_with(connect).map_while(Result::ok).collect();
        assert_eq!(slots.len(), 8);
        while slots.pop_if(|slot| !slot.is_worth_keeping()).is_some() {}
        assert_eq!(slots.len(), 6);
    }

    #[test]
    fn a_crowd_of_quiet_endpoints_leaves_a_busy_one_its_connection() {
        let all = Sockets::limited_to(usize::MAX);
        let connect = |attempts| {
            let pool = Pool::new(all.clone());
            (0..attempts).for_each(|_| drop(pool.attempt(Instant::now())));
            pool.admit().unwrap()
        };
        let quiet: Vec<_> = (0..MOST_KEPT).map(|_| connect(1)).collect();
        let busy = connect(WELL_USED);
        assert!(busy.is_worth_keeping() && !quiet[0].is_worth_keeping());
    }
}
