//! A client for setting a case up and checking on it.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::load::Target;
use super::wire::{Wire, bearer, write_request};
use super::{PATIENCE, count_down};
use crate::Result;
use crate::report::joined;

/// Set-up requests that are sent at once, so that they share syncs.
const CONCURRENCY: usize = 128;
/// A connection that has been idle for longer may have been closed by the server.
const FRESH: Duration = Duration::from_secs(1);

/// The most that a workspace holds by default.
pub const SUBSCRIPTIONS_PER_WORKSPACE: usize = 50;

pub struct Api {
    port: u16,
    key: String,
    credential: String,
    idle: Mutex<Vec<(Wire, Instant)>>,
}

/// A subscription to `order.*` at `url`, with `more` merged in.
pub fn webhook(url: &str, more: Value) -> Value {
    joined(json!({ "types": ["order.*"], "delivery": { "mode": "webhook", "url": url } }), more)
}

/// What makes the first failure final.
pub fn no_retries() -> Value {
    json!({ "retry": { "max_retries": 0 } })
}

/// Turns the circuit off, so that a failing receiver is sent everything. A merge would drop the null.
pub fn without_circuit(mut subscription: Value) -> Value {
    subscription["circuit"] = Value::Null;
    subscription
}

pub fn text(answer: &Value, field: &str) -> Result<String> {
    Ok(answer[field].as_str().ok_or_else(|| format!("no {field} in an answer"))?.to_owned())
}

pub fn items(page: &Value) -> &[Value] {
    page["data"].as_array().map_or(&[], Vec::as_slice)
}

/// Runs many requests at once, and returns their results in order.
pub async fn at_once<T>(
    requests: impl IntoIterator<Item: Future<Output = Result<T>>>,
) -> Result<Vec<T>> {
    stream::iter(requests).buffered(CONCURRENCY).try_collect().await
}

impl Api {
    pub fn new(port: u16, key: &str) -> Self {
        Self { port, key: key.to_owned(), credential: bearer(key), idle: Mutex::default() }
    }

    pub fn with_cookie(self, cookie: String) -> Self {
        Self { credential: format!("cookie: {cookie}"), ..self }
    }

    pub fn target(&self, workspaces: &[String]) -> Target {
        Target { port: self.port, key: self.key.clone(), workspaces: workspaces.to_vec() }
    }

    /// The body of a 2xx answer.
    pub async fn call(&self, method: &str, path: &str, body: &[u8]) -> Result<Vec<u8>> {
        let idle = self.idle.lock().pop().filter(|(_, since)| since.elapsed() < FRESH);
        let mut wire = match idle {
            Some((wire, _)) => wire,
            None => Wire::connect(self.port).await?,
        };
        let answer = self.call_on(&mut wire, method, path, body).await?;
        self.idle.lock().push((wire, Instant::now()));
        Ok(answer)
    }

    /// A connection on which the chunks of an endless answer are to be read.
    pub async fn open_stream(&self, path: &str) -> Result<Wire> {
        let mut wire = Wire::connect(self.port).await?;
        self.call_on(&mut wire, "GET", path, b"").await?;
        Ok(wire)
    }

    async fn call_on(
        &self,
        wire: &mut Wire,
        method: &str,
        path: &str,
        body: &[u8],
    ) -> Result<Vec<u8>> {
        let mut request = Vec::new();
        write_request(&mut request, method, path, &self.credential, body);
        let (status, answer) = wire.exchange(&request).await?;
        ensure!(status / 100 == 2, "{method} {path}: {status} {}", String::from_utf8_lossy(answer));
        Ok(answer.to_vec())
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_slice(&self.call("GET", path, b"").await?)?)
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<Value> {
        Ok(serde_json::from_slice(&self.call("POST", path, &serde_json::to_vec(body)?).await?)?)
    }

    /// Posts to one of the routes under `path` that need no body, such as `pause`.
    pub async fn tell(&self, path: &str, action: &str) -> Result {
        self.call("POST", &format!("{path}/{action}"), b"").await.map(drop)
    }

    /// Creates a workspace, and returns its path.
    pub async fn workspace(&self, id: &str) -> Result<String> {
        self.post("/v1/workspaces", &json!({ "id": id })).await?;
        Ok(format!("/v1/workspaces/{id}"))
    }

    /// Creates a subscription, and returns its path.
    pub async fn subscribe(&self, workspace: &str, subscription: &Value) -> Result<String> {
        let path = format!("{workspace}/subscriptions");
        let id = text(&self.post(&path, subscription).await?, "subscription_id")?;
        Ok(format!("{path}/{id}"))
    }

    /// Creates workspaces that each have all of `subscriptions`.
    pub async fn tenants(
        &self,
        name: &str,
        count: usize,
        subscriptions: &[Value],
    ) -> Result<Tenants> {
        let create = async |number| self.workspace(&format!("{name}-{number}")).await;
        let workspaces = at_once((0..count).map(create)).await?;
        // Neighbouring requests go to different workspaces, since one's edits take turns.
        let pairs = subscriptions.iter().flat_map(|it| workspaces.iter().map(move |at| (at, it)));
        let subscriptions = at_once(pairs.map(|(at, it)| self.subscribe(at, it))).await?;
        Ok(Tenants { target: self.target(&workspaces), subscriptions })
    }

    /// Posts `action` to each of the subscriptions.
    pub async fn tell_all(&self, subscriptions: &[String], action: &str) -> Result {
        at_once(subscriptions.iter().map(|path| self.tell(path, action))).await.map(drop)
    }

    /// One of the counts of the whole server.
    pub async fn stat(&self, name: &str) -> Result<usize> {
        Ok(serde_json::from_value(self.get("/stats").await?[name].take())?)
    }

    /// Waits for a count to be exactly `expected`.
    pub async fn reach(&self, name: &str, expected: usize) -> Result {
        let what = format!("between the server's `{name}` and {expected}");
        count_down(&what, PATIENCE, async || Ok(self.stat(name).await?.abs_diff(expected))).await
    }
}

pub struct Tenants {
    pub target: Target,
    /// Paths: the first subscription of each workspace, then the second of each, and so on.
    pub subscriptions: Vec<String>,
}
