//! Taking a backup.

use actix_web::HttpResponse;
use actix_web::http::Method;
use actix_web::http::header::CACHE_CONTROL;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::answer::Answer;
use super::call::Call;
use super::openapi::Operation;
use super::route::{Needs, Reply, Route};

const BINARY: &str = "application/octet-stream";

pub(super) fn routes() -> Vec<Route> {
    vec![Route::new(Method::GET, "/v1/backup", Needs::Admin, take).doc("Download a backup")]
}

struct Backup(HttpResponse);

impl Answer for Backup {
    fn into_response(self) -> Reply<HttpResponse> {
        Ok(self.0)
    }

    fn describe(operation: &mut Operation) {
        let about = "A consistent copy of the store, for `hookloft restore`";
        operation.answers(200, Some((BINARY, json!({ "description": about }))));
    }
}

async fn take(call: Call, (): ()) -> Reply<Backup> {
    let mut bytes = call.workspace.caller().backup_bytes()?;
    // A refusal comes before the first block, while it can still have a status.
    let first = bytes.try_next().await?;
    let rest = bytes.inspect_err(|error| tracing::warn!(%error, "a backup was cut short"));
    let mut response = HttpResponse::Ok();
    response.content_type(BINARY).insert_header((CACHE_CONTROL, "no-store"));
    Ok(Backup(response.streaming(stream::iter(first.map(Ok)).chain(rest))))
}
