//! Where writes gather while the writer is busy with the previous commit.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Poll;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use super::record::{Action, EventRef, Record, Settled};
use crate::error::{Error, Result};
use crate::model::{Published, SubscriptionId, WorkspaceInfo};
use crate::store::Change;
use crate::store::naming::Sealed;

/// How long outcomes that nobody waits for may wait for another write to share a sync with.
const LINGER: Duration = Duration::from_millis(10);
/// Requests beyond this many bytes are refused. Only callers that gave up can gather so many.
const MAX_REQUEST_BYTES: usize = 96 << 20;
/// While outcomes of this size cannot be stored, no new delivery is taken.
const MAX_OUTCOME_BYTES: usize = 32 << 20;

pub(super) type Reply<T> = oneshot::Sender<Result<T>>;

/// A write that somebody is waiting for.
pub(super) enum Request {
    Publish {
        workspace: Arc<WorkspaceInfo>,
        events: Vec<Sealed>,
        reply: Reply<Vec<Published>>,
    },
    Change {
        change: Change,
        record: Box<Record<'static>>,
        reply: Reply<()>,
    },
    Repair {
        subscription: SubscriptionId,
        action: Action,
        events: Vec<EventRef>,
        reply: Reply<u64>,
    },
    Flush(Reply<()>),
}

impl Request {
    pub fn refuse(self, error: Error) {
        match self {
            Self::Publish { reply, .. } => drop(reply.send(Err(error))),
            Self::Change { reply, .. } | Self::Flush(reply) => drop(reply.send(Err(error))),
            Self::Repair { reply, .. } => drop(reply.send(Err(error))),
        }
    }
}

#[derive(Default)]
pub(super) struct Work {
    pub requests: Vec<Request>,
    pub outcomes: Vec<Settled>,
    pub is_last: bool,
}

#[derive(Default)]
struct Gathered {
    work: Work,
    request_bytes: usize,
    /// Those that the requests came from.
    threads: Vec<ThreadId>,
    is_called: bool,
    /// When the outcomes must be written.
    due: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Inbox {
    gathered: Mutex<Gathered>,
    arrived: Condvar,
    outcome_bytes: AtomicUsize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Haste {
    /// The next delivery of an ordering key waits for it.
    Urgent,
    Lazy,
}

/// Has the writer commit what has gathered, when it is dropped.
struct Call<'a>(&'a Inbox);

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let mut gathered = self.0.gathered.lock();
        gathered.is_called = !gathered.work.requests.is_empty();
        drop(gathered);
        self.0.arrived.notify_one();
    }
}

impl Inbox {
    pub async fn ask<T>(
        &self,
        bytes: usize,
        request: impl FnOnce(Reply<T>) -> Request,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        if let Some(_call) = self.submit(bytes, request(reply))? {
            // The thread's other ready tasks join this commit, which saves a busy one most syncs.
            step_aside().await;
        }
        answer.await.map_err(|_| writer_stopped())?
    }

    /// Returns how many of the deliveries `action` applied to.
    pub async fn repair(
        &self,
        subscription: SubscriptionId,
        action: Action,
        events: Vec<EventRef>,
    ) -> Result<u64> {
        if events.is_empty() {
            return Ok(0);
        }
        let bytes = size_of_val(&events[..]);
        self.ask(bytes, |reply| Request::Repair { subscription, action, events, reply }).await
    }

    /// Each thread's first request for a commit is given a call, so that none waits on another thread.
    fn submit(&self, bytes: usize, request: Request) -> Result<Option<Call<'_>>> {
        let mut gathered = self.gathered.lock();
        if gathered.work.is_last {
            return Err(Error::ShutDown);
        }
        if gathered.request_bytes > MAX_REQUEST_BYTES {
            return Err(Error::Overloaded);
        }
        let thread = thread::current().id();
        let is_first = !gathered.threads.contains(&thread);
        gathered.threads.extend(is_first.then_some(thread));
        gathered.request_bytes += bytes + size_of::<Request>();
        gathered.work.requests.push(request);
        Ok(is_first.then(|| Call(self)))
    }

    pub fn settle(&self, settled: Settled, haste: Haste) {
        self.outcome_bytes.fetch_add(weight(&settled), Ordering::Relaxed);
        let mut gathered = self.gathered.lock();
        gathered.work.outcomes.push(settled);
        if gathered.due.is_none() || haste == Haste::Urgent {
            gathered.due =
                Some(Instant::now() + if haste == Haste::Urgent { Duration::ZERO } else { LINGER });
            drop(gathered);
            self.arrived.notify_one();
        }
    }

    pub fn stored(&self, settled: &Settled) {
        self.outcome_bytes.fetch_sub(weight(settled), Ordering::Relaxed);
    }

    pub fn is_congested(&self) -> bool {
        self.outcome_bytes.load(Ordering::Relaxed) > MAX_OUTCOME_BYTES
    }

    pub fn close(&self) {
        self.gathered.lock().work.is_last = true;
        self.arrived.notify_one();
    }

    /// Waits for work, until `limit` at the latest.
    pub fn take(&self, limit: Instant) -> Work {
        let mut gathered = self.gathered.lock();
        while !gathered.is_called && !gathered.work.is_last {
            let until = gathered.due.map_or(limit, |due| due.min(limit));
            if until <= Instant::now() {
                break;
            }
            self.arrived.wait_until(&mut gathered, until);
        }
        let work = std::mem::take(&mut *gathered).work;
        gathered.work.is_last = work.is_last;
        work
    }
}

/// Tokio's `yield_now` never ends for a caller that blocks a runtime's thread on it.
async fn step_aside() {
    let mut has_waited = false;
    poll_fn(|task| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        task.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

fn writer_stopped() -> Error {
    Error::storage("the log's writer has stopped")
}

fn weight(settled: &Settled) -> usize {
    let responses =
        settled.outcomes.iter().filter_map(|it| it.attempt.as_ref()?.sealed_response.as_ref());
    size_of_val(&settled.outcomes[..]) + responses.map(Vec::len).sum::<usize>()
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const NEVER: Duration = Duration::from_secs(3600);

    fn flush(inbox: &Inbox) -> impl Future<Output = Result<()>> {
        let mut asking = Box::pin(inbox.ask(0, Request::Flush));
        assert!((&mut asking).now_or_never().is_none());
        asking
    }

    #[test]
    fn a_thread_calls_the_writer_after_its_other_tasks_even_if_the_first_gives_up() {
        let inbox = Inbox::default();
        let (first, _second) = (flush(&inbox), flush(&inbox));
        assert!(!inbox.gathered.lock().is_called);
        drop(first);
        assert_eq!(inbox.take(Instant::now() + NEVER).requests.len(), 2);
    }

    #[tokio::test]
    async fn a_caller_that_blocks_its_runtime_is_answered() {
        let inbox = Inbox::default();
        thread::scope(|scope| {
            scope.spawn(|| {
                let work = inbox.take(Instant::now() + NEVER);
                work.requests.into_iter().for_each(|request| request.refuse(Error::Overloaded));
            });
            let answer = pollster::block_on(inbox.ask(0, Request::Flush));
            assert!(matches!(answer, Err(Error::Overloaded)));
        });
    }

    #[test]
    fn a_thread_that_is_held_up_delays_no_other() {
        let inbox = Inbox::default();
        let _held_up = flush(&inbox);
        thread::scope(|scope| {
            scope.spawn(|| assert!(flush(&inbox).now_or_never().is_none()));
        });
        assert!(inbox.gathered.lock().is_called);
    }
}
