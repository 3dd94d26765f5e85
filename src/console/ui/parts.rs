//! Small pieces that several pages share.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::words;
use crate::bus::SubscriptionInfo;
use crate::console::context::Context;
use crate::error::{Error, Result};
use crate::model::Permission::{EventsRead, SubscriptionsRead};
use crate::model::{Attempt, Cursor, EventId, Pattern, SubscriptionId};

/// From the most urgent down.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::console) enum Tone {
    Bad,
    Warn,
    Plain,
    Good,
}

impl Tone {
    pub fn class(self) -> &'static str {
        match self {
            Self::Bad => "bad",
            Self::Warn => "warn",
            Self::Plain => "plain",
            Self::Good => "good",
        }
    }
}

pub(in crate::console) fn badge(tone: Tone, text: &str) -> Markup {
    html! { span.badge.(tone.class()) { (text) } }
}

pub(in crate::console) fn notice(tone: Tone, content: Markup) -> Markup {
    html! { div.notice.(tone.class()) { (content) } }
}

/// What stands in for a list with nothing in it.
pub(in crate::console) fn empty(title: &str, advice: &str, action: Markup) -> Markup {
    html! { div.empty { h3 { (title) } p { (advice) } div.actions { (action) } } }
}

pub(in crate::console) fn card(title: &str, aside: Markup, content: Markup) -> Markup {
    html! { section.card { header { h2 { (title) } div.actions { (aside) } } (content) } }
}

/// Text to take away, with a button that copies it.
pub(in crate::console) fn copyable(text: &str) -> Markup {
    html! { div.copyable { pre tabindex="0" { code { (text) } } button type="button" data-copy data-keep { "Copy" } } }
}

pub(in crate::console) fn patterns(types: &[Pattern]) -> Markup {
    html! { span.tags { @for pattern in types { code.tag { (pattern) } } } }
}

/// Links that set one parameter of this page. The first is the default.
pub(in crate::console) fn tabs(
    cx: &Context,
    name: &str,
    current: &str,
    choices: &[(&str, &str)],
) -> Markup {
    html! {
        nav.tabs aria-label=(name) {
            @for (value, label) in choices {
                @let query = cx.lasting_query().without(&[name, "cursor"]).with(name, value);
                a href=(query.onto(&cx.path)) aria-current=[(*value == current).then_some("true")] { (label) }
            }
        }
    }
}

pub(in crate::console) fn pager(cx: &Context, next: Option<&Cursor>) -> Markup {
    let first = cx.lasting_query().without(&["cursor"]);
    let is_later = cx.query.given("cursor").is_some();
    html! {
        @if is_later || next.is_some() {
            footer.actions {
                @if is_later { a.button href=(first.onto(&cx.path)) { "First page" } }
                @if let Some(next) = next {
                    a.button rel="next" href=(first.with("cursor", next).onto(&cx.path)) { "Next page" }
                }
            }
        }
    }
}

/// A link to an event, or only its label for a visitor who may not read events.
pub(in crate::console) fn event_link(cx: &Context, id: EventId, label: Markup) -> Markup {
    html! {
        @if cx.may(EventsRead) { a href=(cx.url(format_args!("events/{id}"))) { (label) } } @else { (label) }
    }
}

pub(in crate::console) fn subscription_link(cx: &Context, it: &SubscriptionInfo) -> Markup {
    let url = cx.url(format_args!("subscriptions/{}", it.subscription_id));
    html! { a href=(url) { bdi { (words::name(it)) } } }
}

/// How an attempt ended, with what the receiver said.
pub(in crate::console) fn outcome(attempt: &Attempt) -> Markup {
    html! {
        @match (attempt.error, attempt.status) {
            (Some(failure), _) => span { (words::failure(failure)) },
            (None, Some(status)) => span { "Delivered: the receiver answered " (status) },
            (None, None) => span { "Delivered" },
        }
        (response(attempt))
    }
}

pub(in crate::console) fn response(attempt: &Attempt) -> Markup {
    let text = attempt.response.as_deref().filter(|text| !text.is_empty());
    html! { @if let Some(text) = text { pre.response tabindex="0" { code { (text) } } } }
}

/// The subscriptions that a page mentions, as far as its visitor may see them.
pub(in crate::console) struct Directory(BTreeMap<SubscriptionId, SubscriptionInfo>);

impl Directory {
    pub async fn of(cx: &Context, ids: impl Iterator<Item = SubscriptionId>) -> Result<Self> {
        let mut known = BTreeMap::new();
        for id in
            ids.filter(|_| cx.may(SubscriptionsRead)).collect::<std::collections::BTreeSet<_>>()
        {
            match cx.workspace.subscription(id).await {
                Err(Error::NotFound(_)) => {}
                found => drop(known.insert(id, found?)),
            }
        }
        Ok(Self(known))
    }

    pub fn get(&self, id: SubscriptionId) -> Option<&SubscriptionInfo> {
        self.0.get(&id)
    }

    pub fn link(&self, cx: &Context, id: SubscriptionId) -> Markup {
        self.get(id).map_or_else(|| html! { code { (id) } }, |it| subscription_link(cx, it))
    }
}
