//! `hookloft restore`: a backup into an empty `data_dir` or database.

use std::path::PathBuf;

use clap::Args;

use super::backup::report;
use super::{Outcome, input};
use crate::settings::SettingsArgs;
use crate::store::backup;

#[derive(Args)]
#[command(after_help = "Give it the settings that `hookloft serve` will have.

Example:
  hookloft restore monday.backup --data-dir ./restored --master-key-file ./hookloft-data.key")]
pub(super) struct Restore {
    /// A file that `hookloft backup` wrote, or - for standard input
    file: PathBuf,
    /// Print what it held as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    settings: SettingsArgs,
}

impl Restore {
    pub async fn run(self) -> Outcome {
        let (settings, source) = (self.settings.load()?, input::open(&self.file)?);
        let summary = backup::restore_from(&settings, source, &self.file).await?;
        Ok(report("Restored", &self.file, &summary, self.json)?)
    }
}
