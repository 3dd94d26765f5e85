//! The command line, with one file for each command.

mod serve;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::settings::SettingsArgs;

/// How a command ends. Its error is shown to the person who ran it.
type Outcome = Result<(), Box<dyn std::error::Error>>;

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the engine and its HTTP API
    Serve(SettingsArgs),
}

/// Runs the command that the process's arguments name.
pub fn run() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Serve(settings) => serve::run(&settings),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
