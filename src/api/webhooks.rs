//! The short form: the webhook subscriptions of the key's own workspace, under other names.

use actix_web::http::Method;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::answer::Json;
use super::call::Call;
use super::input::{Body, Optional};
use super::route::{Reply, Route};
use super::subscriptions::{self, Grace, PURGE, READ, STATUS, WRITE};
use crate::bus::shapes::given;
use crate::bus::{Rotation, SubscriptionInfo, SubscriptionOptions};
use crate::error::Error;
use crate::model::{Mode, Page, Pattern, Status, SubscriptionId, Timestamp};
use crate::signing::{Format, Secret};

pub(super) fn routes() -> Vec<Route> {
    let one = |rest| format!("/v1/webhooks/{{id}}{rest}");
    vec![
        Route::new(Method::POST, "/v1/webhooks", WRITE, create)
            .doc("Create a webhook in the svix format"),
        Route::new(Method::GET, "/v1/webhooks", READ, list)
            .query(&[STATUS])
            .paged()
            .doc("List webhooks"),
        Route::new(Method::GET, &one(""), READ, get).doc("Get a webhook"),
        Route::new(Method::PATCH, &one(""), WRITE, update).doc("Change it"),
        Route::new(Method::DELETE, &one(""), WRITE, delete).query(&[PURGE]).doc("Delete it"),
        Route::new(Method::POST, &one("/restore"), WRITE, restore).doc("Undo its deletion"),
        Route::new(Method::POST, &one("/rotate-secret"), WRITE, rotate_secret)
            .doc("Give it a new signing secret"),
    ]
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewWebhook {
    url: String,
    /// Default: `["*"]`.
    event_types: Option<Vec<String>>,
    secret: Option<Secret>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct WebhookChanges {
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = String)]
    url: Option<String>,
    #[serde(default, deserialize_with = "given")]
    event_types: Option<Option<Vec<String>>>,
    secret: Option<Secret>,
}

#[derive(Serialize, ToSchema)]
struct Webhook {
    id: SubscriptionId,
    url: Option<Secret>,
    event_types: Vec<Pattern>,
    status: Status,
    created_at: Timestamp,
    /// Only in the answer that creates it.
    #[serde(skip_serializing_if = "Option::is_none")]
    signing_secret: Option<Secret>,
}

impl From<SubscriptionInfo> for Webhook {
    fn from(it: SubscriptionInfo) -> Self {
        Self {
            id: it.subscription_id,
            url: it.delivery.url,
            event_types: it.types,
            status: it.status,
            created_at: it.created_at,
            signing_secret: it.signing_secret,
        }
    }
}

fn narrowed(mut call: Call) -> Call {
    call.workspace = call.workspace.only(Mode::Webhook);
    call
}

fn or_all(event_types: Option<Vec<String>>) -> Vec<String> {
    event_types.unwrap_or_else(|| vec!["*".into()])
}

fn in_short_form(error: Error) -> Error {
    error.relocate(|field| match field {
        "delivery.url" => "url".into(),
        "delivery.secret" => "secret".into(),
        _ if field.starts_with("types") => format!("event_{field}"),
        _ => field.into(),
    })
}

async fn create(call: Call, Body(new): Body<NewWebhook>) -> Reply<Json<Webhook, 201>> {
    let options =
        SubscriptionOptions::webhook(or_all(new.event_types), new.url).format(Format::Svix);
    let options = new.secret.into_iter().fold(options, SubscriptionOptions::secret);
    Ok(Json(call.workspace.subscribe(options).await.map_err(in_short_form)?.into()))
}

async fn list(call: Call, (): ()) -> Reply<Page<Webhook>> {
    let Page { data, next_cursor } = subscriptions::list(narrowed(call), ()).await?;
    Ok(Page { data: data.into_iter().map(Into::into).collect(), next_cursor })
}

async fn get(call: Call, (): ()) -> Reply<Json<Webhook>> {
    Ok(Json(subscriptions::get(narrowed(call), ()).await?.0.into()))
}

async fn update(call: Call, Optional(changes): Optional<WebhookChanges>) -> Reply<Json<Webhook>> {
    let mut options = SubscriptionOptions::new();
    if let Some(url) = changes.url {
        options = options.url(url);
    }
    if let Some(event_types) = changes.event_types {
        options = options.types(or_all(event_types));
    }
    if let Some(secret) = changes.secret {
        options = options.secret(secret);
    }
    let call = narrowed(call);
    let updated = call.workspace.update_subscription(call.subscription()?, options).await;
    Ok(Json(updated.map_err(in_short_form)?.into()))
}

async fn delete(call: Call, (): ()) -> Reply<()> {
    subscriptions::delete(narrowed(call), ()).await
}

async fn restore(call: Call, (): ()) -> Reply<Json<Webhook>> {
    Ok(Json(subscriptions::restore(narrowed(call), ()).await?.0.into()))
}

async fn rotate_secret(call: Call, grace: Optional<Grace>) -> Reply<Json<Rotation>> {
    subscriptions::rotate_secret(narrowed(call), grace).await
}
