//! One subscription: how it is doing, what it was last sent, and what can be done to it.

use actix_web::HttpResponse;
use maud::{Markup, html};

use super::secret;
use crate::bus::SubscriptionInfo;
use crate::console::context::Context;
use crate::console::ui::actions::{Change, Done};
use crate::console::ui::findings::{Diagnosis, condition_badge, finding};
use crate::console::ui::layout::{Page, Section};
use crate::console::ui::parts::{
    Tone, badge, card, empty, event_link, notice, outcome, pager, patterns, tabs,
};
use crate::console::ui::words::{self, count, due, exactly, number, span, when};
use crate::error::Result;
use crate::model::Permission::{EventsRead, SubscriptionsRead, SubscriptionsWrite};
use crate::model::{Attempt, Mode, Paging, Status, SubscriptionId, WebhookBody};
use crate::policy::CircuitState;

const ATTEMPTS_SHOWN: usize = 10;

pub(in crate::console) async fn act(
    cx: &mut Context,
    id: SubscriptionId,
    change: Change,
) -> Result<HttpResponse> {
    let workspace = cx.workspace.clone();
    let done = match change {
        Change::Pause => workspace.pause(id).await.map(|_| Done::Paused)?,
        Change::Resume => workspace.resume(id).await.map(|_| Done::Resumed)?,
        Change::Restore => workspace.restore_subscription(id).await.map(|_| Done::Restored)?,
        Change::Delete => workspace.delete_subscription(id).await.map(|()| Done::Deleted)?,
        Change::Purge => {
            workspace.purge_subscription(id).await?;
            return Ok(Done::Deleted.at(&cx.url("subscriptions")));
        }
        Change::Test => {
            workspace.require(&[SubscriptionsRead])?;
            let attempt = workspace.send_test(id).await?;
            cx.show_as(format_args!("subscriptions/{id}"));
            return show(cx, id, Some(attempt)).await;
        }
        Change::Rotate => return secret::rotate(cx, id).await,
    };
    Ok(done.back(cx))
}

pub(in crate::console) async fn show(
    cx: &Context,
    id: SubscriptionId,
    test: Option<Attempt>,
) -> Result<HttpResponse> {
    let it = cx.workspace.subscription(id).await?;
    let findings = Diagnosis::of(cx, &it).await?.findings(cx, &html! {});
    let (health, attempts) = (health(cx, &it).await?, attempts(cx, &it).await?);
    let content = html! {
        div.notices role="status" data-keep {
            @if let Some(test) = test {
                (notice(test.error.map_or(Tone::Good, |_| Tone::Bad), html! {
                    strong { "Test, " (span(test.duration_ms.into())) ". " } (outcome(&test))
                    @if let Some(failure) = test.error { p { (words::remedy(failure)) } }
                }))
            }
        }
        section.card { @for finding in findings { (finding) } }
        (health)
        (attempts)
        (card("Settings", html! {}, settings(&it)))
        @if cx.may(SubscriptionsWrite) { section.card { (upkeep(cx, &it)) } }
    };
    let actions = html! {
        @if it.status != Status::Deleted && cx.may(SubscriptionsWrite) {
            @if it.delivery.mode.is_pushed() { (Change::Test.button(cx, id, "Send a test")) }
            @if it.status == Status::Active { (Change::Pause.button(cx, id, "Pause")) }
            a.button href=(cx.url(format_args!("subscriptions/{id}/edit"))) { "Edit" }
        }
    };
    let name = words::name(&it);
    let about = html! { (condition_badge(&it)) span.clipped { (words::destination(&it)) } };
    let page = Page::new(Section::Subscriptions, &name).about(about).actions(actions);
    Ok(page.live(true).render(cx, content))
}

async fn health(cx: &Context, it: &SubscriptionInfo) -> Result<Markup> {
    let mut next = None;
    if cx.may(EventsRead) && it.health.pending > 0 {
        let first = cx.workspace.pending(it.subscription_id, Paging::first(1)).await?.data.pop();
        next = first.and_then(|delivery| delivery.next_attempt_at);
    }
    let circuit = match (it.circuit, it.health.circuit) {
        (None, _) => "None",
        (_, CircuitState::Closed) => "Closed",
        (_, CircuitState::Open) => "Open",
        (_, CircuitState::HalfOpen) => "Probing",
    };
    let is_held = it.status != Status::Active || it.health.circuit != CircuitState::Closed;
    Ok(html! {
        dl.card.totals {
            div { dt { "Delivered" } dd { (number(it.health.delivered)) } }
            div { dt { "Waiting" } dd { (number(it.health.pending)) } }
            div { dt { "Next attempt" } dd { @match next { Some(_) if is_held => "On hold", Some(at) => (due(at)), None => "–" } } }
            div.bad[it.health.circuit != CircuitState::Closed] { dt { "Circuit" } dd { (circuit) } }
        }
    })
}

async fn attempts(cx: &Context, it: &SubscriptionInfo) -> Result<Markup> {
    if !cx.may(EventsRead) {
        return Ok(html! {});
    }
    let (id, shown) = (it.subscription_id, cx.query.text("attempts"));
    let paging = Paging { limit: ATTEMPTS_SHOWN, ..cx.query.paging()? };
    let page = match shown {
        "failed" => cx.workspace.failed_attempts(id, paging).await?,
        _ => cx.workspace.attempts(id, paging).await?,
    };
    let list = html! {
        @if !page.data.is_empty() {
            table {
                thead { tr { th { "Result" } th.wide { "Event" } th.figure.wide { "Try" } th.figure.wide { "Took" } th.figure { "When" } } }
                tbody { @for attempt in &page.data { (attempt_row(cx, attempt)) } }
            }
        } @else if shown == "failed" {
            (empty("No failed attempts", "None of the attempts that are kept has failed.", html! {}))
        } @else {
            (empty("No attempts yet", "Publish an event of a type that it takes, and the attempt appears here.", html! {
                @if it.delivery.mode.is_pushed() && it.status != Status::Deleted { (Change::Test.button(cx, id, "Send a test")) }
            }))
        }
        (pager(cx, page.next_cursor.as_ref()))
    };
    Ok(card("Attempts", tabs(cx, "attempts", shown, &[("", "All"), ("failed", "Failed")]), list))
}

fn attempt_row(cx: &Context, attempt: &Attempt) -> Markup {
    let (tone, word) = attempt.error.map_or((Tone::Good, "OK"), |_| (Tone::Bad, "Failed"));

    let words = attempt.error.map_or("Delivered".into(), words::failure);
    html! {
        tr {
            td.lead.result { (badge(tone, word)) " " (event_link(cx, attempt.event_id, html! { (words) })) }
            td.wide { code.id { (attempt.event_id) } }
            td.figure.wide { (attempt.attempt) }
            td.figure.wide { (span(attempt.duration_ms.into())) }
            td.figure { (when(attempt.at)) }
        }
    }
}

fn settings(it: &SubscriptionInfo) -> Markup {
    let (delivery, retry) = (&it.delivery, it.retry);
    html! {
        dl.facts {
            dt { "Id" } dd { code { (it.subscription_id) } }
            @if let Some(text) = &it.description { dt { "Description" } dd.prose { (text) } }
            @if let Some(url) = &delivery.url { dt { "URL" } dd { code { (url.expose()) } } }
            dt { "Event types" } dd { (patterns(&it.types)) }
            @if let Some(filter) = &it.filter { dt { "Filter" } dd.prose { code { (filter) } } }
            @if let Some(format) = delivery.format { dt { "Format" } dd { (format!("{format:?}")) } }
            @if delivery.body == Some(WebhookBody::Data) { dt { "Body" } dd { "The event's data alone" } }
            @if let Some(key) = &it.public_key { dt { "Public key" } dd { code { (key) } } }
            @if let Some(names) = delivery.header_names.as_ref().filter(|names| !names.is_empty()) {
                dt { "Extra headers" } dd { code { (names.join(", ")) } }
            }
            @if let Some(ms) = delivery.timeout_ms { dt { "Timeout" } dd { (span(ms)) } }
            dt { "Retries" }
            dd {
                @if retry.max_retries == 0 { "None" } @else {
                    (retry.max_retries) ", after a wait that doubles from " (span(retry.initial_ms.min(retry.max_ms))) " up to " (span(retry.max_ms))
                }
            }
            dt { "Pace" }
            dd {
                (number(it.max_in_flight.into())) " at once"
                @if let Some(limit) = it.rate_limit { ", at most " (limit.per_second) " a second" }
                @if it.ordered { ", in order for each ordering key" }
            }
            @if let Some(circuit) = it.circuit {
                dt { "Circuit" } dd { "Opens after " (count(circuit.failures.into(), "failure", "failures")) " in a row" }
            }
            dt { "Created" } dd { (exactly(it.created_at)) }
        }
    }
}

fn upkeep(cx: &Context, it: &SubscriptionInfo) -> Markup {
    let id = it.subscription_id;
    let row = |title: &str, detail: &str, fixes| {
        finding(Tone::Plain, html! { (title) }, html! { p { (detail) } }, fixes)
    };
    if it.status == Status::Deleted {
        let purge = Change::Purge
            .button(cx, id, "Erase")
            .danger()
            .confirm("Erase this subscription for good? This cannot be undone.");
        return row(
            "Erase for good",
            "Its secret, its waiting deliveries and its dead letters go with it.",
            html! { (purge) },
        );
    }
    html! {
        @if it.delivery.mode == Mode::Webhook {
            (row("Rotate the signing secret", "The present secret signs too for another day, unless you revoke it.", html! {
                (Change::Rotate.button(cx, id, "Rotate").confirm("Make a new secret? The present one goes on signing for a day."))
                (Change::Rotate.button(cx, id, "Rotate and revoke").with("grace_seconds", 0).danger()
                    .confirm("Make a new secret, and revoke all earlier ones now? The receiver will refuse deliveries until it has the new one."))
            }))
        }
        (row("Delete this subscription", "It stops taking and sending events, and can be restored for a while.", html! {
            (Change::Delete.button(cx, id, "Delete").danger().confirm("Delete this subscription? Events that are published while it is deleted are not queued for it."))
        }))
    }
}
