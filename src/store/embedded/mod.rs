//! The embedded store: a group-committed log, with sled holding the queues as references into it.
//!
//! A write goes through the [`inbox`] to the [`writer`], whose [`commit`] appends it to the [`log`]
//! and applies it to the [`state`] and the [`history`]. Actors read through a [`feed`]. In the
//! background, [`upkeep`] moves the state into the [`queues`] and runs [`retention`].
//! [`recovery`] does it all again from the log.

mod checkpoint;
mod commit;
mod export;
mod fault;
mod feed;
mod folder;
mod health;
mod history;
#[cfg(test)]
pub(super) mod hooks;
mod import;
mod inbox;
mod keyring;
mod lifecycle;
mod log;
mod parked;
mod past;
mod present;
mod queues;
mod recent;
mod record;
mod recovery;
mod retention;
mod shared;
mod snapshot;
mod state;
mod timeline;
mod upkeep;
mod writer;

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use self::feed::Feed;
pub(super) use self::import::import;
use self::inbox::Request;
pub(super) use self::keyring::StoppedStore;
use self::lifecycle::Threads;
use self::queues::Backlog;
use self::record::{Record, StoredDocument};
use self::recovery::Documents;
use self::shared::{Indexes, Shared};
use super::naming::Sealed;
use super::{AttemptsOf, Change, Document, Queue, Repair, Routed, Search, Signal, Store, Watcher};
use crate::error::{Error, Result};
use crate::model::{
    Attempt, DeadLetter, DeliveryId, DeliveryStatus, Event, EventId, Page, Paging, Published,
    Stats, SubscriptionId, WorkspaceInfo, WorkspaceNo,
};
use crate::policy::{Clock, Moment};

/// Publishers wait their turn while this many bytes are on their way to the log.
const PUBLISHING_BYTES: usize = 24 << 20;

pub(super) struct Embedded {
    shared: Arc<Shared>,
    /// What was found at the start, until it has been given to the watcher.
    documents: Mutex<Documents>,
    publishing: Semaphore,
    next_workspace: Arc<Mutex<WorkspaceNo>>,
    threads: Mutex<Option<Threads>>,
}

#[async_trait]
impl Store for Embedded {
    fn clock(&self) -> Clock {
        self.shared.clock.clone()
    }

    fn health(&self) -> Result<()> {
        self.shared.health.write_error().map_or(Ok(()), Err)?;
        self.shared.indexes_now()?;
        self.shared.health.check_room()
    }

    async fn watch(&self, watcher: Watcher) -> Result<()> {
        let open = |((workspace, _), stored): (_, StoredDocument)| {
            // Without a key, the workspace was erased just before the process ended.
            let cipher = self.shared.keyring.cipher(workspace).ok()?;
            let unreadable =
                || Error::Startup("the store holds a record that its keyring cannot open".into());
            let document = cipher.open_document(workspace, &stored.sealed).ok_or_else(unreadable);
            Some(document.map(|document| Change::Put(workspace, document)))
        };
        let documents = std::mem::take(&mut *self.documents.lock());
        watcher(documents.into_iter().filter_map(open).collect::<Result<_>>()?);
        self.shared.watcher.get_or_init(|| watcher);
        Ok(())
    }

    async fn reserve_workspace(&self) -> Result<WorkspaceNo> {
        let next = self.next_workspace.clone();
        let reserve = move |shared: &Shared, _: &Indexes| {
            let mut next = next.lock();
            let number = shared.keyring.reserve(*next)?;
            *next = WorkspaceNo(number.0 + 1);
            Ok(number)
        };
        self.shared.read(reserve).await
    }

    async fn change(&self, change: Change) -> Result<()> {
        let record = match &change {
            Change::Put(workspace, document) => {
                let ordered = matches!(document, Document::Subscription(subscription) if subscription.ordered);
                let sealed = self.shared.keyring.cipher(*workspace)?.seal_document(document)?;
                Record::Put {
                    workspace: *workspace,
                    id: document.id(),
                    document: StoredDocument { ordered, sealed },
                }
            }
            Change::Remove(workspace, id) => Record::Remove { workspace: *workspace, id: *id },
        };
        self.shared
            .inbox
            .ask(0, |reply| Request::Change { change, record: record.into(), reply })
            .await
    }

    async fn publish(
        &self,
        workspace: &Arc<WorkspaceInfo>,
        events: Vec<Routed>,
    ) -> Result<Vec<Published>> {
        self.shared.health.check_room()?;
        let weigh = |event: &Routed| event.draft.data.len() + 16 * event.recipients.len() + 256;
        let bytes = events.iter().map(weigh).sum::<usize>().min(PUBLISHING_BYTES);
        let _turn =
            self.publishing.acquire_many(bytes as u32).await.map_err(|_| Error::ShutDown)?;
        let cipher = self.shared.keyring.cipher(workspace.number)?;
        let (workspace, events) = (workspace.clone(), Sealed::all(&cipher, events)?);
        self.shared.inbox.ask(bytes, |reply| Request::Publish { workspace, events, reply }).await
    }

    fn queue(
        &self,
        workspace: &Arc<WorkspaceInfo>,
        subscription: SubscriptionId,
        signal: Arc<Signal>,
    ) -> Arc<dyn Queue> {
        let purged = || Arc::new(Mutex::new(Backlog::new(subscription)));
        let backlog = self.shared.backlog(subscription).unwrap_or_else(purged);
        Arc::new(Feed::new(self.shared.clone(), workspace.clone(), backlog, signal))
    }

    async fn flush(&self) -> Result<()> {
        self.shared.inbox.ask(0, Request::Flush).await
    }

    async fn event(&self, workspace: &Arc<WorkspaceInfo>, id: EventId) -> Result<Option<Event>> {
        let workspace = workspace.clone();
        let read = move |shared: &Shared, indexes: &Indexes| {
            let Some(position) = past::position(&indexes.history, workspace.number, id)? else {
                return Ok(None);
            };
            shared.read_event(&mut shared.log.reader(), &workspace, position, [].into_iter())
        };
        self.shared.read(read).await
    }

    async fn events(
        &self,
        workspace: &Arc<WorkspaceInfo>,
        search: Search,
        paging: Paging,
    ) -> Result<Page<Event>> {
        let workspace = workspace.clone();
        self.shared
            .read(move |shared, indexes| {
                shared.events(&indexes.history, &workspace, &search, &paging)
            })
            .await
    }

    async fn attempts(
        &self,
        workspace: WorkspaceNo,
        of: AttemptsOf,
        paging: Paging,
    ) -> Result<Page<Attempt>> {
        self.shared
            .read(move |shared, indexes| {
                shared.attempts(&indexes.history, workspace, of, None, &paging)
            })
            .await
    }

    async fn delivery(
        &self,
        workspace: WorkspaceNo,
        id: DeliveryId,
    ) -> Result<Option<DeliveryStatus>> {
        self.shared.read(move |shared, indexes| shared.delivery(indexes, workspace, id)).await
    }

    async fn pending(
        &self,
        subscription: SubscriptionId,
        paging: Paging,
    ) -> Result<Page<DeliveryStatus>> {
        self.shared
            .read(move |shared, indexes| shared.pending(indexes, subscription, &paging))
            .await
    }

    async fn dead(
        &self,
        workspace: &Arc<WorkspaceInfo>,
        subscriptions: Vec<SubscriptionId>,
        paging: Paging,
    ) -> Result<Page<DeadLetter>> {
        let workspace = workspace.clone();
        self.shared
            .read(move |shared, indexes| shared.dead(indexes, &workspace, &subscriptions, &paging))
            .await
    }

    async fn repair(
        &self,
        workspace: WorkspaceNo,
        subscription: SubscriptionId,
        repair: Repair,
    ) -> Result<u64> {
        let plan = self.shared.read(move |shared, indexes| {
            shared.plan_repair(indexes, workspace, subscription, repair)
        });
        let (action, events) = plan.await?;
        self.shared.inbox.repair(subscription, action, events).await
    }

    async fn expire_parked(
        &self,
        subscription: SubscriptionId,
        due_by: Moment,
        paging: Paging,
    ) -> Result<Page<EventId>> {
        self.shared.expire_parked(subscription, due_by, paging).await
    }

    async fn totals(&self, workspaces: Vec<WorkspaceNo>) -> Result<Stats> {
        let read = move |shared: &Shared, _: &Indexes| {
            let state = shared.state.lock();
            let totals = workspaces
                .iter()
                .filter_map(|number| state.workspaces.get(number))
                .map(|it| it.totals);
            let stats = |state::Totals { published, delivered, failed_attempts }| Stats {
                published,
                delivered,
                failed_attempts,
                ..Stats::default()
            };
            Ok(totals.map(stats).sum())
        };
        self.shared.read(read).await
    }

    async fn tallies(&self, subscriptions: Vec<SubscriptionId>) -> Result<Vec<Stats>> {
        let read = move |shared: &Shared, indexes: &Indexes| {
            let now = shared.clock.now();
            let tally = |id| {
                shared
                    .backlog(id)
                    .map_or(Ok(Stats::default()), |it| it.lock().tally(&indexes.rows, now))
            };
            subscriptions.into_iter().map(tally).collect()
        };
        self.shared.read(read).await
    }

    async fn export(&self, out: super::backup::Export) -> Result<()> {
        let shared = self.shared.clone();
        let export = move || export::export(&shared, out).map_err(|fault| shared.report(fault));
        self.shared.runtime.spawn_blocking(export).await.map_err(Error::storage)?
    }

    async fn close(&self) -> Result<()> {
        self.stop()
    }
}
