//! `hookloft verify`: is a captured request a genuine webhook, and if not, why?

use std::path::PathBuf;

use clap::Args;
use httparse::{EMPTY_HEADER, Header, Status};
use serde_json::json;

use super::terminal::{say, say_json};
use super::{Outcome, input, values};
use crate::bus::limits::DATA_BYTES;
use crate::signing::{Format, VerifyError, verify};

const REQUEST_BYTES: usize = 4 * DATA_BYTES;
const HEADERS: usize = 256;

#[derive(Args)]
#[command(after_help = examples!(
    "verify request.txt --secret whsec_…",
    "verify --ignore-age < request.txt",
))]
pub(super) struct Verify {
    /// The raw request: its headers, an empty line and its body; - for standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// The signing secret, or the whpk_ public key
    #[arg(long, env = "HOOKLOFT_SECRET", hide_env_values = true)]
    secret: String,
    /// The format to expect [default: the one whose headers the request has]
    #[arg(long, value_parser = values::format())]
    format: Option<Format>,
    /// Accept a right signature whatever its timestamp
    #[arg(long)]
    ignore_age: bool,
    /// Print the verdict as JSON
    #[arg(long)]
    json: bool,
}

impl Verify {
    pub fn run(self) -> Outcome {
        let verdict = self.judge(&input::read(&self.file, REQUEST_BYTES)?);
        let printed = match &verdict {
            Ok(format) if self.json => {
                say_json(json!({ "valid": true, "format": format }).to_string())
            }
            Err(why) if self.json => say_json(json!({ "valid": false, "reason": why }).to_string()),
            Ok(format) => say(format_args!("The signature is valid, in the {format} format.")),
            Err(_) => Ok(()),
        };
        verdict?;
        Ok(printed?)
    }

    fn judge(&self, raw: &[u8]) -> Result<Format, String> {
        let capture = Capture::parse(raw)?;
        let is_signed_as = |it: &Format| capture.header(it.header_names().signature).is_some();
        let format =
            self.format.or(Format::ALL.into_iter().find(is_signed_as)).ok_or_else(|| {
                let names = Format::ALL.map(|format| format.header_names().signature);
                format!("the request has no signature: it needs one of {}", names.join(", "))
            })?;
        let check =
            |secret: &str, body: &[u8]| verify(format, secret, |it| capture.header(it), body);
        let (secret, body) = (self.secret.as_str(), capture.body()?);
        let error = match check(secret, &body) {
            Ok(()) => return Ok(format),
            Err(VerifyError::TooOld { .. } | VerifyError::TooNew { .. }) if self.ignore_age => {
                return Ok(format);
            }
            Err(error) => error,
        };
        let matches = |secret, body| {
            matches!(
                check(secret, body),
                Ok(()) | Err(VerifyError::TooOld { .. } | VerifyError::TooNew { .. })
            )
        };
        let whole = capture.rest.trim_ascii();
        let advice = match error {
            VerifyError::TooOld { .. } | VerifyError::TooNew { .. } => {
                "A receiver would refuse it now; for an old capture, add --ignore-age"
            }
            _ if matches(secret.trim(), &body) => {
                "It matches without the white space around the secret"
            }
            _ if matches(secret, body.trim_ascii()) => {
                "It matches without the white space around the body"
            }
            _ if matches(secret, whole) => {
                "It matches the whole body, so content-length is what is wrong"
            }
            VerifyError::Mismatch if whole.len() > body.len() => {
                "The body is longer than its content-length, so it was changed after it was sent, \
                 perhaps by formatting it: verify the bytes as they arrived"
            }
            VerifyError::Mismatch => {
                "Check that the secret is this subscription's, and that the body is the bytes as \
                 they arrived, not JSON that was parsed and written again"
            }
            _ => return Err(error.to_string()),
        };
        Err(format!("{error}. {advice}."))
    }
}

struct Capture<'a> {
    headers: Vec<Header<'a>>,
    /// All that follows the headers.
    rest: &'a [u8],
}

impl<'a> Capture<'a> {
    fn parse(raw: &'a [u8]) -> Result<Self, String> {
        // No signature covers the request line, so it may be of any version, or missing.
        let mut raw = raw.trim_ascii_start();
        if raw.starts_with(b"POST ") {
            raw = raw.splitn(2, |byte| *byte == b'\n').nth(1).unwrap_or_default();
        }
        let cause = match httparse::parse_headers(raw, &mut [EMPTY_HEADER; HEADERS]) {
            Ok(Status::Complete((length, headers))) => {
                return Ok(Self { headers: headers.to_vec(), rest: &raw[length..] });
            }
            Ok(Status::Partial) => "it has no empty line".into(),
            Err(cause) => cause.to_string(),
        };
        Err(format!(
            "this is not a raw POST ({cause}): expected headers, an empty line and the body"
        ))
    }

    fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.headers.iter().find(|it| it.name.eq_ignore_ascii_case(name)).map(|it| it.value)
    }

    /// The body as a receiver would have read it.
    fn body(&self) -> Result<Vec<u8>, String> {
        if self.header("transfer-encoding").is_some_and(|it| it.eq_ignore_ascii_case(b"chunked")) {
            // Many tools show the header with the chunks already joined.
            return Ok(join_chunks(self.rest).unwrap_or_else(|| self.rest.into()));
        }
        let Some(length) = self.header("content-length") else { return Ok(self.rest.into()) };
        let length = str::from_utf8(length).ok().and_then(|text| text.parse::<usize>().ok());
        let length = length.ok_or("content-length is not a number")?;
        self.rest.get(..length).map(Vec::from).ok_or_else(|| {
            let found = self.rest.len();
            format!("the body has {found} of the {length} bytes in content-length: it was cut short or changed")
        })
    }
}

fn join_chunks(mut rest: &[u8]) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    while let Status::Complete((start, size)) = httparse::parse_chunk_size(rest).ok()? {
        if size == 0 {
            return Some(body);
        }
        let (chunk, after) = rest[start..].split_at_checked(size.try_into().ok()?)?;
        body.extend_from_slice(chunk);
        rest = after.strip_prefix(b"\r\n")?;
    }
    None
}
