//! Black-box tests: each starts a real server and talks to it over loopback.

#![cfg(feature = "server")]
#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod access;
mod backups;
mod circuit;
mod clock;
mod common;
mod conventions;
mod disk;
mod filters;
mod formats;
mod history;
mod lifetime;
mod limits;
mod monitoring;
mod notices;
mod order;
mod pacing;
mod privacy;
mod publishing;
mod pull;
mod real_receivers;
mod replay;
mod retries;
mod starting;
mod stopping;
mod stream;
mod subscriptions;
mod wire;
mod workspaces;
