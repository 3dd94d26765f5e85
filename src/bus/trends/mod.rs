//! The last hour of each workspace's counts, in memory, for charts.
//!
//! Nothing on the way of an event reports here. A workspace is sampled when somebody looks at it,
//! and when a round in the background finds that its totals have moved.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::visit::is_live;
use super::{Bus, Workspace};
use crate::engine::{Engine, Tenant};
use crate::error::Result;
use crate::model::Permission::SubscriptionsRead;
use crate::model::{Paging, Stats, SubscriptionId, Timestamp, WorkspaceNo};
use crate::store::AttemptsOf;

const KEPT: Duration = Duration::from_secs(3660);
const ROUND: Duration = Duration::from_secs(5);
/// A round is followed by a rest this many times its own length, which bounds its share of a core.
const REST_FACTOR: u32 = 600;
const LONGEST_REST: Duration = Duration::from_secs(60);
/// With [`KEPT`], this bounds a ring.
const CLOSEST_SAMPLES: Duration = Duration::from_millis(2500);
const MOST_RINGS: usize = 500;
/// What one round may ask of the store. The next begins elsewhere, so every workspace has its turn.
const READS_A_ROUND: usize = 512;
/// Latency comes from this many attempts of each of the busiest few subscriptions.
const TIMED_ATTEMPTS: u64 = 25;
const TIMED_SUBSCRIPTIONS: usize = 8;

/// A workspace at one time.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Sample {
    pub at: Timestamp,
    pub delivered: u64,
    pub failed_attempts: u64,
    pub pending: Option<u64>,
    /// Of attempts that ended since the sample before.
    pub latency: Option<Latency>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Latency {
    pub median_ms: u32,
    pub p95_ms: u32,
}

/// The samples of one node. Dropping it ends the sampling.
pub(crate) struct Trends {
    started: Timestamp,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    quiet: HashMap<WorkspaceNo, Quiet>,
    rings: HashMap<WorkspaceNo, Ring>,
}

/// A stretch in which a workspace's totals stood still.
#[derive(Clone, Copy, Default)]
struct Quiet {
    from: Timestamp,
    to: Timestamp,
    activity: u64,
    delivered: u64,
    failed_attempts: u64,
}

#[derive(Default)]
struct Ring {
    samples: VecDeque<Sample>,
    /// How many attempts each subscription had made at the last sample.
    attempts: HashMap<SubscriptionId, u64>,
}

/// Totals only rise, so the sum over many workspaces moves whenever one of them does.
fn activity(totals: &Stats) -> u64 {
    totals.published + totals.delivered + totals.failed_attempts
}

impl Quiet {
    fn new(at: Timestamp, totals: &Stats) -> Self {
        let Stats { delivered, failed_attempts, .. } = *totals;
        Self { from: at, to: at, activity: activity(totals), delivered, failed_attempts }
    }
}

impl Ring {
    fn newest(&self) -> Timestamp {
        self.samples.back().map(|sample| sample.at).unwrap_or_default()
    }

    /// Marks the quiet stretch first, so that a burst is not spread over the idle time before it.
    fn push(&mut self, quiet: Option<Quiet>, sample: Sample) {
        if let Some(Quiet { from, to, delivered, failed_attempts, .. }) = quiet {
            let pending = self.samples.back().and_then(|last| last.pending);
            for at in [from, to] {
                if self.newest() + CLOSEST_SAMPLES / 2 < at && at < sample.at {
                    let idle = Sample { at, delivered, failed_attempts, pending, latency: None };
                    self.samples.push_back(idle);
                }
            }
        }
        self.samples.push_back(sample);
        while self.samples.get(1).is_some_and(|next| next.at + KEPT < sample.at) {
            self.samples.pop_front();
        }
    }
}

impl Bus {
    /// Starts sampling in the background.
    pub(crate) fn start_trends(&self) -> Result<Arc<Trends>> {
        let engine = self.engine()?;
        let trends = Arc::new(Trends { started: Timestamp::now(), state: Mutex::default() });
        engine.runtime.spawn(follow(Arc::downgrade(engine), Arc::downgrade(&trends)));
        Ok(trends)
    }
}

impl Workspace {
    /// Samples from the last hour until now, oldest first.
    pub(crate) async fn trend(&self, trends: &Trends) -> Result<Vec<Sample>> {
        let visit = self.enter(&[SubscriptionsRead])?;
        trends.sample(visit.engine, &visit.tenant).await?;
        let state = trends.state.lock();
        let ring = state.rings.get(&visit.tenant.number());
        Ok(ring.map(|ring| ring.samples.iter().copied().collect()).unwrap_or_default())
    }
}

async fn follow(engine: Weak<Engine>, trends: Weak<Trends>) {
    while let Some((engine, trends)) = engine.upgrade().zip(trends.upgrade()) {
        let began = Instant::now();
        if let Err(error) = trends.round(&engine).await {
            tracing::debug!(%error, "sampling was put off");
        }
        drop((engine, trends));
        tokio::time::sleep((began.elapsed() * REST_FACTOR).clamp(ROUND, LONGEST_REST)).await;
    }
}

impl Trends {
    /// Finds the workspaces that have moved by halving the list, so idle ones cost one read in all.
    async fn round(&self, engine: &Engine) -> Result<()> {
        let (now, mut tenants) = (Timestamp::now(), engine.catalog.all_tenants());
        let first = rand::random_range(0..=tenants.len());
        tenants.rotate_left(first);
        let (mut groups, mut reads) = (vec![&tenants[..]], 0);
        while let Some(group) = groups.pop().filter(|_| reads < READS_A_ROUND) {
            let totals = engine.store.totals(group.iter().map(|it| it.number()).collect()).await?;
            reads += 1;
            if self.extend_quiet(group, &totals, now) {
                continue;
            }
            match group {
                [] => {}
                [tenant] if self.is_first_sight(tenant, &totals, now) => {}
                [tenant] => reads += self.sample(engine, tenant).await?,
                _ => groups.extend(<[_; 2]>::from(group.split_at(group.len() / 2))),
            }
        }
        let mut state = self.state.lock();
        state.rings.retain(|_, ring| ring.newest() + KEPT > now);
        if state.quiet.len() > tenants.len() {
            let present: foldhash::HashSet<_> = tenants.iter().map(|it| it.number()).collect();
            state.quiet.retain(|number, _| present.contains(number));
        }
        Ok(())
    }

    /// If the group's totals are as they were, notes that it was still idle at `now`.
    fn extend_quiet(&self, group: &[Arc<Tenant>], totals: &Stats, now: Timestamp) -> bool {
        let quiet = &mut self.state.lock().quiet;
        let known = group.iter().filter_map(|tenant| quiet.get(&tenant.number()));
        if known.map(|it| it.activity).sum::<u64>() != activity(totals) {
            return false;
        }
        for tenant in group {
            let unused = || Quiet::new(tenant.info.created_at, &Stats::default());
            quiet.entry(tenant.number()).or_insert_with(unused).to = now;
        }
        true
    }

    /// Totals from before the start are no sign of activity, and only set the level.
    fn is_first_sight(&self, tenant: &Tenant, totals: &Stats, now: Timestamp) -> bool {
        let (quiet, created_at) = (&mut self.state.lock().quiet, tenant.info.created_at);
        let is_first = created_at < self.started && !quiet.contains_key(&tenant.number());
        if is_first {
            quiet.insert(tenant.number(), Quiet::new(now, totals));
        }
        is_first
    }

    /// Takes a sample unless the last is fresh, and returns how many reads that took.
    async fn sample(&self, engine: &Engine, tenant: &Tenant) -> Result<usize> {
        let (number, at) = (tenant.number(), Timestamp::now());
        let is_fresh = |ring: &Ring| {
            u128::from(ring.newest().unix_ms().abs_diff(at.unix_ms())) < CLOSEST_SAMPLES.as_millis()
        };
        if self.state.lock().rings.get(&number).is_some_and(is_fresh) {
            return Ok(0);
        }
        let mut live = tenant.subscribers();
        live.retain(|it| is_live(it));
        let totals = engine.store.totals(vec![number]).await?;
        let tallies = engine.store.tallies(live.iter().map(|it| it.id).collect()).await?;
        // A lease's length is the consumer's own choice, and says nothing of latency.
        let attempts: HashMap<_, _> = (live.iter().zip(&tallies))
            .filter(|(it, _)| it.config().mode().is_pushed())
            .map(|(it, tally)| (it.id, tally.delivered + tally.failed_attempts))
            .filter(|(_, made)| *made > 0)
            .collect();
        let busiest = self.busiest(number, &attempts);
        let latency = latency(engine, number, &busiest, at - LONGEST_REST * 2).await?;
        let pending = Some(tallies.iter().map(|tally| tally.pending).sum());

        let State { quiet, rings } = &mut *self.state.lock();
        if rings.len() >= MOST_RINGS && !rings.contains_key(&number) {
            let stalest = rings.iter().min_by_key(|(_, ring)| ring.newest()).map(|(it, _)| *it);
            rings.retain(|it, _| Some(*it) != stalest);
        }
        let ring = rings.entry(number).or_default();
        if !is_fresh(ring) {
            // What lies ahead is from before the wall clock stepped back.
            ring.samples.retain(|sample| sample.at < at);
            let born = tenant.info.created_at;
            let unused = (born >= self.started).then(|| Quiet::new(born, &Stats::default()));
            let Stats { delivered, failed_attempts, .. } = totals;
            let before = quiet.insert(number, Quiet::new(at, &totals)).or(unused);
            ring.push(before, Sample { at, delivered, failed_attempts, pending, latency });
            ring.attempts = attempts;
        }
        Ok(2 + busiest.len())
    }

    /// The subscriptions with the most attempts since the last sample, and how many each made.
    fn busiest(
        &self,
        number: WorkspaceNo,
        attempts: &HashMap<SubscriptionId, u64>,
    ) -> Vec<(SubscriptionId, u64)> {
        let state = self.state.lock();
        let before = |id| state.rings.get(&number).and_then(|ring| ring.attempts.get(id).copied());
        let new =
            attempts.iter().map(|(id, made)| (*id, made.saturating_sub(before(id).unwrap_or(0))));
        let mut busiest: Vec<_> = new.filter(|(_, new)| *new > 0).collect();
        busiest.sort_unstable_by_key(|(_, new)| Reverse(*new));
        busiest.truncate(TIMED_SUBSCRIPTIONS);
        busiest
    }
}

async fn latency(
    engine: &Engine,
    workspace: WorkspaceNo,
    busiest: &[(SubscriptionId, u64)],
    since: Timestamp,
) -> Result<Option<Latency>> {
    let mut times = Vec::new();
    for &(id, new) in busiest {
        let paging = Paging::first(new.min(TIMED_ATTEMPTS) as usize);
        let page = engine.store.attempts(workspace, AttemptsOf::Subscription(id), paging).await?;
        times.extend(page.data.iter().filter(|it| it.at >= since).map(|it| it.duration_ms));
    }
    times.sort_unstable();
    let at = |percent: usize| times.get(times.len() * percent / 100).copied();
    Ok(at(50).zip(at(95)).map(|(median_ms, p95_ms)| Latency { median_ms, p95_ms }))
}
