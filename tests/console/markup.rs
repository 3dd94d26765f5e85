//! Whatever a user or a receiver writes stays text.

use url::form_urlencoded::byte_serialize;

use crate::browser::Browser;
use crate::support::{Json, Receiver, Reply, Server, Value, json};

/// It leaves an attribute or a text area, and then adds elements.
const MARKUP: &str =
    r#"'"></textarea></title><img id=evil src=x onerror=alert(1)><script>alert(2)</script>"#;

/// The policy would stop these elements from running, so the check is that they do not exist.
#[track_caller]
fn assert_inert(browser: &Browser, times_shown: u64) {
    let added = browser
        .run("return document.querySelectorAll('#evil, [onerror], script:not([src])').length");
    assert_eq!(added, 0, "{}", browser.text_of("html"));
    let shown = browser.run(
        "const values = [...document.querySelectorAll('input')].map((it) => it.value);
         return [document.body.textContent, ...values].join().split('<img id=evil').length - 1",
    );
    assert!(shown.as_u64().unwrap() >= times_shown, "{shown} times in {}", browser.text_of("html"));
    assert_eq!(browser.complaints(), Vec::<Value>::new());
}

#[test]
fn markup_in_every_field_is_inert() {
    let Some(browser) = Browser::start() else { return };
    let server = Server::start();
    let answer =
        format!("HTTP/1.1 500 {MARKUP}\r\ncontent-length: {}\r\n\r\n{MARKUP}", MARKUP.len());
    let receiver = Receiver::new(move |_| Reply::Bytes(answer.clone().into()));
    server
        .post("/v1/workspaces", json!({ "id": "acme", "organization": MARKUP, "account": MARKUP }))
        .expect(201);
    let acme = server.in_workspace("acme");
    let key = json!({ "application": MARKUP, "permissions": ["events:publish", "events:read"] });
    let publisher = acme.with_key(acme.post("keys", key).expect(201).text("key"));
    let options = |comparison: &str, query: &str| {
        json!({
            "description": MARKUP, "retry": { "max_retries": 0 },
            "filter": format!("type {comparison} {}", json!(MARKUP)),
            "delivery": { "url": format!("{}?{query}", receiver.url()) },
        })
    };
    // An answer that quotes its URL is redacted, so the URL is another subscription's.
    let failing = acme.webhook(&receiver, options("!=", "plain"));
    let idle = acme.webhook(&receiver, options("==", &MARKUP.replace(' ', "/")));
    let event = json!({ "type": "a.b", "data": { MARKUP: MARKUP }, "idempotency_key": MARKUP, "ordering_key": MARKUP });
    let event = format!("events/{}", publisher.publish_event(event));
    failing.wait_for_health(json!({ "dead": 1 }));

    browser.sign_in(&server);
    let typed: String = byte_serialize(MARKUP.as_bytes()).collect();
    let pages = [
        ("", 4),
        ("subscriptions", 2),
        (&failing.path, 4),
        (&idle.path, 3),
        (&idle.at("edit"), 2),
        ("events", 1),
        (&event, 9),
        (&format!("{event}?payload=indented"), 9),
        ("dead", 3),
        ("keys", 1),
        ("workspaces", 2),
        (&format!("events?q={typed}&since={typed}&done={typed}&{typed}=1"), 1),
        (&format!("subscriptions?status={typed}"), 1),
        (&format!("subscriptions/new?types={typed}"), 1),
        (&format!("workspaces?open={typed}"), 3),
    ];
    for (page, times_shown) in pages {
        browser.open(&acme, page);
        assert_inert(&browser, times_shown);
    }

    browser.open(&acme, &failing.path);
    browser.follow("Send a test");
    assert_inert(&browser, 5);
    browser.confirm("Rotate");
    assert_inert(&browser, 1);
    browser.open(&acme, "keys");
    browser.click("Revoke");
    assert_inert(&browser, 2);
    browser.open(&acme, "subscriptions/new");
    for field in ["delivery.url", "types", "description"] {
        browser.fill(field, MARKUP);
    }
    browser.follow("Create subscription");
    assert_inert(&browser, 3);

    // What arrives by a live refresh.
    browser.open(&acme, "subscriptions");
    acme.consumer("pull", json!({ "description": format!("Late{MARKUP}") }));
    browser.sees("Late");
    assert_inert(&browser, 3);

    browser.follow("Sign out");
    browser.go(&server.url(&format!("/console/sign-in?back={typed}")));
    assert_inert(&browser, 1);
    browser.sign_in(&publisher);
    assert_inert(&browser, 2);
}

#[test]
fn a_payload_is_shown_byte_for_byte_or_cut_with_a_note() {
    let Some(browser) = Browser::start() else { return };
    let server = Server::start();
    browser.sign_in(&server);
    let show = |data: &str| {
        let event =
            server.send("POST", "events", format!(r#"{{"type":"a","data":{data}}}"#)).expect(202);
        browser.open(&server, &format!("events/{}", event.text("event_id")));
        browser.text_of("#payload code")
    };
    let odd = "{\"z\":1,\r\n\t\"a\":[9007199254740993,1.10,1E+308,-0],\r\"s\":\"a\\u0000b\\/😀&amp;\",\"z\":2}";
    assert_eq!(show(odd), odd);

    let large = format!("\"{}\"", "é".repeat(100_000));
    assert_eq!(show(&large), large[..65_535]);
    browser.sees("Only the first 65,535 bytes are shown");
    let download =
        "return fetch(document.querySelector('[href$=payload]').href).then((it) => it.text())";
    assert_eq!(browser.run(download), large);
}
