//! Follows the documents that any node changes, and knows each workspace's key and queues.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::RwLock;
use tokio_postgres::Row;
use zeroize::Zeroizing;

use super::Node;
use super::rows::count;
use crate::error::{Error, Result};
use crate::model::{Mode, SubscriptionId, WorkspaceInfo, WorkspaceNo};
use crate::store::cipher::{Cipher, Purpose};
use crate::store::{Change, Document, DocumentId, News, Revision, Watcher};

/// As `shard_of` in the schema.
pub(super) const SHARDS: i32 = 256;

const CHANGED: &str = "
    SELECT number, sealed_key, changed, changes.*,
        CASE WHEN pruned > $1 THEN array(SELECT id FROM documents WHERE workspace = number) END AS ids
    FROM workspaces, LATERAL (
        SELECT coalesce(array_agg(sealed), '{}') AS documents, coalesce(array_agg(queue), '{}') AS queues
        FROM documents WHERE workspace = number AND revision > $1
    ) AS changes
    WHERE changed > $1 ORDER BY changed";

#[derive(Default)]
pub(super) struct Catalog {
    known: RwLock<Known>,
    revision: AtomicI64,
    /// Held from reading changes until the watcher has them, so that it gets them in order.
    following: tokio::sync::Mutex<()>,
    watcher: OnceLock<Watcher>,
}

#[derive(Default)]
struct Known {
    workspaces: HashMap<WorkspaceNo, Workspace>,
    queues: HashMap<SubscriptionId, QueueInfo>,
}

struct Workspace {
    cipher: Arc<Cipher>,
    /// `None` while its number is only reserved.
    info: Option<Arc<WorkspaceInfo>>,
    documents: BTreeSet<DocumentId>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct QueueInfo {
    pub number: i32,
    pub shard: i32,
    pub workspace: WorkspaceNo,
    pub ordered: bool,
}

pub(super) fn encode(id: DocumentId) -> Result<Vec<u8>> {
    postcard::to_stdvec(&id).map_err(Error::storage)
}

fn unreadable() -> Error {
    Error::storage("the database holds a record that the master key cannot open")
}

impl Catalog {
    pub fn revision(&self) -> Revision {
        Revision(self.revision.load(Ordering::Acquire))
    }

    pub fn cipher(&self, workspace: WorkspaceNo) -> Result<Arc<Cipher>> {
        let cipher = self.known.read().workspaces.get(&workspace).map(|it| it.cipher.clone());
        cipher.ok_or(Error::NotFound("workspace"))
    }

    pub fn info(&self, workspace: WorkspaceNo) -> Result<Arc<WorkspaceInfo>> {
        let info = self.known.read().workspaces.get(&workspace).and_then(|it| it.info.clone());
        info.ok_or(Error::NotFound("workspace"))
    }

    pub fn queue(&self, subscription: SubscriptionId) -> Result<QueueInfo> {
        self.known.read().queues.get(&subscription).copied().ok_or(Error::NotFound("subscription"))
    }
}

impl Known {
    fn add(&mut self, number: WorkspaceNo, secret: &[u8]) -> Result<()> {
        let cipher = Arc::new(Cipher::new(secret.try_into().map_err(|_| unreadable())?)?);
        let workspace = Workspace { cipher, info: None, documents: BTreeSet::new() };
        self.workspaces.entry(number).or_insert(workspace);
        Ok(())
    }

    /// Applies one row of [`CHANGED`].
    fn update(&mut self, master: &Cipher, row: &Row, changes: &mut Vec<Change>) -> Result<()> {
        let number = WorkspaceNo(count(row, "number"));
        let Some(sealed_key) = row.get("sealed_key") else {
            if let Some(workspace) = self.workspaces.remove(&number) {
                workspace.documents.into_iter().for_each(|id| forget(&mut self.queues, id));
                changes.push(Change::Remove(number, DocumentId::Workspace));
            }
            return Ok(());
        };
        if !self.workspaces.contains_key(&number) {
            let secret = master.open(Purpose::Keyring, sealed_key).ok_or_else(unreadable)?;
            self.add(number, &Zeroizing::new(secret))?;
        }
        let workspace = self.workspaces.get_mut(&number).ok_or_else(unreadable)?;
        if let Some(ids) = row.get::<_, Option<Vec<&[u8]>>>("ids") {
            let left = ids.into_iter().filter_map(|id| postcard::from_bytes(id).ok()).collect();
            for &id in
                std::mem::replace(&mut workspace.documents, left).difference(&workspace.documents)
            {
                forget(&mut self.queues, id);
                changes.push(Change::Remove(number, id));
            }
        }
        let open = |sealed| workspace.cipher.open_document(number, sealed).ok_or_else(unreadable);
        let documents = row.get::<_, Vec<&[u8]>>("documents").into_iter().map(open);
        let documents = documents.collect::<Result<Vec<_>>>()?;
        let queues = row.get::<_, Vec<Option<i32>>>("queues");
        let mut documents: Vec<_> = documents.into_iter().zip(queues).collect();
        documents.sort_by_key(|(document, _)| document.id());
        for (document, queue) in documents {
            match (&document, queue) {
                (Document::Workspace(info), _) => workspace.info = Some(info.clone()),
                (Document::Subscription(it), Some(queue)) => {
                    let shard = if it.mode() == Mode::Handler { -queue } else { queue % SHARDS };
                    let info =
                        QueueInfo { number: queue, shard, workspace: number, ordered: it.ordered };
                    self.queues.insert(it.id, info);
                }
                _ => {}
            }
            workspace.documents.insert(document.id());
            changes.push(Change::Put(number, document));
        }
        Ok(())
    }
}

fn forget(queues: &mut HashMap<SubscriptionId, QueueInfo>, id: DocumentId) {
    if let DocumentId::Subscription(id) = id {
        queues.remove(&SubscriptionId(id));
    }
}

impl Node {
    pub async fn watch(&self, watcher: Watcher) -> Result<()> {
        let _following = self.catalog.following.lock().await;
        self.catalog.watcher.get_or_init(|| watcher);
        self.read_changes(Revision(0)).await
    }

    /// Brings the catalog, and the watcher, up to `revision` or beyond.
    pub async fn follow(&self, revision: Revision) -> Result<()> {
        if self.catalog.revision() >= revision {
            return Ok(());
        }
        let _following = self.catalog.following.lock().await;
        let known = self.catalog.revision();
        if known < revision { self.read_changes(known).await } else { Ok(()) }
    }

    async fn read_changes(&self, since: Revision) -> Result<()> {
        let rows = self.links.requests.query(CHANGED, &[&since.0]).await?;
        let mut changes = Vec::new();
        let result = {
            let mut known = self.catalog.known.write();
            rows.iter().try_for_each(|row| known.update(&self.master, row, &mut changes))
        };
        if changes.iter().any(|change| matches!(change, Change::Remove(_, DocumentId::Workspace))) {
            self.recent.clear();
        }
        self.catalog
            .watcher
            .get()
            .into_iter()
            .for_each(|watcher| watcher(std::mem::take(&mut changes)));
        result?;
        if let Some(last) = rows.last() {
            self.catalog.revision.fetch_max(last.get("changed"), Ordering::AcqRel);
            let _ = self.news.send(News::Revised(self.catalog.revision()));
        }
        Ok(())
    }

    pub async fn reserve_workspace(&self) -> Result<WorkspaceNo> {
        let secret = Zeroizing::new(rand::random::<[u8; 32]>());
        let sealed = self.master.seal(Purpose::Keyring, &*secret)?;
        let insert = "INSERT INTO workspaces (sealed_key) VALUES ($1) RETURNING number";
        let number =
            WorkspaceNo(count(&self.links.requests.one(insert, &[&sealed]).await?, "number"));
        self.catalog.known.write().add(number, &*secret)?;
        Ok(number)
    }
}
