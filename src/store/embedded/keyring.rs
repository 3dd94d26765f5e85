//! The workspaces' keys, wrapped by the master key.
//!
//! They live outside the log, so that erasing a workspace can destroy its key, and in two copies,
//! since nothing can rebuild them.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::folder::Folder;
use crate::error::{Error, Result};
use crate::files::write_atomically;
use crate::model::WorkspaceNo;
use crate::settings::{MasterKey, Settings};
use crate::store::backup::WrappedKey;
use crate::store::cipher::{Cipher, Purpose};

pub(super) struct Keyring {
    paths: [PathBuf; 2],
    master: Cipher,
    /// Held while the files are written.
    writing: Mutex<()>,
    ring: RwLock<Ring>,
    ciphers: RwLock<HashMap<WorkspaceNo, Arc<Cipher>>>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Ring {
    generation: u64,
    /// By workspace number; `None` once erased. Keys are made ahead, so that few creations write.
    keys: Vec<Option<[u8; 32]>>,
}

impl Keyring {
    /// Reads the newer sound copy, and mends the other from it.
    pub fn open(folder: &Folder, master: &MasterKey) -> Result<Self> {
        let keyring = Self {
            paths: folder.keyrings(),
            master: Cipher::new(master.bytes())?,
            writing: Mutex::default(),
            ring: RwLock::default(),
            ciphers: RwLock::default(),
        };
        let files = keyring.paths.each_ref().map(read_checked);
        let rings = files.each_ref().map(|file| keyring.unwrap_ring(file.as_ref().ok()?));
        let ring = match (rings.iter().flatten().max_by_key(|ring| ring.generation), &files) {
            (Some(ring), _) => ring.clone(),
            _ if !folder.holds_a_store() => Ring::default(),
            (None, [Err(error), Err(_)]) => {
                let path = keyring.paths[0].display();
                return Err(Error::Startup(format!(
                    "neither copy of {path} can be read ({error}); restore a backup"
                )));
            }
            _ => {
                return Err(Error::Startup(
                    "master_key is not the key that this store was made with".into(),
                ));
            }
        };
        if rings.iter().any(|copy| copy.as_ref() != Some(&ring)) {
            keyring.write(&ring)?;
        }
        *keyring.ring.write() = ring;
        Ok(keyring)
    }

    pub fn cipher(&self, workspace: WorkspaceNo) -> Result<Arc<Cipher>> {
        if let Some(cipher) = self.ciphers.read().get(&workspace) {
            return Ok(cipher.clone());
        }
        let ring = self.ring.read();
        let key = ring.keys.get(workspace.0 as usize).and_then(Option::as_ref);
        let cipher = Arc::new(Cipher::new(key.ok_or(Error::NotFound("workspace"))?)?);
        Ok(self.ciphers.write().entry(workspace).or_insert(cipher).clone())
    }

    /// The first number from `least` on that has a key, which is durable.
    pub fn reserve(&self, least: WorkspaceNo) -> Result<WorkspaceNo> {
        let first = least.0 as usize;
        let usable =
            |ring: &Ring| (first..ring.keys.len()).find(|&number| ring.keys[number].is_some());
        if usable(&self.ring.read()).is_none() {
            let length = |keys: usize| keys.max(first) * 5 / 4 + 16;
            self.update(|keys| keys.resize_with(length(keys.len()), || Some(rand::random())))?;
        }
        let number = usable(&self.ring.read()).and_then(|number| u32::try_from(number).ok());
        number
            .map(WorkspaceNo)
            .ok_or_else(|| Error::LimitReached("no workspace number is left".into()))
    }

    /// Makes all that these workspaces stored unreadable.
    pub fn destroy(&self, workspaces: &[WorkspaceNo]) -> Result<()> {
        self.update(|keys| {
            for workspace in workspaces {
                keys.get_mut(workspace.0 as usize).map(Option::take);
            }
        })?;
        self.ciphers.write().retain(|workspace, _| !workspaces.contains(workspace));
        Ok(())
    }

    /// Every key that has not been destroyed, for a backup.
    pub fn wrapped(&self) -> Result<HashMap<WorkspaceNo, WrappedKey>> {
        let ring = self.ring.read();
        let keys = (0..).map(WorkspaceNo).zip(&ring.keys);
        keys.filter_map(|(number, key)| Some((number, key.as_ref()?)))
            .map(|(number, key)| Ok((number, WrappedKey::new(&self.master, key)?)))
            .collect()
    }

    /// Takes in the keys of a backup.
    pub fn restore(&self, wrapped: &[(WorkspaceNo, WrappedKey)]) -> Result<()> {
        let length = wrapped.iter().map(|(number, _)| number.0 as usize + 1).max();
        let mut restored = vec![None; length.unwrap_or(0)];
        for (number, key) in wrapped {
            restored[number.0 as usize] = Some(key.open(&self.master)?);
        }
        self.update(|keys| *keys = restored)
    }

    fn update(&self, change: impl FnOnce(&mut Vec<Option<[u8; 32]>>)) -> Result<()> {
        let _writing = self.writing.lock();
        let mut ring = self.ring.read().clone();
        ring.generation += 1;
        change(&mut ring.keys);
        self.write(&ring)?;
        *self.ring.write() = ring;
        Ok(())
    }

    fn write(&self, ring: &Ring) -> Result<()> {
        let file = self.wrap_ring(ring)?;
        self.paths.iter().try_for_each(|path| write_atomically(path, &file)).map_err(Error::storage)
    }

    fn wrap_ring(&self, ring: &Ring) -> Result<Vec<u8>> {
        let text = Zeroizing::new(postcard::to_stdvec(ring).map_err(Error::storage)?);
        let mut file = self.master.seal(Purpose::Keyring, &text)?;
        file.extend(crc32fast::hash(&file).to_le_bytes());
        Ok(file)
    }

    fn unwrap_ring(&self, sealed: &[u8]) -> Option<Ring> {
        postcard::from_bytes(&Zeroizing::new(self.master.open(Purpose::Keyring, sealed)?)).ok()
    }
}

/// The keyring of a store that nothing else can open meanwhile.
pub(in crate::store) struct StoppedStore {
    keyring: Keyring,
    _lock: Folder,
}

impl StoppedStore {
    pub fn open(settings: &Settings, master: &MasterKey) -> Result<Self> {
        let folder = Folder::existing(&settings.data_dir)?;
        Ok(Self { keyring: Keyring::open(&folder, master)?, _lock: folder })
    }

    /// Puts the keys under another master key. `switch` makes that the one that a start is given.
    ///
    /// While it runs there is a copy for each master key, so a crash at any point leaves a store
    /// that opens, and that mends its other copy.
    pub fn rotate(mut self, new: &MasterKey, switch: impl FnOnce() -> Result<()>) -> Result<()> {
        let keyring = &mut self.keyring;
        keyring.master = Cipher::new(new.bytes())?;
        let file = keyring.wrap_ring(&keyring.ring.read())?;
        write_atomically(&keyring.paths[0], &file).map_err(Error::storage)?;
        switch()?;
        write_atomically(&keyring.paths[1], &file).map_err(Error::storage)
    }
}

/// The checksum tells a damaged file from a wrong master key.
fn read_checked(path: &PathBuf) -> io::Result<Vec<u8>> {
    match fs::read(path)?.split_last_chunk() {
        Some((sealed, sum)) if crc32fast::hash(sealed).to_le_bytes() == *sum => Ok(sealed.to_vec()),
        _ => Err(io::Error::other("it is damaged")),
    }
}
