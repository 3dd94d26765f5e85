//! The part of a request that differs for each attempt: the body, and the headers that sign it.

use std::io::Write;
use std::ops::Range;
use std::time::SystemTime;

use awc::http::header::{HeaderMap, HeaderName, HeaderValue};
use bytes::Bytes;

use super::fault::Fault;
use super::headers::{Brand, EVENT_TYPE};
use crate::model::{DeliveryId, Event, SubscriptionId, Webhook, WebhookBody};
use crate::signing::{Format, Signer};

/// Room for the id, timestamp, type and a few signatures.
const HEADER_BYTES: usize = 384;

/// Turns events into one subscription's signed requests.
pub(super) struct Composer {
    subscription: SubscriptionId,
    format: Format,
    body: WebhookBody,
    signer: Signer,
    /// Of the id, the timestamp, the signatures and, in formats that have one, the type.
    names: [Option<HeaderName>; 4],
}

impl Composer {
    pub fn new(
        subscription: SubscriptionId,
        webhook: &Webhook,
        brand: &Brand,
    ) -> Result<Self, Fault> {
        let format = webhook.format;
        let keys = webhook.keys.iter().map(|key| (&key.secret, key.valid_until.map(Into::into)));
        let signer = Signer::new(format, webhook.algorithm, keys).map_err(unsigned)?;
        let signing = format.header_names();
        let name = |name| Some(HeaderName::from_static(name));
        let type_name = match format {
            Format::Envelope => name(EVENT_TYPE),
            Format::Svix => Some(brand.event_header.clone()),
            Format::Standard => None,
        };
        let names = [name(signing.id), name(signing.timestamp), name(signing.signature), type_name];
        Ok(Self { subscription, format, body: webhook.body, signer, names })
    }

    /// The headers and body for an attempt made now. They share one allocation.
    pub fn compose(&self, event: &Event) -> Result<(HeaderMap, Bytes), Fault> {
        let now = SystemTime::now();
        let mut text = Vec::with_capacity(event.weight() + HEADER_BYTES);
        let body = append(&mut text, |out| self.write_body(event, out))?;
        let id = append(&mut text, |out| match self.format {
            Format::Envelope => write!(out, "{}", event.id()),
            Format::Svix | Format::Standard => {
                write!(out, "{}", DeliveryId { event: event.id(), subscription: self.subscription })
            }
        })?;
        let timestamp = append(&mut text, |out| write!(out, "{}", Signer::timestamp(now)))?;
        let event_type = append(&mut text, |out| out.write_all(event.event_type().as_bytes()))?;

        let mut signatures = Vec::with_capacity(96);
        let [id_text, time_text, body_text] =
            [&id, &timestamp, &body].map(|range| &text[range.clone()]);
        (self.signer.write_signatures(id_text, time_text, body_text, now, &mut signatures))
            .map_err(unsigned)?;
        let signatures = append(&mut text, |out| out.write_all(&signatures))?;

        let text = Bytes::from(text);
        let mut headers = HeaderMap::with_capacity(self.names.len());
        for (name, range) in self.names.iter().zip([id, timestamp, signatures, event_type]) {
            if let Some(name) = name {
                let value = HeaderValue::from_maybe_shared(text.slice(range)).map_err(unsigned)?;
                headers.insert(name.clone(), value);
            }
        }
        Ok((headers, text.slice(body)))
    }

    fn write_body(&self, event: &Event, out: &mut Vec<u8>) -> std::io::Result<()> {
        let event_type = event.event_type();
        match self.format {
            _ if self.body == WebhookBody::Data => return out.write_all(event.raw_data()),
            Format::Envelope => {
                event.write_envelope(out);
                return Ok(());
            }
            Format::Svix => write!(out, r#"{{"type":"{event_type}","data":"#)?,
            Format::Standard => {
                write!(out, r#"{{"type":"{event_type}","timestamp":"{}","data":"#, event.time())?;
            }
        }
        out.write_all(event.raw_data())?;
        out.write_all(b"}")
    }
}

/// Where in `text` the bytes that `write` adds come to lie.
fn append(
    text: &mut Vec<u8>,
    write: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>,
) -> Result<Range<usize>, Fault> {
    let start = text.len();
    write(text).map_err(unsigned)?;
    Ok(start..text.len())
}

fn unsigned(cause: impl ToString) -> Fault {
    Fault::Unsigned(cause.to_string())
}
