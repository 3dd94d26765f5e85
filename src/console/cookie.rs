//! The console's one cookie, and the token that ties forms to it.
//!
//! Before a sign-in it holds a random text, so that the sign-in form has a token too.

use std::time::Duration;

use actix_web::http::header::{COOKIE, HeaderValue, SET_COOKIE};
use actix_web::{HttpRequest, HttpResponse};
use sha2::{Digest, Sha256};

use crate::model::KeyHash;

const VISITOR_LIFE: Duration = Duration::from_hours(24);

pub(super) struct Cookie {
    pub value: String,
    /// Whether the browser sent none, so that `value` was made for this request.
    is_new: bool,
    is_secure: bool,
}

fn name(is_secure: bool) -> &'static str {
    // The prefix stops a neighbouring subdomain from planting one.
    if is_secure { "__Host-console_session" } else { "console_session" }
}

impl Cookie {
    pub fn of(request: &HttpRequest) -> Self {
        let is_secure = request.connection_info().scheme().eq_ignore_ascii_case("https");
        let sent = (request.headers().get_all(COOKIE))
            .flat_map(|header| header.as_bytes().split(|byte| *byte == b';'))
            .filter_map(|pair| str::from_utf8(pair).ok()?.trim().split_once('='))
            .find(|(known, value)| *known == name(is_secure) && !value.is_empty());
        let random = || hex::encode(rand::random::<[u8; 32]>());
        let value = sent.map_or_else(random, |(_, value)| value.into());
        Self { value, is_new: sent.is_none(), is_secure }
    }

    /// Only a page that was served to this browser can know it.
    pub fn form_token(&self) -> String {
        hex::encode(Sha256::new().chain_update("form:").chain_update(&self.value).finalize())
    }

    /// Whether a form was sent from one of the console's own pages.
    pub fn vouches_for(&self, request: &HttpRequest, token: &str) -> bool {
        let site = request.headers().get("sec-fetch-site");
        site.is_none_or(|site| site == "same-origin")
            && KeyHash::of(token).matches(&KeyHash::of(&self.form_token()))
    }

    /// Gives the browser the cookie, if it has none.
    pub fn keep(&self, response: HttpResponse) -> HttpResponse {
        if self.is_new { self.set(response, &self.value, VISITOR_LIFE) } else { response }
    }

    pub fn set(&self, mut response: HttpResponse, value: &str, life: Duration) -> HttpResponse {
        let (name, seconds) = (name(self.is_secure), life.as_millis().div_ceil(1000));
        let secure = if self.is_secure { "; Secure" } else { "" };
        let text =
            format!("{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}");
        if let Ok(header) = HeaderValue::try_from(text) {
            response.headers_mut().append(SET_COOKIE, header);
        }
        response
    }
}
