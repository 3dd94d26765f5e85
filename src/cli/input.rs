//! Files and standard input, and their text as UTF-8 whichever way it was saved.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::Outcome;

pub(super) fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// The file, or standard input for `-`.
pub(super) fn open(path: &Path) -> Outcome<File> {
    let stdin = || io::stdin().as_fd().try_clone_to_owned().map(File::from);
    let file = if is_stdin(path) { stdin() } else { File::open(path) };
    Ok(file.map_err(|cause| format!("{}: {cause}", path.display()))?)
}

/// Follows a byte-order mark, and drops it. UTF-8 passes untouched, valid or not.
pub(super) fn decoded(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// All of a small file.
pub(super) fn read(path: &Path, most_bytes: usize) -> Outcome<Vec<u8>> {
    let mut text = Vec::new();
    let read = decoded(open(path)?).take(most_bytes as u64 + 1).read_to_end(&mut text);
    if read.map_err(|cause| format!("{}: {cause}", path.display()))? > most_bytes {
        return Err(format!("{}: must be at most {most_bytes} bytes", path.display()).into());
    }
    Ok(text)
}
