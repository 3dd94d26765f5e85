//! Delivery to a function in this process.
//!
//! Each handler's calls run together on one thread of its own, inside the runtime that registered
//! it. They can use that runtime's timers, sockets and pools, and one that blocks holds up no
//! other handler, even where the runtime has a single thread.

use std::any::Any;
use std::io;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

use super::Verdict;
use crate::model::{Event, Failure};

/// The program's function. Its error is kept with the attempt.
pub(crate) type HandlerFn = Box<dyn Fn(Event) -> BoxFuture<'static, Result<(), String>> + Send>;

/// The way to a handler's thread, which ends when this is dropped.
pub(crate) struct Handler {
    calls: mpsc::UnboundedSender<Call>,
    /// The last call that was given up unbegun. It lives for as long as the thread stays blocked.
    abandoned: Arc<Mutex<Weak<OnceLock<Instant>>>>,
}

struct Call {
    event: Event,
    began: Arc<OnceLock<Instant>>,
    reply: oneshot::Sender<Result<(), String>>,
}

impl Handler {
    pub fn spawn(runtime: Handle, function: HandlerFn) -> io::Result<(Self, JoinHandle<()>)> {
        let (calls, inbox) = mpsc::unbounded_channel();
        let thread = thread::Builder::new()
            .name("hookloft-handler".into())
            .spawn(move || runtime.block_on(serve(&function, inbox)))?;
        Ok((Self { calls, abandoned: Arc::default() }, thread))
    }

    /// Dropping the future cancels the call.
    pub fn call(&self, event: Event, timeout: Duration) -> impl Future<Output = Verdict> + use<> {
        let (reply, mut answer) = oneshot::channel();
        let began = Arc::new(OnceLock::new());
        let (call, abandoned) =
            (Call { event, began: began.clone(), reply }, self.abandoned.clone());
        // Otherwise each round of calls would leave its payloads in the channel.
        if abandoned.lock().strong_count() == 0 {
            let _ = self.calls.send(call);
        }
        async move {
            let mut deadline = Instant::now() + timeout;
            let reason = loop {
                match (timeout_at(deadline, &mut answer).await, began.get()) {
                    (Ok(Ok(Ok(()))), _) => return Verdict::Confirmed { status: None },
                    (Ok(Ok(Err(reason))), _) => break reason,
                    (Ok(Err(_)), _) => return Verdict::NotSent,
                    // Time spent behind a call that blocks the thread is not this call's fault.
                    (Err(_), None) => {
                        *abandoned.lock() = Arc::downgrade(&began);
                        return Verdict::NotSent;
                    }
                    (Err(_), Some(&began)) if began + timeout > deadline => {
                        deadline = began + timeout
                    }
                    (Err(_), Some(_)) => break format!("the handler took over {timeout:?}"),
                }
            };
            Verdict::failed(Failure::Handler, Some(reason))
        }
    }
}

async fn serve(function: &HandlerFn, mut inbox: mpsc::UnboundedReceiver<Call>) {
    let (mut running, mut arrived) = (FuturesUnordered::new(), Vec::new());
    loop {
        tokio::select! {
            biased;
            Some(()) = running.next() => {}
            count = inbox.recv_many(&mut arrived, usize::MAX) => {
                if count == 0 {
                    return;
                }
                running.extend(arrived.drain(..).map(|call| run(function, call)));
            }
        }
    }
}

async fn run(function: &HandlerFn, Call { event, began, mut reply }: Call) {
    if reply.is_closed() {
        return;
    }
    began.get_or_init(Instant::now);
    let result = tokio::select! {
        biased;
        result = AssertUnwindSafe(async { function(event).await }).catch_unwind() => result,
        () = reply.closed() => return,
    };
    let _ = reply.send(result.unwrap_or_else(|panic| Err(describe(&*panic))));
}

fn describe(panic: &(dyn Any + Send)) -> String {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    let message = owned.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    format!("the handler panicked: {message}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Draft, EventId, Timestamp, WorkspaceInfo};

    #[tokio::test(start_paused = true)]
    async fn calls_do_not_pile_up_behind_a_blocked_thread() {
        let (calls, mut inbox) = mpsc::unbounded_channel();
        let handler = Handler { calls, abandoned: Arc::default() };
        let (name, now) = (String::new, Timestamp::now());
        let workspace = WorkspaceInfo {
            id: name(),
            organization: name(),
            account: name(),
            created_at: now,
            number: Default::default(),
        };
        let event = Event::new(
            EventId::generate(),
            now,
            workspace.into(),
            Draft::of_engine("test", &1.into()),
        );
        let call = || handler.call(event.clone(), Duration::from_secs(1));
        for _ in 0..5 {
            assert_eq!(call().await, Verdict::NotSent);
        }
        assert_eq!(inbox.len(), 1);

        drop(inbox.recv().await);
        let next = call();
        inbox.try_recv().unwrap().reply.send(Ok(())).unwrap();
        assert_eq!(next.await, Verdict::Confirmed { status: None });
    }
}
