//! Backups, restores, and replacing the master key.

use std::path::PathBuf;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use tokio::sync::oneshot;

use super::{Builder, Bus, Caller};
use crate::error::{Error, Result};
use crate::store::backup::{self, BackupSummary};
use crate::store::rotate_master_key;

impl Bus {
    /// Writes a consistent copy of the store to a new file, while publishing and delivery go on.
    ///
    /// The file gets its name only once it is whole and checked. It does not hold the master key.
    ///
    /// ```
    /// # hookloft::block_on(async {
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let [data, file, copy] = ["data", "backup", "copy"].map(|name| folder.path().join(name));
    /// let bus = hookloft::Bus::open(&data).await?;
    /// bus.publish("order.paid", 42).await?;
    /// bus.backup(&file).await?;
    ///
    /// let elsewhere =
    ///     hookloft::Bus::builder().data_dir(copy).master_key_file(data.with_extension("key"));
    /// assert_eq!(elsewhere.restore(&file).await?.events, 1);
    /// let restored = elsewhere.open().await?;
    /// # restored.shutdown().await?;
    /// # bus.shutdown().await }).unwrap();
    /// ```
    pub fn backup(
        &self,
        file: impl Into<PathBuf>,
    ) -> impl Future<Output = Result<BackupSummary>> + Send {
        let file = file.into();
        async move {
            let bytes = self.admin().backup_bytes()?;
            self.engine()?.detached(async move { backup::save(&file, bytes).await }).await
        }
    }
}

impl Caller {
    /// Admin only.
    pub(crate) fn backup_bytes(&self) -> Result<BoxStream<'static, Result<Bytes>>> {
        self.require_admin()?;
        Ok(backup::stream(self.bus.engine()?.store.clone()))
    }
}

impl Builder {
    /// Fills the empty `data_dir` or database from a file that [`Bus::backup`] wrote.
    ///
    /// It needs the master key of that time. After a failure the target is still empty.
    pub fn restore(
        &self,
        file: impl Into<PathBuf>,
    ) -> impl Future<Output = Result<BackupSummary>> + Send {
        let (settings, file) = (self.lasting_settings(), file.into());
        on_own_thread(async move { backup::restore(&settings?, &file).await })
    }

    /// Puts a store that no bus has open under a new master key. A crash meanwhile loses nothing.
    ///
    /// With `new_key_file`, the new key is the one in that file, which is made if it is missing.
    /// Without, the present key file gets a new key, and the result names a copy of the old one,
    /// which earlier backups need.
    pub fn rotate_master_key(
        &self,
        new_key_file: Option<PathBuf>,
    ) -> impl Future<Output = Result<Option<PathBuf>>> + Send {
        let settings = self.lasting_settings();
        on_own_thread(async move { rotate_master_key(&settings?, new_key_file.as_deref()).await })
    }
}

/// There is no engine yet to lend its runtime, and the caller may have none.
async fn on_own_thread<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let (reply, answer) = oneshot::channel();
    let run = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let _ = reply.send(runtime.map_err(Error::storage).and_then(|it| it.block_on(work)));
    };
    std::thread::Builder::new().spawn(run).map_err(Error::storage)?;
    answer.await.map_err(Error::storage)?
}
