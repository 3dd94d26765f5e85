//! The HTTP client behind the client commands.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use awc::error::{ConnectError, SendRequestError};
use awc::http::header::{CONTENT_TYPE, RETRY_AFTER};
use awc::http::{Method, StatusCode};
use awc::{ClientResponse, Connector};
use bytes::Bytes;
use futures_util::StreamExt;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use super::Outcome;
use super::target::{Target, given};
use crate::signing::Secret;
use crate::transport::webhook::tls_connector;

/// How long the server may stay silent. Its slowest answer is to a test of a slow webhook.
const SILENCE: Duration = Duration::from_secs(330);
const CONNECTING: Duration = Duration::from_secs(10);
/// Below what servers and balancers allow, so that no request meets a connection as it closes.
const KEEP_ALIVE: Duration = Duration::from_secs(4);
const ERROR_BYTES: usize = 64 * 1024;

/// One server, key and workspace. It needs an actix `System`.
#[derive(Clone)]
pub(super) struct Client {
    http: awc::Client,
    /// With no slash at the end.
    base: String,
    workspace: Option<String>,
}

/// Why a request failed.
#[derive(Debug, thiserror::Error)]
pub(super) enum RequestError {
    /// The request never left.
    #[error("cannot reach {server}: {cause}; check that `hookloft serve` is running there")]
    Unreachable { server: String, cause: String },
    /// The server may have carried the request out.
    #[error("no complete answer from {server}: {cause}")]
    Lost { server: String, cause: String },
    #[error("{}{}", .0.message, .0.advice())]
    Refused(Refusal),
    #[error("cannot write the answer: {0}")]
    Unwritten(std::io::Error),
}

/// An answer other than 2xx.
#[derive(Debug, Default, Deserialize)]
pub(super) struct Refusal {
    #[serde(skip)]
    pub status: StatusCode,
    #[serde(skip)]
    pub retry_after: Option<Duration>,
    /// Empty if the answer is not hookloft's.
    pub code: String,
    pub message: String,
    pub field: Option<String>,
}

impl Refusal {
    async fn read(mut response: ClientResponse) -> Self {
        #[derive(Deserialize)]
        struct Answer {
            error: Refusal,
        }
        let status = response.status();
        let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        let retry_after = seconds.and_then(|text| text.parse().ok()).map(Duration::from_secs);
        let body = tokio::time::timeout(CONNECTING, response.body().limit(ERROR_BYTES)).await;
        let answer = body.ok().and_then(|body| serde_json::from_slice::<Answer>(&body.ok()?).ok());
        let foreign = || Self { message: format!("the answer was {status}"), ..Self::default() };
        Self { status, retry_after, ..answer.map_or_else(foreign, |answer| answer.error) }
    }

    fn advice(&self) -> &'static str {
        match (self.code.as_str(), self.message.as_str()) {
            ("", _) | (_, "no such route") => "; check that --url is a hookloft server's",
            ("unauthorized", _) => "; check --key or HOOKLOFT_KEY",
            ("forbidden", _) => "; use another key, which `hookloft keys create` can make",
            ("not_found", "no such workspace") => "; check --workspace, and that the key is for it",
            ("not_found", _) => "; check the id, and --workspace",
            ("url_destination_blocked", _) => {
                "; to take webhooks on this machine, use `hookloft listen --forward URL`"
            }
            _ => "",
        }
    }
}

/// Text made fit for one segment of a path, or one value of a query.
pub(super) fn escaped(text: &str) -> impl std::fmt::Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');
    utf8_percent_encode(text, RESERVED)
}

impl Client {
    /// A client for the server and workspace that the flags name.
    pub async fn connect(target: &Target) -> Outcome<Self> {
        #[derive(Deserialize)]
        struct Identity {
            workspace: Option<String>,
        }
        let (url, key) = target.locate()?;
        let mut client = Self::new(&url, &key, given(&target.ca_file).map(Path::new))?;
        client.workspace = match given(&target.workspace) {
            Some(chosen) => Some(chosen.into()),
            None => client.get::<Identity>("/v1/me").await?.workspace,
        };
        Ok(client)
    }

    pub fn new(url: &Url, key: &Secret, ca_file: Option<&Path>) -> Outcome<Self> {
        let mut connector = Connector::new().timeout(CONNECTING).conn_keep_alive(KEEP_ALIVE);
        if url.scheme() == "https" {
            connector = connector.rustls_0_23(tls_connector(ca_file)?.config().clone());
        }
        let http = (awc::Client::builder().connector(connector))
            .disable_redirects()
            .timeout(SILENCE)
            .bearer_auth(key.expose())
            .add_default_header((CONTENT_TYPE, "application/json"))
            .finish();
        Ok(Self { http, base: url.as_str().trim_end_matches('/').into(), workspace: None })
    }

    /// The path of `rest`, such as `/events`, in the chosen workspace.
    pub fn in_workspace(&self, rest: &str) -> String {
        format!("/v1/workspaces/{}{rest}", escaped(self.workspace.as_deref().unwrap_or("default")))
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, RequestError> {
        self.read(&self.call(Method::GET, path, Bytes::new()).await?)
    }

    /// Parses an answer.
    pub fn read<'a, T: Deserialize<'a>>(&self, answer: &'a [u8]) -> Result<T, RequestError> {
        serde_json::from_slice(answer).map_err(|_| self.lost("it is not hookloft's; check --url"))
    }

    /// The body of a 2xx answer. `path` begins with a slash.
    pub async fn call(
        &self,
        method: Method,
        path: &str,
        body: Bytes,
    ) -> Result<Vec<u8>, RequestError> {
        let mut answer = Vec::new();
        self.download(method, path, body, &mut answer).await?;
        Ok(answer)
    }

    /// Writes the body of a 2xx answer to `out` as it arrives. A body that is cut short is an error.
    pub async fn download(
        &self,
        method: Method,
        path: &str,
        body: Bytes,
        out: &mut impl Write,
    ) -> Result<(), RequestError> {
        let request = self.http.request(method, format!("{}{path}", self.base)).no_decompress();
        let mut response = request.send_body(body).await.map_err(|error| match error {
            // awc's word for a connection that closed after the request had gone out.
            SendRequestError::Connect(ConnectError::Disconnected) => self.lost("it hung up"),
            SendRequestError::Connect(cause) => self.unreachable(cause),
            SendRequestError::Url(cause) => self.unreachable(cause),
            cause => self.lost(cause),
        })?;
        if !response.status().is_success() {
            return Err(RequestError::Refused(Refusal::read(response).await));
        }
        loop {
            let next = tokio::time::timeout(SILENCE, response.next()).await;
            let Some(chunk) = next.map_err(|cause| self.lost(cause))? else { return Ok(()) };
            let chunk = chunk.map_err(|cause| self.lost(cause))?;
            out.write_all(&chunk).map_err(RequestError::Unwritten)?;
        }
    }

    fn unreachable(&self, cause: impl ToString) -> RequestError {
        RequestError::Unreachable { server: self.base.clone(), cause: cause.to_string() }
    }

    fn lost(&self, cause: impl ToString) -> RequestError {
        RequestError::Lost { server: self.base.clone(), cause: cause.to_string() }
    }
}
