//! A shop that sends webhooks, and serves hookloft's HTTP API in its own actix-web app, so that
//! its customers can subscribe by themselves.
//!
//! `cargo run --example send_webhooks`

use std::net::TcpListener;
use std::time::Duration;

use actix_web::{App, HttpResponse, HttpServer, error, rt, web};
use hookloft::{Bus, NewWorkspace, Permission};
use serde_json::{Value, json};
use tokio::sync::mpsc;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// One of the shop's own routes. It does not wait for any receiver.
async fn pay(bus: web::Data<Bus>, path: web::Path<(String, u32)>) -> error::Result<String> {
    let (customer, order) = path.into_inner();
    let published = bus.workspace(customer).publish("order.paid", json!({ "order": order })).await;
    Ok(published.map_err(error::ErrorServiceUnavailable)?.to_string())
}

#[actix_web::main]
async fn main() -> Outcome {
    // Without allow_networks, webhooks go only to public https addresses.
    let bus = Bus::builder().temporary().allow_networks(["127.0.0.1"]).open().await?;

    let socket = TcpListener::bind("127.0.0.1:0")?;
    let shop = format!("http://{}", socket.local_addr()?);
    let (hooks, data) = (hookloft::api::scope("/hooks", &bus)?, web::Data::new(bus.clone()));
    let app = move || {
        App::new()
            .app_data(data.clone())
            .service(hooks.clone())
            .route("/customers/{customer}/orders/{order}/pay", web::post().to(pay))
    };
    rt::spawn(
        HttpServer::new(app).on_connect(hookloft::api::watch_connection).listen(socket)?.run(),
    );

    // Each customer gets a workspace, and a key that opens no other.
    bus.admin().create_workspace(NewWorkspace::new("acme")).await?;
    let key =
        bus.workspace("acme").create_key("acme", &[Permission::SubscriptionsWrite]).await?.key;

    let webhook = be_a_customer(&shop, key.expose()).await?;
    println!("the customer got {webhook}");
    assert_eq!(webhook, json!({ "type": "order.paid", "data": { "order": 7 } }));
    Ok(bus.shutdown().await?)
}

/// Subscribes, pays an order, and returns the webhook. `verify_webhooks.rs` has a safe receiver.
async fn be_a_customer(shop: &str, key: &str) -> Outcome<Value> {
    let socket = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}/", socket.local_addr()?);
    let (inbox, mut webhooks) = mpsc::unbounded_channel();
    let receive = move |body: web::Json<Value>| {
        drop(inbox.send(body.into_inner()));
        HttpResponse::NoContent()
    };
    let app = move || App::new().route("/", web::post().to(receive.clone()));
    rt::spawn(HttpServer::new(app).listen(socket)?.run());

    let http = awc::Client::builder().disable_timeout().finish();
    let subscribe = http.post(format!("{shop}/hooks/v1/webhooks")).bearer_auth(key);
    let created = subscribe.send_json(&json!({ "url": url, "event_types": ["order.*"] })).await?;
    assert_eq!(created.status(), 201);
    assert_eq!(
        http.post(format!("{shop}/customers/acme/orders/7/pay")).send().await?.status(),
        200
    );
    Ok(rt::time::timeout(Duration::from_secs(30), webhooks.recv()).await?.ok_or("no webhook")?)
}
