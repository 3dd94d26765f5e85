//! The command line: each test runs the real binary.

#![cfg(feature = "server")]
#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod backup;
mod connecting;
mod demo;
mod help;
mod links;
mod listen;
mod manual;
mod output;
mod publish;
mod resources;
mod run;
mod upload;
mod verify;
