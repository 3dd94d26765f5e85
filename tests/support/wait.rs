//! Waiting for what happens in its own time.

use std::fmt::Debug;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// How long anything may take. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// Asks until there is an answer. The last `Err` says what was seen instead.
#[track_caller]
pub fn poll<T>(mut look: impl FnMut() -> Result<T, String>) -> T {
    let (began, mut pause) = (Instant::now(), ms(2));
    loop {
        match look() {
            Ok(found) => return found,
            Err(seen) => assert!(began.elapsed() < PATIENCE, "gave up waiting: {seen}"),
        }
        sleep(pause);
        pause = (pause * 2).min(ms(25));
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    poll(|| if holds() { Ok(()) } else { Err(what.to_owned()) });
}

#[track_caller]
pub fn until_equal<T: PartialEq<E> + Debug, E: Debug>(expected: E, mut look: impl FnMut() -> T) {
    poll(|| match look() {
        seen if seen == expected => Ok(()),
        seen => Err(format!("expected {expected:?}, still {seen:?}")),
    });
}

/// Gives something that must not happen the time to happen.
pub fn settle() {
    sleep(ms(200));
}

/// The time this many milliseconds from now, as the API takes it.
pub fn time_in(milliseconds: i64) -> String {
    format!("{:.3}", jiff::Timestamp::now() + jiff::SignedDuration::from_millis(milliseconds))
}
