//! Keeps a subscription's secrets out of the stored part of a failed answer.

use percent_encoding::percent_decode_str;

use crate::transport::RESPONSE_BYTES;

const BLANK: &[u8] = b"[redacted]";
/// A shorter part of a URL or a header's value is more likely a common word than a token.
const MIN_TOKEN_BYTES: usize = 8;

/// The texts that an answer may echo and must not reveal.
pub(super) struct Redactor {
    secrets: Vec<String>,
}

impl Redactor {
    /// `target` is the URL's path and query.
    pub fn new<'a>(header_values: impl Iterator<Item = &'a str>, target: &'a str) -> Self {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let url_parts = [path, query].into_iter().filter(|part| *part != "/");
        let mut secrets = Vec::new();
        for whole in header_values.map(str::trim).chain(url_parts) {
            // Receivers often quote the token alone, without its `Bearer` or its name.
            let tokens = whole.split([' ', '/', '&', '=', ';', ',']);
            for text in tokens.filter(|token| token.len() >= MIN_TOKEN_BYTES).chain([whole]) {
                let json = text.replace('\\', r"\\").replace('"', r#"\""#);
                let decoded = percent_decode_str(text).decode_utf8_lossy().into_owned();
                secrets.extend([text.to_owned(), decoded, json.replace('/', r"\/"), json]);
            }
        }
        secrets.retain(|secret| !secret.is_empty());
        secrets.sort_unstable();
        secrets.dedup();
        Self { secrets }
    }

    /// How much of a body shows whether a secret begins inside the part that is kept.
    pub fn bytes_needed(&self) -> usize {
        RESPONSE_BYTES + self.secrets.iter().map(String::len).max().unwrap_or(0)
    }

    /// The start of `body` as text. Unless the body is `complete`, it may end in half a secret.
    pub fn excerpt(&self, body: &[u8], complete: bool) -> String {
        let mut kept = Vec::new();
        let mut hidden_until = 0;
        for (at, byte) in body.iter().enumerate().take(RESPONSE_BYTES) {
            let rest = &body[at..];
            let found = (self.secrets.iter().map(String::as_bytes))
                .filter(|secret| secret[0] == *byte)
                .filter(|secret| rest.starts_with(secret) || !complete && secret.starts_with(rest));
            match found.map(<[u8]>::len).max() {
                Some(length) => {
                    if at >= hidden_until {
                        kept.extend_from_slice(BLANK);
                    }
                    hidden_until = hidden_until.max(at + length);
                }
                None if at >= hidden_until => kept.push(*byte),
                None => {}
            }
        }
        let mut text = String::from_utf8_lossy(&kept).into_owned();
        text.truncate(text.floor_char_boundary(RESPONSE_BYTES));
        text
    }
}
