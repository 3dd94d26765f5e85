//! The bytes of a backup.
//!
//! ```text
//! "hookloft backup\n" | version (4) | block ... | a block with no items
//! block: length of the items (4) | items | crc32 of all the blocks' lengths and items so far (4)
//! ```

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use crc32fast::Hasher;
use tokio::sync::mpsc;

use super::Item;
use crate::error::{Error, Result};

const MAGIC: &[u8; 16] = b"hookloft backup\n";
const VERSION: u32 = 1;
const BLOCK_BYTES: usize = 256 << 10;
/// Above any real block, so that a damaged length is known for what it is.
const MAX_BLOCK_BYTES: usize = 32 << 20;
/// A store holds on to old data for as long as a backup runs, so a stalled reader is given up.
const READER_PATIENCE: Duration = Duration::from_secs(60);

/// Turns items into a backup's bytes, no faster than they are read.
pub(crate) struct Export {
    bytes: mpsc::Sender<Bytes>,
    /// Sent with the first block, so that an export that is refused sends nothing.
    head: Vec<u8>,
    items: Vec<u8>,
    sum: Hasher,
}

impl Export {
    pub(super) fn new(bytes: mpsc::Sender<Bytes>) -> Self {
        let head = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
        Self { bytes, head, items: Vec::new(), sum: Hasher::new() }
    }

    pub(in crate::store) async fn push(&mut self, item: &Item) -> Result<()> {
        postcard::to_io(item, &mut self.items).map_err(Error::storage)?;
        if self.items.len() < BLOCK_BYTES { Ok(()) } else { self.send_block().await }
    }

    /// Marks the backup as whole.
    pub(in crate::store) async fn finish(mut self) -> Result<()> {
        if !self.items.is_empty() {
            self.send_block().await?;
        }
        self.send_block().await
    }

    async fn send_block(&mut self) -> Result<()> {
        let mut block = std::mem::take(&mut self.head);
        let start = block.len();
        block.extend((self.items.len() as u32).to_le_bytes());
        block.append(&mut self.items);
        self.sum.update(&block[start..]);
        block.extend(self.sum.clone().finalize().to_le_bytes());
        let sent = self.bytes.send_timeout(block.into(), READER_PATIENCE).await;
        sent.map_err(|_| Error::storage("the backup's reader has stopped reading"))
    }
}

/// Reads a backup's items. Each has been checked, and `None` comes only at a sound end.
pub(in crate::store) struct Import {
    path: PathBuf,
    file: BufReader<File>,
    /// Where the block being read begins, and where the next does.
    offsets: (u64, u64),
    items: Vec<u8>,
    used: usize,
    sum: Hasher,
}

impl Import {
    /// `name` is what errors call the file.
    pub fn new(file: io::Result<File>, name: &Path) -> Result<Self> {
        let mut file = BufReader::new(file.map_err(|cause| refuse(name, cause))?);
        let head = read_head(&mut file, name)?;
        Ok(Self {
            path: name.into(),
            file,
            offsets: (0, head.len() as u64),
            items: Vec::new(),
            used: 0,
            sum: Hasher::new(),
        })
    }

    pub fn next_item(&mut self) -> Result<Option<Item>> {
        if self.used == self.items.len() {
            self.read_block()?;
        }
        if self.items.is_empty() {
            return match self.file.read(&mut [0]).map_err(|cause| refuse(&self.path, cause))? {
                0 => Ok(None),
                _ => Err(refuse(&self.path, "it is damaged: there is more after its end")),
            };
        }
        let (item, rest) =
            postcard::take_from_bytes(&self.items[self.used..]).map_err(|_| self.damaged())?;
        self.used = self.items.len() - rest.len();
        Ok(Some(item))
    }

    /// The error for a block, or an item in it, that cannot be right.
    pub fn damaged(&self) -> Error {
        let offset = self.offsets.0;
        refuse(&self.path, format_args!("it is damaged in the block at offset {offset}"))
    }

    fn read_block(&mut self) -> Result<()> {
        let head = self.read_array()?;
        let length = u32::from_le_bytes(head) as usize;
        self.offsets = (self.offsets.1, self.offsets.1 + length as u64 + 8);
        if length > MAX_BLOCK_BYTES {
            return Err(self.damaged());
        }
        self.items.resize(length, 0);
        self.used = 0;
        self.file.read_exact(&mut self.items).map_err(|cause| unread(&self.path, cause))?;
        self.sum.update(&head);
        self.sum.update(&self.items);
        let is_sound = self.read_array()? == self.sum.clone().finalize().to_le_bytes();
        if is_sound { Ok(()) } else { Err(self.damaged()) }
    }

    fn read_array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.file.read_exact(&mut bytes).map(|()| bytes).map_err(|cause| unread(&self.path, cause))
    }
}

/// Reads and returns the bytes before the first block, unless they are not those of a backup.
pub(super) fn read_head(source: &mut impl Read, name: &Path) -> Result<Vec<u8>> {
    let (mut magic, mut version) = ([0; MAGIC.len()], [0; 4]);
    source.read_exact(&mut magic).map_err(|cause| unread(name, cause))?;
    if magic != *MAGIC {
        return Err(refuse(name, "it is not a hookloft backup"));
    }
    source.read_exact(&mut version).map_err(|cause| unread(name, cause))?;
    match u32::from_le_bytes(version) {
        VERSION => Ok([&magic[..], &version].concat()),
        other => Err(refuse(
            name,
            format_args!(
                "it has format {other}, and this version reads format {VERSION}; run a newer hookloft"
            ),
        )),
    }
}

fn unread(path: &Path, cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::UnexpectedEof => refuse(path, "it is cut short"),
        _ => refuse(path, cause),
    }
}

pub(super) fn refuse(path: &Path, cause: impl Display) -> Error {
    Error::Startup(format!("backup {}: {cause}", path.display()))
}
