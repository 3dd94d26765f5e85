//! Why a subscription's events are not arriving, beside the buttons that help.

use maud::{Markup, html};

use super::actions::{Action, Change};
use super::parts::{Tone, badge, response};
use super::words::{self, count, exactly, span, when};
use crate::bus::SubscriptionInfo;
use crate::console::context::Context;
use crate::error::Result;
use crate::model::Permission::{DeadRead, DeadReplay, EventsRead, SubscriptionsWrite};
use crate::model::{Attempt, Paging, Status, SubscriptionId};
use crate::policy::CircuitState;

/// A delivery that has been due for this long is no longer just on its way.
const BEHIND_MS: u64 = 5000;
/// How far back the beginning of a run of failures is looked for.
const RECENT_ATTEMPTS: usize = 100;

/// A subscription's state in a word or two, from its counts alone.
pub(in crate::console) fn condition(it: &SubscriptionInfo) -> (Tone, &'static str) {
    match it.status {
        Status::Deleted => (Tone::Plain, "Deleted"),
        Status::Paused => (Tone::Warn, "Paused"),
        _ if it.health.circuit != CircuitState::Closed => (Tone::Bad, "Circuit open"),
        _ if it.health.dead > 0 => (Tone::Bad, "Dead letters"),
        _ if it.health.oldest_pending_ms >= BEHIND_MS => (Tone::Warn, "Behind"),
        _ if it.health.filter_errors > 0 => (Tone::Warn, "Filter errors"),
        _ => (Tone::Good, "Active"),
    }
}

pub(in crate::console) fn condition_badge(it: &SubscriptionInfo) -> Markup {
    let (tone, text) = condition(it);
    badge(tone, text)
}

/// One cause.
pub(in crate::console) fn finding(
    tone: Tone,
    title: Markup,
    detail: Markup,
    fixes: Markup,
) -> Markup {
    html! {
        div.finding.(tone.class()) {
            div { h3 { (title) } div.detail { (detail) } }
            div.actions { (fixes) }
        }
    }
}

/// A link to the editor, at one field.
pub(in crate::console) fn edit(
    cx: &Context,
    id: SubscriptionId,
    field: &str,
    label: &str,
) -> Markup {
    let url = cx.url(format_args!("subscriptions/{id}/edit#field-{field}"));
    html! { @if cx.may(SubscriptionsWrite) { a.button href=(url) { (label) } } }
}

/// A subscription, and the run of failures that its attempts end in.
pub(in crate::console) struct Diagnosis<'a> {
    it: &'a SubscriptionInfo,
    /// Newest first.
    streak: Vec<Attempt>,
    last_failure: Option<Attempt>,
}

impl<'a> Diagnosis<'a> {
    pub async fn of(cx: &Context, it: &'a SubscriptionInfo) -> Result<Self> {
        let (id, health) = (it.subscription_id, it.health);
        let (mut streak, mut last_failure) = (Vec::new(), None);
        if cx.may(EventsRead) && health.failed_attempts > 0 {
            let depth = if health.circuit == CircuitState::Closed { 1 } else { RECENT_ATTEMPTS };
            let recent = cx.workspace.attempts(id, Paging::first(depth)).await?.data;
            streak.extend(recent.into_iter().take_while(|attempt| attempt.error.is_some()));
            last_failure = cx.workspace.failed_attempts(id, Paging::first(1)).await?.data.pop();
        }
        Ok(Self { it, streak, last_failure })
    }

    fn last_answer(&self) -> Markup {
        html! {
            @if let Some(attempt) = &self.last_failure {
                @if let Some(failure) = attempt.error {
                    p { (words::failure(failure)) ", " (when(attempt.at)) ". " (words::remedy(failure)) }
                    (response(attempt))
                }
            }
        }
    }

    /// What keeps all of its deliveries from starting. `lead` goes before the title.
    pub fn hold(&self, cx: &Context, lead: &Markup) -> Option<Markup> {
        let (it, id) = (self.it, self.it.subscription_id);
        let waiting = count(it.health.pending, "delivery is waiting", "deliveries are waiting");
        let is_behind = it.health.oldest_pending_ms >= BEHIND_MS && self.streak.is_empty();
        let (tone, title, detail, fixes) = if let Some(at) = it.deleted_at {
            let detail = html! { p { "It takes and sends no events. " (waiting) " in case it is restored." } };
            let fix = html! { (Change::Restore.button(cx, id, "Restore").primary()) };
            (Tone::Plain, html! { "Deleted " (when(at)) }, detail, fix)
        } else if it.status == Status::Paused {
            let detail = html! { p { "Nothing is sent until it is resumed. " (waiting) "." } };
            (
                Tone::Warn,
                html! { "Paused" },
                detail,
                html! { (Change::Resume.button(cx, id, "Resume").primary()) },
            )
        } else if it.health.circuit != CircuitState::Closed {
            let detail = html! {
                p {
                    @if let Some(first) = self.streak.last() {
                        "Every attempt has failed since " (exactly(first.at))
                        @if self.streak.len() == RECENT_ATTEMPTS { " or earlier" } ". "
                    }
                    @if it.health.pending == 0 { "No delivery is waiting. New ones wait until a probe succeeds." }
                    @else { (waiting) " until a probe succeeds." }
                }
                (self.last_answer())
            };
            let fixes = html! { (edit(cx, id, "delivery.url", "Edit")) (Change::Resume.button(cx, id, "Retry now").primary()) };
            (Tone::Bad, html! { "Circuit open" }, detail, fixes)
        } else if let Some(limit) = it.rate_limit.filter(|_| is_behind) {
            let detail =
                html! { p { "At most " (limit.per_second) " a second go out. " (waiting) "." } };
            (
                Tone::Warn,
                html! { "Rate limited" },
                detail,
                edit(cx, id, "rate_limit.per_second", "Change the limit"),
            )
        } else if is_behind && !it.delivery.mode.is_pushed() {
            let detail = html! { p { (waiting) " to be taken and acknowledged. Start a consumer, or add one." } };
            (Tone::Warn, html! { "Waiting for a consumer" }, detail, html! {})
        } else {
            return None;
        };
        Some(finding(tone, html! { (lead) (title) }, detail, fixes))
    }

    fn delay(&self, cx: &Context, lead: &Markup) -> Option<Markup> {
        let (id, health) = (self.it.subscription_id, self.it.health);
        let waiting = count(health.pending, "delivery is waiting", "deliveries are waiting");
        let (title, detail, fix) = if health.pending > 0 && !self.streak.is_empty() {
            let detail = html! { p { (waiting) ", and will be retried." } (self.last_answer()) };
            ("Attempts are failing", detail, edit(cx, id, "delivery.url", "Edit"))
        } else if health.oldest_pending_ms >= BEHIND_MS {
            let detail = html! {
                p {
                    (waiting) ", the oldest for " (span(health.oldest_pending_ms)) ": for a retry, "
                    "or because the receiver is slower than the events come."
                }
            };
            ("Behind", detail, edit(cx, id, "max_in_flight", "Edit"))
        } else {
            return None;
        };
        Some(finding(Tone::Warn, html! { (lead) (title) }, detail, fix))
    }

    /// Everything that is wrong with it.
    pub fn findings(&self, cx: &Context, lead: &Markup) -> Vec<Markup> {
        let (id, health) = (self.it.subscription_id, self.it.health);
        let mut found = Vec::from_iter(self.hold(cx, lead).or_else(|| self.delay(cx, lead)));
        if self.it.status == Status::Deleted {
            return found;
        }
        if health.dead > 0 {
            let detail = html! {
                @if found.is_empty() && self.last_failure.is_some() { (self.last_answer()) }
                @else { p { "They were given up on, and stay until they are replayed." } }
            };
            let fixes = html! {
                @if cx.may(DeadRead) { a.button href=(cx.url(format_args!("dead?subscription={id}"))) { "See why" } }
                (Action::new(cx, "dead/replay", "Replay them").with("subscription", id).needs(DeadReplay).primary())
            };
            let title = html! { (lead) (count(health.dead, "dead letter", "dead letters")) };
            found.push(finding(Tone::Bad, title, detail, fixes));
        }
        if health.filter_errors > 0 {
            let title = html! { (lead) "The filter failed on " (count(health.filter_errors, "event", "events")) };
            let detail = html! { p { "Such events are not sent. A missing field is the usual cause: test for it with " code { "has(data.field)" } "." } };
            found.push(finding(
                Tone::Warn,
                title,
                detail,
                edit(cx, id, "filter", "Edit the filter"),
            ));
        }
        found
    }
}
