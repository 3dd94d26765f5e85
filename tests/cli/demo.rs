//! `demo`.

use std::fs;

use crate::run::{Run, alone};
use crate::support::Json;

#[test]
fn it_shows_retries_a_circuit_and_dead_letters_and_leaves_nothing() {
    let (folder, mut command) = alone();
    let demo = Run::start(command.arg("demo").env("TMPDIR", folder.folder()));
    let lines = [
        "/console",
        "signature verified",
        "on a retry",
        "circuit opened",
        "dead letters",
        "circuit closed",
    ];
    let demo = lines.into_iter().fold(demo, Run::until_it_says);

    let said = demo.out();
    assert!(!said.contains("refused"), "{said}");
    let variables = said.split_whitespace().filter_map(|word| word.split_once('='));
    let variables = variables.filter(|(name, _)| name.starts_with("HOOKLOFT_"));
    let dead = Run::start(folder.command().args(["dead", "list", "--json"]).envs(variables)).json();
    assert_eq!(dead.items("data")[0]["last_error"], "webhook_status_400");

    assert_eq!(fs::read_dir(folder.folder()).unwrap().count(), 1);
    demo.signal("INT").ok();
    assert_eq!(fs::read_dir(folder.folder()).unwrap().count(), 0);
}

#[test]
fn it_stops_by_itself_when_asked_to() {
    let (folder, mut command) = alone();
    Run::start(command.args(["demo", "--seconds", "1"]).env("TMPDIR", folder.folder())).ok();
    assert_eq!(fs::read_dir(folder.folder()).unwrap().count(), 0);
}
