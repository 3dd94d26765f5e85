//! What the unit tests share.

use proptest::test_runner::{Config, RngSeed};

/// Settings for a property test that runs the same cases every time.
pub(crate) fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(8470), failure_persistence: None, ..Config::default() }
}
