//! What follows from an attempt's verdict: its record, the retry schedule and the circuit.

use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;

use super::SubscriptionActor;
use crate::engine::budget::Standing;
use crate::error::{Error, Result};
use crate::model::{Attempt, DeliveryId, Event, EventId, Failure, Timestamp};
use crate::policy::{Circuit, Moment};
use crate::store::{Delivery, Fate, Outcome, Ticket};
use crate::transport::{Refusal, Verdict};

/// The pause after an attempt could not be sent.
const HOLD_OFF: Duration = Duration::from_millis(250);

/// An attempt that is under way.
pub(super) struct Flight {
    event: EventId,
    /// The engine's own events raise no further ones when they fail.
    is_engine_event: bool,
    purpose: Purpose,
    at: Timestamp,
    began: Instant,
    /// Payload bytes that it keeps in memory.
    pub weight: usize,
}

pub(super) enum Purpose {
    Delivery(Ticket),
    Test(oneshot::Sender<Result<Attempt>>, OwnedSemaphorePermit),
}

impl Flight {
    pub fn new(event: &Event, purpose: Purpose) -> Self {
        Self {
            event: event.id(),
            is_engine_event: event.draft().event_type.is_engine(),
            purpose,
            at: Timestamp::now(),
            began: Instant::now(),
            weight: 0,
        }
    }
}

impl SubscriptionActor {
    pub(super) fn finish(&mut self, flight: Flight, verdict: Verdict) {
        self.window.landed(flight.weight);
        let (status, refusal) = match verdict {
            Verdict::Confirmed { status } => (status, None),
            Verdict::Failed(refusal @ Refusal { failure: Failure::Status(status), .. }) => {
                (Some(status), Some(refusal))
            }
            Verdict::Failed(refusal) => (None, Some(refusal)),
            Verdict::NotSent => {
                let now = self.engine.clock.now();
                self.held_until = now + HOLD_OFF;
                return self.give_back(flight, now);
            }
        };
        let (failure, took) = (refusal.as_ref().map(|it| it.failure), flight.began.elapsed());
        self.engine.metrics.observe_attempt(self.config.mode(), failure, took);
        self.standing = if failure.is_some_and(Failure::is_unwell) {
            Standing::Doubtful
        } else {
            Standing::Responsive
        };
        self.growth.answered(took);
        self.inform_circuit(&flight, failure);

        let (number, delivery) = match flight.purpose {
            Purpose::Delivery(ticket) => {
                (ticket.attempts + 1, Some((ticket, self.fate(&ticket, refusal.as_ref()))))
            }
            Purpose::Test(..) => (1, None),
        };
        let attempt = Attempt {
            event_id: flight.event,
            subscription_id: self.config.id,
            delivery_id: DeliveryId { event: flight.event, subscription: self.config.id },
            attempt: number,
            at: flight.at,
            duration_ms: u32::try_from(took.as_millis()).unwrap_or(u32::MAX),
            status,
            error: failure,
            internal: refusal.as_ref().is_some_and(|it| it.internal),
            response: refusal.and_then(|it| it.response),
        };
        if let Some((_, Fate::Dead(failure))) = delivery.filter(|_| !flight.is_engine_event) {
            self.notices().died(flight.event, failure);
        }
        if let Purpose::Test(reply, _place) = flight.purpose {
            // The caller flushes the store as soon as it hears, so the record must be there first.
            self.window.queue.settle(vec![Outcome { attempt: Some(attempt.clone()), delivery }]);
            let _ = reply.send(Ok(attempt));
        } else {
            self.outcomes.push(Outcome { attempt: Some(attempt), delivery });
        }
    }

    /// Ends an attempt that never reached its consumer, without counting it.
    pub(super) fn give_back(&mut self, flight: Flight, now: Moment) {
        self.circuit.abandoned(&flight.event, now);
        match flight.purpose {
            Purpose::Delivery(ticket) => {
                self.window.queue.release(vec![ticket]);
                self.window.look_again();
            }
            Purpose::Test(reply, _place) => drop(reply.send(Err(Error::Overloaded))),
        }
    }

    pub(super) fn expire(&mut self, Delivery { event, ticket }: Delivery) {
        if !event.draft().event_type.is_engine() {
            self.notices().died(event.id(), Failure::Expired);
        }
        self.outcomes.push(Outcome {
            attempt: None,
            delivery: Some((ticket, Fate::Dead(Failure::Expired))),
        });
    }

    fn fate(&self, ticket: &Ticket, refusal: Option<&Refusal>) -> Fate {
        let Some(refusal) = refusal else { return Fate::Delivered };
        tracing::debug!(subscription = %self.config.id, error = %refusal.failure, "an attempt failed");
        match self.config.retry.wait(ticket.attempts + 1, refusal.retry_after, rand::random()) {
            // `now` is rounded down, and a retry must not come early.
            Some(wait) => {
                Fate::RetryAt(self.engine.clock.now() + (wait + Duration::from_millis(1)))
            }
            None => Fate::Dead(refusal.failure),
        }
    }

    pub(super) fn close_circuit(&mut self) {
        if let Some(moved) = self.circuit.close() {
            self.notices().circuit_moved(moved);
        }
    }

    fn inform_circuit(&mut self, flight: &Flight, failure: Option<Failure>) {
        let Some(policy) = self.config.circuit.filter(|_| self.leases.is_none()) else { return };
        match failure {
            Some(failure) if failure.is_unwell() => {
                if let Purpose::Delivery(_) = flight.purpose {
                    let moved = self.circuit.failed(flight.event, &policy, self.engine.clock.now());
                    if let Some(moved) = moved.filter(|_| !flight.is_engine_event) {
                        self.notices().circuit_moved(moved);
                    }
                }
            }
            // These are no answer at all, so they say nothing of the endpoint.
            Some(Failure::DestinationBlocked | Failure::SecretMissing) => {
                if let Circuit::Probing { .. } = self.circuit {
                    self.circuit.failed(flight.event, &policy, self.engine.clock.now());
                }
            }
            _ => self.close_circuit(),
        }
    }
}
