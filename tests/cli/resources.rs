//! The commands that are the API's routes.

use crate::run::{cli, line};
use crate::support::{Json, Receiver, Server, Value, column, json};

#[track_caller]
fn ask(server: &Server, command: &str) -> Value {
    line(server, &format!("{command} --json")).json()
}

#[test]
fn workspaces_and_keys() {
    let server = Server::start();
    ask(&server, "workspaces create acme --account main");
    ask(&server, "workspaces get acme")
        .assert_has(json!({ "account": "main", "organization": "default" }));
    assert!(line(&server, "workspaces list").ok().contains("acme"));

    let key = ask(&server, "keys create shop -w acme --permissions events:read,dead:read");
    let me = format!("keys me --key {}", key.text("key"));
    ask(&server, &me)
        .assert_has(json!({ "workspace": "acme", "permissions": ["events:read", "dead:read"] }));
    assert!(line(&server, "keys list -w acme").ok().contains("events:read, dead:read"));
    assert!(ask(&server, "keys portal --expires-in-seconds 60").text("url").contains("/console"));
    ask(&server, &format!("keys revoke {} -w acme", key.text("key_id")));
    line(&server, &me).fails(&["revoked"]);

    line(&server, "workspaces delete acme").fails(&["--yes"]);
    line(&server, "workspaces delete acme/../default --yes").fails(&["no such"]);
    ask(&server, "workspaces delete acme --yes");
    assert_eq!(column(&server.list("/v1/workspaces"), "/id"), ["default"]);
}

#[test]
fn a_webhook_from_creation_to_erasure() {
    let (server, (receiver, well)) = (Server::start(), Receiver::failing(500));
    line(&server, "subscriptions create a.*").fails(&["--to URL"]);
    let flags = "--format svix --body data --header x-team:ops --timeout-ms 9000 --max-retries 2 --rate-limit 99.5 \
                 --max-in-flight 3 --ordered --filter true --description shop --set {\"retry\":{\"max_ms\":70000}}";
    let created =
        ask(&server, &format!("subscriptions create a.* b --to {} {flags}", receiver.url()));
    created.assert_has(json!({
        "types": ["a.*", "b"], "max_in_flight": 3, "ordered": true, "filter": "true", "description": "shop",
        "delivery": { "format": "svix", "body": "data", "timeout_ms": 9000 },
        "retry": { "max_retries": 2, "max_ms": 70_000 }, "rate_limit": { "per_second": 99.5 },
    }));
    let id = created.text("subscription_id");
    let act = |action: &str| ask(&server, &format!("subscriptions {action} {id}"));

    assert!(
        line(&server, &format!("subscriptions test {id}"))
            .fails(&["webhook_status_500"])
            .contains("500")
    );
    well.set(true);
    assert_eq!(act("test")["status"], 200);
    assert_eq!(receiver.received()[1].header("x-team"), "ops");
    act("update --set {\"filter\":null}")
        .assert_has(json!({ "filter": null, "description": "shop" }));
    assert_ne!(
        act("rotate-secret --grace-seconds 0").text("signing_secret"),
        created["signing_secret"]
    );

    assert_eq!(act("pause")["status"], "paused");
    let event = server.publish("b", json!(1));
    assert_eq!(column(act("pending").items("data"), "/event_id"), [event.as_str()]);
    assert!(line(&server, "subscriptions list --status paused").ok().contains(id));
    act("resume");
    receiver.wait_for(3);
    server.wait_for(&format!("subscriptions/{id}"), json!({ "health": { "pending": 0 } }));
    assert_eq!(act("replay --since 1h")["kind"], "history");
    receiver.wait_for(4);
    let replay = line(&server, &format!("subscriptions replay {id} --since 1h"));
    assert_eq!(replay.until_it_says("hookloft dead replays").ok(), "Started the replay.\n");

    act("delete");
    assert_eq!(act("restore")["status"], "active");
    act("delete --purge");
    line(&server, &format!("subscriptions get {id}")).fails(&["no such subscription"]);
}

#[test]
fn the_hint_to_keep_a_secret_comes_only_with_one() {
    let (server, receiver) = (Server::start(), Receiver::ok());
    for (signature, has_secret) in [("hmac", true), ("ed25519", false)] {
        let run = |action: String| {
            let mut command = server.setup().command();
            let output = command.arg("subscriptions").args(action.split(' ')).output().unwrap();
            let [out, err] =
                [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
            assert!(output.status.success(), "{err}");
            assert_eq!([&out, &err].map(|it| it.contains("signing_secret")), [has_secret; 2]);
            out
        };
        let out =
            run(format!("create * --to {} --format svix --signature {signature}", receiver.url()));
        let id = out.split_whitespace().find(|word| word.starts_with("sub_")).unwrap();
        run(format!("rotate-secret {id}"));
    }
}

#[test]
fn finding_out_why_an_event_did_not_arrive_and_sending_it_again() {
    let (server, (receiver, well)) = (Server::start(), Receiver::failing(410));
    let webhook = server.webhook(&receiver, json!({ "retry": { "max_retries": 0 } }));
    let ids = server.publish_many(4);
    let dead = server.wait_for_list("dead", 4);
    assert_eq!(line(&server, "dead list").ok().matches("webhook_status_410").count(), 4);
    assert!(line(&server, &format!("events attempts {}", ids[0])).ok().contains("410"));
    assert_eq!(
        ask(&server, &format!("subscriptions attempts {} --failed", webhook.id))
            .items("data")
            .len(),
        4
    );
    assert_eq!(ask(&server, "events list --type order.* --since 1h").items("data").len(), 4);
    assert!(ask(&server, "events list --until 1h").items("data").is_empty());

    well.set(true);
    let [first, second, third] = [0, 1, 2].map(|n| &dead[n]);
    let delivery = first.text("delivery_id");
    assert_eq!(ask(&server, &format!("events delivery {delivery}"))["state"], "dead");
    ask(&server, &format!("events replay {delivery}"));
    assert_eq!(
        ask(&server, &format!("dead replay {}", second["event"].text("event_id")))["replayed"],
        1
    );
    ask(&server, &format!("dead delete {}", third["event"].text("event_id")));
    line(&server, "dead replay").fails(&["--all"]);
    let started = line(&server, "dead replay --all").until_it_says("in the background").ok();
    assert!(started.contains(&webhook.id) && !started.contains("QUEUED"), "{started}");
    server.wait_for("stats", json!({ "delivered": 3, "dead": 0 }));
    server.wait_for_list("replays", 0);
    assert!(ask(&server, "dead replays").items("data").is_empty());
    line(&server, "dead replay --all").until_it_says("no dead letters to replay").ok();

    let untried = server.new_workspace("other").publish("a", json!(1));
    line(&server, &format!("events attempts {untried} -w other")).until_it_says("console").ok();
    assert_eq!(ask(&server, "stats")["published"], 4);
    assert_eq!(ask(&server, "stats --all")["published"], 5);
    assert!(line(&server, "stats --metrics").ok().ends_with("# EOF\n"));
}

#[test]
fn pulling_and_streaming() {
    let server = Server::start();
    let options = r#"{"types": ["*"], "delivery": {"mode": "pull"}, "retry": {"initial_ms": 1}}"#;
    let pull = line(&server, "subscriptions create --file - --json").feed(options).json();
    let stream = ask(&server, "subscriptions create * --mode stream");
    let (id, event) = (pull.text("subscription_id"), server.publish("a", json!(1)));
    for (verdict, count) in [("nack", "nacked"), ("ack", "acked")] {
        let pulled = ask(&server, &format!("subscriptions pull {id} --wait-ms 20000"));
        let receipt = pulled["data"][0].text("receipt");
        assert_eq!(ask(&server, &format!("subscriptions {verdict} {id} {receipt}"))[count], 1);
    }
    cli(&server, &["subscriptions", "stream", stream.text("subscription_id")])
        .until_it_says(&event);
}
