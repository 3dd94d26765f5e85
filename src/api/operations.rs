//! What operators and tools ask of the process itself.

use std::sync::LazyLock;

use actix_web::{HttpRequest, HttpResponse};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::answer::{Answer, Json};
use super::call::{bearer, mount_point};
use super::openapi::{self, Operation};
use super::route::{Needs, Reply, Route};
use crate::bus::Bus;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::operational("/healthz", Needs::Nothing, health).doc("See that the process answers"),
        Route::operational("/readyz", Needs::Nothing, readiness).doc("See that it can take events"),
        Route::operational("/metrics", Needs::MetricsKey, metrics).doc("Get the metrics"),
        Route::operational("/openapi.json", Needs::Nothing, document).doc("Get this document"),
    ]
}

#[derive(Serialize, ToSchema)]
struct Probe {
    status: &'static str,
}

const WELL: Json<Probe> = Json(Probe { status: "ok" });

struct OpenMetrics(String);

impl Answer for OpenMetrics {
    fn into_response(self) -> Reply<HttpResponse> {
        Ok(HttpResponse::Ok().content_type(OPEN_METRICS).body(self.0))
    }

    fn describe(operation: &mut Operation) {
        operation.answers(200, Some((OPEN_METRICS, json!({ "type": "string" }))));
    }
}

/// An OpenAPI 3.1 document.
#[derive(Serialize, ToSchema)]
struct OpenApi(Value);

async fn health(_: Bus, _: HttpRequest) -> Reply<Json<Probe>> {
    Ok(WELL)
}

async fn readiness(bus: Bus, _: HttpRequest) -> Reply<Json<Probe>> {
    bus.readiness()?;
    Ok(WELL)
}

async fn metrics(bus: Bus, request: HttpRequest) -> Reply<OpenMetrics> {
    bus.authorize_metrics(bearer(&request)?)?;
    Ok(OpenMetrics(bus.metrics().await?))
}

async fn document(_: Bus, request: HttpRequest) -> Reply<Json<OpenApi>> {
    static DOCUMENT: LazyLock<Value> = LazyLock::new(openapi::document);
    let mut document = DOCUMENT.clone();
    let prefix = mount_point(&request);
    if !prefix.is_empty() {
        document["servers"] = json!([{ "url": prefix }]);
    }
    Ok(Json(OpenApi(document)))
}
