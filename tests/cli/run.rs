//! Running a command, and reading what it said.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use tempfile::NamedTempFile;

use crate::support::{Process, Receiver, Server, Setup, Value, outside, poll};

/// A command that has been started. Its input is open until it is waited for.
pub struct Run {
    pub process: Process,
    out: NamedTempFile,
    err: NamedTempFile,
}

/// Starts a command in a server's folder.
pub fn cli(server: &Server, arguments: &[&str]) -> Run {
    Run::start(server.setup().command().args(arguments))
}

/// As [`cli`], for arguments that are split at spaces.
pub fn line(server: &Server, line: &str) -> Run {
    cli(server, &line.split(' ').collect::<Vec<_>>())
}

/// The binary in an empty folder, which lasts as long as the setup.
pub fn alone() -> (Setup, Command) {
    let setup = Setup::embedded().unset("admin_key");
    let command = setup.command();
    (setup, command)
}

/// Starts a command against a mock of the server.
pub fn against(mock: &Receiver, arguments: &[&str]) -> (Setup, Run) {
    let (setup, mut command) = alone();
    let url = format!("http://{}", mock.address());
    command.args(arguments).args(["--url", &url, "--key", "sk_test", "--workspace", "default"]);
    (setup, Run::start(&mut command))
}

/// Starts a shell's command line on a terminal, with `$H` for the binary.
pub fn on_terminal(server: &Server, shell_line: &str) -> Option<Run> {
    let (mut script, binary) =
        (Command::new(outside::program("script")?), server.setup().command());
    script.envs(binary.get_envs().filter_map(|(name, value)| Some((name, value?))));
    script.env("H", binary.get_program()).env("TERM", "xterm").env("SHELL", "/bin/sh");
    script.current_dir(server.setup().folder());
    Some(Run::start(script.args(["-qec", shell_line, "/dev/null"])))
}

impl Run {
    pub fn start(command: &mut Command) -> Self {
        let [out, err] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.stdin(Stdio::piped()).stdout(out.reopen().unwrap()).stderr(err.reopen().unwrap());
        Self { process: Process::spawn(command), out, err }
    }

    pub fn feed(mut self, input: impl AsRef<[u8]>) -> Self {
        // It may rightly stop reading at a bad line.
        let _ = self.process.child().stdin.as_mut().unwrap().write_all(input.as_ref());
        self
    }

    pub fn out(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.out).unwrap()).into()
    }

    pub fn err(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.err).unwrap()).into()
    }

    #[track_caller]
    pub fn until_it_says(self, words: &str) -> Self {
        poll(|| match self.out() + &self.err() {
            said if said.contains(words) => Ok(()),
            said => Err(format!("no {words:?} in {said}")),
        });
        self
    }

    pub fn signal(mut self, name: &str) -> Self {
        self.process.signal(name);
        self
    }

    #[track_caller]
    fn expect_code(&mut self, codes: &[i32]) {
        drop(self.process.child().stdin.take());
        let status = self.process.wait();
        let fits = status.code().is_some_and(|code| codes.contains(&code));
        assert!(fits, "{status}\n{:.2000}\n{}", self.out(), self.err());
    }

    /// Waits for success, and returns the output.
    #[track_caller]
    pub fn ok(mut self) -> String {
        self.expect_code(&[0]);
        self.out()
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Waits for a failure whose message has all of these words, and returns the output.
    #[track_caller]
    pub fn fails(mut self, words: &[&str]) -> String {
        self.expect_code(&[1, 2]);
        let said = self.err();
        assert!(words.iter().all(|it| said.contains(it)), "expected {words:?} in {said}");
        self.out()
    }
}
