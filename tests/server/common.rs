//! What several topics share.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::support::*;

pub const LONG_AGO: &str = "2000-01-01T00:00:00Z";
pub const HOUR_MS: i64 = 3_600_000;

/// Options for retries at an even pace, with no circuit to interfere.
pub fn retrying(wait_ms: i64, max_retries: u32) -> Value {
    let retry = json!({ "initial_ms": wait_ms, "max_ms": wait_ms, "max_retries": max_retries });
    json!({ "retry": retry, "circuit": null })
}

pub fn no_retries() -> Value {
    retrying(1, 0)
}

pub fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}

pub fn reversed<T>(mut items: Vec<T>) -> Vec<T> {
    items.reverse();
    items
}

/// The event ids of leased items or dead letters.
pub fn event_ids(items: &[Value]) -> Vec<String> {
    column(items, "/event/event_id")
}

/// The time between each request and the next.
pub fn gaps(requests: &[Received]) -> Vec<Duration> {
    requests.windows(2).map(|pair| pair[1].at - pair[0].at).collect()
}

/// The signature that `secret` gives a request, worked out apart from the product's code.
pub fn signature(request: &Received, secret: &str) -> String {
    let mac = |key: &[u8], prefix: String| {
        let mac = Hmac::<Sha256>::new_from_slice(key).unwrap();
        mac.chain_update(prefix).chain_update(&request.body).finalize().into_bytes()
    };
    let (timestamp, id) = (request.header(&format!("{}-timestamp", family(request))), request.id());
    if family(request) == "x-event" {
        return format!("v1={}", hex::encode(mac(secret.as_bytes(), format!("{timestamp}."))));
    }
    let key = STANDARD.decode(secret.strip_prefix("whsec_").unwrap()).unwrap();
    format!("v1,{}", STANDARD.encode(mac(&key, format!("{id}.{timestamp}."))))
}

/// The request must bear the signatures of these secrets, in this order, and no other.
#[track_caller]
pub fn assert_signed(request: &Received, secrets: &[&str]) {
    let expected: Vec<_> = secrets.iter().map(|secret| signature(request, secret)).collect();
    let separator = if family(request) == "x-event" { "," } else { " " };
    assert_eq!(request.header(&format!("{}-signature", family(request))), expected.join(separator));
}

/// What the names of its id, timestamp and signature headers begin with.
fn family(request: &Received) -> &'static str {
    let is_used = |family: &&str| request.headers.get(&format!("{family}-id")).is_some();
    ["x-event", "svix", "webhook"].into_iter().find(is_used).unwrap()
}

pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

/// A file in `tests/server/peers`.
pub fn peer_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/server/peers").join(name)
}
