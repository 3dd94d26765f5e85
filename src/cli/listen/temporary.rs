//! The subscription that `listen` makes, consumes and removes.

use std::time::Duration;

use awc::http::Method;
use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::forward::TIMEOUT_MS;
use crate::cli::Outcome;
use crate::cli::client::{Client, RequestError};
use crate::cli::terminal::note;
use crate::model::SubscriptionId;

/// Shorter than the time after which proxies cut a silent request.
const WAIT_MS: u64 = 20_000;
/// For this many seconds, a server that is away may only be restarting.
const OUTAGE_SECONDS: u32 = 60;
const REMOVAL: Duration = Duration::from_secs(10);

pub(super) struct Temporary {
    client: Client,
    id: SubscriptionId,
}

#[derive(Deserialize)]
pub(super) struct Item {
    receipt: String,
    pub attempt: u32,
    pub event: Box<RawValue>,
}

impl Temporary {
    pub async fn create(
        client: Client,
        patterns: &[String],
        filter: Option<&str>,
        delivery: Value,
    ) -> Result<Self, RequestError> {
        #[derive(Deserialize)]
        struct Created {
            subscription_id: SubscriptionId,
        }
        let body = json!({
            "types": patterns,
            "filter": filter,
            "delivery": delivery,
            "retry": { "initial_ms": 1000, "max_ms": 10_000, "max_retries": 100 },
            "description": "Temporary: made by `hookloft listen`, which removes it when it stops",
        });
        let path = client.in_workspace("/subscriptions");
        let answer = client.call(Method::POST, &path, body.to_string().into()).await?;
        Ok(Self { id: client.read::<Created>(&answer)?.subscription_id, client })
    }

    /// Waits a while for events.
    pub async fn pull(&self, max: usize) -> Outcome<Vec<Item>> {
        #[derive(Deserialize)]
        struct Pulled {
            data: Vec<Item>,
        }
        let options = json!({ "max": max, "wait_ms": WAIT_MS, "lease_ms": 2 * TIMEOUT_MS });
        Ok(self.client.read::<Pulled>(&self.post("pull", options).await?)?.data)
    }

    /// `route` is `ack` or `nack`.
    pub async fn answer(&self, route: &str, items: impl IntoIterator<Item = &Item>) -> Outcome {
        let receipts: Vec<_> = items.into_iter().map(|item| &item.receipt).collect();
        if !receipts.is_empty() {
            self.post(route, json!({ "receipts": receipts })).await?;
        }
        Ok(())
    }

    pub async fn remove(self) -> Outcome {
        let (id, path) = (self.id, self.path("?purge=true"));
        let cause = match timeout(REMOVAL, self.client.call(Method::DELETE, &path, Bytes::new()))
            .await
        {
            Ok(Ok(_)) => return Ok(()),
            Ok(Err(RequestError::Refused(refusal))) if refusal.code == "not_found" => return Ok(()),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "the server did not answer".into(),
        };
        let cure = format!("hookloft subscriptions delete {id} --purge");
        Err(format!("the temporary subscription is still there ({cause}); `{cure}` removes it")
            .into())
    }

    fn path(&self, rest: &str) -> String {
        self.client.in_workspace(&format!("/subscriptions/{}{rest}", self.id))
    }

    /// Waits out a restart of the server. None of these requests does harm by being repeated.
    async fn post(&self, route: &str, body: Value) -> Result<Vec<u8>, RequestError> {
        let (path, body) = (self.path(&format!("/{route}")), Bytes::from(body.to_string()));
        for second in 0..OUTAGE_SECONDS {
            match self.client.call(Method::POST, &path, body.clone()).await {
                Err(RequestError::Refused(refusal)) if !refusal.status.is_server_error() => {
                    return Err(RequestError::Refused(refusal));
                }
                Err(error) if second == 0 => note(format_args!("Trying again: {error}")),
                Err(_) => {}
                answer => return answer,
            }
            sleep(Duration::from_secs(1)).await;
        }
        self.client.call(Method::POST, &path, body).await
    }
}
