//! A real `hookloft serve`, in a folder of its own.

use std::any::Any;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tempfile::TempDir;

use super::{Api, Database, Postgres, Process, poll};

pub const BINARY: &str = env!("CARGO_BIN_EXE_hookloft");

/// How a server is started. Settings reach it as variables.
pub struct Setup {
    folder: TempDir,
    variables: BTreeMap<String, String>,
    arguments: Vec<String>,
    kept: Vec<Box<dyn Any + Send + Sync>>,
}

fn variable(setting: &str) -> String {
    format!("HOOKLOFT_{}", setting.to_uppercase())
}

impl Setup {
    /// For a test that must hold on every store. This is the one place that chooses the store:
    /// PostgreSQL if `HOOKLOFT_TEST_STORE` is `postgres`.
    pub fn any_store() -> Self {
        if std::env::var_os("HOOKLOFT_TEST_STORE").is_none_or(|store| store != "postgres") {
            return Self::embedded();
        }
        let server = Postgres::shared("the server's tests on PostgreSQL");
        let database = server.expect("HOOKLOFT_TEST_STORE asks for PostgreSQL").database();
        Self::embedded().set("database_url", database.url()).keep(database)
    }

    /// For a test of the embedded store itself: its files, its folder, its disk.
    pub fn embedded() -> Self {
        let folder = tempfile::Builder::new().prefix("hookloft-test-").tempdir().unwrap();
        Self { folder, variables: BTreeMap::new(), arguments: Vec::new(), kept: Vec::new() }
            .set("listen", "127.0.0.1:0")
            .set("allow_networks", "127.0.0.1/32")
            .set("min_free_disk", "1MiB")
            .set("admin_key", format!("sk_live_{:032x}", rand::random::<u128>()))
            .set("master_key", STANDARD.encode(rand::random::<[u8; 32]>()))
    }

    pub fn set(self, setting: &str, value: impl ToString) -> Self {
        self.env(&variable(setting), value)
    }

    /// Leaves a setting at the product's default.
    pub fn unset(mut self, setting: &str) -> Self {
        self.variables.remove(&variable(setting));
        self
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.variables.insert(name.into(), value.to_string());
        self
    }

    /// Adds arguments after `serve`.
    pub fn args(mut self, arguments: &[&str]) -> Self {
        self.arguments.extend(arguments.iter().map(ToString::to_string));
        self
    }

    /// Keeps something, such as a database, until the server is gone.
    pub fn keep(mut self, guard: impl Any + Send + Sync) -> Self {
        self.kept.push(Box::new(guard));
        self
    }

    pub fn setting(&self, setting: &str) -> Option<&str> {
        self.variables.get(&variable(setting)).map(String::as_str)
    }

    /// The server's working folder, which is removed at the end.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder().join(self.setting("data_dir").unwrap_or("hookloft-data"))
    }

    /// The binary, in the server's folder and with its settings, but with no arguments.
    pub fn command(&self) -> Command {
        let mut command = Command::new(BINARY);
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"HOOKLOFT_") {
                command.env_remove(name);
            }
        }
        command.current_dir(self.folder()).envs(&self.variables).stdin(Stdio::null());
        command
    }

    #[track_caller]
    pub fn start(self) -> Server {
        let api = Api { address: Arc::default(), key: String::new(), workspace: "default".into() };
        let mut server = Server { process: None, api, setup: Some(self) };
        server.start_again();
        server
    }

    /// Starts a server that must fail to start, and returns what it said.
    #[track_caller]
    pub fn refusal(&self) -> String {
        let log = tempfile::NamedTempFile::new().unwrap();
        let status = self.spawn(log.path()).wait();
        let said = fs::read_to_string(log.path()).unwrap();
        assert!(matches!(status.code(), Some(1 | 2)), "the start ended with {status}: {said}");
        said
    }

    fn spawn(&self, log: &Path) -> Process {
        let log = File::options().create(true).append(true).open(log).unwrap();
        let mut command = self.command();
        command.arg("serve").args(&self.arguments).stdout(log.try_clone().unwrap()).stderr(log);
        Process::spawn(&mut command)
    }
}

/// It derefs to the admin's [`Api`] for the workspace `default`. Dropping it kills the process.
pub struct Server {
    process: Option<Process>,
    api: Api,
    setup: Option<Setup>,
}

impl Server {
    #[track_caller]
    pub fn start() -> Self {
        Setup::any_store().start()
    }

    #[track_caller]
    pub fn with(setting: &str, value: impl ToString) -> Self {
        Setup::any_store().set(setting, value).start()
    }

    pub fn setup(&self) -> &Setup {
        self.setup.as_ref().unwrap()
    }

    /// Changes how it is next started.
    pub fn configure(&mut self, change: impl FnOnce(Setup) -> Setup) {
        self.setup = self.setup.take().map(change);
    }

    pub fn api(&self) -> Api {
        self.api.clone()
    }

    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the server is not running")
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("the server is not running").id()
    }

    /// Starts it on its folder, and returns once it listens.
    #[track_caller]
    pub fn start_again(&mut self) {
        assert!(self.process.is_none(), "the server is still running");
        // The only node of its database need not wait out the leases of its last life.
        for database in self.setup().kept.iter().filter_map(|it| it.downcast_ref::<Database>()) {
            database
                .sql("DO $$ BEGIN DELETE FROM nodes; EXCEPTION WHEN undefined_table THEN END $$");
        }
        let data_dir = self.setup().data_dir();
        let _ = fs::remove_file(data_dir.join("address"));
        self.process = Some(self.setup().spawn(&self.log_file()));
        let address = poll(|| {
            assert_eq!(self.process().exit_status(), None, "the server did not start");
            let text = fs::read_to_string(data_dir.join("address")).map_err(|it| it.to_string())?;
            text.trim().trim_start_matches("http://").parse().map_err(|_| text)
        });
        *self.api.address.lock() = Some(address);
        self.api.key = self.setup().setting("admin_key").map(String::from).unwrap_or_else(|| {
            fs::read_to_string(data_dir.with_added_extension("admin-key")).unwrap().trim().into()
        });
    }

    /// Sends SIGTERM, and expects a clean exit.
    #[track_caller]
    pub fn stop(&mut self) {
        self.process().signal("TERM");
        let status = self.wait_for_exit();
        assert!(status.success(), "the server stopped with {status}");
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        let status = self.process().wait();
        self.kill();
        status
    }

    /// Sends SIGKILL, and waits.
    pub fn kill(&mut self) {
        *self.api.address.lock() = None;
        self.process = None;
    }

    #[track_caller]
    pub fn restart(&mut self) {
        self.stop();
        self.start_again();
    }

    #[track_caller]
    pub fn kill_and_restart(&mut self) {
        self.kill();
        self.start_again();
    }

    /// All that it has written to its output and its errors, over every start.
    pub fn log(&self) -> String {
        fs::read_to_string(self.log_file()).unwrap_or_default()
    }

    fn log_file(&self) -> PathBuf {
        self.setup().folder().join("server.log")
    }

    /// Linux only.
    pub fn open_files(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().count()
    }

    /// Resident bytes that no file backs. Linux only.
    pub fn memory(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024
    }
}

impl Deref for Server {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        let log = if self.setup.is_some() { self.log() } else { String::new() };
        if std::thread::panicking() {
            eprintln!("--- the server's log\n{log:.6000}");
        } else {
            // The engine outlives many a panic, so a test could pass over one.
            assert!(!log.contains("panicked at"), "the server panicked:\n{log:.6000}");
        }
    }
}
