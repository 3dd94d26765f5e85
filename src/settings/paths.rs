//! Where a path really leads.

use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

/// The absolute path with no link, `.` or `..`. It is the same before and after the path is made.
pub(super) fn resolve(path: &Path) -> io::Result<PathBuf> {
    follow(path, &mut 0)
}

/// `links` counts those whose target does not exist yet, among which the system sees no loop.
fn follow(path: &Path, links: &mut u32) -> io::Result<PathBuf> {
    *links += 1;
    if *links > 40 {
        return Err(rustix::io::Errno::LOOP.into());
    }
    let mut resolved = PathBuf::new();
    for component in std::path::absolute(path)?.components() {
        if component == Component::ParentDir {
            resolved.pop();
            continue;
        }
        let next = resolved.join(component);
        resolved = match next.canonicalize() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => match fs::read_link(&next) {
                Ok(target) => follow(&resolved.join(target), links)?,
                Err(_) => next,
            },
            found => found?,
        };
    }
    Ok(resolved)
}

/// Whether something is mounted at this resolved path.
pub(super) fn is_mount_point(folder: &Path) -> bool {
    // A bind mount can be on its parent's device; only Linux has those, and it can tell.
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};
        let status = statx(CWD, folder, AtFlags::empty(), StatxFlags::empty());
        if status.is_ok_and(|status| status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)) {
            return true;
        }
    }
    let device = |path: &Path| fs::metadata(path).ok().map(|metadata| metadata.dev());
    device(folder).zip(folder.parent().and_then(device)).is_some_and(|(own, above)| own != above)
}
