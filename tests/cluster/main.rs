//! Several real nodes on a throwaway PostgreSQL.

#![cfg(all(feature = "server", feature = "postgres"))]
#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod faults;
mod handlers;
mod load;
mod nodes;
mod relay;
mod sharing;
mod starting;
mod upkeep;
