//! Nodes and the database failing, coming and going.

use crate::load::Load;
use crate::nodes::*;
use crate::relay::Relay;
use crate::support::*;

fn event() -> Value {
    json!({ "type": "other.thing", "data": 0 })
}

#[track_caller]
fn wait_for_readiness(node: &Api, status: u16) {
    until_equal(status, || node.get("/readyz").status);
}

#[test]
fn a_killed_node_loses_nothing() {
    let Some(database) = database() else { return };
    let mut nodes = start_nodes::<3>(&database);
    let load = Load::start(&nodes);
    nodes[1].kill();
    wait_for_balance(&database, 2);
    load.finish(&nodes[0]);
}

#[test]
fn a_node_frozen_past_its_lease_loses_nothing_and_joins_again() {
    let Some(database) = database() else { return };
    let mut nodes = start_nodes::<3>(&database);
    let load = Load::start(&nodes);
    nodes[1].process().signal("STOP");
    wait_for_balance(&database, 2);
    load.wait_for_more();
    nodes[1].process().signal("CONT");
    wait_for_balance(&database, 3);
    load.finish(&nodes[0]);
}

#[test]
fn an_open_circuit_moves_with_its_subscription_and_is_announced_once() {
    let Some(database) = database() else { return };
    let (mut nodes, receiver) = (start_nodes::<2>(&database), Receiver::always(500));
    let circuit = json!({ "failures": 5, "cooldown_ms": 600_000, "max_cooldown_ms": 600_000 });
    let retry = json!({ "initial_ms": 1, "max_ms": 1, "max_retries": 1000 });
    nodes[0].webhook(&receiver, json!({ "circuit": circuit, "retry": retry }));
    nodes[0].publish_many(5);
    let owner = sender(&receiver.wait_for(1)[0]);
    let told = "events?type=hookloft.circuit.*";
    nodes[owner].wait_for_list(told, 1);
    settle();
    let tried = receiver.count();
    nodes[owner].process().signal("STOP");
    assert_eq!(sender(&receiver.wait_for(tried + 1)[tried]), 1 - owner);
    nodes[owner].process().signal("CONT");
    wait_for_balance(&database, 2);

    nodes.iter().for_each(|node| drop(node.wait_for("stats", json!({ "open_circuits": 1 }))));
    settle();
    assert_eq!(column(&nodes[owner].list(told), "/type"), ["hookloft.circuit.opened"]);
    assert!(receiver.count() <= tried + 2, "each move costs one probe");
}

#[test]
fn a_thawed_node_starts_nothing_from_its_window_and_records_nothing() {
    let Some(database) = database() else { return };
    let mut nodes = start_nodes::<2>(&database);
    let (receiver, release) = Receiver::holding();
    let options = json!({ "max_in_flight": 1, "delivery": { "timeout_ms": 30_000 } });
    let subscription = nodes[0].webhook(&receiver, options);
    let ids = nodes[0].publish_many(10);
    let owner = sender(&receiver.wait_for(1)[0]);
    nodes[owner].process().signal("STOP");
    wait_for_balance(&database, 1);
    release.set(true);
    nodes[1 - owner].wait_for("stats", json!({ "delivered": 10 }));

    nodes[owner].process().signal("CONT");
    wait_for_balance(&database, 2);
    assert_eq!(receiver.wait_for_exactly(11).iter().filter(|it| sender(it) == owner).count(), 1);
    let attempts = nodes[owner].list(&subscription.at("attempts"));
    assert_eq!(attempts.len(), ids.len());
    nodes[owner].get("stats").expect(200).assert_has(json!({ "delivered": 10, "pending": 0 }));
}

#[test]
fn a_node_cut_off_from_the_database_says_so_loses_nothing_and_joins_again() {
    let Some(database) = database() else { return };
    let relay = Relay::to(database.server.port);
    let nodes = [database.url(), database.url_through(relay.port), database.url()]
        .map(|url| node_at(&url).start());
    wait_for_balance(&database, 3);
    let load = Load::start(&nodes);
    relay.cut.set(true);
    nodes[1].post("events", event()).refused(503, "storage_unavailable");
    wait_for_readiness(&nodes[1], 503);
    wait_for_balance(&database, 2);
    load.wait_for_more();
    relay.cut.set(false);
    wait_for_readiness(&nodes[1], 200);
    wait_for_balance(&database, 3);
    load.finish(&nodes[1]);
}

#[test]
fn writes_whose_answers_are_lost_count_once() {
    let Some(database) = database() else { return };
    let relay = Relay::to(database.server.port);
    let nodes = [node_at(&database.url_through(relay.port)).start()];
    let load = Load::start(&nodes);
    for _ in 0..2 {
        relay.deaf.set(true);
        wait_for_readiness(&nodes[0], 503);
        relay.deaf.set(false);
        wait_for_readiness(&nodes[0], 200);
        load.wait_for_more();
    }
    assert_eq!(load.finish(&nodes[0]).repeats, 0);
}

#[test]
fn a_crash_of_the_database_loses_nothing() {
    let Some(database) = database_on_its_own_server() else { return };
    // The nodes must not take their durability from this.
    database.sql("ALTER ROLE postgres SET synchronous_commit = off");
    let nodes = start_nodes::<3>(&database);
    let load = Load::start(&nodes);
    database.server.crash();
    for node in &nodes {
        node.post("events", event()).refused(503, "storage_unavailable");
        wait_for_readiness(node, 503);
        assert!(node.get("/metrics").text().contains("hookloft_storage_ready 0"));
    }
    database.server.start_again();
    nodes.iter().for_each(|node| wait_for_readiness(node, 200));
    load.finish(&nodes[0]);
}

#[test]
fn an_outcome_from_during_a_long_outage_is_stored_later() {
    let Some(database) = database_on_its_own_server() else { return };
    let nodes = start_nodes::<2>(&database);
    let (receiver, release) = Receiver::holding();
    nodes[0].webhook(&receiver, json!({}));
    nodes[0].publish_many(5);
    receiver.wait_for(5);
    database.server.crash();
    release.set(true);
    // Past the leases' end.
    std::thread::sleep(ms(9_000));
    database.server.start_again();
    wait_for_readiness(&nodes[0], 200);
    nodes[0].wait_for("stats", json!({ "delivered": 5, "pending": 0 }));
    receiver.wait_for_exactly(5);
}

#[test]
fn nodes_follow_a_standby_that_lacks_their_last_writes() {
    let Some(database) = database_on_its_own_server() else { return };
    let nodes = start_nodes::<2>(&database);
    let (receiver, unheard) = (Receiver::ok(), Receiver::ok());
    let kept = nodes[0].webhook(&receiver, json!({}));
    database.server.make_stale_standby();
    nodes[0].new_workspace("lost");
    nodes[1].webhook(&unheard, json!({ "types": ["late"] }));
    nodes[0].publish_many(50);
    nodes[0].wait_for("stats", json!({ "delivered": 50 }));
    database.server.fail_over();

    for node in &nodes {
        wait_for_readiness(node, 200);
        assert_eq!(column(&node.list("subscriptions"), "/subscription_id"), [kept.id.as_str()]);
        assert_eq!(column(&node.list("/v1/workspaces"), "/id"), ["default"]);
        receiver.wait_for_ids(&[node.publish("late", json!(0))]);
    }
    nodes[1].wait_for("stats", json!({ "published": 2, "delivered": 2, "pending": 0 }));
    assert_eq!(unheard.count(), 0);
}

#[test]
fn a_rolling_restart_repeats_nothing() {
    let Some(database) = database() else { return };
    let mut nodes = start_nodes::<3>(&database);
    let load = Load::start(&nodes);
    for node in &mut nodes {
        node.stop();
        assert_eq!(database.sql("SELECT count(*) FROM nodes"), "2");
        load.wait_for_more();
        node.start_again();
        wait_for_balance(&database, 3);
    }
    assert_eq!(load.finish(&nodes[0]).repeats, 0);
}
