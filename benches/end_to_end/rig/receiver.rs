//! A webhook receiver that enters what arrives in its ledgers.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::{AbortHandle, JoinSet};
use tokio_rustls::TlsAcceptor;

use super::ledger::Ledger;
use super::stamp::Stamp;
use super::wire::Wire;
use crate::Result;

const ACCEPTED: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n";
const FAILED: &[u8] = b"HTTP/1.1 500 Internal Server Error\r\ncontent-length: 0\r\n\r\n";

#[derive(Clone, Copy)]
pub enum Manner {
    Accept,
    AcceptAfter(Duration),
    Fail,
    /// Reads the request, and never answers.
    Hang,
}

/// It closes its port and its connections when dropped.
pub struct Receiver {
    pub port: u16,
    scheme: &'static str,
    desk: Arc<Desk>,
    listening: AbortHandle,
}

struct Desk {
    manner: Mutex<Manner>,
    ledgers: Vec<Ledger>,
    requests: AtomicUsize,
}

impl Receiver {
    pub fn start(manner: Manner, ledgers: &[&Ledger]) -> Result<Self> {
        Self::start_with(manner, ledgers, None)
    }

    pub fn start_with(
        manner: Manner,
        ledgers: &[&Ledger],
        tls: Option<TlsAcceptor>,
    ) -> Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let listener = socket.listen(u16::MAX.into())?;
        let ledgers = ledgers.iter().copied().cloned().collect();
        let desk = Arc::new(Desk { manner: manner.into(), ledgers, requests: 0.into() });
        Ok(Self {
            port: listener.local_addr()?.port(),
            scheme: if tls.is_some() { "https" } else { "http" },
            listening: tokio::spawn(desk.clone().listen(listener, tls)).abort_handle(),
            desk,
        })
    }

    pub fn url(&self, lane: u8) -> String {
        format!("{}://127.0.0.1:{}/{lane}", self.scheme, self.port)
    }

    pub fn behave(&self, manner: Manner) {
        *self.desk.manner.lock() = manner;
    }

    pub fn requests(&self) -> usize {
        self.desk.requests.load(Ordering::Relaxed)
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.listening.abort();
    }
}

impl Desk {
    async fn listen(self: Arc<Self>, listener: TcpListener, tls: Option<TlsAcceptor>) {
        let mut connections = JoinSet::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // Out of descriptors, until a hanging connection is given up.
                tokio::time::sleep(Duration::from_millis(10)).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            let (desk, tls) = (self.clone(), tls.clone());
            connections.spawn(async move {
                stream.set_nodelay(true)?;
                match tls {
                    Some(tls) => desk.serve(tls.accept(stream).await?).await,
                    None => desk.serve(stream).await,
                }
            });
        }
    }

    async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Unpin) -> Result {
        let mut wire = Wire::new(stream);
        loop {
            let (lane, body) = wire.request().await?;
            self.requests.fetch_add(1, Ordering::Relaxed);
            let (stamp, manner) = (Stamp::find(body), *self.manner.lock());
            // A body that is nobody's goes to the first ledger, which counts it as a fault.
            let owner = self.ledgers.iter().find(|it| stamp.is_some_and(|stamp| it.owns(stamp)));
            let ledger = owner.or(self.ledgers.first()).ok_or("the receiver has no ledger")?;
            match manner {
                Manner::Accept | Manner::AcceptAfter(_) => {
                    ledger.arrive(stamp, lane);
                    if let Manner::AcceptAfter(delay) = manner {
                        tokio::time::sleep(delay).await;
                    }
                    wire.send(ACCEPTED).await?;
                }
                Manner::Fail => {
                    stamp.into_iter().for_each(|stamp| ledger.turn_away(stamp));
                    wire.send(FAILED).await?;
                }
                Manner::Hang => {}
            }
        }
    }
}
