//! When an attempt may start. Plain state machines that are given the time, shared by all modes.

mod circuit;
mod clock;
mod pace;
mod retry;

pub(crate) use circuit::{Admission, Circuit, Transition};
pub use circuit::{CircuitPolicy, CircuitState};
pub(crate) use clock::{Clock, Moment, wall_clock};
pub(crate) use pace::Pace;
pub use pace::RateLimit;
pub use retry::RetryPolicy;
