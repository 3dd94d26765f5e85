//! Connections to the database. Nothing waits on one for ever, even when packets just vanish.

use std::time::Duration;

use deadpool_postgres::{Manager, Object, Pool, PoolError};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use super::address::Address;
use crate::error::{Error, Result};

/// Every statement is written for one plan, by index, whatever size its tables have at the time.
const SESSION: &str = "
    SET search_path = hookloft; SET default_transaction_isolation = 'read committed';
    SET plan_cache_mode = force_generic_plan; SET jit = off; SET max_parallel_workers_per_gather = 0;
    SET enable_seqscan = off; SET enable_bitmapscan = off;
    SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_memoize = off;
    SET idle_in_transaction_session_timeout = '60s'; SET lock_timeout = 0;
    SET tcp_keepalives_idle = 10; SET tcp_user_timeout = 30000;
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') <> 'remote_apply';
    DO $$ BEGIN IF to_regproc('note_timeline') IS NOT NULL THEN PERFORM note_timeline(); END IF; END $$;";

/// How long a statement that serves a caller may take.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
/// The same for migrations, backups and vacuums.
pub(super) const LONG_PATIENCE: Duration = Duration::from_secs(3600);

pub(super) type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

/// Why the database cannot be used, while it cannot.
pub(super) type Outage = watch::Receiver<Option<Error>>;

/// A pool of connections for one kind of work, so that no kind waits behind another.
pub(super) struct Link {
    pool: Pool,
    patience: Duration,
    connect_patience: Duration,
    /// Calls end as soon as there is one.
    outage: Outage,
    /// A connection from before this may be dead without knowing it.
    last_silence: Mutex<Option<Instant>>,
}

/// Says what went wrong, without the values that the server's details may quote.
pub(super) fn fault(error: tokio_postgres::Error) -> Error {
    Error::storage(match (error.as_db_error(), std::error::Error::source(&error)) {
        (Some(refusal), _) => format!("{} ({})", refusal.message(), refusal.code().code()),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    })
}

fn silent() -> Error {
    Error::storage("the database did not answer in time")
}

impl Link {
    pub fn new(address: &Address, size: usize, patience: Duration, outage: Outage) -> Result<Self> {
        let manager =
            Manager::from_connect(Default::default(), address.clone(), Default::default());
        Ok(Self {
            pool: Pool::builder(manager).max_size(size).build().map_err(Error::storage)?,
            connect_patience: address.connect_patience(),
            last_silence: Mutex::default(),
            patience,
            outage,
        })
    }

    /// One connection that heeds no outage.
    pub fn alone(address: &Address, patience: Duration) -> Result<Self> {
        Self::new(address, 1, patience, watch::channel(None).1)
    }

    /// Runs one statement, as a transaction of its own.
    pub async fn query(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        let mut outage = self.outage.clone();
        let outage = async { outage.wait_for(Option::is_some).await.ok()?.clone() };
        let work = async {
            let session = self.session().await?;
            let rows = session.query(sql, params).await?;
            session.finish();
            Ok(rows)
        };
        let result = tokio::select! {
            biased;
            Some(error) = outage => Err(error),
            result = work => result,
        };
        if result.as_ref().is_err_and(|error| *error == silent()) {
            self.distrust();
        }
        result
    }

    pub async fn one(&self, sql: &str, params: Params<'_>) -> Result<Row> {
        self.query(sql, params).await?.pop().ok_or_else(|| Error::storage("a row is missing"))
    }

    /// Has the connections that exist now replaced, as each is next needed.
    pub fn distrust(&self) {
        *self.last_silence.lock() = Some(Instant::now());
    }

    pub async fn session(&self) -> Result<Session> {
        let open = async {
            loop {
                let client = self.pool.get().await.map_err(|error| match error {
                    PoolError::Backend(error) => fault(error),
                    PoolError::Closed => Error::ShutDown,
                    error => Error::storage(error),
                })?;
                let metrics = *Object::metrics(&client);
                let session = Session { client: Some(client), patience: self.patience };
                if metrics.recycle_count == 0 {
                    let limit = self.patience.as_millis();
                    session.run(&format!("{SESSION} SET statement_timeout = {limit}")).await?;
                } else if self.last_silence.lock().is_some_and(|at| metrics.created < at.into_std())
                {
                    continue;
                }
                return Ok(session);
            }
        };
        timeout(self.connect_patience.max(self.patience.min(PATIENCE)), open)
            .await
            .map_err(|_| silent())?
    }

    pub fn close(&self) {
        self.pool.close();
    }
}

/// A connection in use. Unless it is finished, it may be busy or in a transaction, so it is closed.
pub(super) struct Session {
    client: Option<Object>,
    patience: Duration,
}

impl Session {
    pub async fn query(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        let client = self.client.as_ref().ok_or(Error::ShutDown)?;
        self.wait(async { client.query(&client.prepare_cached(sql).await?, params).await }).await
    }

    pub async fn one(&self, sql: &str, params: Params<'_>) -> Result<Row> {
        self.query(sql, params).await?.pop().ok_or_else(|| Error::storage("a row is missing"))
    }

    /// Runs any number of statements that have no parameters.
    pub async fn run(&self, sql: &str) -> Result<()> {
        self.wait(self.client.as_ref().ok_or(Error::ShutDown)?.batch_execute(sql)).await
    }

    async fn wait<T>(
        &self,
        work: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        timeout(self.patience, work).await.map_err(|_| silent())?.map_err(fault)
    }

    pub fn finish(mut self) {
        self.client = None;
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        drop(self.client.take().map(Object::take));
    }
}
