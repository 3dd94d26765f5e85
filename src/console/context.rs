//! What a page is given: the request's fields, who is asking, and the ways to other pages.

use std::fmt::Display;
use std::ops::Deref;
use std::str::FromStr;
use std::sync::Arc;

use actix_web::HttpResponse;
use actix_web::http::header::LOCATION;
use url::form_urlencoded;

use super::Site;
use super::cookie::Cookie;
use crate::bus::{Identity, Role, Workspace};
use crate::error::{Error, Result};
use crate::model::{Paging, Permission};

const PAGE_ROWS: usize = 25;
/// Parameters that tell of what was just done, which links and later forms leave behind.
const PASSING: [&str; 2] = ["done", "replayed"];

/// A query, or a form's fields.
#[derive(Clone, Default)]
pub(super) struct Fields(Vec<(String, String)>);

impl Fields {
    pub fn parse(encoded: &[u8]) -> Self {
        Self(form_urlencoded::parse(encoded).into_owned().collect())
    }

    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.0.push((name.into(), value.to_string()));
        self
    }

    pub fn without(mut self, names: &[&str]) -> Self {
        self.0.retain(|(name, _)| !names.contains(&name.as_str()));
        self
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    /// Trimmed, and empty if it is missing.
    pub fn text(&self, name: &str) -> &str {
        self.all(name).next().unwrap_or_default().trim()
    }

    pub fn given(&self, name: &str) -> Option<&str> {
        Some(self.text(name)).filter(|text| !text.is_empty())
    }

    pub fn parsed<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        let parse = |text: &str| text.parse().map_err(|error| Error::invalid(name, error));
        self.given(name).map(parse).transpose()
    }

    pub fn paging(&self) -> Result<Paging> {
        Ok(Paging { limit: PAGE_ROWS, cursor: self.parsed("cursor")? })
    }

    /// `path`, with these as its query.
    pub fn onto(&self, path: &str) -> String {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.0).finish();
        if query.is_empty() { path.into() } else { format!("{path}?{query}") }
    }
}

/// A request from anybody.
pub(super) struct Request {
    pub site: Arc<Site>,
    pub cookie: Cookie,
    /// The scheme and host that the browser used.
    pub origin: String,
    /// The page that is being shown: for the answer to a form, one that can be loaded again.
    pub path: String,
    pub query: Fields,
    pub form: Fields,
}

impl Request {
    /// A path under the console's root.
    pub fn top(&self, path: impl Display) -> String {
        format!("{}/{path}", self.site.root)
    }

    /// The address of this page.
    pub fn here(&self) -> String {
        self.lasting_query().onto(&self.path)
    }

    pub fn lasting_query(&self) -> Fields {
        self.query.clone().without(&PASSING)
    }

    /// Where a form asks to go afterwards, if that is a page of the console.
    pub fn way_back(&self) -> Option<&str> {
        self.form.given("back").filter(|path| {
            path.starts_with(&self.top("")) && !path.contains("..") && is_plain_path(path)
        })
    }
}

fn is_plain_path(path: &str) -> bool {
    let (path, query) = path.split_once('?').unwrap_or((path, ""));
    let has_only = |text: &str, marks: &[u8]| {
        text.bytes().all(|byte| byte.is_ascii_alphanumeric() || marks.contains(&byte))
    };
    has_only(path, b"/-._~") && has_only(query, b"-._*%+=&")
}

/// A request from somebody who is signed in, about one workspace.
pub(super) struct Context {
    pub request: Request,
    pub identity: Identity,
    pub workspace: Workspace,
}

impl Deref for Context {
    type Target = Request;

    fn deref(&self) -> &Request {
        &self.request
    }
}

impl Context {
    /// A path in the workspace.
    pub fn url(&self, path: impl Display) -> String {
        self.top(format_args!("w/{}/{path}", self.workspace.id()))
    }

    /// Decides only what is offered; the bus checks each call.
    pub fn may(&self, permission: Permission) -> bool {
        self.identity.permissions.contains(&permission)
    }

    pub fn is_admin(&self) -> bool {
        self.identity.kind == Role::Admin
    }

    /// Says which page the answer to a form stands for.
    pub fn show_as(&mut self, path: impl Display) {
        self.request.path = self.url(path);
    }

    /// Returns to the page that sent the form, with a parameter that tells what was done.
    pub fn back_with(&self, name: &str, value: impl ToString) -> HttpResponse {
        let back = self.way_back().map_or_else(|| self.url(""), String::from);
        let (path, query) = back.split_once('?').unwrap_or((&back, ""));
        redirect(Fields::parse(query.as_bytes()).with(name, value).onto(path))
    }
}

pub(super) fn redirect(to: String) -> HttpResponse {
    HttpResponse::SeeOther().insert_header((LOCATION, to)).finish()
}
