//! `hookloft admin-key`: replacing the key in `<data_dir>.admin-key`.

use std::io::{self, IsTerminal};
use std::time::Duration;

use clap::Subcommand;
use serde::de::IgnoredAny;
use tokio::time::{sleep, timeout};

use super::client::Client;
use super::target::local_url;
use super::{Outcome, terminal};
use crate::settings::SettingsArgs;

const PATIENCE: Duration = Duration::from_secs(10);
const ASK_EVERY: Duration = Duration::from_millis(100);

#[derive(Subcommand)]
pub(super) enum AdminKey {
    /// Write a new admin key, and end the old one
    #[command(
        after_help = "Example:\n  hookloft admin-key reset --data-dir /var/lib/hookloft/data"
    )]
    Reset(SettingsArgs),
}

impl AdminKey {
    pub async fn run(self) -> Outcome {
        let Self::Reset(settings) = self;
        let settings = settings.load()?;
        // A mistyped folder must not look like a success, with the real key still good.
        if settings.admin_key.is_none()
            && settings.database_url.is_none()
            && !settings.data_dir.is_dir()
        {
            return Err(format!("data_dir {}: no such folder", settings.data_dir.display()).into());
        }
        let admin = settings.reset_admin_key()?;
        if let Some(path) = &admin.path {
            terminal::say(format_args!("The new admin key is in {}", path.display()))?;
        }
        if io::stdout().is_terminal() {
            terminal::say(admin.key.expose())?;
        }
        let Some(url) = local_url(&settings)? else {
            terminal::note(
                "No server is running on this folder. A program that embeds the library keeps the old key until it restarts.",
            );
            return Ok(());
        };
        let client = Client::new(&url, &admin.key, None)?;
        let taken = async {
            while client.get::<IgnoredAny>("/v1/me").await.is_err() {
                sleep(ASK_EVERY).await;
            }
        };
        let untaken = "the old key still works: the running server has an admin_key setting, or cannot read the file";
        timeout(PATIENCE, taken).await.map_err(|_| untaken)?;
        terminal::note("The running server has taken it, and refuses the old one.");
        Ok(())
    }
}
