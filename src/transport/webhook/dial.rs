//! Opening a connection: look-up, guard, address fallback, proxy and TLS.

use std::cell::Cell;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_util::either::Either;
use url::Host;

use super::destination::Destination;
use super::fault::Fault;
use super::guard::Breach;
use super::network::Network;
use super::resolve::AddressCache;
use super::sockets::Pool;
use super::wire::{Socket, Wire};

/// The head start that each address gets before the next is tried beside it (RFC 8305).
const STAGGER: Duration = Duration::from_millis(250);
/// Bounds the sockets that one attempt can hold.
const MAX_ADDRESSES: usize = 6;

/// Opens connections to one destination.
pub(super) struct Dialer {
    network: Arc<Network>,
    destination: Destination,
    pool: Rc<Pool>,
    addresses: AddressCache,
    proxy_addresses: AddressCache,
    /// Tried first, so that only the first connection waits for a dead address.
    last_good: Cell<Option<IpAddr>>,
}

impl Dialer {
    pub fn new(network: Arc<Network>, destination: Destination, pool: Rc<Pool>) -> Self {
        Self {
            network,
            destination,
            pool,
            addresses: AddressCache::default(),
            proxy_addresses: AddressCache::default(),
            last_good: Cell::new(None),
        }
    }

    pub async fn dial(&self) -> Result<Wire, Fault> {
        let Self { network, destination, .. } = self;
        let breach = network.guard.breach(destination);
        let blocked = || Fault::Blocked(breach.unwrap_or(Breach::Address).to_string());
        if breach.is_some() && !network.guard.has_exemptions(destination.port) {
            return Err(blocked());
        }
        let slot = self.pool.admit()?;
        let found = self.addresses.get(&network.resolver, &destination.host).await?;
        let admitted = in_dialling_order(&found.ips, self.last_good.get())
            .filter_map(|ip| Some((ip, network.guard.admit(destination, ip)?)));
        let attempts = admitted.map(|(ip, zone)| async move {
            Ok((self.reach(SocketAddr::new(ip, destination.port)).await?, ip, zone))
        });
        let (stream, ip, zone) = race(attempts).await.ok_or_else(blocked)??;
        self.last_good.set(Some(ip));
        // Boxed, because a handshake is large and most of a dead endpoint's attempts never reach it.
        let socket = if destination.tls {
            Box::pin(self.secure(stream)).await?
        } else {
            Either::Left(stream)
        };
        Ok(Wire::new(socket, zone, slot))
    }

    async fn reach(&self, address: SocketAddr) -> Result<TcpStream, Fault> {
        let Some(proxy) = &self.network.proxy else { return connect("connect", address).await };
        Box::pin(async move {
            // The operator chose the proxy, so the guard has no say in its address.
            let found = self.proxy_addresses.get(&self.network.resolver, &proxy.host).await?;
            let attempts = in_dialling_order(&found.ips, None)
                .map(|ip| connect("proxy", SocketAddr::new(ip, proxy.port)));
            let unnamed = || Fault::Network("proxy: its name has no address".into());
            let mut stream = race(attempts).await.ok_or_else(unnamed)??;
            proxy.tunnel(&mut stream, address).await.map(|()| stream)
        })
        .await
    }

    async fn secure(&self, stream: TcpStream) -> Result<Socket, Fault> {
        let name = match &self.destination.host {
            Host::Domain(name) => ServerName::try_from(name.trim_end_matches('.').to_owned())
                .map_err(|error| Fault::Network(format!("tls: {error}")))?,
            Host::Ipv4(ip) => IpAddr::from(*ip).into(),
            Host::Ipv6(ip) => IpAddr::from(*ip).into(),
        };
        match self.network.tls.connect(name, stream).await {
            Ok(stream) => Ok(Either::Right(Box::new(stream))),
            Err(error) => Err(Fault::before_sending("tls", &error)),
        }
    }
}

/// `preferred` first, then IPv4 and IPv6 by turns, so that a dead family costs one head start.
fn in_dialling_order(ips: &[IpAddr], preferred: Option<IpAddr>) -> impl Iterator<Item = IpAddr> {
    let mut seen = [0; 2];
    let mut ranked: Vec<_> = (ips.iter().map(IpAddr::to_canonical))
        .map(|ip| {
            let turn = &mut seen[usize::from(ip.is_ipv6())];
            *turn += 1;
            (Some(ip) != preferred, *turn, ip)
        })
        .collect();
    ranked.sort_unstable();
    ranked.into_iter().map(|(.., ip)| ip)
}

/// Starts each attempt when the one before has failed or had its head start, and takes the first
/// success. `None` if there is no attempt to make.
async fn race<T>(
    attempts: impl Iterator<Item = impl Future<Output = Result<T, Fault>>>,
) -> Option<Result<T, Fault>> {
    let mut waiting = attempts.take(MAX_ADDRESSES);
    let mut running = FuturesUnordered::new();
    let mut fault = None;
    loop {
        let ended = match waiting.next().map(|attempt| running.push(attempt)) {
            Some(()) => tokio::time::timeout(STAGGER, running.next()).await,
            None => Ok(running.next().await),
        };
        match ended {
            Ok(Some(Ok(success))) => return Some(Ok(success)),
            // An address that could not be tried might have worked, so the attempt does not count.
            Ok(Some(Err(Fault::Exhausted))) => fault = Some(Fault::Exhausted),
            Ok(Some(Err(other))) => fault = fault.or(Some(other)),
            Ok(None) => return fault.map(Err),
            Err(_head_start_over) => {}
        }
    }
}

async fn connect(step: &str, address: SocketAddr) -> Result<TcpStream, Fault> {
    let connected = TcpStream::connect(address).await;
    connected.and_then(|stream| stream.set_nodelay(true).map(|()| stream)).map_err(|error| {
        match error.kind() {
            io::ErrorKind::AddrNotAvailable | io::ErrorKind::AddrInUse if is_routable(address) => {
                Fault::Exhausted
            }
            _ => Fault::before_sending(step, &error),
        }
    })
}

/// Tells running out of ports from having no IPv6 address, which give the same error.
/// Connecting a UDP socket picks a source address and sends nothing.
fn is_routable(address: SocketAddr) -> bool {
    let any: IpAddr =
        if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    UdpSocket::bind((any, 0)).and_then(|socket| socket.connect(address)).is_ok()
}
