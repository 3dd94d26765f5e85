//! The list of subscriptions.

use actix_web::HttpResponse;
use maud::{Markup, html};

use crate::bus::SubscriptionInfo;
use crate::console::context::Context;
use crate::console::ui::findings::condition_badge;
use crate::console::ui::layout::{Page, Section};
use crate::console::ui::parts::{empty, pager, patterns, subscription_link, tabs};
use crate::console::ui::words::{destination, number};
use crate::error::Result;
use crate::model::Permission::SubscriptionsWrite;
use crate::model::{Paging, Status};

const STATUSES: [(&str, &str); 3] = [("", "All"), ("paused", "Paused"), ("deleted", "Deleted")];
const TYPES_SHOWN: usize = 3;

pub(in crate::console) async fn list(cx: &Context) -> Result<HttpResponse> {
    let status = cx.query.parsed("status")?;
    let page =
        cx.workspace.subscriptions(status, Paging { limit: 50, ..cx.query.paging()? }).await?;
    let content = html! {
        (tabs(cx, "status", cx.query.text("status"), &STATUSES))
        section.card {
            @match status {
                _ if !page.data.is_empty() => (table(cx, &page.data)),
                Some(Status::Paused) => (empty("Nothing is paused", "Pause a subscription on its own page, and its events queue up until you resume it.", html! {})),
                Some(Status::Deleted) => (empty("Nothing has been deleted", "A deleted subscription stays here for a while, so that it can be restored.", html! {})),
                _ => (empty("No subscriptions yet", "A subscription says which events to send, and where.", new_button(cx))),
            }
            (pager(cx, page.next_cursor.as_ref()))
        }
    };
    let page = Page::new(Section::Subscriptions, "Subscriptions")
        .about(html! { "Where this workspace's events go." });
    Ok(page.actions(new_button(cx)).live(true).render(cx, content))
}

pub(super) fn new_button(cx: &Context) -> Markup {
    html! { @if cx.may(SubscriptionsWrite) { a.button.primary href=(cx.url("subscriptions/new")) { "New subscription" } } }
}

pub(super) fn table(cx: &Context, subscriptions: &[SubscriptionInfo]) -> Markup {
    html! {
        table {
            thead { tr {
                th { "Subscription" } th.wide { "Event types" } th { "State" }
                th.figure.wide { "Delivered" } th.figure.wide { "Waiting" } th.figure.wide { "Dead" }
            } }
            tbody {
                @for it in subscriptions {
                    @let (shown, more) = it.types.split_at(it.types.len().min(TYPES_SHOWN));
                    tr {
                        td.lead { (subscription_link(cx, it)) small.clipped { (destination(it)) } }
                        td.wide { (patterns(shown)) @if !more.is_empty() { small { " +" (more.len()) } } }
                        td { (condition_badge(it)) }
                        @for value in [it.health.delivered, it.health.pending, it.health.dead] {
                            td.figure.wide.zero[value == 0] { (number(value)) }
                        }
                    }
                }
            }
        }
    }
}
