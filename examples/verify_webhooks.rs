//! A receiver that takes genuine webhooks and refuses forged ones.
//!
//! `cargo run --example verify_webhooks`

use std::net::TcpListener;

use actix_web::{App, HttpRequest, HttpResponse, HttpServer, rt, web};
use hookloft::{Bus, Format, Secret, SubscriptionOptions};

/// Takes the body as bytes: JSON that was parsed and written again would no longer verify.
async fn receive(
    secret: web::Data<Secret>,
    request: HttpRequest,
    body: web::Bytes,
) -> HttpResponse {
    let header = |name| request.headers().get(name);
    match hookloft::verify(Format::Standard, secret.expose(), header, &body) {
        Ok(()) => {
            // A webhook can come twice. Real work would skip a webhook-id that it has seen.
            println!("took {:?}", String::from_utf8_lossy(&body));
            HttpResponse::NoContent().finish()
        }
        Err(why) => {
            println!("refused a request: {why}");
            HttpResponse::Unauthorized().finish()
        }
    }
}

#[actix_web::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let socket = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}/webhooks", socket.local_addr()?);

    // The sender's side: one subscription whose secret the receiver gets, and one that forges.
    let bus = Bus::builder().temporary().allow_networks(["127.0.0.1"]).open().await?;
    let sender = bus.workspace("default");
    let options = SubscriptionOptions::webhook(["*"], url).format(Format::Standard);
    let genuine = sender.subscribe(options.clone()).await?;
    let forger = sender.subscribe(options).await?;

    let secret = web::Data::new(genuine.signing_secret.ok_or("no secret")?);
    let app = move || {
        App::new()
            .app_data(secret.clone())
            // An event's data may be 1 MiB, which is more than actix-web takes by default.
            .app_data(web::PayloadConfig::new(2 << 20))
            .route("/webhooks", web::post().to(receive))
    };
    rt::spawn(HttpServer::new(app).listen(socket)?.run());

    assert_eq!(sender.send_test(genuine.subscription_id).await?.status, Some(204));
    assert_eq!(sender.send_test(forger.subscription_id).await?.status, Some(401));
    Ok(bus.shutdown().await?)
}
