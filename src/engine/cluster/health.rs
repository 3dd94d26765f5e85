//! Shows every node the circuits and filter errors that only one of them has seen.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use foldhash::HashMap;

use crate::engine::{Engine, Subscriber};
use crate::model::SubscriptionId;
use crate::policy::CircuitState;
use crate::store::{Cluster, HealthNote};

const INTERVAL: Duration = Duration::from_millis(400);

pub(super) async fn share(engine: Arc<Engine>, cluster: Arc<dyn Cluster>) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        let subscribers = engine.catalog.subscribers();
        let own = subscribers.iter().filter_map(|subscriber| note(subscriber)).collect();
        // The store reports its own outages.
        let Ok(notes) = cluster.trade_health(own).await else { continue };
        let mut heard: HashMap<SubscriptionId, Vec<HealthNote>> = HashMap::default();
        for note in notes {
            heard.entry(note.subscription).or_default().push(note);
        }
        for subscriber in &subscribers {
            learn(subscriber, heard.get(&subscriber.id).map_or(&[], Vec::as_slice));
        }
    }
}

fn note(subscriber: &Subscriber) -> Option<HealthNote> {
    let circuit_resets = subscriber.config().circuit_resets;
    let circuit = if subscriber.has_actor() { subscriber.circuit() } else { CircuitState::Closed };
    let filter_errors = subscriber.filter_errors.load(Ordering::Relaxed);
    let note = HealthNote { subscription: subscriber.id, circuit, circuit_resets, filter_errors };
    (circuit != CircuitState::Closed || filter_errors > 0).then_some(note)
}

fn learn(subscriber: &Subscriber, notes: &[HealthNote]) {
    let filter_errors = notes.iter().map(|note| note.filter_errors).sum();
    subscriber.filter_errors_elsewhere.store(filter_errors, Ordering::Relaxed);
    if !subscriber.has_actor() {
        let resets = subscriber.config().circuit_resets;
        let current = notes.iter().filter(|note| note.circuit_resets >= resets);
        let open = current.map(|note| note.circuit).find(|it| *it != CircuitState::Closed);
        *subscriber.circuit.lock() = open.unwrap_or_default();
    }
}
