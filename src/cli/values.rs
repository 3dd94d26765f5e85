//! Parsers for the values of flags that several commands have.

use std::error::Error;
use std::fmt::Display;
use std::str::FromStr;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::model::{Permission, Timestamp, WebhookBody};
use crate::settings::parse_lifetime;
use crate::signing::Format;

/// Takes the API's words for these values, and lists them in the help and the completions.
pub(super) fn one_of<T>(values: &[T]) -> impl TypedValueParser<Value = T> + use<T>
where
    T: Display + FromStr<Err: Error + Send + Sync> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(values.iter().map(T::to_string)).try_map(|name| name.parse::<T>())
}

pub(super) fn format() -> impl TypedValueParser<Value = Format> {
    one_of(&Format::ALL)
}

pub(super) fn body() -> impl TypedValueParser<Value = WebhookBody> {
    one_of(&[WebhookBody::Wrapped, WebhookBody::Data])
}

pub(super) fn permission() -> impl TypedValueParser<Value = Permission> {
    one_of(&Permission::ALL)
}

/// A time, or how long ago it was.
pub(super) fn past_time(text: &str) -> Result<Timestamp, &'static str> {
    let ago = |_| parse_lifetime(text).map(|span| Timestamp::now() - span);
    text.parse().or_else(ago).map_err(|_| EXPECTED_TIME)
}

/// A time, or how far ahead it is.
pub(super) fn future_time(text: &str) -> Result<Timestamp, &'static str> {
    let ahead = |_| parse_lifetime(text).map(|span| Timestamp::now() + span);
    text.parse().or_else(ahead).map_err(|_| EXPECTED_TIME)
}

const EXPECTED_TIME: &str =
    "expected a time such as 2026-10-06T12:00:00Z, or a span such as 90s, 12h or 7d";
