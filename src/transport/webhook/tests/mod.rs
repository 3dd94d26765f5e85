//! Deliveries to mocks on loopback sockets.

mod answers;
mod connections;
mod destinations;
mod mock_dns;
mod mock_receiver;
mod requests;
mod routes;
mod tls;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::resolve::{Resolver, Sources};
use super::{Network, Sender};
use crate::model::{
    Draft, Event, EventId, Failure, SigningKey, SubscriptionId, Timestamp, Webhook, WorkspaceInfo,
};
use crate::settings::{AllowedNetwork, Settings};
use crate::signing::{Algorithm, Format};
use crate::transport::{Refusal, Verdict};

const SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";
const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n";
const CONFIRMED: Verdict = Verdict::Confirmed { status: Some(200) };
const SUBSCRIPTION: SubscriptionId = SubscriptionId(7);
/// Far longer than anything here takes, and far shorter than a webhook's deadline.
const PATIENCE: Duration = Duration::from_secs(30);

fn allowing(networks: &[&str]) -> Settings {
    let allow = |text: &&str| AllowedNetwork { network: text.parse().unwrap(), port: None };
    Settings { allow_networks: networks.iter().map(allow).collect(), ..Settings::default() }
}

fn loopback() -> Settings {
    allowing(&["127.0.0.0/8", "::1/128"])
}

/// A network that asks `sources` about names, and never the machine's own resolver.
fn network(settings: &Settings, sources: Sources) -> Arc<Network> {
    Arc::new(Network { resolver: Resolver::fixed(sources), ..Network::new(settings).unwrap() })
}

fn webhook(url: &str) -> Webhook {
    Webhook {
        url: url.into(),
        format: Format::Envelope,
        body: Default::default(),
        algorithm: Algorithm::Hmac,
        keys: vec![SigningKey { secret: SECRET.into(), valid_until: None }],
        headers: BTreeMap::new(),
        timeout_ms: 600_000,
    }
}

fn sender_for(webhook: &Webhook) -> Sender {
    thread_local!(static NETWORK: Arc<Network> = network(&loopback(), Sources::default()));
    NETWORK.with(|network| Sender::new(network, SUBSCRIPTION, webhook))
}

fn sender(url: &str) -> Sender {
    sender_for(&webhook(url))
}

fn sender_on(network: &Arc<Network>, url: &str) -> Sender {
    Sender::new(network, SUBSCRIPTION, &webhook(url))
}

fn event(data: &str) -> Event {
    let draft = Draft { data: data.to_owned().into(), ..Draft::of_engine("test", &().into()) };
    let workspace: WorkspaceInfo = serde_json::from_value(serde_json::json!({
        "id": "w", "organization": "o", "account": "a", "created_at": Timestamp::default(),
    }))
    .unwrap();
    Event::new(EventId::generate(), Timestamp::now(), Arc::new(workspace), draft)
}

/// More than loopback's socket buffers take.
fn huge_event() -> Event {
    event(&"1".repeat(24 << 20))
}

async fn send_event(sender: &Sender, event: &Event) -> Verdict {
    tokio::time::timeout(PATIENCE, sender.send(event)).await.expect("the attempt should end")
}

async fn send(sender: &Sender) -> Verdict {
    send_event(sender, &event("{}")).await
}

#[track_caller]
fn refusal(verdict: Verdict) -> Refusal {
    let Verdict::Failed(refusal) = verdict else { panic!("expected a failure: {verdict:?}") };
    refusal
}

#[track_caller]
fn assert_fails(verdict: Verdict, failure: Failure, reason: &str) {
    let refusal = refusal(verdict);
    assert_eq!(refusal.failure, failure, "{refusal:?}");
    assert!(refusal.response.as_deref().unwrap_or_default().contains(reason), "{refusal:?}");
}

async fn pause(ms: u64) {
    tokio::time::sleep(Duration::from_millis(ms)).await;
}

async fn until(condition: impl Fn() -> bool) {
    let wait = async {
        while !condition() {
            pause(2).await;
        }
    };
    tokio::time::timeout(PATIENCE, wait).await.expect("the condition should come true");
}
