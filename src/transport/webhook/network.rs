//! What all of an engine's webhooks share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio_rustls::TlsConnector;

use super::destination::Destination;
use super::guard::{Breach, Guard};
use super::headers::{self, Brand};
use super::proxy::Proxy;
use super::resolve::Resolver;
use super::sockets::Sockets;
use super::tls;
use crate::error::{Error, Result};
use crate::settings::Settings;
use crate::signing::Secret;

/// How long a call that checks a URL waits for DNS.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);

/// The destination rules, and the means to reach what they allow.
pub(crate) struct Network {
    pub(super) guard: Guard,
    pub(super) resolver: Resolver,
    pub(super) tls: TlsConnector,
    pub(super) proxy: Option<Proxy>,
    pub(super) brand: Brand,
    pub(super) sockets: Arc<Sockets>,
}

impl Network {
    pub fn new(settings: &Settings) -> Result<Self> {
        Ok(Self {
            guard: Guard::new(settings),
            resolver: Resolver::system(),
            proxy: settings.proxy.as_ref().map(Proxy::parse).transpose()?,
            brand: Brand::new(&settings.brand)?,
            tls: tls::connector(settings.ca_file.as_deref())?,
            sockets: Sockets::new(),
        })
    }

    /// How many attempts its sockets have room for at once.
    pub fn concurrency(&self) -> usize {
        self.sockets.attempts()
    }

    /// Checks a URL that a subscription is about to get. It dials nothing.
    pub async fn check_url(&self, url: &str, field: &str) -> Result<()> {
        let destination = Destination::parse(url).map_err(|error| Error::invalid(field, error))?;
        match self.guard.breach(&destination) {
            None => Ok(()),
            Some(_) if self.is_exempt(&destination).await => Ok(()),
            Some(breach @ (Breach::Address | Breach::LocalName)) => {
                Err(Error::DestinationBlocked { field: field.into(), message: breach.to_string() })
            }
            Some(breach) => Err(Error::invalid(field, breach)),
        }
    }

    /// Checks a subscription's own headers.
    pub fn check_headers(&self, headers: &BTreeMap<String, Secret>, field: &str) -> Result<()> {
        headers::check(headers, &self.brand, field)
    }

    async fn is_exempt(&self, destination: &Destination) -> bool {
        if !self.guard.has_exemptions(destination.port) {
            return false;
        }
        let lookup = tokio::time::timeout(LOOKUP_TIMEOUT, self.resolver.resolve(&destination.host));
        let Ok(Ok(found)) = lookup.await else { return false };
        found.ips.iter().any(|ip| self.guard.admit(destination, *ip).is_some())
    }
}
