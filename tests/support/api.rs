//! A client of the HTTP API, with short ways to the steps that most tests take.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Connection, Json, Receiver, Response, Subscription, column, merged, poll};

pub const PERMISSIONS: [&str; 7] = [
    "events:publish",
    "events:read",
    "events:consume",
    "subscriptions:read",
    "subscriptions:write",
    "dead:read",
    "dead:replay",
];

/// One key's view of one workspace. It follows its server across restarts.
///
/// A path with no leading slash is inside the workspace: `events` is `/v1/workspaces/{w}/events`.
#[derive(Clone)]
pub struct Api {
    /// `None` while the server is down, because its port may then become another's.
    pub(super) address: Arc<Mutex<Option<SocketAddr>>>,
    /// Empty for none.
    pub key: String,
    pub workspace: String,
}

impl Api {
    pub fn address(&self) -> SocketAddr {
        self.address.lock().expect("the server is not running")
    }

    pub fn with_key(&self, key: &str) -> Self {
        Self { key: key.into(), ..self.clone() }
    }

    pub fn in_workspace(&self, workspace: &str) -> Self {
        Self { workspace: workspace.into(), ..self.clone() }
    }

    pub fn path(&self, path: &str) -> String {
        if path.starts_with('/') {
            path.into()
        } else {
            format!("/v1/workspaces/{}/{path}", self.workspace)
        }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{}", self.address(), self.path(path))
    }

    /// Sends a request on a new connection, and leaves the answer unread.
    #[track_caller]
    pub fn begin(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Connection {
        self.try_begin(method, path, headers, body).unwrap()
    }

    fn try_begin(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> io::Result<Connection> {
        let mut connection = Connection::open(self.address.lock().ok_or(ErrorKind::NotConnected)?)?;
        let bearer = format!("Bearer {}", self.key);
        let key = (!self.key.is_empty()).then_some(("authorization", bearer.as_str()));
        let headers: Vec<_> = headers.iter().copied().chain(key).collect();
        // A server may refuse a request before it has read all of it, and the answer then tells.
        let _ = connection.send(method, &self.path(path), &headers, body);
        Ok(connection)
    }

    /// For a server that may be down.
    pub fn try_send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> io::Result<Response> {
        self.try_begin(method, path, headers, body)?.receive()
    }

    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: impl AsRef<[u8]>) -> Response {
        match self.try_send(method, path, &[], body.as_ref()) {
            Ok(response) => response,
            Err(error) => panic!("{method} {path}: {error}"),
        }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Response {
        self.send("GET", path, "")
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Response {
        self.send("POST", path, body.to_string())
    }

    #[track_caller]
    pub fn patch(&self, path: &str, body: Value) -> Response {
        self.send("PATCH", path, body.to_string())
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Response {
        self.send("DELETE", path, "")
    }

    /// Every item of a list, through all of its pages.
    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        self.list_with(path, || {})
    }

    #[track_caller]
    pub fn list_with(&self, path: &str, mut between_pages: impl FnMut()) -> Vec<Value> {
        let (mut items, mut next) = (Vec::new(), path.to_owned());
        loop {
            let page = self.get(&next).expect(200);
            items.extend_from_slice(page.items("data"));
            let Some(cursor) = page["next_cursor"].as_str() else { return items };
            next = format!("{path}{}cursor={cursor}", if path.contains('?') { '&' } else { '?' });
            between_pages();
        }
    }

    /// Waits until a list has exactly `count` items.
    #[track_caller]
    pub fn wait_for_list(&self, path: &str, count: usize) -> Vec<Value> {
        poll(|| match self.list(path) {
            items if items.len() == count => Ok(items),
            items => Err(format!("{path} has {} items, not {count}", items.len())),
        })
    }

    /// Waits until the object at `path` has the fields of `expected`, at any depth.
    #[track_caller]
    pub fn wait_for(&self, path: &str, expected: Value) -> Value {
        poll(|| match self.get(path).expect(200) {
            seen if seen.has(&expected) => Ok(seen),
            seen => Err(format!("{path} should have {expected}, and is {seen}")),
        })
    }

    #[track_caller]
    pub fn new_workspace(&self, id: &str) -> Self {
        self.post("/v1/workspaces", json!({ "id": id })).expect(201);
        self.in_workspace(id)
    }

    /// A client with a new key, of the application `shop`.
    #[track_caller]
    pub fn new_key(&self, permissions: &[&str]) -> Self {
        let request = json!({ "application": "shop", "permissions": permissions });
        self.with_key(self.post("keys", request).expect(201).text("key"))
    }

    /// Returns the event's id.
    #[track_caller]
    pub fn publish(&self, event_type: &str, data: Value) -> String {
        self.publish_event(json!({ "type": event_type, "data": data }))
    }

    #[track_caller]
    pub fn publish_event(&self, event: Value) -> String {
        self.post("events", event).expect(202).text("event_id").into()
    }

    /// Publishes in as few batches as will do.
    #[track_caller]
    pub fn publish_all(&self, events: impl IntoIterator<Item = Value>) -> Vec<String> {
        let (events, mut ids) = (Vec::from_iter(events), Vec::new());
        for batch in events.chunks(1000) {
            let answer = self.post("events/batch", json!({ "events": batch })).expect(202);
            ids.extend(column(answer.items("data"), "/event_id"));
        }
        ids
    }

    /// Publishes `order.paid` events whose data are 0, 1, 2 and so on.
    #[track_caller]
    pub fn publish_many(&self, count: usize) -> Vec<String> {
        self.publish_all((0..count).map(|number| json!({ "type": "order.paid", "data": number })))
    }

    /// Subscribes to every type, unless `options` says otherwise.
    #[track_caller]
    pub fn subscribe(&self, delivery: Value, options: Value) -> Subscription {
        let request = merged(json!({ "types": ["*"], "delivery": delivery }), options);
        let created = self.post("subscriptions", request).expect(201);
        let id = created.text("subscription_id").to_owned();
        Subscription { api: self.clone(), path: format!("subscriptions/{id}"), id, created }
    }

    #[track_caller]
    pub fn webhook(&self, receiver: &Receiver, options: Value) -> Subscription {
        self.subscribe(json!({ "mode": "webhook", "url": receiver.url() }), options)
    }

    /// `mode` is `pull` or `stream`.
    #[track_caller]
    pub fn consumer(&self, mode: &str, options: Value) -> Subscription {
        self.subscribe(json!({ "mode": mode }), options)
    }
}
