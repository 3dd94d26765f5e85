//! The admin key, which only a process that serves or calls the API needs.

use std::path::PathBuf;

use super::{KeyFile, generate_api_key};
use crate::error::Result;
use crate::files;
use crate::settings::{Settings, parse, refused};
use crate::signing::Secret;

/// The admin key, and where it came from.
#[derive(Debug, Clone)]
pub(crate) struct AdminKey {
    pub key: Secret,
    /// `None` if the `admin_key` setting gave it.
    pub path: Option<PathBuf>,
    pub just_made: bool,
}

impl Settings {
    /// Finds the admin key, and makes it if there is none.
    pub fn admin_key(&self) -> Result<AdminKey> {
        if let Some(found) = self.existing_admin_key()? {
            return Ok(found);
        }
        let file = self.admin_key_file()?;
        let just_made = file.create(&generate_api_key())?;
        let found = self.existing_admin_key()?.ok_or_else(|| file.error("no such file"))?;
        Ok(AdminKey { just_made, ..found })
    }

    /// Finds the admin key and writes nothing, as a client must.
    pub fn existing_admin_key(&self) -> Result<Option<AdminKey>> {
        if let Some(key) = &self.admin_key {
            return Ok(Some(AdminKey { key: key.clone(), path: None, just_made: false }));
        }
        let file = self.admin_key_file()?;
        let Some(text) = file.read()? else { return Ok(None) };
        let key = parse::api_key(&text).map_err(|cause| file.error(cause))?;
        Ok(Some(AdminKey { key, path: Some(file.path), just_made: false }))
    }

    /// Replaces the key in `<data_dir>.admin-key`.
    pub fn reset_admin_key(&self) -> Result<AdminKey> {
        if self.admin_key.is_some() {
            return Err(refused("admin_key", "the key comes from this setting; change it there"));
        }
        let (file, key) = (self.admin_key_file()?, generate_api_key());
        file.write(&key, |path, line| files::write_atomically(path, line))?;
        Ok(AdminKey { key, path: Some(file.path), just_made: true })
    }

    pub(super) fn admin_key_file(&self) -> Result<KeyFile> {
        KeyFile::beside(&self.resolved_data_dir()?, "admin_key", ".admin-key")
    }
}
