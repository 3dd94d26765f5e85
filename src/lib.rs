//! Durable event delivery.

mod error;
mod model;
mod policy;
mod settings;
mod signing;
mod store;
#[cfg(test)]
mod testing;
mod transport;

pub use error::{Error, Result};
