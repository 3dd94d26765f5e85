//! Searching the history, and publishing an event by hand.

use std::collections::BTreeMap;

use actix_web::HttpResponse;
use maud::{Markup, html};

use crate::bus::NewEvent;
use crate::console::context::{Context, Fields, redirect};
use crate::console::ui::form::{Control, Form, token};
use crate::console::ui::layout::{Done, Page, Section};
use crate::console::ui::parts::{Tone, badge, empty, event_link, pager};
use crate::console::ui::words::when;
use crate::error::{Error, Result};
use crate::model::Permission::{EventsPublish, EventsRead};
use crate::model::{self, DeliveryId, Event, EventId, Paging, Period, Timestamp};

/// The attempts of each event that its row is summed up from.
const ATTEMPTS_A_ROW: usize = 50;

pub(in crate::console) async fn search(cx: &Context) -> Result<HttpResponse> {
    cx.workspace.require(&[EventsRead])?;
    let asked = cx.query.text("q");
    let by_delivery = || asked.parse::<DeliveryId>().map(|id| id.event);
    let found = match asked.parse::<EventId>().or_else(|_| by_delivery()) {
        Ok(id) => match cx.workspace.event(id).await {
            Ok(_) => return Ok(redirect(cx.url(format_args!("events/{id}")))),
            Err(Error::NotFound(_)) => Err(Error::invalid(
                "q",
                "this workspace has no such event. It was published elsewhere, or is older than the history",
            )),
            Err(error) => Err(error),
        },
        Err(_) => matching(cx).await,
    };
    let results = match &found {
        Ok(page) => results(cx, page).await?,
        Err(_) => html! {},
    };
    let form = Form::new(&cx.query, found.as_ref().err());
    let fields = html! {
        form.search role="search" action=(cx.path) {
            (form.field("q", "Id or type", Control::Code("evt_…, msg_… or order.*"), ""))
            (form.field("since", "From (UTC)", Control::Time, ""))
            (form.field("until", "Until (UTC)", Control::Time, ""))
            button { "Search" }
        }
    };
    let content = html! { (form.around(fields)) section.card { (results) } };
    let page = Page::new(Section::Events, "Events")
        .about(html! { "Everything that was published, newest first." });
    Ok(page.actions(publish_button(cx)).after(found.as_ref().err()).render(cx, content))
}

async fn matching(cx: &Context) -> Result<model::Page<Event>> {
    let time = |name| {
        // A browser sends no offset.
        let read = |text: &str| text.parse::<Timestamp>().or_else(|_| format!("{text}Z").parse());
        cx.query.given(name).map(read).transpose().map_err(|error| Error::invalid(name, error))
    };
    let period = Period { since: time("since")?, until: time("until")? };
    cx.workspace.events(cx.query.parsed("q")?, period, cx.query.paging()?).await
}

fn publish_button(cx: &Context) -> Markup {
    html! { @if cx.may(EventsPublish) { a.button href=(cx.url("events/new")) { "Publish an event" } } }
}

async fn results(cx: &Context, page: &model::Page<Event>) -> Result<Markup> {
    let mut rows = Vec::new();
    for event in &page.data {
        rows.push((event, summary(cx, event.id()).await?));
    }
    let is_narrowed = ["q", "since", "until"].iter().any(|name| cx.query.given(name).is_some());
    Ok(html! {
        @if !rows.is_empty() {
            table {
                thead { tr { th { "Event" } th.wide { "Source" } th { "Last attempts" } th.figure.wide { "Published" } } }
                tbody {
                    @for (event, summary) in rows {
                        tr {
                            td.lead { (event_link(cx, event.id(), html! { (event.event_type()) })) small.clipped { code { (event.id()) } } }
                            td.wide { bdi { (event.source()) } }
                            td { span.tags { (summary) } }
                            td.figure.wide { (when(event.time())) }
                        }
                    }
                }
            }
        } @else if page.next_cursor.is_some() {
            (empty("No match in this stretch", "Each page searches part of the history. Go on to the next, or give a time.", html! {}))
        } @else if is_narrowed {
            (empty("No event matches", "A type must match exactly, capitals too; order.* finds all under order. An event that is not here was never published, or is older than the history.", html! { a.button href=(cx.path) { "Clear the search" } }))
        } @else {
            (empty("No events yet", "Each event appears here as it is published, whether or not a subscription takes it.", publish_button(cx)))
        }
        (pager(cx, page.next_cursor.as_ref()))
    })
}

/// How the last attempt at each subscription ended.
async fn summary(cx: &Context, id: EventId) -> Result<Markup> {
    let attempts = match cx.workspace.event_attempts(id, Paging::first(ATTEMPTS_A_ROW)).await {
        // Retention took it since the list was read.
        Err(Error::NotFound(_)) => return Ok(html! {}),
        found => found?,
    };
    let oldest_first = attempts.data.iter().rev();
    let last: BTreeMap<_, _> = oldest_first.map(|it| (it.subscription_id, it.error)).collect();
    let failed = last.values().flatten().count();
    let more = if attempts.next_cursor.is_some() { "+" } else { "" };
    Ok(html! {
        @if last.is_empty() { (badge(Tone::Plain, "None")) }
        @if failed > 0 { (badge(Tone::Bad, &format!("{failed}{more} failed"))) }
        @if last.len() > failed { (badge(Tone::Good, &format!("{}{more} delivered", last.len() - failed))) }
    })
}

pub(in crate::console) fn blank(cx: &Context) -> Result<HttpResponse> {
    cx.workspace.require(&[EventsPublish])?;
    Ok(composer(cx, &Fields::default().with("data", "{}"), None))
}

pub(in crate::console) async fn publish(cx: &Context) -> Result<HttpResponse> {
    cx.workspace.require(&[EventsPublish])?;
    let event = NewEvent::raw(cx.form.text("type"), cx.form.text("data").replace("\r\n", "\n"));
    Ok(match cx.workspace.publish_event(event).await {
        Ok(it) if cx.may(EventsRead) => {
            Done::PUBLISHED.at(&cx.url(format_args!("events/{}", it.event_id)))
        }
        Ok(_) => Done::PUBLISHED.at(&cx.url("events/new")),
        Err(error) => composer(cx, &cx.form, Some(&error)),
    })
}

fn composer(cx: &Context, fields: &Fields, refusal: Option<&Error>) -> HttpResponse {
    let form = Form::new(fields, refusal);
    let content = html! {
        form.editor.card.padded.stack method="post" action=(cx.path) {
            (token(cx))
            (form.around(html! {
                (form.field("type", "Type", Control::Code("order.paid"), ""))
                (form.field("data", "Data", Control::Lines(""), "Any JSON value."))
            }))
            div.actions { button.primary { "Publish" } }
        }
    };
    let about = html! { "It is a real event, and goes to every subscription that matches it." };
    Page::new(Section::Events, "Publish an event").about(about).after(refusal).render(cx, content)
}
