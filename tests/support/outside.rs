//! Programs and rights that a test needs and a machine may lack.

use std::env;
use std::io::{Write, stderr};
use std::path::PathBuf;

/// Finds a program. Without it the test is [`missing`] something.
#[track_caller]
pub fn program(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/sbin".into()]);
    let found = folders.map(|folder| folder.join(name)).find(|file| file.is_file());
    if found.is_none() {
        missing(name);
    }
    found
}

/// Something could be installed and is not: that is told, and under `CI` it fails the test.
#[track_caller]
pub fn missing(what: &str) {
    assert!(env::var_os("CI").is_none(), "CI is set, and {what} is not installed");
    left_out(&format!("{what} is not installed"));
}

/// Tells that the current test checked nothing, past the capture of its output.
pub fn left_out(why: &str) {
    let thread = std::thread::current();
    let line = format!("\nLEFT OUT {}: {why}\n", thread.name().unwrap_or("a test"));
    stderr().write_all(line.as_bytes()).unwrap();
}
