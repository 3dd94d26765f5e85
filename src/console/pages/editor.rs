//! The form that creates or changes a subscription.

use actix_web::HttpResponse;
use maud::{Markup, html};

use super::options::{fields_of, options_of};
use super::secret;
use crate::bus::SubscriptionInfo;
use crate::console::context::{Context, Fields};
use crate::console::ui::actions::Done;
use crate::console::ui::form::Control::{Code, Lines, Number, Prose, Select};
use crate::console::ui::form::{Form, token};
use crate::console::ui::layout::{Page, Section};
use crate::console::ui::words;
use crate::error::{Error, Result};
use crate::model::Permission::SubscriptionsWrite;
use crate::model::{Mode, SubscriptionId};
use crate::policy::{CircuitPolicy, RetryPolicy};

const MODES: [(&str, &str); 3] = [
    ("webhook", "Webhook: we POST to your URL"),
    ("pull", "Pull: your program asks for events"),
    ("stream", "Stream: Server-Sent Events"),
];
const FORMATS: [(&str, &str); 3] =
    [("envelope", "Envelope"), ("standard", "Standard Webhooks"), ("svix", "Svix")];
const BODIES: [(&str, &str); 2] =
    [("wrapped", "Wrapped, with the type"), ("data", "The data alone")];
const SIGNATURES: [(&str, &str); 2] =
    [("hmac", "HMAC, with a shared secret"), ("ed25519", "Ed25519, with a public key")];

pub(in crate::console) fn blank(cx: &Context) -> Result<HttpResponse> {
    cx.workspace.require(&[SubscriptionsWrite])?;
    let fields = Fields::default().with("types", cx.query.given("types").unwrap_or("*"));
    Ok(page(cx, None, &fields, None))
}

pub(in crate::console) async fn create(cx: &mut Context) -> Result<HttpResponse> {
    cx.workspace.require(&[SubscriptionsWrite])?;
    match async { cx.workspace.subscribe(options_of(&cx.form, None)?).await }.await {
        Ok(it) if it.delivery.mode == Mode::Webhook => Ok(secret::of_new(cx, &it)),
        Ok(it) => Ok(Done::Saved.at(&cx.url(format_args!("subscriptions/{}", it.subscription_id)))),
        Err(error) => Ok(page(cx, None, &cx.form, Some(&error))),
    }
}

pub(in crate::console) async fn edit(cx: &Context, id: SubscriptionId) -> Result<HttpResponse> {
    cx.workspace.require(&[SubscriptionsWrite])?;
    let it = cx.workspace.subscription(id).await?;
    Ok(page(cx, Some(&it), &fields_of(&it), None))
}

pub(in crate::console) async fn update(cx: &Context, id: SubscriptionId) -> Result<HttpResponse> {
    cx.workspace.require(&[SubscriptionsWrite])?;
    let it = cx.workspace.subscription(id).await?;
    match async { cx.workspace.update_subscription(id, options_of(&cx.form, Some(&it))?).await }
        .await
    {
        Ok(_) => Ok(Done::Saved.at(&cx.url(format_args!("subscriptions/{id}")))),
        Err(error) => Ok(page(cx, Some(&it), &cx.form, Some(&error))),
    }
}

fn page(
    cx: &Context,
    current: Option<&SubscriptionInfo>,
    fields: &Fields,
    refusal: Option<&Error>,
) -> HttpResponse {
    let form = Form::new(fields, refusal);
    let mode = current.map(|it| it.delivery.mode);
    let is_webhook = mode.is_none_or(|it| it == Mode::Webhook);
    let cancel = current
        .map_or("subscriptions".into(), |it| format!("subscriptions/{}", it.subscription_id));
    let sections = html! {
        section.card.padded.stack {
            @if current.is_none() { (form.field("delivery.mode", "Delivery", Select(&MODES), "")) }
            @if is_webhook {
                div.webhook-only { (form.field("delivery.url", "URL", Code("https://example.com/webhooks"), "Any 2xx answer confirms a delivery.")) }
            }
            (form.field("types", "Event types", Code("order.*, invoice.paid"), "With commas between. order.* takes everything under order, and * takes all."))
            (form.field("description", "Description", Prose, "Optional. Its first line names the subscription."))
        }
        (fold(&form, "Filter", "Only events whose content matches", &["filter"], html! {
            (form.field("filter", "CEL expression", Lines("data.total >= 100 && data.currency == \"EUR\""), "It can read type, source and data. A change affects only later events."))
        }))
        @if is_webhook {
            div.webhook-only { (fold(&form, "Request", "Format, body, signature and extra headers", &["delivery.format", "delivery.body", "delivery.signature", "delivery.secret", "delivery.headers"], request(&form, current))) }
        }
        (fold(&form, "Retries and pace", "Backoff, timeout, rate limit and circuit", &["retry", "rate_limit", "circuit", "max_in_flight", "delivery.timeout_ms"], pace(&form, mode)))
    };
    let content = html! {
        form.editor.stack method="post" action=(cx.path) {
            (token(cx))
            (form.around(sections))
            div.actions {
                button.primary { @if current.is_some() { "Save" } @else { "Create subscription" } }
                a.button href=(cx.url(cancel)) { "Cancel" }
            }
        }
    };
    let title = current.map_or("New subscription".into(), |it| format!("Edit {}", words::name(it)));
    Page::new(Section::Subscriptions, &title).after(refusal).render(cx, content)
}

/// Settings that most people leave alone. They are in view if one of `fields` was refused.
fn fold(form: &Form<'_>, title: &str, about: &str, fields: &[&str], content: Markup) -> Markup {
    html! {
        details.card open[fields.iter().any(|name| form.blames(name))] {
            summary { strong { (title) } small { (about) } }
            div.padded.stack { (content) }
        }
    }
}

fn request(form: &Form<'_>, current: Option<&SubscriptionInfo>) -> Markup {
    let names = current.and_then(|it| it.delivery.header_names.as_deref()).unwrap_or_default();
    let blank_secret = if current.is_some() {
        "Leave it blank to keep the present one."
    } else {
        "Leave it blank to have one made."
    };
    html! {
        div.columns {
            (form.field("delivery.format", "Format", Select(&FORMATS), ""))
            (form.field("delivery.body", "Body", Select(&BODIES), ""))
            (form.field("delivery.signature", "Signature", Select(&SIGNATURES), ""))
        }
        (form.field("delivery.secret", "Your own secret", Code("whsec_…"), blank_secret))
        (form.field("delivery.headers", "Extra headers", Lines("Authorization: Bearer …"), "One on each line. Their values are never shown again."))
        @for name in names { (form.checkbox("remove_header", name, html! { "Remove the header " code { (name) } })) }
    }
}

/// A new subscription has no `mode` yet.
fn pace(form: &Form<'_>, mode: Option<Mode>) -> Markup {
    let (retry, circuit) = (RetryPolicy::default(), CircuitPolicy::default());
    let number =
        |name, label, default: u64| form.field(name, label, Number(&default.to_string()), "");
    html! {
        div.columns {
            (number("retry.max_retries", "Retries", retry.max_retries.into()))
            (number("retry.initial_ms", "First wait (ms)", retry.initial_ms))
            (number("retry.max_ms", "Longest wait (ms)", retry.max_ms))
        }
        div.columns {
            (form.field("rate_limit.per_second", "Rate limit (a second)", Number("none"), ""))
            (form.field("rate_limit.burst", "Burst", Number("automatic"), ""))
            (form.field("max_in_flight", "Attempts at once", Number("default"), ""))
        }
        @if mode.is_none() { (form.checkbox("ordered", "on", html! { "Send the events of each ordering key one at a time. This cannot change later." })) }
        @if mode.is_none_or(Mode::is_pushed) {
            div.webhook-only.stack {
                (form.field("delivery.timeout_ms", "Timeout (ms)", Number("default"), ""))
                div.columns {
                    (number("circuit.failures", "Failures to open the circuit", circuit.failures.into()))
                    (number("circuit.cooldown_ms", "First cool-down (ms)", circuit.cooldown_ms))
                    (number("circuit.max_cooldown_ms", "Longest cool-down (ms)", circuit.max_cooldown_ms))
                }
                (form.checkbox("no_circuit", "on", html! { "No circuit: keep sending while the receiver is down." }))
            }
        }
    }
}
