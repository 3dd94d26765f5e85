//! `hookloft completions`: a script that teaches a shell the commands and flags.

use std::io::{self, Write};

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::{Cli, Outcome};

#[derive(Args)]
#[command(after_help = "Examples:
  source <(hookloft completions bash)
  hookloft completions fish > ~/.config/fish/completions/hookloft.fish")]
pub(super) struct Completions {
    /// The shell to write the script for
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Outcome {
        // The generator panics if it cannot write, so it gets memory and not the pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "hookloft", &mut script);
        Ok(io::stdout().write_all(&script)?)
    }
}
