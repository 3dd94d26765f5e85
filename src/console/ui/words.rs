//! Numbers, times and failures in plain words.

use std::fmt::Display;

use maud::{Markup, html};

use super::parts::Tone;
use crate::bus::SubscriptionInfo;
use crate::model::{DeliveryState, Failure, Mode, Timestamp};

/// With a comma between thousands.
pub(in crate::console) fn number(value: u64) -> String {
    match value {
        ..1000 => value.to_string(),
        _ => format!("{},{:03}", number(value / 1000), value % 1000),
    }
}

pub(in crate::console) fn count(value: u64, one: &str, many: &str) -> String {
    format!("{} {}", number(value), if value == 1 { one } else { many })
}

/// A length of time in its largest fitting unit.
pub(in crate::console) fn span(ms: u64) -> String {
    match ms {
        ..1000 => format!("{ms} ms"),
        1000..10_000 => format!("{} s", (ms / 100) as f64 / 10.0),
        10_000..120_000 => format!("{} s", ms / 1000),
        120_000..7_200_000 => format!("{} min", ms / 60_000),
        7_200_000..172_800_000 => format!("{} h", ms / 3_600_000),
        _ => format!("{} days", number(ms / 86_400_000)),
    }
}

fn stamp(time: Timestamp) -> String {
    format!("{:.19} UTC", time.to_string().replace('T', " "))
}

/// Such as "3 min ago" or "in 10 s".
pub(in crate::console) fn when(time: Timestamp) -> Markup {
    let now = Timestamp::now();
    let apart = span(now.unix_ms().abs_diff(time.unix_ms()) / 1000 * 1000);
    html! {
        time datetime=(time) title=(stamp(time)) {
            @if now.unix_ms().abs_diff(time.unix_ms()) < 1000 { "just now" }
            @else if time < now { (apart) " ago" }
            @else { "in " (apart) }
        }
    }
}

/// When an attempt is due, which for one that is held back lies in the past.
pub(in crate::console) fn due(time: Timestamp) -> Markup {
    if time > Timestamp::now() + std::time::Duration::from_secs(1) {
        when(time)
    } else {
        html! { "due now" }
    }
}

pub(in crate::console) fn exactly(time: Timestamp) -> Markup {
    html! { time datetime=(time) title=(time) { (stamp(time)) } }
}

/// With a capital and a full stop.
pub(in crate::console) fn sentence(text: impl Display) -> String {
    let mut text = text.to_string();
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    text + "."
}

/// What a person would call a subscription: its description, or else where it leads.
pub(in crate::console) fn name(it: &SubscriptionInfo) -> String {
    const LONGEST: usize = 80;
    let first_line = it.description.as_deref().and_then(|text| text.trim().lines().next());
    let host = || {
        let url = url::Url::parse(it.delivery.url.as_ref()?.expose()).ok()?;
        Some(url[url::Position::BeforeHost..url::Position::AfterPort].to_owned())
    };
    let name = first_line.map(String::from).or_else(host).or_else(|| it.delivery.name.clone());
    match name {
        Some(name) if name.len() > LONGEST => {
            format!("{}…", &name[..name.floor_char_boundary(LONGEST)])
        }
        Some(name) => name,
        None => destination(it).into(),
    }
}

pub(in crate::console) fn destination(it: &SubscriptionInfo) -> &str {
    match (&it.delivery.url, it.delivery.mode) {
        (Some(url), _) => url.expose(),
        (None, Mode::Pull) => "Pull consumer",
        (None, Mode::Stream) => "Stream consumer",
        (None, _) => "In-process handler",
    }
}

/// Where a delivery stands. With no state, it was tried and is no longer queued.
pub(in crate::console) fn state(state: Option<DeliveryState>) -> (Tone, &'static str) {
    match state {
        Some(DeliveryState::Delivered) => (Tone::Good, "Delivered"),
        Some(DeliveryState::Pending) => (Tone::Warn, "Waiting"),
        Some(DeliveryState::Dead) => (Tone::Bad, "Dead"),
        None => (Tone::Plain, "Not delivered"),
    }
}

/// What went wrong.
pub(in crate::console) fn failure(failure: Failure) -> String {
    match failure {
        Failure::Status(code) => {
            let status = actix_web::http::StatusCode::from_u16(code).ok();
            let reason = status.and_then(|it| it.canonical_reason()).unwrap_or_default();
            return format!("The receiver answered {code} {reason}").trim_end().into();
        }
        Failure::Timeout => "The receiver did not answer in time",
        Failure::Network => "The receiver could not be reached",
        Failure::DestinationBlocked => "The address is not allowed",
        Failure::SecretMissing => "The signing secret could not be used",
        Failure::Nacked => "The consumer gave the event back",
        Failure::LeaseExpired => "The consumer did not acknowledge in time",
        Failure::Handler => "The handler failed",
        Failure::Expired => "It waited for too long",
    }
    .into()
}

/// What to try about it.
pub(in crate::console) fn remedy(failure: Failure) -> &'static str {
    match failure {
        Failure::Status(300..400) => "Redirects are not followed. Give the final URL.",
        Failure::Status(401 | 403) => {
            "Check the receiver's copy of the secret, and any header that it needs."
        }
        Failure::Status(404 | 405 | 410) => "Check the URL's path, and that it takes a POST.",
        Failure::Status(429) => "The receiver wants fewer requests. Set a rate limit.",
        Failure::Status(400..500) => "Check what it expects of the body and the signature.",
        Failure::Status(_) => "Look in the receiver's logs.",
        Failure::Timeout => {
            "Have the receiver answer first and work afterwards, or raise the timeout."
        }
        Failure::Network => "Check the host's name, its certificate, and that it is running.",
        Failure::DestinationBlocked => {
            "The host resolves to a private address. Use a public one, or ask the operator to allow it."
        }
        Failure::SecretMissing => "Rotate the secret, and give the receiver the new one.",
        Failure::Nacked | Failure::Handler => "Look in the consumer's logs.",
        Failure::LeaseExpired => "Acknowledge sooner, or ask for a longer lease.",
        Failure::Expired => {
            "A pause, an open circuit or an absent consumer held it. Clear that first."
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_spans_read_as_people_write_them() {
        assert_eq!([0, 999, 1000, 12_003_040].map(number), ["0", "999", "1,000", "12,003,040"]);
        let spans = [999, 1000, 1550, 119_999, 600_000, 86_400_000, 604_800_000].map(span);
        assert_eq!(spans, ["999 ms", "1 s", "1.5 s", "119 s", "10 min", "24 h", "7 days"]);
        assert_eq!(sentence("é is kept"), "é is kept.");
    }
}
