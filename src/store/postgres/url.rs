//! Reads `database_url`. No error quotes it, since it may hold a password.

use std::error::Error as _;
use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls::{Checks, Tls};
use crate::error::{Error, Result};

/// For each of the URL's hosts.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const KEEPALIVE: Duration = Duration::from_secs(10);

/// Where the database is, and how to trust it.
#[derive(Clone)]
pub(super) struct Address {
    pub config: Config,
    pub tls: MakeRustlsConnect,
}

pub(super) fn refused(cause: impl Display) -> Error {
    Error::Startup(format!("database_url: {cause}"))
}

impl Address {
    pub fn parse(url: &str) -> Result<Self> {
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err(refused("expected postgres://user:password@host:port/database"));
        }
        // Otherwise the rest of a password would be read, and reported, as a host or an option.
        if url.matches('@').count() > 1 {
            return Err(refused("it holds more than one @; write the others as %40"));
        }
        let (login, rest) = url.split_at(url.find('@').unwrap_or(0));
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (mut tls, mut mode, mut others) = (Tls::default(), None, Vec::new());
        for option in query.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            let path = || Some(PathBuf::from(&*percent_decode_str(value).decode_utf8_lossy()));
            match name {
                "sslmode" => mode = Some(value),
                "sslrootcert" => tls.roots = path(),
                "sslcert" => tls.certificate = path(),
                "sslkey" => tls.key = path(),
                _ => others.push(option),
            }
        }
        let mut config: Config = format!("{login}{place}?{}", others.join("&")).parse().map_err(
            |error: tokio_postgres::Error| error.source().map_or_else(|| refused(&error), refused),
        )?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err(refused("it names no host"));
        }
        let (mode, checks) = read_mode(mode, &tls)?;
        let idle = config.get_keepalives_idle().min(KEEPALIVE);
        config.ssl_mode(mode).keepalives_idle(idle);
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_TIMEOUT);
        }
        if config.get_application_name().is_none() {
            config.application_name("hookloft");
        }
        // Of several hosts, only the primary is of use.
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        Ok(Self { config, tls: tls.connector(checks)? })
    }

    /// Long enough to try every host.
    pub fn connect_patience(&self) -> Duration {
        let hosts = self.config.get_hosts().len().max(self.config.get_hostaddrs().len());
        let each = self.config.get_connect_timeout().unwrap_or(&CONNECT_TIMEOUT);
        each.saturating_mul(hosts as u32 + 1)
    }
}

/// As libpq does: naming roots turns on the check of the chain.
fn read_mode(mode: Option<&str>, tls: &Tls) -> Result<(SslMode, Checks)> {
    let unless_roots = if tls.roots.is_some() { Checks::Chain } else { Checks::None };
    Ok(match mode {
        Some("verify-full") => (SslMode::Require, Checks::ChainAndName),
        None if tls.trusts_system() => (SslMode::Require, Checks::ChainAndName),
        // Anyone can get a certificate from a public authority, so the chain alone proves nothing.
        _ if tls.trusts_system() => {
            return Err(refused("sslrootcert=system needs sslmode=verify-full"));
        }
        Some("verify-ca") if tls.roots.is_none() => {
            return Err(refused("sslmode=verify-ca needs sslrootcert"));
        }
        Some("require" | "verify-ca") => (SslMode::Require, unless_roots),
        None | Some("prefer" | "allow") => (SslMode::Prefer, unless_roots),
        Some("disable") => (SslMode::Disable, Checks::None),
        Some(_) => {
            let modes = "disable, allow, prefer, require, verify-ca or verify-full";
            return Err(refused(format!("sslmode is one of {modes}")));
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_and_options_are_read() {
        let url =
            "postgres://me:p%40ss?@a:1,b:2/events?options=-c%20work_mem%3D8MB&sslmode=require";
        let config = Address::parse(url).unwrap().config;
        assert_eq!(config.get_password(), Some(&b"p@ss?"[..]));
        assert_eq!((config.get_hosts().len(), config.get_ports()), (2, &[1, 2][..]));
        assert_eq!(config.get_options(), Some("-c work_mem=8MB"));
        assert_eq!(config.get_ssl_mode(), SslMode::Require);
    }

    #[test]
    fn a_bad_url_is_explained_without_its_password() {
        for (url, reason) in [
            ("mysql://me:hunter2@a/b", "expected postgres://"),
            ("postgres://me:x@y?hunter2=1@a/b", "%40"),
            ("postgres://me:hunter2@a:port/b", "port"),
            ("postgres://me:hunter2@/b", "no host"),
            ("postgres://me:hunter2@a/b?colour=red", "colour"),
            ("postgres://me:hunter2@a/b?sslmode=maybe", "sslmode"),
            ("postgres://me:hunter2@a/b?sslmode=verify-ca", "sslrootcert"),
            ("postgres://me:hunter2@a/b?sslrootcert=/no/such/file", "sslrootcert"),
        ] {
            let error = Address::parse(url).err().unwrap().to_string();
            assert!(error.contains(reason) && !error.contains("hunter2"), "{error}");
        }
    }
}
