//! Which destinations deliveries may go to.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{Ipv4Net, Ipv6Net};
use url::Host;

use super::destination::Destination;
use crate::settings::{AllowedNetwork, Settings};

const fn v4(address: [u8; 4], prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::from_octets(address), prefix)
}

const fn v6(first: u16, second: u16, prefix: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(first, second, 0, 0, 0, 0, 0, 0), prefix)
}

const SPECIAL_V4: [Ipv4Net; 16] = [
    v4([0, 0, 0, 0], 8),
    v4([10, 0, 0, 0], 8),
    v4([100, 64, 0, 0], 10),
    v4([127, 0, 0, 0], 8),
    // Azure's platform services, at an address that looks public.
    v4([168, 63, 129, 16], 32),
    v4([169, 254, 0, 0], 16),
    v4([172, 16, 0, 0], 12),
    v4([192, 0, 0, 0], 24),
    v4([192, 0, 2, 0], 24),
    v4([192, 88, 99, 0], 24),
    v4([192, 168, 0, 0], 16),
    v4([198, 18, 0, 0], 15),
    v4([198, 51, 100, 0], 24),
    v4([203, 0, 113, 0], 24),
    v4([224, 0, 0, 0], 4),
    v4([240, 0, 0, 0], 4),
];
const GLOBAL_V6: Ipv6Net = v6(0x2000, 0, 3);
const SPECIAL_V6: [Ipv6Net; 4] =
    [v6(0x2001, 0, 23), v6(0x2001, 0xdb8, 32), v6(0x2002, 0, 16), v6(0x3fff, 0, 20)];
const NAT64: Ipv6Net = v6(0x64, 0xff9b, 96);
const LOCAL_SUFFIXES: [&str; 5] =
    [".localhost", ".local", ".localdomain", ".internal", ".home.arpa"];

/// A rule for public destinations that a URL breaks. `allow_networks` lifts each of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(super) enum Breach {
    #[error("the host is a private, loopback or other special address outside allow_networks")]
    Address,
    #[error("the host is a local name with no address inside allow_networks")]
    LocalName,
    #[error("a URL must use https, unless its address is inside allow_networks")]
    Scheme,
    #[error("port {0} is not in allow_ports, and the address is not inside allow_networks")]
    Port(u16),
}

/// On what ground an address may be dialled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Zone {
    Public,
    /// Inside `allow_networks`.
    Internal,
}

pub(super) struct Guard {
    networks: Vec<AllowedNetwork>,
    ports: Vec<u16>,
}

impl Guard {
    pub fn new(settings: &Settings) -> Self {
        Self { networks: settings.allow_networks.clone(), ports: settings.allow_ports.clone() }
    }

    /// The first rule that the URL breaks, as far as its text shows.
    pub fn breach(&self, destination: &Destination) -> Option<Breach> {
        match &destination.host {
            Host::Ipv4(ip) if !is_public((*ip).into()) => Some(Breach::Address),
            Host::Ipv6(ip) if !is_public((*ip).into()) => Some(Breach::Address),
            Host::Domain(name) if is_local(name) => Some(Breach::LocalName),
            _ if !destination.tls => Some(Breach::Scheme),
            _ if !self.ports.contains(&destination.port) => Some(Breach::Port(destination.port)),
            _ => None,
        }
    }

    /// Whether any address at all is exempt on this port. If none is, a breach needs no look-up.
    pub fn has_exemptions(&self, port: u16) -> bool {
        self.exempt_on(port).next().is_some()
    }

    /// Whether `ip`, an address of the destination's host, may be dialled.
    pub fn admit(&self, destination: &Destination, ip: IpAddr) -> Option<Zone> {
        let ip = ip.to_canonical();
        if self.exempt_on(destination.port).any(|allowed| allowed.network.contains(&ip)) {
            Some(Zone::Internal)
        } else {
            (is_public(ip) && self.breach(destination).is_none()).then_some(Zone::Public)
        }
    }

    fn exempt_on(&self, port: u16) -> impl Iterator<Item = &AllowedNetwork> {
        self.networks.iter().filter(move |allowed| allowed.port.is_none_or(|only| only == port))
    }
}

fn is_public(ip: IpAddr) -> bool {
    match ip.to_canonical() {
        IpAddr::V4(ip) => !SPECIAL_V4.iter().any(|range| range.contains(&ip)),
        IpAddr::V6(ip) if NAT64.contains(&ip) => {
            is_public(Ipv4Addr::from_bits(ip.to_bits() as u32).into())
        }
        IpAddr::V6(ip) => {
            GLOBAL_V6.contains(&ip) && !SPECIAL_V6.iter().any(|range| range.contains(&ip))
        }
    }
}

/// `name` is in lower case, as the URL parser leaves it.
fn is_local(name: &str) -> bool {
    let name = name.trim_matches('.');
    !name.contains('.') || LOCAL_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}
