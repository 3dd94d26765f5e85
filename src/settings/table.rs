//! Each setting's name, default, help and parser. Flags, variables, files and code all read this.

use super::Settings;
use super::parse::{self, Parsed, list, optional};

pub(super) struct Setting {
    pub name: &'static str,
    /// Empty for none.
    pub default: &'static str,
    /// What stands for the value in the help.
    #[cfg(feature = "server")]
    pub placeholder: &'static str,
    #[cfg(feature = "server")]
    pub help: &'static str,
    pub apply: fn(&mut Settings, &str) -> Parsed<()>,
}

macro_rules! settings {
    ($($name:ident: $placeholder:ident = $default:literal, $parser:expr, $help:literal;)*) => {
        &[$(Setting {
            name: stringify!($name),
            default: $default,
            #[cfg(feature = "server")]
            placeholder: stringify!($placeholder),
            #[cfg(feature = "server")]
            help: $help,
            apply: |settings, text| $parser(text).map(|value| settings.$name = value),
        }),*]
    };
}

pub(super) const SETTINGS: &[Setting] = settings! {
    listen: ADDRESS = "127.0.0.1:8470", parse::address,
        "Where the API and the console listen";
    data_dir: FOLDER = "./hookloft-data", parse::path,
        "Where the embedded store keeps its files";
    admin_key: KEY = "", optional(parse::api_key),
        "The key that may do everything; otherwise made in <data_dir>.admin-key";
    master_key: KEY = "", optional(parse::master_key),
        "32 bytes in base64 that encrypt the store; otherwise made in <data_dir>.key";
    master_key_file: FILE = "", optional(parse::path),
        "A file outside data_dir that holds the master key";
    allow_networks: NETWORKS = "", list(parse::network),
        "Private networks that webhooks may reach, such as 10.0.0.0/8,127.0.0.1/32:3000";
    allow_ports: PORTS = "443", list(parse::port),
        "Ports that webhooks may use on public hosts";
    ca_file: FILE = "", optional(parse::path),
        "PEM certificates to trust beside the system's";
    proxy: URL = "", optional(parse::proxy),
        "An HTTP CONNECT proxy for webhooks";
    brand: NAME = "hookloft", parse::brand,
        "The name in the <brand>-webhook-event header, the User-Agent and the portal";
    max_subscriptions: COUNT = "50", parse::count,
        "The most subscriptions in one workspace";
    history_retention: DURATION = "7d", parse::lifetime,
        "How long events and attempts are kept";
    dead_retention: DURATION = "30d", parse::lifetime,
        "How long dead letters and deleted subscriptions are kept";
    history_max_size: SIZE = "", optional(parse::nonzero_size),
        "Above this size, the oldest finished history goes early";
    pending_ttl: DURATION = "7d", parse::lifetime,
        "How long a delivery may stay due before it becomes a dead letter";
    max_publish_rate: RATE = "", optional(parse::rate),
        "The most events a second from one workspace";
    metrics_key: KEY = "", optional(parse::api_key),
        "A key that may only read /metrics";
    log_format: FORMAT = "text", parse::log_format,
        "text or json";
    min_free_disk: SIZE = "256MiB", parse::size,
        "With less free disk than this, publishing is refused and delivery goes on";
    shutdown_grace: DURATION = "15s", parse::grace,
        "How long attempts under way may take at shutdown";
    database_url: URL = "", optional(parse::database_url),
        "A PostgreSQL database to use in place of the embedded store";
};
