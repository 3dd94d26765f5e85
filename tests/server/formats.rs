//! What a receiver gets: the envelope, the three formats, signatures and headers.

use aws_lc_rs::signature::{ED25519, UnparsedPublicKey};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::common::*;
use crate::support::*;

/// Parsing and writing this again would change it in six ways.
const AWKWARD: &str = r#"{"z":1, "a":[9007199254740993,1.10,1E+308,-0],"s":"a\u0000b\/😀","z":2}"#;
const IMPORTED: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";

fn in_format(format: &str) -> Value {
    json!({ "delivery": { "format": format } })
}

#[test]
fn the_tests_own_signer_gives_the_published_answers() {
    let request = |headers: [(&str, &str); 2], body: &str| Received {
        at: std::time::Instant::now(),
        path: String::new(),
        headers: Headers(headers.map(|(name, value)| (name.into(), value.into())).into()),
        body: body.into(),
        try_number: 1,
    };
    let own =
        request([("x-event-id", ""), ("x-event-timestamp", "1791201600")], r#"{"hello":"world"}"#);
    let expected = "v1=05080ab29a6abfb44033966c7837c2a1889fbf1a909f9cbd12b9dd5d12bb2bf5";
    assert_eq!(signature(&own, "example-key-0001"), expected);
    let headers =
        [("webhook-id", "msg_p5jXN8AQM9LWM0D4loKWxJek"), ("webhook-timestamp", "1614265330")];
    let standard = request(headers, r#"{"test": 2432232314}"#);
    assert_eq!(signature(&standard, IMPORTED), "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=");
}

#[test]
fn the_envelope_tells_who_published_what_and_is_signed() {
    let (server, receiver) = (Server::start(), Receiver::ok());
    let subscription = server.webhook(&receiver, json!({}));
    let event =
        json!({ "type": "order.paid", "data": { "total": 5 }, "idempotency_key": "order-1" });
    let id = server.new_key(&["events:publish"]).publish_event(event);
    let request = &receiver.wait_for(1)[0];

    let (envelope, now) = (request.json(), jiff::Timestamp::now());
    let mut tenant =
        json!({ "organization": "default", "account": "default", "workspace": "default" });
    let expected = json!({
        "event_id": id, "type": "order.paid", "source": "shop", "time": envelope["time"],
        "tenant": merged(tenant.clone(), json!({ "application": "shop" })),
        "idempotency_key": "order-1", "data": { "total": 5 },
    });
    assert_eq!(envelope, expected);
    assert!(id.starts_with("evt_") && id.len() == 30);
    assert!(now.duration_since(envelope.time("time")).as_secs().abs() < 60);
    assert!(
        (now.as_second() - request.header("x-event-timestamp").parse::<i64>().unwrap()).abs() < 60
    );
    assert_eq!((request.id(), request.header("x-event-type")), (&*id, "order.paid"));
    assert_eq!((&*request.path, request.header("content-type")), ("/hook", "application/json"));
    assert_signed(request, &[subscription.secret()]);
    assert_eq!(
        STANDARD.decode(subscription.secret().strip_prefix("whsec_").unwrap()).unwrap().len(),
        32
    );

    let id = server.publish("order.paid", Value::Null);
    let mut envelope = receiver.wait_for(2)[1].json();
    envelope.assert_has(json!({ "source": "admin", "idempotency_key": id }));
    assert_eq!(envelope["tenant"].take(), tenant.take());
}

#[test]
fn svix_and_standard_requests_carry_the_delivery_id_and_the_brand() {
    let server = Server::with("brand", "acme");
    let receivers = [Receiver::ok(), Receiver::ok()];
    let svix = server.webhook(&receivers[0], in_format("svix"));
    let standard = server.webhook(&receivers[1], in_format("standard"));
    let id = server.publish("order.paid", json!([1]));
    let [first, second] = receivers.each_ref().map(|receiver| receiver.wait_for(1).remove(0));

    assert_eq!(first.json(), json!({ "type": "order.paid", "data": [1] }));
    assert_eq!(first.header("acme-webhook-event"), "order.paid");
    assert!(first.header("user-agent").starts_with("acme"));
    let time = server.get(&format!("events/{id}")).expect(200)["time"].take();
    assert_eq!(second.json(), json!({ "type": "order.paid", "timestamp": time, "data": [1] }));
    for (request, header, subscription) in
        [(first, "svix-id", svix), (second, "webhook-id", standard)]
    {
        assert_signed(&request, &[subscription.secret()]);
        let delivery = request.header(header);
        assert!(delivery.starts_with("msg_") && !delivery.contains('.'));
        let status = server.get(&format!("deliveries/{delivery}")).expect(200);
        status.assert_has(json!({ "event_id": id, "subscription_id": subscription.id }));
    }
}

#[test]
fn payload_bytes_are_untouched_on_a_retry_on_a_replay_and_in_every_mode() {
    let mut server = Server::start();
    let hooks = ["envelope", "svix", "standard"].map(|format| {
        let receiver = Receiver::new(|it| Reply::status(if it.try_number < 3 { 500 } else { 200 }));
        (server.webhook(&receiver, merged(retrying(1, 1), in_format(format))), receiver)
    });
    let (pull, stream) = (server.consumer("pull", json!({})), server.consumer("stream", json!({})));
    let published =
        server.send("POST", "events", format!(r#"{{"type":"a","data":{AWKWARD}}}"#)).expect(202);
    let id = published.text("event_id");
    server.wait_for_list("dead", 3);
    server.kill_and_restart();
    let dead = server.get("dead").text();
    server.post(&format!("dead/{id}/replay"), json!({})).expect(202);

    for (subscription, receiver) in &hooks {
        let requests = receiver.wait_for(3);
        for request in &requests {
            assert!(
                request.text().ends_with(&format!(r#""data":{AWKWARD}}}"#)),
                "{}",
                request.text()
            );
            assert_eq!((request.id(), request.text()), (requests[0].id(), requests[0].text()));
            assert_signed(request, &[subscription.secret()]);
        }
    }
    let envelope = server.get(&format!("events/{id}")).text();
    assert_eq!(hooks[0].1.received()[0].text(), envelope);
    let pulled = server.post(&pull.at("pull"), json!({})).text();
    let streamed = stream.stream(30_000).next_text().unwrap();
    for answer in [dead, pulled, streamed, server.get("events?type=a").text()] {
        assert!(answer.contains(&envelope), "{answer}");
    }
}

#[test]
fn a_body_can_be_the_data_alone_until_a_patch_wraps_it_again() {
    let mut server = Server::start();
    let hooks = ["envelope", "svix", "standard"].map(|format| {
        let (receiver, delivery) = (Receiver::ok(), json!({ "format": format, "body": "data" }));
        (server.webhook(&receiver, json!({ "delivery": delivery })), receiver)
    });
    server.restart();
    server.send("POST", "events", format!(r#"{{"type":"a","data": {AWKWARD} }}"#)).expect(202);
    for (subscription, receiver) in &hooks {
        let request = &receiver.wait_for(1)[0];
        assert_eq!(request.text(), AWKWARD);
        assert_signed(request, &[subscription.secret()]);
        let body_after = |delivery: Value| {
            subscription.change(json!({ "delivery": delivery }))["delivery"]["body"].take()
        };
        assert_eq!(body_after(json!({ "timeout_ms": 9000 })), "data");
        assert_eq!(body_after(json!({ "body": null })), "wrapped");
    }
    server.publish("a", json!(1));
    for (_, receiver) in &hooks {
        receiver.wait_for(2)[1].json().assert_has(json!({ "type": "a", "data": 1 }));
    }

    let unknown = json!({ "delivery": { "body": "bare" } });
    server.patch(&hooks[0].0.path, unknown).invalid("delivery.body");
    let pull = json!({ "types": ["*"], "delivery": { "mode": "pull", "body": "data" } });
    server.post("subscriptions", pull).invalid("delivery.body");
    let document = server.get("/openapi.json").expect(200);
    assert_eq!(
        document["components"]["schemas"]["WebhookBody"]["enum"],
        json!(["wrapped", "data"])
    );
}

#[test]
fn an_imported_secret_and_custom_headers_are_used_and_never_shown_again() {
    let (server, receiver) = (Server::start(), Receiver::ok());
    let headers = json!({ "Authorization": "Bearer receiver-token" });
    let delivery = json!({ "format": "standard", "secret": IMPORTED, "headers": headers });
    let subscription = server.webhook(&receiver, json!({ "delivery": delivery }));
    server.publish_many(1);

    let request = &receiver.wait_for(1)[0];
    assert_signed(request, &[IMPORTED]);
    assert_eq!(request.header("authorization"), "Bearer receiver-token");
    assert!(!subscription.created.to_string().contains("receiver-token"));
    let paths = [&subscription.path, "subscriptions", "/v1/webhooks"];
    let answers = paths.map(|path| server.get(path).expect(200)).into_iter();
    for shown in answers.chain([subscription.change(json!({})), subscription.act("pause")]) {
        let shown = shown.to_string();
        assert!(!shown.contains("receiver-token") && !shown.contains("whsec_"), "{shown}");
    }
}

#[test]
fn an_ed25519_signature_holds_under_the_public_key() {
    let (server, receiver) = (Server::start(), Receiver::ok());
    let options = json!({ "delivery": { "format": "standard", "signature": "ed25519" } });
    let created = server.webhook(&receiver, options).created;
    assert_eq!(created.get("signing_secret"), None);
    server.publish_many(1);

    let request = &receiver.wait_for(1)[0];
    let decode = |text: &str, prefix| STANDARD.decode(text.strip_prefix(prefix).unwrap()).unwrap();
    let signed = [request.id(), request.header("webhook-timestamp"), request.text()].join(".");
    UnparsedPublicKey::new(&ED25519, decode(created.text("public_key"), "whpk_"))
        .verify(signed.as_bytes(), &decode(request.header("webhook-signature"), "v1a,"))
        .unwrap();
}

#[test]
fn every_unexpired_secret_signs_newest_first() {
    let mut server = Server::start();
    for format in ["envelope", "svix"] {
        let receiver = Receiver::ok();
        let subscription =
            server.webhook(&receiver, merged(in_format(format), json!({ "types": [format] })));
        let rotate =
            |body| subscription.api.post(&subscription.at("rotate-secret"), body).expect(200);
        let next_request = || {
            let sent = receiver.count();
            subscription.api.publish(format, json!(1));
            receiver.wait_for(sent + 1).remove(sent)
        };
        let (second, third) = (rotate(json!({})), rotate(json!({ "grace_seconds": 3600 })));
        let grace = second.time("previous_valid_until").duration_since(jiff::Timestamp::now());
        assert!((86_300..=86_400).contains(&grace.as_secs()));
        server.kill_and_restart();
        let [second, third] = [&second, &third].map(|rotation| rotation.text("signing_secret"));
        assert_signed(&next_request(), &[third, second, subscription.secret()]);

        let alone = rotate(json!({ "grace_seconds": 0 }));
        assert_signed(&next_request(), &[alone.text("signing_secret")]);
    }
}

#[test]
fn a_replaced_secret_stops_signing_when_its_grace_ends() {
    let (server, receiver) = (Server::start(), Receiver::ok());
    let subscription = server.webhook(&receiver, json!({}));
    let rotation =
        server.post(&subscription.at("rotate-secret"), json!({ "grace_seconds": 1 })).expect(200);
    server.publish_many(1);
    receiver.wait_for(1);
    eventually("the grace ends", || jiff::Timestamp::now() > rotation.time("previous_valid_until"));
    server.publish_many(1);
    assert_signed(&receiver.wait_for(2)[1], &[rotation.text("signing_secret")]);
}
