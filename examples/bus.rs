//! An in-process event bus: two handlers, one of which publishes, and one of which needs a retry.
//!
//! `cargo run --example bus`

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hookloft::{Bus, Event, RetryPolicy, SubscriptionOptions};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

#[derive(Serialize, Deserialize)]
struct Order {
    id: u32,
    total: u32,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // `Bus::open("./data")` would keep the events, and what is still to be done, across restarts.
    let bus = Bus::temporary().await?;

    let publisher = bus.clone();
    bus.on("billing", ["order.paid"], move |event: Event| {
        let bus = publisher.clone();
        async move {
            let order: Order = event.data()?;
            println!("billing: invoiced {} for order {}", order.total, order.id);
            bus.publish("invoice.issued", order.id).await?;
            Ok(())
        }
    })
    .await?;

    let (outbox, mut sent) = mpsc::unbounded_channel();
    let is_down = AtomicBool::new(true);
    let soon = RetryPolicy { initial_ms: 100, ..RetryPolicy::default() };
    let options = SubscriptionOptions::handler(["invoice.*"]).retry(soon);
    bus.on_with("mailer", options, move |event: Event| {
        let (outbox, fails) = (outbox.clone(), is_down.swap(false, Ordering::Relaxed));
        async move {
            if fails {
                println!("mailer: failed, and will be called again");
                return Err("the mail server is down".into());
            }
            let order: u32 = event.data()?;
            println!("mailer: sent the invoice for order {order}");
            Ok(outbox.send(order)?)
        }
    })
    .await?;

    // When this returns, the event would survive a power cut.
    bus.publish("order.paid", Order { id: 7, total: 120 }).await?;

    assert_eq!(tokio::time::timeout(Duration::from_secs(30), sent.recv()).await?, Some(7));
    Ok(bus.shutdown().await?)
}
