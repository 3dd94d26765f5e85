//! The one showing of a signing secret, with code that verifies by it.

use std::time::Duration;

use actix_web::HttpResponse;
use maud::{Markup, html};

use crate::bus::SubscriptionInfo;
use crate::console::context::Context;
use crate::console::ui::actions::Change;
use crate::console::ui::layout::{Page, Section};
use crate::console::ui::parts::{card, copyable};
use crate::console::ui::words::{self, exactly};
use crate::error::Result;
use crate::model::SubscriptionId;
use crate::signing::{Algorithm, Format, Secret};

pub(super) fn of_new(cx: &mut Context, it: &SubscriptionInfo) -> HttpResponse {
    page(cx, "Subscription created", it, html! {})
}

pub(super) async fn rotate(cx: &mut Context, id: SubscriptionId) -> Result<HttpResponse> {
    // First, for nothing may fail once the secret has been made.
    let mut it = cx.workspace.subscription(id).await?;
    let grace = cx.form.parsed("grace_seconds")?.map(Duration::from_secs);
    let rotation = cx.workspace.rotate_secret(id, grace).await?;
    (it.signing_secret, it.public_key) = (rotation.signing_secret, rotation.public_key);
    let note =
        html! { " The previous one is valid until " (exactly(rotation.previous_valid_until)) "." };
    Ok(page(cx, "Secret rotated", &it, note))
}

fn page(cx: &mut Context, title: &str, it: &SubscriptionInfo, note: Markup) -> HttpResponse {
    let id = it.subscription_id;
    cx.show_as(format_args!("subscriptions/{id}"));
    let (name, key, advice) = match it.signing_secret.as_ref().map(Secret::expose) {
        Some(secret) => ("Signing secret", secret, "Copy it now: it is not shown again."),
        None => (
            "Public key",
            it.public_key.as_deref().unwrap_or_default(),
            "The receiver verifies with this key.",
        ),
    };
    let snippets =
        snippets(it.delivery.format.unwrap_or_default(), it.delivery.signature.unwrap_or_default());
    let content = html! {
        (card(name, html! {}, html! { div.padded.stack #secret { p { strong { (advice) } (note) } (copyable(key)) } }))
        (card("Verify each request", html! { small { "Pass the body as it arrived, before any parsing." } }, html! {
            @for (index, (language, code)) in snippets.iter().enumerate() {
                details.snippet name="snippet" open[index == 0] data-language=(language) {
                    summary { strong { (language) } }
                    div.padded { (copyable(code.trim_end())) }
                }
            }
        }))
        div.actions { a.button.primary href=(cx.path) { "Done" } (Change::Test.button(cx, id, "Send a test")) }
    };
    Page::new(Section::Subscriptions, title)
        .about(html! { bdi { (words::name(it)) } })
        .render(cx, content)
}

fn snippets(format: Format, algorithm: Algorithm) -> [(&'static str, String); 3] {
    let (node, python) = match (format, algorithm) {
        (Format::Envelope, _) => {
            (include_str!("../snippets/envelope.mjs"), include_str!("../snippets/envelope.py"))
        }
        (_, Algorithm::Hmac) => {
            (include_str!("../snippets/standard.mjs"), include_str!("../snippets/standard.py"))
        }
        (_, Algorithm::Ed25519) => {
            (include_str!("../snippets/ed25519.mjs"), include_str!("../snippets/ed25519.py"))
        }
    };
    // Svix differs from Standard Webhooks only in the names of its headers.
    let named = |code: &str| {
        code.replace("\"webhook-", if format == Format::Svix { "\"svix-" } else { "\"webhook-" })
    };
    let rust = format!(
        "hookloft::verify(hookloft::Format::{format:?}, &key, |name| headers.get(name), &body)?;"
    );
    [("Node.js", named(node)), ("Python", named(python)), ("Rust", rust)]
}
