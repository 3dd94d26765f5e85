//! The load generator: connections that each publish, wait for the answer, and publish again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use tokio::task::JoinSet;

use super::ledger::{Ledger, UNORDERED};
use super::stamp::{self, Stamp, write_hex};
use super::wire::{Wire, bearer, write_request};
use crate::Result;

/// What is published, and how hard.
#[derive(Clone, Copy)]
pub struct Traffic {
    pub event_type: &'static str,
    /// The bytes of each event's `data`.
    pub size: usize,
    /// Above 1, events go by the batch route.
    pub batch: usize,
    pub connections: u16,
    /// Events a second; with `None`, as many as are taken.
    pub rate: Option<f64>,
    pub keys: Keys,
}

#[derive(Clone, Copy)]
pub enum Keys {
    None,
    /// A random one for each event.
    Idempotency,
    /// This many, which must be no fewer than the connections.
    Ordering(u16),
}

impl Traffic {
    pub const SINGLE: Self = Self {
        event_type: "order.paid",
        size: 1024,
        batch: 1,
        connections: 256,
        rate: None,
        keys: Keys::None,
    };
    pub const BATCHES: Self = Self { batch: 100, connections: 8, ..Self::SINGLE };
    /// Light enough that latency is not queueing.
    pub const TRICKLE: Self = Self { rate: Some(200.0), connections: 16, ..Self::SINGLE };
    /// The quickest way to fill a store.
    pub const BULK: Self = Self { batch: 1000, connections: 4, ..Self::SINGLE };
}

/// Where events go. Each request picks one of the workspaces at random.
#[derive(Clone)]
pub struct Target {
    pub port: u16,
    pub key: String,
    /// Paths, such as `/v1/workspaces/w0`.
    pub workspaces: Vec<String>,
}

/// Publishing that is under way. A refusal is an error.
pub struct Load {
    plan: Arc<Plan>,
    connections: JoinSet<Result>,
}

struct Plan {
    traffic: Traffic,
    paths: Vec<String>,
    credential: String,
    ledger: Ledger,
    began: Duration,
    events: usize,
    claimed: AtomicUsize,
    stopped: AtomicBool,
}

impl Target {
    pub async fn publish_for(&self, time: Duration, traffic: Traffic, ledger: &Ledger) -> Result {
        let load = self.start(traffic, ledger).await?;
        tokio::time::sleep(time).await;
        load.stop().await
    }

    pub async fn publish(&self, events: usize, traffic: Traffic, ledger: &Ledger) -> Result {
        self.launch(events, traffic, ledger).await?.finish().await
    }

    /// Publishes until [`Load::stop`].
    pub async fn start(&self, traffic: Traffic, ledger: &Ledger) -> Result<Load> {
        self.launch(u32::MAX as usize, traffic, ledger).await
    }

    async fn launch(&self, events: usize, traffic: Traffic, ledger: &Ledger) -> Result<Load> {
        let mut wires = Vec::new();
        for _ in 0..traffic.connections {
            wires.push(Wire::connect(self.port).await?);
        }
        let route = if traffic.batch > 1 { "events/batch" } else { "events" };
        let plan = Arc::new(Plan {
            traffic,
            paths: self.workspaces.iter().map(|path| format!("{path}/{route}")).collect(),
            credential: bearer(&self.key),
            ledger: ledger.clone(),
            began: stamp::now(),
            events,
            claimed: AtomicUsize::new(0),
            stopped: AtomicBool::new(false),
        });
        let connections = (0..).zip(wires).map(|(number, wire)| plan.clone().drive(number, wire));
        Ok(Load { connections: connections.collect(), plan })
    }
}

impl Load {
    /// Waits for the answers that are still to come.
    pub async fn stop(self) -> Result {
        self.plan.stopped.store(true, Ordering::Relaxed);
        self.finish().await
    }

    /// Fails if a connection has, while the load is meant to go on.
    pub fn check(&mut self) -> Result {
        self.connections.try_join_next().unwrap_or(Ok(Ok(())))?
    }

    async fn finish(mut self) -> Result {
        while let Some(ended) = self.connections.join_next().await {
            ended??;
        }
        Ok(())
    }
}

impl Plan {
    async fn drive(self: Arc<Self>, connection: u16, mut wire: Wire) -> Result {
        let Traffic { batch, connections, keys, .. } = self.traffic;
        // A key has one connection, so that its events have an order of publishing.
        let ordering_keys = if let Keys::Ordering(count) = keys { count } else { 0 };
        let mut own_keys = (connection..ordering_keys).step_by(connections.into()).cycle();
        let (mut body, mut request) = (Body::new(self.traffic, batch), Vec::new());
        loop {
            let first = self.claimed.fetch_add(batch, Ordering::Relaxed);
            let sent = self.turn_of(first).await;
            if first >= self.events || self.stopped.load(Ordering::Relaxed) {
                return Ok(());
            }
            if self.events - first < batch {
                body = Body::new(self.traffic, self.events - first);
            }
            body.fill(|| self.ledger.issue(own_keys.next().unwrap_or(UNORDERED), sent));
            let path = &self.paths[rand::random_range(..self.paths.len())];
            write_request(&mut request, "POST", path, &self.credential, &body.bytes);
            let (status, answer) = wire.exchange(&request).await?;
            ensure!(status / 100 == 2, "refused: {status} {}", String::from_utf8_lossy(answer));
        }
    }

    /// Waits for an event's turn, and returns the time that its latency counts from. An event
    /// that is late counts from when it was due, so that a stall cannot hide itself.
    async fn turn_of(&self, event: usize) -> Duration {
        let Some(rate) = self.traffic.rate else { return stamp::now() };
        let due = self.began + Duration::from_secs_f64(event as f64 / rate);
        let Some(wait) = due.checked_sub(stamp::now()) else { return due };
        tokio::time::sleep(wait).await;
        stamp::now()
    }
}

/// A request's JSON, made once and then overwritten in place.
pub struct Body {
    pub bytes: Vec<u8>,
    keys: Keys,
    /// Where each event's key and stamp begin.
    slots: Vec<(usize, usize)>,
}

impl Body {
    pub fn new(traffic: Traffic, events: usize) -> Self {
        let (opening, closing) =
            if traffic.batch > 1 { (r#"{"events":["#, "]}") } else { ("", "") };
        let key_field = match traffic.keys {
            Keys::None => None,
            Keys::Idempotency => Some(r#""idempotency_key":""#),
            Keys::Ordering(_) => Some(r#""ordering_key":""#),
        };
        let (mut text, mut slots) = (opening.to_owned(), Vec::new());
        let payload = Stamp::blank_payload(traffic.size);
        for index in 0..events {
            text += if index == 0 { "{" } else { ",{" };
            text += key_field.unwrap_or_default();
            let key_at = text.len();
            if key_field.is_some() {
                text += &format!(r#"{:032}","#, 0);
            }
            text += &format!(r#""type":"{}","data":"#, traffic.event_type);
            slots.push((key_at, text.len() + Stamp::OFFSET));
            text.extend([&payload, "}"]);
        }
        Self { bytes: (text + closing).into_bytes(), keys: traffic.keys, slots }
    }

    pub fn fill(&mut self, mut issue: impl FnMut() -> Stamp) {
        for &(key_at, stamp_at) in &self.slots {
            let stamp = issue();
            stamp.write(&mut self.bytes[stamp_at..]);
            let key = match self.keys {
                Keys::None => continue,
                Keys::Idempotency => rand::random(),
                Keys::Ordering(_) => stamp.ordering_key.into(),
            };
            write_hex(key, &mut self.bytes[key_at..]);
        }
    }
}
