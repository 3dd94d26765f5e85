//! `hookloft keys`.

use clap::Subcommand;
use serde_json::json;

use super::request::{Extent, Remote, Request};
use super::table::Columns;
use super::{Outcome, values};
use crate::model::{KeyId, Permission};

const COLUMNS: Columns = &[
    ("KEY", "key_id"),
    ("APPLICATION", "application"),
    ("CREATED", "created_at"),
    ("PERMISSIONS", "permissions"),
];

#[derive(Subcommand)]
pub(super) enum Action {
    /// List the workspace's keys
    #[command(after_help = examples!("keys list --workspace acme"))]
    List(Extent),
    /// Create a key for a program
    #[command(after_help = examples!("keys create shop --permissions events:publish,events:read"))]
    Create {
        /// The source of the events that it publishes
        application: String,
        /// What it may do
        #[arg(short, long, required = true, value_delimiter = ',', value_parser = values::permission())]
        permissions: Vec<Permission>,
    },
    /// End a key or a portal session at once
    #[command(visible_alias = "delete", after_help = examples!("keys revoke KEY_ID"))]
    Revoke { key_id: KeyId },
    /// Make a one-time link into the console, for this workspace only
    #[command(after_help = examples!("keys portal --workspace acme --permissions events:read"))]
    Portal {
        /// What its holder may do [default: what this key may, less publishing and consuming]
        #[arg(short, long, value_delimiter = ',', value_parser = values::permission())]
        permissions: Option<Vec<Permission>>,
        /// The life of the link and its session [default: 3600]
        #[arg(long, value_name = "SECONDS")]
        expires_in_seconds: Option<u64>,
    },
    /// Show what the key in use is, and what it allows
    #[command(after_help = examples!("keys me"))]
    Me,
}

pub(super) fn run(action: Action, remote: &Remote) -> Outcome {
    remote.run(match action {
        Action::List(extent) => Request::list("~/keys", COLUMNS, extent),
        Action::Create { application, permissions } => Request::post("~/keys")
            .fields(json!({ "application": application, "permissions": permissions }))
            .hint("Keep the key now: it is never shown again."),
        Action::Revoke { key_id } => {
            Request::delete(format!("~/keys/{key_id}"), "Revoked the key.")
        }
        Action::Portal { permissions, expires_in_seconds } => Request::post("~/portal-sessions")
            .fields(
                json!({ "permissions": permissions, "expires_in_seconds": expires_in_seconds }),
            ),
        Action::Me => Request::get("/v1/me"),
    })
}
