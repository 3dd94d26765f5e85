//! Signing in with a key or a portal link, and signing out.

use std::time::Duration;

use actix_web::HttpResponse;
use maud::html;

use crate::bus::{Caller, Role};
use crate::console::context::{Fields, Request, redirect};
use crate::console::ui::form::{Control, Form, token};
use crate::console::ui::layout::outside;
use crate::error::{Error, Result};

pub(in crate::console) fn sign_in_page(request: &Request) -> HttpResponse {
    request.cookie.keep(sign_in_form(request, request.query.text("back"), None))
}

fn sign_in_form(request: &Request, back: &str, refusal: Option<&Error>) -> HttpResponse {
    let complaint = refusal.map(|_| Error::invalid("key", "this key is unknown, or was revoked"));
    // A key is never sent back, even a wrong one.
    let blank = Fields::default();
    let form = Form::new(&blank, complaint.as_ref());
    let content = html! {
        form.stack method="post" action=(request.top("sign-in")) {
            (token(request))
            input type="hidden" name="back" value=(back);
            (form.field("key", "API key", Control::Password, "A workspace's key, or the admin key. By default that is in the .admin-key file beside the data folder."))
            button.primary { "Sign in" }
        }
        p.hint { "If a link brought you here before, its session has ended. Get a new link where you got that one." }
    };
    outside(request, refusal, "Sign in", content)
}

pub(in crate::console) async fn sign_in(request: &Request) -> Result<HttpResponse> {
    let bus = &request.site.bus;
    match bus.on_a_miss_refresh(|| bus.authenticate(request.form.text("key"))).await {
        Ok(caller) => begin(request, &caller).await,
        Err(error @ Error::Unauthorized) => {
            Ok(sign_in_form(request, request.form.text("back"), Some(&error)))
        }
        Err(error) => Err(error),
    }
}

async fn begin(request: &Request, caller: &Caller) -> Result<HttpResponse> {
    request.site.bus.end_session(&request.cookie.value).await?;
    let session = caller.begin_session().await?;
    let onward = redirect(request.way_back().unwrap_or(&request.site.root).into());
    Ok(request.cookie.set(onward, session.token.expose(), session.life))
}

pub(in crate::console) async fn sign_out(request: &Request) -> Result<HttpResponse> {
    request.site.bus.end_session(&request.cookie.value).await?;
    Ok(request.cookie.set(redirect(request.top("sign-in")), "", Duration::ZERO))
}

/// The link's token is in the fragment, which only the script can read and send.
pub(in crate::console) fn portal_page(request: &Request, caller: Option<&Caller>) -> HttpResponse {
    let identity = caller.and_then(|caller| caller.identity().ok());
    // Somebody else's link must not quietly take the place of a key's session.
    let has_key = identity.is_some_and(|identity| identity.kind != Role::Portal);
    let content = html! {
        form.stack method="post" action=(request.top("portal")) data-portal=(if has_key { "ask" } else { "enter" }) {
            (token(request))
            input type="hidden" name="token";
            @if has_key { p { "You are signed in with a key. Opening this link signs you out of that session." } }
            noscript { p { "This link needs JavaScript." } }
            button.primary { "Open the portal" }
        }
    };
    request.cookie.keep(outside(request, None, "Your webhooks", content))
}

pub(in crate::console) async fn enter_portal(request: &Request) -> Result<HttpResponse> {
    let bus = &request.site.bus;
    match bus.redeem_portal_link(request.form.text("token")).await {
        Ok(session) => begin(request, &bus.authenticate(session.key.expose())?).await,
        Err(error @ Error::Unauthorized) => {
            let content = html! {
                p data-portal="spent" { "A link works once, and for a limited time. Get a new one where you got this one." }
            };
            Ok(outside(request, Some(&error), "This link has been used, or has expired", content))
        }
        Err(error) => Err(error),
    }
}
