//! From a request to its page, past the checks that every request shares.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use actix_web::http::Method;
use actix_web::http::header::{HeaderName, HeaderValue};
use actix_web::{HttpRequest, HttpResponse, web};

use super::context::{Context, Fields, Request, redirect};
use super::cookie::Cookie;
use super::pages::{
    dead, editor, entry, event, events, keys, overview, subscription, subscriptions, workspaces,
};
use super::ui::layout;
use super::{Site, assets};
use crate::bus::Caller;
use crate::bus::limits::{BODY_PAUSE_SECONDS, CONSOLE_FORM_BYTES, SIGN_IN_FORM_BYTES};
use crate::error::{Error, Result};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const HEADERS: [(&str, &str); 7] = [
    ("content-security-policy", POLICY),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];
const NO_PAGE: Error = Error::NotFound("page");

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verb {
    Get,
    Post,
}
use Verb::{Get, Post};

pub(super) async fn serve(site: Arc<Site>, http: HttpRequest, body: web::Payload) -> HttpResponse {
    let origin = {
        let asked = http.connection_info();
        format!("{}://{}", asked.scheme(), asked.host())
    };
    let mut request = Request {
        site,
        cookie: Cookie::of(&http),
        origin,
        path: http.path().into(),
        query: Fields::parse(http.query_string().as_bytes()),
        form: Fields::default(),
    };
    let rest = http.match_info().unprocessed();
    let path: Vec<_> = rest.split('/').filter(|part| !part.is_empty()).collect();
    let mut response = match admit(&mut request, &http, body).await {
        Ok((verb, caller)) => answer(request, caller, verb, &path).await,
        Err(error) => layout::problem_outside(&request, &error),
    };
    for (name, value) in HEADERS {
        if !response.headers().contains_key(name) {
            let headers = response.headers_mut();
            headers.insert(HeaderName::from_static(name), HeaderValue::from_static(value));
        }
    }
    response
}

/// Finds who is asking, and reads a form, which must have come from the console's own page.
async fn admit(
    request: &mut Request,
    http: &HttpRequest,
    body: web::Payload,
) -> Result<(Verb, Option<Caller>)> {
    let caller = match request.site.bus.resume_session(&request.cookie.value).await {
        Err(Error::Unauthorized) => None,
        found => Some(found?),
    };
    match *http.method() {
        Method::GET | Method::HEAD => return Ok((Get, caller)),
        Method::POST => {}
        _ => return Err(NO_PAGE),
    }
    let limit = if caller.is_some() { CONSOLE_FORM_BYTES } else { SIGN_IN_FORM_BYTES };
    let deadline = Duration::from_secs(BODY_PAUSE_SECONDS);
    let form = match tokio::time::timeout(deadline, body.to_bytes_limited(limit)).await {
        Ok(Ok(Ok(bytes))) => Fields::parse(&bytes),
        Ok(Err(_)) => return Err(Error::too_large("form", limit)),
        _ => return Err(Error::invalid("form", "did not arrive whole and in time")),
    };
    if !request.cookie.vouches_for(http, form.text("csrf")) {
        let why = "this form is out of date, or came from another site, so nothing was changed";
        return Err(Error::Forbidden(why.into()));
    }
    request.form = form;
    Ok((Post, caller))
}

async fn answer(
    request: Request,
    caller: Option<Caller>,
    verb: Verb,
    path: &[&str],
) -> HttpResponse {
    let page = match (verb, path) {
        (Get, ["assets", version, name]) => assets::serve(version, name).ok_or(NO_PAGE),
        (Get, ["sign-in"]) => Ok(entry::sign_in_page(&request)),
        (Post, ["sign-in"]) => entry::sign_in(&request).await,
        (Post, ["sign-out"]) => entry::sign_out(&request).await,
        (Get, ["portal"]) => Ok(entry::portal_page(&request, caller.as_ref())),
        (Post, ["portal"]) => entry::enter_portal(&request).await,
        _ => match caller.and_then(|caller| Some((caller.identity().ok()?, caller))) {
            Some((identity, caller)) => {
                let workspace = caller.workspace(&identity.workspace);
                let mut cx = Context { request, identity, workspace };
                let page = signed_in(&mut cx, verb, path).await;
                return page.unwrap_or_else(|error| layout::problem(&cx, &error));
            }
            None => {
                let mut query = Fields::default();
                if verb == Get && !path.is_empty() {
                    query = query.with("back", request.here());
                }
                Ok(redirect(query.onto(&request.top("sign-in"))))
            }
        },
    };
    page.unwrap_or_else(|error| layout::problem_outside(&request, &error))
}

async fn signed_in(cx: &mut Context, verb: Verb, path: &[&str]) -> Result<HttpResponse> {
    match (verb, path) {
        (Get, []) => Ok(redirect(cx.url(""))),

        (_, ["w", name, rest @ ..]) => {
            let workspace = cx.workspace.caller().workspace(*name);
            cx.site.bus.on_a_miss_refresh(|| workspace.require(&[])).await?;
            cx.workspace = workspace;
            in_workspace(cx, verb, rest).await
        }
        _ => Err(NO_PAGE),
    }
}

/// A part of the path. One that is malformed names no page.
fn part<T: FromStr>(text: &str) -> Result<T> {
    text.parse().map_err(|_| NO_PAGE)
}

async fn in_workspace(cx: &mut Context, verb: Verb, path: &[&str]) -> Result<HttpResponse> {
    match (verb, path) {
        (Get, []) => overview::show(cx).await,
        (Get, ["subscriptions"]) => subscriptions::list(cx).await,
        (Get, ["subscriptions", "new"]) => editor::blank(cx),
        (Post, ["subscriptions", "new"]) => editor::create(cx).await,
        (Get, ["subscriptions", it]) => subscription::show(cx, part(it)?, None).await,
        (Get, ["subscriptions", it, "edit"]) => editor::edit(cx, part(it)?).await,
        (Post, ["subscriptions", it, "edit"]) => editor::update(cx, part(it)?).await,
        (Post, ["subscriptions", it, change]) => {
            subscription::act(cx, part(it)?, part(change)?).await
        }
        (Get, ["events"]) => events::search(cx).await,
        (Get, ["events", "new"]) => events::blank(cx),
        (Post, ["events", "new"]) => events::publish(cx).await,
        (Get, ["events", it]) => event::show(cx, part(it)?).await,
        (Get, ["events", it, "payload"]) => event::download(cx, part(it)?).await,
        (Post, ["deliveries", it, remedy]) => event::act(cx, part(it)?, part(remedy)?).await,
        (Get, ["dead"]) => dead::show(cx).await,
        (Post, ["dead", "replay"]) => dead::replay(cx).await,
        (Get, ["keys"]) => keys::show(cx).await,
        (Post, ["keys"]) => keys::create(cx).await,
        (Post, ["keys", it, "revoke"]) => keys::revoke(cx, part(it)?).await,
        (Post, ["portal-links"]) => keys::create_link(cx).await,
        (Get, ["workspaces"]) => workspaces::list(cx).await,
        (Post, ["workspaces"]) => workspaces::create(cx).await,
        (Post, ["erase"]) => keys::erase(cx).await,
        _ => Err(NO_PAGE),
    }
}
