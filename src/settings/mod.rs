//! What an operator can set.

#[cfg(feature = "server")]
mod args;
mod keys;
mod parse;
mod paths;
mod table;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;

use crate::error::{Error, Result};
use crate::signing::Secret;
#[cfg(feature = "server")]
pub(crate) use args::SettingsArgs;
#[cfg(feature = "server")]
pub(crate) use keys::admin::AdminKey;
pub(crate) use keys::{MasterKey, generate_api_key};
#[cfg(feature = "server")]
pub(crate) use parse::lifetime as parse_lifetime;
use table::{SETTINGS, Setting};

/// Every setting, validated.
#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub listen: SocketAddr,
    pub data_dir: PathBuf,
    pub admin_key: Option<Secret>,
    pub master_key: Option<Secret>,
    pub master_key_file: Option<PathBuf>,
    pub allow_networks: Vec<AllowedNetwork>,
    pub allow_ports: Vec<u16>,
    pub ca_file: Option<PathBuf>,
    pub proxy: Option<Secret>,
    pub brand: String,
    pub max_subscriptions: usize,
    pub history_retention: Duration,
    pub dead_retention: Duration,
    pub history_max_size: Option<u64>,
    pub pending_ttl: Duration,
    pub max_publish_rate: Option<f64>,
    pub metrics_key: Option<Secret>,
    pub log_format: LogFormat,
    pub min_free_disk: u64,
    pub shutdown_grace: Duration,
    pub database_url: Option<Secret>,
}

impl Default for Settings {
    fn default() -> Self {
        let mut settings = Self::BLANK;
        for setting in SETTINGS {
            (setting.apply)(&mut settings, setting.default).expect("every default is valid");
        }
        settings
    }
}

impl Settings {
    /// What the table's defaults are written over.
    const BLANK: Self = Self {
        listen: SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0),
        data_dir: PathBuf::new(),
        admin_key: None,
        master_key: None,
        master_key_file: None,
        allow_networks: Vec::new(),
        allow_ports: Vec::new(),
        ca_file: None,
        proxy: None,
        brand: String::new(),
        max_subscriptions: 0,
        history_retention: Duration::ZERO,
        dead_retention: Duration::ZERO,
        history_max_size: None,
        pending_ttl: Duration::ZERO,
        max_publish_rate: None,
        metrics_key: None,
        log_format: LogFormat::Text,
        min_free_disk: 0,
        shutdown_grace: Duration::ZERO,
        database_url: None,
    };

    /// Sets one setting from its text. Empty text clears one that has no default.
    pub fn set(&mut self, name: &str, text: &str) -> Result<()> {
        (Self::find(name)?.apply)(self, text).map_err(|cause| refused(name, cause))
    }

    fn find(name: &str) -> Result<&'static Setting> {
        let setting = SETTINGS.iter().find(|setting| setting.name == name);
        setting.ok_or_else(|| Error::Startup(format!("unknown setting {name:?}")))
    }

    /// Checks the rules that span settings.
    pub fn check(&self) -> Result<()> {
        if self.master_key.is_some() && self.master_key_file.is_some() {
            return Err(refused("master_key", "set this or master_key_file, not both"));
        }
        let has_master_key = self.master_key.is_some() || self.master_key_file.is_some();
        if self.database_url.is_some() && !has_master_key {
            let cause =
                "set this or master_key_file: all nodes on a database_url need the same key";
            return Err(refused("master_key", cause));
        }
        if self.metrics_key.is_some() && self.metrics_key == self.admin_key {
            return Err(refused("metrics_key", "must differ from admin_key"));
        }
        Ok(())
    }
}

fn refused(setting: &str, cause: impl Display) -> Error {
    Error::Startup(format!("{setting}: {cause}"))
}

/// Destinations that are exempt from the host, `https` and port rules.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct AllowedNetwork {
    pub network: IpNet,
    /// `None` for any port.
    pub port: Option<u16>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LogFormat {
    Text,
    Json,
}
