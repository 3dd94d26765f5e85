//! `publish`, and files as people save them.

use std::fs;

use crate::run::{Run, cli, line, on_terminal};
use crate::support::{Json, Server, Value, json};

pub fn lines(numbers: std::ops::Range<u64>) -> String {
    numbers.map(|n| format!("{{\"type\":\"a\",\"data\":{n}}}\n")).collect()
}

pub fn stored(server: &Server) -> Vec<Value> {
    server.list("events?limit=1000").into_iter().rev().map(|mut it| it["data"].take()).collect()
}

fn publish_file(server: &Server, content: impl AsRef<[u8]>, flags: &str) -> Run {
    fs::write(server.setup().folder().join("events.jsonl"), content).unwrap();
    line(server, format!("publish --file events.jsonl {flags}").trim())
}

#[test]
fn one_event_with_its_keys() {
    let server = Server::start();
    let again = "publish a -1.50 --idempotency-key k --ordering-key o --deliver-at 1h --json";
    let consumer = server.consumer("pull", json!({}));
    let first = line(&server, again).json();
    line(&server, again)
        .json()
        .assert_has(json!({ "duplicate": true, "event_id": first["event_id"] }));
    assert!(consumer.pull(json!({})).is_empty());
    line(&server, "publish a -").feed("\u{feff}{\"from\": \"input\"}\r\n").ok();
    line(&server, "publish a {id:7}").fails(&["DATA is not JSON", "quote"]);
    cli(&server, &["publish", "a b", "1"]).fails(&["type: "]);
    assert_eq!(stored(&server), [json!(-1.5), json!({ "from": "input" })]);
}

#[test]
fn common_ways_of_not_being_json_are_named() {
    let server = Server::start();
    for (event, cause) in [
        (r#"{"type":"é","data":-Infinity}"#, "no NaN or Infinity"),
        (r#"{"type":"a", /* why */ "data":1}"#, "no comments"),
        ("{'type':'a','data':1}", "double quotes"),
    ] {
        publish_file(&server, event, "").fails(&[cause]);
        let answer = server.send("POST", "events", format!("\r\n{event}")).text();
        assert!(answer.contains(cause), "{answer}");
    }
    assert!(server.send("POST", "events", "").text().contains("it is empty"));
}

#[test]
fn a_long_file_goes_in_order() {
    let server = Server::start();
    assert_eq!(publish_file(&server, lines(0..4321), "").ok(), "Published 4321 events.\n");
    assert_eq!(stored(&server), Vec::from_iter(0..4321));
}

#[test]
fn large_events_are_batched_by_their_bytes() {
    let server = Server::start();
    let event = format!("{}\n", json!({ "type": "a", "data": "x".repeat((1 << 20) - 2) }));
    assert_eq!(publish_file(&server, event.repeat(20), "--json").json()["published"], 20);
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let server = Server::start();
    let plain = "{\"type\":\"a\",\"data\":\"é😀\"}\n{\"type\":\"a\",\"data\":2}\n";
    let utf16 = |bytes: fn(u16) -> [u8; 2]| -> Vec<u8> {
        format!("\u{feff}{}", plain.replace('\n', "\r\n")).encode_utf16().flat_map(bytes).collect()
    };
    let forms: [Vec<u8>; 6] = [
        format!("\u{feff}{plain}").into(),
        plain.replace('\n', "\r\n").into(),
        format!("\n  {}", plain.replace('\n', " \n\t\n\n")).into(),
        plain.trim_end().into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    for form in &forms {
        line(&server, "publish --file -").feed(form).ok();
    }
    assert_eq!(stored(&server), vec![[json!("é😀"), json!(2)]; forms.len()].concat());
    assert_eq!(publish_file(&server, "", "").ok(), "Published 0 events.\n");
}

#[test]
fn a_file_of_another_shape_is_refused_with_the_cause() {
    let server = Server::start();
    let (event, huge) = (json!({ "type": "a", "data": 1 }), "x".repeat(3 << 20));
    let shapes: [(Vec<u8>, &str); 9] = [
        (json!([event]).to_string().into(), "JSON array"),
        (json!([huge]).to_string().into(), "JSON array"),
        (format!("{event:#}").into(), "pretty-printed"),
        (format!("{event},{event}").into(), "more follows"),
        (format!("{event}\r{event}").into(), "LF or CRLF"),
        ("type,data\na,1".into(), "expected an event"),
        (b"{\"type\":\"a\",\"data\":\"caf\xe9\"}".into(), "UTF-8"),
        (event.to_string().encode_utf16().flat_map(u16::to_le_bytes).collect(), "UTF-8"),
        (json!({ "type": "a", "data": huge }).to_string().into(), "at most"),
    ];
    for (content, cause) in shapes {
        publish_file(&server, content, "").fails(&["line 1: ", cause, "Published 0 events"]);
    }
    line(&server, "publish --file absent.jsonl").fails(&["absent.jsonl"]);
    assert!(stored(&server).is_empty());
}

#[test]
fn a_bad_line_is_named_and_exactly_the_lines_before_it_are_published() {
    for (bad, cause) in [
        (r#"{"type":"a","data":NaN}"#, "at column 20; JSON has no NaN"),
        (r#"{"type":"a b","data":1}"#, "type: "),
        (r#"{"type":"a","data":1,"idempotency_key":"k"}"#, "already used"),
        // The server finds the later fault first.
        ("{\"type\":\"\",\"data\":1}\n{\"type\":\"a\",\"date\":1}", "type: "),
    ] {
        let server = Server::start();
        server.publish_event(json!({ "type": "a", "data": 0, "idempotency_key": "k" }));
        let (before, after) = (lines(1..1501), lines(1501..1600));
        let words =
            ["line 1502: ", cause, "Published 1500 events, through line 1501", "--from-line 1502"];
        let account =
            publish_file(&server, format!("\n{before}{bad}\n{after}"), "--json").fails(&words);
        assert_eq!(account, "{\"published\":1500,\"duplicates\":0,\"next_line\":1502}\n");
        assert_eq!(stored(&server), Vec::from_iter(0..1501));
        publish_file(&server, format!("\n{before}{after}"), "--from-line 1502").ok();
        assert_eq!(stored(&server), Vec::from_iter(0..1600));
    }
}

#[test]
fn a_file_is_paced_to_the_servers_rate_limit() {
    let server = Server::with("max_publish_rate", 40);
    publish_file(&server, lines(0..100), "").ok();
    assert_eq!(stored(&server), Vec::from_iter(0..100));
}

#[test]
fn a_slow_pipe_is_published_as_it_comes_and_a_signal_says_how_far() {
    let server = Server::start();
    let mut run = line(&server, "publish --file -").feed(lines(0..2));
    server.wait_for_list("events", 2);
    run.process.signal("INT");
    run.until_it_says("signal").fails(&["Published 2 events, through line 2", "--from-line 3"]);
}

#[test]
fn a_terminal_gets_a_progress_bar() {
    let server = Server::start();
    fs::write(server.setup().folder().join("events.jsonl"), lines(0..10)).unwrap();
    if let Some(run) = on_terminal(&server, "$H publish --file events.jsonl") {
        assert!(run.until_it_says("Published 10 events").ok().contains(" left"));
    }
}
