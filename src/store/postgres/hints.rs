//! `NOTIFY`, which only saves other nodes the wait for their next poll or renewal.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_postgres::{AsyncMessage, Client};

use super::Node;
use super::node::POLL_PATIENCE;

/// The least time between two hints.
const SPACING: Duration = Duration::from_millis(1);
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, Copy)]
pub(super) enum Hint {
    Poll,
    Renew,
}

pub(super) struct Hints {
    /// Tells this node's hints from the others'.
    tag: u64,
    /// By kind.
    unsent: [AtomicBool; 2],
    wake: Notify,
}

impl Hints {
    pub fn new() -> Self {
        Self { tag: rand::random(), unsent: Default::default(), wake: Notify::new() }
    }

    pub fn text(&self, hint: Hint) -> String {
        format!("{hint:?} {}", self.tag)
    }
}

impl Node {
    /// Tells the other nodes, soon, and outside any transaction.
    pub fn hint(&self, hint: Hint) {
        if !self.leases.is_alone() {
            self.hints.unsent[hint as usize].store(true, Ordering::Release);
            self.hints.wake.notify_one();
        }
    }

    fn heed(&self, text: &str) {
        match text.split_once(' ') {
            Some((_, tag)) if tag.parse() == Ok(self.hints.tag) => {}
            Some(("Renew", _)) => self.leases.review(),
            _ => self.poller.wake(),
        }
    }
}

pub(super) async fn run(node: Arc<Node>) {
    let address = &node.address;
    let mut outage = node.outage.subscribe();
    loop {
        let _ = outage.wait_for(Option::is_none).await;
        let connect = timeout(address.connect_patience(), address.connect());
        if let Ok(Ok((client, mut connection))) = connect.await {
            let listen = async {
                while let Some(Ok(message)) = poll_fn(|task| connection.poll_message(task)).await {
                    if let AsyncMessage::Notification(notification) = message {
                        node.heed(notification.payload());
                    }
                }
            };
            tokio::select! {
                () = listen => {}
                _ = send(&node.hints, &client) => {}
                _ = async { outage.wait_for(Option::is_some).await.is_ok() } => {}
            }
        }
        sleep(RECONNECT_PAUSE).await;
    }
}

/// Ends when the connection fails.
async fn send(hints: &Hints, client: &Client) -> Option<()> {
    let run = async |sql: &str| timeout(POLL_PATIENCE, client.batch_execute(sql)).await.ok()?.ok();
    run("SET synchronous_commit = off; LISTEN hookloft").await?;
    loop {
        for hint in [Hint::Poll, Hint::Renew] {
            if hints.unsent[hint as usize].swap(false, Ordering::Acquire) {
                run(&format!("NOTIFY hookloft, '{}'", hints.text(hint))).await?;
                sleep(SPACING).await;
            }
        }
        hints.wake.notified().await;
    }
}
