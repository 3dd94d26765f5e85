//! The frame around every page.

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use maud::{DOCTYPE, Markup, html};

use super::actions::Done;
use super::form::token;
use super::parts::{Tone, empty, notice};
use super::words::sentence;
use crate::api::status_of;
use crate::bus::Role;
use crate::console::assets;
use crate::console::context::{Context, Request};
use crate::error::Error;
use crate::model::Permission::{DeadRead, EventsRead, SubscriptionsRead};

/// An entry of the navigation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::console) enum Section {
    Overview,
    Subscriptions,
    Events,
    Dead,
    Keys,
    Workspaces,
}

impl Section {
    /// Those that this visitor can open.
    pub fn offered(cx: &Context) -> impl Iterator<Item = Self> {
        let all = [
            (Self::Overview, cx.may(SubscriptionsRead)),
            (Self::Subscriptions, cx.may(SubscriptionsRead)),
            (Self::Events, cx.may(EventsRead)),
            (Self::Dead, cx.may(DeadRead)),
            (Self::Keys, cx.is_admin()),
            (Self::Workspaces, cx.is_admin()),
        ];
        all.into_iter().filter_map(|(section, is_offered)| is_offered.then_some(section))
    }

    pub fn url(self, cx: &Context) -> String {
        match self {
            Self::Overview => cx.url(""),
            Self::Subscriptions => cx.url("subscriptions"),
            Self::Events => cx.url("events"),
            Self::Dead => cx.url("dead"),
            Self::Keys => cx.url("keys"),
            Self::Workspaces => cx.url("workspaces"),
        }
    }

    /// Its name, and the outline of its icon.
    fn look(self) -> (&'static str, &'static str) {
        match self {
            Self::Overview => ("Overview", "M2 11h3.5L8 4l4 12 2.5-5H18"),
            Self::Subscriptions => (
                "Subscriptions",
                "M2.5 10h5M7.5 10l4-5.5h6M7.5 10l4 5.5h6M15 2l2.5 2.5L15 7M15 13l2.5 2.5L15 18",
            ),
            Self::Events => ("Events", "M11 2 4 11.5h5.5L9 18l7-9.5h-5.5z"),
            Self::Dead => ("Dead letters", "M2.5 4.5h15v11h-15zM2.5 5.5 10 11l7.5-5.5"),
            Self::Keys => ("Access", "M9 11a3.7 3.7 0 1 0 .01.01zM9 11l8-8M14 6l2.5 2.5"),
            Self::Workspaces => (
                "Workspaces",
                "M3 3h5.5v5.5H3zM11.5 3H17v5.5h-5.5zM3 11.5h5.5V17H3zM11.5 11.5H17V17h-5.5z",
            ),
        }
    }
}

/// A page inside the navigation.
pub(in crate::console) struct Page<'a> {
    section: Option<Section>,
    title: &'a str,
    about: Markup,
    actions: Markup,
    is_live: bool,
    status: StatusCode,
}

impl<'a> Page<'a> {
    pub fn new(section: impl Into<Option<Section>>, title: &'a str) -> Self {
        let (section, status) = (section.into(), StatusCode::OK);
        Self { section, title, about: html! {}, actions: html! {}, is_live: false, status }
    }

    /// The line under the title.
    pub fn about(self, about: Markup) -> Self {
        Self { about, ..self }
    }

    pub fn actions(self, actions: Markup) -> Self {
        Self { actions, ..self }
    }

    /// The script keeps it up to date.
    pub fn live(self, is_live: bool) -> Self {
        Self { is_live, ..self }
    }

    /// It answers a form, which may have been refused.
    pub fn after(self, refusal: Option<&Error>) -> Self {
        Self { status: refusal.map_or(StatusCode::OK, status_of), ..self }
    }

    pub fn render(self, cx: &Context, content: Markup) -> HttpResponse {
        let done = cx.query.text("done").parse::<Done>().ok();
        let parent = self.section.filter(|section| section.look().0 != self.title);
        let body = html! {
            a.skip href="#main" { "Skip to content" }
            (sidebar(cx, self.section))
            main #main tabindex="-1" data-address=[(!cx.form.text("csrf").is_empty()).then(|| cx.here())] {
                header.title {
                    div {
                        @if let Some(parent) = parent { a.parent href=(parent.url(cx)) { (parent.look().0) } }
                        h1 { bdi { (self.title) } }
                        p.about { (self.about) }
                    }
                    div.actions {
                        @if self.is_live {
                            button.live type="button" aria-pressed="true" data-keep title="Pause or resume updates" { "Live" }
                        }
                        (self.actions)
                    }
                }
                div.notices role="status" data-keep {
                    @if let Some(done) = done { (notice(Tone::Good, html! { (done.words()) })) }
                }
                (content)
            }
            dialog #confirm aria-labelledby="question" {
                form method="dialog" {
                    p #question {}
                    div.actions { button value="no" { "Cancel" } button.primary value="yes" {} }
                }
            }
        };
        document(cx, self.status, self.title, "inside", body)
    }
}

fn brand(request: &Request) -> Markup {
    let icon = assets::url(&request.site.root, "icon.svg");
    html! { a.brand href=(request.site.root) { img src=(icon) alt=""; (request.site.bus.brand()) } }
}

fn sidebar(cx: &Context, current: Option<Section>) -> Markup {
    let who = match cx.identity.kind {
        Role::Admin => "Admin",
        Role::Api => &cx.identity.application,
        Role::Portal => "Portal",
    };
    let place = html! { small { "Workspace" } strong { (cx.workspace.id()) } };
    html! {
        aside {
            (brand(cx))
            @if cx.is_admin() {
                a.workspace href=(Section::Workspaces.url(cx)) title="Switch workspace" { (place) }
            } @else {
                div.workspace { (place) }
            }
            nav aria-label="Main" {
                @for section in Section::offered(cx) {
                    @let (name, icon) = section.look();
                    a href=(section.url(cx)) aria-current=[(current == Some(section)).then_some("page")] {
                        svg viewBox="0 0 20 20" aria-hidden="true" { path d=(icon) {} }
                        (name)
                    }
                }
            }
            form.who method="post" action=(cx.top("sign-out")) {
                (token(cx)) bdi { (who) } button.quiet { "Sign out" }
            }
        }
    }
}

/// A page for somebody who may not be signed in.
pub(in crate::console) fn outside(
    request: &Request,
    refusal: Option<&Error>,
    title: &str,
    content: Markup,
) -> HttpResponse {
    let body = html! { main { (brand(request)) section.card.padded { h1 { (title) } (content) } } };
    document(request, refusal.map_or(StatusCode::OK, status_of), title, "outside", body)
}

fn document(
    request: &Request,
    status: StatusCode,
    title: &str,
    class: &str,
    body: Markup,
) -> HttpResponse {
    let asset = |name| assets::url(&request.site.root, name);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · " (request.site.bus.brand()) }
                link rel="icon" href=(asset("icon.svg"));
                link rel="stylesheet" href=(asset("console.css"));
                script type="module" src=(asset("console.js")) {}
            }
            body class=(class) { (body) }
        }
    };
    // A parser turns a bare carriage return into a line feed, which would alter a payload.
    let text = page.into_string().replace('\r', "&#13;");
    HttpResponse::build(status).content_type("text/html; charset=utf-8").body(text)
}

fn headline(error: &Error) -> &'static str {
    match error {
        Error::NotFound(_) => "Not found",
        Error::Forbidden(_) | Error::Unauthorized => "Not allowed",
        _ if error.is_temporary() => "Try again shortly",
        _ => "That did not work",
    }
}

pub(in crate::console) fn problem(cx: &Context, error: &Error) -> HttpResponse {
    let back = cx.way_back().map_or_else(|| cx.url(""), String::from);
    let advice = match error {
        Error::NotFound(_) => "The address may be wrong, or what it names is no longer kept.",
        Error::Forbidden(_) => "Whoever gave you access can give you more.",
        _ => "Go back, and try again.",
    };
    let way = html! { a.button href=(back) { "Go back" } };
    let content = html! { section.card { (empty(&sentence(error), advice, way)) } };
    Page::new(None, headline(error)).after(Some(error)).render(cx, content)
}

pub(in crate::console) fn problem_outside(request: &Request, error: &Error) -> HttpResponse {
    let content = html! {
        p { (sentence(error)) }
        a.button href=(request.site.root) { "Go to the first page" }
    };
    outside(request, Some(error), headline(error), content)
}
