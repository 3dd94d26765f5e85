//! Every error answer, in one shape.

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::http::header::{ALLOW, RETRY_AFTER, WWW_AUTHENTICATE};
use serde::Serialize;
use utoipa::ToSchema;

use crate::error::Error;

/// A message or a field may quote what the caller sent, which can be long.
const QUOTED_BYTES: usize = 512;

#[derive(Debug)]
pub(super) enum Fault {
    Bus(Error),
    /// An idempotency conflict, and the path of the key that caused it.
    Conflict {
        error: Error,
        field: String,
    },
    NoRoute,
    Method {
        allowed: String,
    },
    SlowBody,
}

#[derive(Serialize, ToSchema)]
pub(super) struct ErrorAnswer<'a> {
    error: ErrorDetail<'a>,
}

#[derive(Serialize, ToSchema)]
struct ErrorDetail<'a> {
    /// What kind of error it is, for programs.
    code: &'a str,
    /// What went wrong, for people.
    message: &'a str,
    /// The path of the value at fault, such as `delivery.url`.
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<&'a str>,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Bus(error)
    }
}

pub(crate) fn status_of(error: &Error) -> StatusCode {
    match error {
        Error::InvalidJson(_) => StatusCode::BAD_REQUEST,
        Error::Unauthorized => StatusCode::UNAUTHORIZED,
        Error::Forbidden(_) => StatusCode::FORBIDDEN,
        Error::NotFound(_) => StatusCode::NOT_FOUND,
        Error::AlreadyExists(_)
        | Error::LimitReached(_)
        | Error::IdempotencyConflict { .. }
        | Error::WrongDeliveryMode(_) => StatusCode::CONFLICT,
        Error::TooLarge { .. } => StatusCode::PAYLOAD_TOO_LARGE,
        Error::Invalid { .. } | Error::DestinationBlocked { .. } => {
            StatusCode::UNPROCESSABLE_ENTITY
        }
        Error::RateLimited { .. } => StatusCode::TOO_MANY_REQUESTS,
        Error::Overloaded | Error::StorageUnavailable(_) | Error::ShutDown | Error::Startup(_) => {
            StatusCode::SERVICE_UNAVAILABLE
        }
    }
}

fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(QUOTED_BYTES)]
}

impl Fault {
    pub fn into_response(self) -> HttpResponse {
        let of_bus = |error: &Error| (status_of(error), error.code(), error.to_string());
        let ((status, code, message), field) = match &self {
            Self::Bus(error) => (of_bus(error), error.field()),
            Self::Conflict { error, field } => (of_bus(error), Some(field.as_str())),
            Self::NoRoute => (of_bus(&Error::NotFound("route")), None),
            Self::Method { allowed } => {
                let message = format!("this path takes only {allowed}");
                ((StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message), None)
            }
            Self::SlowBody => {
                let message = "the body did not arrive in time".into();
                ((StatusCode::REQUEST_TIMEOUT, "request_timeout", message), None)
            }
        };
        let mut response = HttpResponse::build(status);
        match &self {
            Self::Bus(Error::Unauthorized) => response.insert_header((WWW_AUTHENTICATE, "Bearer")),
            Self::Bus(Error::RateLimited { retry_after, .. }) => {
                response.insert_header((RETRY_AFTER, retry_after.as_secs().saturating_add(1)))
            }
            Self::Method { allowed } => response.insert_header((ALLOW, allowed.as_str())),
            Self::SlowBody => response.force_close(),
            _ if status == StatusCode::SERVICE_UNAVAILABLE => {
                response.insert_header((RETRY_AFTER, 1))
            }
            _ => &mut response,
        };
        response.json(ErrorAnswer {
            error: ErrorDetail { code, message: clip(&message), field: field.map(clip) },
        })
    }
}

/// The answer of a server that has nothing at the path.
pub(crate) async fn no_such_route() -> HttpResponse {
    Fault::NoRoute.into_response()
}
