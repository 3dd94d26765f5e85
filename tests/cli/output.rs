//! What reaches terminals and pipes.

use std::io;

use crate::run::{cli, line, on_terminal};
use crate::support::{Process, Receiver, Reply, Server, Value, json};

const OBEYED: [char; 9] =
    ['\u{1b}', '\u{7}', '\u{8}', '\u{7f}', '\u{9b}', '\u{202e}', '\u{2066}', '\u{200f}', '\r'];

fn hostile() -> String {
    String::from_iter(OBEYED) + "[2J"
}

#[track_caller]
fn assert_inert(shown: &str) {
    let shown = shown.replace("\r\n", "\n");
    assert!(!shown.contains(OBEYED) && shown.contains("\\u009b"), "{shown:?}");
}

#[test]
fn no_text_of_a_user_commands_a_terminal() {
    let server = Server::start();
    let receiver = Receiver::new(|_| Reply::full(500, &[], &hostile()));
    let webhook = server.webhook(&receiver, json!({ "description": hostile() }));
    let data = json!({ hostile(): hostile() });
    let id = server.publish("order.paid", data.clone());
    server.wait_for_list(&format!("events/{id}/attempts"), 1);
    for command in [
        "events list".into(),
        format!("events get {id}"),
        format!("events attempts {id}"),
        format!("subscriptions get {}", webhook.id),
    ] {
        assert_inert(&line(&server, &command).ok());
        let Some(run) = on_terminal(&server, &format!("$H {command} --json")) else { return };
        let shown = run.until_it_says("\n").ok();
        assert_inert(&shown);
        let piped = line(&server, &format!("{command} --json")).json();
        let meaning: Value = serde_json::from_str(&shown).unwrap();
        assert_eq!(
            (&meaning["data"], &meaning["description"]),
            (&piped["data"], &piped["description"])
        );
    }
    let refused =
        cli(&server, &["subscriptions", "update", &webhook.id, "--set", &data.to_string()]);
    assert_inert(&refused.until_it_says("\n").err());
}

#[test]
fn json_keeps_a_payloads_bytes() {
    let server = Server::start();
    let deep = "[".repeat(20_000) + &"]".repeat(20_000);
    for data in [
        "{\"z\":1,\r\n\t\"a\":[9007199254740993,1.10,1E+308,-0],\"s\":\"\\/\u{9b}😀\",\"z\":2}",
        &deep,
    ] {
        let id = cli(&server, &["publish", "a", data, "--json"]).json()["event_id"].take();
        for command in [format!("events get {}", id.as_str().unwrap()), "events list".into()] {
            assert!(line(&server, &format!("{command} --json")).ok().contains(data));
            assert!(line(&server, &command).ok().contains(&data[..6]));
        }
    }
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let server = Server::start();
    server.publish_many(3);
    for command in
        ["events list", "events list --json", "stats --metrics", "completions bash", "demo"]
    {
        let (closed, errors) =
            (io::pipe().map(|(_, writer)| writer).unwrap(), tempfile::tempfile().unwrap());
        let mut binary = server.setup().command();
        binary.args(command.split(' ')).stdout(closed).stderr(errors.try_clone().unwrap());
        assert!(Process::spawn(&mut binary).wait().success(), "{command}");
        assert_eq!(errors.metadata().unwrap().len(), 0, "{command}");
    }
}

#[test]
fn a_list_follows_its_pages_as_far_as_asked() {
    let server = Server::start();
    server.publish_many(2100);
    let numbers = |page: &Value| -> Vec<_> {
        page["data"].as_array().unwrap().iter().map(|it| it["data"].as_u64().unwrap()).collect()
    };
    let all = line(&server, "events list --all --json").json();
    assert_eq!((numbers(&all), &all["next_cursor"]), ((0..2100).rev().collect(), &Value::Null));
    let first = line(&server, "events list --limit 1200 --json").json();
    let cursor = first["next_cursor"].as_str().unwrap();
    let second = line(&server, &format!("events list --limit 2 --json --cursor {cursor}")).json();
    assert_eq!(numbers(&second), [899, 898]);
    assert_eq!(line(&server, "events list --all").ok().matches("order.paid").count(), 2100);
    assert_eq!(
        line(&server, "dead list --json").json(),
        json!({ "data": [], "next_cursor": null })
    );
}
