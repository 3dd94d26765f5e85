//! `publish --file` against a server that fails.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::publish::lines;
use crate::run::against;
use crate::support::{Json, Received, Receiver, Reply, json, settle};

const PLAIN: &str = r#"{"type":"a","data":1}"#;
const KEYED: &str = r#"{"type":"a","data":1,"idempotency_key":"k"}"#;
const UPLOAD: &[&str] = &["publish", "--file", "-", "--json"];

fn refusal(status: u16, error: hookloft::Error) -> Reply {
    let body = json!({ "error": { "code": error.code(), "message": error.to_string() } });
    Reply::full(status, &[("retry-after", "1")], &body.to_string())
}

fn accepted(request: &Received) -> Reply {
    let data = vec![json!({ "duplicate": false }); request.json().items("events").len()];
    Reply::full(202, &[], &json!({ "data": data }).to_string())
}

fn failing_once(failure: fn() -> Reply) -> Receiver {
    let has_failed = AtomicBool::new(false);
    Receiver::new(
        move |it| if has_failed.swap(true, Ordering::SeqCst) { accepted(it) } else { failure() },
    )
}

/// Failures after which the events may have been kept.
const UNSURE: [fn() -> Reply; 3] = [
    || refusal(503, hookloft::Error::StorageUnavailable("disk".into())),
    || Reply::status(502),
    || Reply::Close,
];

#[test]
fn a_request_is_repeated_where_that_cannot_duplicate() {
    let overloaded: fn() -> Reply = || refusal(503, hookloft::Error::Overloaded);
    for (event, failure) in UNSURE.map(|it| (KEYED, it)).into_iter().chain([(PLAIN, overloaded)]) {
        let mock = failing_once(failure);
        let (_folder, run) = against(&mock, UPLOAD);
        assert_eq!(
            run.feed(event).json(),
            json!({ "published": 1, "duplicates": 0, "next_line": 2 })
        );
        assert_eq!(mock.count(), 2);
    }
}

#[test]
fn otherwise_it_stops_and_names_the_lines_in_doubt() {
    for failure in UNSURE {
        let mock = failing_once(failure);
        let (_folder, run) = against(&mock, UPLOAD);
        let account = run.feed(PLAIN).fails(&["Lines 1 to 1 may or may not have been published"]);
        assert!(account.contains(r#""unsure_through_line":1"#), "{account}");
        assert_eq!(mock.count(), 1);
    }
}

#[test]
fn batches_shrink_to_fit_a_proxy() {
    let fits = |request: &Received| request.body.len() < 2000;
    let mock = Receiver::new(move |it| if fits(it) { accepted(it) } else { Reply::status(413) });
    let (_folder, run) = against(&mock, UPLOAD);
    assert_eq!(run.feed(lines(0..1500)).json()["published"], 1500);
    let taken = mock.received().into_iter().filter(fits);
    let events = taken.flat_map(|it| it.json().items("events").to_vec());
    assert!(events.map(|it| it.number("data")).eq(0..1500));
}

#[test]
fn it_reads_only_one_batch_ahead_of_the_server() {
    let mock = Receiver::new(|_| Reply::Hang);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, lines(0..1000).repeat(1000)).unwrap();
    let (_folder, run) = against(&mock, &["publish", "--file", file.path().to_str().unwrap()]);
    mock.wait_for(1);
    settle();
    let Ok(counts) = std::fs::read_to_string(format!("/proc/{}/io", run.process.id())) else {
        return crate::support::outside::left_out("there is no /proc/PID/io");
    };
    let read: u64 =
        counts.lines().find_map(|it| it.strip_prefix("rchar: ")).unwrap().parse().unwrap();
    assert!(read < 2 << 20, "it read {read} bytes");
    assert_eq!(mock.count(), 1);
}
