//! Turns options into a valid subscription. Creating one is changing a blank one.

use std::collections::{BTreeMap, BTreeSet};

use super::SubscriptionOptions;
use super::limits::{self, counted, within};
use super::options::{CircuitOptions, DeliveryOptions, RateOptions, RetryOptions};
use super::secrets::signing_keys;
use crate::error::{Error, Result};
use crate::filter::Filter;
use crate::model::{Mode, Pattern, Subscription, SubscriptionId, Target, Timestamp, Webhook};
use crate::policy::{CircuitPolicy, RateLimit, RetryPolicy};
use crate::signing::Secret;
use crate::transport::webhook::{Network, same_origin};

const DEFAULT_TIMEOUT_MS: u64 = 10_000;
const DEFAULT_MAX_IN_FLIGHT: u32 = 64;

/// The value after a merge patch, in which `null` brings back the default.
fn patched<T>(change: Option<Option<T>>, current: T, default: T) -> T {
    change.map_or(current, |value| value.unwrap_or(default))
}

pub(super) fn required(field: &str) -> Error {
    Error::invalid(field, "is required")
}

/// A new subscription; for a handler of this name, if one is given.
pub(super) fn create(
    options: SubscriptionOptions,
    handler: Option<&str>,
    network: &Network,
) -> Result<Subscription> {
    options.types.as_ref().ok_or_else(|| required("types"))?;
    let target = match (handler, options.delivery.mode) {
        (Some(name), _) => Target::Handler { name: name.into(), timeout_ms: DEFAULT_TIMEOUT_MS },
        (None, None) => return Err(required("delivery.mode")),
        (None, Some(Mode::Pull)) => Target::Pull,
        (None, Some(Mode::Stream)) => Target::Stream,
        (None, Some(Mode::Webhook)) => Target::Webhook(Webhook {
            url: options.delivery.url.clone().ok_or_else(|| required("delivery.url"))?,
            format: Default::default(),
            body: Default::default(),
            algorithm: Default::default(),
            keys: Vec::new(),
            headers: BTreeMap::new(),
            timeout_ms: DEFAULT_TIMEOUT_MS,
        }),
        (None, Some(Mode::Handler)) => {
            return Err(Error::invalid(
                "delivery.mode",
                "a handler is registered with the library's `on`",
            ));
        }
    };
    let blank = Subscription {
        id: SubscriptionId::generate(),
        types: Vec::new(),
        retry: RetryPolicy::default(),
        rate_limit: None,
        max_in_flight: DEFAULT_MAX_IN_FLIGHT,
        circuit: target.mode().is_pushed().then(CircuitPolicy::default),
        target,
        ordered: options.ordered.flatten().unwrap_or(false),
        filter: None,
        description: None,
        created_at: Timestamp::now(),
        paused: false,
        deleted_at: None,
        circuit_resets: 0,
        circuit_open: false,
    };
    change(blank, options, network)
}

/// The subscription after the changes. A new URL must have passed the destination guard.
pub(super) fn change(
    mut it: Subscription,
    options: SubscriptionOptions,
    network: &Network,
) -> Result<Subscription> {
    if let Some(types) = options.types {
        it.types = patterns(&types)?;
    }
    if options.delivery.mode.is_some_and(|mode| mode != it.mode()) {
        return Err(Error::invalid(
            "delivery.mode",
            format!("is {}, and cannot change", it.mode()),
        ));
    }
    if patched(options.ordered, it.ordered, false) != it.ordered {
        return Err(Error::invalid("ordered", "cannot change"));
    }
    change_target(&mut it, options.delivery, network)?;
    if let Some(change) = options.retry {
        it.retry = change.map_or(Ok(RetryPolicy::default()), |change| retry(it.retry, change))?;
    }
    if let Some(change) = options.rate_limit {
        it.rate_limit = change.map(|change| rate_limit(it.rate_limit, change)).transpose()?;
    }
    if let Some(change) = options.circuit {
        if change.is_some() && !it.mode().is_pushed() {
            return Err(Error::invalid("circuit", "pull and stream subscriptions have none"));
        }
        it.circuit =
            change.map(|change| circuit(it.circuit.unwrap_or_default(), change)).transpose()?;
    }
    let max_in_flight = patched(options.max_in_flight, it.max_in_flight, DEFAULT_MAX_IN_FLIGHT);
    it.max_in_flight = within("max_in_flight", max_in_flight, limits::MAX_IN_FLIGHT)?;
    if let Some(filter) = options.filter {
        filter.as_deref().map(Filter::compile).transpose()?;
        it.filter = filter;
    }
    if let Some(text) = options.description {
        counted(
            "description",
            text.as_ref().map_or(0, String::len),
            limits::DESCRIPTION_BYTES,
            "bytes",
        )?;
        it.description = text;
    }
    Ok(it)
}

fn patterns(texts: &[String]) -> Result<Vec<Pattern>> {
    counted("types", texts.len(), limits::PATTERNS, "patterns")?;
    let parse = |(index, text): (usize, &String)| {
        text.parse().map_err(|error| Error::invalid(format!("types[{index}]"), error))
    };
    texts.iter().enumerate().map(parse).collect()
}

fn change_target(it: &mut Subscription, options: DeliveryOptions, network: &Network) -> Result<()> {
    let mode = it.mode();
    let timeout = |current, range| {
        within(
            "delivery.timeout_ms",
            patched(options.timeout_ms, current, DEFAULT_TIMEOUT_MS),
            range,
        )
    };
    match &mut it.target {
        Target::Webhook(webhook) => {
            webhook.timeout_ms = timeout(webhook.timeout_ms, limits::WEBHOOK_TIMEOUT_MS)?;
            if options.url.as_ref().is_some_and(|url| *url != webhook.url) {
                it.circuit_resets = it.circuit_resets.wrapping_add(1);
            }
            change_webhook(webhook, options)?;
            return network.check_headers(&webhook.headers, "delivery.headers");
        }
        Target::Handler { timeout_ms, .. } => {
            *timeout_ms = timeout(*timeout_ms, limits::HANDLER_TIMEOUT_MS)?
        }
        Target::Pull | Target::Stream => {}
    }
    let misplaced = [
        ("url", options.url.is_some()),
        ("format", options.format.flatten().is_some()),
        ("body", options.body.flatten().is_some()),
        ("secret", options.secret.is_some()),
        ("signature", options.signature.flatten().is_some()),
        ("headers", options.headers.flatten().is_some()),
        ("timeout_ms", mode != Mode::Handler && options.timeout_ms.flatten().is_some()),
    ];
    match misplaced.iter().find(|(_, given)| *given) {
        Some((name, _)) => Err(Error::invalid(
            format!("delivery.{name}"),
            format!("does not apply to the mode {mode}"),
        )),
        None => Ok(()),
    }
}

fn change_webhook(webhook: &mut Webhook, options: DeliveryOptions) -> Result<()> {
    if let Some(url) = options.url {
        // Header values are credentials for one receiver, and must not follow the URL to another.
        if !webhook.headers.is_empty() && !same_origin(webhook.url.expose(), url.expose()) {
            if options.headers.is_none() {
                return Err(Error::invalid(
                    "delivery.headers",
                    "must be given again, or null, when the url moves to another origin",
                ));
            }
            webhook.headers.clear();
        }
        webhook.url = url;
    }
    if options.replaces_headers || options.headers == Some(None) {
        webhook.headers.clear();
    }
    change_headers(&mut webhook.headers, options.headers.flatten().unwrap_or_default())?;
    webhook.body = patched(options.body, webhook.body, Default::default());
    let format = patched(options.format, webhook.format, Default::default());
    let algorithm = patched(options.signature, webhook.algorithm, Default::default());
    webhook.keys = signing_keys(webhook, format, algorithm, options.secret)?;
    (webhook.format, webhook.algorithm) = (format, algorithm);
    Ok(())
}

fn change_headers(
    headers: &mut BTreeMap<String, Secret>,
    changes: BTreeMap<String, Option<Secret>>,
) -> Result<()> {
    let mut seen = BTreeSet::new();
    for (name, value) in changes {
        let name = name.to_ascii_lowercase();
        if !seen.insert(name.clone()) {
            return Err(Error::invalid("delivery.headers", "names one header twice"));
        }
        match value {
            Some(value) => headers.insert(name, value),
            None => headers.remove(&name),
        };
    }
    Ok(())
}

/// Refuses a first wait above the longest only if both were given; otherwise the longest caps it.
fn check_order(
    field: &str,
    first: Option<Option<u64>>,
    longest: Option<Option<u64>>,
) -> Result<()> {
    match first.flatten().zip(longest.flatten()) {
        Some((first, longest)) if first > longest => {
            Err(Error::invalid(field, "must not be less than the first wait"))
        }
        _ => Ok(()),
    }
}

fn retry(current: RetryPolicy, change: RetryOptions) -> Result<RetryPolicy> {
    let default = RetryPolicy::default();
    let initial_ms = patched(change.initial_ms, current.initial_ms, default.initial_ms);
    let max_ms = patched(change.max_ms, current.max_ms, default.max_ms);
    let max_retries = patched(change.max_retries, current.max_retries, default.max_retries);
    let policy = RetryPolicy {
        initial_ms: within("retry.initial_ms", initial_ms, limits::RETRY_WAIT_MS)?,
        max_ms: within("retry.max_ms", max_ms, limits::RETRY_WAIT_MS)?,
        max_retries: within("retry.max_retries", max_retries, limits::RETRIES)?,
    };
    check_order("retry.max_ms", change.initial_ms, change.max_ms).map(|()| policy)
}

fn circuit(current: CircuitPolicy, change: CircuitOptions) -> Result<CircuitPolicy> {
    let default = CircuitPolicy::default();
    let failures = patched(change.failures, current.failures, default.failures);
    let first = patched(change.cooldown_ms, current.cooldown_ms, default.cooldown_ms);
    let longest = patched(change.max_cooldown_ms, current.max_cooldown_ms, default.max_cooldown_ms);
    let policy = CircuitPolicy {
        failures: within("circuit.failures", failures, limits::CIRCUIT_FAILURES)?,
        cooldown_ms: within("circuit.cooldown_ms", first, limits::COOLDOWN_MS)?,
        max_cooldown_ms: within("circuit.max_cooldown_ms", longest, limits::COOLDOWN_MS)?,
    };
    check_order("circuit.max_cooldown_ms", change.cooldown_ms, change.max_cooldown_ms)
        .map(|()| policy)
}

fn rate_limit(current: Option<RateLimit>, change: RateOptions) -> Result<RateLimit> {
    const RATE: &str = "rate_limit.per_second";
    let per_second = change.per_second.or(current.map(|it| it.per_second));
    let burst = change.burst.unwrap_or(current.and_then(|it| it.burst));
    Ok(RateLimit {
        per_second: within(
            RATE,
            per_second.ok_or_else(|| required(RATE))?,
            limits::RATE_PER_SECOND,
        )?,
        burst: burst.map(|burst| within("rate_limit.burst", burst, limits::BURST)).transpose()?,
    })
}
