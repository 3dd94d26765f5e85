//! Group commit: whatever publishes have gathered go to the database in one statement.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio_postgres::Row;

use super::Node;
use super::group::Group;
use super::hints::Hint;
use super::past::ID_LEAD;
use super::rows::Id;
use crate::error::{Error, Result};
use crate::model::{Event, EventId, Timestamp, WorkspaceInfo};
use crate::store::naming::{FirstUse, FirstUses, Sealed};
use crate::store::{Publication, Revision, Routed};

/// Publishers wait their turn while this many bytes are on their way to the database.
const PUBLISHING_BYTES: usize = 24 << 20;
/// A group takes no more publishes once it weighs this much.
const GROUP_BYTES: usize = 4 << 20;

pub(super) struct Publisher {
    requests: mpsc::UnboundedSender<Request>,
    room: Arc<Semaphore>,
}

pub(super) struct Request {
    pub workspace: Arc<WorkspaceInfo>,
    pub revision: Revision,
    pub events: Vec<Sealed>,
    reply: oneshot::Sender<Result<Publication>>,
    room: OwnedSemaphorePermit,
}

impl Publisher {
    /// The future does the storing, for as long as it runs.
    pub fn new(node: Arc<Node>) -> (Self, impl Future<Output = ()>) {
        let (requests, waiting) = mpsc::unbounded_channel();
        (Self { requests, room: Arc::new(Semaphore::new(PUBLISHING_BYTES)) }, run(node, waiting))
    }

    pub async fn publish(
        &self,
        node: &Node,
        revision: Revision,
        workspace: &Arc<WorkspaceInfo>,
        events: Vec<Routed>,
    ) -> Result<Publication> {
        node.health()?;
        let weigh = |event: &Routed| event.draft.data.len() + 128 * event.recipients.len() + 256;
        let bytes = events.iter().map(weigh).sum::<usize>().min(PUBLISHING_BYTES);
        let room = self.room.clone().acquire_many_owned(bytes as u32).await;
        let cipher = node.catalog.cipher(workspace.number)?;

        let (reply, answer) = oneshot::channel();
        let request = Request {
            workspace: workspace.clone(),
            events: Sealed::all(&cipher, events)?,
            room: room.map_err(|_| Error::ShutDown)?,
            revision,
            reply,
        };
        self.requests.send(request).map_err(|_| Error::ShutDown)?;
        answer.await.map_err(|_| Error::ShutDown)?
    }
}

async fn run(node: Arc<Node>, mut waiting: mpsc::UnboundedReceiver<Request>) {
    let mut last_id = EventId(0);
    while let Some(first) = waiting.recv().await {
        let (mut bytes, mut requests) = (first.room.num_permits(), vec![first]);
        while bytes < GROUP_BYTES
            && let Ok(next) = waiting.try_recv()
        {
            bytes += next.room.num_permits();
            requests.push(next);
        }
        // After a step back of the wall clock, ids follow it: the history is searched by them.
        if last_id.time() >= Timestamp::now() + ID_LEAD {
            last_id = EventId(0);
        }
        commit(&node, requests, &mut last_id).await;
    }
}

/// Each try that stores nothing has learnt of a used key or a stale request, so the tries end.
async fn commit(node: &Node, mut requests: Vec<Request>, last_id: &mut EventId) {
    let mut used = FirstUses::default();
    loop {
        let (began, group) = (Instant::now(), Group::new(node, &requests, &used, last_id));
        let stored = match group.store(node).await {
            Ok(Some(row)) if row.get::<_, Option<i32>>("stored_era").is_none() => {
                used.extend(used_keys(&row));
                turn_back_stale(&row, &mut requests);
                continue;
            }
            Ok(stored) => stored,
            Err(error) => {
                return requests.into_iter().for_each(|it| drop(it.reply.send(Err(error.clone()))));
            }
        };
        node.metrics.observe_commit(began.elapsed());
        let (time, answers, additions) = group.into_results(stored.as_ref());
        let backlogs: Vec<_> = additions.iter().map(|it| node.backlogs.get(it.queue)).collect();
        let is_wanted_here = backlogs.iter().any(Option::is_some);
        let mut replies = Vec::with_capacity(requests.len());
        for (Request { workspace, events, reply, .. }, answer) in requests.into_iter().zip(answers)
        {
            if let Ok(published) = &answer
                && is_wanted_here
            {
                let fresh = events.into_iter().zip(published);
                let fresh =
                    fresh.filter(|(it, id)| !id.duplicate && !it.routed.recipients.is_empty());
                node.recent.extend(fresh.map(|(it, published)| {
                    Event::new(published.event_id, time, workspace.clone(), it.routed.draft)
                }));
            }
            replies.push((reply, answer.map(Publication::Stored)));
        }
        for (addition, backlog) in additions.into_iter().zip(backlogs) {
            match backlog {
                Some(backlog) => backlog.add(addition, node.backlogs.room()),
                None => node.hint(Hint::Poll),
            }
        }
        return replies.into_iter().for_each(|(reply, answer)| drop(reply.send(answer)));
    }
}

fn used_keys(row: &Row) -> impl Iterator<Item = ([u8; 16], FirstUse)> {
    let ids = |column| row.get::<_, Option<Vec<Id>>>(column).unwrap_or_default();
    let contents = row.get::<_, Option<Vec<i64>>>("used_contents").unwrap_or_default();
    let first_use = |(event, content): (Id, i64)| FirstUse {
        event: EventId(event.0),
        content: content.to_be_bytes(),
    };
    let keys = ids("used_keys").into_iter().map(|key| key.0.to_be_bytes());
    keys.zip(ids("used_events").into_iter().zip(contents).map(first_use))
}

/// Answers the requests that were routed before their workspace's last change, or its erasure.
fn turn_back_stale(row: &Row, requests: &mut Vec<Request>) {
    let workspaces = row.get::<_, Option<Vec<i32>>>("stale").unwrap_or_default();
    let revisions = row.get::<_, Option<Vec<Option<i64>>>>("stale_revisions").unwrap_or_default();
    for (workspace, revision) in workspaces.into_iter().zip(revisions) {
        let is_stale = |request: &mut Request| {
            request.workspace.number.0.cast_signed() == workspace
                && revision.is_none_or(|revision| request.revision.0 < revision)
        };
        for Request { events, reply, .. } in requests.extract_if(.., is_stale) {
            let stale = Publication::Stale(events.into_iter().map(|it| it.routed).collect());
            let _ = reply.send(revision.map(|_| stale).ok_or(Error::NotFound("workspace")));
        }
    }
}
