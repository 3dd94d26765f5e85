//! Replacing the master key. It wraps only the workspaces' keys, so no payload is rewritten.

use std::path::{Path, PathBuf};

use zeroize::Zeroizing;

use super::embedded::StoppedStore;
#[cfg(feature = "postgres")]
use super::postgres::rewrap;
use crate::error::{Error, Result};
use crate::files::{create_atomically, write_atomically};
use crate::model::Timestamp;
use crate::settings::{MasterKey, Settings};

/// Puts a stopped store under a new master key. After a crash at any step, it starts with the
/// key that its settings then lead to, or else with the one in `new_key_file`.
///
/// With `new_key_file` the new key is the one in that file, which is made if it is missing.
/// Otherwise it replaces the key in the present file, and the result names a copy of the old one.
pub(crate) async fn rotate_master_key(
    settings: &Settings,
    new_key_file: Option<&Path>,
) -> Result<Option<PathBuf>> {
    let old = settings.master_key(true)?;
    if let Some(url) = &settings.database_url {
        // A database changes in one transaction, which no file can be part of.
        let path = new_key_file.ok_or_else(|| {
            Error::Startup("database_url: every node needs the new key; name a new key file".into())
        })?;
        return rewrap(url.expose(), &old, &key_in(settings, path, &old)?).await.map(|()| None);
    }
    let store = StoppedStore::open(settings, &old)?;
    if let Some(path) = new_key_file {
        return store.rotate(&key_in(settings, path, &old)?, || Ok(())).map(|()| None);
    }
    let path = settings.master_key_path()?.ok_or_else(|| {
        Error::Startup("master_key: a setting cannot be rewritten; name a new key file".into())
    })?;
    // Earlier backups need it.
    let copy = path.with_added_extension(format!("until-{}", Timestamp::now().unix_ms()));
    create_atomically(&copy, &line_of(&old)).map_err(|cause| unusable(&copy, cause))?;
    let new = MasterKey::generate();
    let switch = || write_atomically(&path, &line_of(&new)).map_err(|cause| unusable(&path, cause));
    store.rotate(&new, switch).map(|()| Some(copy))
}

/// Under the same rules as `master_key_file`.
fn key_in(settings: &Settings, path: &Path, old: &MasterKey) -> Result<MasterKey> {
    let next =
        Settings { master_key: None, master_key_file: Some(path.into()), ..settings.clone() };
    if let Some(path) = next.master_key_path()?.filter(|path| !path.exists()) {
        create_atomically(&path, &line_of(&MasterKey::generate()))
            .map_err(|cause| unusable(&path, cause))?;
    }
    let new = next.master_key(true)?;
    if new.bytes() == old.bytes() {
        Err(unusable(path, "it holds the present key"))
    } else {
        Ok(new)
    }
}

#[cfg(not(feature = "postgres"))]
async fn rewrap(_: &str, _: &MasterKey, _: &MasterKey) -> Result<()> {
    Err(super::without_postgres())
}

fn line_of(key: &MasterKey) -> Zeroizing<Vec<u8>> {
    Zeroizing::new([key.to_base64().expose().as_bytes(), b"\n"].concat())
}

fn unusable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::Startup(format!("key file {}: {cause}", path.display()))
}
