//! The apparatus that the cases share. Load and receivers run on the one thread that runs the case.

pub mod api;
pub mod disk;
pub mod ledger;
pub mod load;
pub mod process;
pub mod receiver;
pub mod relay;
pub mod server;
pub mod stamp;
pub mod wire;

use std::time::{Duration, Instant};

use crate::Result;

/// Waits until `left` gives zero, and fails once it has not fallen for `patience`.
pub async fn count_down(
    what: &str,
    patience: Duration,
    mut left: impl AsyncFnMut() -> Result<usize>,
) -> Result {
    let (mut least, mut fell_at) = (usize::MAX, Instant::now());
    loop {
        match left().await? {
            0 => return Ok(()),
            now if now < least => (least, fell_at) = (now, Instant::now()),
            now => {
                ensure!(fell_at.elapsed() < patience, "still waiting for {now} {what}");
            }
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// How long anything may make no progress before its case fails.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

pub fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}
