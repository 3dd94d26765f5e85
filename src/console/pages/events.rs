//! Searching the history, and publishing an event by hand.

use actix_web::HttpResponse;
use maud::{Markup, html};

use crate::bus::{NewEvent, Summary};
use crate::console::context::{Context, Fields, redirect};
use crate::console::ui::actions::Done;
use crate::console::ui::form::{Control, Form, token};
use crate::console::ui::layout::{Page, Section};
use crate::console::ui::parts::{Tone, badge, empty, event_link, pager};
use crate::console::ui::words::{self, when};
use crate::error::{Error, Result};
use crate::model::Permission::{EventsPublish, EventsRead};
use crate::model::{self, DeliveryId, DeliveryState, Event, EventId, Period, Timestamp};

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
            (form.field("q", "Id or type", Control::Code("order.* or evt_01J…"), ""))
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
    let summaries = cx.workspace.summaries(&page.data).await?;
    let is_narrowed = ["q", "since", "until"].iter().any(|name| cx.query.given(name).is_some());
    Ok(html! {
        @if !page.data.is_empty() {
            table {
                thead { tr { th { "Event" } th.wide { "Source" } th { "Deliveries" } th.figure.wide { "Published" } } }
                tbody {
                    @for (event, summary) in page.data.iter().zip(&summaries) {
                        tr {
                            td.lead { (event_link(cx, event.id(), html! { (event.event_type()) })) small.clipped { span.narrow { (when(event.time())) " · " } code { (event.id()) } } }
                            td.wide { bdi { (event.source()) } }
                            td { span.tags { (badges(summary)) } }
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

fn badges(summary: &Summary) -> Markup {
    use DeliveryState::{Dead, Delivered, Pending};
    html! {
        @for state in [Some(Dead), Some(Pending), None, Some(Delivered)] {
            @let (tone, words) = words::state(state);
            @let count = summary.states.iter().filter(|it| **it == state).count();
            @if count > 0 { (badge(tone, &format!("{count} {}", words.to_lowercase()))) }
        }
        @if summary.is_partial { small { "and more" } }
        @else if summary.states.is_empty() { (badge(Tone::Plain, "Not sent")) }
    }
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
            Done::Published.at(&cx.url(format_args!("events/{}", it.event_id)))
        }
        Ok(_) => Done::Published.at(&cx.url("events/new")),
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
