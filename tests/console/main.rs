//! The console and the portal, on a real server: in headless Chromium, and over bare HTTP.

#![cfg(feature = "server")]
#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod browser;
mod causes;
mod editor;
mod journeys;
mod markup;
mod portal;
mod sessions;
mod snippets;
mod visitor;
