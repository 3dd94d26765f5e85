//! What a request's head says: who is calling, about what, and with which query.

use std::fmt::Display;
use std::str::FromStr;

use actix_web::HttpRequest;
use actix_web::http::header::AUTHORIZATION;
use serde_json::{Value, json};

use super::openapi::Schemas;
use super::route::{Needs, Route};
use crate::bus::limits::PAGE_ITEMS;
use crate::bus::{Bus, Workspace};
use crate::error::{Error, Result};
use crate::model::{Paging, Period, SubscriptionId, Timestamp};

/// A query parameter that a route takes.
#[derive(Clone, Copy)]
pub(super) struct Param {
    pub name: &'static str,
    pub about: &'static str,
    pub schema: fn(&mut Schemas) -> Value,
}

impl Param {
    pub const LIMIT: Self = Self {
        name: "limit",
        about: "The most items, by default 50",
        schema: |_| json!({ "type": "integer", "minimum": PAGE_ITEMS.start(), "maximum": PAGE_ITEMS.end() }),
    };
    pub const CURSOR: Self = Self::of::<String>("cursor", "The previous page's next_cursor");
    pub const SINCE: Self = Self::of::<Timestamp>("since", "The first time inside the period");
    pub const UNTIL: Self = Self::of::<Timestamp>("until", "The first time after the period");

    pub const fn of<T: utoipa::ToSchema>(name: &'static str, about: &'static str) -> Self {
        Self { name, about, schema: Schemas::inline::<T> }
    }
}

/// A request whose key has been accepted.
pub(super) struct Call {
    pub request: HttpRequest,
    /// The one in the path, or else the key's own.
    pub workspace: Workspace,
    id: String,
    query: Vec<(&'static str, String)>,
}

/// The key in the `Authorization` header. None is taken from a URL, which proxies log.
pub(super) fn bearer(request: &HttpRequest) -> Result<&str> {
    let header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    match header.and_then(|text| text.split_once(' ')) {
        Some((scheme, key)) if scheme.eq_ignore_ascii_case("bearer") => Ok(key.trim_ascii()),
        _ => Err(Error::Unauthorized),
    }
}

fn read_query(route: &Route, text: &str) -> Result<Vec<(&'static str, String)>> {
    let mut query = Vec::new();
    for (name, value) in url::form_urlencoded::parse(text.as_bytes()) {
        let Some(param) = route.query.iter().find(|param| param.name == name) else {
            return Err(Error::invalid(name, "is not a query parameter of this route"));
        };
        if query.iter().any(|(seen, _)| *seen == name) {
            return Err(Error::invalid(name, "is given twice"));
        }
        query.push((param.name, value.into_owned()));
    }
    Ok(query)
}

impl Call {
    pub fn admit(route: &Route, bus: &Bus, request: &HttpRequest) -> Result<Self> {
        let caller = bus.authenticate(bearer(request)?)?;
        let (named, id) = route.captures(request.match_info().unprocessed());
        let workspace = match named {
            Some(name) => caller.into_workspace(name.into()),
            None => caller.own_workspace()?,
        };
        match route.needs {
            Needs::All(permissions) => workspace.require(permissions)?,
            Needs::Admin if named.is_some() => workspace.require_admin()?,
            _ => workspace.caller().require_admin()?,
        }
        let query = read_query(route, request.query_string())?;
        Ok(Self { request: request.clone(), workspace, id: id.into(), query })
    }

    /// The id in the path. A malformed one names no `thing`.
    pub fn id<T: FromStr>(&self, thing: &'static str) -> Result<T> {
        self.id.parse().map_err(|_| Error::NotFound(thing))
    }

    pub fn subscription(&self) -> Result<SubscriptionId> {
        self.id("subscription")
    }

    pub fn param<T: FromStr<Err: Display>>(&self, param: Param) -> Result<Option<T>> {
        let given = self.query.iter().find(|(name, _)| *name == param.name);
        given
            .map(|(name, text)| text.parse().map_err(|error| Error::invalid(*name, error)))
            .transpose()
    }

    pub fn paging(&self) -> Result<Paging> {
        let limit = self.param(Param::LIMIT)?.unwrap_or(Paging::default().limit);
        Ok(Paging { limit, cursor: self.param(Param::CURSOR)? })
    }

    pub fn period(&self) -> Result<Period> {
        Ok(Period { since: self.param(Param::SINCE)?, until: self.param(Param::UNTIL)? })
    }
}

/// The part of the request's path under which the API is mounted.
pub(super) fn mount_point(request: &HttpRequest) -> &str {
    let path = request.match_info();
    path.as_str().strip_suffix(path.unprocessed()).unwrap_or_default()
}
