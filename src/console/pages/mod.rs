//! One file for each page, with the actions that its forms lead to.

pub(super) mod dead;
pub(super) mod editor;
pub(super) mod entry;
pub(super) mod event;
pub(super) mod events;
pub(super) mod keys;
mod options;
pub(super) mod overview;
mod secret;
pub(super) mod subscription;
pub(super) mod subscriptions;
pub(super) mod workspaces;
