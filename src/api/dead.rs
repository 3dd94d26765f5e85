//! Dead letters, and replays of every kind.

use actix_web::http::Method;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::answer::{Items, Json};
use super::call::{Call, Param};
use super::input::{Body, Optional};
use super::route::{Needs, Reply, Route};
use crate::bus::Replay;
use crate::model::Permission::{DeadRead, DeadReplay, EventsRead};
use crate::model::{DeadLetter, Page, Period, SubscriptionId, Timestamp};

const SUBSCRIPTION: Param =
    Param::of::<SubscriptionId>("subscription_id", "Only this subscription's");

pub(super) fn routes() -> Vec<Route> {
    let (read, replay) = (Needs::All(&[DeadRead]), Needs::All(&[DeadReplay]));
    let replay_and_read = Needs::All(&[DeadReplay, EventsRead]);
    vec![
        Route::new(Method::GET, "~/dead", read, list)
            .query(&[SUBSCRIPTION])
            .paged()
            .doc("List dead letters, newest first"),
        Route::new(Method::POST, "~/dead/replay", replay, replay_all)
            .doc("Start replaying dead letters in bulk"),
        Route::new(Method::POST, "~/dead/{event_id}/replay", replay, replay_event)
            .doc("Replay an event wherever it died"),
        Route::new(Method::DELETE, "~/dead/{event_id}", replay, discard)
            .doc("Delete an event's dead letters"),
        Route::new(Method::POST, "~/deliveries/{delivery_id}/replay", replay, replay_delivery)
            .doc("Replay one delivery; a delivered one also needs events:read"),
        Route::new(
            Method::POST,
            "~/subscriptions/{subscription_id}/replay",
            replay_and_read,
            replay_history,
        )
        .doc("Start sending a period's events again"),
        Route::new(Method::GET, "~/replays", replay, replays)
            .paged()
            .doc("List unfinished bulk replays"),
    ]
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct DeadToReplay {
    subscription_id: Option<SubscriptionId>,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct HistoryToReplay {
    since: Timestamp,
    until: Option<Timestamp>,
}

#[derive(Serialize, ToSchema)]
struct Replayed {
    /// How many deliveries were queued again.
    replayed: u64,
}

async fn list(call: Call, (): ()) -> Reply<Page<DeadLetter>> {
    Ok(call.workspace.dead_letters(call.param(SUBSCRIPTION)?, call.paging()?).await?)
}

async fn replay_all(
    call: Call,
    Optional(body): Optional<DeadToReplay>,
) -> Reply<Items<Replay, 202>> {
    let period = Period { since: body.since, until: body.until };
    Ok(Items { data: call.workspace.replay_dead(body.subscription_id, period).await? })
}

async fn replay_event(call: Call, (): ()) -> Reply<Json<Replayed, 202>> {
    Ok(Json(Replayed {
        replayed: call.workspace.replay_dead_event(call.id("dead letter")?).await?,
    }))
}

async fn discard(call: Call, (): ()) -> Reply<()> {
    call.workspace.discard_dead_event(call.id("dead letter")?).await?;
    Ok(())
}

async fn replay_delivery(call: Call, (): ()) -> Reply<Json<Replayed, 202>> {
    Ok(Json(Replayed {
        replayed: call.workspace.replay_delivery(call.id("delivery")?).await?.into(),
    }))
}

async fn replay_history(call: Call, Body(body): Body<HistoryToReplay>) -> Reply<Json<Replay, 202>> {
    let period = Period { since: Some(body.since), until: body.until };
    Ok(Json(call.workspace.replay_history(call.subscription()?, period).await?))
}

async fn replays(call: Call, (): ()) -> Reply<Page<Replay>> {
    Ok(call.workspace.replays(call.paging()?).await?)
}
