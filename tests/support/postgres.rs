//! A throwaway PostgreSQL on loopback. The library's own tests include this file too.

use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Once, OnceLock};
use std::{env, fs, io};

const BIN: &str = "HOOKLOFT_TEST_POSTGRES_BIN";

/// Stops the server and removes its folder when its input ends, as it does however this process dies.
const WATCHDOG: &str = r#"read -r _; "$0/pg_ctl" stop -D data -m immediate; rm -rf "$1""#;

pub struct Postgres {
    bin: PathBuf,
    folder: PathBuf,
    /// Who runs it, where this process is root: PostgreSQL refuses to be.
    user: Option<(u32, u32)>,
    pub port: u16,
    databases: AtomicUsize,
    watchdog: Option<Child>,
}

/// An empty database, which is dropped with this.
pub struct Database {
    pub server: Arc<Postgres>,
    name: String,
}

#[track_caller]
fn output(command: &mut Command) -> Result<String, String> {
    let output = command.stdin(Stdio::null()).output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

impl Postgres {
    /// A server of the caller's own. `None`, with a note that `what` is left out, if there is no way to.
    pub fn start(what: &str) -> Option<Arc<Self>> {
        let Some(bin) = env::var_os(BIN) else {
            assert!(env::var_os("CI").is_none(), "{BIN} must be set where CI is");
            static NOTE: Once = Once::new();
            // Straight to the stream, since the test runner hides what a passing test prints.
            let note =
                format!("\nLEFT OUT: {what}. To run them, set {BIN} to PostgreSQL's bin folder.\n");
            NOTE.call_once(|| io::stderr().write_all(note.as_bytes()).unwrap());
            return None;
        };
        let folder =
            tempfile::Builder::new().prefix("hookloft-postgres-").tempdir().unwrap().keep();
        let id =
            |flag| output(Command::new("id").args([flag, "postgres"])).unwrap().parse().unwrap();
        let user = (folder.metadata().unwrap().uid() == 0).then(|| (id("-u"), id("-g")));
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut server =
            Self { bin: bin.into(), folder, user, port, databases: 0.into(), watchdog: None };
        server.give(&server.folder);
        let mut watchdog = server.command("sh");
        watchdog.args(["-c", WATCHDOG]).args([&server.bin, &server.folder]).process_group(0);
        watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        server.watchdog = Some(watchdog.spawn().unwrap());
        let initdb = [
            "-D",
            "data",
            "-U",
            "postgres",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-locale",
            "--no-sync",
        ];
        output(server.tool("initdb").args(initdb)).unwrap();
        server.configure(&format!(
            "port = {port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\nmax_connections = 400"
        ));
        server.start_again();
        Some(Arc::new(server))
    }

    /// The one server that this process's tests share.
    pub fn shared(what: &str) -> Option<Arc<Self>> {
        static SHARED: OnceLock<Option<Arc<Postgres>>> = OnceLock::new();
        SHARED.get_or_init(|| Self::start(what)).clone()
    }

    fn give(&self, path: &Path) {
        chown(path, self.user.map(|user| user.0), self.user.map(|user| user.1)).unwrap();
    }

    fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        if let Some((user, group)) = self.user {
            command.uid(user).gid(group);
        }
        command.current_dir(&self.folder);
        command
    }

    fn tool(&self, name: &str) -> Command {
        self.command(self.bin.join(name))
    }

    /// Adds lines to `postgresql.conf`, for the next start.
    pub fn configure(&self, lines: &str) {
        let path = self.folder.join("data/postgresql.conf");
        writeln!(fs::File::options().append(true).open(path).unwrap(), "{lines}").unwrap();
    }

    /// Writes a file into its data folder.
    pub fn put_file(&self, name: &str, text: &str) {
        let path = self.folder.join("data").join(name);
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        self.give(&path);
    }

    pub fn start_again(&self) {
        let started = output(self.tool("pg_ctl").args(["start", "-w", "-D", "data", "-l", "log"]));
        assert!(started.is_ok(), "{started:?}: {:?}", fs::read_to_string(self.folder.join("log")));
    }

    /// With no checkpoint and no goodbye, so that the next start recovers from the log.
    pub fn crash(&self) {
        output(self.tool("pg_ctl").args(["stop", "-w", "-D", "data", "-m", "immediate"])).unwrap();
    }

    /// Makes a standby that has everything so far, and will get nothing more.
    pub fn make_stale_standby(&self) {
        let source = format!("postgres://postgres@127.0.0.1:{}", self.port);
        output(self.tool("pg_basebackup").args(["-D", "standby", "-c", "fast", "-d", &source]))
            .unwrap();
    }

    /// Crashes, and promotes the standby on the same port.
    pub fn fail_over(&self) {
        self.crash();
        fs::remove_dir_all(self.folder.join("data")).unwrap();
        fs::rename(self.folder.join("standby"), self.folder.join("data")).unwrap();
        self.put_file("standby.signal", "");
        self.start_again();
        output(self.tool("pg_ctl").args(["promote", "-w", "-D", "data"])).unwrap();
    }

    fn sql(&self, database: &str, sql: &str) -> Result<String, String> {
        let url = format!("postgres://postgres@127.0.0.1:{}/{database}", self.port);
        output(self.tool("psql").args(["-XAtq", "-c", sql, &url]))
    }

    pub fn database(self: Arc<Self>) -> Database {
        let name = format!("test_{}", self.databases.fetch_add(1, Ordering::Relaxed));
        self.sql("postgres", &format!("CREATE DATABASE {name}")).unwrap();
        Database { server: self, name }
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Waiting closes its input.
        let _ = self.watchdog.take().map(|mut watchdog| watchdog.wait());
    }
}

impl Database {
    pub fn url(&self) -> String {
        self.url_through(self.server.port)
    }

    pub fn url_through(&self, port: u16) -> String {
        format!("postgres://postgres@127.0.0.1:{port}/{}", self.name)
    }

    /// Returns the rows, a line each.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        self.server.sql(&self.name, &format!("SET search_path = hookloft; {sql}")).unwrap()
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let _ = self.server.sql("postgres", &format!("DROP DATABASE {} WITH (FORCE)", self.name));
    }
}
