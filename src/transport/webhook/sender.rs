//! One subscription's HTTP client.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix_tls::connect::{ConnectError, ConnectInfo, Connection};
use awc::http::header::{CONTENT_TYPE, HOST, HeaderMap, RETRY_AFTER, USER_AGENT};
use awc::http::uri::PathAndQuery;
use awc::http::{StatusCode, Uri};
use awc::{Client, ClientRequest, ClientResponse, Connector, FrozenClientRequest};
use futures_util::StreamExt;
use futures_util::future::{Either, select};
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep, sleep_until};

use super::destination::Destination;
use super::dial::Dialer;
use super::fault::Fault;
use super::network::Network;
use super::redact::Redactor;
use super::request::Composer;
use super::sockets::Pool;
use super::wire::INTERNAL;
use crate::model::{Event, Failure, SubscriptionId, Webhook};
use crate::signing::Secret;
use crate::transport::{Refusal, Verdict};

/// Shorter than the 5 s after which common servers close an idle connection.
const KEEP_ALIVE: Duration = Duration::from_secs(4);
/// Puts awc's own limit on connecting beyond any attempt's deadline.
const NEVER: Duration = Duration::from_secs(365 * 86_400);
/// The most that is read of an unwanted body in order to keep its connection.
const DRAIN_BYTES: usize = 64 * 1024;
/// How long the body of a 2xx is awaited. Only the connection is at stake.
const CONFIRMED_BODY_WAIT: Duration = Duration::from_millis(100);
/// How long the body of a failed answer is awaited, for the attempt's record.
const FAILED_BODY_WAIT: Duration = Duration::from_millis(500);

/// Sends one subscription's webhooks, on a thread that has a `LocalSet`.
///
/// Its connections close once it and the attempts that it started are dropped.
pub(crate) struct Sender(Result<Rc<Endpoint>, Fault>);

impl Sender {
    /// If the webhook cannot be used, every attempt fails and says why.
    pub fn new(network: &Arc<Network>, subscription: SubscriptionId, webhook: &Webhook) -> Self {
        Self(Endpoint::new(network, subscription, webhook).map(Rc::new))
    }

    /// How many connections it has lately used at once.
    pub fn width(&self) -> usize {
        self.0.as_ref().map_or(0, |endpoint| endpoint.pool.width())
    }

    /// Makes one attempt. It never waits for another, and its deadline runs from the first poll.
    pub fn send(&self, event: &Event) -> impl Future<Output = Verdict> + 'static + use<> {
        let (endpoint, event) = (self.0.clone(), event.clone());
        async move {
            let endpoint = match &endpoint {
                Ok(endpoint) => endpoint,
                Err(fault) => return fault.clone().into(),
            };
            let now = Instant::now();
            let _busy = endpoint.pool.attempt(now);
            let mut deadline = pin!(sleep_until(now + endpoint.timeout));
            let mut response = match select(pin!(endpoint.ask(&event)), deadline.as_mut()).await {
                Either::Left((Ok(response), _)) => response,
                Either::Left((Err(fault), _)) => return fault.into(),
                Either::Right(_) => return Verdict::failed(Failure::Timeout, None),
            };
            endpoint.judge(&mut response, deadline).await
        }
    }
}

struct Endpoint {
    composer: Composer,
    pool: Rc<Pool>,
    pooled: FrozenClientRequest,
    /// The same request, on a connection that is opened for it alone.
    fresh: FrozenClientRequest,
    timeout: Duration,
    target: PathAndQuery,
    custom_headers: BTreeMap<String, Secret>,
    /// Made at the first failure.
    redactor: OnceCell<Redactor>,
}

impl Endpoint {
    fn new(network: &Arc<Network>, id: SubscriptionId, webhook: &Webhook) -> Result<Self, Fault> {
        let composer = Composer::new(id, webhook, &network.brand)?;
        let destination = Destination::parse(webhook.url.expose())
            .map_err(|error| Fault::Blocked(error.to_string()))?;
        let (authority, target) = (destination.authority.clone(), destination.target.clone());
        let pool = Pool::new(network.sockets.clone());
        let client = client(Dialer::new(network.clone(), destination, pool.clone()));

        // The dialer knows the destination and does TLS. To awc, a URL's host only names a pool.
        let request = |pool: &str| {
            let mut request = client.post(format!("http://{pool}{target}")).no_decompress();
            // awc's own map has room for 28, which is 5 KiB.
            *request.headers_mut() = HeaderMap::new();
            let request = (request.insert_header((HOST, authority.as_str())))
                .insert_header((USER_AGENT, network.brand.user_agent.clone()))
                .insert_header((CONTENT_TYPE, "application/json"));
            webhook.headers.iter().fold(request, |request, (name, value)| {
                request.insert_header((name.as_str(), value.expose()))
            })
        };
        let freeze = |request: ClientRequest| {
            request.freeze().map_err(|error| Fault::Network(format!("http: {error}")))
        };
        Ok(Self {
            composer,
            pool,
            pooled: freeze(request("pooled"))?,
            fresh: freeze(request("fresh").force_close())?,
            timeout: Duration::from_millis(webhook.timeout_ms),
            target,
            custom_headers: webhook.headers.clone(),
            redactor: OnceCell::new(),
        })
    }

    /// Sends the request, and once more if its connection turns out to have been closed.
    async fn ask(&self, event: &Event) -> Result<ClientResponse, Fault> {
        let mut request = &self.pooled;
        loop {
            let sending = {
                let (headers, body) = self.composer.compose(event)?;
                request.extra_headers(headers).send_body(body)
            };
            // When Tokio's budget is spent every socket looks silent, and the pool would hand out
            // a connection that holds a stray answer.
            match unconstrained(sending).await.map_err(Fault::from) {
                // A new connection is never stale, so this happens at most once.
                Err(Fault::Stale) => request = &self.fresh,
                outcome => return outcome,
            }
        }
    }

    async fn judge(&self, response: &mut ClientResponse, deadline: Pin<&mut Sleep>) -> Verdict {
        let status = response.status();
        if status.is_success() {
            read_body(response, 0, CONFIRMED_BODY_WAIT, deadline).await;
            return Verdict::Confirmed { status: Some(status.as_u16()) };
        }
        let redactor = self.redactor.get_or_init(|| {
            Redactor::new(self.custom_headers.values().map(Secret::expose), self.target.as_str())
        });
        let (body, complete) =
            read_body(response, redactor.bytes_needed(), FAILED_BODY_WAIT, deadline).await;
        let headers = response.headers();
        let retry_after = (headers.get(RETRY_AFTER))
            .filter(|_| {
                matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE)
            })
            .and_then(|seconds| seconds.to_str().ok()?.parse().ok());
        Verdict::Failed(Refusal {
            failure: Failure::Status(status.as_u16()),
            response: Some(redactor.excerpt(&body, complete)),
            retry_after: retry_after.map(|seconds| Duration::from_secs(seconds).min(NEVER)),
            internal: headers.contains_key(INTERNAL),
        })
    }
}

fn client(dialer: Dialer) -> Client {
    let dialer = Rc::new(dialer);
    let dial = actix_service::fn_service(move |info: ConnectInfo<Uri>| {
        let dialer = dialer.clone();
        // Boxed, or the future of every request would have room for a dial.
        Box::pin(async move {
            let wire = dialer.dial().await.map_err(|fault| ConnectError::Io(fault.into()))?;
            Ok(Connection::new(info.request().clone(), wire))
        })
    });
    let connector =
        Connector::new().connector(dial).limit(0).timeout(NEVER).conn_keep_alive(KEEP_ALIVE);
    (Client::builder().connector(connector))
        .disable_redirects()
        .disable_timeout()
        .no_default_headers()
        .finish()
}

/// The first `keep` bytes of the body, and whether it was read to its end, which frees the
/// connection for another request. Gives up after `patience`, or at the deadline.
async fn read_body(
    response: &mut ClientResponse,
    keep: usize,
    patience: Duration,
    mut deadline: Pin<&mut Sleep>,
) -> (Vec<u8>, bool) {
    let (mut kept, mut length) = (Vec::new(), 0);
    let mut give_up_at = None;
    while length <= DRAIN_BYTES {
        // The timer is touched only if there is something to wait for.
        let out_of_time = poll_fn(|cx| {
            if give_up_at.is_none() {
                let at = *give_up_at.insert(deadline.deadline().min(Instant::now() + patience));
                deadline.as_mut().reset(at);
            }
            deadline.as_mut().poll(cx)
        });
        match select(response.next(), out_of_time).await {
            Either::Left((Some(Ok(chunk)), _)) => {
                kept.extend_from_slice(&chunk[..chunk.len().min(keep - kept.len())]);
                length += chunk.len();
            }
            Either::Left((None, _)) => return (kept, true),
            Either::Left((Some(Err(_)), _)) | Either::Right(_) => break,
        }
    }
    (kept, false)
}
