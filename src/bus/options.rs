//! What a caller may say about a subscription, to create it or to change it.
//!
//! As in a JSON merge patch, `None` leaves a field alone and `Some(None)` takes it away.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;

use super::shapes::{given, given_object, object};
use crate::model::{Mode, WebhookBody};
use crate::policy::{CircuitPolicy, RateLimit, RetryPolicy};
use crate::signing::{Algorithm, Format, Secret};

/// A new subscription, or the changes to one. What is not set keeps its default or present value.
#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct SubscriptionOptions {
    /// Each is `*`, an exact type or `prefix.*`.
    #[serde(default, deserialize_with = "given")]
    #[cfg_attr(feature = "server", schema(value_type = Vec<crate::model::Pattern>, min_items = 1, max_items = 20))]
    pub(super) types: Option<Vec<String>>,
    #[serde(default, deserialize_with = "object")]
    pub(super) delivery: DeliveryOptions,
    #[serde(default, deserialize_with = "given_object")]
    pub(super) retry: Option<Option<RetryOptions>>,
    #[serde(default, deserialize_with = "given_object")]
    pub(super) rate_limit: Option<Option<RateOptions>>,
    #[serde(default, deserialize_with = "given")]
    pub(super) max_in_flight: Option<Option<u32>>,
    /// `null` turns the circuit off.
    #[serde(default, deserialize_with = "given_object")]
    pub(super) circuit: Option<Option<CircuitOptions>>,
    #[serde(default, deserialize_with = "given")]
    pub(super) ordered: Option<Option<bool>>,
    /// A CEL expression over `type`, `source` and `data`.
    #[serde(default, deserialize_with = "given")]
    pub(super) filter: Option<Option<String>>,
    #[serde(default, deserialize_with = "given")]
    pub(super) description: Option<Option<String>>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct DeliveryOptions {
    #[serde(default, deserialize_with = "given")]
    #[cfg_attr(feature = "server", schema(value_type = Mode))]
    pub mode: Option<Mode>,
    #[serde(default, deserialize_with = "given")]
    #[cfg_attr(feature = "server", schema(value_type = String))]
    pub url: Option<Secret>,
    #[serde(default, deserialize_with = "given")]
    pub format: Option<Option<Format>>,
    #[serde(default, deserialize_with = "given")]
    pub body: Option<Option<WebhookBody>>,
    pub secret: Option<Secret>,
    #[serde(default, deserialize_with = "given")]
    pub signature: Option<Option<Algorithm>>,
    #[serde(default, deserialize_with = "given")]
    #[cfg_attr(feature = "server", schema(value_type = Option<BTreeMap<String, Option<String>>>))]
    pub headers: Option<Option<BTreeMap<String, Option<Secret>>>>,
    /// The present headers go before `headers` is applied, which no merge patch can say.
    #[serde(skip)]
    pub replaces_headers: bool,
    #[serde(default, deserialize_with = "given")]
    pub timeout_ms: Option<Option<u64>>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct RetryOptions {
    #[serde(default, deserialize_with = "given")]
    pub initial_ms: Option<Option<u64>>,
    #[serde(default, deserialize_with = "given")]
    pub max_ms: Option<Option<u64>>,
    #[serde(default, deserialize_with = "given")]
    pub max_retries: Option<Option<u32>>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct RateOptions {
    #[serde(default, deserialize_with = "given")]
    #[cfg_attr(feature = "server", schema(value_type = f64))]
    pub per_second: Option<f64>,
    #[serde(default, deserialize_with = "given")]
    pub burst: Option<Option<u32>>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct CircuitOptions {
    #[serde(default, deserialize_with = "given")]
    pub failures: Option<Option<u32>>,
    #[serde(default, deserialize_with = "given")]
    pub cooldown_ms: Option<Option<u64>>,
    #[serde(default, deserialize_with = "given")]
    pub max_cooldown_ms: Option<Option<u64>>,
}

fn set<T>(value: T) -> Option<Option<T>> {
    Some(Some(value))
}

pub(super) fn millis(span: Duration) -> u64 {
    span.as_millis().try_into().unwrap_or(u64::MAX)
}

impl SubscriptionOptions {
    /// No changes yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// A subscription that POSTs signed requests to `url`.
    pub fn webhook(patterns: impl IntoIterator<Item: AsRef<str>>, url: impl Into<String>) -> Self {
        Self::of(Mode::Webhook).types(patterns).url(url)
    }

    /// A subscription whose consumers [pull](super::Workspace::pull).
    pub fn pull(patterns: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self::of(Mode::Pull).types(patterns)
    }

    /// A subscription whose consumers [stream](super::Workspace::stream).
    pub fn stream(patterns: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self::of(Mode::Stream).types(patterns)
    }

    /// A subscription for [`on_with`](super::Workspace::on_with).
    pub fn handler(patterns: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self::of(Mode::Handler).types(patterns)
    }

    fn of(mode: Mode) -> Self {
        Self { delivery: DeliveryOptions { mode: Some(mode), ..Default::default() }, ..Self::new() }
    }

    /// The patterns that pick its events. A change affects only later events.
    pub fn types(self, patterns: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self { types: Some(patterns.into_iter().map(|it| it.as_ref().into()).collect()), ..self }
    }

    /// A webhook's URL. Moving to another origin needs its headers again, or [`Self::no_headers`].
    pub fn url(mut self, url: impl Into<String>) -> Self {
        self.delivery.url = Some(url.into().into());
        self
    }

    /// The shape of a webhook's body and headers.
    pub fn format(mut self, format: Format) -> Self {
        self.delivery.format = set(format);
        self
    }

    /// Whether a webhook's body wraps the event's data, or is that data alone.
    pub fn body(mut self, body: WebhookBody) -> Self {
        self.delivery.body = set(body);
        self
    }

    /// Signs a webhook with this secret alone, in place of a generated one.
    pub fn secret(mut self, secret: impl Into<Secret>) -> Self {
        self.delivery.secret = Some(secret.into());
        self
    }

    /// How a webhook is signed.
    pub fn signature(mut self, algorithm: Algorithm) -> Self {
        self.delivery.signature = set(algorithm);
        self
    }

    /// Adds or replaces one of a webhook's extra headers.
    pub fn header(self, name: impl Into<String>, value: impl Into<Secret>) -> Self {
        self.change_header(name.into(), Some(value.into()))
    }

    /// Removes one of a webhook's extra headers.
    pub fn without_header(self, name: impl Into<String>) -> Self {
        self.change_header(name.into(), None)
    }

    fn change_header(mut self, name: String, value: Option<Secret>) -> Self {
        self.delivery.headers.get_or_insert_default().get_or_insert_default().insert(name, value);
        self
    }

    /// Removes all of a webhook's extra headers, but for those that are added after this call.
    pub fn no_headers(mut self) -> Self {
        self.delivery.headers = Some(None);
        self.delivery.replaces_headers = true;
        self
    }

    /// The deadline of a webhook's or a handler's attempt.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.delivery.timeout_ms = set(millis(timeout));
        self
    }

    /// The retry schedule.
    pub fn retry(self, policy: RetryPolicy) -> Self {
        let retry = RetryOptions {
            initial_ms: set(policy.initial_ms),
            max_ms: set(policy.max_ms),
            max_retries: set(policy.max_retries),
        };
        Self { retry: set(retry), ..self }
    }

    /// How fast attempts may start; `None` for no limit.
    pub fn rate_limit(self, limit: impl Into<Option<RateLimit>>) -> Self {
        let options =
            |it: RateLimit| RateOptions { per_second: Some(it.per_second), burst: Some(it.burst) };
        Self { rate_limit: Some(limit.into().map(options)), ..self }
    }

    /// The most attempts under way at once.
    pub fn max_in_flight(self, attempts: u32) -> Self {
        Self { max_in_flight: set(attempts), ..self }
    }

    /// When the circuit opens; `None` for never.
    pub fn circuit(self, policy: impl Into<Option<CircuitPolicy>>) -> Self {
        let options = |it: CircuitPolicy| CircuitOptions {
            failures: set(it.failures),
            cooldown_ms: set(it.cooldown_ms),
            max_cooldown_ms: set(it.max_cooldown_ms),
        };
        Self { circuit: Some(policy.into().map(options)), ..self }
    }

    /// Whether the events with one ordering key go one at a time. It cannot change later.
    pub fn ordered(self, ordered: bool) -> Self {
        Self { ordered: set(ordered), ..self }
    }

    /// A CEL expression over `type`, `source` and `data` that events must pass; `None` for all.
    pub fn filter<'a>(self, expression: impl Into<Option<&'a str>>) -> Self {
        Self { filter: Some(expression.into().map(Into::into)), ..self }
    }

    /// Free text; `None` removes it.
    pub fn description<'a>(self, text: impl Into<Option<&'a str>>) -> Self {
        Self { description: Some(text.into().map(Into::into)), ..self }
    }
}
