//! Times hookloft from outside, on loopback, and checks that no event is refused, lost or repeated.
//!
//! `cargo bench --bench end_to_end -- --help` says how to run it. It reads `/proc`, so it needs Linux.

/// Fails the case, with a formatted message, unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($message)+).into());
        }
    };
}

mod cases;
mod chart;
mod options;
mod report;
mod rig;
#[path = "../../tests/support/mod.rs"]
mod support;
#[expect(dead_code, clippy::unwrap_used, reason = "the console's tests use more of it")]
#[path = "../../tests/console/visitor.rs"]
mod visitor;

use std::process::{Command, ExitCode};

use clap::Parser;
use serde_json::json;

use crate::cases::Case;
use crate::options::Options;

/// The server's allocator, so that the built-in relay and the library cases compare with it.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn main() -> ExitCode {
    // Only `cargo bench` passes this, so `cargo test --all-targets` runs nothing.
    if !std::env::args_os().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result {
    rlimit::increase_nofile_limit(u64::MAX)?;
    // The system's temporary folder is often memory, where a sync is free.
    tempfile::env::override_temp_dir(env!("CARGO_TARGET_TMPDIR").as_ref()).expect("not yet set");
    if let Some(route) = &options.serve_relay {
        return rig::relay::serve(&serde_json::from_str(route)?);
    }
    if let Some(file) = &options.chart {
        print!("{}", chart::draw(&std::fs::read_to_string(file)?)?);
        return Ok(());
    }
    if options.list {
        for (family, case) in cases::all() {
            println!("{family:<11}{:<16}{}", case.name, case.about);
        }
        return Ok(());
    }
    let picked = cases::pick(&options.cases)?;
    match picked.iter().find(|case| options.only.as_deref() == Some(case.name)) {
        Some(case) => measure(case, options),
        None => run_apart(&picked),
    }
}

/// Gives each case a process of its own, so that none inherits another's memory or failure.
fn run_apart(picked: &[Case]) -> Result {
    let mut failed = Vec::new();
    for case in picked {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["--only", case.name]).args(std::env::args_os().skip(1));
        if !command.status()?.success() {
            failed.push(case.name);
        }
    }
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}

fn measure(case: &Case, options: &Options) -> Result {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let runs = options.runs.map_or(case.runs, Into::into);
    let figures = (0..runs).map(|_| runtime.block_on((case.run)(options)));
    let figures = figures.collect::<Result<Vec<_>>>().map_err(|e| format!("{}: {e}", case.name))?;
    let heading = json!({
        "case": case.name,
        "store": if options.database_url.is_some() { "postgres" } else { "embedded" },
        "build": if cfg!(debug_assertions) { "debug" } else { "release" },
        "runs": runs,
        "scale": options.scale,
    });
    println!("{}", report::joined(heading, report::medians(&figures)));
    Ok(())
}
