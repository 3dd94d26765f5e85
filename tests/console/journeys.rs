//! What people come to the console to do, in a browser.

use crate::browser::Browser;
use crate::support::{Json, Receiver, Reply, Server, Switch, Value, json};

#[test]
fn from_signing_in_to_replaying_a_failed_delivery() {
    let Some(browser) = Browser::start() else { return };
    let (server, is_well) = (Server::start(), Switch::default());
    let seen = is_well.clone();
    let receiver = Receiver::new(move |_| {
        Reply::full(if seen.is_on() { 200 } else { 500 }, &[], "the disk is full")
    });

    browser.sign_in(&server.with_key("sk_live_wrong"));
    browser.sees("This key is unknown");
    browser.sign_in(&server);
    assert_eq!(browser.run("return document.cookie"), "");
    browser.follow("New subscription");
    browser.fill("delivery.url", &receiver.url());
    browser.fill("types", "order.*, or*der");
    browser.fill("description", "Orders");
    browser.click("Retries and pace");
    browser.fill("retry.max_retries", "0");
    browser.follow("Create subscription");
    assert!(browser.text_of("#note-types").starts_with("Entry 2: * may only"));
    browser.fill("types", "order.*");
    browser.follow("Create subscription");
    let secret = browser.text_of("#secret code");
    browser.click("Copy");
    browser.sees("Copied");
    browser.leave(|| drop(browser.run("location.reload()")));
    browser.sees("No attempts yet");
    assert!(!browser.text_of("html").contains(&secret));
    assert_eq!(server.list("subscriptions").len(), 1);

    browser.follow("Overview");
    let id = server.publish("order.paid", json!({ "total": 5 }));
    // With no reload.
    browser.sees("Orders · 1 dead letter");
    browser.follow("Events");
    browser.sees("1 dead");
    browser.follow("order.paid");
    browser.sees("The receiver answered 500 Internal Server Error");
    browser.sees("the disk is full");
    is_well.set(true);
    browser.follow("Replay");
    browser.sees("Delivered: the receiver answered 200");
    let replayed = receiver.wait_for_exactly(2).pop().unwrap();
    assert_eq!(replayed.id(), id);
    hookloft::verify(
        hookloft::Format::Envelope,
        &secret,
        |name| replayed.headers.get(name),
        &replayed.body,
    )
    .unwrap();

    browser.follow("Sign out");
    browser.open(&server, "events");
    browser.sees("API key");
    assert_eq!(browser.complaints(), Vec::<Value>::new());
}

#[test]
fn a_subscription_is_tested_paused_rotated_deleted_and_restored() {
    let Some(browser) = Browser::start() else { return };
    let (server, receiver) = (Server::start(), Receiver::ok());
    let subscription = server.webhook(&receiver, json!({}));
    browser.sign_in(&server);
    browser.open(&server, &subscription.path);

    browser.follow("Send a test");
    browser.sees("Delivered: the receiver answered 200");
    browser.follow("Pause");
    assert_eq!(subscription.read()["status"], "paused");
    browser.follow("Resume");
    browser.confirm("Rotate and revoke");
    let secret = browser.text_of("#secret code");
    assert!(secret.starts_with("whsec_") && secret != subscription.secret());
    browser.follow("Send a test");
    assert!(!receiver.wait_for(2)[1].header("x-event-signature").contains(','));

    browser.click("Delete");
    browser.click("Cancel");
    assert_eq!(subscription.read()["status"], "active");
    browser.confirm("Delete");
    assert_eq!(subscription.read()["status"], "deleted");
    browser.follow("Restore");
    assert_eq!(subscription.read()["status"], "active");
    assert_eq!(browser.complaints(), Vec::<Value>::new());
}

#[test]
fn saving_the_editor_untouched_changes_nothing() {
    let Some(browser) = Browser::start() else { return };
    let (server, receiver) = (Server::start(), Receiver::ok());
    let unusual = json!({
        "types": ["a.*", "b"], "description": "Two\nlines", "filter": "data.n > 1", "ordered": true,
        "delivery": { "format": "svix", "signature": "ed25519", "headers": { "x-a": "1" }, "timeout_ms": 70 },
        "retry": { "initial_ms": 5, "max_ms": 6, "max_retries": 7 }, "max_in_flight": 3,
        "rate_limit": { "per_second": 0.5, "burst": 2 }, "circuit": null,
    });
    browser.sign_in(&server);
    let plain = server.webhook(&receiver, json!({}));
    for subscription in
        [server.webhook(&receiver, unusual), plain, server.consumer("pull", json!({}))]
    {
        let before = subscription.read();
        browser.open(&server, &subscription.at("edit"));
        browser.follow("Save");
        browser.sees("Saved.");
        assert_eq!(subscription.read(), before);
    }
}

#[test]
fn the_admin_makes_and_ends_workspaces_and_keys() {
    let Some(browser) = Browser::start() else { return };
    let server = Server::start();
    browser.sign_in(&server);
    browser.follow("Workspaces");
    browser.fill("id", "acme");
    browser.follow("Create workspace");
    browser.follow("Access");
    browser.fill("application", "till");
    browser.follow("Create key");
    let till = server.in_workspace("acme").with_key(&browser.text_of("#made code"));
    let me = till.get("/v1/me").expect(200);
    me.assert_has(
        json!({ "workspace": "acme", "application": "till", "permissions": ["events:publish"] }),
    );
    browser.confirm("Revoke");
    till.get("/v1/me").refused(401, "unauthorized");

    browser.click("Erase this workspace");
    browser.follow("Erase for good");
    browser.sees("Must be this workspace's id.");
    browser.fill("workspace", "acme");
    browser.follow("Erase for good");
    browser.sees("The workspace was erased.");
    server.get("/v1/workspaces/acme").refused(404, "not_found");
}
