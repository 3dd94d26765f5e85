use std::collections::BTreeSet;

use actix_web::dev::Payload;
use actix_web::error::PayloadError;
use actix_web::http::Method;
use actix_web::test::{TestRequest, call_service, init_service, read_body_json};
use actix_web::{App, HttpResponse, web};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use serde_json::{Value, json};

use super::body::{self, Held};
use super::fault::Fault;
use super::*;
use crate::bus::limits::{BATCH_BYTES, BATCH_EVENTS};

const ADMIN_KEY: &str = "an-admin-key-for-tests";

async fn bus() -> Bus {
    Bus::builder().temporary().admin_key(ADMIN_KEY).open().await.unwrap()
}

fn request(method: Method, path: &str) -> TestRequest {
    let key = ("authorization", format!("Bearer {ADMIN_KEY}"));
    TestRequest::with_uri(path).method(method).insert_header(key)
}

#[actix_rt::test]
async fn the_document_has_every_route_and_every_schema_that_it_refers_to() {
    let app = init_service(App::new().service(scope("", &bus().await).unwrap())).await;
    let response = call_service(&app, TestRequest::with_uri("/openapi.json").to_request()).await;
    let document: Value = read_body_json(response).await;
    let mut names = BTreeSet::new();
    for route in ROUTES.iter() {
        let operation = &document["paths"][&route.path][route.method.as_str().to_lowercase()];
        assert!(names.insert(operation["operationId"].as_str().unwrap()), "{}", route.path);
        assert_ne!(operation["summary"], "");
        let own = Segments::of(&route.path);
        let first = ROUTES.iter().find(|other| other.method == route.method && other.fits(&own));
        assert_eq!(first.unwrap().path, route.path, "an earlier route hides it");
    }
    for rest in document.to_string().split(r##""$ref":"#"##).skip(1) {
        let pointer = rest.split('"').next().unwrap();
        assert!(document.pointer(pointer).is_some(), "{pointer}");
    }
}

#[actix_rt::test]
async fn mounting_leaves_the_apps_other_routes_alone() {
    let bus = bus().await;
    assert!(scope("hooks", &bus).is_err() && scope("/{any}", &bus).is_err());
    for prefix in ["", "/hooks"] {
        let app = App::new().service(scope(prefix, &bus).unwrap());
        let app = app.route("/v1/own", web::to(HttpResponse::Created));
        let app = init_service(app.default_service(web::to(HttpResponse::Gone))).await;
        for (path, status) in
            [(&*format!("{prefix}/v1/me"), 200), ("/v1/own", 201), ("/hooksy", 410)]
        {
            let response = call_service(&app, request(Method::GET, path).to_request()).await;
            assert_eq!(response.status(), status, "{path}");
        }
    }
}

#[actix_rt::test]
async fn a_body_that_does_not_fit_is_refused_by_its_field() {
    let app = init_service(App::new().service(scope("", &bus().await).unwrap())).await;
    let event = json!({ "type": "a", "data": null });
    let batch = |second: Value| json!({ "events": [event, second] }).to_string();
    for (path, body, field) in [
        ("events", json!(["a", 1]).to_string(), "body"),
        ("events", json!({ "type": "a" }).to_string(), "data"),
        ("events", r#"{"type":"a","type":"b","data":1}"#.into(), "type"),
        ("events?dry_run=1", event.to_string(), "dry_run"),
        ("events/batch", batch(json!({ "data": 1 })), "events[1].type"),
        ("events/batch", batch(json!({ "type": "a b", "data": 1 })), "events[1].type"),
        ("events/batch", batch(json!({ "type": "a", "data": 1, "dta": 1 })), "events[1].dta"),
        ("events/batch", json!({ "events": vec![&event; BATCH_EVENTS + 1] }).to_string(), "events"),
        ("subscriptions", json!({ "delivery": { "mode": "mail" } }).to_string(), "delivery.mode"),
        ("subscriptions", json!({ "retry": [] }).to_string(), "retry"),
        ("subscriptions", json!({ "retry": { "tries": null } }).to_string(), "retry.tries"),
    ] {
        let post = request(Method::POST, &format!("/v1/workspaces/default/{path}"));
        let answer: Value =
            read_body_json(call_service(&app, post.set_payload(body).to_request()).await).await;
        assert_eq!(answer["error"]["code"], "validation_failed", "{answer}");
        assert_eq!(answer["error"]["field"], field, "{answer}");
    }
}

#[test]
fn each_kind_of_line_break_starts_one_data_line() {
    let mut out = Vec::new();
    consumers::write_event(b"[1,\r\n 2,\r3,\n\n4]", &mut out);
    assert_eq!(out, b"data: [1,\ndata:  2,\ndata: 3,\ndata: \ndata: 4]\n\n");
}

async fn read(
    length: usize,
    chunks: impl Stream<Item = Bytes> + 'static,
    held: &mut Held,
) -> route::Reply<Bytes> {
    let request = TestRequest::default().insert_header(("content-length", length));
    let mut payload = Payload::from(chunks.map(Ok::<_, PayloadError>).boxed_local());
    body::read(&request.to_http_request(), &mut payload, BATCH_BYTES, held).await
}

#[tokio::test(start_paused = true)]
async fn slow_bodies_time_out_and_cannot_keep_whole_ones_waiting() {
    let most = Bytes::from(vec![0; BATCH_BYTES - (1 << 20)]);
    let stalled = || stream::iter([most.clone()]).chain(stream::pending());
    let mut shares: [Held; 3] = Default::default();
    for held in &mut shares {
        assert!(matches!(read(BATCH_BYTES, stalled(), held).await, Err(Fault::SlowBody)));
    }
    let refused = read(BATCH_BYTES, stalled(), &mut Held::default()).await;
    assert!(matches!(refused, Err(Fault::Bus(Error::Overloaded))));
    assert!(read(most.len(), stream::iter([most.clone()]), &mut Held::default()).await.is_ok());

    drop(shares);
    assert!(matches!(
        read(BATCH_BYTES, stalled(), &mut Held::default()).await,
        Err(Fault::SlowBody)
    ));
    let drip = stream::repeat(Bytes::from(" ")).then(|byte| async {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        byte
    });
    assert!(matches!(read(1000, drip, &mut Held::default()).await, Err(Fault::SlowBody)));
}
