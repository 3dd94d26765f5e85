//! What can go wrong inside the embedded store, by what it takes to recover.

use std::io;

use crate::error::Error;

pub type Fallible<T> = Result<T, Fault>;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// Trying again later is enough.
    #[error("{0}")]
    Io(#[from] io::Error),
    /// sled takes no more writes until it has been opened again.
    #[error("the queues: {0}")]
    Queues(io::Error),
    /// They must be rebuilt from the log.
    #[error("the queues are damaged")]
    DamagedQueues,
    /// It must be rebuilt from the log.
    #[error("the history's index is damaged")]
    DamagedHistory,
    #[error("the queues are being loaded again")]
    Unloaded,
    /// An answer for the caller, with nothing wrong in the store.
    #[error(transparent)]
    Refused(#[from] Error),
}

/// Whether the system failed, as a full disk does, rather than a file being short or missing.
fn is_of_the_system(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidData, InvalidInput, NotFound, UnexpectedEof};
    !matches!(error.kind(), NotFound | UnexpectedEof | InvalidData | InvalidInput)
}

impl From<sled::Error> for Fault {
    fn from(error: sled::Error) -> Self {
        match error {
            sled::Error::Io(error) if is_of_the_system(&error) => Self::Queues(error),
            _ => Self::DamagedQueues,
        }
    }
}

impl From<lsm_tree::Error> for Fault {
    fn from(error: lsm_tree::Error) -> Self {
        match error {
            lsm_tree::Error::Io(error) if is_of_the_system(&error) => Self::Io(error),
            _ => Self::DamagedHistory,
        }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Refused(error) => error,
            fault => Self::storage(fault),
        }
    }
}
