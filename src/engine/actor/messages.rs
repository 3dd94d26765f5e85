//! What a subscription's mailbox takes. Events are not among it: they come from the store.

use std::time::Duration;

use actix::{Context, Handler, Message};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::SubscriptionActor;
use crate::error::{Error, Result};
use crate::model::{Attempt, Event, EventId, Failure, Mode, Receipt};
use crate::transport::Verdict;
use crate::transport::lease::{Pull, Reply};

/// A consumer waits for events.
#[derive(Message)]
#[rtype(result = "()")]
pub(in crate::engine) struct Wait {
    pub pull: Pull,
    pub reply: Reply,
}

/// A consumer ends leases, and hears how many were open.
#[derive(Message)]
#[rtype(result = "()")]
pub(in crate::engine) struct Answer {
    pub receipts: Vec<Receipt>,
    pub verdict: Verdict,
    pub reply: oneshot::Sender<usize>,
}

#[derive(Message)]
#[rtype(result = "()")]
pub(in crate::engine) struct Test {
    pub event: Event,
    pub reply: oneshot::Sender<Result<Attempt>>,
    /// Held until the attempt ends, even if its caller has left.
    pub place: OwnedSemaphorePermit,
}

/// Some deliveries may have been due for longer than `pending_ttl`.
#[derive(Message)]
#[rtype(result = "()")]
pub(in crate::engine) struct Expire;

/// These died behind their ordering keys, and have yet to be told of.
#[derive(Message)]
#[rtype(result = "()")]
pub(in crate::engine) struct Expired(pub Vec<EventId>);

/// Start nothing more, and end when the attempts under way have, or after this long.
#[derive(Message)]
#[rtype(result = "()")]
pub(in crate::engine) struct Stop(pub Duration);

impl Handler<Wait> for SubscriptionActor {
    type Result = ();

    fn handle(&mut self, Wait { pull, reply }: Wait, _: &mut Context<Self>) {
        self.leases.get_or_insert_default().wait(pull, reply, self.engine.clock.now());
    }
}

impl Handler<Answer> for SubscriptionActor {
    type Result = ();

    fn handle(&mut self, Answer { receipts, verdict, reply }: Answer, _: &mut Context<Self>) {
        let mut ended = 0;
        for receipt in receipts {
            if let Some(flight) = self.leases.as_mut().and_then(|leases| leases.close(receipt)) {
                match verdict {
                    // Nothing is short here, so the next consumer need not be held off.
                    Verdict::NotSent => self.give_back(flight, self.engine.clock.now()),
                    _ => self.finish(flight, verdict.clone()),
                }
                ended += 1;
            }
        }
        // The caller flushes the store as soon as it hears.
        self.settle();
        let _ = reply.send(ended);
    }
}

impl Handler<Test> for SubscriptionActor {
    type Result = ();

    fn handle(&mut self, test: Test, _: &mut Context<Self>) {
        if self.config.mode() != Mode::Handler || self.subscriber.handler.load().is_some() {
            return self.tests.push_back(test);
        }
        let refusal =
            Error::WrongDeliveryMode("the subscription's handler is not registered".into());
        let _ = test.reply.send(Err(refusal));
    }
}

impl Handler<Expire> for SubscriptionActor {
    type Result = ();

    fn handle(&mut self, _: Expire, _: &mut Context<Self>) {
        self.window.expire(self.engine.clock.now().before(self.engine.settings.pending_ttl));
    }
}

impl Handler<Expired> for SubscriptionActor {
    type Result = ();

    fn handle(&mut self, Expired(events): Expired, _: &mut Context<Self>) {
        events.into_iter().for_each(|event| self.notices().died(event, Failure::Expired));
    }
}

impl Handler<Stop> for SubscriptionActor {
    type Result = ();

    fn handle(&mut self, Stop(grace): Stop, _: &mut Context<Self>) {
        self.stop_within(grace);
    }
}
