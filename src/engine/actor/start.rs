//! Deciding how many attempts may start, and starting them.

use std::task::Context;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;

use super::finish::{Flight, Purpose};
use super::window::Appetite;
use super::{SubscriptionActor, turnstile};
use crate::engine::budget::Standing;
use crate::error::Error;
use crate::model::{Event, Mode, Status, Target};
use crate::policy::{Admission, Moment};
use crate::store::{Delivery, Pick, Tenure};
use crate::transport::lease::MAX_LEASES;
use crate::transport::webhook::Sender;

/// Under a rate limit, the window holds no more than can go in this time.
const PACED_AHEAD: Duration = Duration::from_millis(100);
/// The bounds of the window, which is otherwise twice the concurrency.
const AHEAD: (usize, usize) = (32, 1000);
/// A test that would wait longer than this for the rate limit is refused.
const TEST_PATIENCE: Duration = Duration::from_secs(10);

/// What the subscription's state lets it do.
#[derive(Clone, Copy)]
struct Room {
    /// Attempts that may start now, the rate limit aside.
    starts: usize,
    appetite: Appetite,
}

impl Room {
    const NONE: Self = Self { starts: 0, appetite: Appetite { pick: Pick::Oldest, count: 0 } };
}

impl SubscriptionActor {
    /// Fills the window and starts from it. Returns whether there is more to do at once.
    pub(super) fn deliver(&mut self, now: Moment, task: &mut Context<'_>) -> bool {
        self.start_tests(now);
        let before = self.room(now);
        for expired in self.window.fill(before.appetite, self.standing, now, task) {
            self.expire(expired);
        }
        let started = match self.config.mode() {
            Mode::Webhook => self.start_webhooks(before.starts, now, task),
            _ => self.start_at_once(before.starts, now),
        };

        let after = self.room(now);
        if after.appetite.count == 0 {
            self.window.release();
        }
        match self.window.next_fill(after.appetite, self.standing, now) {
            Some(moment) if moment <= now => return true,
            Some(moment) => self.wake_at(moment),
            None => {}
        }
        // Each round serves one waiting pull.
        started > 0 && self.leases.is_some() && after.starts > 0 && self.window.front().is_some()
    }

    fn is_on_duty(&self) -> bool {
        self.window.queue.tenure() == Tenure::Held
    }

    fn room(&mut self, now: Moment) -> Room {
        if !self.is_on_duty() || self.config.status() != Status::Active || self.stop_by.is_some() {
            return Room::NONE;
        }
        if now < self.held_until {
            self.wake_at(self.held_until);
            return Room::NONE;
        }
        let limit = self.config.max_in_flight as usize;
        let concurrent = |limit: usize, width: usize| {
            (limit.saturating_sub(self.flights.len()), (width * 2).clamp(AHEAD.0, AHEAD.1))
        };
        let width = self.width();
        let (starts, ahead) = match (self.config.mode(), &mut self.leases) {
            (Mode::Webhook, _) => {
                concurrent(limit.min(self.sockets.allowance(self.standing)).max(1), width)
            }
            (Mode::Handler, _) if self.subscriber.handler.load().is_some() => {
                concurrent(limit, limit)
            }
            (Mode::Pull, Some(leases)) => leases.demand(MAX_LEASES),
            (Mode::Stream, Some(leases)) => leases.demand(limit),
            _ => return Room::NONE,
        };
        let count = self.pace.as_ref().map_or(ahead, |pace| {
            ahead.min(pace.turns_in(PACED_AHEAD).max(pace.limit().burst.unwrap_or(0) as usize))
        });
        match self.circuit.admission(now) {
            Admission::All => Room { starts, appetite: Appetite { pick: Pick::Oldest, count } },
            Admission::Probe => {
                Room { starts: starts.min(1), appetite: Appetite { pick: Pick::Probe, count: 1 } }
            }
            Admission::NothingUntil(moment) => {
                self.wake_at(moment);
                Room::NONE
            }
            Admission::Nothing => Room::NONE,
        }
    }

    /// How many connections it may use without asking for more.
    fn width(&self) -> usize {
        self.sender.as_ref().map_or(0, |(sender, _)| sender.width()).max(1)
    }

    /// Starts on the connections that are free, and asks for another if deliveries are left over.
    fn start_webhooks(&mut self, most: usize, now: Moment, task: &Context<'_>) -> usize {
        let wanted = most.min(self.window.len());
        let free = self.width().saturating_sub(self.flights.len());
        let possible = wanted.min(free + usize::from(self.growth.is_granted()));
        let started = match self.standing {
            Standing::Responsive => self.start_at_once(possible, now),
            Standing::Doubtful => self.start_in_turn(possible, now, task),
        };
        if started > free {
            self.growth.use_grant();
        }
        if wanted <= free.max(started) {
            self.growth.withdraw();
        } else if started == possible
            && let Some(patience_ends) = self.growth.ask(self.window.len(), task.waker())
        {
            self.alarm.ask(patience_ends);
        }
        started
    }

    /// Starts one if the turnstile has called, and lines up for the next.
    fn start_in_turn(&mut self, most: usize, now: Moment, task: &Context<'_>) -> usize {
        (0..most)
            .take_while(|_| self.turnstile.pass(task.waker()) && self.start_deliveries(1, now) > 0)
            .count()
    }

    fn start_at_once(&mut self, most: usize, now: Moment) -> usize {
        let started = self.start_deliveries(most, now);
        if started > 0 {
            turnstile::bypass();
        }
        started
    }

    /// Returns how many started.
    fn start_deliveries(&mut self, most: usize, now: Moment) -> usize {
        let expired_before = now.before(self.engine.settings.pending_ttl);
        let (mut started, mut leased) = (0, Vec::new());
        while started < most
            && let Some(next) = self.window.front()
        {
            let is_expired = next.ticket.due < expired_before;
            if !is_expired && self.take_turn().is_err() {
                break;
            }
            let Some(delivery) = self.window.pop() else { break };
            if is_expired {
                self.expire(delivery);
                continue;
            }
            started += 1;
            let Delivery { event, ticket } = delivery;
            if self.leases.is_some() {
                let flight = Flight::new(&event, Purpose::Delivery(ticket));
                leased.push((event, ticket.attempts + 1, flight));
            } else {
                self.circuit.started(event.id());
                self.launch(event, Purpose::Delivery(ticket), now);
            }
        }
        if let Some(leases) = self.leases.as_mut().filter(|_| !leased.is_empty()) {
            for flight in leases.grant(leased, now) {
                self.give_back(flight, now);
            }
        }
        started
    }

    fn start_tests(&mut self, now: Moment) {
        while self.is_on_duty()
            && let Some(test) = self.tests.pop_front()
        {
            if self.config.status() == Status::Deleted {
                let _ = test.reply.send(Err(Error::NotFound("subscription")));
                continue;
            }
            match self.take_turn() {
                Ok(()) => self.launch(test.event, Purpose::Test(test.reply, test.place), now),
                Err(wait) if wait <= TEST_PATIENCE => return self.tests.push_front(test),
                Err(retry_after) => {
                    let message = "the subscription's rate limit has no turn for a test yet".into();
                    let _ = test.reply.send(Err(Error::RateLimited { message, retry_after }));
                }
            }
        }
    }

    /// Takes a turn under the rate limit, or sets the timer for the next and says how far off it is.
    fn take_turn(&mut self) -> Result<(), Duration> {
        let Some(pace) = &mut self.pace else { return Ok(()) };
        let now = Instant::now();
        pace.take(now).map_err(|next| {
            self.alarm.ask(next);
            next - now
        })
    }

    fn launch(&mut self, event: Event, purpose: Purpose, now: Moment) {
        let mut flight = Flight::new(&event, purpose);
        let weight = event.weight();
        let attempt = match (&self.config.target, &*self.subscriber.handler.load()) {
            (Target::Webhook(webhook), _) => {
                let connect = || (Sender::new(&self.engine.network, self.config.id, webhook), now);
                let (sender, used) = self.sender.get_or_insert_with(connect);
                *used = now;

                flight.weight = weight;
                sender.send(&event).map(|verdict| (flight, verdict)).boxed_local()
            }
            (Target::Handler { timeout_ms, .. }, Some(handler)) => {
                flight.weight = weight;
                let call = handler.call(event, Duration::from_millis(*timeout_ms));
                call.map(|verdict| (flight, verdict)).boxed_local()
            }
            _ => return self.give_back(flight, now),
        };
        self.window.flying(weight);
        self.flights.push(attempt);
    }
}
