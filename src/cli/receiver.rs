//! A webhook receiver on loopback, whose requests are answered by the command that opened it.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use actix_web::http::StatusCode;
use actix_web::http::header::HeaderMap;
use actix_web::{App, HttpRequest, HttpResponse, HttpServer, rt, web};
use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};

use crate::bus::limits::DATA_BYTES;
use crate::signing::{Format, Secret, VerifyError, verify};

pub(super) struct Receiver {
    pub address: SocketAddr,
    arrivals: mpsc::Receiver<Arrival>,
}

/// A request that waits for its answer. Dropping it answers 503.
pub(super) struct Arrival {
    pub path: String,
    pub body: Bytes,
    headers: HeaderMap,
    reply: oneshot::Sender<(StatusCode, &'static str)>,
}

impl Receiver {
    /// Listens on a free port until the process ends.
    pub fn open() -> io::Result<Self> {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let (address, (queue, arrivals)) = (socket.local_addr()?, mpsc::channel(1));
        let app = move || {
            let queue = queue.clone();
            let route = web::to(move |request, body| hand_over(queue.clone(), request, body));
            App::new().app_data(web::PayloadConfig::new(2 * DATA_BYTES)).default_service(route)
        };
        rt::spawn(HttpServer::new(app).workers(1).disable_signals().listen(socket)?.run());
        Ok(Self { address, arrivals })
    }

    pub async fn next(&mut self) -> io::Result<Arrival> {
        self.arrivals.recv().await.ok_or_else(|| io::Error::other("the receiver has stopped"))
    }
}

async fn hand_over(
    queue: mpsc::Sender<Arrival>,
    request: HttpRequest,
    body: Bytes,
) -> HttpResponse {
    let (reply, answer) = oneshot::channel();
    let (path, headers) = (request.path().into(), request.headers().clone());
    drop(queue.send(Arrival { path, body, headers, reply }).await);
    let (status, text) = answer.await.unwrap_or((StatusCode::SERVICE_UNAVAILABLE, ""));
    HttpResponse::build(status).body(text)
}

impl Arrival {
    pub fn verify(&self, format: Format, secret: &Secret) -> Result<(), VerifyError> {
        verify(format, secret.expose(), |name| self.headers.get(name), &self.body)
    }

    /// The same on every retry.
    pub fn id(&self, format: Format) -> &str {
        let id = self.headers.get(format.header_names().id);
        id.and_then(|id| id.to_str().ok()).unwrap_or_default()
    }

    pub fn answer(self, status: StatusCode, text: &'static str) {
        let _ = self.reply.send((status, text));
    }
}
