//! Writing small files so that a power cut leaves the old content or the new, and nothing between.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use tempfile::NamedTempFile;

const STAGED_PREFIX: &str = ".hookloft-staged-";

/// Makes or replaces a file that only its owner can read. A replaced file keeps its owner, or a
/// command run with `sudo` would take it from the server.
pub(crate) fn write_atomically(path: impl AsRef<Path>, bytes: &[u8]) -> io::Result<()> {
    let path = path.as_ref();
    let file = staged(path, bytes)?;
    fchown(&file, path.metadata().ok().map(|old| old.uid()), None)?;
    file.persist(path)?;
    sync_folder(folder_of(path))
}

/// Like [`write_atomically`], but leaves a file that exists alone. Says whether it made one.
pub(crate) fn create_atomically(path: &Path, bytes: &[u8]) -> io::Result<bool> {
    let made = match staged(path, bytes)?.persist_noclobber(path) {
        Ok(_) => true,
        Err(failure) if failure.error.kind() == io::ErrorKind::AlreadyExists => false,
        Err(failure) => return Err(failure.error),
    };
    // The loser of a race syncs too: it may rely on the file before the winner gets this far.
    sync_folder(folder_of(path))?;
    Ok(made)
}

/// Makes or replaces a file, which is locked from before it has its name until the result is dropped.
#[cfg(feature = "server")]
pub(crate) fn write_locked(path: &Path, bytes: &[u8]) -> io::Result<File> {
    let file = staged(path, bytes)?;
    file.as_file().lock()?;
    Ok(file.persist(path)?)
}

/// Makes the names in a folder durable. Syncing a new file does not do that for its name.
pub(crate) fn sync_folder(path: impl AsRef<Path>) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Durably makes the folders that lead to `path`.
pub(crate) fn create_parents(path: &Path) -> io::Result<()> {
    let folder = folder_of(path);
    let missing: Vec<_> = folder.ancestors().take_while(|ancestor| !ancestor.exists()).collect();
    fs::create_dir_all(folder)?;
    missing.into_iter().try_for_each(|made| sync_folder(folder_of(made)))
}

/// A synced file of mode 0600 beside `path`, which is removed unless it is persisted.
fn staged(path: &Path, bytes: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::with_prefix_in(STAGED_PREFIX, folder_of(path))?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    Ok(file)
}

/// Whether it is a file on its way to its name, or one that a crash left so.
pub(crate) fn is_staged(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(STAGED_PREFIX))
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn writing_replaces_creating_does_not_and_neither_leaves_litter() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a/b/file");
        create_parents(&path).unwrap();
        assert!(create_atomically(&path, b"first").unwrap());
        assert!(!create_atomically(&path, b"second").unwrap());
        assert_eq!(fs::read(&path).unwrap(), b"first");
        write_atomically(&path, b"third").unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"third");
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(fs::read_dir(folder_of(&path)).unwrap().count(), 1);
    }

    #[test]
    fn a_replaced_file_keeps_its_owner() {
        let file = NamedTempFile::new().unwrap();
        // Only root can give it away, and only root could take it.
        let _ = fchown(&file, Some(12345), None);
        let owner = file.path().metadata().unwrap().uid();
        write_atomically(&file, b"new").unwrap();
        assert_eq!(file.path().metadata().unwrap().uid(), owner);
    }
}
