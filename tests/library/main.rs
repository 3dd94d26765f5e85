//! The crate as a dependency: these tests use only its public names.

#![allow(clippy::unwrap_used)]

mod common;
mod errors;
mod isolation;
mod policies;
#[cfg(target_os = "linux")]
mod process;
mod runtimes;
mod stopping;
