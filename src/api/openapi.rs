//! The OpenAPI document, made from the routes and the types that they take and give.

use std::collections::BTreeMap;

use actix_web::http::{Method, StatusCode};
use serde_json::{Value, json};
use utoipa::ToSchema;
use utoipa::openapi::{RefOr, Schema};

use super::ROUTES;
use super::fault::ErrorAnswer;
use super::route::{Needs, Route};

pub(super) const JSON: &str = "application/json";

/// The named schemas that the document has referred to so far.
#[derive(Default)]
pub(super) struct Schemas(BTreeMap<String, RefOr<Schema>>);

impl Schemas {
    pub fn inline<T: ToSchema>(&mut self) -> Value {
        let mut parts = Vec::new();
        T::schemas(&mut parts);
        self.0.extend(parts);
        json!(T::schema())
    }

    pub fn refer<T: ToSchema>(&mut self) -> Value {
        self.inline::<T>();
        self.0.insert(T::name().into(), T::schema());
        json!({ "$ref": format!("#/components/schemas/{}", T::name()) })
    }
}

/// One route's entry, while it is being written.
pub(super) struct Operation {
    pub schemas: Schemas,
    entry: Value,
    parameters: Vec<Value>,
}

impl Operation {
    pub fn takes<T: ToSchema>(&mut self, required: bool) {
        let content = json!({ JSON: { "schema": self.schemas.refer::<T>() } });
        self.entry["requestBody"] = json!({ "required": required, "content": content });
    }

    pub fn parameter(&mut self, place: &str, name: &str, about: &str, schema: Value) {
        let required = place == "path";
        self.parameters.push(json!({ "in": place, "name": name, "description": about, "required": required, "schema": schema }));
    }

    /// `content` is a media type and its schema.
    pub fn answers(&mut self, status: u16, content: Option<(&str, Value)>) {
        let reason = StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason());
        let response = &mut self.entry["responses"][status.to_string()];
        response["description"] = json!(reason);
        if let Some((media_type, schema)) = content {
            response["content"] = json!({ media_type: { "schema": schema } });
        }
    }
}

fn describe(route: &Route, schemas: Schemas) -> Operation {
    let mut names = route.handler.rsplit("::");
    let (action, resource) = (names.next().unwrap_or_default(), names.next().unwrap_or_default());
    let entry = json!({ "operationId": format!("{resource}_{action}"), "tags": [resource], "summary": route.summary });
    let mut operation = Operation { schemas, entry, parameters: Vec::new() };
    for name in route.placeholders() {
        let schema = json!({ "type": "string", "pattern": "^[A-Za-z0-9_-]+$" });
        operation.parameter("path", name, "An id", schema);
    }
    for param in &route.query {
        let schema = (param.schema)(&mut operation.schemas);
        operation.parameter("query", param.name, param.about, schema);
    }
    (route.describe)(&mut operation);
    for &status in error_statuses(route) {
        let schema = operation.schemas.refer::<ErrorAnswer>();
        operation.answers(status, Some((JSON, schema)));
    }
    operation.entry["parameters"] = json!(operation.parameters);
    operation.entry["description"] = json!(format!("Needs {}.", requirement(route.needs)));
    if matches!(route.needs, Needs::Nothing) {
        operation.entry["security"] = json!([]);
    }
    operation
}

fn error_statuses(route: &Route) -> &'static [u16] {
    match route.needs {
        Needs::Nothing => &[503],
        Needs::MetricsKey => &[401, 403, 503],
        _ if route.method == Method::GET => &[401, 403, 404, 409, 422, 503],
        _ if route.method == Method::DELETE => &[401, 403, 404, 422, 503],
        _ => &[400, 401, 403, 404, 408, 409, 413, 422, 429, 503],
    }
}

fn requirement(needs: Needs) -> String {
    match needs {
        Needs::Nothing => "no key".into(),
        Needs::MetricsKey => "the admin key or the metrics key".into(),
        Needs::Admin => "the admin key".into(),
        Needs::All([]) => "any key".into(),
        Needs::All(all) => {
            all.iter().map(|one| format!("`{one}`")).collect::<Vec<_>>().join(" and ")
        }
    }
}

/// The document, without `servers`, which depends on where the API is mounted.
pub(super) fn document() -> Value {
    let (mut paths, mut schemas) = (json!({}), Schemas::default());
    for route in ROUTES.iter() {
        let operation = describe(route, schemas);
        paths[&route.path][route.method.as_str().to_lowercase()] = operation.entry;
        schemas = operation.schemas;
    }
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "hookloft",
            "version": env!("CARGO_PKG_VERSION"),
            "description": env!("CARGO_PKG_DESCRIPTION"),
        },
        "paths": paths,
        "security": [{ "key": [] }],
        "components": {
            "schemas": schemas.0,
            "securitySchemes": { "key": { "type": "http", "scheme": "bearer" } },
        },
    })
}
