//! Reading request bodies within a size, a deadline, and one budget for the process.

use std::future::poll_fn;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Poll;
use std::time::Duration;

use actix_web::HttpRequest;
use actix_web::dev::Payload;
use actix_web::http::header::CONTENT_LENGTH;
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::time::{Instant, timeout_at};

use super::fault::Fault;
use super::route::Reply;
use crate::bus::limits::{
    BODY_PAUSE_SECONDS, BODY_SECONDS, HELD_BODY_BYTES, UNFINISHED_BODY_BYTES,
};
use crate::error::{Error, Result};

static HELD_BY_ALL: AtomicUsize = AtomicUsize::new(0);

/// One request's share of the budget, which it keeps until it has been answered.
#[derive(Default)]
pub(super) struct Held(usize);

impl Held {
    fn grow(&mut self, bytes: usize, ceiling: usize) -> Result<()> {
        self.0 += bytes;
        let total = HELD_BY_ALL.fetch_add(bytes, Ordering::Relaxed) + bytes;
        if total <= ceiling { Ok(()) } else { Err(Error::Overloaded) }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        HELD_BY_ALL.fetch_sub(self.0, Ordering::Relaxed);
    }
}

/// Reads a body of at most `limit` bytes, as it was sent: nothing is decompressed.
pub(super) async fn read(
    request: &HttpRequest,
    payload: &mut Payload,
    limit: usize,
    held: &mut Held,
) -> Reply<Bytes> {
    let too_large = || Error::too_large("body", limit);
    let length = request.headers().get(CONTENT_LENGTH);
    let length = length.and_then(|value| value.to_str().ok()?.parse::<usize>().ok());
    if length.is_some_and(|length| length > limit) {
        return Err(too_large().into());
    }
    let (mut body, mut deadline) = (Vec::new(), None);
    while let Some(chunk) = next_chunk(payload, &mut deadline).await? {
        let size = body.len() + chunk.len();
        if size > limit {
            return Err(too_large().into());
        }
        // Slow senders can fill only part of the budget, so a body that arrives whole finds room.
        let is_last = length == Some(size);
        held.grow(chunk.len(), if is_last { HELD_BODY_BYTES } else { UNFINISHED_BODY_BYTES })?;
        if is_last && body.is_empty() {
            // Read to the end, or the connection could not be used again.
            next_chunk(payload, &mut deadline).await?;
            return Ok(chunk);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body.into())
}

/// Sets a timer only if the chunk has not arrived yet.
async fn next_chunk(payload: &mut Payload, deadline: &mut Option<Instant>) -> Reply<Option<Bytes>> {
    // actix polls a handler once before it passes on the body that came with the head.
    let mut has_yielded = deadline.is_some();
    let arrived = poll_fn(|context| match payload.poll_next_unpin(context) {
        Poll::Ready(chunk) => Poll::Ready(Some(chunk)),
        Poll::Pending if has_yielded => Poll::Ready(None),
        Poll::Pending => {
            has_yielded = true;
            context.waker().wake_by_ref();
            Poll::Pending
        }
    });
    let chunk = match arrived.await {
        Some(chunk) => chunk,
        None => {
            let now = Instant::now();
            let deadline = *deadline.get_or_insert(now + Duration::from_secs(BODY_SECONDS));
            let until = deadline.min(now + Duration::from_secs(BODY_PAUSE_SECONDS));
            timeout_at(until, payload.next()).await.map_err(|_| Fault::SlowBody)?
        }
    };
    Ok(chunk
        .transpose()
        .map_err(|_| Error::InvalidJson("the body was cut short or badly framed".into()))?)
}
