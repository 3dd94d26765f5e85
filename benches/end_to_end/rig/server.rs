//! `hookloft serve` with its default settings, started by the tests' harness.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use url::Url;

use super::api::Api;
use super::ledger::Ledger;
use super::process::Process;
use crate::Result;
use crate::options::Options;
use crate::support::{self, Setup};
use crate::visitor::Visitor;

/// It is killed, and its data removed, when dropped.
pub struct Server {
    pub api: Api,
    running: support::Server,
}

fn client_of(server: &support::Server) -> Api {
    Api::new(server.address().port(), &server.key)
}

impl Server {
    pub fn start(options: &Options, settings: &[(&str, String)]) -> Result<Self> {
        let mut setup = Setup::embedded().unset("min_free_disk");
        for (name, value) in settings {
            setup = setup.set(name, value);
        }
        if let Some(url) = &options.database_url {
            let database = Database::create(url)?;
            setup = setup.set("database_url", database.url()).keep(database);
        }
        let running = setup.start();
        Ok(Self { api: client_of(&running), running })
    }

    pub fn process(&self) -> Process {
        Process(self.running.pid())
    }

    pub fn data_dir(&self) -> PathBuf {
        self.running.setup().data_dir()
    }

    /// A client of the console, signed in as the admin.
    pub fn console(&self) -> Api {
        client_of(&self.running).with_cookie(Visitor::signed_in(&self.running).cookie)
    }

    pub fn kill(&mut self) {
        self.running.kill();
    }

    /// Returns how long it took to be ready, to within the harness's polling of 25 ms.
    pub async fn start_again(&mut self) -> Result<Duration> {
        let began = Instant::now();
        self.running.start_again();
        self.api = client_of(&self.running);
        self.api.call("GET", "/readyz", b"").await?;
        Ok(began.elapsed())
    }

    /// Waits until all has arrived and the server has nothing left to send, so that no repeat is missed.
    pub async fn finish(&self, ledger: &Ledger) -> Result {
        ledger.drained().await?;
        self.api.reach("pending", 0).await
    }
}

/// An empty database, so that no run inherits another's rows. It is dropped with this.
pub struct Database {
    server: Url,
    name: String,
}

impl Database {
    pub fn create(server: &Url) -> Result<Self> {
        let name = format!("hookloft_bench_{:x}", rand::random::<u64>());
        psql(server, &format!("CREATE DATABASE {name}"))?;
        Ok(Self { server: server.clone(), name })
    }

    pub fn url(&self) -> Url {
        let mut url = self.server.clone();
        url.set_path(&self.name);
        url
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if let Err(error) = psql(&self.server, &format!("DROP DATABASE {} WITH (FORCE)", self.name))
        {
            eprintln!("{error}");
        }
    }
}

fn psql(server: &Url, sql: &str) -> Result {
    let status = Command::new("psql").args(["-Xqw", "-c", sql, server.as_str()]).status();
    ensure!(status.map_err(|error| format!("psql: {error}"))?.success(), "`{sql}` failed");
    Ok(())
}
