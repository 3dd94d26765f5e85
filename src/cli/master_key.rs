//! `hookloft master-key`: replacing the key that encrypts the store.

use std::path::PathBuf;

use clap::Subcommand;

use super::{Outcome, terminal};
use crate::settings::SettingsArgs;
use crate::store::rotate_master_key;

#[derive(Subcommand)]
pub(super) enum MasterKey {
    /// Put a stopped store under a new master key
    #[command(after_help = "Give it the settings that `hookloft serve` has.

Examples:
  hookloft master-key rotate
  HOOKLOFT_MASTER_KEY=\"$PRESENT_KEY\" hookloft master-key rotate --new-key-file new.key")]
    Rotate {
        /// Take the new key from this file, made if it is missing, and leave the present key alone
        #[arg(long, value_name = "FILE")]
        new_key_file: Option<PathBuf>,
        #[command(flatten)]
        settings: SettingsArgs,
    },
}

impl MasterKey {
    pub async fn run(self) -> Outcome {
        let Self::Rotate { new_key_file, settings } = self;
        let settings = settings.load()?;
        if (settings.master_key.is_some() || settings.database_url.is_some())
            && new_key_file.is_none()
        {
            return Err(
                "with the master_key or database_url setting, pass --new-key-file FILE".into()
            );
        }
        let old_key_file = rotate_master_key(&settings, new_key_file.as_deref()).await?;
        if let Some(path) = new_key_file {
            let path = path.display();
            terminal::say(format_args!("The store now needs the key in {path}."))?;
            terminal::note(
                "Set master_key or master_key_file to it. Earlier backups need the old key.",
            );
        }
        if let Some(path) = old_key_file {
            let path = path.display();
            terminal::say(format_args!("The key file has a new key. The old one is in {path}."))?;
            terminal::note("Copy the new key somewhere safe. Earlier backups need the old one.");
        }
        Ok(())
    }
}
