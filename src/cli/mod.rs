//! The command line, with one file for each command.

/// The end of a command's help.
macro_rules! examples {
    ($($arguments:literal),+ $(,)?) => { concat!("Examples:", $("\n  hookloft ", $arguments),+) };
}

mod address;
mod admin_key;
mod backup;
mod client;
mod completions;
mod dead;
mod demo;
mod events;
mod input;
mod keys;
mod listen;
mod master_key;
mod publish;
mod receiver;
mod request;
mod restore;
mod serve;
mod signals;
mod stats;
mod subscriptions;
mod table;
mod target;
mod terminal;
mod values;
mod verify;
mod workspaces;

use std::io;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

use self::request::Remote;
use crate::settings::SettingsArgs;

/// How a command ends. Its error is shown to the person who ran it.
type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

#[derive(Parser)]
#[command(version, about, after_help = examples!(
    "demo",
    "serve",
    "listen 'order.*'",
    "publish order.paid '{\"total\": 120}'",
))]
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
    /// Watch retries, a circuit and dead letters on a throwaway server
    Demo(demo::Demo),
    /// Publish an event, or a file of them
    Publish(publish::Publish),
    /// Print events as they come, or forward them to a local program
    Listen(listen::Listen),
    /// Say where events go, and see how that is going
    #[command(after_help = examples!("subscriptions create 'order.*' --to https://example.com/hooks", "subscriptions list"))]
    Subscriptions(Resource<subscriptions::Action>),
    /// Look up events and what became of them
    #[command(after_help = examples!("events list --since 1h", "events attempts EVENT_ID"))]
    Events(Resource<events::Action>),
    /// List, replay and delete dead letters
    #[command(after_help = examples!("dead list", "dead replay --all"))]
    Dead(Resource<dead::Action>),
    /// Show how much has been published and delivered, and what is waiting
    Stats(stats::Stats),
    /// Manage workspaces, which keep tenants apart
    #[command(after_help = examples!("workspaces create acme", "workspaces list"))]
    Workspaces(Resource<workspaces::Action>),
    /// Manage API keys and portal links
    #[command(after_help = examples!("keys create shop --permissions events:publish", "keys list"))]
    Keys(Resource<keys::Action>),
    /// Check a captured webhook's signature, and say why it fails
    Verify(verify::Verify),

    /// Write a consistent copy of a running server to a file
    Backup(backup::Backup),
    /// Fill an empty data_dir or database from a backup
    Restore(restore::Restore),
    /// Replace the admin key
    #[command(subcommand, after_help = examples!("admin-key reset"))]
    AdminKey(admin_key::AdminKey),
    /// Replace the key that encrypts the store
    #[command(subcommand, after_help = examples!("master-key rotate"))]
    MasterKey(master_key::MasterKey),

    /// Print a completion script for a shell
    Completions(completions::Completions),
}

#[derive(Args)]
struct Resource<Action: Subcommand> {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    remote: Remote,
}

/// Runs the command that the process's arguments name.
pub fn run() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Serve(settings) => serve::run(&settings),
        Command::Demo(command) => command.run(),
        Command::Publish(command) => command.run(),
        Command::Listen(command) => command.run(),
        Command::Subscriptions(Resource { action, remote }) => subscriptions::run(action, &remote),
        Command::Events(Resource { action, remote }) => events::run(action, &remote),
        Command::Dead(Resource { action, remote }) => dead::run(action, &remote),
        Command::Workspaces(Resource { action, remote }) => workspaces::run(action, &remote),
        Command::Keys(Resource { action, remote }) => keys::run(action, &remote),
        Command::Stats(command) => command.run(),
        Command::Verify(command) => command.run(),

        Command::Backup(command) => block_on(command.run()),
        Command::Restore(command) => block_on(command.run()),
        Command::AdminKey(command) => block_on(command.run()),
        Command::MasterKey(command) => block_on(command.run()),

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

/// The HTTP client and server, and signals, need an actix `System`.
fn block_on<T>(command: impl Future<Output = Outcome<T>>) -> Outcome<T> {
    actix_rt::System::new().block_on(command)
}

/// Whoever read the output, such as `head`, has seen enough.
fn is_closed_pipe(error: &(dyn std::error::Error + 'static)) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
