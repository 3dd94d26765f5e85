//! CEL filters.

use crate::common::*;
use crate::support::*;

fn filtered(api: &Api, filter: &str) -> Subscription {
    api.consumer("pull", json!({ "filter": filter }))
}

#[test]
fn a_filter_sees_type_source_and_data_and_its_failures_are_counted() {
    let server = Server::start();
    let large = filtered(&server, "data.total >= 100");
    let from_shop = filtered(&server, "source == 'shop' && type.endsWith('.paid')");
    let shop = server.new_key(&["events:publish"]);
    let ids = [
        server.publish("order.paid", json!({ "total": 100 })),
        shop.publish("order.paid", json!({ "total": 99.5 })),
        shop.publish("order.sent", json!({ "total": 100.5 })),
        server.publish("order.paid", json!({ "sum": 500 })),
        server.publish("order.paid", json!("no object")),
    ];

    assert_eq!(event_ids(&large.pull(json!({}))), [&*ids[0], &ids[2]]);
    assert_eq!(event_ids(&from_shop.pull(json!({}))), [&*ids[1]]);
    assert_eq!([large, from_shop].map(|it| it.read()["health"].number("filter_errors")), [2, 0]);
}

#[test]
fn a_changed_filter_affects_only_new_events_and_survives_a_kill() {
    let mut server = Server::start();
    let subscription = filtered(&server, "data == 0");
    let before = server.publish_many(2);
    subscription.change(json!({ "filter": "data == 1" }));
    server.kill_and_restart();
    let after = server.publish_many(2);
    subscription.change(json!({ "filter": null }));
    let last = server.publish("order.paid", json!(7));
    assert_eq!(event_ids(&subscription.pull(json!({}))), [&*before[0], &after[1], &last]);
}

#[test]
fn neither_a_deep_payload_nor_a_costly_filter_stops_the_flow() {
    let server = Server::start();
    let simple = filtered(&server, "data.ok");
    let costly = filtered(&server, "data.all(a, data.all(b, data.all(c, a + b + c >= 0)))");
    let deep = format!(r#"{{"type":"a","data":{}{}}}"#, "[".repeat(200_000), "]".repeat(200_000));
    assert!(server.send("POST", "events", deep).status < 500);
    server.publish("a", json!(Vec::from_iter(0..5000)));
    let next = server.publish("a", json!({ "ok": true }));

    assert_eq!(event_ids(&simple.pull(json!({}))), [next]);
    assert_eq!(costly.read()["health"]["pending"], 0);
    assert_eq!(server.get("events").status, 200);
    for filter in [format!("{}true{}", "(".repeat(1000), ")".repeat(1000)), "secret == 1".into()] {
        server.patch(&simple.path, json!({ "filter": filter })).invalid("filter");
    }
}
