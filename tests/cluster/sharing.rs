//! Any node takes any request.

use std::collections::BTreeSet;
use std::thread;

use crate::nodes::*;
use crate::support::*;

#[test]
fn what_one_node_has_made_works_at_once_on_another() {
    let Some(database) = database() else { return };
    let nodes = start_nodes::<2>(&database);
    for round in 0..10 {
        let (name, here, there) =
            (format!("shop{round}"), &nodes[round % 2], &nodes[1 - round % 2]);
        let (here, there) = (here.new_workspace(&name), there.in_workspace(&name));
        there.publish("order.paid", json!("before"));
        there
            .with_key(&here.new_key(&["events:publish"]).key)
            .publish("order.paid", json!("keyed"));
        let subscription = here.consumer("pull", json!({}));
        let id = there.publish("order.paid", json!("after"));
        assert_eq!(column(&subscription.pull(json!({})), "/event/event_id"), [id]);
        assert!(through(&there, &here.consumer("pull", json!({}))).pull(json!({})).is_empty());
        here.consumer("stream", json!({}));
        assert_eq!(there.list("subscriptions").len(), 3);
    }
}

#[test]
fn a_revocation_a_pause_and_an_erasure_reach_other_nodes() {
    let Some(database) = database() else { return };
    let [here, there] = start_nodes(&database);
    let (here, there) = (here.new_workspace("shop"), there.in_workspace("shop"));
    let event = || json!({ "type": "order.paid", "data": 0 });
    let made = here
        .post("keys", json!({ "application": "a", "permissions": ["events:publish"] }))
        .expect(201);
    let holder = there.with_key(made.text("key"));
    holder.post("events", event()).expect(202);
    here.delete(&format!("keys/{}", made.text("key_id"))).expect(204);
    until_equal(401, || holder.post("events", event()).status);

    let receiver = Receiver::ok();
    let subscriptions: Vec<_> = (0..8).map(|_| here.webhook(&receiver, json!({}))).collect();
    subscriptions.iter().for_each(|subscription| drop(subscription.act("pause")));
    there.publish("order.paid", json!(1));
    settle();
    assert_eq!(receiver.count(), 0);
    subscriptions.iter().for_each(|subscription| drop(subscription.act("resume")));
    receiver.wait_for_exactly(8);

    here.delete("/v1/workspaces/shop").expect(204);
    there.post("events", event()).refused(404, "not_found");
}

#[test]
fn racing_nodes_keep_to_limits_names_and_idempotency_keys() {
    let Some(database) = database() else { return };
    let nodes = [(); 3].map(|()| node_at(&database.url()).set("max_subscriptions", 5).start());
    let race = |path: &str, body: Value| -> Vec<Response> {
        thread::scope(|scope| {
            let send = |node: &'_ Server| {
                let (node, body) = (node.api(), body.clone());
                scope.spawn(move || node.post(path, body))
            };
            let racers: Vec<_> = nodes.iter().cycle().take(18).map(send).collect();
            racers.into_iter().map(|racer| racer.join().unwrap()).collect()
        })
    };
    let created = |answers: Vec<Response>| {
        assert!(answers.iter().all(|it| [201, 409].contains(&it.status)), "{answers:?}");
        answers.iter().filter(|it| it.status == 201).count()
    };
    assert_eq!(created(race("/v1/workspaces", json!({ "id": "shop" }))), 1);
    assert_eq!(
        created(race("subscriptions", json!({ "types": ["*"], "delivery": { "mode": "pull" } }))),
        5
    );
    let answers = race("events", json!({ "type": "a.b", "data": 0, "idempotency_key": "once" }));
    let ids: BTreeSet<_> =
        answers.iter().map(|it| it.expect(202).text("event_id").to_owned()).collect();
    assert_eq!(ids.len(), 1);
    nodes[0].get("stats").expect(200).assert_has(json!({ "published": 1, "pending": 5 }));
}

#[test]
fn pull_nack_ack_stream_and_test_work_through_every_node() {
    let Some(database) = database() else { return };
    let nodes = start_nodes::<3>(&database);
    let pulled =
        nodes[0].consumer("pull", json!({ "types": ["a.*"], "retry": { "initial_ms": 1 } }));
    let streamed = nodes[0].consumer("stream", json!({ "types": ["b.*"] }));
    let receiver = Receiver::new(|_| Reply::full(400, &[], "not for me"));
    let webhook = nodes[0].webhook(&receiver, json!({ "types": ["c.*"] }));
    for index in 0..3 {
        let [first, second, third] = [0, 1, 2].map(|step| &nodes[(index + step) % 3]);
        let id = first.publish("a.thing", json!(index));
        for (attempt, verdict) in [(1, "nack"), (2, "ack")] {
            let items = through(second, &pulled).pull(json!({ "wait_ms": 20_000 }));
            items[0].assert_has(
                json!({ "attempt": attempt, "event": { "event_id": id, "data": index } }),
            );
            through(third, &pulled).answer(verdict, &items);
        }
        first
            .get("stats")
            .expect(200)
            .assert_has(json!({ "pending": 0, "failed_attempts": index + 1 }));

        let mut stream = through(first, &streamed).stream(600_000);
        let id = second.publish("b.thing", json!(index));
        let item = stream.item();
        item.assert_has(json!({ "attempt": 1, "event": { "event_id": id } }));
        through(third, &streamed).answer("ack", &[item]);

        through(first, &webhook)
            .act("test")
            .assert_has(json!({ "status": 400, "response": "not for me" }));
    }
    receiver.wait_for_exactly(3);
}

#[test]
fn every_node_shows_an_open_circuit_and_filter_errors() {
    let Some(database) = database() else { return };
    let nodes = start_nodes::<2>(&database);
    let (receiver, well) = Receiver::failing(503);
    let circuit = json!({ "failures": 5, "cooldown_ms": 600_000, "max_cooldown_ms": 600_000 });
    let subscription =
        nodes[0].webhook(&receiver, json!({ "circuit": circuit, "filter": "data.total < 10" }));
    nodes[0].publish_all((0..5).map(|total| json!({ "type": "a.b", "data": { "total": total } })));
    for node in &nodes {
        // It may race the record of the opened circuit and be filtered twice, yet counts once.
        node.publish("order.paid", json!({}));
    }
    for node in &nodes {
        through(node, &subscription)
            .wait_for_health(json!({ "circuit": "open", "filter_errors": 2 }));
        node.wait_for("stats", json!({ "open_circuits": 1 }));
    }
    well.set(true);
    subscription.act("resume");
    nodes.iter().for_each(|node| drop(node.wait_for("stats", json!({ "open_circuits": 0 }))));
}

#[test]
fn a_bulk_replay_runs_once_whichever_node_is_asked() {
    let Some(database) = database() else { return };
    let nodes = start_nodes::<2>(&database);
    let receiver = Receiver::ok();
    let subscription = nodes[0].webhook(&receiver, json!({}));
    nodes[0].publish_many(20);
    for (round, node) in (1..).zip(&nodes) {
        node.wait_for("stats", json!({ "delivered": 20 * round }));
        node.post(&subscription.at("replay"), json!({ "since": "2000-01-01T00:00:00Z" }))
            .expect(202);
    }
    // Longer than a node that is standing by waits.
    thread::sleep(ms(1000));
    receiver.wait_for_exactly(60);
}

#[test]
fn a_node_whose_clock_is_behind_still_reaches_an_owner() {
    let Some(database) = database() else { return };
    let [behind] = start_nodes(&database);
    // The check keeps the first node from putting the time right before the second reads it.
    database.sql(
        "UPDATE installation SET skew_ms = 60000;
        ALTER TABLE installation ALTER skew_ms SET DEFAULT 60000, ADD CHECK (skew_ms = 60000)",
    );
    let _ahead = node_at(&database.url()).start();
    wait_for_balance(&database, 2);
    for _ in 0..20 {
        assert!(behind.consumer("pull", json!({})).pull(json!({})).is_empty());
    }
}
