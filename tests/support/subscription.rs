//! The routes of one subscription.

use serde_json::{Value, json};

use super::{Api, EventStream, Json, column};

/// A subscription, as seen by the key that made it.
#[derive(Clone)]
pub struct Subscription {
    pub api: Api,
    pub id: String,
    /// Inside its workspace.
    pub path: String,
    /// The answer to its creation.
    pub created: Value,
}

impl Subscription {
    /// The path of one of its routes.
    pub fn at(&self, route: &str) -> String {
        format!("{}/{route}", self.path)
    }

    #[track_caller]
    pub fn secret(&self) -> &str {
        self.created.text("signing_secret")
    }

    #[track_caller]
    pub fn read(&self) -> Value {
        self.api.get(&self.path).expect(200)
    }

    #[track_caller]
    pub fn change(&self, patch: Value) -> Value {
        self.api.patch(&self.path, patch).expect(200)
    }

    /// Calls a route that needs no body, such as `pause`.
    #[track_caller]
    pub fn act(&self, route: &str) -> Value {
        self.api.send("POST", &self.at(route), "").expect(200)
    }

    #[track_caller]
    pub fn wait_for_health(&self, health: Value) {
        self.api.wait_for(&self.path, json!({ "health": health }));
    }

    #[track_caller]
    pub fn pull(&self, options: Value) -> Vec<Value> {
        self.api.post(&self.at("pull"), options).expect(200).items("data").to_vec()
    }

    /// `verdict` is `ack` or `nack`.
    #[track_caller]
    pub fn answer(&self, verdict: &str, items: &[Value]) {
        let receipts = column(items, "/receipt");
        self.api.post(&self.at(verdict), json!({ "receipts": receipts })).expect(200);
    }

    #[track_caller]
    pub fn stream(&self, lease_ms: u64) -> EventStream {
        let path = self.at(&format!("stream?lease_ms={lease_ms}"));
        let mut connection = self.api.begin("GET", &path, &[], b"");
        let head = connection.receive_head().unwrap();
        assert_eq!(head.status, 200);
        assert!(head.headers.get("content-type").unwrap().starts_with("text/event-stream"));
        EventStream::new(connection)
    }
}
