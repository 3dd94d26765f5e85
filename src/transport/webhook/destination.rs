//! A webhook's URL, parsed.

use awc::http::uri::PathAndQuery;
use url::{Host, Position, Url};

const MAX_URL_BYTES: usize = 2048;

/// Why a text is not a URL that could be dialled under any settings. It never quotes the text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(super) enum UrlError {
    #[error("a URL has at most {MAX_URL_BYTES} bytes")]
    TooLong,
    #[error("a URL has no spaces, backslashes or control characters; percent-encode them")]
    Character,
    #[error("expected a URL such as https://example.com/hooks: {0}")]
    Syntax(#[from] url::ParseError),
    #[error("a URL must begin with https://, or with http:// inside allow_networks")]
    Scheme,
    #[error("a URL must have no user name or password; send credentials in a header")]
    Credentials,
    #[error("a URL must have no fragment")]
    Fragment,
    #[error("the URL's path or query has a character that must be percent-encoded")]
    Target,
}

/// Where requests go. It has no `Debug`, because `target` may hold a token.
pub(super) struct Destination {
    pub tls: bool,
    pub host: Host,
    pub port: u16,
    /// The value of the `host` header.
    pub authority: String,
    pub target: PathAndQuery,
}

impl Destination {
    pub fn parse(text: &str) -> Result<Self, UrlError> {
        if text.len() > MAX_URL_BYTES {
            return Err(UrlError::TooLong);
        }
        // The parser would drop or rewrite these, and dial something other than what a reader sees.
        if text.contains(|c: char| c.is_control() || c == ' ' || c == '\\') {
            return Err(UrlError::Character);
        }
        let url = Url::parse(text)?;
        let ("http" | "https", Some(host), Some(port)) =
            (url.scheme(), url.host(), url.port_or_known_default())
        else {
            return Err(UrlError::Scheme);
        };
        if !url.username().is_empty() || url.password().is_some() {
            return Err(UrlError::Credentials);
        }
        if url.fragment().is_some() {
            return Err(UrlError::Fragment);
        }
        Ok(Self {
            tls: url.scheme() == "https",
            host: host.to_owned(),
            port,
            authority: url[Position::BeforeHost..Position::AfterPort].to_owned(),
            target: url[Position::BeforePath..].parse().map_err(|_| UrlError::Target)?,
        })
    }
}

/// Whether two URLs have the same scheme, host and port. One that does not parse equals none.
pub(crate) fn same_origin(a: &str, b: &str) -> bool {
    matches!((Url::parse(a), Url::parse(b)), (Ok(a), Ok(b)) if a.origin() == b.origin())
}
