//! `verify`.

use crate::run::{Run, alone, cli};
use crate::support::{Receiver, Server, json};

const SECRET: &str = "example-key-0001";
const BODY: &str = r#"{"hello":"world"}"#;

/// A request whose signature is a known answer.
fn capture(framing: &str, body: &str) -> String {
    let signature = "v1=05080ab29a6abfb44033966c7837c2a1889fbf1a909f9cbd12b9dd5d12bb2bf5";
    format!(
        "POST /hook HTTP/1.1\r\nX-Event-Timestamp: 1791201600\r\nX-Event-Signature: {signature}\r\n{framing}\r\n{body}"
    )
}

fn verify(request: &str, flags: &[&str]) -> Run {
    Run::start(alone().1.current_dir("/").arg("verify").args(flags)).feed(request)
}

#[test]
fn captures_of_many_forms_verify() {
    let plain = capture("Content-Length: 17\r\n", BODY);
    for request in [
        plain.clone(),
        format!("\u{feff}{}\n", plain.replace("\r\n", "\n")),
        plain.replace("HTTP/1.1", "HTTP/2"),
        plain.replace("POST /hook HTTP/1.1\r\n", ""),
        capture("", BODY),
        capture(
            "Transfer-Encoding: chunked\r\n",
            "8\r\n{\"hello\"\r\n9\r\n:\"world\"}\r\n0\r\n\r\n",
        ),
    ] {
        let verdict = verify(&request, &["--secret", SECRET, "--ignore-age", "--json"]).json();
        assert_eq!(verdict, json!({ "valid": true, "format": "envelope" }), "{request}");
    }
}

#[test]
fn a_failure_says_why() {
    let sized = |length: usize, body| capture(&format!("content-length: {length}\r\n"), body);
    for (request, secret, why) in [
        (sized(17, BODY), "another-key-0001", "Check that the secret"),
        (sized(17, BODY), "example-key-0001\n", "white space around the secret"),
        (capture("", &format!("{BODY}\n")), SECRET, "white space around the body"),
        (sized(17, "{\n  \"hello\": \"world\"\n}"), SECRET, "changed after it was sent"),
        (sized(17, "{\"hel"), SECRET, "5 of the 17 bytes"),
        (sized(9, BODY), SECRET, "content-length is what is wrong"),
        (
            sized(17, BODY).replace("X-Event-Timestamp", "Date"),
            SECRET,
            "x-event-timestamp header is missing",
        ),
        (sized(17, BODY).replace("X-Event-Signature", "Other"), SECRET, "has no signature"),
        (BODY.into(), SECRET, "not a raw POST"),
    ] {
        verify(&request, &["--secret", secret, "--ignore-age"]).fails(&[why]);
    }
    let verdict = verify(&sized(17, BODY), &["--secret", SECRET, "--json"])
        .fails(&["signature is right", "--ignore-age"]);
    assert!(verdict.contains(r#""valid":false"#));
}

#[test]
fn fresh_webhooks_verify_in_every_format() {
    let server = Server::start();
    for (format, signature, prefix) in
        [("svix", "hmac", "svix"), ("standard", "ed25519", "webhook")]
    {
        let receiver = Receiver::ok();
        let webhook = server.webhook(
            &receiver,
            json!({ "delivery": { "format": format, "signature": signature } }),
        );
        webhook.act("test");
        let request = &receiver.wait_for(1)[0];
        let names = ["id", "timestamp", "signature"].map(|name| format!("{prefix}-{name}"));
        let head = names.map(|name| format!("{name}: {}\n", request.header(&name))).concat();
        let key = webhook.created["public_key"].as_str().unwrap_or_else(|| webhook.secret());
        let verdict =
            cli(&server, &["verify", "--secret", key]).feed(format!("{head}\n{}", request.text()));
        assert!(verdict.ok().contains(format));
    }
}
