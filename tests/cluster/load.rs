//! Steady traffic through several nodes, and the check that all of it arrived, in order.

use std::collections::{HashMap, HashSet};
use std::thread::{self, JoinHandle, sleep};
use std::time::Instant;

use crate::support::*;

/// Enough for each of three nodes to own some of each kind.
const SUBSCRIPTIONS: usize = 16;
const KEYS: usize = 4;
/// So that a test which fails does not publish for ever.
const MOST_A_KEY: u64 = 2000;

pub struct Load {
    receiver: Receiver,
    publishers: Vec<JoinHandle<u64>>,
    stop: Switch,
}

/// What became of the load.
pub struct Outcome {
    pub repeats: usize,
}

impl Load {
    /// Half of the subscriptions are ordered. Each key's events are published one after another.
    pub fn start(nodes: &[Server]) -> Self {
        let receiver = Receiver::new(|_| {
            sleep(ms(2));
            Reply::status(200)
        });
        for number in 0..SUBSCRIPTIONS {
            let url = format!("{}/{}/{number}", receiver.url(), ["ordered", "any"][number % 2]);
            let options = json!({ "ordered": number % 2 == 0, "retry": { "initial_ms": 50 } });
            nodes[number % nodes.len()]
                .subscribe(json!({ "mode": "webhook", "url": url }), options);
        }
        let stop = Switch::default();
        let publisher = |key| {
            let (nodes, stop) = (nodes.iter().map(Server::api).collect::<Vec<_>>(), stop.clone());
            thread::spawn(move || {
                let numbers = (0..MOST_A_KEY).take_while(|_| !stop.is_on());
                numbers.map(|number| publish(&nodes, key, number)).count() as u64
            })
        };
        let load = Self { publishers: (0..KEYS).map(publisher).collect(), receiver, stop };
        load.wait_for_more();
        load
    }

    pub fn wait_for_more(&self) {
        let wanted = self.receiver.count() + 300;
        eventually("deliveries go on", || self.receiver.count() >= wanted);
    }

    /// Stops publishing, and checks that nothing accepted is lost, doubled in the store, or early.
    pub fn finish(mut self, node: &Api) -> Outcome {
        self.wait_for_more();
        self.stop.set(true);
        let events: u64 = self.publishers.drain(..).map(|it| it.join().unwrap()).sum();
        let deliveries = events * SUBSCRIPTIONS as u64;
        // However long the backlog is, it must keep shrinking.
        let mut pending = u64::MAX;
        while pending > 0 {
            pending = poll(|| match node.get("stats").expect(200).number("pending") {
                now if now < pending => Ok(now),
                now => Err(format!("{now} deliveries are stuck")),
            });
            sleep(ms(100));
        }
        let counts = json!({ "published": events, "delivered": deliveries, "dead": 0 });
        node.get("stats").expect(200).assert_has(counts);

        let requests = self.receiver.received();
        let (mut arrived, mut next) = (HashSet::new(), HashMap::new());
        for request in &requests {
            let (key, number) = (request.data().number("key"), request.data().number("number"));
            arrived.insert((&request.path, key, number));
            if request.path.contains("ordered") {
                let next = next.entry((&request.path, key)).or_insert(0);
                assert!(
                    number <= *next,
                    "{} got {number} of key {key} before {next}",
                    request.path
                );
                *next = (number + 1).max(*next);
            }
        }
        assert_eq!(arrived.len() as u64, deliveries);
        Outcome { repeats: requests.len() - arrived.len() }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stop.set(true);
    }
}

/// Tries node after node with one idempotency key, as a careful publisher would.
fn publish(nodes: &[Api], key: usize, number: u64) {
    let event = json!({
        "type": "order.paid", "data": { "key": key, "number": number },
        "ordering_key": key.to_string(), "idempotency_key": format!("{key}-{number}"),
    });
    let began = Instant::now();
    // The first key keeps to the first node, and so goes on while another is frozen.
    for node in nodes.iter().cycle().skip(key * number as usize % nodes.len()) {
        sleep(ms(30));
        match node.try_send("POST", "events", &[], event.to_string().as_bytes()) {
            Ok(response) if response.status == 202 => return,
            Ok(response) => assert_eq!(response.status, 503, "{response:?}"),
            Err(_) => {}
        }
        assert!(began.elapsed() < PATIENCE * 2, "no node accepts events");
    }
}
