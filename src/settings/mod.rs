//! What an operator can set.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;

use crate::signing::Secret;

const DAY: Duration = Duration::from_secs(86_400);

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
        Self {
            listen: ([127, 0, 0, 1], 8470).into(),
            data_dir: "./hookloft-data".into(),
            admin_key: None,
            master_key: None,
            master_key_file: None,
            allow_networks: Vec::new(),
            allow_ports: vec![443],
            ca_file: None,
            proxy: None,
            brand: "hookloft".into(),
            max_subscriptions: 50,
            history_retention: 7 * DAY,
            dead_retention: 30 * DAY,
            history_max_size: None,
            pending_ttl: 7 * DAY,
            max_publish_rate: None,
            metrics_key: None,
            log_format: LogFormat::Text,
            min_free_disk: 256 << 20,
            shutdown_grace: Duration::from_secs(15),
            database_url: None,
        }
    }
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
