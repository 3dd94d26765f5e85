//! Handlers that report their calls, and ways to wait for them.

use std::fmt::Debug;
use std::future::{Ready, ready};
use std::path::PathBuf;
use std::time::Duration;

use hookloft::{
    Builder, Bus, DeadLetter, Event, HandlerError, Health, NewEvent, Paging, RetryPolicy,
    SubscriptionId, SubscriptionOptions, Workspace,
};
use tempfile::TempDir;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

/// How long anything may take. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// Longer than any test, for a limit that must not be what ends a wait.
pub const AGES: Duration = Duration::from_secs(600);

pub type Handled = Result<(), HandlerError>;

pub const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// A place for a bus that is opened more than once.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().join("data")
    }

    pub fn builder(&self) -> Builder {
        Bus::builder().data_dir(self.path()).shutdown_grace(AGES)
    }

    pub async fn open(&self) -> Bus {
        self.builder().open().await.unwrap()
    }
}

/// The workspace `default` of a temporary bus.
pub async fn workspace() -> Workspace {
    Bus::temporary().await.unwrap().workspace("default")
}

/// For every type, with quick retries and no deadline that a slow machine could meet.
pub fn retrying(max_retries: u32) -> SubscriptionOptions {
    let retry = RetryPolicy { initial_ms: 1, max_ms: 1, max_retries };
    SubscriptionOptions::handler(["*"]).retry(retry).timeout(AGES)
}

pub fn numbered(numbers: impl IntoIterator<Item = u32>) -> Vec<NewEvent> {
    numbers.into_iter().map(|number| NewEvent::new("order.paid", number)).collect()
}

pub struct Inbox<T>(mpsc::UnboundedReceiver<T>);

pub fn inbox<T>() -> (mpsc::UnboundedSender<T>, Inbox<T>) {
    let (tell, inbox) = mpsc::unbounded_channel();
    (tell, Inbox(inbox))
}

/// A handler that takes every event, and the numbers that they hold.
pub fn recorder() -> (impl Fn(Event) -> Ready<Handled> + Clone + Send, Inbox<u32>) {
    let (tell, inbox) = inbox();
    (move |event: Event| ready(tell.send(event.data().unwrap()).map_err(Into::into)), inbox)
}

impl<T> Inbox<T> {
    pub async fn next(&mut self) -> T {
        in_time(self.0.recv()).await.expect("every sender is gone")
    }

    pub async fn take(&mut self, count: usize) -> Vec<T> {
        let mut items = Vec::new();
        while items.len() < count {
            items.push(self.next().await);
        }
        items
    }

    /// Gives something that must not arrive the time to.
    pub async fn assert_quiet(&mut self) {
        sleep(ms(200)).await;
        assert_eq!(self.0.len(), 0);
    }
}

pub fn sorted(mut numbers: Vec<u32>) -> Vec<u32> {
    numbers.sort_unstable();
    numbers
}

pub async fn in_time<T>(work: impl Future<Output = T>) -> T {
    timeout(PATIENCE, work).await.expect("gave up waiting")
}

/// Looks until what it sees is good.
pub async fn until<T: Debug>(look: impl AsyncFn() -> T, is_good: impl Fn(&T) -> bool) -> T {
    let give_up = Instant::now() + PATIENCE;
    loop {
        let seen = look().await;
        if is_good(&seen) {
            return seen;
        }
        assert!(Instant::now() < give_up, "gave up waiting: still {seen:?}");
        sleep(ms(5)).await;
    }
}

pub async fn health(
    of: &Workspace,
    id: SubscriptionId,
    is_good: impl Fn(&Health) -> bool,
) -> Health {
    until(async || of.subscription(id).await.unwrap().health, is_good).await
}

pub async fn dead_letters(of: &Workspace, count: usize) -> Vec<DeadLetter> {
    let list = async || of.dead_letters(None, Paging::default()).await.unwrap().data;
    until(list, |dead| dead.len() == count).await
}

/// What the newest attempt says went wrong.
pub async fn last_complaint(of: &Workspace, id: SubscriptionId) -> String {
    let list = async || of.failed_attempts(id, Paging::default()).await.unwrap().data;
    until(list, |attempts| !attempts.is_empty()).await.remove(0).response.unwrap()
}
