//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use url::{Host, Url};

/// Times hookloft on loopback, and prints one line of JSON for each case: the medians of its runs.
/// A case fails if an event is refused, missing or repeated.
#[derive(clap::Parser)]
#[command(bin_name = "cargo bench --bench end_to_end --")]
pub struct Options {
    /// Cases, or families of cases
    #[arg(default_value = "workloads")]
    pub cases: Vec<String>,
    /// Print each case, after its family
    #[arg(long)]
    pub list: bool,
    /// How long load is applied [default: 10; rate-limits: 30; soak: 1200]
    #[arg(long, value_parser = positive)]
    seconds: Option<f64>,
    /// Runs of each case [default: 3 for those that run beside a relay or a plain rate, else 1]
    #[arg(long)]
    pub runs: Option<NonZeroUsize>,
    /// Multiplies the numbers of stored events, workspaces and subscriptions, and the soak's rate
    #[arg(long, default_value_t = 1.0, value_parser = positive)]
    pub scale: f64,
    /// Compare with the built-in relay even if nginx is on PATH
    #[arg(long)]
    pub builtin_relay: bool,
    /// Use this PostgreSQL server on loopback, in a new database for each run. Needs psql. The
    /// database's own CPU, memory and disk are not counted.
    #[arg(long, value_parser = loopback_url)]
    pub database_url: Option<Url>,
    /// Measure nothing: print an SVG chart of the lines that an earlier run printed
    #[arg(long, value_name = "FILE")]
    pub chart: Option<PathBuf>,
    #[arg(long, hide = true)]
    pub only: Option<String>,
    #[arg(long, hide = true)]
    pub serve_relay: Option<String>,
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    pub fn duration(&self) -> Duration {
        self.duration_or(10.0)
    }

    pub fn duration_or(&self, seconds: f64) -> Duration {
        Duration::from_secs_f64(self.seconds.unwrap_or(seconds))
    }

    /// Never zero.
    pub fn scaled(&self, count: usize) -> usize {
        ((count as f64 * self.scale).round() as usize).max(1)
    }
}

fn positive(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number| *number > 0.0 && *number <= 1e6);
    number.ok_or("give a number above 0 and up to 1000000")
}

fn loopback_url(text: &str) -> Result<Url, &'static str> {
    let is_loopback = |url: &Url| {
        matches!(url.host(), Some(Host::Domain("localhost" | "127.0.0.1")))
            && !url.query_pairs().any(|(name, _)| name.starts_with("host"))
    };
    text.parse().ok().filter(is_loopback).ok_or("give a postgres:// URL on 127.0.0.1 or localhost")
}
