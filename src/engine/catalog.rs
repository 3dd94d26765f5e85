//! Every workspace, key, subscription and job, in memory. Only the supervisor changes it.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::HashMap;
use governor::DefaultDirectRateLimiter;
use parking_lot::{RwLock, RwLockReadGuard};

use super::Subscriber;
use super::router::Router;
use crate::model::{Job, JobId, Key, KeyHash, KeyId, SubscriptionId, WorkspaceInfo, WorkspaceNo};

type TenantKey = (Arc<Tenant>, Arc<Key>);

#[derive(Default)]
pub(crate) struct Catalog {
    tenants: RwLock<BTreeMap<String, Arc<Tenant>>>,
    keys: RwLock<HashMap<KeyHash, TenantKey>>,
}

impl Catalog {
    pub fn tenant(&self, id: &str) -> Option<Arc<Tenant>> {
        self.tenants.read().get(id).cloned()
    }

    /// Up to `limit` workspaces in the order of their ids, from after `after`.
    pub fn tenants(&self, after: Option<&str>, limit: usize) -> Vec<Arc<Tenant>> {
        let tenants = self.tenants.read();
        let rest = tenants.range::<str, _>((after.map_or(Unbounded, Excluded), Unbounded));
        rest.take(limit).map(|(_, tenant)| tenant.clone()).collect()
    }

    pub fn tenant_count(&self) -> usize {
        self.tenants.read().len()
    }

    pub fn all_tenants(&self) -> Vec<Arc<Tenant>> {
        self.tenants(None, usize::MAX)
    }

    /// The stored key with this hash, whether or not it has expired or lost its parent.
    pub fn key(&self, hash: &KeyHash) -> Option<TenantKey> {
        self.keys.read().get(hash).cloned()
    }

    pub(super) fn subscribers(&self) -> Vec<Arc<Subscriber>> {
        self.all_tenants().iter().flat_map(|tenant| tenant.subscribers()).collect()
    }

    pub(super) fn add_tenant(&self, tenant: Arc<Tenant>) {
        self.tenants.write().insert(tenant.info.id.clone(), tenant);
    }

    /// Returns what the workspace held.
    pub(super) fn remove_tenant(&self, tenant: &Tenant) -> Contents {
        tenant.erased.store(true, Ordering::Relaxed);
        self.tenants.write().remove(&tenant.info.id);
        let contents = std::mem::take(&mut *tenant.contents.write());
        let mut keys = self.keys.write();
        for key in contents.keys.values() {
            keys.remove(&key.hash);
        }
        contents
    }

    /// Adds, replaces or (with `None`) removes a key.
    pub(super) fn set_key(&self, tenant: &Arc<Tenant>, id: KeyId, key: Option<Arc<Key>>) {
        let mut contents = tenant.contents.write();
        let mut keys = self.keys.write();
        if let Some(old) = contents.keys.remove(&id) {
            keys.remove(&old.hash);
        }
        if let Some(key) = key {
            keys.insert(key.hash, (tenant.clone(), key.clone()));
            contents.keys.insert(id, key);
        }
    }
}

/// A workspace at run time.
pub(crate) struct Tenant {
    pub info: Arc<WorkspaceInfo>,
    pub(super) contents: RwLock<Contents>,
    pub(super) editing: Arc<tokio::sync::Mutex<()>>,
    pub(super) publish_rate: Option<DefaultDirectRateLimiter>,
    erased: AtomicBool,
}

#[derive(Default)]
pub(crate) struct Contents {
    /// Deleted ones too, until they are purged.
    pub subscribers: BTreeMap<SubscriptionId, Arc<Subscriber>>,
    /// How many of them are not deleted.
    pub live_subscriptions: usize,
    pub keys: BTreeMap<KeyId, Arc<Key>>,
    pub jobs: BTreeMap<JobId, Job>,
    pub(super) router: Router,
}

impl Tenant {
    pub(super) fn new(
        info: Arc<WorkspaceInfo>,
        publish_rate: Option<DefaultDirectRateLimiter>,
    ) -> Self {
        Self {
            info,
            contents: RwLock::default(),
            editing: Arc::default(),
            publish_rate,
            erased: false.into(),
        }
    }

    pub fn number(&self) -> WorkspaceNo {
        self.info.number
    }

    /// Hold it briefly, and take no other lock of the catalog meanwhile.
    pub fn contents(&self) -> RwLockReadGuard<'_, Contents> {
        self.contents.read()
    }

    pub fn subscriber(&self, id: SubscriptionId) -> Option<Arc<Subscriber>> {
        self.contents().subscribers.get(&id).cloned()
    }

    /// Oldest first, deleted ones included.
    pub fn subscribers(&self) -> Vec<Arc<Subscriber>> {
        self.contents().subscribers.values().cloned().collect()
    }

    pub fn is_erased(&self) -> bool {
        self.erased.load(Ordering::Relaxed)
    }
}
