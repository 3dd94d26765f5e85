//! Large answers that their clients have yet to take. Each workspace has a budget for them, so that
//! its slow readers can neither fill the memory nor crowd out another's.

use std::collections::BTreeMap;
use std::convert::Infallible;

use actix_web::HttpResponse;
use actix_web::body::{BodySize, BoxBody, MessageBody, SizedStream};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use parking_lot::Mutex;

use crate::bus::limits::UNREAD_ANSWER_BYTES;
use crate::error::{Error, Result};

/// A smaller answer usually fits in its socket's buffer, and is not counted.
const LARGE_BYTES: u64 = 64 << 10;
/// actix copies what it is given into a buffer that lasts as long as the connection.
const PIECE_BYTES: usize = 256 << 10;

static BY_WORKSPACE: Mutex<BTreeMap<String, usize>> = Mutex::new(BTreeMap::new());

struct Share {
    workspace: String,
    bytes: usize,
}

impl Share {
    fn take(workspace: &str, bytes: usize) -> Self {
        *BY_WORKSPACE.lock().entry(workspace.into()).or_default() += bytes;
        Self { workspace: workspace.into(), bytes }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut all = BY_WORKSPACE.lock();
        if let Some(held) = all.remove(&self.workspace).filter(|held| *held > self.bytes) {
            all.insert(std::mem::take(&mut self.workspace), held - self.bytes);
        }
    }
}

pub(super) fn check_room(workspace: &str) -> Result<()> {
    let held = BY_WORKSPACE.lock().get(workspace).copied().unwrap_or(0);
    if held < UNREAD_ANSWER_BYTES { Ok(()) } else { Err(Error::Overloaded) }
}

pub(super) fn is_large(response: &HttpResponse) -> bool {
    matches!(response.body().size(), BodySize::Sized(size) if size > LARGE_BYTES)
}

/// Counts a large answer until it has gone out.
pub(super) fn counted(workspace: &str, response: HttpResponse) -> HttpResponse {
    response.map_body(|_, body| match body.try_into_bytes() {
        Ok(bytes) => {
            let size = bytes.len() as u64;
            BoxBody::new(SizedStream::new(size, pieces(workspace, bytes).map(Ok::<_, Infallible>)))
        }
        Err(body) => body,
    })
}

/// Counts the bytes, if they are many, until the last piece has been taken.
pub(super) fn pieces(workspace: &str, mut bytes: Bytes) -> impl Stream<Item = Bytes> + use<> {
    let share = (bytes.len() as u64 > LARGE_BYTES).then(|| Share::take(workspace, bytes.len()));
    stream::iter(std::iter::from_fn(move || {
        let _counted = &share;
        (!bytes.is_empty()).then(|| bytes.split_to(bytes.len().min(PIECE_BYTES)))
    }))
}
