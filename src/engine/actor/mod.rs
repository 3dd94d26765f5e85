//! A subscription's actor: it takes deliveries from its queue, starts them as its policies allow,
//! and settles what became of them.
//!
//! One future, polled by the actor's context, drives all of that with one timer. Messages only
//! change the state that it acts on.

mod cadence;
mod finish;
mod growth;
mod line;
mod messages;
mod notices;
mod start;
mod turnstile;
mod window;

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;

use actix::{Actor, ActorContext, ActorFuture, AsyncContext, Context};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, Sleep, sleep_until};

use self::finish::Flight;
use self::growth::Growth;
pub(super) use self::messages::{Answer, Expire, Expired, Stop, Test, Wait};
use self::notices::Notices;
use self::turnstile::Turnstile;
use self::window::Window;
use super::budget::{Share, Standing};
use super::supervisor::Lifeline;
use super::{Engine, Subscriber, Tenant};
use crate::model::{EventId, Failure, Subscription};
use crate::policy::{Circuit, Moment, Pace};
use crate::store::{Outcome, Tenure};
use crate::transport::Verdict;
use crate::transport::lease::Leases;
use crate::transport::webhook::Sender;

/// Connections are closed after this long with nothing to send.
const KEEP_ALIVE: Duration = Duration::from_secs(4);
/// How long a stopping actor waits for its open leases to be answered.
const LAST_ANSWERS: Duration = Duration::from_secs(2);
/// After this many rounds of work the thread goes to the other actors.
const ROUNDS_A_TURN: usize = 3;

pub(crate) struct SubscriptionActor {
    engine: Arc<Engine>,
    tenant: Arc<Tenant>,
    subscriber: Arc<Subscriber>,
    config: Arc<Subscription>,
    window: Window,
    circuit: Circuit<EventId>,
    pace: Option<Box<Pace>>,
    growth: Growth,
    standing: Standing,
    turnstile: Turnstile,
    sockets: Share,
    /// With the time of its last use.
    sender: Option<(Sender, Moment)>,
    flights: FuturesUnordered<LocalBoxFuture<'static, (Flight, Verdict)>>,
    leases: Option<Box<Leases<Flight>>>,
    tests: VecDeque<Test>,
    /// Ended attempts, settled together at the end of a turn.
    outcomes: Vec<Outcome>,
    /// Made at the first trouble. Boxing what few use keeps an idle actor small.
    notices: Option<Box<Notices>>,
    /// No attempt starts before this, after one could not be sent.
    held_until: Moment,
    began: Moment,
    stop_by: Option<Moment>,
    alarm: Alarm,
    lifeline: Lifeline,
}

impl SubscriptionActor {
    pub(super) fn new(
        engine: Arc<Engine>,
        tenant: Arc<Tenant>,
        subscriber: Arc<Subscriber>,
        lifeline: Lifeline,
    ) -> Self {
        let config = subscriber.config();
        let queue = engine.store.queue(&tenant.info, subscriber.id, subscriber.signal.clone());
        Self {
            window: Window::new(queue, config.mode(), engine.budgets.bytes.share()),
            circuit: Circuit::default(),
            pace: pace_of(&config),
            growth: Growth::default(),
            standing: Standing::Doubtful,
            turnstile: Turnstile::default(),
            sockets: engine.budgets.sockets.share(),
            sender: None,
            flights: FuturesUnordered::new(),
            leases: None,
            tests: VecDeque::new(),
            outcomes: Vec::new(),
            notices: None,
            held_until: Moment(0),
            began: engine.clock.now(),
            stop_by: None,
            alarm: Alarm::default(),
            lifeline,
            engine,
            tenant,
            subscriber,
            config,
        }
    }

    /// Does what can be done now. Ready once the actor has stopped.
    fn turn(&mut self, task: &mut task::Context<'_>) -> Poll<()> {
        let mut rounds = 0;
        while self.round(task) {
            rounds += 1;
            if rounds == ROUNDS_A_TURN {
                task.waker().wake_by_ref();
                break;
            }
        }
        let now = self.engine.clock.now();
        self.settle();
        self.send_notices(now, task);
        self.rest(now);
        let is_idle = self.flights.is_empty() && self.leases.is_none();
        if self.stop_by.is_some_and(|limit| is_idle || limit <= now) {
            self.send_last_notices(now);
            return Poll::Ready(());
        }
        self.alarm.poll(task);
        Poll::Pending
    }

    /// Returns whether it began something that has yet to be polled.
    fn round(&mut self, task: &mut task::Context<'_>) -> bool {
        self.alarm.next = None;
        if self.subscriber.signal.lower(task.waker()) {
            self.window.look_again();
            self.window.go_on_expiring(self.engine.clock.now());
            self.reload();
        }
        if self.stop_by.is_none() && self.window.queue.tenure() == Tenure::Over {
            self.stop_within(self.engine.settings.shutdown_grace);
        }
        while let Poll::Ready(Some((flight, verdict))) = self.flights.poll_next_unpin(task) {
            self.finish(flight, verdict);
        }
        let now = self.engine.clock.now();
        while let Some(flight) = self.leases.as_mut().and_then(|leases| leases.pop_expired(now)) {
            self.finish(flight, Verdict::failed(Failure::LeaseExpired, None));
        }
        let flying = self.flights.len();
        self.deliver(now, task) || self.flights.len() > flying
    }

    fn stop_within(&mut self, grace: Duration) {
        let grace = if self.leases.is_some() { grace.min(LAST_ANSWERS) } else { grace };
        let limit = self.engine.clock.now() + grace;
        self.stop_by = Some(self.stop_by.map_or(limit, |earlier| earlier.min(limit)));
    }

    fn reload(&mut self) {
        let config = self.subscriber.config();
        if Arc::ptr_eq(&config, &self.config) {
            return;
        }
        if config.target != self.config.target {
            self.sender = None;
        }
        if config.rate_limit != self.pace.as_deref().map(Pace::limit) {
            self.pace = pace_of(&config);
        }
        if config.circuit_resets != self.config.circuit_resets || config.circuit.is_none() {
            self.close_circuit();
        }
        self.config = config;
    }

    fn settle(&mut self) {
        if !self.outcomes.is_empty() {
            self.window.queue.settle(std::mem::take(&mut self.outcomes));
        }
    }

    /// Lets go of what is no longer in use, and notes when each thing that is left needs a look.
    fn rest(&mut self, now: Moment) {
        *self.subscriber.circuit.lock() = self.circuit.state(now);
        self.sockets.hold(if self.sender.is_some() { self.flights.len() } else { 0 });
        self.window.rest();
        if let Some((_, used)) = &mut self.sender {
            if !self.flights.is_empty() {
                *used = now;
            }
            if *used + KEEP_ALIVE <= now {
                self.sender = None;
            }
        }
        if let Some(leases) = &mut self.leases
            && !self.window.is_busy(now)
        {
            leases.dismiss(if self.stop_by.is_some() { Moment(u64::MAX) } else { now });
        }
        self.leases.take_if(|leases| leases.is_empty());
        let leases = self.leases.as_deref();
        let moments = [
            self.sender.as_ref().map(|(_, used)| *used + KEEP_ALIVE),
            leases.and_then(Leases::next_expiry),
            leases.and_then(Leases::next_dismissal).filter(|moment| *moment > now),
            self.stop_by,
        ];
        moments.into_iter().flatten().for_each(|moment| self.wake_at(moment));
    }

    fn wake_at(&mut self, moment: Moment) {
        self.alarm.ask(self.engine.clock.instant_of(moment));
    }
}

fn pace_of(config: &Subscription) -> Option<Box<Pace>> {
    Pace::new(config.rate_limit?, Instant::now()).map(Box::new)
}

/// The actor's one timer.
#[derive(Default)]
struct Alarm {
    /// The earliest time asked for in this round.
    next: Option<Instant>,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Alarm {
    fn ask(&mut self, instant: Instant) {
        self.next = Some(self.next.map_or(instant, |next| next.min(instant)));
    }

    fn poll(&mut self, task: &mut task::Context<'_>) {
        let Some(next) = self.next else {
            self.timer = None;
            return;
        };
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(next)));
        // A timer that is set too early is left: one idle turn costs less than moving it each time.
        if timer.is_elapsed() || next < timer.deadline() {
            timer.as_mut().reset(next);
        }
        if timer.poll_unpin(task).is_ready() {
            task.waker().wake_by_ref();
        }
    }
}

impl Actor for SubscriptionActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.inherit_circuit();
        context.spawn(Turns);
    }
}

/// Gives the actor a turn whenever its task is woken, which includes after each message.
struct Turns;

impl ActorFuture<SubscriptionActor> for Turns {
    type Output = ();

    fn poll(
        self: Pin<&mut Self>,
        actor: &mut SubscriptionActor,
        context: &mut Context<SubscriptionActor>,
        task: &mut task::Context<'_>,
    ) -> Poll<()> {
        actor.turn(task).map(|()| context.stop())
    }
}
