//! What black-box tests and benchmarks share: a real server, a client for it, and receivers.
//!
//! Include it with `#[path = "../support/mod.rs"] mod support;`. Everything here blocks, stays on
//! loopback, and panics with the reason when the server does not do as asked.
//!
//! ```ignore
//! let (mut server, receiver) = (Server::start(), Receiver::ok());
//! server.webhook(&receiver, json!({ "ordered": true }));
//! let id = server.publish("order.paid", json!({ "total": 5 }));
//! server.kill_and_restart();
//! assert_eq!(receiver.wait_for(1)[0].id(), id);
//! ```

// Each binary that includes the harness uses a part of it.
#![allow(dead_code, unused_imports, clippy::unwrap_used)]

mod api;
mod http;
mod json;
pub mod outside;
mod postgres;
mod process;
mod receiver;
mod server;
mod stream;
mod subscription;
mod tls;
mod wait;

pub use serde_json::{Value, json};

pub use self::api::{Api, PERMISSIONS};
pub use self::http::{Connection, Headers, Response};
pub use self::json::{Json, column, merged};
pub use self::postgres::{Database, Postgres};
pub use self::process::Process;
pub use self::receiver::{Received, Receiver, Reply, Switch};
pub use self::server::{BINARY, Server, Setup};
pub use self::stream::EventStream;
pub use self::subscription::Subscription;
pub use self::tls::Authority;
pub use self::wait::{PATIENCE, eventually, ms, poll, settle, time_in, until_equal};
