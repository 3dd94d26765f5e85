//! The one look that a node takes for all that others may have done: documents, queues and mail.
//!
//! It is also how the node knows whether the database is there.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout};

use super::Node;
use crate::error::{Error, Result};
use crate::store::Revision;

/// Without a hint. It bounds how long a lost hint delays anything.
const INTERVAL: Duration = Duration::from_millis(200);
/// Polls rest this many times as long as they take, within bounds, however often they are asked for.
const REST_FACTOR: u32 = 3;
const REST: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(50));

/// Every transaction that this poll cannot see is at or after its `horizon`, so the next misses none.
const POLL: &str = "
    WITH letters AS (DELETE FROM mail WHERE recipient = $1 RETURNING sender, sent, sealed)
    SELECT (SELECT revision FROM installation) AS revision,
        pg_snapshot_xmin(pg_current_snapshot())::text AS horizon,
        array(SELECT sender FROM letters) AS senders, array(SELECT sealed FROM letters) AS letters,
        array(SELECT greatest(clock_ms() - date_part('epoch', sent) * 1000, 0)::bigint FROM letters) AS ages,
        coalesce(array_agg(number), '{}') AS queues, coalesce(array_agg(placed), '{}') AS placed,
        coalesce(array_agg(last_timed), '{}') AS last_timed
    FROM queues
    WHERE touched >= $2::text::xid8 AND shard = ANY(array(SELECT number FROM shards WHERE node = $1))";

#[derive(Default)]
pub(super) struct Poller {
    wake: Notify,
    waiting: Mutex<Vec<oneshot::Sender<Result<()>>>>,
}

impl Poller {
    pub fn wake(&self) {
        self.wake.notify_one();
    }

    /// Waits for a poll that begins after this call.
    pub async fn next(&self) -> Result<()> {
        let (reply, answer) = oneshot::channel();
        self.waiting.lock().push(reply);
        self.wake();
        answer.await.map_err(|_| Error::ShutDown)?
    }

    pub fn close(&self) {
        self.waiting.lock().clear();
    }
}

pub(super) async fn run(node: Arc<Node>) {
    let mut horizon = "0".to_owned();
    loop {
        let (began, waiting) = (Instant::now(), std::mem::take(&mut *node.poller.waiting.lock()));
        let result = poll(&node, &mut horizon).await;
        let rest = if result.is_ok() { began.elapsed() * REST_FACTOR } else { REST.1 };
        waiting.into_iter().for_each(|reply| drop(reply.send(result.clone())));
        sleep(rest.clamp(REST.0, REST.1)).await;
        let _ = timeout(INTERVAL, node.poller.wake.notified()).await;
    }
}

async fn poll(node: &Arc<Node>, horizon: &mut String) -> Result<()> {
    let sent = node.clock.now();
    let row = node.links.poll.one(POLL, &[&node.leases.node(), horizon]).await;
    note_outage(node, row.as_ref().err());
    let row = row?;
    let (placed, last_timed): (Vec<i64>, Vec<i64>) = (row.get("placed"), row.get("last_timed"));
    for (queue, (placed, last_timed)) in
        row.get::<_, Vec<i32>>("queues").into_iter().zip(placed.into_iter().zip(last_timed))
    {
        node.backlogs.get(queue).inspect(|backlog| backlog.hear(placed, last_timed));
    }
    // A queue that is opened after this was sent is read from its head, and sees all before `horizon`.
    *horizon = row.get("horizon");
    let followed = node.follow(Revision(row.get("revision"))).await;
    if followed.is_ok() && node.leases.saw_catalog(sent) {
        node.backlogs.wake_all();
    }
    let letters =
        row.get::<_, Vec<i32>>("senders").into_iter().zip(row.get::<_, Vec<&[u8]>>("letters"));
    for ((sender, sealed), age_ms) in letters.zip(row.get::<_, Vec<i64>>("ages")) {
        node.receive(sender, sent.before(Duration::from_millis(age_ms.cast_unsigned())), sealed);
    }
    followed
}

fn note_outage(node: &Node, error: Option<&Error>) {
    match (node.health().is_ok(), error) {
        (true, None) => return,
        (true, Some(error)) => tracing::error!(%error, "the database is away"),
        (false, None) => {
            tracing::info!("the database is back");
            node.leases.review();
        }
        (false, Some(_)) => {}
    }
    if error.is_some() {
        node.links.all().iter().for_each(|link| link.distrust());
    }
    node.outage.send_replace(error.cloned());
}
