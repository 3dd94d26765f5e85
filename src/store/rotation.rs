//! Replacing the master key. It wraps only the workspaces' keys, so no payload is rewritten.

use std::path::{Path, PathBuf};

use zeroize::Zeroizing;

use super::embedded::StoppedStore;
use crate::error::{Error, Result};
use crate::files::{create_atomically, write_atomically};
use crate::model::Timestamp;
use crate::settings::{MasterKey, Settings};

/// Puts a stopped store under a new master key. After a crash at any step, it still starts with
/// whatever key its settings then lead to.
///
/// With `new_key_file` the new key is the one in that file, which is made if it is missing.
/// Otherwise it replaces the key in the present file, and the result names a copy of the old one.
pub(crate) async fn rotate_master_key(
    settings: &Settings,
    new_key_file: Option<&Path>,
) -> Result<Option<PathBuf>> {
    if settings.database_url.is_some() {
        return Err(Error::Startup("database_url: a database's key cannot be rotated".into()));
    }
    let old = settings.master_key(true)?;
    let store = StoppedStore::open(settings, &old)?;
    if let Some(path) = new_key_file {
        let new = key_in(settings, path)?;
        if new.bytes() == old.bytes() {
            return Err(unusable(path, "it holds the present key"));
        }
        return store.rotate(&new, || Ok(())).map(|()| None);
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
fn key_in(settings: &Settings, path: &Path) -> Result<MasterKey> {
    let next =
        Settings { master_key: None, master_key_file: Some(path.into()), ..settings.clone() };
    if let Some(path) = next.master_key_path()?.filter(|path| !path.exists()) {
        create_atomically(&path, &line_of(&MasterKey::generate()))
            .map_err(|cause| unusable(&path, cause))?;
    }
    next.master_key(true)
}

fn line_of(key: &MasterKey) -> Zeroizing<Vec<u8>> {
    Zeroizing::new([key.to_base64().expose().as_bytes(), b"\n"].concat())
}

fn unusable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::Startup(format!("key file {}: {cause}", path.display()))
}
