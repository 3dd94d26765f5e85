//! Which server a client command talks to, and with which key.

use std::error::Error;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;

use clap::Args;
use url::Url;

use super::{Outcome, address};
use crate::settings::{Settings, SettingsArgs};
use crate::signing::Secret;

/// The flags that all client commands share.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Server")]
pub(super) struct Target {
    /// The server, such as https://hooks.example.com [default: the one started in this folder]
    #[arg(long, env = "HOOKLOFT_URL", hide_env_values = true, global = true)]
    pub url: Option<String>,
    /// An API key [default: the admin key of the server started in this folder]
    #[arg(long, env = "HOOKLOFT_KEY", hide_env_values = true, global = true)]
    pub key: Option<String>,
    /// The workspace to act in [default: the key's own]
    #[arg(short, long, env = "HOOKLOFT_WORKSPACE", value_name = "ID", global = true)]
    pub workspace: Option<String>,
    /// The --data-dir that the local server was started with [env: HOOKLOFT_DATA_DIR]
    #[arg(long, value_name = "FOLDER", global = true)]
    pub data_dir: Option<String>,
    /// The --config that the local server was started with [env: HOOKLOFT_CONFIG]
    #[arg(long, value_name = "FILE", global = true)]
    pub config: Option<PathBuf>,
    /// PEM certificates to trust beside the system's
    #[arg(long, env = "HOOKLOFT_CA_FILE", value_name = "FILE", global = true)]
    pub ca_file: Option<String>,
}

/// A variable that is set to nothing counts as not set.
pub(super) fn given(value: &Option<String>) -> Option<&str> {
    value.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

impl Target {
    /// The server's URL and the key for it. The local admin key goes to the local server only.
    pub fn locate(&self) -> Outcome<(Url, Secret)> {
        let (url, key) = (given(&self.url).map(parse_url).transpose()?, given(&self.key));
        if key.is_some_and(|key| !key.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err("--key: a key is ASCII with no space, such as sk_live_…".into());
        }
        if let (Some(url), Some(key)) = (&url, key) {
            return Ok((url.clone(), key.into()));
        }
        let settings =
            SettingsArgs::locating(self.config.clone(), self.data_dir.clone()).load_for_client()?;
        let local = match (local_url(&settings)?, url) {
            (Some(local), None) => local,
            (Some(local), Some(url)) if url == local => local,
            (_, Some(_)) => {
                return Err(
                    "--url needs a key for that server: pass --key or set HOOKLOFT_KEY".into()
                );
            }
            (None, None) => return Err(not_running(&settings)),
        };
        let key = match key {
            Some(key) => key.into(),
            None => settings
                .existing_admin_key()?
                .map(|admin| admin.key)
                .ok_or("found the server but no admin key file: pass --key or set HOOKLOFT_KEY")?,
        };
        Ok((local, key))
    }
}

fn parse_url(text: &str) -> Outcome<Url> {
    let is_server = |url: &Url| {
        let has_login = !url.username().is_empty() || url.password().is_some();
        let has_tail = url.query().is_some() || url.fragment().is_some();
        matches!(url.scheme(), "http" | "https") && !has_login && !has_tail
    };
    let expected = "--url: expected http://HOST:PORT or https://HOST, with no login or query";
    Ok(Url::parse(text).ok().filter(is_server).ok_or(expected)?)
}

/// `None` unless a server is running on the folder.
pub(super) fn local_url(settings: &Settings) -> Outcome<Option<Url>> {
    let Some(mut address) = address::find(&settings.data_dir)? else { return Ok(None) };
    if address.ip().is_unspecified() {
        let is_v4 = address.is_ipv4();
        address.set_ip(if is_v4 { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    Ok(Some(Url::parse(&format!("http://{address}"))?))
}

fn not_running(settings: &Settings) -> Box<dyn Error> {
    let folder = settings.data_dir.display();
    format!(
        "no server is running on {folder}: start one with `hookloft serve`, \
         or name one with --data-dir, or with --url and --key"
    )
    .into()
}
