//! Reads `database_url`. No error quotes it, since it may hold a password.

use std::error::Error as _;
use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};

use super::address::Address;
use super::tls::{Checks, Tls};
use crate::error::{Error, Result};

/// For each of the URL's hosts.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const KEEPALIVE: Duration = Duration::from_secs(10);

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
        let login_end = url.find('@').or(url.find("//").map(|at| at + 1)).unwrap_or(0);
        let (login, rest) = url.split_at(login_end + 1);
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
        let (mode, checks) = read_mode(mode, &tls)?;
        let (hosts, path) = place.split_at(place.find('/').unwrap_or(place.len()));
        let configure =
            |host| configure(&format!("{login}{host}{path}?{}", others.join("&")), mode);
        let hosts: Arc<[_]> = hosts.split(',').map(configure).collect::<Result<_>>()?;
        let patience = *hosts[0].get_connect_timeout().unwrap_or(&CONNECT_TIMEOUT);
        Ok(Self { hosts, tls: tls.connector(checks)?, patience, last_good: Arc::default() })
    }
}

fn configure(url: &str, mode: SslMode) -> Result<Config> {
    let explain =
        |error: tokio_postgres::Error| error.source().map_or_else(|| refused(&error), refused);
    let mut config: Config = url.parse().map_err(explain)?;
    if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
        return Err(refused("it names no host"));
    }
    let idle = config.get_keepalives_idle().min(KEEPALIVE);
    let patience = *config.get_connect_timeout().unwrap_or(&CONNECT_TIMEOUT);
    config.ssl_mode(mode).keepalives_idle(idle).connect_timeout(patience);
    if config.get_application_name().is_none() {
        config.application_name("hookloft");
    }
    // Of several hosts, only the primary is of use.
    config.target_session_attrs(TargetSessionAttrs::ReadWrite);
    Ok(config)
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
        let hosts = Address::parse(url).unwrap().hosts;
        let config = &hosts[1];
        assert_eq!(config.get_password(), Some(&b"p@ss?"[..]));
        assert_eq!((hosts.len(), config.get_ports()), (2, &[2][..]));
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
