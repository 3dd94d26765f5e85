//! Programs that embed the library as nodes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use hookloft::{Bus, Event};

use crate::nodes::*;
use crate::support::*;

/// More than could all fall to one node by chance.
const NAMES: usize = 12;

/// A node with the handlers, and how many events they have had.
async fn worker(database: &Database) -> (Bus, Arc<AtomicUsize>) {
    let bus =
        Bus::builder().database_url(&database.url()).master_key(MASTER_KEY).open().await.unwrap();
    let calls = Arc::new(AtomicUsize::new(0));
    for name in (0..NAMES).map(|number| format!("mailer{number}")) {
        let calls = calls.clone();
        let handler = move |_: Event| {
            calls.fetch_add(1, SeqCst);
            async { Ok(()) }
        };
        bus.on(&name, ["order.*"], handler).await.unwrap();
    }
    (bus, calls)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_handler_runs_on_a_node_that_has_it_and_waits_while_none_does() {
    let Some(database) = database() else { return };
    let [server, _other] = start_nodes(&database);
    let (bus, calls) = worker(&database).await;
    server.publish_many(3);
    until_equal(3 * NAMES, || calls.load(SeqCst));
    bus.shutdown().await.unwrap();

    server.publish_many(2);
    settle();
    server
        .get("stats")
        .expect(200)
        .assert_has(json!({ "pending": 2 * NAMES, "failed_attempts": 0 }));
    let (_bus, calls) = worker(&database).await;
    server.wait_for("stats", json!({ "pending": 0 }));
    assert_eq!(calls.load(SeqCst), 2 * NAMES);
}
