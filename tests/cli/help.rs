//! Help and completions.

use crate::run::{Run, alone};

fn output_of(arguments: &[&str]) -> String {
    let (_folder, mut command) = alone();
    Run::start(command.args(arguments).env("HOOKLOFT_KEY", "hunter2")).ok()
}

/// Checks a command and those below it, and counts them.
fn check_help(path: &[&str]) -> usize {
    let help = output_of(&[path, &["--help"]].concat());
    let (_, examples) = help.split_once("Example").unwrap_or_default();
    assert!(
        examples.contains(&format!("hookloft {}", path.join(" "))) && !help.contains("hunter2"),
        "{path:?}: {help}"
    );
    let table = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let rows = table.take_while(|line| !line.is_empty()).filter(|line| !line.starts_with("   "));
    let names = rows.filter_map(|row| row.split_whitespace().next()).filter(|name| *name != "help");
    1 + names.map(|name| check_help(&[path, &[name]].concat())).sum::<usize>()
}

#[test]
fn every_command_has_examples_and_shows_no_key() {
    assert!(check_help(&[]) > 40);
}

#[test]
fn completions_know_the_commands_and_their_values() {
    for shell in ["bash", "zsh", "fish"] {
        let script = output_of(&["completions", shell]);
        assert!(script.contains("rotate-secret") && script.contains("svix"), "{shell}");
    }
}
