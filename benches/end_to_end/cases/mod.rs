//! The cases, one file for each family.

mod backlog;
mod consumers;
mod history;
mod neighbours;
mod publish_file;
mod rate_limits;
mod soak;
mod surges;
mod workloads;

use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use serde_json::Value;

use crate::Result;
use crate::options::Options;

type Run = dyn Fn(&Options) -> LocalBoxFuture<'_, Result<Value>>;

pub struct Case {
    pub name: &'static str,
    pub about: &'static str,
    /// How many, unless the command line says.
    pub runs: usize,
    /// Makes one run, and returns its figures as an object.
    pub run: Box<Run>,
}

impl Case {
    fn new(
        name: &'static str,
        about: &'static str,
        run: impl AsyncFn(&Options) -> Result<Value> + 'static,
    ) -> Self {
        let run = Rc::new(run);
        let run: Box<Run> = Box::new(move |options| {
            let run = run.clone();
            Box::pin(async move { run(options).await })
        });
        Self { name, about, runs: 1, run }
    }

    /// For a case that is short enough to repeat.
    fn repeated(self) -> Self {
        Self { runs: 3, ..self }
    }
}

/// Each case, after the name of its family.
pub fn all() -> impl Iterator<Item = (&'static str, Case)> {
    let families = [
        ("workloads", workloads::main_cases()),
        ("variants", workloads::variants()),
        ("consumers", consumers::cases()),
        ("backlogs", backlog::cases()),
        ("history", history::cases()),
        ("neighbours", neighbours::cases()),
        ("surges", surges::cases()),
        ("limits", rate_limits::cases()),
        ("cli", publish_file::cases()),
        ("soak", soak::cases()),
    ];
    families.into_iter().flat_map(|(family, cases)| cases.into_iter().map(move |it| (family, it)))
}

pub fn pick(names: &[String]) -> Result<Vec<Case>> {
    let mut picked = Vec::new();
    for name in names {
        let before = picked.len();
        let named = all().filter(|(family, case)| name == family || name == case.name);
        picked.extend(named.map(|(_, case)| case));
        ensure!(picked.len() > before, "no case or family is called {name:?}; see --list");
    }
    Ok(picked)
}
