//! Reading the history: events and their attempts.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tokio_postgres::Row;

use super::Node;
use super::rows::{Id, count, event_id, unsigned};
use crate::error::Result;
use crate::model::{
    Attempt, Cursor, DeliveryId, Event, EventId, Failure, Page, Paging, SubscriptionId, Timestamp,
    WorkspaceInfo, WorkspaceNo,
};
use crate::store::cipher::Purpose;
use crate::store::{AttemptsOf, Direction, PAGE_BYTES, Search};

/// The most events that one page looks at.
const EVENTS_A_PAGE: usize = 10_000;
/// How far an id's time can be ahead of its event's.
pub(super) const ID_LEAD: Duration = Duration::from_secs(1);

const BY_ID: &str = "
    SELECT stored.* FROM unnest($2::uuid[]) AS wanted, LATERAL (
        SELECT id, time, type, sealed FROM events WHERE workspace = $1 AND id = wanted LIMIT 1
    ) AS stored";

impl Node {
    /// `None` if it is damaged.
    pub fn open_event(&self, workspace: &Arc<WorkspaceInfo>, row: &Row) -> Result<Option<Event>> {
        let cipher = self.catalog.cipher(workspace.number)?;
        let (id, time) = (event_id(row, "id"), Timestamp::from_unix_ms(unsigned(row, "time")));
        let draft = cipher.open_event(row.get("type"), row.get("sealed"));
        Ok(draft.map(|draft| Event::new(id, time, workspace.clone(), draft)))
    }

    pub async fn events_by_id(
        &self,
        workspace: &Arc<WorkspaceInfo>,
        ids: impl Iterator<Item = EventId>,
    ) -> Result<HashMap<EventId, Event>> {
        let ids: Vec<_> = ids.map(|id| Id(id.0)).collect();
        if ids.is_empty() {
            return Ok(HashMap::default());
        }
        let rows =
            self.links.requests.query(BY_ID, &[&workspace.number.0.cast_signed(), &ids]).await?;
        // An erased workspace's rows outlast its key for a moment.
        let events = rows.iter().filter_map(|row| self.open_event(workspace, row).ok()?);
        Ok(events.map(|event| (event.id(), event)).collect())
    }

    pub async fn events(
        &self,
        workspace: &Arc<WorkspaceInfo>,
        search: Search,
        paging: Paging,
    ) -> Result<Page<Event>> {
        let mut first = EventId::first_at(search.period.start()).0;
        let mut last = EventId::first_at(search.period.end() + ID_LEAD).0;
        let mut next = paging.place::<u128>('e')?;
        let order = if search.direction == Direction::NewestFirst { "DESC" } else { "ASC" };
        let sql = format!(
            "SELECT id, time, type, weight FROM events
            WHERE workspace = $1 AND id BETWEEN $2 AND $3 ORDER BY id {order} LIMIT $4"
        );
        let is_wanted = |row: &Row| {
            (search.types.is_empty() || search.types.iter().any(|it| it.matches(row.get("type"))))
                && search.period.contains(Timestamp::from_unix_ms(unsigned(row, "time")))
        };
        let (mut ids, mut bytes, number) = (Vec::new(), 0, workspace.number.0.cast_signed());
        // Most pages are filled by the first, short look.
        for limit in [paging.limit + 1, EVENTS_A_PAGE] {
            match (next.take(), search.direction) {
                (Some(next), Direction::NewestFirst) => last = last.min(next),
                (Some(next), Direction::OldestFirst) => first = first.max(next),
                (None, _) => {}
            }
            let params = [&number as _, &Id(first) as _, &Id(last) as _, &(limit as i64 + 1) as _];
            let mut is_full = false;
            for (index, row) in self.links.requests.query(&sql, &params).await?.iter().enumerate() {
                is_full = is_wanted(row) && (ids.len() == paging.limit || bytes >= PAGE_BYTES);
                if is_full || index == limit {
                    next = Some(event_id(row, "id").0);
                    break;
                }
                if is_wanted(row) {
                    bytes += count(row, "weight") as usize;
                    ids.push(event_id(row, "id"));
                }
            }
            if is_full || next.is_none() {
                break;
            }
        }
        let mut events = self.events_by_id(workspace, ids.iter().copied()).await?;
        Ok(Page {
            data: ids.iter().filter_map(|id| events.remove(id)).collect(),
            next_cursor: next.map(|id| Cursor::new('e', &id)),
        })
    }

    pub async fn attempts(
        &self,
        workspace: WorkspaceNo,
        of: AttemptsOf,
        paging: Paging,
    ) -> Result<Page<Attempt>> {
        let next = paging.place::<i64>('a')?.unwrap_or(i64::MAX);
        let of_queue =
            "queue = (SELECT queues.number FROM queues WHERE subscription = $1 AND workspace = $2)";
        let (id, condition) = match of {
            AttemptsOf::Event(id) => (
                id.0,
                "event = $1 AND (SELECT workspace FROM queues WHERE queues.number = queue) = $2"
                    .into(),
            ),
            AttemptsOf::Subscription(id) => (id.0, of_queue.into()),
            AttemptsOf::FailuresOf(id) => (id.0, format!("{of_queue} AND failure <> 0")),
        };
        // "+ 0" keeps an event's attempts from being sought in the index by queue.
        let ordinal = if let AttemptsOf::Event(_) = of { "ordinal + 0" } else { "ordinal" };
        let sql = format!(
            "SELECT attempts.*, (SELECT subscription FROM queues WHERE queues.number = queue) FROM attempts
            WHERE {condition} AND {ordinal} <= $3 ORDER BY {ordinal} DESC LIMIT $4"
        );
        let params = [
            &Id(id) as _,
            &workspace.0.cast_signed() as _,
            &next as _,
            &(paging.limit as i64 + 1) as _,
        ];
        let rows = self.links.requests.query(&sql, &params).await?;
        let next_cursor =
            rows.get(paging.limit).map(|row| Cursor::new('a', &row.get::<_, i64>("ordinal")));
        let data = rows.iter().take(paging.limit).map(|row| self.open_attempt(workspace, row));
        Ok(Page { data: data.collect::<Result<_>>()?, next_cursor })
    }

    fn open_attempt(&self, workspace: WorkspaceNo, row: &Row) -> Result<Attempt> {
        let cipher = self.catalog.cipher(workspace)?;
        let sealed: Option<&[u8]> = row.get("sealed_response");
        let response = sealed.and_then(|sealed| cipher.open(Purpose::Response, sealed));
        let event = event_id(row, "event");
        let subscription = SubscriptionId(row.get::<_, Id>("subscription").0);
        Ok(Attempt {
            event_id: event,
            subscription_id: subscription,
            delivery_id: DeliveryId { event, subscription },
            attempt: count(row, "number"),
            at: Timestamp::from_unix_ms(unsigned(row, "began")),
            duration_ms: count(row, "duration_ms"),
            status: row.get::<_, Option<i16>>("status").map(i16::cast_unsigned),
            error: Failure::from_code(row.get::<_, i16>("failure").cast_unsigned()),
            response: response.and_then(|bytes| String::from_utf8(bytes).ok()),
            internal: row.get("internal"),
        })
    }
}
