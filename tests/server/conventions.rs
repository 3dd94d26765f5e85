//! What holds on every route: bodies, errors and paging.

use std::collections::BTreeSet;

use crate::common::*;
use crate::support::*;

const EVENT: &str = r#"{"type":"order.paid","data":1}"#;

#[test]
fn a_body_is_json_whatever_its_content_type_says() {
    let server = Server::start();
    for content_type in ["application/x-www-form-urlencoded", "text/plain; charset=latin1"] {
        let headers = [("content-type", content_type)];
        server.try_send("POST", "events", &headers, EVENT.as_bytes()).unwrap().expect(202);
    }
    server.send("POST", "events", format!("\u{feff}{EVENT}\r\n")).expect(202);
}

#[test]
fn a_body_that_is_not_json_is_refused() {
    let server = Server::start();
    let not_utf8 = b"{\"type\":\"a\",\"data\":\"\xff\"}";
    let twice = EVENT.repeat(2);
    for body in
        [b"", &b"{"[..], b"type=a", twice.as_bytes(), not_utf8, br#"{"type":"a","data":01}"#]
    {
        server.send("POST", "events", body).refused(400, "invalid_json");
    }
    for path in ["events/batch", "subscriptions", "keys", "/v1/workspaces", "/v1/webhooks"] {
        server.send("POST", path, "").refused(400, "invalid_json");
        server.send("POST", path, "[]").refused(422, "validation_failed");
    }
    assert!(server.list("events").is_empty());
}

#[test]
fn an_unknown_field_is_named_on_every_route() {
    let (server, receiver) = (Server::start(), Receiver::ok());
    let (hook, pull) = (server.webhook(&receiver, json!({})), server.consumer("pull", json!({})));
    let fixed =
        ["events", "events/batch", "subscriptions", "keys", "portal-sessions", "dead/replay"];
    let paths = fixed.into_iter().chain(["/v1/workspaces", "/v1/webhooks"]).map(String::from);
    let paths =
        paths.chain(["rotate-secret", "replay", "pause", "test"].map(|route| hook.at(route)));
    for path in paths.chain(["pull", "ack", "nack"].map(|route| pull.at(route))) {
        server.post(&path, json!({ "colour": 1 })).invalid("colour");
    }
    for part in ["delivery", "retry", "rate_limit", "circuit"] {
        server
            .patch(&hook.path, json!({ part: { "colour": 1 } }))
            .invalid(&format!("{part}.colour"));
    }
}

#[test]
fn a_wrong_path_or_method_gets_the_usual_error() {
    let server = Server::start();
    for path in ["/v2", "nothing", "events/evt_1", "events/%00", "subscriptions/x", "deliveries/x"]
    {
        server.get(path).refused(404, "not_found");
    }
    let answer = server.send("PUT", "events", EVENT);
    answer.refused(405, "method_not_allowed");
    assert!(answer.headers.get("allow").unwrap().contains("POST"));
}

#[test]
fn a_bad_query_is_refused_by_name() {
    let server = Server::start();
    let subscription = server.consumer("pull", json!({}));
    let lists = ["/v1/workspaces", "/v1/webhooks", "keys", "events", "subscriptions", "dead"];
    let own = [subscription.at("attempts"), subscription.at("pending")];
    for list in lists.into_iter().map(String::from).chain(own) {
        for query in ["limit=0", "limit=1001", "limit=-1", "limit=x", "cursor=!", "cursor=AAAA"] {
            server.get(&format!("{list}?{query}")).invalid(query.split('=').next().unwrap());
        }
    }
    server.get("events?type=a*").invalid("type");
    server.get("events?since=yesterday").invalid("since");
    let unescaped = server.get("events?since=2027-01-02T13:00:00+01:00");
    assert!(unescaped.refused(422, "validation_failed").text("message").contains("%2B"));
    server.get("events?until=2027-01-01T00:00:00").invalid("until");
    let backwards = format!("events?since={}&until={LONG_AGO}", time_in(0));
    server.get(&backwards).refused(422, "validation_failed");

    server.publish_many(51);
    let page = server.get("events").expect(200);
    assert_eq!(page.items("data").len(), 50);
    server.get(&format!("dead?cursor={}", page.text("next_cursor"))).invalid("cursor");
}

#[test]
fn paging_shows_each_item_once_while_items_are_added() {
    let server = Server::with("max_subscriptions", 1000);
    let failing = Receiver::always(400);
    let hook = server.webhook(&failing, no_retries());
    let waiting = server.consumer("pull", json!({}));
    let mut added = 0;
    let mut add_to_every_list = || {
        added += 1;
        // Names on both sides of any cursor.
        server.new_workspace(&format!("{}-{added}", ["a", "z"][added % 2]));
        server.new_key(&PERMISSIONS);
        server.webhook(&failing, json!({ "types": ["unused"] }));
        server.publish_many(1);
    };
    (0..13).for_each(|_| add_to_every_list());
    hook.wait_for_health(json!({ "dead": 13 }));

    for (list, id) in [
        ("/v1/workspaces", "/id"),
        ("/v1/webhooks", "/id"),
        ("keys", "/key_id"),
        ("subscriptions", "/subscription_id"),
        ("events", "/event_id"),
        ("dead", "/delivery_id"),
        (&hook.at("attempts"), "/delivery_id"),
        (&waiting.at("pending"), "/event_id"),
    ] {
        let before =
            column(server.get(&format!("{list}?limit=1000")).expect(200).items("data"), id);
        let paged =
            column(&server.list_with(&format!("{list}?limit=5"), &mut add_to_every_list), id);
        let distinct = BTreeSet::from_iter(&paged);
        assert_eq!(distinct.len(), paged.len(), "{list} repeats an item");
        assert!(
            before.len() >= 13 && before.iter().all(|id| distinct.contains(id)),
            "{list} skips one"
        );
    }
}
