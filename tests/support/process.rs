//! A child process that cannot outlive its test.

use std::io::Write;
use std::process::{Child, Command, ExitStatus, Stdio};

use super::poll;

/// Sends each signal that it reads, and kills when its input ends, as it does however this
/// process dies.
const WATCHDOG: &str =
    r#"while read -r signal; do kill -s "$signal" "$0"; done; kill -s KILL "$0""#;

pub struct Process {
    child: Child,
    watchdog: Child,
}

impl Process {
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        let program = command.get_program().to_owned();
        let child = command.spawn().unwrap_or_else(|error| panic!("{program:?}: {error}"));
        let watchdog = Command::new("sh")
            .args(["-c", WATCHDOG, &child.id().to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        Self { child, watchdog }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// For its pipes.
    pub fn child(&mut self) -> &mut Child {
        &mut self.child
    }

    /// Sends a signal by its short name, such as `TERM`, and does not wait.
    pub fn signal(&mut self, name: &str) {
        writeln!(self.watchdog.stdin.as_mut().unwrap(), "{name}").unwrap();
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap().inspect(|_| self.dismiss_watchdog())
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        poll(|| self.exit_status().ok_or_else(|| "the process is still running".into()))
    }

    /// Once the child has been waited for, its id may become another's.
    fn dismiss_watchdog(&mut self) {
        let _ = self.watchdog.kill();
        let _ = self.watchdog.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        self.dismiss_watchdog();
        let _ = self.child.wait();
    }
}
