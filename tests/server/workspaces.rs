//! Workspaces, keys and portal links.

use crate::common::*;
use crate::support::*;

#[test]
fn a_workspace_is_created_once_and_labels_its_events() {
    let server = Server::start();
    let acme = json!({ "id": "Acme_eu-1", "organization": "Acme \"Ltd\"", "account": "4711" });
    server.post("/v1/workspaces", acme.clone()).expect(201).assert_has(acme.clone());
    server.post("/v1/workspaces", json!({ "id": "Acme_eu-1" })).refused(409, "already_exists");
    server.get("/v1/workspaces/Acme_eu-1").expect(200).assert_has(acme);
    let plain = server.post("/v1/workspaces", json!({ "id": "p".repeat(64) })).expect(201);
    plain.assert_has(json!({ "organization": "default", "account": "default" }));
    for id in ["", "a b", "a/b", "..", "é", &"p".repeat(65)] {
        server.post("/v1/workspaces", json!({ "id": id })).invalid("id");
    }
    assert_eq!(
        column(&server.list("/v1/workspaces"), "/id"),
        ["Acme_eu-1", "default", plain.text("id")]
    );

    let acme = server.in_workspace("Acme_eu-1");
    let event = acme.get(&format!("events/{}", acme.publish("order.paid", json!(1)))).expect(200);
    let tenant =
        json!({ "organization": "Acme \"Ltd\"", "account": "4711", "workspace": "Acme_eu-1" });
    assert_eq!(event["tenant"], tenant);
}

#[test]
fn erasing_a_workspace_leaves_nothing_to_one_of_the_same_name() {
    let (mut server, failing) = (Server::start(), Receiver::always(500));
    let acme = server.new_workspace("acme");
    let key = acme.new_key(&PERMISSIONS);
    acme.webhook(&failing, no_retries());
    acme.webhook(&failing, retrying(20, 10_000));
    let event = json!({ "type": "order.paid", "data": 1, "idempotency_key": "once" });
    let old = acme.publish_event(event.clone());
    acme.wait_for_list("dead", 1);
    let kept = server.publish("order.paid", json!(2));

    server.delete("/v1/workspaces/acme").expect(204);
    server.get("/v1/workspaces/acme").refused(404, "not_found");
    key.get("stats").refused(401, "unauthorized");
    settle();
    let sent = failing.count();
    server.kill_and_restart();
    server.new_workspace("acme");

    key.get("stats").refused(401, "unauthorized");
    acme.get(&format!("events/{old}")).refused(404, "not_found");
    for list in ["events", "subscriptions", "dead", "keys"] {
        assert!(acme.list(list).is_empty(), "{list} were left");
    }
    acme.get("stats").expect(200).assert_has(json!({ "published": 0, "pending": 0, "dead": 0 }));
    assert_eq!(acme.post("events", event).expect(202)["duplicate"], false);
    server.get(&format!("events/{kept}")).expect(200);
    failing.wait_for_exactly(sent);
}

#[test]
fn a_key_is_shown_once_and_stops_working_when_revoked() {
    let mut server = Server::start();
    let request = json!({ "application": "billing", "permissions": ["subscriptions:read"] });
    let created = server.post("keys", request.clone()).expect(201);
    let (api, other) = (server.with_key(created.text("key")), server.new_key(&PERMISSIONS));
    assert!(api.key.starts_with("sk_live_"));
    let listed = server.get("keys");
    assert!(listed.json().items("data").iter().any(|key| key.has(&request)));
    assert!(!listed.text().contains(&api.key));
    api.get("stats").expect(200);

    let path = format!("keys/{}", created.text("key_id"));
    server.delete(&path).expect(204);
    api.get("stats").refused(401, "unauthorized");
    server.delete(&path).refused(404, "not_found");
    server.kill_and_restart();
    api.get("stats").refused(401, "unauthorized");
    other.get("stats").expect(200);

    let key_with = |change| server.post("keys", merged(request.clone(), change));
    key_with(json!({ "permissions": ["everything"] })).invalid("permissions");
    key_with(json!({ "permissions": [] })).invalid("permissions");
    key_with(json!({ "application": "" })).invalid("application");
}

#[test]
fn a_portal_link_grants_no_more_than_its_key_has() {
    let server = Server::start();
    let reader = server.new_key(&["subscriptions:read", "dead:read"]);
    let link = |body| reader.post("portal-sessions", body);

    let [first, second] =
        [json!({}), json!({ "permissions": ["dead:read"] })].map(|body| link(body).expect(201));
    assert!(first.text("url").starts_with(&reader.url("/")));
    assert!(!first.text("url").contains(&reader.key));
    assert_ne!(first["url"], second["url"]);
    link(json!({ "permissions": ["dead:replay"] })).refused(403, "forbidden");
    link(json!({ "expires_in_seconds": 0 })).invalid("expires_in_seconds");
}
