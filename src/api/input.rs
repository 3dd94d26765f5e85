//! What a route takes in its body, and how JSON that does not fit is explained.

use actix_web::HttpRequest;
use actix_web::dev::Payload;
use actix_web::http::Method;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_path_to_error::Segment;
use utoipa::ToSchema;

use super::body::{self, Held};
use super::openapi::Operation;
use super::route::Reply;
use crate::bus::limits::REQUEST_BYTES;
use crate::bus::shapes::Object;
use crate::error::{Error, Result};

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

pub(super) trait Input: Sized {
    async fn read(request: &HttpRequest, payload: &mut Payload, held: &mut Held) -> Reply<Self>;
    fn describe(operation: &mut Operation);
}

/// A JSON object that must be sent.
pub(super) struct Body<T>(pub T);

/// A JSON object with no required field, for which an empty body stands in.
pub(super) struct Optional<T>(pub T);

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NoFields {}

impl<T: DeserializeOwned + ToSchema> Input for Body<T> {
    async fn read(request: &HttpRequest, payload: &mut Payload, held: &mut Held) -> Reply<Self> {
        Ok(Self(parse(&body::read(request, payload, REQUEST_BYTES, held).await?)?))
    }

    fn describe(operation: &mut Operation) {
        operation.takes::<T>(true);
    }
}

impl<T: DeserializeOwned + ToSchema> Input for Optional<T> {
    async fn read(request: &HttpRequest, payload: &mut Payload, held: &mut Held) -> Reply<Self> {
        let bytes = body::read(request, payload, REQUEST_BYTES, held).await?;
        let is_empty = without_mark(&bytes).trim_ascii().is_empty();
        Ok(Self(parse(if is_empty { b"{}" } else { &bytes })?))
    }

    fn describe(operation: &mut Operation) {
        operation.takes::<T>(false);
    }
}

/// No input. A POST's fields are still refused, for its sender believes that they count.
impl Input for () {
    async fn read(request: &HttpRequest, payload: &mut Payload, held: &mut Held) -> Reply<Self> {
        if request.method() == Method::POST {
            Optional::<NoFields>::read(request, payload, held).await?;
        }
        Ok(())
    }

    fn describe(_: &mut Operation) {}
}

fn without_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes)
}

/// Reads a JSON object in one pass. Only a failure is read again, to say where it lies.
pub(super) fn parse<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    let text = str::from_utf8(without_mark(bytes))
        .map_err(|error| Error::InvalidJson(format!("the body is not UTF-8: {error}")))?;
    match serde_json::from_str(text) {
        Ok(Object(value)) => Ok(value),
        Err(error) => Err(explain::<T>(text, &error)),
    }
}

/// Why a text is not JSON. serde says only "expected value" of the commonest causes.
pub(crate) fn syntax_fault(text: &str, error: &serde_json::Error) -> String {
    let line = text.split('\n').nth(error.line().saturating_sub(1)).unwrap_or_default();
    let rest = line.get(error.column().saturating_sub(1)..).unwrap_or_default();
    let opens = |words: &[&str]| words.iter().any(|word| rest.starts_with(word));
    match text.trim_ascii() {
        "" => "it is empty".into(),
        _ if opens(&["NaN", "Infinity"]) => format!("{error}; JSON has no NaN or Infinity"),
        _ if opens(&["//", "/*", "#"]) => format!("{error}; JSON has no comments"),
        _ if opens(&["'", "“"]) => format!("{error}; JSON takes only straight double quotes"),
        _ => error.to_string(),
    }
}

fn explain<'a, T: Deserialize<'a>>(text: &'a str, error: &serde_json::Error) -> Error {
    if let Err(error) = serde_json::from_str::<IgnoredAny>(text) {
        return Error::InvalidJson(format!("the body is not JSON: {}", syntax_fault(text, &error)));
    }
    let tracked = serde_path_to_error::deserialize::<_, Object<T>>(
        &mut serde_json::Deserializer::from_str(text),
    );
    let mut field = String::new();
    for segment in tracked.as_ref().err().into_iter().flat_map(|error| error.path()) {
        match segment {
            Segment::Seq { index } => field += &format!("[{index}]"),
            Segment::Map { key } => field += &format!(".{key}"),
            Segment::Enum { .. } | Segment::Unknown => {}
        }
    }
    let message = error.to_string();
    let message = message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
    // serde blames the object for these, and names the field only in its message.
    for (opening, rule) in
        [("missing field `", "is required"), ("duplicate field `", "is given twice")]
    {
        if let Some(name) = message.strip_prefix(opening).and_then(|rest| rest.strip_suffix('`')) {
            return Error::invalid(&format!("{field}.{name}")[1..], rule);
        }
    }
    Error::invalid(field.strip_prefix('.').unwrap_or("body"), message)
}
