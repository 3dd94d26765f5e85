//! What is waiting and what is dead: lists, counts and repairs.

use std::sync::Arc;

use tokio_postgres::Row;

use super::Node;
use super::hints::Hint;
use super::rows::{FIRST, Id, LAST, Spot, count, event_id, lane, spot, unsigned};
use crate::error::{Error, Result};
use crate::model::{
    Cursor, DeadLetter, DeliveryId, DeliveryState, DeliveryStatus, Failure, Page, Paging, Period,
    Stats, SubscriptionId, Timestamp, WorkspaceInfo, WorkspaceNo,
};
use crate::policy::Moment;
use crate::store::{Letters, PAGE_BYTES, Repair};

/// A delivery that has no row has been delivered, if its last attempt says so.
const DELIVERY: &str = "
    SELECT lane, due, attempts FROM delivery_of($1, $2)
    UNION ALL
    SELECT NULL, 0, number FROM (
        SELECT * FROM attempts WHERE event = $1 AND queue + 0 = $2 ORDER BY ordinal + 0 DESC LIMIT 1
    ) AS last WHERE failure = 0
    LIMIT 1";

const PENDING: &str = "
    SELECT front.* FROM unnest($2::bigint[], $3::bigint[]) WITH ORDINALITY AS start (rank, place, n),
    LATERAL (
        SELECT * FROM deliveries
        WHERE queue = $1 AND lane = (n - 1)::smallint AND (rank, place) >= (start.rank, start.place)
        ORDER BY rank, place LIMIT $4
    ) AS front";

const DEAD: &str = "
    SELECT letters.*, subscription FROM unnest($1::integer[], $2::uuid[]) AS wanted (number, subscription),
    LATERAL (
        SELECT * FROM deliveries
        WHERE queue = number AND lane = 3 AND (rank, place) <= ($3, $4 - (number > $5)::integer::bigint)
        ORDER BY rank DESC, place DESC LIMIT $6
    ) AS letters
    ORDER BY rank DESC, place DESC, queue DESC LIMIT $6";

const TOTALS: &str = "
    SELECT coalesce(sum(published), 0)::bigint AS published,
        coalesce(sum(own.delivered + coalesce(living.delivered, 0)), 0)::bigint AS delivered,
        coalesce(sum(own.failed + coalesce(living.failed, 0)), 0)::bigint AS failed
    FROM unnest($1::integer[]) AS wanted,
    LATERAL (SELECT * FROM workspaces WHERE number = wanted LIMIT 1) AS own,
    LATERAL (
        SELECT sum(delivered) AS delivered, sum(failed) AS failed
        FROM queues, LATERAL (SELECT * FROM tallies WHERE queue = queues.number LIMIT 1) AS tally
        WHERE workspace = wanted
    ) AS living";

const TALLIES: &str = "
    SELECT n, delivered, failed, dead, placed - ended AS pending,
        (SELECT coalesce(sum(deaths), 0)::bigint FROM deaths WHERE queue = number AND minute >= $2) AS inflow,
        CASE WHEN placed > ended THEN least(
            (SELECT since FROM deliveries WHERE queue = number AND lane = 0 ORDER BY rank, place LIMIT 1),
            (SELECT since FROM deliveries WHERE queue = number AND lane IN (1, 2) ORDER BY since LIMIT 1)
        ) END AS oldest
    FROM unnest($1::uuid[]) WITH ORDINALITY AS wanted (id, n),
    LATERAL (SELECT * FROM queues WHERE subscription = id LIMIT 1) AS own,
    LATERAL (SELECT * FROM tallies WHERE queue = number LIMIT 1) AS tally";

fn ms(time: Timestamp) -> i64 {
    time.unix_ms().cast_signed()
}

impl Node {
    pub async fn delivery(
        &self,
        workspace: WorkspaceNo,
        id: DeliveryId,
    ) -> Result<Option<DeliveryStatus>> {
        let queue = self.catalog.queue(id.subscription).ok();
        let Some(queue) = queue.filter(|queue| queue.workspace == workspace) else {
            return Ok(None);
        };
        let rows = self.links.requests.query(DELIVERY, &[&Id(id.event.0), &queue.number]).await?;
        Ok(rows.first().map(|row| self.status(id, row)))
    }

    fn status(&self, id: DeliveryId, row: &Row) -> DeliveryStatus {
        let due = Timestamp::from_unix_ms(self.clock.unix_ms_of(Moment(unsigned(row, "due"))));
        let (state, next) = match row.get("lane") {
            None => (DeliveryState::Delivered, None),
            Some(lane::DEAD) => (DeliveryState::Dead, None),
            Some(lane::PARKED) => (DeliveryState::Pending, None),
            Some(_) => (DeliveryState::Pending, Some(due)),
        };
        DeliveryStatus::new(id, state, count(row, "attempts"), next)
    }

    /// The ready and timed lanes merged by when they are due, and then the parked one. The cursor
    /// is the next spot of each.
    pub async fn pending(
        &self,
        subscription: SubscriptionId,
        paging: Paging,
    ) -> Result<Page<DeliveryStatus>> {
        let from = paging.place::<[Spot; 3]>('p')?.unwrap_or([FIRST; 3]);
        let queue = self.catalog.queue(subscription)?.number;
        let (ranks, places): (Vec<_>, Vec<_>) = from.into_iter().unzip();
        let limit = paging.limit as i64 + 1;
        let rows = self.links.requests.query(PENDING, &[&queue, &ranks, &places, &limit]).await?;
        let mut lanes = [lane::READY, lane::TIMED, lane::PARKED].map(|lane| {
            rows.iter().filter(move |row| row.get::<_, i16>("lane") == lane).peekable()
        });
        let (mut data, mut timed_from) = (Vec::new(), from[1]);
        while data.len() < paging.limit {
            let rank = |lane: usize| Some((lane == 2, unsigned(lanes[lane].peek()?, "due"), lane));
            let Some(row) = (0..3).filter_map(rank).min().and_then(|(.., it)| lanes[it].next())
            else {
                break;
            };
            if row.get::<_, i16>("lane") == lane::TIMED {
                timed_from = (spot(row).0, spot(row).1 + 1);
            }
            data.push(self.status(DeliveryId { event: event_id(row, "event"), subscription }, row));
        }
        let mut next = lanes.map(|mut lane| lane.next().map_or(LAST, spot));
        if next[0] != LAST {
            // A first try that is still unlisted may fail, and come back ahead of the timed head.
            next[1] = timed_from;
        }
        Ok(Page { data, next_cursor: (next != [LAST; 3]).then(|| Cursor::new('p', &next)) })
    }

    pub async fn dead(
        &self,
        workspace: &Arc<WorkspaceInfo>,
        subscriptions: Vec<SubscriptionId>,
        paging: Paging,
    ) -> Result<Page<DeadLetter>> {
        let ((rank, place), queue) = paging.place::<(Spot, i32)>('d')?.unwrap_or((LAST, i32::MAX));
        let find = |id| {
            Some((
                self.catalog.queue(id).ok().filter(|it| it.workspace == workspace.number)?.number,
                Id(id.0),
            ))
        };
        let (queues, ids): (Vec<_>, Vec<_>) = subscriptions.into_iter().filter_map(find).unzip();
        let (limit, place) = (paging.limit as i64 + 1, place.max(0));
        let rows = self
            .links
            .requests
            .query(DEAD, &[&queues, &ids, &rank, &place, &queue, &limit])
            .await?;
        let mut bytes = 0;
        let fits = |row: &&Row| {
            let has_room = bytes < PAGE_BYTES;
            bytes += count(row, "weight") as usize;
            has_room
        };
        let (shown, rest) = rows.split_at(rows.iter().take(paging.limit).take_while(fits).count());
        let events =
            self.events_by_id(workspace, shown.iter().map(|row| event_id(row, "event"))).await?;
        let letter = |row: &Row| {
            let event = events.get(&event_id(row, "event"))?.clone();
            let subscription = SubscriptionId(row.get::<_, Id>("subscription").0);
            Some(DeadLetter {
                subscription_id: subscription,
                delivery_id: DeliveryId { event: event.id(), subscription },
                attempts: count(row, "attempts"),
                dead_at: Timestamp::from_unix_ms(unsigned(row, "rank")),
                replay_count: count(row, "replays"),
                last_error: Failure::from_code(row.get::<_, i16>("failure").cast_unsigned())?,
                event,
            })
        };
        Ok(Page {
            data: shown.iter().filter_map(letter).collect(),
            next_cursor: rest
                .first()
                .map(|row| Cursor::new('d', &(spot(row), row.get::<_, i32>("queue")))),
        })
    }

    pub async fn repair(
        &self,
        workspace: WorkspaceNo,
        subscription: SubscriptionId,
        repair: Repair,
    ) -> Result<u64> {
        let queue = self.catalog.queue(subscription)?;
        if queue.workspace != workspace {
            return Err(Error::NotFound("subscription"));
        }
        let is_replay = !matches!(repair, Repair::DiscardDead(_));
        let is_resend = matches!(repair, Repair::Resend(_));
        let (events, period, limit) = match repair {
            Repair::ReplayDead(letters) | Repair::DiscardDead(letters) => match letters {
                Letters::Of(id) => (Some(vec![Id(id.0)]), Period::default(), 0),
                Letters::DiedIn(period, limit) => {
                    (None, period, limit.try_into().unwrap_or(i64::MAX))
                }
            },
            Repair::Resend(mut ids) => {
                ids.sort();
                ids.dedup();
                (Some(ids.into_iter().map(|id| Id(id.0)).collect()), Period::default(), 0)
            }
        };
        let (number, since, until) =
            (workspace.0.cast_signed(), ms(period.start()), ms(period.end()));
        let row = self
            .links
            .requests
            .one(
                "SELECT repair($1, $2, $3, $4, $5, $6, $7, $8, $9)",
                &[
                    &number,
                    &queue.number,
                    &events,
                    &since,
                    &until,
                    &limit,
                    &is_replay,
                    &is_resend,
                    &self.now(),
                ],
            )
            .await?;
        let changed = row.get::<_, Option<i64>>(0).ok_or(Error::NotFound("subscription"))?;
        if is_replay && changed > 0 {
            match self.backlogs.get(queue.number) {
                Some(backlog) => backlog.doubt(),
                None => self.hint(Hint::Poll),
            }
        }
        Ok(changed.cast_unsigned())
    }

    pub async fn totals(&self, workspaces: Vec<WorkspaceNo>) -> Result<Stats> {
        let numbers: Vec<_> = workspaces.into_iter().map(|number| number.0.cast_signed()).collect();
        let row = self.links.requests.one(TOTALS, &[&numbers]).await?;
        Ok(Stats {
            published: unsigned(&row, "published"),
            delivered: unsigned(&row, "delivered"),
            failed_attempts: unsigned(&row, "failed"),
            ..Stats::default()
        })
    }

    pub async fn tallies(&self, subscriptions: Vec<SubscriptionId>) -> Result<Vec<Stats>> {
        let ids: Vec<_> = subscriptions.into_iter().map(|id| Id(id.0)).collect();
        let mut tallies = vec![Stats::default(); ids.len()];
        if ids.is_empty() {
            return Ok(tallies);
        }
        let an_hour_ago = ms(Timestamp::now()) / 60_000 - 60;
        for row in self.links.requests.query(TALLIES, &[&ids, &an_hour_ago]).await? {
            let age = row.get::<_, Option<i64>>("oldest").map_or(0, |since| self.now() - since);
            tallies[unsigned(&row, "n") as usize - 1] = Stats {
                delivered: unsigned(&row, "delivered"),
                failed_attempts: unsigned(&row, "failed"),
                pending: unsigned(&row, "pending"),
                dead: unsigned(&row, "dead"),
                dlq_inflow: unsigned(&row, "inflow"),
                oldest_pending_ms: age.max(0).cast_unsigned(),
                ..Stats::default()
            };
        }
        Ok(tallies)
    }
}
