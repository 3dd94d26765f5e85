//! Drives a store through seeded random steps, and compares it with a [model](state).
//!
//! `HOOKLOFT_MODEL_SECONDS` makes it go on through further seeds for that long, and
//! `HOOKLOFT_MODEL_SEED` names the first.

mod state;
mod steps;

use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use self::state::Workspace;
use super::Backend;
use super::rig::*;
use crate::settings::Settings;

const STEPS_A_SEED: u32 = 250;

/// What can befall one kind of store, beyond a clean restart.
pub trait Faults {
    /// Told of each store that is opened.
    fn opened(&mut self, _: &Rig) {}

    /// Does some background work now.
    fn tend(&mut self, _: &mut StdRng) {}

    /// Has the next write, and every later one, meet a power cut. Returns whether it can.
    fn fail_power(&mut self, _: &Rig) -> bool {
        false
    }

    /// Acts on the closed store, and returns how many hours pass: none after a power cut, and
    /// otherwise none or more than its retention.
    fn while_closed(&mut self, _: &Rig, _: &mut StdRng) -> u32 {
        0
    }
}

struct NoFaults;

impl Faults for NoFaults {}

struct Run<'a> {
    rig: Rig,
    rng: StdRng,
    faults: &'a mut dyn Faults,
    workspaces: Vec<Workspace>,
    /// Makes each payload unique.
    serial: u64,
    power_cuts: u64,
}

pub async fn agrees_with_the_model(rig: Rig) {
    run(rig.backend, 1, |_| {}, || NoFaults).await;
}

pub async fn run<F: Faults>(
    backend: Backend,
    least_seeds: u64,
    set: fn(&mut Settings),
    faults: impl Fn() -> F,
) {
    let number = |name| std::env::var(name).map_or(0, |text| text.parse().unwrap());
    let end = Instant::now() + Duration::from_secs(number("HOOKLOFT_MODEL_SECONDS"));
    let (mut seeds, mut events, mut power_cuts) = (0, 0, 0);
    while seeds < least_seeds || Instant::now() < end {
        let seed = number("HOOKLOFT_MODEL_SEED") + seeds;
        println!("seed {seed}");
        let mut run = Run {
            rig: Rig::open(backend, set).await.unwrap(),
            rng: StdRng::seed_from_u64(seed),
            faults: &mut faults(),
            workspaces: Vec::new(),
            serial: 0,
            power_cuts: 0,
        };
        run.restart().await;
        for _ in 0..STEPS_A_SEED {
            run.step().await;
        }
        run.restart().await;
        (seeds, events, power_cuts) = (seeds + 1, events + run.serial, power_cuts + run.power_cuts);
    }
    let steps = seeds * u64::from(STEPS_A_SEED);
    println!("{seeds} seeds, {steps} steps, {events} events, {power_cuts} power cuts");
}

impl Run<'_> {
    async fn step(&mut self) {
        if self.workspaces.len() < 2 {
            return self.add_workspace().await;
        }
        let space = self.rng.random_range(0..self.workspaces.len());
        let count = self.workspaces[space].subscriptions.len();
        if count < 2 {
            return self.subscribe(space).await;
        }
        let at = (space, self.rng.random_range(0..count));
        match self.rng.random_range(0..200) {
            0..40 => self.publish(space).await,
            40..85 => self.take(at).await,
            85..125 => self.settle(at).await,
            125..131 => self.release(at),
            131..149 => self.repair(at).await,
            149..151 => self.hand_over(at),
            151..153 => self.subscribe(space).await,
            153 => self.purge(at).await,
            154 => self.erase(space).await,
            155..182 => self.faults.tend(&mut self.rng),
            182..185 => self.check().await,
            185..189 => self.restart().await,
            189..195 => self.publish_into_a_power_cut(space).await,
            195..199 => self.settle_into_a_power_cut(at).await,
            _ => {
                // By way of the embedded store, so that each kind restores the other's backup.
                let between = self.rig.restored_on(super::embedded::EMBEDDED).await;
                self.rig = between.restored_on(self.rig.backend).await;
                self.restart().await;
            }
        }
    }

    async fn check(&self) {
        let documents = self.workspaces.iter().map(|it| 1 + it.subscriptions.len()).sum::<usize>();
        assert_eq!(self.rig.documents.lock().len(), documents);
        for workspace in &self.workspaces {
            workspace.check(&self.rig).await;
        }
    }

    async fn restart(&mut self) {
        self.rig.store.close().await.unwrap();
        self.reopen().await;
        self.check().await;
    }

    async fn reopen(&mut self) {
        let hours = self.faults.while_closed(&self.rig, &mut self.rng);
        self.rig.reopen().await;
        self.faults.opened(&self.rig);
        for space in 0..self.workspaces.len() {
            self.workspaces[space].events.values_mut().for_each(|it| it.age_hours += hours);
            for index in 0..self.workspaces[space].subscriptions.len() {
                self.hand_over((space, index));
                if hours > 0 {
                    self.workspaces[space].subscriptions[index].attempts.clear();
                }
            }
        }
    }
}
