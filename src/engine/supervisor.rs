//! Owns the routing tables, keeps one actor running for each subscription, and runs the jobs.
//!
//! Publishers read the tables directly, so that an event does not wait in this mailbox.

use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, ArbiterHandle, AsyncContext, Context, Handler, Message, ResponseFuture};
use foldhash::HashMap;
use tokio::sync::{Semaphore, mpsc};

use super::actor::{Stop, SubscriptionActor};
use super::publish::publish_limiter;
use super::{Engine, Subscriber, Tenant, cluster, housekeeping, jobs};
use crate::model::{Job, JobId, KeyId, Subscription, SubscriptionId, WorkspaceNo};
use crate::store::{Change, Document, DocumentId, Duty};

/// Keeps an actor that panics at once from spinning.
const REBUILD_DELAY: Duration = Duration::from_millis(250);
/// Bulk jobs that may work on a page at the same time.
const JOB_TURNS: usize = 2;

pub(super) struct Supervisor {
    engine: Arc<Engine>,
    tenants: HashMap<WorkspaceNo, Arc<Tenant>>,
    arbiters: Vec<ArbiterHandle>,
    started: usize,
    job_turns: Arc<Semaphore>,
    /// Each actor holds a sender, so the receiver ends when the last is gone. `None` once draining.
    living: Option<(mpsc::Sender<()>, mpsc::Receiver<()>)>,
}

/// Changes that the store has made durable.
#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct Apply(pub Vec<Change>);

/// Starts the actors of subscriptions that have come to this node.
#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct Adopt;

/// Stops every actor, giving attempts under way this long.
#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct Drain(pub Duration);

#[derive(Message)]
#[rtype(result = "()")]
struct Gone(WorkspaceNo, SubscriptionId);

/// Reports an actor's end from its drop, which comes after a panic too.
pub(super) struct Lifeline {
    supervisor: actix::Addr<Supervisor>,
    workspace: WorkspaceNo,
    subscription: SubscriptionId,
    /// A drain waits for every clone of this.
    pub living: mpsc::Sender<()>,
}

impl Drop for Lifeline {
    fn drop(&mut self) {
        self.supervisor.do_send(Gone(self.workspace, self.subscription));
    }
}

impl Supervisor {
    pub fn new(engine: Arc<Engine>, arbiters: Vec<ArbiterHandle>) -> Self {
        Self {
            engine,
            tenants: HashMap::default(),
            arbiters,
            started: 0,
            job_turns: Arc::new(Semaphore::new(JOB_TURNS)),
            living: Some(mpsc::channel(1)),
        }
    }

    fn apply(&mut self, change: Change) {
        let (Change::Put(number, _) | Change::Remove(number, _)) = change;
        let catalog = &self.engine.catalog;
        match (self.tenants.get(&number).cloned(), change) {
            (None, Change::Put(_, Document::Workspace(info))) => {
                let limiter = self.engine.settings.max_publish_rate.and_then(publish_limiter);
                let tenant = Arc::new(Tenant::new(info, limiter));
                catalog.add_tenant(tenant.clone());
                self.tenants.insert(number, tenant);
            }
            (None, _) | (_, Change::Put(_, Document::Workspace(_))) => {}
            (Some(tenant), Change::Put(_, Document::Key(key))) => {
                catalog.set_key(&tenant, key.id, Some(key))
            }
            (Some(tenant), Change::Put(_, Document::Subscription(config))) => {
                self.put_subscription(&tenant, config)
            }
            (Some(tenant), Change::Put(_, Document::Job(job))) => self.put_job(tenant, job),
            (Some(tenant), Change::Remove(_, id)) => self.remove(&tenant, id),
        }
    }

    fn put_subscription(&mut self, tenant: &Arc<Tenant>, config: Arc<Subscription>) {
        let Some(subscriber) = tenant.subscriber(config.id) else {
            let subscriber = Arc::new(Subscriber::new(config.clone()));
            self.start_actor(tenant, &subscriber);
            tenant.contents.write().subscribers.insert(config.id, subscriber);
            return reroute(tenant, None, Some(&config));
        };
        let old = subscriber.config();
        subscriber.reconfigure(config.clone());
        reroute(tenant, Some(&old), Some(&config));
    }

    fn put_job(&self, tenant: Arc<Tenant>, job: Job) {
        let is_new = tenant.contents.write().jobs.insert(job.id, job.clone()).is_none();
        if is_new {
            actix::spawn(jobs::run(self.engine.clone(), tenant, job, self.job_turns.clone()));
        }
    }

    fn remove(&mut self, tenant: &Arc<Tenant>, id: DocumentId) {
        let dismiss = |subscriber: &Arc<Subscriber>| {
            subscriber.tell(Stop(Duration::ZERO));
            subscriber.detach_handler();
        };
        match id {
            DocumentId::Workspace => {
                self.tenants.remove(&tenant.number());
                self.engine.catalog.remove_tenant(tenant).subscribers.values().for_each(dismiss);
            }
            DocumentId::Key(id) => self.engine.catalog.set_key(tenant, KeyId(id), None),
            DocumentId::Subscription(id) => {
                let removed = tenant.contents.write().subscribers.remove(&SubscriptionId(id));
                if let Some(subscriber) = removed {
                    reroute(tenant, Some(&subscriber.config()), None);
                    dismiss(&subscriber);
                }
            }
            DocumentId::Job(id) => drop(tenant.contents.write().jobs.remove(&JobId(id))),
        }
    }

    /// Does nothing if it has an actor, or is another node's.
    fn start_actor(&mut self, tenant: &Arc<Tenant>, subscriber: &Arc<Subscriber>) {
        if subscriber.has_actor() || !self.engine.owns(Duty::Subscription(subscriber.id)) {
            return;
        }
        let Some((living, _)) = &self.living else { return };
        let lifeline = Lifeline {
            supervisor: self.engine.supervisor.clone(),
            workspace: tenant.number(),
            subscription: subscriber.id,
            living: living.clone(),
        };
        self.started += 1;
        let arbiter = &self.arbiters[self.started % self.arbiters.len()];
        let (engine, tenant, own) = (self.engine.clone(), tenant.clone(), subscriber.clone());
        let build = move |_: &mut _| SubscriptionActor::new(engine, tenant, own, lifeline);
        *subscriber.actor.lock() = Some(SubscriptionActor::start_in_arbiter(arbiter, build));
    }
}

/// Swaps a subscription's routes under one lock, so that no event falls between old and new.
fn reroute(tenant: &Tenant, old: Option<&Subscription>, new: Option<&Subscription>) {
    let is_live = |config: &&Subscription| config.deleted_at.is_none();
    let mut contents = tenant.contents.write();
    if let Some(old) = old.filter(is_live) {
        contents.router.remove(old.id, &old.types);
        contents.live_subscriptions -= 1;
    }
    if let Some(new) = new.filter(is_live) {
        contents.router.add(new.id, &new.types);
        contents.live_subscriptions += 1;
    }
}

impl Actor for Supervisor {
    type Context = Context<Self>;

    fn started(&mut self, _: &mut Context<Self>) {
        actix::spawn(housekeeping::run(self.engine.clone()));
        if let Some(nodes) = self.engine.cluster.clone() {
            actix::spawn(cluster::run(self.engine.clone(), nodes));
        }
    }
}

impl Handler<Adopt> for Supervisor {
    type Result = ();

    fn handle(&mut self, _: Adopt, _: &mut Context<Self>) {
        for tenant in self.engine.catalog.all_tenants() {
            tenant.subscribers().iter().for_each(|it| self.start_actor(&tenant, it));
        }
    }
}

impl Handler<Apply> for Supervisor {
    type Result = ();

    fn handle(&mut self, Apply(changes): Apply, _: &mut Context<Self>) {
        changes.into_iter().for_each(|change| self.apply(change));
    }
}

impl Handler<Gone> for Supervisor {
    type Result = ();

    fn handle(&mut self, Gone(workspace, id): Gone, context: &mut Context<Self>) {
        let find = move |supervisor: &Self| {
            let tenant = supervisor.living.as_ref().and(supervisor.tenants.get(&workspace))?;
            Some((tenant.clone(), tenant.subscriber(id)?))
        };
        let Some((_, subscriber)) = find(self) else { return };
        *subscriber.actor.lock() = None;
        if self.engine.owns(Duty::Subscription(id)) {
            tracing::error!(subscription = %id, "a subscription's actor ended; rebuilding it from the store");
            context.run_later(REBUILD_DELAY, move |supervisor, _| {
                if let Some((tenant, subscriber)) = find(supervisor) {
                    supervisor.start_actor(&tenant, &subscriber);
                }
            });
        }
    }
}

impl Handler<Drain> for Supervisor {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, Drain(grace): Drain, _: &mut Context<Self>) -> Self::Result {
        let living = self.living.take().map(|(_, receiver)| receiver);
        for subscriber in self.engine.catalog.subscribers() {
            subscriber.tell(Stop(grace));
        }
        Box::pin(async move {
            if let Some(mut living) = living {
                living.recv().await;
            }
        })
    }
}
