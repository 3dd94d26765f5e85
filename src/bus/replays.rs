//! Bulk replays, which run in the background and survive a restart.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Workspace;
use super::limits::{self, room_for};
use super::paging::{check_period, page_of};
use super::validate::required;
use super::visit::Visit;
use crate::error::{Error, Result};
use crate::model::Permission::{DeadReplay, EventsRead};
use crate::model::{Job, JobId, Page, Paging, Period, SubscriptionId, Task, Timestamp};
use crate::store::Document;

/// How far a caller's clock may be ahead of this one.
const CLOCK_DIFFERENCE: Duration = Duration::from_secs(60);

/// What a bulk replay sends again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum ReplayKind {
    /// The letters that died in the period.
    Dead,
    /// The period's matching events, delivered or not.
    History,
}

/// A bulk replay to one subscription.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Replay {
    /// Its id.
    pub job_id: JobId,
    /// The subscription that it sends to.
    pub subscription_id: SubscriptionId,
    /// What it sends.
    pub kind: ReplayKind,
    /// The first time in its period.
    pub since: Option<Timestamp>,
    /// The first time after its period.
    pub until: Timestamp,
    /// When it was asked for.
    pub created_at: Timestamp,
    /// Deliveries queued so far.
    pub replayed: u64,
}

fn describe(job: &Job) -> Replay {
    Replay {
        job_id: job.id,
        subscription_id: job.subscription,
        kind: if job.task == Task::Dead { ReplayKind::Dead } else { ReplayKind::History },
        since: job.period.since,
        until: job.period.end(),
        created_at: job.created_at,
        replayed: job.replayed,
    }
}

impl Workspace {
    /// Starts replaying the letters that died in a period, for one subscription or for all.
    ///
    /// Returns one replay for each subscription that has dead letters.
    pub async fn replay_dead(
        &self,
        of: Option<SubscriptionId>,
        period: Period,
    ) -> Result<Vec<Replay>> {
        let visit = self.enter_current(&[DeadReplay]).await?;
        let ids = visit.live_ids(of)?;
        let tallies = visit.engine.store.tallies(ids.clone()).await?;
        let concerned = ids.into_iter().zip(tallies).filter(|(_, tally)| tally.dead > 0);
        visit.start_jobs(concerned.map(|(id, _)| id).collect(), Task::Dead, period).await
    }

    /// Starts sending a subscription the matching events of a period again. `since` is required.
    pub async fn replay_history(&self, id: SubscriptionId, period: Period) -> Result<Replay> {
        let visit = self.enter_current(&[DeadReplay, EventsRead]).await?;
        visit.live(id)?;
        period.since.ok_or_else(|| required("since"))?;
        let mut started = visit.start_jobs(vec![id], Task::History(None), period).await?;
        started.pop().ok_or(Error::NotFound("subscription"))
    }

    /// Lists the bulk replays that have not yet queued all their deliveries, oldest first.
    pub async fn replays(&self, paging: Paging) -> Result<Page<Replay>> {
        let visit = self.enter_current(&[DeadReplay]).await?;
        let contents = visit.tenant.contents();
        page_of(&contents.jobs, 'J', paging, |job| Some(describe(job)))
    }
}

impl Visit<'_> {
    async fn start_jobs(
        &self,
        subscriptions: Vec<SubscriptionId>,
        task: Task,
        period: Period,
    ) -> Result<Vec<Replay>> {
        check_period(period)?;
        let created_at = Timestamp::now();
        if period.start() > created_at + CLOCK_DIFFERENCE {
            let why = format!("is in the future, for it is now {created_at}; check its time zone");
            return Err(Error::invalid("since", why));
        }
        let until = period.end().min(created_at + Duration::from_millis(1));
        let period =
            Period { since: period.since.map(|since| since.min(until)), until: Some(until) };
        let (engine, tenant) = (self.engine.clone(), self.tenant.clone());
        let work = async move {
            // An idle workspace can replay to all of its subscriptions, however many they are.
            let most = limits::REPLAYS.max(subscriptions.len());
            let mut started = Vec::new();
            for (index, &subscription) in subscriptions.iter().enumerate() {
                let edit = engine.edit(&tenant).await?;
                let to_follow = subscriptions.len() - index - 1;
                room_for("unfinished replays", tenant.contents().jobs.len() + to_follow, most)?;
                let job = Job {
                    id: JobId::generate(),
                    subscription,
                    task: task.clone(),
                    period,
                    created_at,
                    replayed: 0,
                };
                started.push(describe(&job));
                edit.put(Document::Job(job)).await?;
            }
            Ok(started)
        };
        self.engine.detached(work).await
    }
}
