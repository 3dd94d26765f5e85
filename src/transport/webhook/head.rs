//! A tolerant reader of response heads.
//!
//! A receiver that meant 2xx has taken the event, and refusing its answer over a stray byte would
//! only send duplicates. So the status is read from anything that has a status line, while any
//! doubt about where the response ends keeps the connection from being used again.

use std::time::SystemTime;

/// The most that is read of a head, interim responses included.
const MAX_HEAD_BYTES: usize = 256 * 1024;
/// The most that is held of a line that spans reads. No header that matters here is longer.
const MAX_LINE_BYTES: usize = 1024;

/// How the end of a body is found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Framing {
    Length(u64),
    Chunked,
    UntilClose,
}

/// What matters in the head of a final response.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Head {
    pub status: u16,
    pub framing: Framing,
    /// Whether another request may follow on the connection.
    pub reusable: bool,
    pub retry_after_seconds: Option<u64>,
}

impl Head {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(super) enum HeadError {
    #[error("the answer is not HTTP/1")]
    NotHttp,
    #[error("no final status came in the first 256 KiB of the answer")]
    Endless,
}

/// Reads up to the end of the final head, in pieces of any size, and skips interim responses.
#[derive(Default)]
pub(super) struct HeadReader {
    bytes_read: usize,
    partial_line: Vec<u8>,
    /// `None` until a status line has been read.
    fields: Option<Fields>,
}

impl HeadReader {
    /// Whether no byte of a response has come.
    pub fn is_untouched(&self) -> bool {
        self.bytes_read == 0
    }

    /// Consumes `bytes` as far as the end of the final head.
    pub fn feed(&mut self, bytes: &mut &[u8]) -> Result<Option<Head>, HeadError> {
        while !bytes.is_empty() {
            let end = bytes.iter().position(|byte| *byte == b'\n');
            let (piece, rest) = bytes.split_at(end.map_or(bytes.len(), |end| end + 1));
            *bytes = rest;
            self.bytes_read += piece.len();
            if self.bytes_read > MAX_HEAD_BYTES {
                return self.cut_short().map(Some).ok_or(HeadError::Endless);
            }
            let piece = &piece[..piece.len().min(MAX_LINE_BYTES - self.partial_line.len())];
            let head = if end.is_none() {
                self.partial_line.extend_from_slice(piece);
                None
            } else if self.partial_line.is_empty() {
                self.take_line(piece)?
            } else {
                let line = [&std::mem::take(&mut self.partial_line), piece].concat();
                self.take_line(&line)?
            };
            if head.is_some() {
                return Ok(head);
            }
        }
        Ok(None)
    }

    /// The head as far as it came, if that includes a final status line.
    pub fn cut_short(&self) -> Option<Head> {
        let head = self.fields.as_ref().filter(|fields| fields.is_final())?.head();
        Some(Head { framing: Framing::Length(0), reusable: false, ..head })
    }

    fn take_line(&mut self, line: &[u8]) -> Result<Option<Head>, HeadError> {
        let is_blank = matches!(line, b"\n" | b"\r\n");
        match &mut self.fields {
            None if line.trim_ascii().is_empty() => {}
            None => self.fields = Some(Fields::from_status_line(line).ok_or(HeadError::NotHttp)?),
            Some(fields) if !is_blank => fields.note(line),
            Some(fields) if fields.is_final() => return Ok(Some(fields.head())),
            Some(_interim) => self.fields = None,
        }
        Ok(None)
    }
}

/// What has been learnt of one response.
#[derive(Default)]
struct Fields {
    status: u16,
    /// HTTP/1.0, where a connection is kept only on request.
    legacy: bool,
    keep_alive: bool,
    /// The receiver will close, or has left doubt about where the response ends.
    close: bool,
    length: Option<u64>,
    /// What `transfer-encoding` or a bad length says. It overrides `length`.
    framing: Option<Framing>,
    retry_after_seconds: Option<u64>,
}

impl Fields {
    fn from_status_line(line: &[u8]) -> Option<Self> {
        let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let (protocol, version) = words.next()?.split_at_checked(5)?;
        let code = words.next().filter(|code| code.len() == 3)?;
        let status = number(code).filter(|status| *status >= 100)? as u16;
        let fields = Self { status, legacy: version != b"1.1", ..Self::default() };
        protocol.eq_ignore_ascii_case(b"HTTP/").then_some(fields)
    }

    /// After a 101, which nobody asked for, no HTTP follows.
    fn is_final(&self) -> bool {
        self.status >= 200 || self.status == 101
    }

    fn note(&mut self, line: &[u8]) {
        let colon = line.iter().position(|byte| *byte == b':');
        // A folded line may continue a header that frames the body, and any other line with no
        // colon may be the body itself.
        let Some(colon) = colon.filter(|_| !line[0].is_ascii_whitespace()) else {
            self.close = true;
            return;
        };
        let (name, value) = (line[..colon].trim_ascii(), line[colon + 1..].trim_ascii());
        let items = value.split(|byte| *byte == b',').map(<[u8]>::trim_ascii);
        let is = |text: &[u8], word: &str| text.eq_ignore_ascii_case(word.as_bytes());
        if is(name, "content-length") {
            for length in items.map(number) {
                if length.is_none() || self.length.is_some_and(|known| Some(known) != length) {
                    self.framing.get_or_insert(Framing::UntilClose);
                    self.close = true;
                }
                self.length = length;
            }
        } else if is(name, "transfer-encoding") {
            let chunked = items.rev().take(1).any(|coding| is(coding, "chunked"));
            self.framing = Some(if chunked { Framing::Chunked } else { Framing::UntilClose });
        } else if is(name, "connection") {
            for option in items {
                self.close |= is(option, "close");
                self.keep_alive |= is(option, "keep-alive");
            }
        } else if is(name, "retry-after") {
            self.retry_after_seconds = number(value).or_else(|| seconds_until(value));
        }
    }

    fn head(&self) -> Head {
        let declared = self.framing.or(self.length.map(Framing::Length));
        let (framing, is_certain) = match (self.status, declared) {
            (101, _) => (Framing::UntilClose, false),
            // These have no body, but a receiver that declares one may well send it.
            (204 | 304, _) => {
                (Framing::Length(0), matches!(declared, None | Some(Framing::Length(0))))
            }
            (_, None | Some(Framing::UntilClose)) => (Framing::UntilClose, false),
            (_, Some(Framing::Chunked)) => {
                (Framing::Chunked, self.length.is_none() && !self.legacy)
            }
            (_, Some(length)) => (length, true),
        };
        Head {
            status: self.status,
            framing,
            reusable: is_certain && !self.close && (self.keep_alive || !self.legacy),
            retry_after_seconds: self.retry_after_seconds,
        }
    }
}

/// Decimal digits and nothing else. A number too large to hold is the largest there is.
fn number(digits: &[u8]) -> Option<u64> {
    let add = |sum: u64, digit: &u8| {
        digit.is_ascii_digit().then(|| sum.saturating_mul(10).saturating_add((digit - b'0').into()))
    };
    digits.iter().try_fold(0, add).filter(|_| !digits.is_empty())
}

/// Rounded up, so that the retry is not early.
fn seconds_until(date: &[u8]) -> Option<u64> {
    let date = httpdate::parse_http_date(str::from_utf8(date).ok()?).ok()?;
    Some(date.duration_since(SystemTime::now()).map_or(0, |wait| wait.as_secs() + 1))
}
