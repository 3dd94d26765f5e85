//! The headers that every request has, and the rules for a subscription's own.

use std::collections::BTreeMap;

use awc::http::header::{HeaderName, HeaderValue};

use crate::error::{Error, Result};
use crate::signing::{Format, Secret};

const MAX_HEADERS: usize = 32;
const MAX_NAME_BYTES: usize = 128;
/// For names and values together. Common servers refuse a request head much larger than this.
const MAX_TOTAL_BYTES: usize = 8192;

/// Holds the event's type in the `envelope` format.
pub(super) const EVENT_TYPE: &str = "x-event-type";

/// Headers that frame, describe or route the request.
const RESERVED: [&str; 14] = [
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "expect",
    "host",
    "http2-settings",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// The headers that the `brand` setting names.
pub(super) struct Brand {
    /// Holds the event's type in the `svix` format.
    pub event_header: HeaderName,
    pub user_agent: HeaderValue,
}

impl Brand {
    pub fn new(brand: &str) -> Result<Self> {
        let event_header = format!("{brand}-webhook-event").parse();
        let user_agent = format!("{brand}/{}", env!("CARGO_PKG_VERSION")).parse();
        match (event_header, user_agent) {
            (Ok(event_header), Ok(user_agent)) if !brand.is_empty() => {
                Ok(Self { event_header, user_agent })
            }
            _ => Err(Error::Startup("brand: must be fit for a header's name, such as acme".into())),
        }
    }

    fn reserves(&self, name: &HeaderName) -> bool {
        let signing = Format::ALL.map(Format::header_names);
        (signing.iter().flat_map(|names| [names.id, names.timestamp, names.signature]))
            .chain(RESERVED)
            .chain([EVENT_TYPE, self.event_header.as_str()])
            .any(|reserved| name == reserved)
    }
}

pub(super) fn check(headers: &BTreeMap<String, Secret>, brand: &Brand, field: &str) -> Result<()> {
    if headers.len() > MAX_HEADERS {
        return Err(Error::invalid(field, format!("at most {MAX_HEADERS} headers are allowed")));
    }
    let bytes: usize = headers.iter().map(|(name, value)| name.len() + value.expose().len()).sum();
    if bytes > MAX_TOTAL_BYTES {
        let rule = format!("names and values have at most {MAX_TOTAL_BYTES} bytes in all");
        return Err(Error::invalid(field, rule));
    }
    for (name, value) in headers {
        // A bad name is not quoted: it may be a whole header line, value and all.
        let Some(name) = name.parse::<HeaderName>().ok().filter(|_| name.len() <= MAX_NAME_BYTES)
        else {
            let rule = format!("a name is 1 to {MAX_NAME_BYTES} letters, digits or marks like - _");
            return Err(Error::invalid(field, rule));
        };
        if brand.reserves(&name) {
            let rule = format!("{name} is a framing, host or signature header, and cannot be set");
            return Err(Error::invalid(field, rule));
        }
        if !value.expose().bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ') {
            let rule = format!("the value of {name} must be visible ASCII characters and spaces");
            return Err(Error::invalid(field, rule));
        }
    }
    Ok(())
}
