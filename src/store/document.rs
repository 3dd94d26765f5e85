//! The small records that are all kept in memory: workspaces, keys, subscriptions and jobs.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{Job, Key, Subscription, WorkspaceInfo, WorkspaceNo};

/// Stored as encrypted JSON, so that a later version can add fields.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Document {
    Workspace(Arc<WorkspaceInfo>),
    Key(Arc<Key>),
    Subscription(Arc<Subscription>),
    Job(Job),
}

/// Names a document within its workspace. A workspace sorts before its contents.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum DocumentId {
    Workspace,
    Key(u128),
    Subscription(u128),
    Job(u128),
}

impl Document {
    pub fn id(&self) -> DocumentId {
        match self {
            Self::Workspace(_) => DocumentId::Workspace,
            Self::Key(key) => DocumentId::Key(key.id.0),
            Self::Subscription(subscription) => DocumentId::Subscription(subscription.id.0),
            Self::Job(job) => DocumentId::Job(job.id.0),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Change {
    Put(WorkspaceNo, Document),
    Remove(WorkspaceNo, DocumentId),
}
