//! The master key, and the files beside `data_dir` that hold keys by default.

#[cfg(any(feature = "server", test))]
pub(super) mod admin;
#[cfg(test)]
mod tests;

use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use zeroize::Zeroizing;

use super::{Settings, paths, refused};
use crate::error::{Error, Result};
use crate::files;
use crate::signing::Secret;

const MAX_FILE_BYTES: usize = 1024;

/// The key that wraps every other key in the store. It is wiped when dropped.
#[derive(Clone)]
pub(crate) struct MasterKey(Zeroizing<[u8; 32]>);

impl MasterKey {
    pub fn generate() -> Self {
        Self(Zeroizing::new(rand::random()))
    }

    pub fn bytes(&self) -> &[u8; 32] {
        &self.0
    }

    pub fn to_base64(&self) -> Secret {
        STANDARD.encode(self.bytes()).into()
    }
}

impl FromStr for MasterKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let expected = "expected 32 bytes in base64; `openssl rand -base64 32` makes a key";
        let bytes = Zeroizing::new(STANDARD.decode(text.trim()).map_err(|_| expected)?);
        Ok(Self(Zeroizing::new(bytes.as_slice().try_into().map_err(|_| expected)?)))
    }
}

impl fmt::Debug for MasterKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MasterKey(..)")
    }
}

/// A new key for the API, with 256 random bits.
pub(crate) fn generate_api_key() -> Secret {
    format!("sk_live_{}", hex::encode(rand::random::<[u8; 32]>())).into()
}

impl Settings {
    /// Finds the master key. One is made only for a store that does not exist yet.
    pub fn master_key(&self, store_exists: bool) -> Result<MasterKey> {
        self.check()?;
        if let Some(text) = &self.master_key {
            return text.expose().parse().map_err(|cause| refused("master_key", cause));
        }
        let file = self.master_key_location(paths::is_mount_point)?;
        let may_make = self.master_key_file.is_none() && !store_exists;
        if may_make && !file.path.exists() {
            file.create(&MasterKey::generate().to_base64())?;
        }
        let text = file.read()?.ok_or_else(|| match self.master_key_file {
            Some(_) => file.error("no such file"),
            None => file.error(
                "no such file, and neither a store nor a backup can be read without its key; \
                 put the file back, or set master_key or master_key_file",
            ),
        })?;
        text.parse().map_err(|cause| file.error(cause))
    }

    /// The file that holds the master key, or `None` if the `master_key` setting does.
    pub fn master_key_path(&self) -> Result<Option<PathBuf>> {
        let path = || Ok(self.master_key_location(paths::is_mount_point)?.path);
        self.master_key.is_none().then(path).transpose()
    }

    fn master_key_location(&self, is_mount_point: fn(&Path) -> bool) -> Result<KeyFile> {
        let data_dir = self.resolved_data_dir()?;
        let mut file = match &self.master_key_file {
            Some(path) => KeyFile { setting: "master_key_file", path: path.clone() },
            None if is_mount_point(&data_dir) => {
                let cause = "set this or master_key_file: data_dir is a mount point, so a key \
                             file beside it would be lost with the container";
                return Err(refused("master_key", cause));
            }
            None => KeyFile::beside(&data_dir, "master_key", ".key")?,
        };
        file.path = paths::resolve(&file.path).map_err(|cause| file.error(cause))?;
        if file.path.starts_with(&data_dir) {
            return Err(file.error("must be outside data_dir, or a copy of the data holds its key"));
        }
        Ok(file)
    }

    /// Every spelling of one folder must lead to the same key files.
    fn resolved_data_dir(&self) -> Result<PathBuf> {
        paths::resolve(&self.data_dir)
            .map_err(|cause| refused("data_dir", format!("{}: {cause}", self.data_dir.display())))
    }
}

/// A file that holds one key, on one line.
struct KeyFile {
    /// The setting that its errors name.
    setting: &'static str,
    path: PathBuf,
}

impl KeyFile {
    fn beside(data_dir: &Path, setting: &'static str, suffix: &str) -> Result<Self> {
        let at_root = || refused(setting, "must be set, since no file can lie beside data_dir");
        let mut name = data_dir.file_name().ok_or_else(at_root)?.to_owned();
        name.push(suffix);
        Ok(Self { setting, path: data_dir.with_file_name(name) })
    }

    fn error(&self, cause: impl Display) -> Error {
        // A key that was given in place of its file's name must not reach a log.
        let name = self.path.to_string_lossy();
        let tail = name.get(name.len().saturating_sub(44)..).unwrap_or_default();
        let shown = if tail.parse::<MasterKey>().is_ok() { "(a key, not a path)" } else { &name };
        refused(self.setting, format!("{shown}: {cause}"))
    }

    fn read(&self) -> Result<Option<Zeroizing<String>>> {
        let mut text = Zeroizing::new(String::with_capacity(2 * MAX_FILE_BYTES));
        let read = |file: File| file.take(MAX_FILE_BYTES as u64).read_to_string(&mut text);
        match File::open(&self.path).and_then(read) {
            Ok(_) => Ok(Some(text)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(self.error(error)),
        }
    }

    /// Whether this call made the file, rather than another process just before.
    fn create(&self, key: &Secret) -> Result<bool> {
        self.write(key, files::create_atomically)
    }

    fn write<T>(&self, key: &Secret, how: fn(&Path, &[u8]) -> io::Result<T>) -> Result<T> {
        let line = Zeroizing::new([key.expose(), "\n"].concat());
        files::create_parents(&self.path)
            .and_then(|()| how(&self.path, line.as_bytes()))
            .map_err(|cause| self.error(format!("cannot be written: {cause}")))
    }
}
