//! Engine events for what happens out of an actor's sight: behind a key, or across a restart.

use crate::common::*;
use crate::support::*;

#[test]
fn deliveries_behind_a_busy_key_die_at_pending_ttl_and_are_announced() {
    let (server, receiver) = (Server::with("pending_ttl", "1s"), Receiver::ok());
    let subscription = server.webhook(&receiver, json!({ "ordered": true }));
    let behind = json!({ "type": "a", "data": "behind" });
    let head = json!({ "type": "a", "data": "head", "deliver_at": time_in(HOUR_MS) });
    let ids = server.publish_all([head, behind.clone(), behind]);

    assert_eq!(event_ids(&server.wait_for_list("dead", 2)), reversed(ids[1..].to_vec()));
    subscription.wait_for_health(json!({ "pending": 1, "dead": 2 }));
    server.wait_for_list("events?type=hookloft.delivery.dead", 1)[0]["data"]
        .assert_has(json!({ "count": 2, "last_event_id": ids[2], "last_error": "expired" }));
    assert_eq!(receiver.count(), 0);
}
