//! `hookloft workspaces`.

use clap::Subcommand;
use clap::builder::NonEmptyStringValueParser;
use serde_json::json;

use super::Outcome;
use super::client::escaped;
use super::request::{Extent, Remote, Request};
use super::table::Columns;

const COLUMNS: Columns = &[
    ("WORKSPACE", "id"),
    ("ORGANIZATION", "organization"),
    ("ACCOUNT", "account"),
    ("CREATED", "created_at"),
];

#[derive(Subcommand)]
pub(super) enum Action {
    /// List the workspaces
    #[command(after_help = examples!("workspaces list --all"))]
    List(Extent),
    /// Create a workspace
    #[command(after_help = examples!("workspaces create acme --organization 'Acme Ltd'"))]
    Create {
        /// 1 to 64 of A-Z a-z 0-9 _ -
        id: String,
        /// A label that each envelope carries
        #[arg(long, value_name = "LABEL")]
        organization: Option<String>,
        /// Another such label
        #[arg(long, value_name = "LABEL")]
        account: Option<String>,
    },
    /// Show a workspace
    #[command(after_help = examples!("workspaces get acme"))]
    Get {
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        id: String,
    },
    /// Erase a workspace and all that is in it, for good
    #[command(after_help = examples!("workspaces delete acme --yes"))]
    Delete {
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        id: String,
        /// Confirm: this cannot be undone
        #[arg(long, required = true)]
        yes: bool,
    },
}

pub(super) fn run(action: Action, remote: &Remote) -> Outcome {
    let one = |id: &str| format!("/v1/workspaces/{}", escaped(id));
    remote.run(match action {
        Action::List(extent) => Request::list("/v1/workspaces", COLUMNS, extent),
        Action::Create { id, organization, account } => Request::post("/v1/workspaces")
            .fields(json!({ "id": id, "organization": organization, "account": account })),
        Action::Get { id } => Request::get(one(&id)),
        Action::Delete { id, yes: _ } => Request::delete(one(&id), "Erased the workspace."),
    })
}
