//! `hookloft stats`.

use clap::Args;

use super::Outcome;
use super::request::{Remote, Request};

#[derive(Args)]
#[command(after_help = examples!("stats", "stats --all --json", "stats --metrics"))]
pub(super) struct Stats {
    /// Add up every workspace that the key can see
    #[arg(long)]
    all: bool,
    /// Print the server's metrics, as OpenMetrics text
    #[arg(long, conflicts_with_all = ["all", "json"])]
    metrics: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Stats {
    pub fn run(self) -> Outcome {
        self.remote.run(match self {
            Self { metrics: true, .. } => Request::get("/metrics").text(),
            Self { all: true, .. } => Request::get("/stats"),
            _ => Request::get("~/stats"),
        })
    }
}
