//! Workspaces, which keep tenants apart.

use serde::{Deserialize, Serialize};

use super::Timestamp;

/// The store's name for a workspace. Unlike its id, it is never used again after an erasure.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct WorkspaceNo(pub u32);

/// A workspace's id and labels, none of which change.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct WorkspaceInfo {
    /// 1 to 64 of `A-Z a-z 0-9 _ -`.
    pub id: String,
    /// A label that each envelope carries.
    pub organization: String,
    /// A label that each envelope carries.
    pub account: String,
    /// When it was created.
    pub created_at: Timestamp,
    #[serde(skip)]
    pub(crate) number: WorkspaceNo,
}
