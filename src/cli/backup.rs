//! `hookloft backup`: a consistent copy of a running server.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use awc::http::Method;
use bytes::Bytes;
use clap::Args;

use super::client::Client;
use super::target::Target;
use super::{Outcome, input, signals, terminal};
use crate::store::backup::{BackupSummary, Unchecked};

#[derive(Args)]
#[command(after_help = "Examples:
  hookloft backup monday.backup
  hookloft backup monday.backup --url https://hooks.example.com --key \"$ADMIN_KEY\"")]
pub(super) struct Backup {
    /// The file to write, which must not exist
    file: PathBuf,
    /// Print what it holds as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

impl Backup {
    pub async fn run(self) -> Outcome {
        if input::is_stdin(&self.file) {
            return Err(
                "name a file: a backup is checked on disk, so it cannot go to a pipe".into()
            );
        }
        let client = Client::connect(&self.target).await?;
        // Before there is a file, so that no signal leaves one. `nohup` takes the terminal away.
        let is_attended = io::stderr().is_terminal();
        let stop =
            signals::catch(if is_attended { signals::STOP_OR_HANGUP } else { signals::STOP })?;
        let mut file = Unchecked::create(&self.file)?;
        let download = client.download(Method::GET, "/v1/backup", Bytes::new(), &mut file);
        stop.run_until_cancelled(download)
            .await
            .ok_or("stopped by a signal; nothing was kept")??;
        report("Wrote", &self.file, &file.keep()?, self.json)?;
        terminal::note("It can be restored only with the master key, which it does not hold.");
        Ok(())
    }
}

pub(super) fn report(
    verb: &str,
    file: &Path,
    summary: &BackupSummary,
    json: bool,
) -> io::Result<()> {
    if json {
        return terminal::say(serde_json::to_string(summary)?);
    }
    let BackupSummary { taken_at, workspaces, events, pending, dead } = summary;
    terminal::say(format_args!(
        "{verb} {}, as of {taken_at} (workspaces {workspaces}, events {events}, pending {pending}, dead {dead})",
        file.display()
    ))
}
