//! Sending pulled events on as webhooks, through the transport that the engine uses.

use std::sync::Arc;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::cli::Outcome;
use crate::cli::target::{Target, given};
use crate::model::{
    Draft, Event, EventId, EventType, SigningKey, SubscriptionId, Timestamp, Webhook, WebhookBody,
    WorkspaceInfo,
};
use crate::settings::Settings;
use crate::signing::{Algorithm, Format, Secret};
use crate::transport::Verdict;
use crate::transport::webhook::{Network, Sender};

pub(super) const TIMEOUT_MS: u64 = 30_000;

pub(super) struct Forwarder(Sender);

impl Forwarder {
    pub async fn new(
        url: &str,
        format: Format,
        body: WebhookBody,
        secret: &Secret,
        target: &Target,
    ) -> Outcome<Self> {
        let mut settings = Settings::default();
        // The guard shields a server from its tenants. This URL is its own user's choice.
        settings.set("allow_networks", "0.0.0.0/0,::/0")?;
        settings.set("ca_file", given(&target.ca_file).unwrap_or_default())?;
        let network = Arc::new(Network::new(&settings)?);
        let url = if url.contains("://") { url.into() } else { format!("http://{url}") };
        network.check_url(&url, "--forward").await?;
        let webhook = Webhook {
            url: url.into(),
            format,
            body,
            algorithm: Algorithm::Hmac,
            keys: vec![SigningKey { secret: secret.clone(), valid_until: None }],
            headers: Default::default(),
            timeout_ms: TIMEOUT_MS,
        };
        Ok(Self(Sender::new(&network, SubscriptionId::generate(), &webhook)))
    }

    /// Makes one attempt, and says in a few words how it went.
    pub async fn send(&self, envelope: &RawValue) -> Outcome<Result<String, String>> {
        Ok(match self.0.send(&event_in(envelope)?).await {
            Verdict::Confirmed { status } => Ok(status.unwrap_or_default().to_string()),
            Verdict::NotSent => Err("this machine is short of sockets".into()),
            Verdict::Failed(refusal) => {
                let answer = refusal.response.unwrap_or_default();
                Err(format!("{} {answer:.120}", refusal.failure).trim_end().into())
            }
        })
    }
}

/// The event that gives this very envelope.
fn event_in(envelope: &RawValue) -> Outcome<Event> {
    #[derive(Deserialize)]
    struct Envelope<'a> {
        event_id: EventId,
        r#type: &'a str,
        source: Arc<str>,
        time: Timestamp,
        tenant: Tenant,
        idempotency_key: String,
        data: &'a RawValue,
    }
    #[derive(Deserialize)]
    struct Tenant {
        organization: String,
        account: String,
        workspace: String,
        application: Option<String>,
    }
    let envelope: Envelope = serde_json::from_str(envelope.get())?;
    let Tenant { organization, account, workspace: id, application } = envelope.tenant;
    let (created_at, number) = Default::default();
    let workspace = Arc::new(WorkspaceInfo { id, organization, account, created_at, number });
    let draft = Draft {
        event_type: EventType::parse(envelope.r#type)?,
        data: Bytes::copy_from_slice(envelope.data.get().as_bytes()),
        source: envelope.source,
        from_application: application.is_some(),
        idempotency_key: Some(envelope.idempotency_key),
        ordering_key: None,
        deliver_at: None,
    };
    Ok(Event::new(envelope.event_id, envelope.time, workspace, draft))
}
