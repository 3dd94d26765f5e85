//! What must not be readable: in the data folder, in logs, in stored errors and in metrics.

use std::fs;

use crate::common::*;
use crate::support::*;

const PAYLOAD: &str = "card-4242-of-a-customer";
const IN_PATH: &str = "token-in-the-path";
const IN_QUERY: &str = "token-in-the-query";
const IN_HEADER: &str = "token-in-a-header";
const IN_RESPONSE: &str = "stack-trace-of-the-receiver";

/// Makes deliveries fail in several ways, and returns the keys and secrets that were involved.
fn handle_secrets(server: &Server) -> Vec<String> {
    let echo = |it: &Received| {
        Reply::full(500, &[], &format!("{IN_RESPONSE} {} {}", it.path, it.header("x-token")))
    };
    let receivers = [
        Receiver::new(echo),
        Receiver::new(|_| Reply::Close),
        Receiver::new(|_| Reply::Bytes(b"?\r\n\r\n".into())),
    ];
    let api = server.new_key(&PERMISSIONS);
    let mut secrets = vec![
        api.key.clone(),
        server.key.clone(),
        server.setup().setting("master_key").unwrap().into(),
    ];
    for receiver in &receivers {
        let url = format!("{}/{IN_PATH}?key={IN_QUERY}", receiver.url());
        let delivery = json!({ "url": url, "headers": { "x-token": IN_HEADER } });
        let subscription =
            api.webhook(receiver, merged(no_retries(), json!({ "delivery": delivery })));
        secrets.extend(
            [subscription.secret(), subscription.act("rotate-secret").text("signing_secret")]
                .map(String::from),
        );
    }
    api.consumer("pull", json!({ "filter": "int(data) > 1" }));
    api.publish("order.paid", json!(PAYLOAD));
    api.send("POST", "events", format!(r#"{{"data":"{PAYLOAD}","#)).refused(400, "invalid_json");
    api.get(&format!("/{IN_PATH}?key={IN_QUERY}")).refused(404, "not_found");
    api.wait_for_list("dead", 3);
    secrets.extend([IN_PATH, IN_QUERY, IN_HEADER].map(String::from));
    secrets
}

#[track_caller]
fn assert_free_of(secrets: &[String], place: &str, text: &str) {
    for secret in secrets {
        assert!(!text.contains(secret.trim_start_matches("whsec_")), "{place} holds {secret}");
    }
}

#[test]
fn nothing_private_is_readable_in_the_data_folder() {
    let mut server = Setup::embedded().start();
    let mut secrets = handle_secrets(&server);
    secrets.extend([PAYLOAD, IN_RESPONSE].map(String::from));
    server.stop();

    let files = files_under(&server.setup().data_dir());
    assert!(files.len() > 3);
    for file in files {
        let bytes = fs::read(&file).unwrap();
        assert_free_of(&secrets, &file.display().to_string(), &String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn no_secret_reaches_the_log_a_stored_error_or_the_metrics() {
    let mut server = Server::start();
    let mut secrets = handle_secrets(&server);
    let id = server.list("events?type=order.paid")[0].text("event_id").to_owned();
    let attempts = server.get(&format!("events/{id}/attempts")).text();
    assert!(attempts.contains(IN_RESPONSE));
    assert_free_of(&secrets, "an attempt", &attempts);
    assert_free_of(&secrets, "a dead letter", &server.get("dead").text());

    secrets.extend([PAYLOAD, IN_RESPONSE].map(String::from));
    assert_free_of(&secrets, "/metrics", &server.get("/metrics").text());
    server.stop();
    assert!(server.log().contains("webhook_"), "the failures are not in the log at all");
    assert_free_of(&secrets, "the log", &server.log());
}

#[test]
fn a_failing_endpoint_cannot_flood_the_log_which_is_json_on_request() {
    let (mut server, failing) = (Server::with("log_format", "json"), Receiver::always(500));
    let flapping = Receiver::new(|it| Reply::status(if it.try_number < 3 { 500 } else { 200 }));
    let dying = server.webhook(&failing, retrying(1, 1));
    let circuit = json!({ "circuit": { "failures": 5, "cooldown_ms": 1, "max_cooldown_ms": 1 } });
    server.webhook(&flapping, merged(retrying(1, 5), circuit));
    server.publish_many(50);
    server.wait_for("stats", json!({ "dead": 50, "pending": 0 }));
    server.stop();

    let log = server.log();
    let lines: Vec<Value> =
        log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    assert!(lines.len() < 15 && log.contains(&dying.id), "{log}");
}
