//! `hookloft admin-key`: replacing the key in `<data_dir>.admin-key`.

use std::io::{self, IsTerminal};

use clap::Subcommand;

use super::{Outcome, terminal};
use crate::settings::SettingsArgs;

#[derive(Subcommand)]
pub(super) enum AdminKey {
    /// Write a new admin key, which holds from the server's next start
    #[command(
        after_help = "Example:\n  hookloft admin-key reset --data-dir /var/lib/hookloft/data"
    )]
    Reset(SettingsArgs),
}

impl AdminKey {
    pub fn run(self) -> Outcome {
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
        terminal::note(
            "A running server takes the old key, and not this one, until it is restarted.",
        );
        Ok(())
    }
}
