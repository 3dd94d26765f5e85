//! Pulls, streams, and the answers to what they lease.

use std::convert::Infallible;
use std::io::Write;
use std::time::{Duration, Instant};

use actix_web::HttpResponse;
use actix_web::http::Method;
use actix_web::http::header::{CACHE_CONTROL, ContentEncoding};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::answer::{Answer, Items, Json, Written, open_list};
use super::call::{Call, Param};
use super::input::{Body, Optional};
use super::openapi::Operation;
use super::peer::{departure, late_departure};
use super::route::{Needs, Reply, Route};
use super::unread;
use crate::bus::{EventStream, PullOptions};
use crate::model::{Permission, Receipt};
use crate::transport::lease::Leased;

const LEASE: Param = Param::of::<u64>("lease_ms", "How long there is to answer for each event");
const EVENT_STREAM: &str = "text/event-stream";
const KEEP_ALIVE: Bytes = Bytes::from_static(b": keep-alive\n\n");
const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(2);

pub(super) fn routes() -> Vec<Route> {
    let needs = Needs::All(&[Permission::EventsConsume]);
    let path = |action| format!("~/subscriptions/{{subscription_id}}/{action}");
    vec![
        Route::new(Method::POST, &path("pull"), needs, pull).doc("Lease events"),
        Route::new(Method::POST, &path("ack"), needs, ack).doc("Confirm leased events"),
        Route::new(Method::POST, &path("nack"), needs, nack).doc("Give back leased events"),
        Route::new(Method::GET, &path("stream"), needs, stream)
            .query(&[LEASE])
            .doc("Lease events as Server-Sent Events"),
    ]
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Receipts {
    receipts: Vec<String>,
}

impl Receipts {
    /// A text that is no receipt names no lease, just as a stale one does.
    fn parsed(&self) -> Vec<Receipt> {
        self.receipts.iter().map(|text| text.parse().unwrap_or(Receipt(0))).collect()
    }
}

#[derive(Serialize, ToSchema)]
struct Acked {
    /// How many of the receipts named an open lease.
    acked: usize,
}

#[derive(Serialize, ToSchema)]
struct Nacked {
    /// How many of the receipts named an open lease.
    nacked: usize,
}

fn write_item(item: &Leased, out: &mut Vec<u8>) {
    // Writing to a Vec cannot fail.
    let _ = write!(out, r#"{{"receipt":"{}","attempt":{},"event":"#, item.receipt, item.attempt);
    item.event.write_envelope(out);
    out.push(b'}');
}

fn weight(items: &[Leased]) -> usize {
    items.iter().map(|item| item.event.weight()).sum()
}

async fn pull(
    call: Call,
    Optional(options): Optional<PullOptions>,
) -> Reply<Written<Items<Leased>>> {
    unread::check_room(call.workspace.id())?;
    let items = tokio::select! {
        biased;
        items = call.workspace.pull(call.subscription()?, options) => items?,
        () = late_departure(call.request.clone()), if options.wait_ms > 0 => Vec::new(),
    };
    let mut json = open_list(&items, weight(&items), write_item);
    json.push(b'}');
    Ok(Written::new(json))
}

async fn ack(call: Call, Body(body): Body<Receipts>) -> Reply<Json<Acked>> {
    Ok(Json(Acked { acked: call.workspace.ack(call.subscription()?, body.parsed()).await? }))
}

async fn nack(call: Call, Body(body): Body<Receipts>) -> Reply<Json<Nacked>> {
    Ok(Json(Nacked { nacked: call.workspace.nack(call.subscription()?, body.parsed()).await? }))
}

struct ServerSentEvents(HttpResponse);

impl Answer for ServerSentEvents {
    fn into_response(self) -> Reply<HttpResponse> {
        Ok(self.0)
    }

    fn describe(operation: &mut Operation) {
        let about = "Each event's data is one item, as a pull gives it";
        operation.answers(200, Some((EVENT_STREAM, json!({ "description": about }))));
    }
}

async fn stream(call: Call, (): ()) -> Reply<ServerSentEvents> {
    let lease = call.param(LEASE)?.map(Duration::from_millis);
    let open = || call.workspace.stream(call.subscription()?, lease);
    let source = call.workspace.caller().bus().on_a_miss_refresh(open).await?;
    unread::check_room(call.workspace.id())?;
    // actix asks for a chunk only when the last has gone out, so a stalled reader leases nothing.
    let chunks = stream::unfold((source, call.workspace), |(mut source, workspace)| async {
        unread::check_room(workspace.id()).ok()?;
        let chunk = next_chunk(&mut source).await?;
        Some((unread::pieces(workspace.id(), chunk), (source, workspace)))
    });
    let chunks = stream::iter([KEEP_ALIVE]).chain(chunks.flatten());
    let chunks = chunks.take_until(departure(call.request)).map(Ok::<_, Infallible>);
    let mut response = HttpResponse::Ok();
    response.content_type(EVENT_STREAM).insert_header((CACHE_CONTROL, "no-store"));
    // These keep proxies and compressing middleware from holding events back.
    response.insert_header(("x-accel-buffering", "no")).insert_header(ContentEncoding::Identity);
    Ok(ServerSentEvents(response.force_close().streaming(chunks)))
}

async fn next_chunk(source: &mut EventStream) -> Option<Bytes> {
    let began = Instant::now();
    while began.elapsed() < KEEP_ALIVE_EVERY {
        let items = source.next_batch().await.ok()?;
        let (mut chunk, mut json) = (Vec::with_capacity(weight(&items)), Vec::new());
        for item in &items {
            json.clear();
            write_item(item, &mut json);
            write_event(&json, &mut chunk);
        }
        if !chunk.is_empty() {
            return Some(chunk.into());
        }
    }
    Some(KEEP_ALIVE)
}

/// A field cannot hold a line break, so each CR, LF or CRLF starts another `data:` line.
pub(super) fn write_event(mut json: &[u8], out: &mut Vec<u8>) {
    while !json.is_empty() {
        let end = json.iter().position(|byte| matches!(byte, b'\r' | b'\n')).unwrap_or(json.len());
        let (line, rest) = json.split_at(end);
        out.extend_from_slice(b"data: ");
        out.extend_from_slice(line);
        out.push(b'\n');
        json = rest.strip_prefix(b"\r\n").or(rest.get(1..)).unwrap_or_default();
    }
    out.push(b'\n');
}
