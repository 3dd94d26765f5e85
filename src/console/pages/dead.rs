//! Dead letters: grouped by cause, listed, and replayed.

use actix_web::HttpResponse;
use maud::{Markup, html};

use crate::bus::{Cause, Causes};
use crate::console::context::{Context, redirect};
use crate::console::ui::actions::{Action, Done, Remedy};
use crate::console::ui::findings::{edit, finding};
use crate::console::ui::layout::{Page, Section};
use crate::console::ui::parts::{
    Directory, Tone, card, empty, event_link, notice, pager, response,
};
use crate::console::ui::words::{self, count, number, when};
use crate::error::{Error, Result};
use crate::model::Permission::{DeadRead, DeadReplay, EventsRead, SubscriptionsRead};
use crate::model::{DeadLetter, Paging, Period, SubscriptionId};

const GROUPS_SHOWN: usize = 12;
/// How far back among an event's attempts a group's answer is looked for.
const ATTEMPTS_SEARCHED: usize = 100;

/// Replays one group, one subscription's letters, or all.
pub(in crate::console) async fn replay(cx: &Context) -> Result<HttpResponse> {
    let of = cx.form.parsed("subscription")?;
    let replayed = match of.zip(cx.form.parsed("cause")?) {
        Some((id, cause)) => cx.workspace.replay_cause(id, cause).await?,
        None => {
            let dead = counts(cx, of).await?.map_or(0, |(dead, _)| dead);
            cx.workspace.replay_dead(of, Period::default()).await.map(|_| dead)?
        }
    };
    if !cx.may(DeadRead) {
        return Ok(Done::Queued.back(cx));
    }
    let scope = of.filter(|_| cx.form.given("cause").is_none());
    Ok(match scope {
        Some(id) => redirect(cx.url(format_args!("dead?subscription={id}&replayed={replayed}"))),
        None => cx.back_with("replayed", replayed),
    })
}

/// How many deliveries are dead and how many wait, for a visitor who may know.
async fn counts(cx: &Context, of: Option<SubscriptionId>) -> Result<Option<(u64, u64)>> {
    Ok(match of {
        _ if !cx.may(SubscriptionsRead) => None,
        Some(id) => cx
            .workspace
            .subscription(id)
            .await
            .map(|it| Some((it.health.dead, it.health.pending)))?,
        None => cx.workspace.stats().await.map(|it| Some((it.dead, it.pending)))?,
    })
}

pub(in crate::console) async fn show(cx: &Context) -> Result<HttpResponse> {
    let of = cx.query.parsed("subscription")?;
    let letters = cx.workspace.dead_letters(of, cx.query.paging()?).await?;
    let causes = cx.workspace.causes_of_death(of).await?;
    let newest = causes.groups.iter().take(GROUPS_SHOWN).map(|group| &group.newest);
    let mentioned = newest.chain(&letters.data).map(|letter| letter.subscription_id).chain(of);
    let directory = Directory::of(cx, mentioned).await?;
    let counts = counts(cx, of).await?;
    let content = html! {
        div.stack role="status" { (progress(cx, counts).await?) }
        @if causes.groups.is_empty() {
            section.card {
                (empty("No dead letters", "A delivery lands here when its retries are used up, and stays until you replay or delete it, or its retention ends.", html! {}))
            }
        } @else {
            (groups(cx, &directory, &causes).await?)
            (card("Newest first", html! {}, html! { (table(cx, &directory, &letters.data)) (pager(cx, letters.next_cursor.as_ref())) }))
        }
    };
    let how_many = counts
        .map_or("every dead letter".into(), |(dead, _)| count(dead, "dead letter", "dead letters"));
    let all = Action::new(cx, "dead/replay", "Replay all").needs(DeadReplay).primary();
    let all = all
        .with("subscription", cx.query.text("subscription"))
        .confirm(format!("Replay {how_many}? Each gets a fresh schedule of retries."));
    let about = html! {
        @match of {
            Some(id) => span { "Of " (directory.link(cx, id)) " only. " a href=(cx.path) { "Show all" } },
            None => "Deliveries that were given up on. Fix the cause, and then replay them.",
        }
    };
    let actions = html! { @if !causes.groups.is_empty() { (all) } };
    Ok(Page::new(Section::Dead, "Dead letters")
        .about(about)
        .actions(actions)
        .live(true)
        .render(cx, content))
}

/// Replays that are still queueing their letters, and then the sending of what they queued.
async fn progress(cx: &Context, counts: Option<(u64, u64)>) -> Result<Markup> {
    let mut running = Vec::new();
    if cx.may(DeadReplay) {
        running = cx.workspace.replays(Paging::first(1000)).await?.data;
    }
    let (asked, (dead, waiting)) =
        (cx.query.parsed::<u64>("replayed")?, counts.unwrap_or_default());
    let queued: u64 = running.iter().map(|replay| replay.replayed).sum();
    Ok(html! {
        @if !running.is_empty() {
            (notice(Tone::Plain, html! {
                strong { "Replaying. " } (number(queued)) " queued so far."
                progress aria-label="Queued" max=(queued + dead) value=[counts.map(|_| queued)] {}
            }))
        } @else if let Some(total) = asked {
            (notice(Tone::Good, html! {
                strong { @if total > 0 { "Replayed " (count(total, "dead letter", "dead letters")) ". " } @else { "The replay has finished. " } }
                @if waiting > 0 {
                    (count(waiting, "delivery is", "deliveries are")) " waiting, new ones included. "
                }
                "Any that die again come back here."
                @if (1..=total).contains(&waiting) { progress aria-label="Sent" max=(total) value=(total.saturating_sub(waiting)) {} }
            }))
        }
    })
}

async fn groups(cx: &Context, directory: &Directory, causes: &Causes) -> Result<Markup> {
    let mut rows = Vec::new();
    for cause in causes.groups.iter().take(GROUPS_SHOWN) {
        rows.push(group(cx, directory, cause).await?);
    }
    let reach = html! {
        small {
            @if causes.is_partial { "Groups cover only the newest " (number(causes.covered as u64)) }
            @else { (count(causes.covered as u64, "dead letter", "dead letters")) }
        }
    };
    let hidden = (causes.groups.len() - rows.len()) as u64;
    Ok(card(
        "By cause",
        reach,
        html! {
            @for row in rows { (row) }
            @if hidden > 0 { footer { "And " (count(hidden, "smaller group", "smaller groups")) "." } }
        },
    ))
}

async fn group(cx: &Context, directory: &Directory, cause: &Cause) -> Result<Markup> {
    let DeadLetter { subscription_id: id, last_error: failure, dead_at, ref event, .. } =
        cause.newest;
    let mut answer = None;
    if cx.may(EventsRead) {
        let attempts =
            match cx.workspace.event_attempts(event.id(), Paging::first(ATTEMPTS_SEARCHED)).await {
                // A dead letter can outlive the history.
                Err(Error::NotFound(_)) => Vec::new(),
                found => found?.data,
            };
        answer =
            attempts.into_iter().find(|it| it.subscription_id == id && it.error == Some(failure));
    }
    let detail = html! {
        p { (directory.link(cx, id)) ", last " (when(dead_at)) ". " (words::remedy(failure)) }
        @if let Some(attempt) = answer { (response(&attempt)) }
    };
    let replay = Action::new(cx, "dead/replay", "Replay these")
        .with("subscription", id)
        .with("cause", failure);
    let fixes = html! { (edit(cx, id, "delivery.url", "Edit")) (replay.needs(DeadReplay)) };
    let title = html! { (words::failure(failure)) " " span.tag { (number(cause.count as u64)) } };
    Ok(finding(Tone::Bad, title, detail, fixes))
}

fn table(cx: &Context, directory: &Directory, letters: &[DeadLetter]) -> Markup {
    html! {
        table {
            thead { tr { th { "Event" } th.wide { "Subscription" } th.figure.wide { "Attempts" } th.figure.wide { "Died" } th { span.unseen { "Actions" } } } }
            tbody {
                @for letter in letters {
                    tr {
                        td.lead {
                            (event_link(cx, letter.event.id(), html! { (letter.event.event_type()) }))
                            small.clipped { (words::failure(letter.last_error)) }
                        }
                        td.wide { (directory.link(cx, letter.subscription_id)) }
                        td.figure.wide {
                            (letter.attempts)
                            @if letter.replay_count > 0 { small.clipped { (count(letter.replay_count.into(), "replay", "replays")) } }
                        }
                        td.figure.wide { (when(letter.dead_at)) }
                        td { div.actions {
                            (Remedy::Replay.button(cx, letter.delivery_id, "Replay"))
                            (Remedy::Discard.button(cx, letter.delivery_id, "Delete").danger().confirm("Delete this dead letter? Its subscription will not get the event."))
                        } }
                    }
                }
            }
        }
    }
}
