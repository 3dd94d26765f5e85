//! Durable event delivery: signed webhooks, pull, streams and in-process handlers.
//!
//! ```no_run
//! # #[derive(serde::Serialize, serde::Deserialize)] struct Order { id: u32 }
//! # async fn send_receipt(_: Order) -> std::io::Result<()> { Ok(()) }
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let order = Order { id: 7 };
//! let bus = hookloft::Bus::open("./data").await?;
//! bus.on("mailer", ["order.*"], |event: hookloft::Event| async move {
//!     let order: Order = event.data()?;
//!     send_receipt(order).await?;
//!     Ok(())
//! })
//! .await?;
//! let id = bus.publish("order.paid", &order).await?;
//! bus.shutdown().await?;
//! # Ok(()) }
//! ```
//!
//! | To | Start at |
//! | --- | --- |
//! | publish, and handle events in this process | [`Bus`], or [`BlockingBus`] on plain threads |
//! | send webhooks, pull, read history, replay | [`Workspace`], [`SubscriptionOptions`] |
//! | act for the holder of an API key | [`Bus::authenticate`] |
//! | check a webhook that you received | [`verify`] |
//! | serve the HTTP API in your own app | `api::scope`, with the default feature `server` |
//!
//! # Layers
//!
//! Each imports only from those below it.
//!
//! | Module | Job |
//! | --- | --- |
//! | `cli`, `console`, `api` | the program, its pages and its HTTP routes, which hold no rules |
//! | `bus` | the public handle: validation, limits and permissions |
//! | `engine` | the supervisor, the router, and one actor for each subscription |
//! | `transport` | webhooks, handlers and leases |
//! | `store` | the log and the queues, encrypted |
//! | `filter`, `metrics`, `settings`, `files` | CEL, OpenMetrics, configuration, atomic files |
//! | `model`, `signing`, `policy`, `error` | types and state machines with no I/O |

#[cfg(feature = "server")]
pub mod api;
mod bus;
#[cfg(feature = "server")]
pub mod cli;
#[cfg(feature = "server")]
pub mod console;
mod engine;
mod error;
mod files;
mod filter;
#[doc(hidden)]
pub mod internals;
mod metrics;
mod model;
mod policy;
mod settings;
mod signing;
mod store;
#[cfg(test)]
mod testing;
mod transport;

pub use bus::{
    BlockingBus, Builder, Bus, Caller, CreatedKey, DeliveryInfo, EventStream, HandlerError, Health,
    Identity, KeyInfo, NewEvent, NewWorkspace, PortalLink, PortalOptions, PortalSession,
    PullOptions, Replay, ReplayKind, Role, Rotation, SubscriptionInfo, SubscriptionOptions,
    Workspace, block_on, limits,
};
pub use error::{Error, Result};
pub use model::{
    Attempt, Cursor, DeadLetter, DeliveryId, DeliveryState, DeliveryStatus, Event, EventId,
    Failure, JobId, KeyId, Mode, Page, Paging, ParseError, Pattern, Period, Permission, Published,
    Receipt, Stats, Status, SubscriptionId, Timestamp, WebhookBody, WorkspaceInfo,
};
pub use policy::{CircuitPolicy, CircuitState, RateLimit, RetryPolicy};
pub use signing::{Algorithm, Format, Secret, VerifyError, verify, verify_at};
pub use store::backup::BackupSummary;
pub use transport::lease::Leased;
