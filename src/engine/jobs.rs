//! Runs a bulk replay, a page at a time, storing its progress as it goes.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

use super::publish::Slice;
use super::{Engine, Tenant};
use crate::error::Result;
use crate::filter::Subject;
use crate::model::{Event, Job, Paging, Task};
use crate::store::{Change, Direction, Document, DocumentId, Duty, Letters, Repair, Search};

/// Small enough that a page holds up no publish for long.
const PAGE: usize = 500;
/// How often a node looks whether a job that another is running has fallen to it.
const STANDBY: Duration = Duration::from_millis(500);

pub(super) async fn run(
    engine: Arc<Engine>,
    tenant: Arc<Tenant>,
    mut job: Job,
    turns: Arc<Semaphore>,
) {
    while !engine.is_stopping() {
        if !engine.owns(Duty::Subscription(job.subscription))
            && tenant.subscriber(job.subscription).is_some()
        {
            tokio::time::sleep(STANDBY).await;
            let Some(latest) = tenant.contents().jobs.get(&job.id).cloned() else { return };
            job = latest;
            continue;
        }
        let turn = turns.acquire().await;
        let result = advance(&engine, &tenant, &mut job).await;
        drop(turn);
        match result {
            Ok(ControlFlow::Continue(())) => {}
            Err(error) if error.is_temporary() => tokio::time::sleep(Duration::from_secs(1)).await,
            Ok(ControlFlow::Break(())) | Err(_) => return,
        }
    }
}

async fn advance(engine: &Engine, tenant: &Tenant, job: &mut Job) -> Result<ControlFlow<()>> {
    let flow = replay_page(engine, tenant, job).await?;
    let change = match flow {
        ControlFlow::Continue(()) => Change::Put(tenant.number(), Document::Job(job.clone())),
        ControlFlow::Break(()) => Change::Remove(tenant.number(), DocumentId::Job(job.id.0)),
    };
    engine.store.change(change).await?;
    Ok(flow)
}

async fn replay_page(engine: &Engine, tenant: &Tenant, job: &mut Job) -> Result<ControlFlow<()>> {
    let subscriber = tenant.subscriber(job.subscription);
    let Some(subscriber) = subscriber.filter(|subscriber| subscriber.config().deleted_at.is_none())
    else {
        return Ok(ControlFlow::Break(()));
    };
    let repair = |repair| engine.store.repair(tenant.number(), subscriber.id, repair);
    let (replayed, more) = match &mut job.task {
        Task::Dead => {
            let replayed = repair(Repair::ReplayDead(Letters::DiedIn(job.period, PAGE))).await?;
            (replayed, replayed > 0)
        }
        Task::History(cursor) => {
            let types = subscriber.config().types.clone();
            let search = Search { types, period: job.period, direction: Direction::OldestFirst };
            let paging = Paging { limit: PAGE, cursor: cursor.clone() };
            let page = engine.store.events(&tenant.info, search, paging).await?;
            // A test was meant for one subscription, once; and a replay is due at once.
            let is_wanted = |event: &Event| {
                !event.is_test()
                    && !event.is_scheduled()
                    && subscriber.judge(&Subject::new(event.draft())).unwrap_or_else(|| {
                        subscriber.count_filter_error();
                        false
                    })
            };
            let (mut ids, mut slice) = (Vec::new(), Slice::begin());
            for event in &page.data {
                ids.extend(is_wanted(event).then(|| event.id()));
                slice.yield_if_spent().await;
            }
            let replayed = repair(Repair::Resend(ids)).await?;
            let more = page.next_cursor.is_some();
            *cursor = page.next_cursor.or(cursor.take());
            (replayed, more)
        }
    };
    job.replayed += replayed;
    Ok(if more { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
}
