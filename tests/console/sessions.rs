//! Cookies, forged forms, and the headers of every answer.

use crate::browser::Browser;
use crate::support::{Json, Postgres, Receiver, Reply, Server, Setup, eventually, json};
use crate::visitor::{Visitor, between, portal_link};

#[test]
fn the_cookie_is_guarded_and_is_not_a_key() {
    let server = Server::start();
    let visitor = Visitor::new(&server);
    let answer = visitor.post("/console/sign-in", &[("key", &server.key)]);
    let cookie = answer.headers.get("set-cookie").unwrap();
    assert!(cookie.ends_with("; Path=/; Max-Age=43200; HttpOnly; SameSite=Lax"), "{cookie}");
    assert!(!cookie.contains(&server.key[8..]));
    server.with_key(between(cookie, "=", ";")).get("/v1/me").refused(401, "unauthorized");
    assert!(!visitor.is_signed_in(), "the cookie from before the sign-in must stay worthless");
    assert!(server.list("keys").is_empty());

    let mut impostor = visitor.clone();
    impostor.cookie = format!("console_session={}", server.key);
    assert!(!impostor.is_signed_in());

    let secure = visitor.send("GET", "/console/sign-in", &[("x-forwarded-proto", "https")], &[]);
    let cookie = secure.headers.get("set-cookie").unwrap();
    assert!(cookie.starts_with("__Host-") && cookie.ends_with("; Secure"), "{cookie}");
}

#[test]
fn a_session_survives_a_restart_and_ends_with_a_sign_out_or_its_key() {
    let mut server = Server::start();
    let key = server.new_key(&["events:read"]);
    let [leaving, revoked, admin] = [&key, &key, &server].map(Visitor::signed_in);
    server.restart();
    assert_eq!(leaving.post("/console/sign-out", &[]).status, 303);
    assert!(!leaving.is_signed_in() && revoked.is_signed_in());
    server.delete(&format!("keys/{}", server.list("keys")[0].text("key_id"))).expect(204);
    assert!(!revoked.is_signed_in() && admin.is_signed_in());
    server.configure(|setup| setup.set("admin_key", format!("sk_live_{:032}", 7)));
    server.restart();
    assert!(!admin.is_signed_in());
}

#[test]
fn one_session_too_many_ends_the_oldest() {
    let server = Server::start();
    let other = Visitor::signed_in(&server.new_key(&["events:read"]));
    let visitors: Vec<_> =
        (0..=hookloft::limits::CONSOLE_SESSIONS).map(|_| Visitor::signed_in(&server)).collect();
    assert!(!visitors[0].is_signed_in() && visitors[1].is_signed_in() && other.is_signed_in());
}

#[test]
fn a_session_works_on_every_node() {
    let Some(postgres) = Postgres::shared("a console session on two nodes") else { return };
    let database = postgres.database();
    let node = || Setup::embedded().set("database_url", database.url());
    let first = node().start();
    let shared = ["master_key", "admin_key"].into_iter();
    let second =
        shared.fold(node(), |it, name| it.set(name, first.setup().setting(name).unwrap())).start();
    let visitor = Visitor::signed_in(&first);
    let moved = visitor.at(&second);
    assert!(moved.is_signed_in());
    assert_eq!(moved.post("/console/sign-out", &[]).status, 303);
    eventually("the first node hears of the sign-out", || !visitor.is_signed_in());
}

#[test]
fn a_form_needs_its_own_browsers_token() {
    let server = Server::start();
    let subscription = server.consumer("pull", json!({}));
    let link = portal_link(&server, json!({}));
    let (admin, other, stranger) =
        (Visitor::signed_in(&server), Visitor::signed_in(&server), Visitor::new(&server));
    let proofs = [("key", server.key.as_str()), ("token", link.split_once('#').unwrap().1)];
    let mut cookieless = stranger.clone();
    cookieless.cookie.clear();
    let forms = [
        (&admin, subscription.at("pause")),
        (&admin, "/console/sign-out".into()),
        (&stranger, "/console/sign-in".into()),
        (&stranger, "/console/portal".into()),
    ];
    for (visitor, path) in &forms {
        let forgeries = [
            visitor.send("POST", path, &[], &proofs),
            visitor.send("POST", &format!("{path}?csrf={}", visitor.csrf), &[], &proofs),
            visitor.send("POST", path, &[], &[proofs[0], proofs[1], ("csrf", &other.csrf)]),
            visitor.send(
                "POST",
                path,
                &[("sec-fetch-site", "same-site")],
                &[proofs[0], proofs[1], ("csrf", &visitor.csrf)],
            ),
            cookieless.post(path, &proofs),
        ];
        for answer in forgeries {
            assert_eq!((answer.status, answer.headers.get("set-cookie")), (403, None), "{path}");
        }
        visitor.get(path);
    }
    assert!(admin.is_signed_in() && subscription.read()["status"] == "active");
    for (visitor, path) in &forms {
        assert_eq!(visitor.post(path, &proofs).status, 303, "{path}");
    }
}

#[test]
fn another_site_can_neither_send_a_form_nor_frame_a_page() {
    let Some(browser) = Browser::start() else { return };
    let server = Server::start();
    let subscription = server.consumer("pull", json!({}));
    browser.sign_in(&server);
    let url = server.url(&format!("/console/w/default/{}", subscription.path));
    let page = format!(
        "<iframe src={url}></iframe><form method=post action={url}/pause><button>Win</button></form>"
    );
    // Another port of the same host is the hardest case, for the cookie goes along.
    let site = Receiver::new(move |_| Reply::full(200, &[("content-type", "text/html")], &page));
    browser.go(&site.url());
    eventually("the frame is refused", || {
        json!(browser.complaints()).to_string().contains("frame-ancestors")
    });
    browser.follow("Win");
    browser.sees("came from another site");
    assert_eq!(subscription.read()["status"], "active");
}

#[test]
fn signing_in_leads_back_only_into_the_console() {
    let server = Server::start();
    let visitor = Visitor::new(&server);
    let asked = visitor.get("events?q=order.*");
    let page = visitor.get(asked.headers.get("location").unwrap()).text();
    let back = between(&page, r#"name="back" value=""#, "\"");
    let onward = |back| {
        let answer = visitor.post("/console/sign-in", &[("key", &server.key), ("back", back)]);
        answer.headers.get("location").unwrap().to_owned()
    };
    assert_eq!(onward(back), "/console/w/default/events?q=order.*");
    for elsewhere in [
        "//example.com",
        "https://example.com/console/",
        "/console/../v1",
        "/console/%2e%2e/v1",
        "/console/\\a",
        "/console/\r\nx: y",
    ] {
        assert_eq!(onward(elsewhere), "/console");
    }
}

#[test]
fn every_answer_has_a_strict_policy_and_is_not_stored() {
    let server = Server::start();
    let (admin, stranger) = (Visitor::signed_in(&server), Visitor::new(&server));
    let payload = format!("events/{}/payload", server.publish("a", json!(1)));
    let answers = [
        (admin.get(""), 200),
        (admin.get(&payload), 200),
        (admin.get("nothing"), 404),
        (admin.get("events?cursor=x"), 422),
        (admin.send("PUT", "", &[], &[]), 404),
        (stranger.get(""), 303),
        (stranger.get("/console/portal"), 200),
        (stranger.post("/console/sign-in", &[("key", &"k".repeat(17_000))]), 413),
    ];
    for (answer, status) in answers {
        let header = |name| answer.headers.get(name).unwrap_or_default();
        let policy = header("content-security-policy");
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
        assert_eq!(
            (answer.status, header("cache-control"), header("x-content-type-options")),
            (status, "no-store", "nosniff")
        );
    }
}
