//! One event: its payload, each delivery's attempts, and why others did not get it.

use actix_web::HttpResponse;
use actix_web::http::header::CONTENT_DISPOSITION;
use maud::{Markup, html};

use crate::bus::{JOURNEY_ATTEMPTS, JOURNEY_SUBSCRIPTIONS, Journey, Leg, Miss};
use crate::console::context::Context;
use crate::console::ui::actions::{Change, Done, Remedy};
use crate::console::ui::findings::{Diagnosis, edit, finding};
use crate::console::ui::layout::{Page, Section};
use crate::console::ui::parts::{Directory, Tone, badge, card, notice, outcome, patterns};
use crate::console::ui::payload::payload;
use crate::console::ui::words::{self, count, due, exactly, span, when};
use crate::error::Result;
use crate::model::Permission::SubscriptionsWrite;
use crate::model::{
    DeliveryId, DeliveryState, DeliveryStatus, Event, EventId, Failure, Status, Timestamp,
};

pub(in crate::console) async fn act(
    cx: &Context,
    id: DeliveryId,
    remedy: Remedy,
) -> Result<HttpResponse> {
    let done = match remedy {
        Remedy::Replay => cx.workspace.replay_delivery(id).await.map(|_| Done::Queued),
        Remedy::Send => cx.workspace.send_past_event(id).await.map(|()| Done::Queued),
        Remedy::Discard => cx.workspace.discard_dead_letter(id).await.map(|()| Done::Discarded),
    };
    Ok(done?.back(cx))
}

pub(in crate::console) async fn download(cx: &Context, id: EventId) -> Result<HttpResponse> {
    let event = cx.workspace.event(id).await?;
    Ok(HttpResponse::Ok()
        .content_type("application/json")
        .insert_header((CONTENT_DISPOSITION, format!("attachment; filename=\"{id}.json\"")))
        .body(event.raw_data().to_vec()))
}

fn state(leg: &Leg) -> (Tone, &'static str) {
    words::state(leg.status.as_ref().map(|status| status.state))
}

pub(in crate::console) async fn show(cx: &Context, id: EventId) -> Result<HttpResponse> {
    let mut journey = cx.workspace.journey(id).await?;
    journey.legs.sort_by_key(|leg| state(leg).0);
    let missed = journey.misses.iter().map(|(id, _)| *id);
    let directory =
        Directory::of(cx, journey.legs.iter().map(|leg| leg.id.subscription).chain(missed)).await?;
    let mut legs = Vec::new();
    for leg in &journey.legs {
        legs.push(delivery(cx, &directory, leg).await?);
    }
    let event = &journey.event;
    let content = html! {
        div.split {
            div.stack {
                @if journey.is_partial {
                    (notice(Tone::Plain, html! { "This page covers at most " (JOURNEY_SUBSCRIPTIONS) " subscriptions and the newest " (JOURNEY_ATTEMPTS) " attempts." }))
                }
                @if legs.is_empty() { section.card { (unmatched(cx, &journey)) } }
                @for leg in legs { (leg) }
                (misses(cx, &directory, &journey))
            }
            div.stack { (payload(cx, event)) (card("Details", html! {}, details(event))) }
        }
    };
    let is_moving = journey.legs.iter().any(|leg| state(leg).0 == Tone::Warn);
    let page = Page::new(Section::Events, event.event_type())
        .about(html! { span { "Published " (when(event.time())) } });
    Ok(page.live(is_moving).render(cx, content))
}

async fn delivery(cx: &Context, directory: &Directory, leg: &Leg) -> Result<Markup> {
    let (id, (tone, word)) = (leg.id, state(leg));
    let subscription = directory.get(id.subscription);
    let is_deleted = subscription.is_some_and(|it| it.status == Status::Deleted);
    let hold = match subscription.filter(|_| tone == Tone::Warn || is_deleted) {
        Some(it) => Diagnosis::of(cx, it).await?.hold(cx, &html! {}),
        None => None,
    };
    Ok(html! {
        section.card.delivery id=(id) {
            header {
                h2 { (directory.link(cx, id.subscription)) }
                div.actions {
                    @if tone == Tone::Good && !is_deleted {
                        (Remedy::Replay.button(cx, id, "Send again").confirm("Send this event again? The receiver has already confirmed it once."))
                    }
                    (badge(tone, word))
                }
            }
            @match (hold, &leg.status) {
                (Some(hold), _) => (hold),
                (None, Some(status)) => (standing(cx, leg, status)),
                (None, None) => {},
            }
            ol.timeline {
                @for attempt in &leg.attempts {
                    li.(attempt.error.map_or(Tone::Good, |_| Tone::Bad).class()) {
                        (outcome(attempt))
                        small { "Attempt " (attempt.attempt) " · " (exactly(attempt.at)) " · " (span(attempt.duration_ms.into())) }
                    }
                }
            }
        }
    })
}

/// Why a delivery that nothing else holds back has not arrived.
fn standing(cx: &Context, leg: &Leg, status: &DeliveryStatus) -> Markup {
    let failure = leg.attempts.first().filter(|_| status.attempts > 0).and_then(|it| it.error);
    let fix = edit(cx, leg.id.subscription, "delivery.url", "Edit");
    let say = |text: &str| html! { p { (text) } };
    match (status.state, status.next_attempt_at, failure) {
        (DeliveryState::Delivered, ..) => html! {},
        (DeliveryState::Dead, _, failure) => finding(
            Tone::Bad,
            html! { "Given up after " (count(status.attempts.into(), "attempt", "attempts")) },
            say(words::remedy(failure.unwrap_or(Failure::Expired))),
            html! { (fix) (Remedy::Replay.button(cx, leg.id, "Replay").primary()) },
        ),
        (_, None, _) => finding(
            Tone::Warn,
            html! { "Waiting its turn" },
            say("An earlier event with the same ordering key has not been delivered yet."),
            html! {},
        ),
        (_, Some(at), Some(failure)) => {
            finding(Tone::Warn, html! { "Next retry " (due(at)) }, say(words::remedy(failure)), fix)
        }
        (_, Some(at), None) if at > Timestamp::now() => finding(
            Tone::Warn,
            html! { "Scheduled for " (exactly(at)) },
            say("Its publisher asked for it to be held until then."),
            html! {},
        ),
        _ => finding(
            Tone::Warn,
            html! { "On its way" },
            say("It is being sent, or is in the queue."),
            html! {},
        ),
    }
}

fn unmatched(cx: &Context, journey: &Journey) -> Markup {
    let kind = journey.event.event_type();
    if journey.misses.iter().any(|(_, miss)| *miss != Miss::OtherTypes) {
        let detail = html! { p { "So it was sent nowhere. Each subscription's reason is below." } };
        return finding(Tone::Warn, html! { "No subscription took this event" }, detail, html! {});
    }
    let detail = html! { p { "So it was sent nowhere. Subscribe to " code { (kind) } ", and you can send it from this page." } };
    let fix = html! {
        @if cx.may(SubscriptionsWrite) { a.button.primary href=(cx.url(format_args!("subscriptions/new?types={kind}"))) { "Subscribe" } }
    };
    finding(Tone::Warn, html! { "No subscription matched this type" }, detail, fix)
}

fn misses(cx: &Context, directory: &Directory, journey: &Journey) -> Markup {
    let rows = journey.misses.iter().filter_map(|&(subscription, miss)| {
        let it = directory.get(subscription)?;
        let send = html! { (Remedy::Send.button(cx, DeliveryId { event: journey.event.id(), subscription }, "Send it now")) };
        let filter = html! { code { (it.filter.as_deref().unwrap_or_default()) } };
        let edit_filter = edit(cx, subscription, "filter", "Edit the filter");
        let (why, fix) = match miss {
            Miss::OtherTypes => (html! { "It takes only " (patterns(&it.types)) }, edit(cx, subscription, "types", "Edit types")),
            Miss::FilteredOut => (html! { "Its filter turns this event down: " (filter) }, edit_filter),
            Miss::FilterFailed => (html! { "Its filter fails on this event, perhaps over a missing field: " (filter) }, edit_filter),
            Miss::CreatedLater => (html! { "It was created after this event was published." }, send),
            Miss::MatchesNow => (html! { "It matches now. It did not then, or the delivery was deleted." }, send),
            Miss::Scheduled => (html! { "It matches now. The event can be sent to it once its scheduled time has come." }, html! {}),
            Miss::Deleted => (html! { "It is deleted." }, html! { (Change::Restore.button(cx, subscription, "Restore")) }),
        };
        Some(finding(Tone::Plain, directory.link(cx, subscription), html! { p { (why) } }, fix))
    });
    let is_telling =
        journey.legs.is_empty() || journey.misses.iter().any(|(_, miss)| *miss != Miss::OtherTypes);
    html! {
        @if !journey.misses.is_empty() {
            details.card open[is_telling] {
                summary { strong { "Not sent to " (count(journey.misses.len() as u64, "subscription", "subscriptions")) } small { "Why not" } }
                @for row in rows { (row) }
            }
        }
    }
}

fn details(event: &Event) -> Markup {
    html! {
        dl.facts {
            dt { "Id" } dd { code { (event.id()) } }
            dt { "Published" } dd { (exactly(event.time())) }
            dt { "Source" } dd { (event.source()) }
            @if let Some(key) = event.idempotency_key() { dt { "Idempotency key" } dd { code { (key) } } }
            @if let Some(key) = event.ordering_key() { dt { "Ordering key" } dd { code { (key) } } }
        }
    }
}
