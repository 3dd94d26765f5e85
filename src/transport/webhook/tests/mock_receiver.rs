//! A receiver that follows a script, byte for byte.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::net::SocketAddr;
use std::rc::Rc;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

#[derive(Clone)]
pub struct Request {
    pub line: String,
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
}

#[derive(Default)]
struct Seen {
    accepted: Cell<usize>,
    ended: Cell<usize>,
    requests: RefCell<Vec<Request>>,
}

pub struct Receiver {
    pub address: SocketAddr,
    seen: Rc<Seen>,
}

impl Receiver {
    /// Runs `script` for each connection, and closes the connection when it returns.
    pub async fn start(script: impl AsyncFn(Peer) + 'static) -> Self {
        Self::start_on("127.0.0.1:0", None, script).await
    }

    /// Gives every request the same answer.
    pub async fn answering(answer: impl Into<String>) -> Self {
        let answer = answer.into();
        Self::start(async move |peer| peer.always(&answer).await).await
    }

    pub async fn start_on(
        address: &str,
        tls: Option<TlsAcceptor>,
        script: impl AsyncFn(Peer) + 'static,
    ) -> Self {
        let listener = TcpListener::bind(address).await.unwrap();
        let receiver = Self { address: listener.local_addr().unwrap(), seen: Rc::default() };
        let (seen, script) = (receiver.seen.clone(), Rc::new(script));
        actix_rt::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let number = seen.accepted.replace(seen.accepted.get() + 1);
                let (seen, script, tls) = (seen.clone(), script.clone(), tls.clone());
                stream.set_nodelay(true).unwrap();
                actix_rt::spawn(async move {
                    let stream = match tls {
                        Some(tls) => tls.accept(stream).await.map(Either::Right),
                        None => Ok(Either::Left(stream)),
                    };
                    if let Ok(stream) = stream.map(BufReader::new) {
                        script(Peer { number, stream, seen: seen.clone() }).await;
                    }
                    seen.ended.update(|ended| ended + 1);
                });
            }
        });
        receiver
    }

    pub fn url(&self) -> String {
        format!("http://{}/hook", self.address)
    }

    pub fn connections(&self) -> usize {
        self.seen.accepted.get()
    }

    pub fn open_connections(&self) -> usize {
        self.connections() - self.seen.ended.get()
    }

    pub fn requests(&self) -> Vec<Request> {
        self.seen.requests.borrow().clone()
    }
}

/// The receiver's end of one connection.
pub struct Peer {
    /// Counts connections from 0.
    pub number: usize,
    pub stream: BufReader<Either<TcpStream, TlsStream<TcpStream>>>,
    seen: Rc<Seen>,
}

impl Peer {
    /// Reads a request's head alone.
    pub async fn head(&mut self) -> Option<Request> {
        let mut lines = (&mut self.stream).lines();
        let (line, mut headers) = (lines.next_line().await.ok()??, HashMap::new());
        while let Some((name, value)) = lines.next_line().await.ok()??.split_once(": ") {
            assert_eq!(headers.insert(name.to_owned(), value.to_owned()), None, "{name} twice");
        }
        Some(Request { line, headers, body: Vec::new() })
    }

    /// Reads the body that follows `head`, and records the request.
    pub async fn body(&mut self, mut head: Request) -> Option<Request> {
        head.body = vec![0; head.headers.get("content-length").map_or(0, |n| n.parse().unwrap())];
        self.stream.read_exact(&mut head.body).await.ok()?;
        self.seen.requests.borrow_mut().push(head.clone());
        Some(head)
    }

    pub async fn request(&mut self) -> Option<Request> {
        let head = self.head().await?;
        self.body(head).await
    }

    /// False once the sender has gone.
    pub async fn say(&mut self, text: &str) -> bool {
        self.stream.write_all(text.as_bytes()).await.is_ok() && self.stream.flush().await.is_ok()
    }

    /// Reads a request and answers it.
    pub async fn reply(&mut self, answer: &str) -> bool {
        self.request().await.is_some() && self.say(answer).await
    }

    pub async fn always(mut self, answer: &str) {
        while self.reply(answer).await {}
    }
}
