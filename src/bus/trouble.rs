//! Which workspaces besides `default` need the admin's attention.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use super::Caller;
use super::visit::is_live;
use crate::engine::{DEFAULT_WORKSPACE, Engine};
use crate::error::Result;
use crate::policy::CircuitState;

const NAMED_WORKSPACES: usize = 3;
/// A survey reads every subscription, so it serves for this many times its own length. That bounds
/// its share of a core, however many subscriptions and viewers there are.
const REUSE_FACTOR: u32 = 100;
const LONGEST_REUSE: Duration = Duration::from_secs(60);

/// The workspaces that have an open circuit or a dead letter.
#[derive(Clone)]
pub(crate) struct Trouble {
    /// The worst few, worst first.
    pub named: Vec<TroubledWorkspace>,
    pub unnamed: usize,
}

#[derive(Clone)]
pub(crate) struct TroubledWorkspace {
    pub id: String,
    pub open_circuits: u64,
    pub dead: u64,
}

/// The last survey, and until when it serves.
#[derive(Default)]
pub(crate) struct LastSurvey(Mutex<Option<(Trouble, Instant)>>);

impl Caller {
    /// Admin only.
    pub(crate) async fn trouble_elsewhere(&self, last: &LastSurvey) -> Result<Trouble> {
        self.require_admin()?;
        // Held throughout, so that viewers who come meanwhile share this survey.
        let mut last = last.0.lock().await;
        let began = Instant::now();
        if let Some((trouble, _)) = last.as_ref().filter(|(_, until)| began < *until) {
            return Ok(trouble.clone());
        }
        let trouble = survey(self.bus.engine()?).await?;
        let reuse = (began.elapsed() * REUSE_FACTOR).min(LONGEST_REUSE);
        *last = Some((trouble.clone(), Instant::now() + reuse));
        Ok(trouble)
    }
}

async fn survey(engine: &Engine) -> Result<Trouble> {
    let tenants = engine.catalog.all_tenants();
    let others = tenants.iter().filter(|tenant| tenant.info.id != DEFAULT_WORKSPACE);
    let mut live = Vec::new();
    for tenant in others {
        let own = tenant.subscribers().into_iter().filter(|it| is_live(it));
        live.extend(own.map(|subscriber| (&tenant.info.id, subscriber)));
    }
    let tallies = engine.store.tallies(live.iter().map(|(_, it)| it.id).collect()).await?;

    let mut troubled = Vec::<TroubledWorkspace>::new();
    for ((id, subscriber), tally) in live.into_iter().zip(tallies) {
        let open_circuits = u64::from(subscriber.circuit() != CircuitState::Closed);
        match troubled.last_mut() {
            _ if open_circuits + tally.dead == 0 => {}
            Some(last) if last.id == *id => {
                last.open_circuits += open_circuits;
                last.dead += tally.dead;
            }
            _ => {
                troubled.push(TroubledWorkspace { id: id.clone(), open_circuits, dead: tally.dead })
            }
        }
    }
    troubled.sort_by_key(|it| Reverse((it.open_circuits, it.dead)));
    let unnamed = troubled.len().saturating_sub(NAMED_WORKSPACES);
    troubled.truncate(NAMED_WORKSPACES);
    Ok(Trouble { named: troubled, unnamed })
}
