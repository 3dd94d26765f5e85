//! The admin's page for one workspace: its keys, links into its portal, and its erasure.

use actix_web::HttpResponse;
use maud::{Markup, html};

use crate::bus::{KeyInfo, PortalOptions};
use crate::console::context::{Context, Fields};
use crate::console::ui::actions::{Action, Done};
use crate::console::ui::form::{Control, Form, token};
use crate::console::ui::layout::{Page, Section};
use crate::console::ui::parts::{Tone, card, copyable, empty, notice, pager};
use crate::console::ui::words::{exactly, when};
use crate::error::{Error, Result};
use crate::model::{KeyId, Permission};

const LIVES: [(&str, &str); 3] = [("3600", "1 hour"), ("86400", "1 day"), ("604800", "7 days")];

/// The page's forms.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Task {
    Key,
    Link,
    Erase,
}

pub(in crate::console) async fn show(cx: &Context) -> Result<HttpResponse> {
    page(cx, html! {}, None).await
}

fn permissions(cx: &Context) -> Result<Vec<Permission>> {
    let parse = |name: &str| name.parse().map_err(|error| Error::invalid("permissions", error));
    cx.form.all("permissions").map(parse).collect()
}

/// Shows what a form made, this once, or why it was refused.
async fn answer(cx: &mut Context, task: Task, made: Result<Markup>) -> Result<HttpResponse> {
    cx.show_as("keys");
    match made {
        Ok(made) => page(cx, notice(Tone::Good, html! { div.stack #made { (made) } }), None).await,
        Err(error) => page(cx, html! {}, Some((task, &error))).await,
    }
}

pub(in crate::console) async fn create(cx: &mut Context) -> Result<HttpResponse> {
    let made = cx.workspace.create_key(cx.form.text("application"), &permissions(cx)?).await;
    let shown = made.map(|it| html! { strong { "Copy the new key now: it is not shown again." } (copyable(it.key.expose())) });
    answer(cx, Task::Key, shown).await
}

pub(in crate::console) async fn create_link(cx: &mut Context) -> Result<HttpResponse> {
    cx.workspace.require_admin()?;
    let expires_in_seconds = cx.form.parsed("expires_in_seconds")?;
    let options = PortalOptions { permissions: Some(permissions(cx)?), expires_in_seconds };
    let prefix = cx.site.root.strip_suffix("/console").unwrap_or_default();
    let shown = cx.workspace.create_portal_link(options).await.map(|link| html! {
        strong { "This link works once. It and its session end at " (exactly(link.expires_at)) "." }
        (copyable(&link.url(&format!("{}{prefix}", cx.origin))))
    });
    answer(cx, Task::Link, shown).await
}

pub(in crate::console) async fn revoke(cx: &Context, id: KeyId) -> Result<HttpResponse> {
    cx.workspace.revoke_key(id).await.map(|()| Done::Revoked.back(cx))
}

pub(in crate::console) async fn erase(cx: &mut Context) -> Result<HttpResponse> {
    if cx.form.text("workspace") != cx.workspace.id() {
        return answer(
            cx,
            Task::Erase,
            Err(Error::invalid("workspace", "must be this workspace's id")),
        )
        .await;
    }
    cx.workspace.erase().await?;
    Ok(Done::Erased.at(&cx.top(format_args!("w/{}/workspaces", cx.identity.workspace))))
}

async fn page(cx: &Context, made: Markup, refused: Option<(Task, &Error)>) -> Result<HttpResponse> {
    let keys = cx.workspace.keys(cx.query.paging()?).await?;
    let granted = |permissions: &[Permission]| {
        permissions.iter().fold(Fields::default(), |all, it| all.with("permissions", it))
    };
    let (for_key, for_link) =
        (granted(&[Permission::EventsPublish]), granted(&PortalOptions::USUAL));
    let fold = |task,
                title: &str,
                about: &str,
                path: &str,
                blank: &Fields,
                fields: &dyn Fn(&Form<'_>) -> Markup| {
        let refusal = refused.filter(|(at, _)| *at == task).map(|(_, error)| error);
        let form = Form::new(if refusal.is_some() { &cx.form } else { blank }, refusal);
        html! {
            details.card open[refusal.is_some() || (task == Task::Key && keys.data.is_empty())] {
                summary { strong { (title) } small { (about) } }
                form.padded.stack method="post" action=(cx.url(path)) { (token(cx)) (form.around(fields(&form))) }
            }
        }
    };
    let content = html! {
        (made)
        (card("API keys", html! {}, html! {
            @if keys.data.is_empty() {
                (empty("No keys yet", "Give each program a key of its own, with only the permissions that it needs.", html! {}))
            } @else { (table(cx, &keys.data)) }
            (pager(cx, keys.next_cursor.as_ref()))
        }))
        (fold(Task::Key, "New key", "For a program", "keys", &for_key, &|form| html! {
            (form.field("application", "Application", Control::Text("checkout"), "It becomes the source of the events that the key publishes."))
            (choices(form))
            div.actions { button.primary { "Create key" } }
        }))
        (fold(Task::Link, "New portal link", "For a customer, into this workspace only", "portal-links", &for_link, &|form| html! {
            (form.field("expires_in_seconds", "Lasts for", Control::Select(&LIVES), ""))
            (choices(form))
            div.actions { button.primary { "Create link" } }
        }))
        (fold(Task::Erase, "Erase this workspace", "With its events, subscriptions and keys", "erase", &Fields::default(), &|form| html! {
            (form.field("workspace", "Type its id to confirm", Control::Code(cx.workspace.id()), "This cannot be undone."))
            div.actions { button.danger { "Erase for good" } }
        }))
    };
    let page = Page::new(Section::Keys, "Access").about(html! { "Who can use this workspace." });
    Ok(page.after(refused.map(|(_, error)| error)).render(cx, content))
}

fn choices(form: &Form<'_>) -> Markup {
    let meaning = |permission| match permission {
        Permission::EventsPublish => "Publish events",
        Permission::EventsRead => "Read events and attempts",
        Permission::EventsConsume => "Pull and stream events",
        Permission::SubscriptionsRead => "See subscriptions and counts",
        Permission::SubscriptionsWrite => "Create and change subscriptions",
        Permission::DeadRead => "See dead letters",
        Permission::DeadReplay => "Replay and delete dead letters",
    };
    form.group("permissions", "Permissions", html! {
        @for permission in Permission::ALL {
            (form.checkbox("permissions", &permission.to_string(), html! { (meaning(permission)) " " code.id { (permission) } }))
        }
    })
}

fn table(cx: &Context, keys: &[KeyInfo]) -> Markup {
    html! {
        table {
            thead { tr { th { "Application" } th.wide { "Permissions" } th.figure.wide { "Created" } th { span.unseen { "Actions" } } } }
            tbody {
                @for key in keys {
                    @let question = format!("Revoke the key of {}? Its next request is refused.", key.application);
                    tr {
                        td.lead { bdi { (key.application) } small.clipped { code { (key.key_id) } } }
                        td.wide { span.tags { @for permission in &key.permissions { code.tag { (permission) } } } }
                        td.figure.wide { (when(key.created_at)) }
                        td { div.actions { (Action::new(cx, format_args!("keys/{}/revoke", key.key_id), "Revoke").danger().confirm(question)) } }
                    }
                }
            }
        }
    }
}
