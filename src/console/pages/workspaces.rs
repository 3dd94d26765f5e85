//! The admin's list of workspaces.

use actix_web::HttpResponse;
use maud::html;

use crate::bus::NewWorkspace;
use crate::console::context::{Context, redirect};
use crate::console::ui::form::{Control, Form, token};
use crate::console::ui::layout::{Page, Section};
use crate::console::ui::parts::{Tone, badge, card, pager};
use crate::console::ui::words::{count, number};
use crate::error::{Error, Result};

pub(in crate::console) async fn list(cx: &Context) -> Result<HttpResponse> {
    cx.workspace.caller().require_admin()?;
    match cx.query.given("open") {
        Some(id) if cx.workspace.caller().workspace(id).require(&[]).is_ok() => {
            Ok(redirect(home(cx, id)))
        }
        Some(_) => page(cx, Some(&Error::invalid("open", "no workspace has this id"))).await,
        None => page(cx, None).await,
    }
}

pub(super) fn home(cx: &Context, id: &str) -> String {
    cx.top(format_args!("w/{id}/"))
}

pub(in crate::console) async fn create(cx: &Context) -> Result<HttpResponse> {
    let mut new = NewWorkspace::new(cx.form.text("id"));
    if let Some(label) = cx.form.given("organization") {
        new = new.organization(label);
    }
    if let Some(label) = cx.form.given("account") {
        new = new.account(label);
    }
    match cx.workspace.caller().create_workspace(new).await {
        Ok(info) => Ok(redirect(home(cx, &info.id))),
        Err(Error::AlreadyExists(message)) => page(cx, Some(&Error::invalid("id", message))).await,
        Err(error) => page(cx, Some(&error)).await,
    }
}

async fn page(cx: &Context, refusal: Option<&Error>) -> Result<HttpResponse> {
    let caller = cx.workspace.caller();
    let (listed, mut rows) = (caller.workspaces(cx.query.paging()?).await?, Vec::new());
    for info in &listed.data {
        // One that was erased meanwhile is left out.
        match caller.workspace(&info.id).stats().await {
            Err(Error::NotFound(_)) => {}
            stats => rows.push((info, stats?)),
        }
    }
    let is_search = |error: &&Error| error.field() == Some("open");
    let search = Form::new(&cx.query, refusal.filter(is_search));
    let form = Form::new(&cx.form, refusal.filter(|error| !is_search(error)));
    let content = html! {
        form.search role="search" action=(cx.path) {
            (search.field("open", "Go to a workspace", Control::Code("its id"), "")) button { "Open" }
        }
        section.card {
            table {
                thead { tr { th { "Workspace" } th { "State" } th.figure.wide { "Published" } th.figure.wide { "Waiting" } th.figure.wide { "Dead" } } }
                tbody {
                    @for (info, stats) in rows {
                        tr {
                            td.lead { a href=(home(cx, &info.id)) { (info.id) } small.clipped { bdi { (info.organization) } " / " bdi { (info.account) } } }
                            td {
                                @if stats.open_circuits > 0 { (badge(Tone::Bad, &count(stats.open_circuits, "open circuit", "open circuits"))) }
                                @else if stats.dead > 0 { (badge(Tone::Bad, "Dead letters")) }
                                @else { (badge(Tone::Good, "Active")) }
                            }
                            @for value in [stats.published, stats.pending, stats.dead] { td.figure.wide.zero[value == 0] { (number(value)) } }
                        }
                    }
                }
            }
            (pager(cx, listed.next_cursor.as_ref()))
        }
        (card("New workspace", html! {}, html! {
            form.padded.stack method="post" action=(cx.path) {
                (token(cx))
                (form.around(html! {
                    div.columns {
                        (form.field("id", "Id", Control::Code("acme"), "Letters, digits, - and _."))
                        (form.field("organization", "Organization", Control::Text("default"), "A label in each envelope."))
                        (form.field("account", "Account", Control::Text("default"), "A label in each envelope."))
                    }
                }))
                div.actions { button.primary { "Create workspace" } }
            }
        }))
    };
    let about =
        html! { "Each has its own events, subscriptions and keys: one for each customer, say." };
    Ok(Page::new(Section::Workspaces, "Workspaces").about(about).after(refusal).render(cx, content))
}
