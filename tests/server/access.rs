//! Who may call what. The routes come from `/openapi.json`, so a new one cannot be overlooked.

use crate::common::*;
use crate::support::*;

const OPEN: [&str; 3] = ["/healthz", "/readyz", "/openapi.json"];

/// What each route asks of a workspace's key, with `~` for the workspace and `*` for an id.
/// Any other route must be the admin's alone.
const NEEDS: &[(&[&str], &[&str])] = &[
    (&[], &["POST ~/portal-sessions", "GET /v1/me"]),
    (&["events:publish"], &["POST ~/events", "POST ~/events/batch"]),
    (
        &["events:read"],
        &[
            "GET ~/events",
            "GET ~/events/*",
            "GET ~/events/*/attempts",
            "GET ~/deliveries/*",
            "GET ~/subscriptions/*/attempts",
            "GET ~/subscriptions/*/pending",
        ],
    ),
    (
        &["events:consume"],
        &[
            "POST ~/subscriptions/*/pull",
            "GET ~/subscriptions/*/stream",
            "POST ~/subscriptions/*/ack",
            "POST ~/subscriptions/*/nack",
        ],
    ),
    (
        &["subscriptions:read"],
        &[
            "GET ~/subscriptions",
            "GET ~/subscriptions/*",
            "GET ~/stats",
            "GET /stats",
            "GET /v1/webhooks",
            "GET /v1/webhooks/*",
        ],
    ),
    (
        &["subscriptions:write"],
        &[
            "POST ~/subscriptions",
            "PATCH ~/subscriptions/*",
            "DELETE ~/subscriptions/*",
            "POST ~/subscriptions/*/restore",
            "POST ~/subscriptions/*/pause",
            "POST ~/subscriptions/*/resume",
            "POST ~/subscriptions/*/rotate-secret",
            "POST ~/subscriptions/*/test",
            "POST /v1/webhooks",
            "PATCH /v1/webhooks/*",
            "DELETE /v1/webhooks/*",
            "POST /v1/webhooks/*/restore",
            "POST /v1/webhooks/*/rotate-secret",
        ],
    ),
    (&["dead:read"], &["GET ~/dead"]),
    (
        &["dead:replay"],
        &[
            "POST ~/dead/replay",
            "POST ~/dead/*/replay",
            "DELETE ~/dead/*",
            "POST ~/deliveries/*/replay",
            "GET ~/replays",
        ],
    ),
    (&["dead:replay", "events:read"], &["POST ~/subscriptions/*/replay"]),
];

struct Route {
    method: String,
    /// As in [`NEEDS`].
    path: String,
}

impl Route {
    fn all(api: &Api) -> Vec<Self> {
        let document = api.with_key("").get("/openapi.json").expect(200);
        let mut routes = Vec::new();
        for (path, methods) in document["paths"].as_object().unwrap() {
            let path = path.replace("/v1/workspaces/{workspace}", "~");
            let parts = path.split('/').map(|part| if part.starts_with('{') { "*" } else { part });
            let path = parts.collect::<Vec<_>>().join("/");
            let route =
                |method: &String| Self { method: method.to_uppercase(), path: path.clone() };
            routes.extend(methods.as_object().unwrap().keys().map(route));
        }
        routes.retain(|route| !OPEN.contains(&route.path.as_str()));
        routes
    }

    fn name(&self) -> String {
        format!("{} {}", self.method, self.path)
    }

    fn needs(&self) -> Option<&'static [&'static str]> {
        NEEDS.iter().find(|(_, names)| names.contains(&&*self.name())).map(|(needs, _)| *needs)
    }

    /// Calls it in the client's workspace, about the things of `owner`.
    fn call(&self, api: &Api, owner: &Furnished) -> Response {
        let id = match self.path.split("/*").next().unwrap() {
            "~/events" | "~/dead" => &owner.event,
            "~/deliveries" => &owner.delivery,
            "~/keys" => &owner.key_id,
            _ => &owner.subscription.id,
        };
        let body = match self.path.as_str() {
            "~/subscriptions/*/ack" | "~/subscriptions/*/nack" => json!({ "receipts": [] }),
            "~/subscriptions/*/replay" => json!({ "since": LONG_AGO }),
            _ => json!({}),
        };
        let path = self.path.replace('~', &format!("/v1/workspaces/{}", api.workspace));
        let body = if self.method == "GET" { String::new() } else { body.to_string() };
        api.send(&self.method, &path.replace('*', id), body)
    }
}

/// A workspace with one thing of each kind.
struct Furnished {
    admin: Api,
    subscription: Subscription,
    event: String,
    delivery: String,
    key_id: String,
}

impl Furnished {
    fn new(server: &Server, name: &str, failing: &Receiver) -> Self {
        let admin = server.new_workspace(name);
        let subscription = admin.webhook(failing, no_retries());
        let event = admin.publish("order.paid", json!(name));
        let delivery = admin.wait_for_list("dead", 1)[0].text("delivery_id").into();
        admin.new_key(&PERMISSIONS);
        let key_id = admin.list("keys")[0].text("key_id").into();
        Self { admin, subscription, event, delivery, key_id }
    }
}

#[test]
fn every_known_route_is_in_the_document() {
    let names: Vec<_> = Route::all(&Server::start()).iter().map(Route::name).collect();
    let admins = ["POST /v1/workspaces", "GET /v1/workspaces", "GET ~", "DELETE ~", "GET /metrics"];
    let keys = ["POST ~/keys", "GET ~/keys", "DELETE ~/keys/*"];
    for name in NEEDS.iter().flat_map(|(_, names)| *names).chain(&admins).chain(&keys) {
        assert!(names.iter().any(|known| known == name), "{name} is not described");
    }
}

#[test]
fn only_health_and_the_document_need_no_key() {
    let (server, failing) = (Server::start(), Receiver::always(500));
    let home = Furnished::new(&server, "home", &failing);
    for path in OPEN {
        server.with_key("").get(path).expect(200);
    }
    let truncated = &server.key[..server.key.len() - 1];
    for route in Route::all(&server) {
        for key in ["", "sk_live_0123456789abcdef", truncated] {
            route.call(&home.admin.with_key(key), &home).refused(401, "unauthorized");
        }
    }
}

#[test]
fn each_route_needs_its_permissions_and_no_others() {
    let (server, failing) = (Server::start(), Receiver::always(500));
    let home = Furnished::new(&server, "home", &failing);
    let mut grants: Vec<Vec<&str>> = vec![PERMISSIONS.into(), vec!["dead:replay", "events:read"]];
    for one in PERMISSIONS {
        grants.push(vec![one]);
        grants.push(PERMISSIONS.into_iter().filter(|other| *other != one).collect());
    }
    let routes = Route::all(&server);
    for granted in grants {
        let api = home.admin.new_key(&granted);
        for route in &routes {
            let answer = route.call(&api, &home);
            let case = format!("{} with {granted:?}: {answer:?}", route.name());
            if route.needs().is_some_and(|needs| needs.iter().all(|one| granted.contains(one))) {
                assert!(matches!(answer.status, 200..=204 | 404 | 409 | 422), "{case}");
            } else {
                assert!(answer.status == 403 && answer.text().contains("forbidden"), "{case}");
            }
        }
    }
}

#[test]
fn nothing_of_another_workspace_is_found() {
    let (server, failing) = (Server::start(), Receiver::always(500));
    let [home, other] = ["home", "other"].map(|name| Furnished::new(&server, name, &failing));
    let state = || ["subscriptions", "dead", "keys"].map(|list| other.admin.list(list));
    let (before, routes) = (state(), Route::all(&server));

    let singles = PERMISSIONS.map(|one| home.admin.new_key(&[one]));
    let full = home.admin.new_key(&PERMISSIONS);
    for route in routes.iter().filter(|route| route.path.starts_with('~')) {
        for api in singles.iter().chain([&full]) {
            let answer = route.call(&api.in_workspace("other"), &other);
            assert_eq!(answer.status, 404, "{}: {answer:?}", route.name());
            let absent = route.call(&api.in_workspace("absent"), &other);
            assert_eq!(answer.text(), absent.text(), "the answer shows that the workspace exists");
        }
    }
    for route in routes.iter().filter(|route| route.path.contains('*')) {
        for api in route.needs().map(|_| &full).into_iter().chain([&home.admin]) {
            let answer = route.call(api, &other);
            assert_eq!(answer.status, 404, "{}: {answer:?}", route.name());
        }
    }
    let foreign = &other.subscription.id;
    full.get(&format!("dead?subscription_id={foreign}")).refused(404, "not_found");
    full.post("dead/replay", json!({ "subscription_id": foreign })).refused(404, "not_found");
    assert_eq!(column(&full.list("events?type=order.*"), "/data"), ["home"]);
    assert_eq!(state(), before);
    assert_eq!(failing.count(), 2);
}

#[test]
fn replaying_a_delivered_event_also_needs_the_right_to_read_it() {
    let (server, receiver) = (Server::start(), Receiver::ok());
    let subscription = server.webhook(&receiver, json!({}));
    server.publish_many(1);
    let attempts = server.wait_for_list(&subscription.at("attempts"), 1);
    let path = format!("deliveries/{}/replay", attempts[0].text("delivery_id"));

    server.new_key(&["dead:replay"]).post(&path, json!({})).refused(403, "forbidden");
    server.new_key(&["dead:replay", "events:read"]).post(&path, json!({})).expect(202);
    receiver.wait_for_exactly(2);
}
