//! Commands that are one route of the API: what to send, and how to show the answer.

use std::fmt::Display;

use awc::http::Method;
use bytes::Bytes;
use clap::{Args, value_parser};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::client::{Client, RequestError, escaped};
use super::table::{Columns, Table, print_record};
use super::target::Target;
use super::terminal::{Lines, note, say, say_json, write_json};
use super::{Outcome, block_on, values};
use crate::bus::limits::PAGE_ITEMS;
use crate::model::Timestamp;

/// The server to ask, and the form of the output.
#[derive(Args)]
pub(super) struct Remote {
    /// Print JSON, with payloads byte for byte
    #[arg(long, global = true)]
    pub json: bool,
    #[command(flatten)]
    pub target: Target,
}

/// How much of a list to print.
#[derive(Args)]
pub(super) struct Extent {
    /// The most items to print
    #[arg(long, default_value_t = 50, value_name = "COUNT", value_parser = value_parser!(u64).range(1..))]
    limit: u64,
    /// Print every item
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// Go on from where an earlier list ended
    #[arg(long, allow_hyphen_values = true)]
    cursor: Option<String>,
}

#[derive(Args)]
pub(super) struct Period {
    /// From this time, or this long ago, such as 2h
    #[arg(long, value_name = "TIME", value_parser = values::past_time)]
    pub since: Option<Timestamp>,
    /// Before this time, or this long ago
    #[arg(long, value_name = "TIME", value_parser = values::past_time)]
    pub until: Option<Timestamp>,
}

enum View {
    Record,
    /// All of `data`, in one answer.
    Items(Columns),
    Pages(Columns, Extent),
    /// This says what happened, in place of the answer.
    Done(&'static str),
    /// Lines that are not one JSON value, and may never end.
    Text,
}

/// A path that begins with `~` is in the chosen workspace.
#[must_use]
pub(super) struct Request {
    method: Method,
    path: String,
    body: Bytes,
    view: View,
    hint: Option<&'static str>,
    if_none: &'static str,
}

#[derive(Deserialize)]
struct Page<'a> {
    #[serde(borrow)]
    data: Vec<&'a RawValue>,
    next_cursor: Option<String>,
}

fn with_query(path: String, name: &str, value: Option<impl Display>) -> String {
    let Some(value) = value else { return path };
    let joint = if path.contains('?') { '&' } else { '?' };
    format!("{path}{joint}{name}={}", escaped(&value.to_string()))
}

impl Request {
    pub fn new(method: Method, path: impl Into<String>) -> Self {
        let (path, body) = (path.into(), Bytes::new());
        Self { method, path, body, view: View::Record, hint: None, if_none: "There are none." }
    }

    pub fn get(path: impl Into<String>) -> Self {
        Self::new(Method::GET, path)
    }

    pub fn post(path: impl Into<String>) -> Self {
        Self::new(Method::POST, path)
    }

    pub fn delete(path: impl Into<String>, done: &'static str) -> Self {
        Self::new(Method::DELETE, path).done(done)
    }

    pub fn list(path: impl Into<String>, columns: Columns, extent: Extent) -> Self {
        Self { view: View::Pages(columns, extent), ..Self::get(path) }
    }

    pub fn query(self, name: &str, value: Option<impl Display>) -> Self {
        Self { path: with_query(self.path, name, value), ..self }
    }

    /// Sends these fields, but for the null ones: their flags were not given.
    pub fn fields(self, mut fields: Value) -> Self {
        if let Some(fields) = fields.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        self.body(fields.to_string())
    }

    pub fn body(self, json: String) -> Self {
        Self { body: json.into(), ..self }
    }

    pub fn items(self, columns: Columns) -> Self {
        Self { view: View::Items(columns), ..self }
    }

    pub fn done(self, done: &'static str) -> Self {
        Self { view: View::Done(done), ..self }
    }

    /// What an empty list says to a person, in place of any hint.
    pub fn if_none(self, if_none: &'static str) -> Self {
        Self { if_none, ..self }
    }

    pub fn text(self) -> Self {
        Self { view: View::Text, ..self }
    }

    /// A line for a person, after the answer.
    pub fn hint(self, hint: &'static str) -> Self {
        Self { hint: Some(hint), ..self }
    }
}

impl Remote {
    pub fn run(&self, request: Request) -> Outcome {
        self.ask(request).map(drop)
    }

    /// Prints the answer, and returns it unless it came in parts.
    pub fn ask(&self, request: Request) -> Outcome<Vec<u8>> {
        block_on(async {
            let Request { method, path, body, view, mut hint, if_none } = request;
            let client = Client::connect(&self.target).await?;
            let path = path.strip_prefix('~').map_or(path.clone(), |it| client.in_workspace(it));
            let answer = match view {
                View::Pages(columns, extent) => {
                    self.list(&client, &path, columns, extent, if_none).await?;
                    return Ok(Vec::new());
                }
                View::Text => {
                    return match client.download(method, &path, body, &mut Lines::default()).await {
                        Err(RequestError::Unwritten(cause)) => Err(cause.into()),
                        ended => Ok(ended.map(|()| Vec::new())?),
                    };
                }
                _ => client.call(method, &path, body).await?,
            };
            match view {
                View::Done(done) if !self.json => say(done)?,
                View::Done(_) if answer.is_empty() => say("{}")?,
                _ if self.json => say_json(client.read::<&RawValue>(&answer)?.get())?,
                View::Items(columns) => {
                    let (mut table, items) =
                        (Table::new(columns), client.read::<Page>(&answer)?.data);
                    items.iter().try_for_each(|item| table.push(item))?;
                    table.print()?;
                    if items.is_empty() {
                        hint = Some(if_none);
                    }
                }
                _ => print_record(client.read(&answer)?)?,
            }
            if let Some(hint) = hint.filter(|_| !self.json) {
                note(hint);
            }
            Ok(answer)
        })
    }

    /// Prints pages as they come, as one list.
    async fn list(
        &self,
        client: &Client,
        path: &str,
        columns: Columns,
        extent: Extent,
        if_none: &str,
    ) -> Outcome {
        const OPENING: &[u8] = br#"{"data":["#;
        let Extent { limit, all, mut cursor } = extent;
        let (limit, mut count) = (if all { u64::MAX } else { limit }, 0);
        let mut table = Table::new(columns);
        loop {
            let wanted = (limit - count).min(*PAGE_ITEMS.end() as u64);
            let path = with_query(with_query(path.into(), "limit", Some(wanted)), "cursor", cursor);
            let answer = client.call(Method::GET, &path, Bytes::new()).await?;
            let page: Page = client.read(&answer)?;
            for item in page.data {
                if self.json {
                    write_json(if count == 0 { OPENING } else { b"," })?;
                    write_json(item.get().as_bytes())?;
                } else {
                    table.push(item)?;
                }
                count += 1;
            }
            cursor = page.next_cursor;
            if cursor.is_none() || count >= limit {
                break;
            }
        }
        if self.json {
            write_json(if count == 0 { OPENING } else { b"" })?;
            return Ok(say_json(format!(r#"],"next_cursor":{}}}"#, json!(cursor)))?);
        }
        table.print()?;
        if count == 0 {
            note(if_none);
        }
        if let Some(cursor) = cursor {
            note(format_args!("There may be more: add --all, or --cursor {cursor}"));
        }
        Ok(())
    }
}
