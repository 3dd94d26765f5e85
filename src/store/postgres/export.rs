//! Writes a backup from one snapshot of the database.

use tokio_postgres::Row;

use super::Node;
use super::link::{LONG_PATIENCE, Link, Session};
use super::rows::{Entry, Id, count, lane, unsigned};
use crate::error::{Error, Result};
use crate::model::{Timestamp, WorkspaceNo};
use crate::policy::Moment;
use crate::store::backup::{Export, Item, SavedAttempt, SavedDelivery, SavedEvent, WrappedKey};
use crate::store::cipher::Idempotency;

/// Dropping a partition ignores snapshots, so retention is held off before this one is taken.
const BEGIN: &str = "SELECT pg_advisory_lock_shared(x'686f6f6b'::integer, 4)";
const SNAPSHOT: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
    SET LOCAL idle_in_transaction_session_timeout = '5min'";

/// Those that are neither erased nor only reserved.
const LIVING: &str =
    "(SELECT * FROM workspaces WHERE sealed_key IS NOT NULL AND changed > 0) AS living";

const START: &str = "
    SELECT coalesce(max(number), 0) + 1 AS next_workspace,
        (array_agg(last ORDER BY last DESC NULLS LAST))[1] AS last_event
    FROM workspaces LEFT JOIN LATERAL (
        SELECT id AS last FROM events WHERE workspace = number ORDER BY id DESC LIMIT 1
    ) AS newest ON true";

const DOCUMENTS: &str = "
    SELECT workspace, id, sealed, coalesce((SELECT ordered FROM queues WHERE number = queue), false) AS ordered
    FROM documents ORDER BY workspace, id";

const COUNTS: &str = "
    SELECT (SELECT subscription FROM queues WHERE number = queue), delivered, failed,
        array(SELECT minute FROM deaths WHERE queue = tallies.queue ORDER BY minute) AS minutes,
        array(SELECT deaths FROM deaths WHERE queue = tallies.queue ORDER BY minute) AS deaths
    FROM tallies";

const OF_QUEUE: &str = "LATERAL (SELECT workspace, subscription FROM queues WHERE queues.number = queue LIMIT 1) AS own";

/// Rows for one fetch. An event may be a megabyte.
const EVENTS_AT_ONCE: usize = 64;
const ROWS_AT_ONCE: usize = 1000;
const ATTEMPTS_AN_ITEM: usize = 64;

struct Exporter {
    session: Session,
    out: Export,
    cursors: usize,
}

impl Exporter {
    /// Writes the items that `convert` makes of a query's rows, some rows at a time.
    async fn copy(
        &mut self,
        query: &str,
        at_once: usize,
        convert: impl Fn(&[Row]) -> Result<Vec<Item>>,
    ) -> Result<()> {
        self.cursors += 1;
        self.session
            .run(&format!("DECLARE part_{} NO SCROLL CURSOR FOR {query}", self.cursors))
            .await?;
        let fetch = format!("FETCH {at_once} FROM part_{}", self.cursors);
        loop {
            let rows = self.session.query(&fetch, &[]).await?;
            for item in convert(&rows)? {
                self.out.push(&item).await?;
            }
            if rows.len() < at_once {
                return Ok(());
            }
        }
    }
}

fn each(convert: impl Fn(&Row) -> Item) -> impl Fn(&[Row]) -> Result<Vec<Item>> {
    move |rows| Ok(rows.iter().map(&convert).collect())
}

/// Makes an item of each run of at most `most` rows of one queue.
fn by_queue(
    most: usize,
    convert: impl Fn(WorkspaceNo, u128, &[Row]) -> Item,
) -> impl Fn(&[Row]) -> Result<Vec<Item>> {
    move |rows| {
        let runs = rows.chunk_by(|one, next| count(one, "queue") == count(next, "queue"));
        let item = |run: &[Row]| convert(workspace(&run[0]), id(&run[0], "subscription"), run);
        Ok(runs.flat_map(|run| run.chunks(most)).map(item).collect())
    }
}

fn id(row: &Row, column: &str) -> u128 {
    row.get::<_, Id>(column).0
}

fn workspace(row: &Row) -> WorkspaceNo {
    WorkspaceNo(count(row, "workspace"))
}

impl Node {
    pub async fn export(&self, out: Export) -> Result<()> {
        self.health()?;
        let session = Link::alone(&self.address, LONG_PATIENCE)?.session().await?;
        session.run(BEGIN).await?;
        session.run(SNAPSHOT).await?;
        let mut to = Exporter { session, out, cursors: 0 };
        to.copy(START, 2, each(start)).await?;

        let workspaces = format!(
            "SELECT number AS workspace, sealed_key, published,
                living.delivered + coalesce(queued.delivered, 0)::bigint AS delivered,
                living.failed + coalesce(queued.failed, 0)::bigint AS failed
            FROM {LIVING}, LATERAL (
                SELECT sum(delivered) AS delivered, sum(failed) AS failed FROM tallies
                WHERE queue = ANY(array(SELECT number FROM queues WHERE workspace = living.number))
            ) AS queued"
        );
        to.copy(&workspaces, ROWS_AT_ONCE, each(saved_workspace)).await?;
        to.copy(DOCUMENTS, ROWS_AT_ONCE, |rows| rows.iter().map(document).collect()).await?;
        to.copy(COUNTS, ROWS_AT_ONCE, each(counts)).await?;

        // Only the names are sorted, and the payloads fetched afterwards.
        let events = format!(
            "SELECT stored.* FROM (
                SELECT workspace, id, era FROM {LIVING},
                LATERAL (SELECT * FROM events WHERE workspace = number OFFSET 0) AS own ORDER BY id OFFSET 0
            ) AS named, LATERAL (
                SELECT * FROM events WHERE workspace = named.workspace AND id = named.id AND era = named.era LIMIT 1
            ) AS stored"
        );
        to.copy(&events, EVENTS_AT_ONCE, each(event)).await?;
        let keys = format!("SELECT * FROM idempotency WHERE expires > {}", self.now());
        to.copy(&keys, ROWS_AT_ONCE, each(key)).await?;
        let attempts = format!("SELECT * FROM attempts, {OF_QUEUE} ORDER BY ordinal");
        let item = |workspace, subscription, rows: &[Row]| Item::Attempts {
            workspace,
            subscription,
            attempts: rows.iter().map(attempt).collect(),
        };
        to.copy(&attempts, ROWS_AT_ONCE, by_queue(ATTEMPTS_AN_ITEM, item)).await?;

        let deliveries = format!("SELECT * FROM deliveries, {OF_QUEUE} ORDER BY queue, place");
        let item = |workspace, subscription, rows: &[Row]| {
            let deliveries = rows.iter().map(|row| self.saved_delivery(row)).collect();
            Item::Deliveries { workspace, subscription, deliveries }
        };
        to.copy(&deliveries, ROWS_AT_ONCE, by_queue(ROWS_AT_ONCE, item)).await?;
        to.out.finish().await
    }

    fn saved_delivery(&self, row: &Row) -> SavedDelivery {
        let Entry { ticket, event, .. } = Entry::read(row);
        let wall = |moment: Moment| self.clock.unix_ms_of(moment);
        let is_dead = row.get::<_, i16>("lane") == lane::DEAD;
        SavedDelivery {
            event: event.0,
            attempts: ticket.attempts,
            replays: ticket.replays,
            due: if is_dead { unsigned(row, "rank") } else { wall(ticket.due) },
            since: wall(ticket.since),
            timed: ticket.timed,
            key: ticket.key,
            dead: is_dead.then(|| row.get::<_, i16>("failure").cast_unsigned()),
        }
    }
}

fn start(row: &Row) -> Item {
    Item::Start {
        taken_at: Timestamp::now().unix_ms(),
        next_workspace: WorkspaceNo(count(row, "next_workspace")),
        last_event: row.get::<_, Option<Id>>("last_event").map_or(0, |id| id.0),
    }
}

fn saved_workspace(row: &Row) -> Item {
    Item::Workspace {
        number: workspace(row),
        key: WrappedKey(row.get("sealed_key")),
        published: unsigned(row, "published"),
        delivered: unsigned(row, "delivered"),
        failed_attempts: unsigned(row, "failed"),
    }
}

fn document(row: &Row) -> Result<Item> {
    Ok(Item::Document {
        workspace: workspace(row),
        id: postcard::from_bytes(row.get("id")).map_err(Error::storage)?,
        ordered: row.get("ordered"),
        sealed: row.get("sealed"),
    })
}

fn counts(row: &Row) -> Item {
    let numbers = |column| row.get::<_, Vec<i64>>(column).into_iter().map(i64::cast_unsigned);
    Item::Counts {
        subscription: id(row, "subscription"),
        delivered: unsigned(row, "delivered"),
        failed_attempts: unsigned(row, "failed"),
        deaths: numbers("minutes").zip(numbers("deaths")).collect(),
    }
}

fn event(row: &Row) -> Item {
    Item::Event(SavedEvent {
        workspace: workspace(row),
        id: id(row, "id"),
        time: unsigned(row, "time"),
        event_type: row.get("type"),
        ordering: unsigned(row, "key"),
        idempotency: None,
        sealed: row.get("sealed"),
    })
}

fn key(row: &Row) -> Item {
    let (key, content) = (id(row, "key").to_be_bytes(), unsigned(row, "content").to_be_bytes());
    Item::Key { event: id(row, "event"), idempotency: Idempotency { key, content } }
}

fn attempt(row: &Row) -> SavedAttempt {
    SavedAttempt {
        event: id(row, "event"),
        number: count(row, "number"),
        at: unsigned(row, "began"),
        duration_ms: count(row, "duration_ms"),
        status: row.get::<_, Option<i16>>("status").map(i16::cast_unsigned),
        failure: row.get::<_, i16>("failure").cast_unsigned(),
        internal: row.get("internal"),
        sealed_response: row.get("sealed_response"),
    }
}
