//! What leaves the database, and what must not.

use crate::nodes::*;
use crate::support::*;

const HISTORY_BYTES: &str =
    "SELECT sum(pg_total_relation_size(relid)) FROM pg_partition_tree('events') WHERE isleaf";

#[test]
fn old_partitions_go_and_what_deliveries_need_stays() {
    let Some(database) = database() else { return };
    let mut node = node_at(&database.url()).set("history_retention", "1s").start();
    let (receiver, well) = Receiver::failing(500);
    node.webhook(&receiver, json!({ "types": ["dies"], "retry": { "max_retries": 0 } }));
    let waiting = node.consumer("pull", json!({ "types": ["waits"] }));
    let keyed = json!({ "type": "other", "data": 0, "idempotency_key": "once" });
    let (dead, pending) =
        (node.publish("dies", json!("dead")), node.publish("waits", json!("pending")));
    let finished = node.publish_event(keyed.clone());
    node.wait_for_list("dead", 1);
    until_equal("t", || database.sql("SELECT to_regclass('events_1') IS NULL"));
    node.get(&format!("events/{finished}")).refused(404, "not_found");
    assert_eq!(node.publish_event(keyed), finished);

    // So that nothing comes from the node's memory.
    node.restart();
    let items = waiting.pull(json!({ "wait_ms": 20_000 }));
    items[0]["event"].assert_has(json!({ "event_id": pending, "data": "pending" }));
    waiting.answer("ack", &items);
    well.set(true);
    node.post(&format!("dead/{dead}/replay"), json!({})).expect(202);
    assert_eq!(receiver.wait_for(2)[1].data(), "dead");
    until_equal("0", || database.sql("SELECT count(*) FROM events"));
}

#[test]
fn history_above_its_size_goes_early() {
    let Some(database) = database() else { return };
    let node = node_at(&database.url()).set("history_max_size", "4MiB").start();
    let waiting = node.consumer("pull", json!({ "types": ["waits"] }));
    let needed = node.publish("waits", json!(1));
    node.publish_all((0..100).map(|_| json!({ "type": "large", "data": "x".repeat(100_000) })));
    eventually("the history shrinks", || {
        database.sql(HISTORY_BYTES).parse::<u64>().unwrap() < 4 << 20
    });
    node.get(&format!("events/{needed}")).expect(200);
    assert_eq!(waiting.pull(json!({})).len(), 1);
}

#[test]
fn an_erased_workspace_loses_its_key_at_once_and_then_its_rows() {
    let Some(database) = database() else { return };
    let [node] = start_nodes(&database);
    let (shop, receiver) = (node.new_workspace("shop"), Receiver::always(400));
    for workspace in [&shop, &node.api()] {
        workspace.webhook(&receiver, json!({}));
        workspace.publish_many(10);
        workspace.wait_for("stats", json!({ "failed_attempts": 10 }));
    }
    node.delete("/v1/workspaces/shop").expect(204);
    assert_eq!(database.sql("SELECT count(sealed_key) FROM workspaces"), "1");
    let rows = "SELECT (SELECT count(*) FROM events), (SELECT count(*) FROM deliveries),
        (SELECT count(*) FROM attempts), (SELECT count(*) FROM documents)";
    until_equal("10|10|10|2", || database.sql(rows));
}

#[test]
fn the_rows_of_ended_deliveries_are_reclaimed_without_autovacuum() {
    let Some(database) = database() else { return };
    let [node] = start_nodes(&database);
    database.sql("ALTER TABLE deliveries SET (autovacuum_enabled = off)");
    let subscriptions: Vec<_> = (0..30).map(|_| node.consumer("pull", json!({}))).collect();
    node.publish_many(5000);
    subscriptions
        .iter()
        .for_each(|it| drop(node.delete(&format!("{}?purge=true", it.path)).expect(204)));
    until_equal("t", || {
        database.sql("SELECT pg_stat_get_vacuum_count('deliveries'::regclass) > 0")
    });
}
