//! The subscription form's fields, and its refusals.

use crate::support::{Json, Receiver, Server, json};
use crate::visitor::{Visitor, between};

#[test]
fn a_refusal_stands_beside_its_field_and_the_input_is_kept() {
    let (server, receiver) = (Server::start(), Receiver::ok());
    let (visitor, url) = (Visitor::signed_in(&server), receiver.url());
    let faults = [
        ("delivery.url", "", "Is required"),
        ("delivery.url", "ftp://example.com/", "https"),
        ("delivery.format", "xml", "Is not one of the choices"),
        ("delivery.secret", "short", "16"),
        ("delivery.headers", "a: 1\r\nnonsense", "Line 2 is not Name: value"),
        ("delivery.headers", "Host: a", "host"),
        ("types", " , ", "1 to 20 patterns"),
        ("filter", "data.(", "<p class=\"complaint\">"),
        ("retry.max_retries", "many", "Must be a number"),
        ("retry.initial_ms", "-1.5", "Must be a whole number"),
        ("rate_limit.per_second", "0", "Must be from"),
        ("circuit.failures", "0", "Must be from 1"),
    ];
    for (name, value, complaint) in faults {
        let fields =
            [(name, value), ("delivery.url", &url), ("types", "*"), ("description", "Kept text")];
        let answer = visitor.post("subscriptions/new", &fields);
        let page = answer.text();
        assert_eq!(answer.status, 422, "{name}");
        let note = between(&page, &format!("id=\"note-{name}\">"), "</div>");
        assert!(note.contains("complaint") && note.contains(complaint), "{name}: {note}");
        assert!(page.contains("Kept text"));
    }
    assert!(server.list("subscriptions").is_empty());
}

#[test]
fn headers_and_limits_are_set_and_taken_away() {
    let (server, receiver) = (Server::start(), Receiver::ok());
    let subscription = server.webhook(
        &receiver,
        json!({ "delivery": { "headers": { "x-old": "hidden-value" } }, "filter": "true" }),
    );
    let (visitor, url) = (Visitor::signed_in(&server), receiver.url());
    assert!(!visitor.sees(&subscription.at("edit"), "x-old").contains("hidden-value"));
    let save = |fields: &[(&str, &str)]| {
        visitor.submit(
            &subscription.at("edit"),
            &[fields, &[("delivery.url", &url), ("types", "a, b.*")]].concat(),
        );
        subscription.read()
    };
    let changes = [
        ("delivery.headers", "X-New: a:b"),
        ("remove_header", "x-old"),
        ("rate_limit.per_second", "2.5"),
        ("no_circuit", "on"),
    ];
    save(&changes).assert_has(json!({
        "types": ["a", "b.*"], "filter": null, "circuit": null, "rate_limit": { "per_second": 2.5 },
        "delivery": { "header_names": ["x-new"] },
    }));
    save(&[]).assert_has(json!({ "rate_limit": null, "circuit": { "failures": 10 } }));
    server.publish("a", json!(1));
    assert_eq!(receiver.wait_for(1)[0].header("x-new"), "a:b");

    // The fields of a webhook are hidden for another mode, and still sent.
    visitor.submit(
        "subscriptions/new",
        &[("delivery.mode", "pull"), ("types", "*"), ("delivery.format", "envelope")],
    );
    assert_eq!(server.list("subscriptions")[1]["delivery"]["mode"], "pull");
}

#[test]
fn the_choice_of_body_is_saved_and_shown() {
    let (server, receiver) = (Server::start(), Receiver::ok());
    let (subscription, visitor) =
        (server.webhook(&receiver, json!({})), Visitor::signed_in(&server));
    let fields = [("delivery.url", &*receiver.url()), ("types", "*"), ("delivery.body", "data")];
    assert!(visitor.submit(&subscription.at("edit"), &fields).contains("data alone"));
    visitor.sees(&subscription.at("edit"), r#"<option value="data" selected>"#);
    server.publish("a", json!([1]));
    assert_eq!(receiver.wait_for(1)[0].text(), "[1]");
}
