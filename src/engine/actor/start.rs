//! Deciding how many attempts may start, and starting them.

use std::task::Context;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;

use super::SubscriptionActor;
use super::finish::{Flight, Purpose};
use super::window::Appetite;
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
const AHEAD: (usize, usize) = (16, 1000);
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
        let is_held = self.window.queue.tenure() == Tenure::Held;
        if is_held {
            self.start_tests(now);
        }
        let before = if is_held { self.room(now) } else { Room::NONE };
        for expired in self.window.fill(before.appetite, self.standing, now, task) {
            self.expire(expired);
        }
        let starts = self.sparing_connections(before.starts, now);
        if self.standing == Standing::Doubtful && self.config.mode() == Mode::Webhook {
            self.start_in_turn(starts, now, task);
        } else {
            self.start_deliveries(starts, now);
        }

        let after = if is_held { self.room(now) } else { Room::NONE };
        if after.appetite.count == 0 {
            self.window.release();
        }
        let serves_another_pull =
            self.leases.is_some() && after.starts > 0 && self.alarm.next.is_none();
        match self.window.next_fill(after.appetite, self.standing) {
            Some(moment) if moment <= now => return true,
            Some(moment) => self.wake_at(moment),
            None => {}
        }
        serves_another_pull && self.window.front().is_some()
    }

    fn room(&mut self, now: Moment) -> Room {
        if self.config.status() != Status::Active || self.stop_by.is_some() {
            return Room::NONE;
        }
        if now < self.held_until {
            self.wake_at(self.held_until);
            return Room::NONE;
        }
        let limit = self.config.max_in_flight as usize;
        let concurrent = |limit: usize| {
            (limit.saturating_sub(self.flights.len()), (limit * 2).clamp(AHEAD.0, AHEAD.1))
        };
        let (starts, ahead) = match (self.config.mode(), &mut self.leases) {
            (Mode::Webhook, _) => {
                concurrent(limit.min(self.sockets.allowance(self.standing)).max(1))
            }
            (Mode::Handler, _) if self.subscriber.handler.load().is_some() => concurrent(limit),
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

    /// Lowers `starts` by the deliveries that had better wait for a connection that is open.
    fn sparing_connections(&mut self, starts: usize, now: Moment) -> usize {
        let ready = self.window.len();
        if starts == 0 || ready == 0 || self.config.mode() != Mode::Webhook {
            return starts;
        }
        let open = self.sender.as_ref().map_or(0, |(sender, _)| sender.connections());
        let Some((held, until)) = self.thrift.hold(ready, self.flights.len(), open, now) else {
            return starts;
        };
        if ready - held < starts.min(ready) {
            self.wake_at(until);
        }
        starts.min(ready - held)
    }

    /// Starts one if the turnstile has called, and lines up for the next.
    fn start_in_turn(&mut self, most: usize, now: Moment, task: &Context<'_>) {
        for _ in 0..most.min(self.window.len()) {
            if !self.place.pass(task.waker()) || self.start_deliveries(1, now) == 0 {
                break;
            }
        }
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
        while let Some(test) = self.tests.pop_front() {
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
