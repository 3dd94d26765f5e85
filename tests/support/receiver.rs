//! A webhook receiver that keeps what it gets and answers as a script says.

use std::collections::HashMap;
use std::io::{self, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Instant;

use parking_lot::Mutex;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;

use super::http::{read_body, read_head};
use super::{Headers, PATIENCE, ms, poll, settle};

/// A request that has arrived in full.
#[derive(Debug, Clone)]
pub struct Received {
    pub at: Instant,
    pub path: String,
    pub headers: Headers,
    pub body: Vec<u8>,
    /// How many requests have had its id so far, this one included.
    pub try_number: usize,
}

impl Received {
    /// The event's id in the `envelope` format, and the delivery's in the others.
    pub fn id(&self) -> &str {
        let names = ["x-event-id", "svix-id", "webhook-id"];
        names.iter().find_map(|name| self.headers.get(name)).unwrap_or_default()
    }

    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        let Some(value) = self.headers.get(name) else { panic!("no {name} in {:?}", self.headers) };
        value
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    pub fn data(&self) -> Value {
        self.json()["data"].take()
    }
}

type Writer = Box<dyn FnOnce(&mut dyn Write) -> io::Result<()>>;

pub enum Reply {
    /// These bytes, on a connection that stays open.
    Bytes(Vec<u8>),
    /// Whatever this writes, after which the connection is closed.
    Custom(Writer),
    /// Nothing, until the sender gives up.
    Hang,
    Close,
}

impl Reply {
    pub fn status(status: u16) -> Self {
        Self::full(status, &[], "")
    }

    pub fn full(status: u16, headers: &[(&str, &str)], body: &str) -> Self {
        let headers = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n"));
        let (headers, length) = (headers.collect::<String>(), body.len());
        let text =
            format!("HTTP/1.1 {status} Said\r\ncontent-length: {length}\r\n{headers}\r\n{body}");
        Self::Bytes(text.into())
    }
}

/// A flag that a test raises and a script reads.
#[derive(Clone, Default)]
pub struct Switch(Arc<AtomicBool>);

impl Switch {
    pub fn set(&self, on: bool) {
        self.0.store(on, SeqCst);
    }

    pub fn is_on(&self) -> bool {
        self.0.load(SeqCst)
    }

    /// Returns once it is on, or once the test has surely ended.
    pub fn wait(&self) {
        let began = Instant::now();
        while !self.is_on() && began.elapsed() < PATIENCE * 2 {
            thread::sleep(ms(5));
        }
    }
}

/// Each connection has a thread, so a script may block.
pub struct Receiver {
    address: SocketAddr,
    shared: Arc<Shared>,
}

struct Shared {
    script: Box<dyn Fn(&Received) -> Reply + Send + Sync>,
    tls: Option<Arc<ServerConfig>>,
    /// With the number of requests for each id.
    received: Mutex<(Vec<Received>, HashMap<String, usize>)>,
    connections: AtomicUsize,
    closed: Switch,
}

impl Receiver {
    pub fn new(script: impl Fn(&Received) -> Reply + Send + Sync + 'static) -> Self {
        Self::listen(None, Box::new(script))
    }

    pub fn tls(
        config: Arc<ServerConfig>,
        script: impl Fn(&Received) -> Reply + Send + Sync + 'static,
    ) -> Self {
        Self::listen(Some(config), Box::new(script))
    }

    pub fn ok() -> Self {
        Self::always(200)
    }

    pub fn always(status: u16) -> Self {
        Self::new(move |_| Reply::status(status))
    }

    /// Answers `status` while the switch is off, and 200 while it is on.
    pub fn failing(status: u16) -> (Self, Switch) {
        let well = Switch::default();
        let seen = well.clone();
        (Self::new(move |_| Reply::status(if seen.is_on() { 200 } else { status })), well)
    }

    /// Holds each request until the switch is on, and then answers 200.
    pub fn holding() -> (Self, Switch) {
        let release = Switch::default();
        let seen = release.clone();
        let hold = move |_: &Received| {
            seen.wait();
            Reply::status(200)
        };
        (Self::new(hold), release)
    }

    fn listen(
        tls: Option<Arc<ServerConfig>>,
        script: Box<dyn Fn(&Received) -> Reply + Send + Sync>,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (received, connections, closed) = Default::default();
        let shared = Arc::new(Shared { script, tls, received, connections, closed });
        let receiver = Self { address: listener.local_addr().unwrap(), shared: shared.clone() };
        thread::spawn(move || {
            for socket in listener.incoming().take_while(|_| !shared.closed.is_on()).flatten() {
                shared.connections.fetch_add(1, SeqCst);
                let shared = shared.clone();
                thread::spawn(move || shared.accept(socket));
            }
        });
        receiver
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn url(&self) -> String {
        let scheme = if self.shared.tls.is_some() { "https" } else { "http" };
        format!("{scheme}://{}/hook", self.address)
    }

    pub fn connections(&self) -> usize {
        self.shared.connections.load(SeqCst)
    }

    pub fn count(&self) -> usize {
        self.shared.received.lock().0.len()
    }

    /// In the order of arrival.
    pub fn received(&self) -> Vec<Received> {
        self.shared.received.lock().0.clone()
    }

    /// The id of each request, in the order of arrival.
    pub fn ids(&self) -> Vec<String> {
        self.shared.received.lock().0.iter().map(|request| request.id().to_owned()).collect()
    }

    /// Waits for at least this many requests.
    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<Received> {
        poll(|| match self.count() {
            seen if seen >= count => Ok(self.received()),
            seen => Err(format!("the receiver has {seen} of {count} requests")),
        })
    }

    /// Waits for this many requests, and then a little, to see that no more come.
    #[track_caller]
    pub fn wait_for_exactly(&self, count: usize) -> Vec<Received> {
        self.wait_for(count);
        settle();
        assert_eq!(self.count(), count, "too many requests: {:?}", self.ids());
        self.received()
    }

    /// Waits until each of these has arrived at least once.
    #[track_caller]
    pub fn wait_for_ids(&self, ids: &[String]) {
        poll(|| {
            let seen = &self.shared.received.lock().1;
            let mut absent = ids.iter().filter(|id| !seen.contains_key(*id));
            absent
                .next()
                .map_or(Ok(()), |id| Err(format!("{id} and {} more never came", absent.count())))
        });
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.shared.closed.set(true);
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(self.address);
    }
}

impl Shared {
    fn accept(&self, socket: TcpStream) -> io::Result<()> {
        socket.set_nodelay(true)?;
        match self.tls.clone().map(ServerConnection::new) {
            Some(session) => self.serve(StreamOwned::new(session.unwrap(), socket)),
            None => self.serve(socket),
        }
    }

    fn serve(&self, stream: impl Read + Write) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let (path, headers) = read_head(&mut stream)?;
            let body = read_body(&mut stream, &headers)?;
            match (self.script)(&self.record(path, headers, body)) {
                Reply::Bytes(bytes) => stream.get_mut().write_all(&bytes)?,
                Reply::Custom(write) => return write(stream.get_mut()),
                Reply::Hang => return io::copy(&mut stream, &mut io::sink()).map(drop),
                Reply::Close => return Ok(()),
            }
            stream.get_mut().flush()?;
        }
    }

    fn record(&self, path: String, headers: Headers, body: Vec<u8>) -> Received {
        let (all, tries) = &mut *self.received.lock();
        let mut request = Received { at: Instant::now(), path, headers, body, try_number: 0 };
        let tries = tries.entry(request.id().to_owned()).or_default();
        *tries += 1;
        request.try_number = *tries;
        all.push(request.clone());
        request
    }
}
