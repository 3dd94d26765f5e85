//! Expiring deliveries that wait behind their ordering key, where no actor can take them.

use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::sync::Arc;

use foldhash::HashMap;

use super::fault::Fallible;
use super::past::event_record;
use super::queues::entry::{Entry, FIRST, Key, LAST, Order, Stage};
use super::queues::{Backlog, Rows};
use super::record::{Action, EventRef};
use super::{Indexes, Shared};
use crate::error::{Error, Result};
use crate::model::{Cursor, ENGINE_PREFIX, EventId, Page, Paging, SubscriptionId, Timestamp};
use crate::policy::Moment;

/// The most entries that a page passes over, while it keeps the writer from the backlog.
const ENTRIES_A_PAGE: usize = 10_000;

impl Shared {
    pub async fn expire_parked(
        self: &Arc<Self>,
        subscription: SubscriptionId,
        due_by: Moment,
        paging: Paging,
    ) -> Result<Page<EventId>> {
        let plan = move |shared: &Shared, indexes: &Indexes| {
            let backlog = shared.backlog(subscription).ok_or(Error::NotFound("subscription"))?;
            let late = find_late(&backlog.lock(), &indexes.rows, due_by, &paging)?;
            let (mut ids, mut reader) = (Vec::new(), shared.log.reader());
            for (index, event) in late.data.iter().enumerate() {
                let upcoming = late.data[index..].iter().map(|event| event.position);
                let record = event_record(&mut reader, event.position, upcoming)?;
                let record = record.filter(|it| !it.event_type.starts_with(ENGINE_PREFIX));
                ids.extend(record.map(|record| EventId(record.id.0)));
            }
            Ok((late, ids))
        };
        let (late, mut ids) = self.read(plan).await?;
        let action = Action::Expire { due_by, unix_ms: Timestamp::now().unix_ms() };
        // One whose turn has come meanwhile is left to its actor.
        ids.truncate(self.inbox.repair(subscription, action, late.data).await? as usize);
        Ok(Page { data: ids, next_cursor: late.next_cursor })
    }
}

fn find_late(
    backlog: &Backlog,
    rows: &Rows,
    due_by: Moment,
    paging: &Paging,
) -> Fallible<Page<EventRef>> {
    let mut page = Page { data: Vec::new(), next_cursor: None };
    if !backlog.has_parked() {
        return Ok(page);
    }
    let from = paging.place::<Key>('x')?.unwrap_or(FIRST);
    let mut firsts = HashMap::default();
    for (seen, entry) in backlog.read(Order::Waiting, rows, from, LAST).enumerate() {
        let Entry { ticket, stage } = entry?;
        if seen == ENTRIES_A_PAGE || page.data.len().max(firsts.len()) == paging.limit {
            page.next_cursor = Some(Cursor::new('x', &Order::Waiting.key(&ticket)));
            break;
        }
        // This one was due when it was published, and all that follow were published later.
        if !ticket.timed && ticket.due >= due_by {
            break;
        }
        if stage != Stage::Parked || ticket.due >= due_by {
            continue;
        }
        let first = match firsts.entry(ticket.key) {
            Occupied(known) => *known.get(),
            Vacant(unknown) => *unknown.insert(backlog.first_of_key(rows, ticket.key)?),
        };
        if first.is_some_and(|first| first.ticket.due >= due_by) {
            page.data.push(EventRef { position: ticket.event, ordering: ticket.key });
        }
    }
    Ok(page)
}
