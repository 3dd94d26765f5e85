//! What the unit tests share.

use std::process::Command;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, SystemTime};

use proptest::test_runner::{Config, RngSeed};

/// Settings for a property test that runs the same cases every time.
pub(crate) fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(8470), failure_persistence: None, ..Config::default() }
}

/// How far this process's wall clock has been moved from the system's.
static WALL_CLOCK_STEP_MS: AtomicI64 = AtomicI64::new(0);
const ALONE: &str = "HOOKLOFT_TEST_ALONE";

pub(crate) fn wall_clock() -> SystemTime {
    let step = WALL_CLOCK_STEP_MS.load(Ordering::Relaxed);
    let span = Duration::from_millis(step.unsigned_abs());
    if step < 0 { SystemTime::now() - span } else { SystemTime::now() + span }
}

/// A test's proof that it has the process to itself.
pub(crate) struct Alone(());

impl Alone {
    /// Runs the calling test again in a process of its own. There it is `Some`; here it is `None`,
    /// once that process has passed.
    pub fn or_rerun() -> Option<Self> {
        if std::env::var_os(ALONE).is_some() {
            return Some(Self(()));
        }
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([std::thread::current().name().unwrap(), "--exact", "--include-ignored"]);
        let output = command.arg("--nocapture").env(ALONE, "1").output().unwrap();
        let [out, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        println!("{out}{errors}");
        assert!(output.status.success() && out.contains(" 1 passed"), "it failed on its own");
        None
    }

    pub fn step_wall_clock(&self, ms: i64) {
        WALL_CLOCK_STEP_MS.fetch_add(ms, Ordering::Relaxed);
    }
}
