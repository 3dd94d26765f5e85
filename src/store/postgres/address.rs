//! Finds the primary among the database's hosts.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, Error, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

type Connection =
    tokio_postgres::Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>;

/// Where the database is, and how to trust it.
#[derive(Clone)]
pub(super) struct Address {
    /// One for each host, since the library's own fallback waits for ever on a host that accepts
    /// a connection and then says nothing. Never empty.
    pub hosts: Arc<[Config]>,
    pub tls: MakeRustlsConnect,
    /// How long each host gets.
    pub patience: Duration,
    pub last_good: Arc<AtomicUsize>,
}

impl Address {
    /// Long enough to try every host.
    pub fn connect_patience(&self) -> Duration {
        self.patience.saturating_mul(self.hosts.len() as u32 + 1)
    }

    /// The last host tried has no time limit but the caller's.
    pub async fn connect(&self) -> Result<(Client, Connection), Error> {
        let (first, count) = (self.last_good.load(Ordering::Relaxed), self.hosts.len());
        let connect = async |step: usize| {
            let host = (first + step) % count;
            let connected = self.hosts[host].connect(self.tls.clone()).await;
            connected.inspect(|_| self.last_good.store(host, Ordering::Relaxed))
        };
        for step in 0..count - 1 {
            if let Ok(Ok(connected)) = timeout(self.patience, connect(step)).await {
                return Ok(connected);
            }
        }
        connect(count - 1).await
    }
}

impl deadpool_postgres::Connect for Address {
    fn connect(&self, _: &Config) -> BoxFuture<'_, Result<(Client, JoinHandle<()>), Error>> {
        Box::pin(async {
            let (client, connection) = self.connect().await?;
            // The statements that it fails say why.
            Ok((client, tokio::spawn(async { drop(connection.await) })))
        })
    }
}
