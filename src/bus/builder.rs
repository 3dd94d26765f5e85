//! Opening a bus with settings.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_swap::ArcSwapOption;

use super::{Bus, Shared};
use crate::engine::Running;
use crate::error::{Error, Result};
use crate::model::KeyHash;
use crate::settings::{MasterKey, Settings};

/// The settings of a [`Bus`]. The first bad one is reported, by name, when it is opened.
///
/// It reads no environment variable and no configuration file.
///
/// ```
/// # use std::time::Duration;
/// # hookloft::block_on(async {
/// let bus = hookloft::Bus::builder()
///     .temporary()
///     .allow_networks(["10.0.0.0/8"])
///     .history_retention(Duration::from_secs(3600))
///     .set("dead_retention", "14d")
///     .open()
///     .await?;
/// # bus.shutdown().await }).unwrap();
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Builder {
    settings: Settings,
    temporary: bool,
    refusal: Option<Error>,
}

fn joined(items: impl IntoIterator<Item: ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

impl Builder {
    /// Sets any setting from the text that `hookloft serve` would take for it.
    pub fn set(mut self, name: &str, text: &str) -> Self {
        self.refusal = self.refusal.or(self.settings.set(name, text).err());
        self
    }

    fn set_duration(self, name: &str, span: Duration) -> Self {
        self.set(name, &format!("{}ms", span.as_millis()))
    }

    /// A path need not be text, so only its stand-in goes through the setting's check.
    fn set_path(self, name: &str, path: PathBuf, place: fn(&mut Settings, PathBuf)) -> Self {
        let mut builder = self.set(name, &path.to_string_lossy());
        place(&mut builder.settings, path);
        builder
    }

    /// Keeps everything, in place of `data_dir`, in a new folder that goes when the bus does.
    pub fn temporary(self) -> Self {
        Self { temporary: true, ..self }
    }

    /// Where the embedded store keeps its files.
    pub fn data_dir(self, folder: impl Into<PathBuf>) -> Self {
        self.set_path("data_dir", folder.into(), |settings, path| settings.data_dir = path)
    }

    /// The key that [`Bus::authenticate`] takes for the admin's.
    pub fn admin_key(self, key: &str) -> Self {
        self.set("admin_key", key)
    }

    /// 32 bytes in base64 that encrypt the store, in place of the file `<data_dir>.key`.
    pub fn master_key(self, key: &str) -> Self {
        self.set("master_key", key)
    }

    /// A file outside `data_dir` that holds the master key.
    pub fn master_key_file(self, file: impl Into<PathBuf>) -> Self {
        self.set_path("master_key_file", file.into(), |settings, path| {
            settings.master_key_file = Some(path)
        })
    }

    /// Private networks that webhooks may reach: CIDRs, each with an optional `:port`.
    pub fn allow_networks(self, networks: impl IntoIterator<Item: ToString>) -> Self {
        self.set("allow_networks", &joined(networks))
    }

    /// The ports that webhooks may use on public hosts.
    pub fn allow_ports(self, ports: impl IntoIterator<Item = u16>) -> Self {
        self.set("allow_ports", &joined(ports))
    }

    /// PEM roots to trust beside the system's.
    pub fn ca_file(self, file: impl Into<PathBuf>) -> Self {
        self.set_path("ca_file", file.into(), |settings, path| settings.ca_file = Some(path))
    }

    /// The URL of an HTTP CONNECT proxy for webhooks.
    pub fn proxy(self, url: &str) -> Self {
        self.set("proxy", url)
    }

    /// The name in webhooks' `User-Agent` and `<brand>-webhook-event` headers.
    pub fn brand(self, brand: &str) -> Self {
        self.set("brand", brand)
    }

    /// The most subscriptions in each workspace.
    pub fn max_subscriptions(self, count: usize) -> Self {
        self.set("max_subscriptions", &count.to_string())
    }

    /// How long events and attempts are kept.
    pub fn history_retention(self, span: Duration) -> Self {
        self.set_duration("history_retention", span)
    }

    /// How long dead letters and deleted subscriptions are kept.
    pub fn dead_retention(self, span: Duration) -> Self {
        self.set_duration("dead_retention", span)
    }

    /// Above this many bytes, the oldest finished history goes early.
    pub fn history_max_size(self, bytes: u64) -> Self {
        self.set("history_max_size", &bytes.to_string())
    }

    /// A delivery that has been due for this long becomes a dead letter.
    pub fn pending_ttl(self, span: Duration) -> Self {
        self.set_duration("pending_ttl", span)
    }

    /// The most events a second that each workspace may publish.
    pub fn max_publish_rate(self, per_second: f64) -> Self {
        self.set("max_publish_rate", &per_second.to_string())
    }

    /// A key for `/metrics` alone.
    pub fn metrics_key(self, key: &str) -> Self {
        self.set("metrics_key", key)
    }

    /// With fewer bytes free on the disk, publishing fails and delivery goes on.
    pub fn min_free_disk(self, bytes: u64) -> Self {
        self.set("min_free_disk", &bytes.to_string())
    }

    /// How long [`Bus::shutdown`] gives attempts under way.
    pub fn shutdown_grace(self, span: Duration) -> Self {
        self.set_duration("shutdown_grace", span)
    }

    /// A PostgreSQL database to use in place of the embedded store.
    pub fn database_url(self, url: &str) -> Self {
        self.set("database_url", url)
    }

    /// The settings, for work on a store that outlasts the bus.
    pub(super) fn lasting_settings(&self) -> Result<Settings> {
        if self.temporary {
            return Err(Error::Startup("data_dir: a temporary bus has no lasting store".into()));
        }
        self.refusal.clone().map_or_else(|| Ok(self.settings.clone()), Err)
    }

    /// Opens the store and starts delivering.
    pub async fn open(self) -> Result<Bus> {
        let Self { mut settings, temporary, refusal } = self;
        refusal.map_or(settings.check(), Err)?;
        let scratch = temporary.then(|| tempfile::Builder::new().prefix("hookloft-").tempdir());
        let scratch = scratch
            .transpose()
            .map_err(|cause| Error::Startup(format!("cannot make a temporary folder: {cause}")))?;
        if let Some(scratch) = &scratch {
            // A level down, so that a key file beside it is inside the folder too.
            settings.data_dir = scratch.path().join("data");
            if settings.master_key_file.is_none() {
                settings.master_key.get_or_insert_with(|| MasterKey::generate().to_base64());
            }
        }
        let admin_key = settings.admin_key.as_ref().map(|key| KeyHash::of(key.expose()));
        let closed = Arc::new(AtomicBool::new(false));
        let closing = closed.clone();
        let afterwards = move || {
            closing.store(true, Ordering::Relaxed);
            drop(scratch);
        };
        Ok(Bus(Arc::new(Shared {
            running: Running::start(settings, afterwards).await?,
            admin_key: ArcSwapOption::from_pointee(admin_key),
            admin_source: "admin".into(),
            closed,
        })))
    }
}

#[cfg(feature = "server")]
impl Bus {
    pub(crate) async fn with_settings(settings: Settings) -> Result<Self> {
        Builder { settings, temporary: false, refusal: None }.open().await
    }

    /// Finds or makes the admin key, which only a bus that serves the API needs.
    pub(crate) fn load_admin_key(&self) -> Result<crate::settings::AdminKey> {
        let found = self.engine()?.settings.admin_key()?;
        self.0.admin_key.store(Some(KeyHash::of(found.key.expose()).into()));
        Ok(found)
    }

    /// Takes up a key that has been replaced. Without a usable file, the present key stays.
    pub(crate) fn reload_admin_key(&self) {
        if let Ok(Some(found)) = self.0.running.engine.settings.existing_admin_key() {
            let hash = KeyHash::of(found.key.expose());
            if self.0.admin_key.swap(Some(hash.into())).is_some_and(|old| *old != hash) {
                tracing::info!("the admin key has been replaced");
            }
        }
    }
}
