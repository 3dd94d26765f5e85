//! The node's membership of the cluster, and the shards that it leases.
//!
//! The database lets another node evict this one 8 s after its last renewal. This one stops
//! starting attempts well before then, by its own clock, which also runs while it is frozen.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use tokio_postgres::Row;

use super::Node;
use super::hints::Hint;
use crate::error::Result;
use crate::policy::{Clock, Moment};
use crate::store::{News, Tenure};

const RENEW_EVERY: Duration = Duration::from_secs(1);
/// How long after a renewal was sent its leases are relied on.
const TRUSTED_FOR: Duration = Duration::from_secs(6);
/// The same for a poll. It bounds how late a pause or a deletion can take hold here.
const CURRENT_FOR: Duration = Duration::from_secs(1);
/// How often the node looks whether the actors of a shard that it is giving up have ended.
const HANDOVER_PAUSE: Duration = Duration::from_millis(10);

const JOIN: &str = "
    WITH joined AS (INSERT INTO nodes DEFAULT VALUES RETURNING id)
    INSERT INTO settlements (node) SELECT id FROM joined RETURNING node";

/// One term as a shard's owner.
pub(super) struct Lease {
    pub node: i32,
    pub epoch: i64,
    is_over: AtomicBool,
}

pub(super) struct Leases {
    clock: Clock,
    /// Its row in `nodes`, or 0 while it has none. After an eviction it joins under a new one.
    node: AtomicI32,
    held: RwLock<HashMap<i32, Arc<Lease>>>,
    trusted_until: AtomicU64,
    current_until: AtomicU64,
    handlers: Mutex<BTreeSet<i32>>,
    is_leaving: AtomicBool,
    is_alone: AtomicBool,
    review: Notify,
}

impl Lease {
    fn is_over(&self) -> bool {
        self.is_over.load(Ordering::SeqCst)
    }

    /// Returns whether it was not over already.
    fn end(&self) -> bool {
        !self.is_over.swap(true, Ordering::SeqCst)
    }
}

impl Leases {
    pub fn new(clock: Clock) -> Self {
        Self {
            clock,
            node: 0.into(),
            held: RwLock::default(),
            trusted_until: 0.into(),
            current_until: 0.into(),
            handlers: Mutex::default(),
            is_leaving: false.into(),
            is_alone: false.into(),
            review: Notify::new(),
        }
    }

    pub fn node(&self) -> i32 {
        self.node.load(Ordering::SeqCst)
    }

    pub fn is_alone(&self) -> bool {
        self.is_alone.load(Ordering::Relaxed)
    }

    /// The shard is not given up while the lease that this returns is kept.
    pub fn get(&self, shard: i32) -> Option<Arc<Lease>> {
        self.held.read().get(&shard).filter(|lease| !lease.is_over()).cloned()
    }

    pub fn tenure(&self, lease: &Lease) -> Tenure {
        // Read first: a renewal ends the leases that it has lost, and only then extends the trust.
        let is_sure = self.is_sure();
        match lease.is_over() {
            true => Tenure::Over,
            false if is_sure => Tenure::Held,
            false => Tenure::InDoubt,
        }
    }

    fn is_sure(&self) -> bool {
        let until = [&self.trusted_until, &self.current_until].map(|it| it.load(Ordering::SeqCst));
        self.clock.now().0 < until[0].min(until[1])
    }

    /// Returns whether actors may have been held back meanwhile.
    fn extend(&self, limit: &AtomicU64, until: Moment) -> bool {
        limit.swap(until.0, Ordering::SeqCst) <= self.clock.now().0
    }

    /// Notes that the catalog was current at `moment`. Returns whether the actors need waking.
    pub fn saw_catalog(&self, moment: Moment) -> bool {
        self.extend(&self.current_until, moment + CURRENT_FOR)
    }

    /// Renews at once, since who should own what has changed.
    pub fn review(&self) {
        self.review.notify_one();
    }

    /// Those that are over and that nothing here uses any more, with their epochs.
    fn drained(&self) -> (Vec<i32>, Vec<i64>) {
        let held = self.held.write();
        let drained = held.iter().filter(|(_, it)| it.is_over() && Arc::strong_count(it) == 1);
        drained.map(|(shard, lease)| (*shard, lease.epoch)).unzip()
    }

    /// Takes in a row of `renew`. Returns whether a lease has begun, and whether one has ended.
    fn update(&self, node: i32, row: Option<&Row>) -> (bool, bool) {
        let (shards, epochs, keep): (Vec<i32>, Vec<i64>, Vec<bool>) = row
            .map(|row| (row.get("numbers"), row.get("epochs"), row.get("keep")))
            .unwrap_or_default();
        let mut held = self.held.write();
        let (mut earlier, mut began, mut ended) = (std::mem::take(&mut *held), false, false);
        for ((shard, epoch), keep) in shards.into_iter().zip(epochs).zip(keep) {
            let same = earlier.get(&shard).filter(|it| it.epoch == epoch).cloned();
            let lease = same.inspect(|_| drop(earlier.remove(&shard))).unwrap_or_else(|| {
                began = true;
                Arc::new(Lease { node, epoch, is_over: false.into() })
            });
            ended |= (!keep || self.is_leaving.load(Ordering::SeqCst)) && lease.end();
            held.insert(shard, lease);
        }
        earlier.values().for_each(|lease| ended |= lease.end());
        (began, ended)
    }
}

impl Node {
    pub fn offer_handler(&self, shard: i32) {
        if self.leases.handlers.lock().insert(shard) {
            self.leases.review();
        }
    }

    pub fn leave(&self) {
        self.leases.is_leaving.store(true, Ordering::SeqCst);
        self.leases.held.read().values().for_each(|lease| _ = lease.end());
        self.backlogs.wake_all();
        self.leases.review();
    }

    /// Gives up the membership, and with it every shard.
    pub async fn resign(&self) -> Result<()> {
        self.links.leases.query("DELETE FROM nodes WHERE id = $1", &[&self.leases.node()]).await?;
        self.links
            .leases
            .query("SELECT pg_notify('hookloft', $1)", &[&self.hints.text(Hint::Renew)])
            .await
            .map(drop)
    }

    /// `told` is what the other nodes have been told of this one, to notice when that changes.
    pub async fn renew(&self, told: &mut Option<(bool, Vec<i32>)>) -> Result<()> {
        let (leases, link) = (&self.leases, &self.links.leases);
        if leases.node() == 0 {
            leases.node.store(link.one(JOIN, &[]).await?.get(0), Ordering::SeqCst);
            *told = None;
        }
        let (node, sent, (drained, epochs)) = (leases.node(), self.clock.now(), leases.drained());
        let is_leaving = leases.is_leaving.load(Ordering::SeqCst);
        let handlers: Vec<_> = leases.handlers.lock().iter().copied().collect();
        let renew = "SELECT * FROM renew($1, $2, $3, $4, $5)";
        let rows = link.query(renew, &[&node, &is_leaving, &handlers, &drained, &epochs]).await?;
        let (began, ended) = leases.update(node, rows.first());
        let mut was_held_back = false;
        if let Some(row) = rows.first() {
            was_held_back = leases.extend(&leases.trusted_until, sent + TRUSTED_FOR);
            leases.is_alone.store(row.get::<_, i64>("others") == 0, Ordering::Relaxed);
        } else {
            tracing::warn!(
                "this node was silent for too long, and others took over; joining again"
            );
            leases.node.store(0, Ordering::SeqCst);
            leases.review();
        }
        if ended || was_held_back {
            self.backlogs.wake_all();
        }
        if began {
            let _ = self.news.send(News::Gained);
        }
        let state = Some((is_leaving, handlers));
        if *told != state || !drained.is_empty() {
            *told = state;
            self.hint(Hint::Renew);
        }
        Ok(())
    }
}

pub(super) async fn run(node: Arc<Node>, mut told: Option<(bool, Vec<i32>)>) {
    let leases = &node.leases;
    loop {
        let began = Instant::now();
        while let Some(left) = RENEW_EVERY.checked_sub(began.elapsed()) {
            let is_handing_over = leases.held.read().values().any(|lease| lease.is_over());
            let pause = if is_handing_over { HANDOVER_PAUSE } else { left };
            if timeout(pause, leases.review.notified()).await.is_ok()
                || !leases.drained().0.is_empty()
            {
                break;
            }
        }
        if let Err(error) = node.renew(&mut told).await {
            tracing::debug!(%error, "the leases could not be renewed");
        }
        node.backlogs.forget_closed();
    }
}
