//! The ways in which receivers bend HTTP, and what is kept of a failed answer.

use std::time::SystemTime;

use proptest::prelude::*;

use super::mock_receiver::Receiver;
use super::*;
use crate::transport::webhook::head::HeadReader;

const KEPT: bool = true;
const CLOSED: bool = false;

/// Answers, each with its status and what must become of its connection.
fn bent_answers() -> Vec<(String, u16, bool)> {
    let ok = |rest: &str| format!("HTTP/1.1 200 OK\r\n{rest}");
    let chunked = "transfer-encoding: chunked\r\n\r\n2;x=y\r\nok\r\n0\r\nsum: 1\r\n\r\n";
    let stray = "HTTP/1.1 500 Stray\r\ncontent-length: 0\r\n\r\n";
    let interim = "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 102\r\n\r\n\
                   HTTP/1.1 103 Early Hints\r\ncontent-length: 9\r\nconnection: close\r\n\r\n";
    vec![
        (ok("Content-Length: 2\r\n\r\nok"), 200, KEPT),
        (ok(&format!("content-length: 9000\r\n\r\n{}", "x".repeat(9000))), 200, KEPT),
        (ok(chunked), 200, KEPT),
        (format!("{interim}{OK}"), 200, KEPT),
        (format!("{interim}{stray}"), 500, KEPT),
        ("HTTP/1.1 200\r\ncontent-length: 0\r\n\r\n".into(), 200, KEPT),
        ("HTTP/1.1 202 Accepted\ncontent-length: 2\n\nok".into(), 202, KEPT),
        ("\r\nhttp/1.1  299  \u{1}é\r\ncontent-length : 0\r\n\r\n".into(), 299, KEPT),
        ("HTTP/1.1 999 Odd\r\ncontent-length: 0\r\n\r\n".into(), 999, KEPT),
        ("HTTP/1.1 204 No Content\r\n\r\n".into(), 204, KEPT),
        (
            "HTTP/1.0 200 OK\r\nconnection: Keep-Alive\r\ncontent-length: 0\r\n\r\n".into(),
            200,
            KEPT,
        ),
        (ok("bad name: \0\r\ncontent-length: 2, 2\r\ncontent-length: 2\r\n\r\nok"), 200, KEPT),
        (ok(&format!("{}content-length: 0\r\n\r\n", "a: b\r\n".repeat(5000))), 200, KEPT),
        (ok(&format!("a: {}\r\ncontent-length: 0\r\n\r\n", "b".repeat(200_000))), 200, KEPT),
        (ok(&"a: b\r\n".repeat(50_000)), 200, CLOSED),
        ("HTTP/1.0 200 OK\r\ncontent-length: 0\r\n\r\n".into(), 200, CLOSED),
        ("HTTP/2 200\r\ncontent-length: 0\r\n\r\n".into(), 200, CLOSED),
        (ok("Connection: x, Close\r\ncontent-length: 0\r\n\r\n"), 200, CLOSED),
        (ok("\r\nuntil the close"), 200, CLOSED),
        ("HTTP/1.1 204 No Content\r\ncontent-length: 5\r\n\r\n".into(), 204, CLOSED),
        ("HTTP/1.1 304 Not Modified\r\ncontent-length: 5\r\n\r\n".into(), 304, CLOSED),
        (format!("HTTP/1.1 101 Switching\r\nupgrade: h2c\r\n\r\n{OK}"), 101, CLOSED),
        (ok("a: b\r\n\tfolded: c\r\ncontent-length: 0\r\n\r\n"), 200, CLOSED),
        (ok("no colon\r\ncontent-length: 0\r\n\r\n"), 200, CLOSED),
        (ok("content-length: 0\r\ncontent-length: 2\r\n\r\n"), 200, CLOSED),
        (ok("content-length: -1\r\n\r\n"), 200, CLOSED),
        (ok("content-length: 99999999999999999999999\r\n\r\n"), 200, CLOSED),
        (ok(&format!("content-length: 2\r\n{chunked}")), 200, CLOSED),
        (ok("transfer-encoding: gzip\r\n\r\n"), 200, CLOSED),
        (ok("transfer-encoding: chunked\r\n\r\nnot a size\r\n"), 200, CLOSED),
        (ok("content-length: 50\r\n\r\ntoo short"), 200, CLOSED),
        (format!("{OK}{stray}"), 200, CLOSED),
        (format!("{stray}{OK}"), 500, CLOSED),
        (ok(&format!("content-length: 2\r\n\r\nok{stray}")), 200, CLOSED),
        (ok(&format!("{chunked}{stray}")), 200, CLOSED),
    ]
}

fn status(verdict: &Verdict) -> Option<u16> {
    match verdict {
        Verdict::Confirmed { status } => status.filter(|status| status / 100 == 2),
        Verdict::Failed(Refusal { failure: Failure::Status(status), .. }) => {
            Some(*status).filter(|status| status / 100 != 2)
        }
        _ => None,
    }
}

#[actix_rt::test]
async fn the_final_head_decides_and_the_next_request_gets_its_own_answer() {
    for (answer, expected, kept) in bent_answers() {
        let shown = format!("{:?}", &answer[..answer.len().min(160)]);
        let receiver = Receiver::start(async move |mut peer| {
            if peer.number == 0 {
                peer.reply(&answer).await;
            }
            peer.always("HTTP/1.1 201 Created\r\ncontent-length: 0\r\n\r\n").await;
        })
        .await;
        let sender = sender(&receiver.url());
        for expected in [expected, 201] {
            let verdict = send(&sender).await;
            assert_eq!(status(&verdict), Some(expected), "{shown}: {verdict:?}");
        }
        assert_eq!(receiver.connections() == 1, kept, "{shown}");
        assert_eq!(receiver.requests().len(), 2, "{shown}");
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn a_head_reads_the_same_however_it_is_split(which: prop::sample::Index, size in 1..40usize) {
        let answer = which.get(&bent_answers()).0.clone();
        let read = |size| {
            let mut reader = HeadReader::default();
            answer.as_bytes().chunks(size).find_map(|mut piece| reader.feed(&mut piece).transpose())
        };
        prop_assert!(matches!(read(size), Some(Ok(_))));
        prop_assert_eq!(read(size), read(usize::MAX));
    }

    #[test]
    fn a_head_ends_at_its_first_blank_line_whatever_it_holds(
        lines in "((content-length|transfer-encoding|connection|retry-after| |\\PC):?[ -~]{0,9}\r?\n){0,6}",
    ) {
        let answer = format!("HTTP/1.1 200 OK\r\n{lines}\r\nrest");
        let mut bytes = answer.as_bytes();
        let head = HeadReader::default().feed(&mut bytes).unwrap().unwrap();
        prop_assert_eq!((head.status, bytes), (200, &b"rest"[..]));
    }
}

/// The verdict when the receiver says `answer` and closes.
async fn verdict_on(answer: &str) -> Verdict {
    let answer = answer.to_owned();
    let receiver = Receiver::start(async move |mut peer| _ = peer.reply(&answer).await).await;
    send(&sender(&receiver.url())).await
}

#[actix_rt::test]
async fn only_a_whole_final_status_line_is_an_answer() {
    assert_eq!(verdict_on("HTTP/1.1 200 OK\r\nserver: cut sh").await, CONFIRMED);
    for answer in ["", "HTTP/1.1 200", "HTTP/1.1 100 Continue\r\n\r\n"] {
        assert_fails(verdict_on(answer).await, Failure::Network, "no answer");
    }
    for answer in ["200 OK\r\n\r\n", "HTTP/1.1 2000\r\n\r\n", "HTTP/1.1 002\r\n\r\n", "SSH-2.0\n"] {
        assert_fails(verdict_on(answer).await, Failure::Network, "not HTTP");
    }
}

/// A receiver that says `start`, and then `repeated` for as long as anybody listens.
async fn endless(start: &'static str, repeated: String, gap_ms: u64) -> Receiver {
    Receiver::start(async move |mut peer| {
        peer.reply(start).await;
        while peer.say(&repeated).await {
            pause(gap_ms).await;
        }
    })
    .await
}

#[actix_rt::test]
async fn an_endless_body_changes_nothing_whether_fast_or_slow() {
    for (chunk, gap_ms) in
        [(format!("1000\r\n{}\r\n", "x".repeat(4096)), 0), ("1\r\nx\r\n".into(), 20)]
    {
        let head = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";
        let receiver = endless(head, chunk.clone(), gap_ms).await;
        assert_eq!(send(&sender(&receiver.url())).await, CONFIRMED);
        until(|| receiver.open_connections() == 0).await;

        let head = "HTTP/1.1 500 No\r\ntransfer-encoding: chunked\r\n\r\n1\r\nx\r\n";
        let receiver = endless(head, chunk, gap_ms).await;
        assert_fails(send(&sender(&receiver.url())).await, Failure::Status(500), "x");
    }
}

#[actix_rt::test]
async fn a_head_that_drips_times_out_and_endless_interim_responses_fail() {
    let hint = "HTTP/1.1 103 Early Hints\r\n\r\n";
    for (start, drip) in [("HTTP/1.1 200 OK\r\nslow: ", "x"), ("", hint)] {
        let receiver = endless(start, drip.into(), 10).await;
        let sender = sender_for(&Webhook { timeout_ms: 200, ..webhook(&receiver.url()) });
        assert_eq!(send(&sender).await, Verdict::failed(Failure::Timeout, None));
    }
    let receiver = endless("", hint.repeat(1000), 0).await;
    assert_fails(send(&sender(&receiver.url())).await, Failure::Network, "no final status");
}

#[actix_rt::test]
async fn retry_after_counts_on_429_and_503_in_seconds_or_as_a_date() {
    let wait = async |status: u16, value: &str| {
        let answer = format!("HTTP/1.1 {status} No\r\nRetry-After: {value}\r\n\r\n");
        refusal(verdict_on(&answer).await).retry_after.map(|wait| wait.as_secs())
    };
    assert_eq!(wait(429, "120").await, Some(120));
    let in_an_hour = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600));
    assert!(matches!(wait(503, &in_an_hour).await, Some(3500..=3601)));
    assert_eq!(wait(503, "Sunday, 06-Nov-94 08:49:37 GMT").await, Some(0));
    assert_eq!(wait(503, &"9".repeat(40)).await, Some(365 * 86_400));
    assert_eq!([wait(500, "1").await, wait(429, "-1").await, wait(429, "soon").await], [None; 3]);
}

#[actix_rt::test]
async fn a_failed_answer_keeps_its_first_kibibyte_with_secrets_blanked() {
    let kept = async |body: &str, missing: usize| {
        let length = body.len() + missing;
        let answer = format!("HTTP/1.1 401 No\r\ncontent-length: {length}\r\n\r\n{body}");
        let receiver = Receiver::answering(answer).await;
        let mut webhook = webhook(&format!("{}/path-token?key=query%2Btoken", receiver.url()));
        webhook.headers.insert("authorization".into(), "Bearer header/\"token\"".into());
        webhook.headers.insert("x-empty".into(), "".into());
        let refusal = refusal(send(&sender_for(&webhook)).await);
        assert!(refusal.internal);
        refusal.response.unwrap()
    };
    assert_eq!(kept("Bearer header/\"token\" is bad", 0).await, "[redacted] is bad");
    assert_eq!(kept(r#"["Bearer header\/\"token\""]"#, 0).await, r#"["[redacted]"]"#);
    assert_eq!(kept("Cannot POST /hook/path-token", 0).await, "Cannot POST [redacted]");
    assert_eq!(kept("path-token, query+token", 0).await, "[redacted], [redacted]");
    assert_eq!(kept("got Bearer hea", 9).await, "got [redacted]");
    assert_eq!(kept("a Bear", 0).await, "a Bear");

    let padding = ".".repeat(1014);
    let across_the_edge = format!("{padding}Bearer header/\"token\"{padding}");
    assert_eq!(kept(&across_the_edge, 0).await, format!("{padding}[redacted]"));
    assert_eq!(kept(&"€".repeat(40_000), 0).await, "€".repeat(341));
}
