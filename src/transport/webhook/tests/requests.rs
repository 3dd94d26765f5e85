//! What a receiver gets.

use super::mock_receiver::{Receiver, Request};
use super::*;
use crate::model::DeliveryId;
use crate::signing::{generate_secret, public_key, verify};

const DATA: &str = r#"{"z":1, "a":[9007199254740993,1.10,1E+308,-0],"s":"a\u0000b\/😀","z":2}"#;

async fn received(event: &Event, change: impl FnOnce(&mut Webhook)) -> Request {
    let receiver = Receiver::answering(OK).await;
    let mut webhook = webhook(&format!("{}/é?a[]={{b}}|`^", receiver.url()));
    change(&mut webhook);
    assert_eq!(send_event(&sender_for(&webhook), event).await, CONFIRMED);
    let request = receiver.requests().remove(0);
    assert_eq!(request.headers["host"], receiver.address.to_string());
    request
}

fn verifies(request: &Request, format: Format, key: &str) -> bool {
    verify(format, key, |name| request.headers.get(name), &request.body).is_ok()
}

#[actix_rt::test]
async fn each_format_has_its_body_and_headers() {
    let event = event(DATA);
    let delivery = DeliveryId { event: event.id(), subscription: SUBSCRIPTION }.to_string();
    let (id, time) = (event.id().to_string(), event.time());
    for (format, body, headers) in [
        (
            Format::Envelope,
            event.envelope(),
            &[("x-event-id", &*id), ("x-event-type", "hookloft.test")][..],
        ),
        (
            Format::Svix,
            format!(r#"{{"type":"hookloft.test","data":{DATA}}}"#).into(),
            &[("svix-id", &delivery), ("hookloft-webhook-event", "hookloft.test")],
        ),
        (
            Format::Standard,
            format!(r#"{{"type":"hookloft.test","timestamp":"{time}","data":{DATA}}}"#).into(),
            &[("webhook-id", &delivery)],
        ),
    ] {
        let request = received(&event, |webhook| webhook.format = format).await;
        assert_eq!(request.line, "POST /hook/%C3%A9?a[]={b}|`^ HTTP/1.1");
        assert_eq!(request.body, body);
        assert!(verifies(&request, format, SECRET));
        assert_eq!(request.headers["content-type"], "application/json");
        assert!(request.headers["user-agent"].starts_with("hookloft/"));
        for (name, value) in headers {
            assert_eq!(request.headers[*name], *value);
        }
    }
}

#[actix_rt::test]
async fn the_brand_and_custom_headers_are_sent() {
    let receiver = Receiver::answering(OK).await;
    let network = network(&Settings { brand: "Acme".into(), ..loopback() }, Sources::default());
    let bare = format!("http://{}?a=b", receiver.address);
    let mut webhook = Webhook { format: Format::Svix, ..webhook(&bare) };
    send(&Sender::new(&network, SUBSCRIPTION, &webhook)).await;
    webhook.headers.insert("user-agent".into(), "mine".into());
    webhook.headers.insert("authorization".into(), "Bearer abc".into());
    send(&Sender::new(&network, SUBSCRIPTION, &webhook)).await;

    let requests = receiver.requests();
    assert_eq!(requests[0].line, "POST /?a=b HTTP/1.1");
    assert_eq!(requests[0].headers["acme-webhook-event"], "hookloft.test");
    assert!(requests[0].headers["user-agent"].starts_with("Acme/"));
    assert_eq!(requests[1].headers["user-agent"], "mine");
    assert_eq!(requests[1].headers["authorization"], "Bearer abc");
}

#[actix_rt::test]
async fn a_replaced_key_signs_until_it_expires() {
    let (now, hour) = (Timestamp::now(), Duration::from_secs(3600));
    let keys = [None, Some(now + hour), Some(now - hour)]
        .map(|valid_until| SigningKey { secret: generate_secret(Algorithm::Ed25519), valid_until });
    let request = received(&event("1"), |webhook| {
        (webhook.format, webhook.algorithm) = (Format::Standard, Algorithm::Ed25519);
        webhook.keys = keys.to_vec();
    })
    .await;
    let accepted =
        keys.map(|key| verifies(&request, Format::Standard, &public_key(&key.secret).unwrap()));
    assert_eq!(accepted, [true, true, false]);
}

#[actix_rt::test]
async fn nothing_goes_out_unsigned() {
    let receiver = Receiver::answering(OK).await;
    let unusable = SigningKey { secret: "short".into(), valid_until: None };
    let expired = SigningKey { secret: SECRET.into(), valid_until: Some(Timestamp::default()) };
    for keys in [vec![], vec![unusable], vec![expired]] {
        let sender = sender_for(&Webhook { keys, ..webhook(&receiver.url()) });
        assert_fails(send(&sender).await, Failure::SecretMissing, "secret");
    }
    assert_eq!(receiver.connections(), 0);
}

#[test]
fn custom_headers_are_checked_without_quoting_a_value() {
    let network = network(&Settings::default(), Sources::default());
    let check = |headers: &[(&str, &str)]| {
        let headers = headers.iter().map(|(name, value)| ((*name).into(), (*value).into()));
        network.check_headers(&headers.collect(), "delivery.headers")
    };
    assert_eq!(check(&[("authorization", "Bearer abc"), ("x-empty", "")]), Ok(()));
    let names: Vec<String> = (0..33).map(|n| format!("x-{n}")).collect();
    let many: Vec<_> = names.iter().map(|name| (name.as_str(), "hunter2")).collect();
    assert_eq!(check(&many[1..]), Ok(()));
    assert!(check(&many).is_err());
    for header in [
        ("host", "hunter2"),
        ("transfer-encoding", "hunter2"),
        ("expect", "hunter2"),
        ("webhook-signature", "hunter2"),
        ("x-event-type", "hunter2"),
        ("hookloft-webhook-event", "hunter2"),
        ("", "hunter2"),
        ("x-key: hunter2", ""),
        ("x-key", "hunter2\r\nhost: other"),
        ("x-key", "hunter2é"),
        ("x-key", &"hunter2".repeat(1200)),
    ] {
        let error = check(&[header]).unwrap_err();
        assert_eq!((error.code(), error.field()), ("validation_failed", Some("delivery.headers")));
        assert!(!error.to_string().contains("hunter2"));
    }
}
