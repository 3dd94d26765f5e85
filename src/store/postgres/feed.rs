//! The PostgreSQL store's [`Queue`]. Taking writes nothing, since a queue has one owner.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use tokio_postgres::Row;

use super::Node;
use super::backlog::Backlog;
use super::reading::Reading;
use super::rows::{Entry, Id, Spot, event_id};
use super::settler::Settling;
use crate::error::{Error, Result};
use crate::model::{Event, SubscriptionId, WorkspaceInfo};
use crate::policy::Moment;
use crate::store::{Delivery, Outcome, Pick, Queue, Signal, Taken, Tenure, Ticket, Want};

const CONGESTION_WAIT: Duration = Duration::from_millis(20);
/// A read fetches this many takes' worth, if there is room to keep them.
const TAKES_A_READ: usize = 8;

const READ: &str = "
    SELECT placed, front.* FROM queues LEFT JOIN LATERAL (
        (SELECT * FROM deliveries WHERE queue = $1 AND lane = 0 AND (rank, place) >= ($2, $3)
         ORDER BY rank, place LIMIT $6)
        UNION ALL
        (SELECT * FROM deliveries WHERE queue = $1 AND lane = 1 AND (rank, place) >= ($4, $5)
         ORDER BY rank, place LIMIT $6)
    ) AS front ON true WHERE number = $1";

const NEWEST: &str = "
    SELECT placed, back.* FROM queues LEFT JOIN LATERAL (
        SELECT * FROM deliveries WHERE queue = $1 AND lane = 0 ORDER BY rank DESC, place DESC LIMIT $2
    ) AS back ON true WHERE number = $1";

const EVENTS: &str = "
    SELECT stored.* FROM unnest($2::uuid[], $3::integer[]) AS wanted (id, era), LATERAL (
        SELECT id, time, type, sealed FROM events
        WHERE workspace = $1 AND id = wanted.id AND era IN (wanted.era, 0) LIMIT 1
    ) AS stored";

#[derive(Clone)]
pub(super) struct Feed {
    node: Arc<Node>,
    workspace: Arc<WorkspaceInfo>,
    subscription: SubscriptionId,
    backlog: Arc<Backlog>,
    number: u64,
}

/// The queue of a subscription that has been purged, or is another node's.
struct Closed;

pub(super) fn open(
    node: &Arc<Node>,
    workspace: &Arc<WorkspaceInfo>,
    subscription: SubscriptionId,
    signal: Arc<Signal>,
) -> Arc<dyn Queue> {
    let queue = node.catalog.queue(subscription).ok();
    let Some((queue, lease)) = queue.and_then(|it| Some((it, node.leases.get(it.shard)?))) else {
        return Arc::new(Closed);
    };
    let backlog = node.backlogs.open(queue, lease);
    let number = {
        let mut state = backlog.state.lock();
        state.reading.restart();
        (state.feed, state.signal) = (state.feed + 1, signal);
        state.feed
    };
    Arc::new(Feed {
        node: node.clone(),
        workspace: workspace.clone(),
        subscription,
        backlog,
        number,
    })
}

/// The queue's last place and its deliveries, from the rows of [`READ`] or [`NEWEST`].
fn entries(rows: &[Row]) -> (i64, Vec<Entry>) {
    let found = rows.iter().filter(|row| row.get::<_, Option<i64>>("place").is_some());
    (rows.first().map_or(0, |row| row.get("placed")), found.map(Entry::read).collect())
}

impl Feed {
    /// `None` once a later feed has been opened.
    fn with<T>(&self, work: impl FnOnce(&mut Reading) -> T) -> Option<T> {
        let mut state = self.backlog.state.lock();
        (state.feed == self.number).then(|| work(&mut state.reading))
    }

    /// Picks deliveries, unless the database must be read first.
    fn pick_known(&self, want: &Want) -> Option<(Vec<Entry>, Option<Moment>)> {
        let _taking = self.backlog.taking.try_lock().ok().filter(|_| want.pick == Pick::Oldest)?;
        self.with(|reading| {
            reading.begin_take();
            (!reading.needs_read(want)).then(|| reading.pick(want))
        })?
    }

    async fn read_and_pick(&self, want: Want) -> Result<(Vec<Entry>, Option<Moment>)> {
        let _taking = self.backlog.taking.lock().await;
        if want.pick == Pick::Probe
            && let Some(newest) = self.newest().await?
        {
            return Ok((vec![newest], Some(want.due_by)));
        }
        self.with(Reading::begin_take);
        while let Some(Some(from)) =
            self.with(|it| it.needs_read(&want).then(|| it.begin_read(&want)))
        {
            self.read(from, want.count).await?;
        }
        Ok(self.with(|reading| reading.pick(&want)).unwrap_or_default())
    }

    async fn read(&self, from: [Spot; 2], count: usize) -> Result<()> {
        let room = self.node.backlogs.room();
        let limit = count.saturating_mul(TAKES_A_READ).min(room).max(count).clamp(16, 10_000);
        let ([ready, timed], queue) = (from, self.backlog.queue.number);
        let params = [
            &queue as _,
            &ready.0 as _,
            &ready.1 as _,
            &timed.0 as _,
            &timed.1 as _,
            &(limit as i64) as _,
        ];
        let found = self.node.links.requests.query(READ, &params).await.map(|rows| entries(&rows));
        let reading = &mut self.backlog.state.lock().reading;
        let result = found.map(|(placed, entries)| reading.end_read(from, limit, placed, entries));
        if result.is_err() {
            reading.fail_read(from);
        }
        reading.end_look(room.max(limit));
        result
    }

    /// Holds the newest delivery that has never been tried.
    async fn newest(&self) -> Result<Option<Entry>> {
        let Some(held) = self.with(Reading::begin_look) else { return Ok(None) };
        let (queue, limit) = (self.backlog.queue.number, held as i64 + 1);
        let rows = self.node.links.requests.query(NEWEST, &[&queue, &limit]).await;
        let newest = rows.map(|rows| {
            let (placed, entries) = entries(&rows);
            self.with(|reading| reading.hold_first(placed, entries)).flatten()
        });
        self.backlog.state.lock().reading.end_look(self.node.backlogs.room());
        newest
    }

    fn recent(&self, picked: &[Entry]) -> Vec<Option<Event>> {
        self.node.recent.get(picked.iter().map(|entry| entry.event))
    }

    /// Fills the gaps in `events`.
    async fn load(&self, picked: &[Entry], events: &mut [Option<Event>]) -> Result<()> {
        let missing = picked.iter().zip(&*events).filter(|(_, event)| event.is_none());
        let (ids, eras): (Vec<_>, Vec<_>) = missing.map(|(it, _)| (Id(it.event.0), it.era)).unzip();
        if ids.is_empty() {
            return Ok(());
        }
        let number = self.workspace.number.0.cast_signed();
        let rows = self.node.links.requests.query(EVENTS, &[&number, &ids, &eras]).await?;
        let mut rows = rows.iter().peekable();
        for (entry, event) in picked.iter().zip(&mut *events) {
            if let Some(row) = rows.next_if(|row| event_id(row, "id") == entry.event) {
                *event = self.node.open_event(&self.workspace, row)?;
            }
        }
        self.node.recent.extend(events.iter().flatten().cloned());
        Ok(())
    }

    fn hand_out(
        &self,
        picked: Vec<Entry>,
        events: Vec<Option<Event>>,
        next_due: Option<Moment>,
    ) -> Taken {
        let deliver = |(Entry { ticket, .. }, event): (Entry, Option<Event>)| {
            if event.is_none() {
                let metrics = &self.node.metrics;
                self.settle(vec![Outcome::of_damaged(ticket, self.subscription, metrics)]);
            }
            Some(Delivery { event: event?, ticket })
        };
        Taken { deliveries: picked.into_iter().zip(events).filter_map(deliver).collect(), next_due }
    }
}

impl Queue for Feed {
    fn take(&self, want: Want) -> BoxFuture<'static, Result<Taken>> {
        if self.node.outbox.is_congested() {
            let next_due = Some(self.node.clock.now() + CONGESTION_WAIT);
            return ready(Ok(Taken { deliveries: Vec::new(), next_due })).boxed();
        }
        let mut known =
            self.pick_known(&want).map(|(picked, due)| (self.recent(&picked), picked, due));
        if let Some((events, picked, due)) = known.take_if(|it| it.0.iter().all(Option::is_some)) {
            return ready(Ok(self.hand_out(picked, events, due))).boxed();
        }
        let feed = self.clone();
        let task = self.node.runtime.spawn(async move {
            let (mut events, picked, next_due) = match known {
                Some(known) => known,
                None => {
                    let (picked, next_due) = feed.read_and_pick(want).await?;
                    (feed.recent(&picked), picked, next_due)
                }
            };
            if let Err(error) = feed.load(&picked, &mut events).await {
                feed.release(picked.iter().map(|entry| entry.ticket).collect());
                return Err(error);
            }
            Ok(feed.hand_out(picked, events, next_due))
        });
        task.map(|result| result.map_err(|_| Error::ShutDown)?).boxed()
    }

    fn settle(&self, outcomes: Vec<Outcome>) {
        let mut state = self.backlog.state.lock();
        let is_current = state.feed == self.number;
        let begin = |Outcome { attempt, delivery }| {
            let delivery = match delivery {
                Some(_) if !is_current => return None,
                Some((ticket, fate)) => Some((state.reading.begin_settling(&ticket)?, fate)),
                None => None,
            };
            Some(Settling { attempt, delivery })
        };
        let outcomes = outcomes.into_iter().filter_map(begin).collect();
        drop(state);
        self.node.outbox.push(&self.backlog, outcomes);
    }

    fn release(&self, tickets: Vec<Ticket>) {
        let room = self.node.backlogs.room();
        self.with(|reading| tickets.iter().for_each(|ticket| reading.release(ticket, room)));
    }

    fn tenure(&self) -> Tenure {
        self.node.leases.tenure(&self.backlog.lease)
    }
}

impl Queue for Closed {
    fn take(&self, _: Want) -> BoxFuture<'static, Result<Taken>> {
        ready(Ok(Taken::default())).boxed()
    }

    fn settle(&self, _: Vec<Outcome>) {}

    fn release(&self, _: Vec<Ticket>) {}

    fn tenure(&self) -> Tenure {
        Tenure::Over
    }
}
