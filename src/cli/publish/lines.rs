//! Reading JSON Lines. A line is checked only for being one JSON object; the server does the rest.

use std::io::{BufRead, Read};

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::api::syntax_fault;
use crate::bus::limits::DATA_BYTES;

/// The largest payload, with ample room for the fields around it.
pub(super) const LINE_BYTES: usize = 2 * DATA_BYTES;

/// One event's place in the file.
#[derive(Clone, Copy)]
pub(super) struct Line {
    pub number: u64,
    /// With an idempotency key, sending it again can do no harm.
    pub has_key: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("line {number}: {cause}")]
pub(super) struct BadLine {
    pub number: u64,
    pub cause: String,
}

/// Calls `take` with each event's JSON from line `first` on, until the end or a bad line.
pub(super) fn read(
    mut text: impl BufRead,
    first: u64,
    mut take: impl FnMut(Line, &[u8]),
) -> Result<(), BadLine> {
    let mut buffer = Vec::new();
    for number in 1.. {
        buffer.clear();
        let length = if number < first {
            text.skip_until(b'\n')
        } else {
            text.by_ref().take(LINE_BYTES as u64 + 1).read_until(b'\n', &mut buffer)
        };
        let bad = |cause| BadLine { number, cause };
        if length.map_err(|cause| bad(format!("cannot be read: {cause}")))? == 0 {
            break;
        }
        let json = buffer.trim_ascii();
        if !json.is_empty() || buffer.len() > LINE_BYTES {
            take(Line { number, has_key: check(&buffer).map_err(bad)? }, json);
        }
    }
    Ok(())
}

/// Whether the event on the line has an idempotency key, or why there is no event.
fn check(line: &[u8]) -> Result<bool, String> {
    #[derive(Deserialize)]
    struct Keys {
        idempotency_key: Option<IgnoredAny>,
    }
    let opening = line.trim_ascii_start().first();
    if opening == Some(&b'[') {
        return Err("this is a JSON array, not one event a line; `jq -c '.[]'` converts it".into());
    }
    if line.len() > LINE_BYTES {
        return Err(format!("it is over {LINE_BYTES} bytes; data must be at most {DATA_BYTES}"));
    }
    let text = str::from_utf8(line).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or("this is not UTF-8 text; save the file as UTF-8")?;
    if opening != Some(&b'{') {
        return Err(r#"expected an event such as {"type": "order.paid", "data": {}}"#.into());
    }
    let mut json = serde_json::Deserializer::from_str(text);
    let keys = Keys::deserialize(&mut json).map_err(|error| {
        if error.is_eof() {
            return "the event does not end on this line: it is cut short, \
                    or pretty-printed, which `jq -c .` converts"
                .into();
        }
        format!(
            "not JSON: {}",
            syntax_fault(text, &error).replace(" at line 1 column ", " at column ")
        )
    })?;
    json.end().map_err(|error| {
        let column = error.column();
        format!("more follows the event, at column {column}; end each event with LF or CRLF alone")
    })?;
    Ok(keys.idempotency_key.is_some())
}
