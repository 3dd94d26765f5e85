//! The portal: entered once, and confined to one workspace and its permissions.

use crate::browser::Browser;
use crate::support::{Json, PERMISSIONS, Receiver, Reply, Server, Value, eventually, json};
use crate::visitor::{Visitor, portal_link};

#[test]
fn a_link_works_once_and_opens_only_its_own_workspace() {
    let Some(browser) = Browser::start() else { return };
    let server = Server::with("brand", "Paywell");
    let (acme, globex) = (server.new_workspace("acme"), server.new_workspace("globex"));
    let own = acme.consumer("pull", json!({ "description": "Ours" }));
    let other = globex.consumer("pull", json!({ "description": "Theirs" }));
    let link = portal_link(&acme, json!({ "permissions": ["subscriptions:read"] }));

    browser.go(&link);
    browser.sees("Ours");
    assert_eq!(browser.run("return document.title + location.hash"), "Overview · Paywell");
    assert_eq!(browser.text_of("aside nav"), "OverviewSubscriptions");
    assert!(!browser.text_of("html").contains("hookloft"));
    for workspace in [&acme, &globex] {
        browser.open(workspace, &other.path);
        assert_eq!(browser.text_of("h1"), "Not found");
    }
    browser.open(&acme, "events");
    assert_eq!(browser.text_of("h1"), "Not allowed");

    // It has no button for this, so it bends the one form that it has.
    browser.open(&acme, &own.path);
    assert!(!browser.text_of("main").contains("Pause"));
    browser.run("document.forms[0].action = location.pathname + '/pause'");
    browser.follow("Sign out");
    browser.sees("lacks the permission subscriptions:write");
    assert_eq!(own.read()["status"], "active");

    browser.forget_cookies();
    browser.go(&link);
    browser.sees("This link has been used");
    // Only the fragment differs from the address that the browser is at.
    let next = json!(portal_link(&globex, json!({})));
    browser.leave(|| drop(browser.run(&format!("location.href = {next}"))));
    browser.sees("Theirs");
    assert_eq!(browser.complaints(), Vec::<Value>::new());
}

#[test]
fn a_link_asks_before_it_replaces_the_session_of_a_key() {
    let Some(browser) = Browser::start() else { return };
    let server = Server::start();
    browser.sign_in(&server);
    browser.follow("Access");
    browser.click("New portal link");
    browser.follow("Create link");
    browser.go(&browser.text_of("#made code"));
    browser.sees("You are signed in with a key");
    browser.follow("Open the portal");
    assert_eq!(browser.text_of("aside nav"), "OverviewSubscriptionsEventsDead letters");
}

#[test]
fn no_page_or_form_goes_beyond_the_workspace_or_the_permissions() {
    let (server, receiver) = (Server::start(), Receiver::always(500));
    let (acme, globex) = (server.new_workspace("acme"), server.new_workspace("globex"));
    let subscription = acme.webhook(&receiver, json!({ "retry": { "max_retries": 0 } }));
    let event = acme.publish("order.paid", json!(1));
    let letter = acme.wait_for_list("dead", 1).remove(0);
    let key = acme.new_key(&["events:publish"]).get("/v1/me").expect(200);
    let before = subscription.read();

    let delivery = |verb| format!("deliveries/{}/{verb}", letter.text("delivery_id"));
    let by_id_pages = [
        subscription.path.clone(),
        subscription.at("edit"),
        format!("events/{event}"),
        format!("events/{event}/payload"),
        format!("dead?subscription={}", subscription.id),
    ];
    let verbs = ["pause", "resume", "test", "rotate", "edit", "delete", "restore", "purge"];
    let by_id_forms = [
        &verbs.map(|verb| subscription.at(verb))[..],
        &["replay", "send", "discard"].map(delivery),
        &["dead/replay".into()],
    ]
    .concat();
    let pages = ["", "subscriptions", "subscriptions/new", "events", "events/new", "dead"]
        .map(String::from);
    let forms = ["subscriptions/new", "events/new"].map(String::from);
    let admin_pages = ["keys", "workspaces"].map(String::from);
    let admin_forms = [
        "keys",
        "portal-links",
        "erase",
        "workspaces",
        &format!("keys/{}/revoke", key.text("key_id")),
    ]
    .map(String::from);
    let fields = [
        ("subscription", subscription.id.as_str()),
        ("workspace", "acme"),
        ("id", "x"),
        ("application", "x"),
        ("permissions", "events:consume"),
    ];
    let refuses = |visitor: &Visitor, status: u16, pages: &[String], forms: &[String]| {
        for page in pages {
            assert_eq!(visitor.get(page).status, status, "GET {page}");
        }
        for form in forms {
            assert_eq!(visitor.post(form, &fields).status, status, "POST {form}");
        }
    };

    let stranger = Visitor::in_portal(&globex, json!({ "permissions": PERMISSIONS }));
    let powerless = Visitor::in_portal(&acme, json!({ "permissions": ["events:consume"] }));
    refuses(&stranger, 404, &by_id_pages, &by_id_forms);
    for (visitor, status) in [(stranger.at(&acme), 404), (powerless, 403)] {
        refuses(&visitor, status, &by_id_pages, &by_id_forms);
        refuses(&visitor, status, &pages, &forms);
        refuses(&visitor, status, &admin_pages, &admin_forms);
    }
    refuses(&Visitor::in_portal(&acme, json!({})), 403, &admin_pages, &admin_forms);
    assert_eq!(subscription.read(), before);
    assert_eq!((acme.list("keys").len(), receiver.count()), (1, 1));
}

#[test]
fn a_page_shows_only_what_its_visitor_may_read() {
    let server = Server::start();
    let receiver = Receiver::new(|_| Reply::full(500, &[], "from the private network"));
    server.webhook(&receiver, json!({ "retry": { "max_retries": 0 }, "description": "Ledger" }));
    server.consumer("pull", json!({ "types": ["other"], "description": "Ledger" }));
    let event = format!("events/{}", server.publish("order.paid", json!(1)));
    server.wait_for_list("dead", 1);

    Visitor::signed_in(&server).sees(&event, "from the private network");
    let everything = Visitor::in_portal(&server, json!({}));
    for (permission, page) in [("events:read", event.as_str()), ("dead:read", "dead")] {
        assert!(!everything.sees(page, "Ledger").contains("private network"));
        let visitor = Visitor::in_portal(&server, json!({ "permissions": [permission] }));
        let page = visitor.sees(page, "answered 500");
        assert!(!page.contains("Ledger") && !page.contains(">Replay"), "{page}");
    }
}

#[test]
fn a_visitor_may_publish_only_if_the_link_says_so() {
    let server = Server::start();
    let publish =
        |visitor: Visitor| visitor.post("events/new", &[("type", "a"), ("data", "1")]).status;
    for maker in [server.api(), server.new_key(&["events:publish"])] {
        assert_eq!(publish(Visitor::in_portal(&maker, json!({}))), 403);
        let asked = json!({ "permissions": ["events:publish"] });
        assert_eq!(publish(Visitor::in_portal(&maker, asked)), 303);
    }
}

#[test]
fn a_session_ends_with_its_link_or_with_the_key_that_made_it() {
    let server = Server::start();
    let key = server.new_key(&["events:read"]);
    let (lasting, brief) = (
        Visitor::in_portal(&key, json!({})),
        Visitor::in_portal(&key, json!({ "expires_in_seconds": 10 })),
    );
    eventually("the brief session ends", || !brief.is_signed_in());
    assert!(lasting.is_signed_in());
    server.delete(&format!("keys/{}", server.list("keys")[0].text("key_id"))).expect(204);
    assert!(!lasting.is_signed_in());
}
