//! The housekeeping of the database itself. One node does it: the owner of shard 0.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::rows::{Id, unsigned};
use super::{Node, time};
use crate::error::Result;
use crate::settings::Settings;

const ROUND: Duration = Duration::from_secs(1);
/// History is dropped in parts of about this fraction of its limits.
pub(super) const ERAS: u32 = 8;
/// Less would be mostly empty tables and indexes.
const SMALLEST_ERA_BYTES: u64 = 1 << 20;
const HELD_UP_PAUSE: Duration = Duration::from_secs(5);
const RARELY: Duration = Duration::from_secs(60);

const ERA_SIZES: &str = "
    SELECT number, began, ended, closing,
        coalesce(pg_relation_size(events) + pg_relation_size(attempts), 1) = 0 AS is_empty,
        coalesce(pg_total_relation_size(events), 0) + coalesce(pg_total_relation_size(attempts), 0) AS bytes
    FROM eras, to_regclass('events_' || number) AS events, to_regclass('attempts_' || number) AS attempts
    ORDER BY number";

/// Autovacuum looks once a minute, in which a busy queue turns over millions of rows.
const BLOATED: &str = "
    SELECT name FROM unnest('{deliveries,events_0,workspaces,queues,tallies,mail}'::text[]) AS name
    WHERE pg_stat_get_dead_tuples(name::regclass)
        > CASE name WHEN 'deliveries' THEN 100000 ELSE 2000 END + pg_stat_get_live_tuples(name::regclass) / 5";

const LITTER: [&str; 3] = [
    "DELETE FROM mail WHERE sent < now() - interval '1 min'",
    "DELETE FROM health_notes WHERE node <> ALL(array(SELECT id FROM nodes))",
    "DELETE FROM deaths WHERE minute < clock_ms() / 60000 - 180",
];

#[derive(Clone, Copy)]
pub(super) struct Limits {
    retention: Duration,
    max_size: Option<u64>,
}

impl From<&Settings> for Limits {
    fn from(settings: &Settings) -> Self {
        Self { retention: settings.history_retention, max_size: settings.history_max_size }
    }
}

impl Node {
    /// Waits for the next round that is this node's.
    async fn next_round(&self) {
        sleep(ROUND).await;
        while self.leases.get(0).is_none() {
            sleep(ROUND).await;
        }
    }

    fn put_off(&self, result: Result<()>) {
        if let (Err(error), Ok(())) = (result, self.health()) {
            tracing::warn!(%error, "the database's housekeeping was put off");
        }
    }
}

pub(super) async fn retain(node: Arc<Node>, limits: Limits) {
    let mut last_rare: Option<Instant> = None;
    loop {
        node.next_round().await;
        if last_rare.is_none_or(|at| at.elapsed() >= RARELY.min(limits.retention / ERAS)) {
            last_rare = Some(Instant::now());
            node.put_off(tidy(&node).await);
        }
        let turned = turn_eras(&node, limits).await;
        let is_held_up = turned != Ok(true);
        node.put_off(turned.map(drop));
        if is_held_up {
            sleep(HELD_UP_PAUSE).await;
        }
    }
}

pub(super) async fn reclaim(node: Arc<Node>) {
    loop {
        node.next_round().await;
        node.put_off(sweep(&node).await);
        node.put_off(vacuum(&node).await);
    }
}

/// Returns whether it could drop all that it should.
async fn turn_eras(node: &Node, limits: Limits) -> Result<bool> {
    let (link, now) = (&node.links.upkeep, node.now());
    let age = |since: i64| Duration::from_millis((now - since).max(0).cast_unsigned());
    let eras = link.query(ERA_SIZES, &[]).await?;
    let mut total: u64 = eras.iter().map(|era| unsigned(era, "bytes")).sum();
    let largest = limits.max_size.map(|max| (max / u64::from(ERAS)).max(SMALLEST_ERA_BYTES));
    if let Some(era) = eras.last().filter(|era| !era.get::<_, bool>("is_empty"))
        && (age(era.get("began")) >= limits.retention / ERAS
            || largest.is_some_and(|largest| unsigned(era, "bytes") >= largest))
    {
        link.query("SELECT begin_era($1, $2)", &[&era.get::<_, i32>("number"), &now]).await?;
    }
    for era in &eras {
        let Some(ended) = era.get("ended") else { break };
        let is_too_much = limits.max_size.is_some_and(|max| total > max);
        if !(age(ended) >= limits.retention || is_too_much || era.get("closing")) {
            break;
        }
        if !drop_era(node, era.get("number")).await? {
            return Ok(false);
        }
        total -= unsigned(era, "bytes");
    }
    Ok(true)
}

/// Each step can be done again, so a node that dies midway leaves nothing amiss.
async fn drop_era(node: &Node, era: i32) -> Result<bool> {
    let link = &node.links.upkeep;
    link.query("SELECT close_era($1)", &[&era]).await?;
    let mut next = Some(Id(0));
    while let Some(after) = next {
        next = link.one("SELECT keep_needed($1, $2)", &[&era, &after]).await?.get(0);
    }
    for table in ["events", "attempts"] {
        let row = link.one("SELECT drop_partition($1, $2)", &[&table, &i64::from(era)]).await?;
        if !row.get::<_, bool>(0) {
            return Ok(false);
        }
    }
    link.query("DELETE FROM eras WHERE number = $1", &[&era]).await.map(|_| true)
}

async fn tidy(node: &Node) -> Result<()> {
    let link = &node.links.upkeep;
    link.query("SELECT prepare_days($1)", &[&node.now()]).await?;
    time::note_step(node).await?;
    for statement in LITTER {
        link.query(statement, &[]).await?;
    }
    let mut next = Some((0, Id(0)));
    while let Some((workspace, after)) = next {
        let rows = link.query("SELECT * FROM drop_unneeded($1, $2)", &[&workspace, &after]).await?;
        next = rows.first().map(|row| (row.get::<_, i32>(0), row.get(1)));
    }
    link.query("SELECT drop_days($1)", &[&node.now()]).await.map(drop)
}

/// Deletes the rows of purged queues and erased workspaces, for a round at most.
async fn sweep(node: &Node) -> Result<()> {
    let (link, began) = (&node.links.upkeep, Instant::now());
    let mut has_swept = false;
    while began.elapsed() < ROUND && link.one("SELECT sweep()", &[]).await?.get(0) {
        has_swept = true;
    }
    if has_swept {
        // The old version of an erased workspace's row still holds its key.
        link.query("VACUUM (TRUNCATE false) workspaces, documents", &[]).await?;
    }
    Ok(())
}

async fn vacuum(node: &Node) -> Result<()> {
    for table in node.links.upkeep.query(BLOATED, &[]).await? {
        let vacuum = format!("VACUUM (SKIP_LOCKED, TRUNCATE false) {}", table.get::<_, &str>(0));
        node.links.upkeep.query(&vacuum, &[]).await?;
    }
    Ok(())
}
