//! The first page: what needs attention, and the last hour in charts.

use actix_web::HttpResponse;
use maud::{Markup, html};

use super::subscriptions::{new_button, table};
use super::workspaces::home;
use crate::bus::{Sample, SubscriptionInfo};
use crate::console::context::{Context, redirect};
use crate::console::ui::chart::charts;
use crate::console::ui::findings::{Diagnosis, condition};
use crate::console::ui::layout::{Page, Section};
use crate::console::ui::parts::{Tone, card, empty, notice, subscription_link, tabs};
use crate::console::ui::words::{count, number};
use crate::error::Result;
use crate::model::Permission::{EventsPublish, EventsRead, SubscriptionsRead};
use crate::model::{Paging, Stats, Timestamp};

const EXAMINED: usize = 1000;
const DIAGNOSED: usize = 4;
const LISTED: usize = 10;
const RANGES: [(&str, &str); 3] = [("5", "5 min"), ("15", "15 min"), ("60", "1 hour")];

pub(in crate::console) async fn show(cx: &Context) -> Result<HttpResponse> {
    if !cx.may(SubscriptionsRead) {
        let first = Section::offered(cx).next().map(|section| section.url(cx));
        if let Some(url) = first.or_else(|| cx.may(EventsPublish).then(|| cx.url("events/new"))) {
            return Ok(redirect(url));
        }
    }
    let stats = cx.workspace.stats().await?;
    let samples = cx.workspace.trend(&cx.site.trends).await?;
    let mut page = cx.workspace.subscriptions(None, Paging::first(EXAMINED)).await?;
    page.data.sort_by_key(|it| (condition(it).0, it.health.circuit == Default::default()));
    let minutes = minutes(cx, &samples);
    let attention = attention(cx, &page.data).await?;
    let content = html! {
        (elsewhere(cx).await?)
        (totals(&stats))
        div.stack {
            @if page.data.is_empty() {
                section.card {
                    (empty("Start with a subscription", "A subscription says which events to send, and where. Add one, and then send it a test.", new_button(cx)))
                }
            }
            (attention)
        }
        div.heading { h2 { "Traffic" } (tabs(cx, "minutes", &minutes.to_string(), &RANGES)) }
        (charts(&samples, minutes))
        @if !page.data.is_empty() {
            (card("Subscriptions", html! { a href=(cx.url("subscriptions")) { "See all" } }, html! {
                (table(cx, &page.data[..page.data.len().min(LISTED)]))
                @if page.next_cursor.is_some() {
                    footer { "Only the oldest " (number(EXAMINED as u64)) " subscriptions were checked for trouble." }
                }
            }))
        }
    };
    let find = html! {
        @if cx.may(EventsRead) {
            form.find role="search" action=(cx.url("events")) data-keep {
                input name="q" type="search" aria-label="Find an event by id or type" placeholder="Find an event by id or type";
            }
        }
    };
    Ok(Page::new(Section::Overview, "Overview").actions(find).live(true).render(cx, content))
}

/// The range that was asked for, or else the shortest that holds all the activity there has been.
fn minutes(cx: &Context, samples: &[Sample]) -> u64 {
    let counts = |it: &Sample| (it.delivered, it.failed_attempts);
    let first = samples.iter().find(|it| Some(counts(it)) != samples.first().map(counts));
    let age = first.map_or(0, |it| Timestamp::now().unix_ms().saturating_sub(it.at.unix_ms()));
    let ranges = RANGES.iter().filter_map(|(minutes, _)| minutes.parse::<u64>().ok());
    let asked = ranges.clone().find(|it| it.to_string() == cx.query.text("minutes"));
    asked.or_else(|| ranges.clone().find(|it| it * 60_000 >= age)).unwrap_or(60)
}

/// The admin lands in `default`, which may be quiet while other workspaces are not.
async fn elsewhere(cx: &Context) -> Result<Markup> {
    if !cx.is_admin() || cx.workspace.id() != cx.identity.workspace {
        return Ok(html! {});
    }
    let trouble = cx.workspace.caller().trouble_elsewhere(&cx.site.last_survey).await?;
    let list = html! {
        strong { "Other workspaces need attention: " }
        @for (index, it) in trouble.named.iter().enumerate() {
            @if index > 0 { ", " }
            a href=(home(cx, &it.id)) { (it.id) } " ("
            @if it.open_circuits > 0 { (count(it.open_circuits, "open circuit", "open circuits")) }
            @else { (count(it.dead, "dead letter", "dead letters")) }
            ")"
        }
        @if trouble.unnamed > 0 {
            " and " a href=(Section::Workspaces.url(cx)) { (number(trouble.unnamed as u64)) " more" }
        }
        "."
    };
    Ok(html! { div.notices { @if !trouble.named.is_empty() { (notice(Tone::Bad, list)) } } })
}

fn totals(stats: &Stats) -> Markup {
    let totals = [
        ("Published", stats.published, false),
        ("Delivered", stats.delivered, false),
        ("Waiting", stats.pending, false),
        ("Dead letters", stats.dead, stats.dead > 0),
    ];
    html! {
        dl.card.totals {
            @for (label, value, is_bad) in totals { div.bad[is_bad] { dt { (label) } dd { (number(value)) } } }
        }
    }
}

async fn attention(cx: &Context, worst_first: &[SubscriptionInfo]) -> Result<Markup> {
    let troubled = worst_first.iter().take_while(|it| condition(it).0 != Tone::Good);
    let (total, mut findings) = (troubled.clone().count(), Vec::new());
    for it in troubled.take(DIAGNOSED) {
        let lead = html! { (subscription_link(cx, it)) span.dot { " · " } };
        findings.extend(Diagnosis::of(cx, it).await?.findings(cx, &lead).into_iter().take(1));
    }
    Ok(html! {
        @if total > 0 {
            (card("Needs attention", html! { small { (count(total as u64, "subscription", "subscriptions")) } }, html! {
                @for finding in findings { (finding) }
            }))
        }
    })
}
