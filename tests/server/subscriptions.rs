//! A subscription's life, in the long form and the short one.

use crate::common::*;
use crate::support::*;

#[test]
fn a_new_subscription_has_the_documented_defaults() {
    let (server, receiver) = (Server::start(), Receiver::ok());
    let subscription = server.webhook(&receiver, json!({ "retry": { "max_retries": 2 } }));
    assert!(subscription.id.starts_with("sub_"));
    subscription.created.time("created_at");
    subscription.read().assert_has(json!({
        "types": ["*"], "status": "active", "max_in_flight": 64, "ordered": false, "rate_limit": null,
        "delivery": {
            "mode": "webhook", "url": receiver.url(), "secret_ref": "managed", "format": "envelope",
            "timeout_ms": 10_000,
        },
        "retry": { "initial_ms": 10_000, "max_ms": 600_000, "max_retries": 2 },
        "circuit": { "failures": 10, "cooldown_ms": 1000, "max_cooldown_ms": 60_000 },
        "health": { "circuit": "closed", "pending": 0, "dead": 0 },
    }));
    let pull = server.consumer("pull", json!({})).created;
    pull.assert_has(
        json!({ "signing_secret": null, "circuit": null, "retry": { "max_retries": 5 } }),
    );
}

#[test]
fn a_bad_value_is_refused_at_creation_and_in_a_patch_and_changes_nothing() {
    let (server, receiver) = (Server::start(), Receiver::ok());
    let subscription = server.webhook(&receiver, json!({}));
    let (before, address) = (server.list("subscriptions"), receiver.address());
    let valid = json!({ "types": ["*"], "delivery": { "mode": "webhook", "url": receiver.url() } });
    let delivery = |part| json!({ "delivery": part });
    let mut cases = vec![
        ("types", json!({ "types": [] })),
        ("types", json!({ "types": (0..21).map(|n| format!("t{n}")).collect::<Vec<_>>() })),
        ("delivery.mode", delivery(json!({ "mode": "handler" }))),
        ("delivery.mode", delivery(json!({ "mode": "pigeon" }))),
        ("delivery.format", delivery(json!({ "format": "xml" }))),
        ("delivery.secret", delivery(json!({ "format": "svix", "secret": "not base64 at all" }))),
        ("delivery.signature", delivery(json!({ "signature": "ed25519" }))),
        ("delivery.timeout_ms", delivery(json!({ "timeout_ms": 0 }))),
        ("delivery.headers", delivery(json!({ "headers": { "x-a": "1\r\nx-b: 2" } }))),
        ("retry.initial_ms", json!({ "retry": { "initial_ms": -1 } })),
        ("retry.max_ms", json!({ "retry": { "max_ms": u64::MAX } })),
        ("rate_limit.per_second", json!({ "rate_limit": { "per_second": 0 } })),
        ("rate_limit.burst", json!({ "rate_limit": { "per_second": 1, "burst": 0 } })),
        ("max_in_flight", json!({ "max_in_flight": 0 })),
        ("circuit.failures", json!({ "circuit": { "failures": 0 } })),
        ("description", json!({ "description": "d".repeat(100_000) })),
        ("filter", json!({ "filter": "data.total >" })),
    ];
    let patterns = ["", "a*", "*.a", "a.*.b", "a.**", ".*"];
    cases.extend(patterns.map(|pattern| ("types[1]", json!({ "types": ["a", pattern] }))));
    let urls = [
        format!("ftp://{address}"),
        format!("http://u:p@{address}"),
        format!("http://{address}/#f"),
    ];
    cases.extend(urls.map(|url| ("delivery.url", delivery(json!({ "url": url })))));
    let headers = ["Host", "content-length", "transfer-encoding", "x-event-signature", "a b"];
    cases.extend(
        headers.map(|name| ("delivery.headers", delivery(json!({ "headers": { name: "1" } })))),
    );

    for (field, change) in cases {
        let change = merged(json!({ "description": "must not stick" }), change);
        server.post("subscriptions", merged(valid.clone(), change.clone())).invalid(field);
        server.patch(&subscription.path, change).invalid(field);
    }
    server.patch(&subscription.path, delivery(json!({ "mode": "pull" }))).invalid("delivery.mode");
    server.patch(&subscription.path, json!({ "ordered": true })).invalid("ordered");
    assert_eq!(server.list("subscriptions"), before);
}

#[test]
fn a_patch_merges_and_null_brings_back_the_default() {
    let (mut server, receiver) = (Server::start(), Receiver::ok());
    let options =
        json!({ "description": "mail", "max_in_flight": 3, "rate_limit": { "per_second": 2.5 } });
    let subscription = server.webhook(&receiver, merged(options, retrying(5, 1)));
    let patch = json!({ "retry": { "max_retries": 9 }, "max_in_flight": null, "rate_limit": null });
    let changed = subscription.change(patch);
    changed.assert_has(json!({
        "description": "mail", "max_in_flight": 64, "rate_limit": null, "circuit": null,
        "retry": { "initial_ms": 5, "max_retries": 9 },
    }));
    server.kill_and_restart();
    assert_eq!(subscription.read(), changed);
}

#[test]
fn new_types_affect_new_events_and_a_new_url_the_next_attempt() {
    let (server, old, new) = (Server::start(), Receiver::always(500), Receiver::ok());
    let subscription =
        server.webhook(&old, merged(retrying(20, 10_000), json!({ "types": ["a"] })));
    let queued = server.publish("a", json!(1));
    old.wait_for(1);

    subscription.change(json!({ "types": ["b"], "delivery": { "url": new.url() } }));
    server.publish("a", json!(2));
    let later = server.publish("b", json!(3));
    assert_signed(&new.wait_for_exactly(2)[0], &[subscription.secret()]);
    assert_eq!(sorted(new.ids()), [queued, later]);
}

#[test]
fn custom_headers_do_not_follow_a_url_to_another_origin() {
    let (server, old, new) = (Server::start(), Receiver::ok(), Receiver::ok());
    let subscription =
        server.webhook(&old, json!({ "delivery": { "headers": { "x-token": "t" } } }));
    subscription.change(json!({ "delivery": { "url": old.url() + "/v2?a=b" } }));
    server.publish_many(1);
    let request = &old.wait_for(1)[0];
    assert_eq!((&*request.path, request.header("x-token")), ("/hook/v2?a=b", "t"));

    server
        .patch(&subscription.path, json!({ "delivery": { "url": new.url() } }))
        .invalid("delivery.headers");
    subscription.change(json!({ "delivery": { "url": new.url(), "headers": null } }));
    server.publish_many(1);
    assert_eq!(new.wait_for(1)[0].headers.get("x-token"), None);
}

#[test]
fn events_queue_up_through_a_pause_and_a_restart() {
    let (mut server, receiver) = (Server::start(), Receiver::ok());
    let subscription = server.webhook(&receiver, json!({}));
    assert_eq!(subscription.act("pause")["status"], "paused");
    let ids = server.publish_many(300);
    server.kill_and_restart();
    receiver.wait_for_exactly(0);
    subscription.read().assert_has(json!({ "status": "paused", "health": { "pending": 300 } }));

    assert_eq!(subscription.act("resume")["status"], "active");
    receiver.wait_for_exactly(300);
    assert_eq!(sorted(receiver.ids()), ids);
}

#[test]
fn a_pause_or_a_deletion_lets_no_further_attempt_start() {
    let server = Server::start();
    for (method, route) in [("POST", "/pause"), ("DELETE", "")] {
        let (receiver, release) = Receiver::holding();
        let subscription = server.webhook(&receiver, json!({ "max_in_flight": 2 }));
        server.publish_many(20);
        receiver.wait_for(2);
        assert!(server.send(method, &format!("{}{route}", subscription.path), "").status < 300);
        release.set(true);
        subscription.wait_for_health(json!({ "pending": 18 }));
        receiver.wait_for_exactly(2);
    }
}

#[test]
fn a_restored_subscription_has_its_secret_dead_letters_and_queue() {
    let (mut server, (receiver, well)) = (Server::start(), Receiver::failing(500));
    let subscription = server.webhook(&receiver, no_retries());
    let dead = server.publish("order.paid", json!("dies"));
    server.wait_for_list("dead", 1);
    subscription.act("pause");
    let waiting = server.publish("order.paid", json!("waits"));

    server.delete(&subscription.path).expect(204);
    server.publish("order.paid", json!("missed"));
    server.kill_and_restart();
    assert_eq!(subscription.read()["status"], "deleted");
    assert!(server.list("subscriptions").is_empty());
    server.get("stats").expect(200).assert_has(json!({ "pending": 0, "dead": 0 }));
    server.post(&format!("dead/{dead}/replay"), json!({})).refused(404, "not_found");

    well.set(true);
    subscription.act("restore");
    subscription.act("resume");
    let request = &receiver.wait_for_exactly(2)[1];
    assert_eq!(request.id(), waiting);
    assert_signed(request, &[subscription.secret()]);
    assert_eq!(event_ids(&server.list("dead")), [dead]);
}

#[test]
fn a_purged_subscription_is_gone_for_good() {
    let (mut server, failing) = (Server::start(), Receiver::always(500));
    let subscription = server.webhook(&failing, no_retries());
    server.publish_many(3);
    let delivery = format!("deliveries/{}", server.wait_for_list("dead", 3)[0].text("delivery_id"));

    server.delete(&format!("{}?purge=true", subscription.path)).expect(204);
    for _ in 0..2 {
        server.get(&subscription.path).refused(404, "not_found");
        server.get(&delivery).refused(404, "not_found");
        server.post(&subscription.at("restore"), json!({})).refused(404, "not_found");
        assert!(server.list("dead").is_empty());
        server.kill_and_restart();
    }
}

#[test]
fn only_live_subscriptions_count_against_the_limit() {
    let server = Server::start();
    let request = json!({ "types": ["*"], "delivery": { "mode": "pull" } }).to_string();
    let calls: Vec<_> =
        (0..60).map(|_| server.begin("POST", "subscriptions", &[], request.as_bytes())).collect();
    let answers = calls.into_iter().map(|mut call| call.receive().unwrap());
    let (made, refused): (Vec<_>, Vec<_>) = answers.partition(|answer| answer.status == 201);
    assert_eq!(made.len(), 50);
    refused[0].refused(409, "limit_reached");

    let first = format!("subscriptions/{}", made[0].json().text("subscription_id"));
    server.delete(&first).expect(204);
    server.consumer("pull", json!({}));
    server.post(&format!("{first}/restore"), json!({})).refused(409, "limit_reached");
    server.new_workspace("other").consumer("pull", json!({}));
}

#[test]
fn a_route_that_does_not_fit_the_mode_is_a_conflict() {
    let (server, receiver) = (Server::start(), Receiver::ok());
    let hook = server.webhook(&receiver, json!({}));
    let [pull, stream] = ["pull", "stream"].map(|mode| server.consumer(mode, json!({})));
    let posts = [hook.at("pull"), stream.at("pull"), pull.at("rotate-secret"), stream.at("test")];
    let answers = posts.map(|path| server.post(&path, json!({}))).into_iter();
    let answers = answers.chain([&hook, &pull].map(|it| server.get(&it.at("stream"))));
    for answer in answers.chain([server.post(&hook.at("ack"), json!({ "receipts": [] }))]) {
        answer.refused(409, "wrong_delivery_mode");
    }
}

#[test]
fn a_test_event_goes_to_one_subscription_once() {
    let (server, (receiver, well), bystander) =
        (Server::start(), Receiver::failing(503), Receiver::ok());
    let subscription = server.webhook(&receiver, merged(retrying(1, 5), json!({ "types": ["a"] })));
    server.webhook(&bystander, json!({ "types": ["*", "hookloft.*"] }));

    subscription
        .act("test")
        .assert_has(json!({ "attempt": 1, "status": 503, "error": "webhook_status_503" }));
    well.set(true);
    subscription.act("test").assert_has(json!({ "status": 200, "error": null }));
    let request = &receiver.wait_for_exactly(2)[1];
    assert_eq!(request.json()["type"], "hookloft.test");
    assert_signed(request, &[subscription.secret()]);
    assert_eq!(bystander.count(), 0);
    assert_eq!(server.list(&subscription.at("attempts")).len(), 2);
    subscription.read().assert_has(json!({ "health": { "pending": 0, "dead": 0 } }));
}

#[test]
fn the_short_form_is_a_view_of_the_keys_own_webhook_subscriptions() {
    let (server, receiver) = (Server::start(), Receiver::ok());
    let api = server.new_workspace("acme").new_key(&PERMISSIONS);
    let pull = api.consumer("pull", json!({}));
    let created = api.post("/v1/webhooks", json!({ "url": receiver.url() })).expect(201);
    created.assert_has(json!({ "url": receiver.url(), "event_types": ["*"], "status": "active" }));
    created.time("created_at");
    let (short, long) = (
        format!("/v1/webhooks/{}", created.text("id")),
        format!("subscriptions/{}", created.text("id")),
    );
    assert_eq!(column(&api.list("/v1/webhooks?limit=100"), "/id"), [created.text("id")]);
    assert!(server.list("/v1/webhooks").is_empty());
    api.get(&format!("/v1/webhooks/{}", pull.id)).refused(404, "not_found");
    api.post("/v1/webhooks", json!({ "url": "nowhere" })).invalid("url");
    api.patch(&short, json!({ "event_types": ["a*"] })).invalid("event_types");

    api.patch(&short, json!({ "event_types": ["order.*"] })).expect(200);
    api.get(&long)
        .expect(200)
        .assert_has(json!({ "types": ["order.*"], "delivery": { "format": "svix" } }));
    api.delete(&short).expect(204);
    assert_eq!(api.get(&short).expect(200)["status"], "deleted");
    api.send("POST", &format!("{short}/restore"), "").expect(200);
    let rotation = api.send("POST", &format!("{short}/rotate-secret"), "").expect(200);
    api.publish_many(1);
    let secrets = [&rotation, &created].map(|answer| answer.text("signing_secret"));
    assert_signed(&receiver.wait_for(1)[0], &secrets);
}
