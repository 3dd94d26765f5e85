//! What a route answers with when it succeeds.

use std::marker::PhantomData;

use actix_web::HttpResponse;
use actix_web::body::BoxBody;
use actix_web::http::StatusCode;
use actix_web::http::header::{CONTENT_TYPE, HeaderValue};
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use super::openapi::{JSON, Operation};
use super::route::Reply;
use crate::error::Error;
use crate::model::Page;

pub(super) trait Answer {
    fn into_response(self) -> Reply<HttpResponse>;
    fn describe(operation: &mut Operation);
}

pub(super) struct Json<T, const STATUS: u16 = 200>(pub T);

/// `{"data": […]}`, with no more to follow.
#[derive(Serialize)]
pub(super) struct Items<T, const STATUS: u16 = 200> {
    pub data: Vec<T>,
}

/// JSON that is written already, and has the shape and status of `A`.
pub(super) struct Written<A>(HttpResponse, PhantomData<A>);

impl<A> Written<A> {
    pub fn new(json: Vec<u8>) -> Self {
        Self(respond(200, json), PhantomData)
    }
}

fn respond(status: u16, json: Vec<u8>) -> HttpResponse {
    let status = StatusCode::from_u16(status).unwrap_or_default();
    let mut response = HttpResponse::with_body(status, BoxBody::new(json));
    response.headers_mut().insert(CONTENT_TYPE, const { HeaderValue::from_static(JSON) });
    response
}

fn serialize(status: u16, value: &impl Serialize) -> Reply<HttpResponse> {
    // Only a stored payload that is no longer JSON can fail here.
    let json =
        serde_json::to_vec(value).map_err(|_| Error::storage("a stored event is damaged"))?;
    Ok(respond(status, json))
}

/// Writes `{"data":[…]` and leaves the object open.
pub(super) fn open_list<T>(
    items: &[T],
    capacity: usize,
    write: impl Fn(&T, &mut Vec<u8>),
) -> Vec<u8> {
    let mut json = Vec::with_capacity(capacity + 128);
    json.extend_from_slice(br#"{"data":["#);
    for (index, item) in items.iter().enumerate() {
        if index > 0 {
            json.push(b',');
        }
        write(item, &mut json);
    }
    json.push(b']');
    json
}

impl<T: Serialize + ToSchema, const STATUS: u16> Answer for Json<T, STATUS> {
    fn into_response(self) -> Reply<HttpResponse> {
        serialize(STATUS, &self.0)
    }

    fn describe(operation: &mut Operation) {
        let schema = operation.schemas.refer::<T>();
        operation.answers(STATUS, Some((JSON, schema)));
    }
}

impl<T: Serialize + ToSchema, const STATUS: u16> Answer for Items<T, STATUS> {
    fn into_response(self) -> Reply<HttpResponse> {
        serialize(STATUS, &self)
    }

    fn describe(operation: &mut Operation) {
        let data = json!({ "type": "array", "items": operation.schemas.refer::<T>() });
        let schema =
            json!({ "type": "object", "required": ["data"], "properties": { "data": data } });
        operation.answers(STATUS, Some((JSON, schema)));
    }
}

impl<T: Serialize + ToSchema> Answer for Page<T> {
    fn into_response(self) -> Reply<HttpResponse> {
        serialize(200, &self)
    }

    fn describe(operation: &mut Operation) {
        let properties = json!({
            "data": { "type": "array", "items": operation.schemas.refer::<T>() },
            "next_cursor": { "type": ["string", "null"] },
        });
        let schema = json!({ "type": "object", "required": ["data", "next_cursor"], "properties": properties });
        operation.answers(200, Some((JSON, schema)));
    }
}

impl<A: Answer> Answer for Written<A> {
    fn into_response(self) -> Reply<HttpResponse> {
        Ok(self.0)
    }

    fn describe(operation: &mut Operation) {
        A::describe(operation);
    }
}

impl Answer for () {
    fn into_response(self) -> Reply<HttpResponse> {
        Ok(HttpResponse::NoContent().finish())
    }

    fn describe(operation: &mut Operation) {
        operation.answers(204, None);
    }
}
