//! The one thread that writes the log. It commits whatever has gathered, with one sync.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::commit::Commit;
use super::inbox::{Request, Work};
use super::log::Appender;
use super::record::{Record, Settled};
use super::{Shared, checkpoint};
use crate::error::{Error, Result};
use crate::model::Timestamp;

/// How often the writer looks after itself when nothing arrives.
const TICK: Duration = Duration::from_millis(500);
/// A change of the skew beyond this is a step of the wall clock.
const CLOCK_STEP_MS: u64 = 1000;
/// After a failure, the log counts as well again once it takes this much: a large event.
const PROBE_BYTES: usize = 1 << 20;

pub(super) struct Writer {
    shared: Arc<Shared>,
    appender: Appender,
    /// Outcomes are never refused: those of a failed commit wait here for the next.
    unwritten: Vec<Settled>,
    next_tick: Instant,
}

impl Writer {
    pub fn new(shared: Arc<Shared>, appender: Appender) -> Self {
        Self { shared, appender, unwritten: Vec::new(), next_tick: Instant::now() }
    }

    /// Returns, once the inbox is closed, whether the last outcomes were stored.
    pub fn run(mut self) -> Result<()> {
        loop {
            let Work { requests, outcomes, is_last } = self.shared.inbox.take(self.next_tick);
            self.unwritten.extend(outcomes);
            let is_tick = self.next_tick <= Instant::now();
            if is_tick {
                self.next_tick = Instant::now() + TICK;
                self.shared.reload_if_asked(self.appender.end());
            }
            // After a failure, only a request or a tick is worth another try.
            if requests.is_empty()
                && !is_tick
                && !is_last
                && self.shared.health.write_error().is_some()
            {
                continue;
            }
            let result = self.commit(requests);
            if is_last {
                return result;
            }
            if is_tick && result.is_ok() {
                self.look_for_recovery();
            }
            self.keep_pace();
        }
    }

    fn commit(&mut self, requests: Vec<Request>) -> Result<()> {
        let shared = &*self.shared;
        if shared.limits.is_segment_done(&self.appender, Timestamp::now()) {
            self.appender.seal();
        }
        let prepared = self.appender.prepare().map_err(|error| shared.health.write_failed(&error));
        let indexes = match prepared.and_then(|()| shared.indexes_now().map_err(Error::from)) {
            Ok(indexes) => indexes,
            Err(error) => {
                requests.into_iter().for_each(|request| request.refuse(error.clone()));
                return Err(error);
            }
        };
        let mut commit = Commit::begin(shared, &indexes, &mut self.appender);
        // In the very commit that first depends on it, since any may be the last.
        let (skew_ms, stored) = (shared.clock.skew_ms(), shared.state.lock().meta.timeline.skew_ms);
        if skew_ms.abs_diff(stored) > CLOCK_STEP_MS {
            shared.state.lock().meta.timeline.reach(shared.clock.now());
            commit.stage(Record::Clock { skew_ms });
        }
        for settled in self.unwritten.drain(..) {
            commit.stage(Record::Settled(settled));
        }
        requests.into_iter().for_each(|request| commit.request(request));

        let began = Instant::now();
        match commit.write() {
            Ok(size) => {
                if size > 0 {
                    shared.metrics.observe_commit(began.elapsed());
                    shared.health.wrote(size);
                }
                commit.apply();
                Ok(())
            }
            Err(error) => {
                let error = shared.health.write_failed(&error);
                self.unwritten = commit.abandon(&error);
                Err(error)
            }
        }
    }

    /// A small commit proves nothing: it may fit in the last block of a full disk.
    fn look_for_recovery(&mut self) {
        let health = &self.shared.health;
        if health.write_error().is_some() && self.appender.try_out(PROBE_BYTES).is_ok() {
            health.recovered();
        }
    }

    /// Starts a checkpoint when one is due, and waits if edits pile up faster than it takes them.
    fn keep_pace(&self) {
        let edits = || self.shared.state.lock().changed.edits;
        if edits() > checkpoint::EDITS {
            self.shared.upkeep.ring();
            let give_up = Instant::now() + TICK;
            while edits() > 2 * checkpoint::EDITS && Instant::now() < give_up {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    }
}
