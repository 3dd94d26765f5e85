//! Expiring deliveries that wait behind their ordering key, where no actor can take them.

use tokio_postgres::Row;

use super::Node;
use super::rows::{Id, event_id};
use crate::error::Result;
use crate::model::{
    Cursor, ENGINE_PREFIX, EventId, Failure, Page, Paging, SubscriptionId, Timestamp,
};
use crate::policy::Moment;

/// A parked delivery has never been tried, so its `since` is when it was due. "+ 0" keeps the
/// planner to the index by age, and `WITH TIES` keeps it from sorting all that is late.
const LATE: &str = "
    SELECT event, since, place,
        (SELECT type FROM events WHERE workspace = $2 AND id = event AND era IN (late.era, 0) LIMIT 1) AS type,
        (SELECT due FROM deliveries WHERE queue = $1 AND key = late.key AND key <> 0 AND failure = 0
         ORDER BY place LIMIT 1) AS first_due
    FROM (
        SELECT * FROM deliveries
        WHERE queue = $1 AND lane IN (1, 2) AND lane + 0 = 2
            AND since >= $4 AND since < $3 AND (since, place) > ($4, $5)
        ORDER BY since FETCH FIRST $6 ROWS WITH TIES
    ) AS late ORDER BY since, place LIMIT $6";

impl Node {
    pub async fn expire_parked(
        &self,
        subscription: SubscriptionId,
        due_by: Moment,
        paging: Paging,
    ) -> Result<Page<EventId>> {
        let (since, place) = paging.place::<(i64, i64)>('x')?.unwrap_or_default();
        let (queue, link) = (self.catalog.queue(subscription)?, &self.links.requests);
        let (workspace, queue) = (queue.workspace.0.cast_signed(), queue.number);
        let (due_by, limit) = (due_by.0.cast_signed(), paging.limit as i64);
        let mut late =
            link.query(LATE, &[&queue, &workspace, &due_by, &since, &place, &limit]).await?;
        let cursor =
            |row: &Row| Cursor::new('x', &["since", "place"].map(|it| row.get::<_, i64>(it)));
        let next_cursor = late.last().filter(|_| late.len() == paging.limit).map(cursor);

        late.retain(|row| row.get::<_, Option<i64>>("first_due") >= Some(due_by));
        if !late.is_empty() {
            let events: Vec<Id> = late.iter().map(|row| row.get("event")).collect();
            let now = Timestamp::now().unix_ms().cast_signed();
            let failure = Failure::Expired.code().cast_signed();
            let expire = "SELECT expire_parked($1, $2, $3, $4, $5, $6)";
            let row =
                link.one(expire, &[&workspace, &queue, &events, &due_by, &now, &failure]).await?;
            let expired: Vec<Id> = row.get(0);
            late.retain(|row| {
                let event_type = row.get::<_, Option<&str>>("type").unwrap_or_default();
                expired.contains(&row.get("event")) && !event_type.starts_with(ENGINE_PREFIX)
            });
        }
        Ok(Page { data: late.iter().map(|row| event_id(row, "event")).collect(), next_cursor })
    }
}
