//! Subscriptions.

use std::time::Duration;

use actix_web::http::Method;
use serde::Deserialize;
use utoipa::openapi::{AllOfBuilder, ObjectBuilder, RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use super::answer::Json;
use super::call::{Call, Param};
use super::input::{Body, Optional};
use super::route::{Needs, Reply, Route};
use crate::bus::{Rotation, SubscriptionInfo, SubscriptionOptions};
use crate::model::{Attempt, DeliveryStatus, Page, Permission, Status};

pub(super) const READ: Needs = Needs::All(&[Permission::SubscriptionsRead]);
pub(super) const WRITE: Needs = Needs::All(&[Permission::SubscriptionsWrite]);
pub(super) const STATUS: Param =
    Param::of::<Status>("status", "Only those with this status; by default, all but the deleted");
pub(super) const PURGE: Param = Param::of::<bool>("purge", "Erase it for good");
const FAILED: Param = Param::of::<bool>("failed", "Only failed attempts");

pub(super) fn routes() -> Vec<Route> {
    let history = Needs::All(&[Permission::EventsRead]);
    let one = |rest| format!("~/subscriptions/{{subscription_id}}{rest}");
    vec![
        Route::new(Method::POST, "~/subscriptions", WRITE, create).doc("Create a subscription"),
        Route::new(Method::GET, "~/subscriptions", READ, list)
            .query(&[STATUS])
            .paged()
            .doc("List subscriptions"),
        Route::new(Method::GET, &one(""), READ, get).doc("Get a subscription"),
        Route::new(Method::PATCH, &one(""), WRITE, update).doc("Change it by a JSON merge patch"),
        Route::new(Method::DELETE, &one(""), WRITE, delete).query(&[PURGE]).doc("Delete it"),
        Route::new(Method::POST, &one("/restore"), WRITE, restore).doc("Undo its deletion"),
        Route::new(Method::POST, &one("/pause"), WRITE, pause).doc("Let its events queue up"),
        Route::new(Method::POST, &one("/resume"), WRITE, resume).doc("End its pause"),
        Route::new(Method::POST, &one("/rotate-secret"), WRITE, rotate_secret)
            .doc("Give it a new signing secret"),
        Route::new(Method::POST, &one("/test"), WRITE, test).doc("Send it one test event"),
        Route::new(Method::GET, &one("/attempts"), history, attempts)
            .query(&[FAILED])
            .paged()
            .doc("List its attempts, newest first"),
        Route::new(Method::GET, &one("/pending"), history, pending)
            .paged()
            .doc("List its waiting deliveries, next first"),
    ]
}

/// The options, of which the bus now requires some.
#[derive(Deserialize)]
#[serde(transparent)]
struct NewSubscription(SubscriptionOptions);

impl PartialSchema for NewSubscription {
    fn schema() -> RefOr<Schema> {
        let delivery = ObjectBuilder::new().required("mode");
        let required = ObjectBuilder::new()
            .property("delivery", delivery)
            .required("types")
            .required("delivery");
        AllOfBuilder::new().item(SubscriptionOptions::schema()).item(required).into()
    }
}

impl ToSchema for NewSubscription {
    fn schemas(schemas: &mut Vec<(String, RefOr<Schema>)>) {
        SubscriptionOptions::schemas(schemas);
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Grace {
    /// How long the present secret goes on signing. Default: a day. 0 ends all earlier secrets.
    grace_seconds: Option<u64>,
}

async fn create(
    call: Call,
    Body(new): Body<NewSubscription>,
) -> Reply<Json<SubscriptionInfo, 201>> {
    Ok(Json(call.workspace.subscribe(new.0).await?))
}

pub(super) async fn list(call: Call, (): ()) -> Reply<Page<SubscriptionInfo>> {
    Ok(call.workspace.subscriptions(call.param(STATUS)?, call.paging()?).await?)
}

pub(super) async fn get(call: Call, (): ()) -> Reply<Json<SubscriptionInfo>> {
    Ok(Json(call.workspace.subscription(call.subscription()?).await?))
}

async fn update(
    call: Call,
    Optional(changes): Optional<SubscriptionOptions>,
) -> Reply<Json<SubscriptionInfo>> {
    Ok(Json(call.workspace.update_subscription(call.subscription()?, changes).await?))
}

pub(super) async fn delete(call: Call, (): ()) -> Reply<()> {
    let id = call.subscription()?;
    match call.param(PURGE)? {
        Some(true) => Ok(call.workspace.purge_subscription(id).await?),
        _ => Ok(call.workspace.delete_subscription(id).await?),
    }
}

pub(super) async fn restore(call: Call, (): ()) -> Reply<Json<SubscriptionInfo>> {
    Ok(Json(call.workspace.restore_subscription(call.subscription()?).await?))
}

async fn pause(call: Call, (): ()) -> Reply<Json<SubscriptionInfo>> {
    Ok(Json(call.workspace.pause(call.subscription()?).await?))
}

async fn resume(call: Call, (): ()) -> Reply<Json<SubscriptionInfo>> {
    Ok(Json(call.workspace.resume(call.subscription()?).await?))
}

pub(super) async fn rotate_secret(
    call: Call,
    Optional(body): Optional<Grace>,
) -> Reply<Json<Rotation>> {
    let grace = body.grace_seconds.map(Duration::from_secs);
    Ok(Json(call.workspace.rotate_secret(call.subscription()?, grace).await?))
}

async fn test(call: Call, (): ()) -> Reply<Json<Attempt>> {
    Ok(Json(call.workspace.send_test(call.subscription()?).await?))
}

async fn attempts(call: Call, (): ()) -> Reply<Page<Attempt>> {
    let (id, paging) = (call.subscription()?, call.paging()?);
    match call.param(FAILED)? {
        Some(true) => Ok(call.workspace.failed_attempts(id, paging).await?),
        _ => Ok(call.workspace.attempts(id, paging).await?),
    }
}

async fn pending(call: Call, (): ()) -> Reply<Page<DeliveryStatus>> {
    Ok(call.workspace.pending(call.subscription()?, call.paging()?).await?)
}
