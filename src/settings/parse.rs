//! Turns a setting's text into its value.
//!
//! No cause quotes the text: it may be a secret, even in a setting that should hold none.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use ipnet::IpNet;
use jiff::{Span, SpanRelativeTo};
use url::Url;

use super::{AllowedNetwork, LogFormat, MasterKey};
use crate::signing::Secret;

/// A value, or what was expected in its place.
pub(super) type Parsed<T> = Result<T, String>;

const DAY: Duration = Duration::from_secs(86_400);

pub(super) fn optional<T>(parse: fn(&str) -> Parsed<T>) -> impl Fn(&str) -> Parsed<Option<T>> {
    move |text| (!text.is_empty()).then(|| parse(text)).transpose()
}

pub(super) fn list<T>(parse: fn(&str) -> Parsed<T>) -> impl Fn(&str) -> Parsed<Vec<T>> {
    move |text| {
        let items = text.split(',').map(str::trim).zip(1..).filter(|(item, _)| !item.is_empty());
        items.map(|(item, n)| parse(item).map_err(|cause| format!("item {n}: {cause}"))).collect()
    }
}

fn expected<T>(value: Option<T>, what: &str) -> Parsed<T> {
    value.ok_or_else(|| format!("expected {what}"))
}

fn within<T: FromStr + PartialOrd>(text: &str, range: RangeInclusive<T>) -> Option<T> {
    text.trim().parse().ok().filter(|value| range.contains(value))
}

pub(super) fn address(text: &str) -> Parsed<SocketAddr> {
    let first = text.trim().to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    expected(first, "an address and a port, such as 127.0.0.1:8470 or [::]:8470")
}

pub(super) fn path(text: &str) -> Parsed<PathBuf> {
    expected((!text.is_empty() && !text.contains('\0')).then(|| text.into()), "a path")
}

pub(super) fn api_key(text: &str) -> Parsed<Secret> {
    let key = text.trim();
    let fits = (16..=512).contains(&key.len()) && key.bytes().all(|byte| byte.is_ascii_graphic());
    let what = "16 to 512 ASCII characters with no space; `openssl rand -hex 32` makes a good key";
    expected(fits.then(|| key.into()), what)
}

pub(super) fn master_key(text: &str) -> Parsed<Secret> {
    text.parse::<MasterKey>().map(|key| key.to_base64()).map_err(String::from)
}

pub(super) fn port(text: &str) -> Parsed<u16> {
    expected(within(text, 1..=u16::MAX), "a port from 1 to 65535")
}

pub(super) fn network(text: &str) -> Parsed<AllowedNetwork> {
    let range = |text: &str| {
        let single = || text.parse::<IpAddr>().ok().map(IpNet::from);
        text.parse::<IpNet>().ok().or_else(single).map(|network| network.trunc())
    };
    if let Some(network) = range(text) {
        return Ok(AllowedNetwork { network, port: None });
    }
    let split = text.rsplit_once(':').and_then(|(network, port)| Some((range(network)?, port)));
    let (network, rest) = expected(split, "a network such as 10.0.0.0/8 or fd00::/8:8080")?;
    Ok(AllowedNetwork { network, port: Some(port(rest)?) })
}

pub(super) fn proxy(text: &str) -> Parsed<Secret> {
    let url = Url::parse(text).ok().filter(|url| url.scheme() == "http" && url.path() == "/");
    expected(url.map(|_| text.trim().into()), "a URL such as http://proxy.example.com:3128")
}

pub(super) fn database_url(text: &str) -> Parsed<Secret> {
    // The driver reads the rest, which may list several hosts as no other URL can.
    let url = text.trim();
    let fits = matches!(url.split_once("://"), Some(("postgres" | "postgresql", _)));
    expected(fits.then(|| url.into()), "a URL that begins with postgres://")
}

pub(super) fn brand(text: &str) -> Parsed<String> {
    let fits = text.len() <= 64
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    let what = "1 to 64 of A-Z a-z 0-9 - _ . that begin with a letter or digit, to name a header";
    expected(fits.then(|| text.into()), what)
}

pub(super) fn count(text: &str) -> Parsed<usize> {
    expected(within(text, 1..=1_000_000), "a whole number from 1 to 1000000")
}

pub(super) fn rate(text: &str) -> Parsed<f64> {
    expected(within(text, 0.001..=1e9), "events a second, from 0.001 to 1000000000")
}

fn duration(text: &str) -> Option<Duration> {
    let span: Span = text.trim().parse().ok()?;
    span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
}

pub(crate) fn lifetime(text: &str) -> Parsed<Duration> {
    let allowed = Duration::from_millis(1)..=36_500 * DAY;
    let span = duration(text).filter(|span| allowed.contains(span));
    expected(span, "a duration from 1ms to 36500d, such as 90s, 12h or 7d")
}

pub(super) fn grace(text: &str) -> Parsed<Duration> {
    expected(duration(text).filter(|span| *span <= DAY), "a duration from 0s to 1d, such as 15s")
}

pub(super) fn size(text: &str) -> Parsed<u64> {
    let size = within(text, ByteSize(0)..=ByteSize::pib(1024));
    expected(size.map(|size| size.0), "a size of at most 1024PiB, such as 256MiB or 10GB")
}

pub(super) fn nonzero_size(text: &str) -> Parsed<u64> {
    expected(Some(size(text)?).filter(|size| *size > 0), "a size above 0; omit it for no limit")
}

pub(super) fn log_format(text: &str) -> Parsed<LogFormat> {
    match text.trim() {
        "text" => Ok(LogFormat::Text),
        "json" => Ok(LogFormat::Json),
        _ => expected(None, "text or json"),
    }
}
