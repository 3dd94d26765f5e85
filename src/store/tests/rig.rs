//! A store under test, and short ways to drive it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub use super::samples::*;
use super::{Backend, Place};
use crate::error::Result;
use crate::metrics::Metrics;
use crate::model::*;
use crate::settings::Settings;
use crate::store::*;

/// 32 bytes of 7.
pub const MASTER_KEY: &str = "BwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwc=";
pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3600);
const PATIENCE: Duration = Duration::from_secs(60);

pub type Space = Arc<WorkspaceInfo>;
pub type Documents = BTreeMap<(WorkspaceNo, DocumentId), Document>;

pub struct Rig {
    pub store: Arc<dyn Store>,
    /// What the watcher has been told.
    pub documents: Arc<Mutex<Documents>>,
    pub backend: Backend,
    pub place: Place,
}

pub async fn new_place(backend: Backend) -> Option<Place> {
    let mut place = backend().await?;
    place.settings.master_key = Some(MASTER_KEY.to_owned().into());
    place.settings.min_free_disk = 0;
    Some(place)
}

pub async fn try_open(settings: &Settings) -> Result<Arc<dyn Store>> {
    open(settings, Arc::new(Metrics::default())).await
}

async fn watched(settings: &Settings) -> (Arc<dyn Store>, Arc<Mutex<Documents>>) {
    let (store, documents) =
        (try_open(settings).await.unwrap(), Arc::<Mutex<Documents>>::default());
    let seen = documents.clone();
    let watcher = move |changes: Vec<Change>| {
        let mut seen = seen.lock();
        for change in changes {
            match change {
                Change::Put(number, document) => {
                    let id = document.id();
                    let has_workspace = seen.contains_key(&(number, DocumentId::Workspace));
                    assert!(has_workspace || id == DocumentId::Workspace);
                    seen.insert((number, id), document);
                }
                Change::Remove(number, DocumentId::Workspace) => {
                    seen.retain(|it, _| it.0 != number)
                }
                Change::Remove(number, id) => drop(seen.remove(&(number, id))),
            }
        }
    };
    store.watch(Box::new(watcher)).await.unwrap();
    (store, documents)
}

impl Rig {
    pub async fn open(backend: Backend, set: impl FnOnce(&mut Settings)) -> Option<Self> {
        let mut place = new_place(backend).await?;
        set(&mut place.settings);
        Some(Self::at(backend, place).await)
    }

    pub async fn at(backend: Backend, place: Place) -> Self {
        let (store, documents) = watched(&place.settings).await;
        Self { store, documents, backend, place }
    }

    pub fn data_dir(&self) -> &Path {
        &self.place.settings.data_dir
    }

    /// Opens the store again, once it has been closed.
    pub async fn reopen(&mut self) {
        (self.store, self.documents) = watched(&self.place.settings).await;
    }

    pub async fn restart(&mut self) {
        self.store.close().await.unwrap();
        self.reopen().await;
    }

    /// A new store, from a backup of this one.
    pub async fn restored(&self) -> Self {
        self.restored_on(self.backend).await
    }

    pub async fn restored_on(&self, backend: Backend) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("backup");
        let saved = patiently(|| backup::save(&file, backup::stream(self.store.clone()))).await;
        let mut place = new_place(backend).await.unwrap();
        place.settings.history_retention = self.place.settings.history_retention;
        assert_eq!(backup::restore(&place.settings, &file).await, Ok(saved));
        Self::at(backend, place).await
    }

    pub async fn workspace(&self) -> Space {
        let number = patiently(|| self.store.reserve_workspace()).await;
        let info = Arc::new(WorkspaceInfo {
            id: format!("space-{}", number.0),
            organization: "an organization".into(),
            account: "an account".into(),
            created_at: Timestamp::now(),
            number,
        });
        self.change(Change::Put(number, Document::Workspace(info.clone()))).await;
        info
    }

    pub async fn change(&self, change: Change) {
        patiently(|| self.store.change(change.clone())).await;
    }

    pub async fn subscribe(&self, space: &Space, ordered: bool) -> SubscriptionId {
        let subscription = subscription(ordered);
        let id = subscription.id;
        self.change(Change::Put(space.number, Document::Subscription(subscription.into()))).await;
        id
    }

    /// A workspace with one subscription.
    pub async fn simple(&self, ordered: bool) -> (Space, SubscriptionId) {
        let space = self.workspace().await;
        let subscription = self.subscribe(&space, ordered).await;
        (space, subscription)
    }

    pub async fn publish(
        &self,
        space: &Space,
        to: &[SubscriptionId],
        drafts: impl IntoIterator<Item = Draft>,
    ) -> Vec<EventId> {
        let published = self.store.publish(space, routed(to, drafts)).await.unwrap();
        published.iter().map(|it| it.event_id).collect()
    }

    pub fn queue(&self, space: &Space, id: SubscriptionId) -> Arc<dyn Queue> {
        self.store.queue(space, id, Arc::default())
    }

    /// Up to `count` that are due within `span`, with as many takes as it needs.
    pub async fn take_within(
        &self,
        queue: &dyn Queue,
        count: usize,
        span: Duration,
    ) -> Vec<Delivery> {
        let (due_by, mut all) = (self.store.clock().now() + span, Vec::new());
        while all.len() < count {
            let taken = patiently(|| queue.take(want(count - all.len(), due_by))).await;
            all.extend(taken.deliveries);
            if taken.next_due.is_none_or(|next| next > due_by) {
                break;
            }
        }
        all
    }

    /// All that is due. It allows for a store whose clock is another machine's.
    pub async fn take(&self, queue: &dyn Queue) -> Vec<Delivery> {
        self.take_within(queue, 100_000, Duration::from_secs(5)).await
    }

    /// Gives each an attempt that ends in `fate`, and waits until that is stored.
    pub async fn settle(
        &self,
        queue: &dyn Queue,
        id: SubscriptionId,
        taken: &[Delivery],
        fate: Fate,
    ) {
        queue.settle(taken.iter().map(|delivery| outcome(id, delivery, fate)).collect());
        patiently(|| self.store.flush()).await;
    }

    /// Settles all that is due, and returns the events.
    pub async fn drain(&self, space: &Space, id: SubscriptionId, fate: Fate) -> Vec<EventId> {
        let queue = self.queue(space, id);
        let taken = self.take(&*queue).await;
        self.settle(&*queue, id, &taken, fate).await;
        ids(&taken)
    }

    pub async fn repair(&self, space: &Space, id: SubscriptionId, repair: Repair) -> u64 {
        patiently(|| self.store.repair(space.number, id, repair.clone())).await
    }

    pub async fn tally(&self, id: SubscriptionId) -> Stats {
        patiently(|| self.store.tallies(vec![id])).await[0]
    }

    /// Oldest first.
    pub async fn history(&self, space: &Space) -> Vec<Event> {
        let search = Search { direction: Direction::OldestFirst, ..Search::default() };
        all(1000, |paging| self.store.events(space, search.clone(), paging)).await
    }

    pub async fn history_ids(&self, space: &Space) -> Vec<EventId> {
        self.history(space).await.iter().map(Event::id).collect()
    }
}

pub fn ids(deliveries: &[Delivery]) -> Vec<EventId> {
    deliveries.iter().map(|delivery| delivery.event.id()).collect()
}

pub fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.into_iter().collect();
    items.sort();
    items
}

/// Every item of a list, by pages of `limit`.
pub async fn all<T, F>(limit: usize, list: impl Fn(Paging) -> F) -> Vec<T>
where
    F: Future<Output = Result<Page<T>>>,
{
    let (mut items, mut cursor) = (Vec::new(), None);
    loop {
        let page = patiently(|| list(Paging { limit, cursor: cursor.clone() })).await;
        assert!(page.data.len() <= limit);
        items.extend(page.data);
        cursor = page.next_cursor;
        if cursor.is_none() {
            return items;
        }
    }
}

/// Tries again while the store says that it is mending itself.
pub async fn patiently<T, F: Future<Output = Result<T>>>(call: impl Fn() -> F) -> T {
    let give_up = Instant::now() + PATIENCE;
    loop {
        match call().await {
            Err(error) if error.is_temporary() && Instant::now() < give_up => pause().await,
            result => return result.unwrap(),
        }
    }
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let give_up = Instant::now() + PATIENCE;
    while !holds().await {
        assert!(Instant::now() < give_up, "gave up waiting until {what}");
        pause().await;
    }
}

/// Long enough for the clock to read later.
pub async fn pause() {
    tokio::time::sleep(Duration::from_millis(10)).await;
}
