//! `hookloft restore`: a backup into an empty `data_dir` or database.

use std::path::PathBuf;

use clap::Args;

use super::Outcome;
use super::backup::report;
use crate::settings::SettingsArgs;
use crate::store::backup;

#[derive(Args)]
#[command(after_help = "Give it the settings that `hookloft serve` will have.

Example:
  hookloft restore monday.backup --data-dir ./restored --master-key-file ./hookloft-data.key")]
pub(super) struct Restore {
    /// A file that `hookloft backup` wrote
    file: PathBuf,
    /// Print what it held as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    settings: SettingsArgs,
}

impl Restore {
    pub async fn run(self) -> Outcome {
        let summary = backup::restore(&self.settings.load()?, &self.file).await?;
        Ok(report("Restored", &self.file, &summary, self.json)?)
    }
}
