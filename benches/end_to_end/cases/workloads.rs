//! Publishing over HTTP and delivering by webhook, beside the relay or beside the plain rate.

use std::time::Duration;

use hookloft::Format;
use serde_json::{Value, json};

use super::Case;
use crate::Result;
use crate::options::Options;
use crate::report::{Figures, beside};
use crate::rig::api::{text, webhook};
use crate::rig::disk;
use crate::rig::ledger::Ledger;
use crate::rig::load::{Keys, Traffic};
use crate::rig::receiver::{Manner, Receiver};
use crate::rig::relay::Relay;
use crate::rig::server::Server;
use crate::support::Authority;

#[derive(Clone, Copy)]
pub struct Workload {
    traffic: Traffic,
    workspaces: usize,
    /// Subscriptions in each workspace, all of which match every event.
    pub fanout: u8,
    manner: Manner,
    tls: bool,
    format: Format,
    filter: Option<&'static str>,
    publisher: Publisher,
}

#[derive(Clone, Copy, PartialEq)]
enum Publisher {
    Admin,
    WorkspaceKey,
}

pub const SINGLE: Workload = Workload {
    traffic: Traffic::SINGLE,
    workspaces: 1,
    fanout: 1,
    manner: Manner::Accept,
    tls: false,
    format: Format::Envelope,
    filter: None,
    publisher: Publisher::Admin,
};
pub const FANOUT: Workload = Workload { fanout: 10, ..SINGLE };

fn sending(traffic: Traffic) -> Workload {
    Workload { traffic, ..SINGLE }
}

fn shaped(size: usize, batch: usize, connections: u16, keys: Keys) -> Workload {
    sending(Traffic { size, batch, connections, keys, ..Traffic::SINGLE })
}

pub fn main_cases() -> Vec<Case> {
    let slow = Manner::AcceptAfter(Duration::from_millis(100));
    vec![
        SINGLE.by_relay("single", "1 KiB events, one to a request, to one subscription"),
        Workload { tls: true, ..SINGLE }.by_relay("https", "to a TLS receiver"),
        shaped(1024, 1, 256, Keys::Idempotency).by_relay("keyed", "with random idempotency keys"),
        FANOUT.by_relay("fanout", "to ten subscriptions"),
        sending(Traffic::BATCHES).by_relay("batch", "100 events to a request"),
        Workload { workspaces: 1000, ..SINGLE }.by_relay("tenants", "over 1,000 workspaces"),
        Workload { workspaces: 200, manner: slow, ..SINGLE }
            .by_relay("slow", "200 receivers that take 100 ms; the relay is held to 256 at once"),
        shaped(65_536, 1, 32, Keys::None).by_relay("large", "64 KiB events"),
        sending(Traffic::TRICKLE).by_relay("latency", "200 events a second, for p50 and p99"),
    ]
}

pub fn variants() -> Vec<Case> {
    vec![
        Workload { format: Format::Svix, ..SINGLE }.by_relay("svix", "in the svix format"),
        Workload { format: Format::Standard, ..SINGLE }
            .by_relay("standard", "in the Standard Webhooks format"),
        Workload { publisher: Publisher::WorkspaceKey, ..SINGLE }
            .by_relay("workspace-key", "published with a workspace's key"),
        Workload { fanout: 3, ..shaped(128, 10, 64, Keys::Idempotency) }
            .by_relay("mix-small", "128 bytes, keyed, in tens, to 3 subscriptions"),
        Workload {
            fanout: 4,
            tls: true,
            workspaces: 50,
            ..shaped(4096, 1, 128, Keys::Idempotency)
        }
        .by_relay("mix-tls", "4 KiB, keyed, over 50 workspaces of 4 TLS subscriptions"),
        Workload { fanout: 2, tls: true, ..shaped(20_000, 25, 8, Keys::None) }
            .by_relay("mix-heavy", "20 kB, 25 to a request, to 2 TLS subscriptions"),
        Workload { workspaces: 300, ..shaped(500, 7, 100, Keys::None) }
            .by_relay("mix-spread", "500 bytes, in sevens, over 300 workspaces"),
        shaped(1024, 1, 256, Keys::Ordering(1000))
            .by_plain("ordered", "in order over 1,000 keys, beside the plain rate"),
        Workload { filter: Some("data.total > 10"), ..SINGLE }
            .by_plain("filtered", "through a filter that reads `data`, beside the plain rate"),
    ]
}

impl Workload {
    fn by_relay(self, name: &'static str, about: &'static str) -> Case {
        let run = async move |options: &Options| {
            let mut line = self.beside_relay(options, &self.on_hookloft(options).await?).await?;
            if self.traffic.rate.is_some() {
                line["sync_ms"] = disk::sync_ms()?.into();
            }
            Ok(line)
        };
        Case::new(name, about, run).repeated()
    }

    fn by_plain(self, name: &'static str, about: &'static str) -> Case {
        let run = async move |options: &Options| {
            let ours = self.on_hookloft(options).await?;
            Ok(beside(&ours, "hookloft, plain", &SINGLE.on_hookloft(options).await?))
        };
        Case::new(name, about, run).repeated()
    }

    pub async fn on_hookloft(self, options: &Options) -> Result<Figures> {
        let ledger = Ledger::new(self.fanout);
        let (receiver, authority) = self.receiver(&ledger)?;
        let ca_file = authority.as_ref().map(|it| it.file().display().to_string());
        let settings = Vec::from_iter(ca_file.map(|path| ("ca_file", path)));
        let server = Server::start(options, &settings)?;
        let subscriptions = self.subscriptions(&receiver);
        let tenants = server.api.tenants("w", options.scaled(self.workspaces), &subscriptions);
        let mut target = tenants.await?.target;
        if self.publisher == Publisher::WorkspaceKey {
            target.workspaces.truncate(1);
            let wanted = json!({ "application": "shop", "permissions": ["events:publish"] });
            let key = server.api.post(&format!("{}/keys", target.workspaces[0]), &wanted).await?;
            target.key = text(&key, "key")?;
        }
        let meter = server.process().meter()?;
        target.publish_for(options.duration(), self.traffic, &ledger).await?;
        server.finish(&ledger).await?;
        meter.figures(&ledger)
    }

    /// Runs the relay with the same events and receiver. It knows no batches and no fan-out.
    pub async fn beside_relay(self, options: &Options, ours: &Figures) -> Result<Value> {
        let mut traffic = self.traffic;
        if traffic.batch > 1 {
            traffic = Traffic { size: traffic.size, keys: traffic.keys, ..Traffic::SINGLE };
        }
        let ledger = Ledger::new(1);
        let (receiver, authority) = self.receiver(&ledger)?;
        let ca_file = authority.as_ref().map(Authority::file);
        let relay = Relay::start(options, receiver.port, ca_file).await?;
        let meter = relay.process.meter()?;
        relay.target.publish_for(options.duration(), traffic, &ledger).await?;
        Ok(beside(ours, relay.name, &meter.figures(&ledger)?))
    }

    pub fn subscriptions(self, receiver: &Receiver) -> Vec<Value> {
        let more = json!({
            "delivery": { "format": self.format },
            "filter": self.filter,
            "ordered": matches!(self.traffic.keys, Keys::Ordering(_)),
        });
        (0..self.fanout).map(|lane| webhook(&receiver.url(lane), more.clone())).collect()
    }

    fn receiver(self, ledger: &Ledger) -> Result<(Receiver, Option<Authority>)> {
        let authority = self.tls.then(Authority::generate);
        let acceptor = authority.as_ref().map(|it| it.server_config("127.0.0.1").into());
        Ok((Receiver::start_with(self.manner, &[ledger], acceptor)?, authority))
    }
}
