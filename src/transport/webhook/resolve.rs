//! Looking names up.
//!
//! Each look-up has a DNS client and sockets of its own. So it waits behind no other, takes no
//! thread from a pool, and leaves nothing on the runtime that it ran on.

use std::cell::RefCell;
use std::net::IpAddr;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either, WeakShared, select};
use hickory_resolver::config::{ResolveHosts, ResolverConfig, ResolverOpts};
use hickory_resolver::lookup::Lookup;
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::op::Query;
use hickory_resolver::proto::rr::{Name, RecordType};
use hickory_resolver::system_conf::read_system_conf;
use hickory_resolver::{Hosts, TokioResolver};
use parking_lot::Mutex;
use url::Host;

use super::fault::Fault;

/// The longest that an answer is used, whatever its TTL.
const MAX_AGE: Duration = Duration::from_secs(30);
/// How often the hosts file and the resolver's settings are read again.
const RELOAD_AFTER: Duration = Duration::from_secs(10);
/// How long one address family is awaited once the other has answered. Some servers drop AAAA.
const OTHER_FAMILY_WAIT: Duration = Duration::from_millis(500);

#[derive(Debug, Clone)]
pub(super) struct Addresses {
    pub ips: Vec<IpAddr>,
    pub valid_until: Instant,
}

type Pending = BoxFuture<'static, Result<Addresses, Fault>>;

/// Where names are looked up.
#[derive(Clone, Default)]
pub(super) struct Sources {
    pub hosts: Arc<Hosts>,
    pub dns: Option<(ResolverConfig, ResolverOpts)>,
}

pub(super) struct Resolver {
    /// With the time at which to read them from the system again, if ever.
    sources: Mutex<(Arc<Sources>, Option<Instant>)>,
}

impl Resolver {
    /// Reads nothing until the first look-up.
    pub fn system() -> Self {
        Self { sources: Mutex::new((Arc::default(), Some(Instant::now()))) }
    }

    #[cfg(test)]
    pub fn fixed(sources: Sources) -> Self {
        Self { sources: Mutex::new((Arc::new(sources), None)) }
    }

    /// The host's addresses: at least one.
    pub fn resolve(&self, host: &Host) -> Pending {
        let ip = match host {
            Host::Domain(name) => return self.sources().look_up(name.clone()).boxed(),
            Host::Ipv4(ip) => IpAddr::from(*ip),
            Host::Ipv6(ip) => IpAddr::from(*ip),
        };
        std::future::ready(Ok(Addresses { ips: vec![ip], valid_until: Instant::now() + MAX_AGE }))
            .boxed()
    }

    fn sources(&self) -> Arc<Sources> {
        let (sources, reload_at) = &mut *self.sources.lock();
        if reload_at.is_some_and(|at| at <= Instant::now()) {
            // What cannot be read, perhaps for want of a file descriptor, keeps its last value.
            *sources = Arc::new(Sources {
                hosts: Hosts::from_system().map_or_else(|_| sources.hosts.clone(), Arc::new),
                dns: read_system_conf().ok().or_else(|| sources.dns.clone()),
            });
            if sources.dns.is_some() {
                *reload_at = Some(Instant::now() + RELOAD_AFTER);
            }
        }
        sources.clone()
    }
}

impl Sources {
    async fn look_up(self: Arc<Self>, name: String) -> Result<Addresses, Fault> {
        let name = Name::from_ascii(name).map_err(|_| failed("the name is not valid"))?;
        let listed = [RecordType::A, RecordType::AAAA]
            .map(|family| self.hosts.lookup_static_host(&Query::query(name.clone(), family)));
        if let Some(addresses) = addresses(listed.iter().flatten()) {
            return Ok(addresses);
        }

        let client = self.client()?;
        let v4 = pin!(client.lookup(name.clone(), RecordType::A));
        let v6 = pin!(client.lookup(name, RecordType::AAAA));
        let (Either::Left((first, other)) | Either::Right((first, other))) = select(v4, v6).await;
        let second = match first {
            Ok(_) => tokio::time::timeout(OTHER_FAMILY_WAIT, other).await.ok(),
            Err(_) => Some(other.await),
        };
        let answers = || [Some(&first), second.as_ref()].into_iter().flatten();
        addresses(answers().flatten()).ok_or_else(|| {
            let mut errors = answers().filter_map(|answer| answer.as_ref().err());
            let error = errors.find(|error| !error.is_no_records_found());
            error.map_or_else(|| failed("the name has no address"), explain)
        })
    }

    fn client(&self) -> Result<TokioResolver, Fault> {
        let (config, mut options) =
            self.dns.clone().ok_or_else(|| failed("no name server is configured"))?;
        options.use_hosts_file = ResolveHosts::Never;
        TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
            .with_options(options)
            .build()
            .map_err(|error| explain(&error))
    }
}

fn addresses<'a>(lookups: impl Iterator<Item = &'a Lookup>) -> Option<Addresses> {
    let mut found = Addresses { ips: Vec::new(), valid_until: Instant::now() + MAX_AGE };
    for lookup in lookups {
        found.ips.extend(lookup.answers().iter().filter_map(|record| record.data.ip_addr()));
        found.valid_until = found.valid_until.min(lookup.valid_until());
    }
    (!found.ips.is_empty()).then_some(found)
}

fn explain(error: &NetError) -> Fault {
    match error {
        NetError::Io(error) => Fault::before_sending("dns", error),
        error => failed(error),
    }
}

/// Running out of file descriptors shows in many disguises, so a failure is checked against that.
fn failed(reason: impl std::fmt::Display) -> Fault {
    match tokio::net::TcpSocket::new_v4().map_err(|error| Fault::before_sending("dns", &error)) {
        Err(Fault::Exhausted) => Fault::Exhausted,
        _ => Fault::Network(format!("dns: {reason}")),
    }
}

/// One host's addresses, kept for their TTL. Connections that open together share one look-up.
#[derive(Default)]
pub(super) struct AddressCache {
    known: RefCell<Option<Rc<Addresses>>>,
    /// Weak, so that a look-up ends when the last attempt that waits for it does.
    pending: RefCell<Option<WeakShared<Pending>>>,
}

impl AddressCache {
    pub async fn get(&self, resolver: &Resolver, host: &Host) -> Result<Rc<Addresses>, Fault> {
        let known = self.known.borrow().clone();
        if let Some(known) = known.filter(|known| Instant::now() < known.valid_until) {
            return Ok(known);
        }
        let pending = self.pending.borrow().as_ref().and_then(WeakShared::upgrade);
        let pending = pending.unwrap_or_else(|| resolver.resolve(host).shared());
        self.pending.replace(pending.downgrade());
        let found = Rc::new(pending.await?);
        self.known.replace(Some(found.clone()));
        Ok(found)
    }
}
