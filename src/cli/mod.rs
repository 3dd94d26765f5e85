//! The command line, with one file for each command.

mod client;
mod completions;
mod serve;
mod target;
mod terminal;

use std::io;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::settings::SettingsArgs;

/// How a command ends. Its error is shown to the person who ran it.
type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the engine, its HTTP API and the console
    #[command(after_help = "Examples:
  hookloft serve
  hookloft serve --listen 0.0.0.0:8470 --data-dir /var/lib/hookloft/data
  hookloft serve --config hookloft.toml")]
    Serve(SettingsArgs),

    /// Print a completion script for a shell
    Completions(completions::Completions),
}

/// Runs the command that the process's arguments name.
pub fn run() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Serve(settings) => serve::run(&settings),

        Command::Completions(command) => command.run(),
    };
    match outcome {
        Err(error) if !is_closed_pipe(&*error) => {
            terminal::note(format_args!("error: {error}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Runs a command that flattens a `Target` into its flags and calls `Client::connect` with it.
fn block_on(command: impl Future<Output = Outcome>) -> Outcome {
    actix_rt::System::new().block_on(command)
}

/// Whoever read the output, such as `head`, has seen enough.
fn is_closed_pipe(error: &(dyn std::error::Error + 'static)) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
