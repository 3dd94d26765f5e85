//! Durable event delivery.

mod engine;
mod error;
mod files;
mod filter;
mod metrics;
mod model;
mod policy;
mod settings;
mod signing;
mod store;
#[cfg(test)]
mod testing;
mod transport;

pub use error::{Error, Result};
pub use signing::{Algorithm, Format, Secret, VerifyError, verify, verify_at};
