//! API keys and portal sessions.

use actix_web::http::Method;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::answer::Json;
use super::call::{Call, mount_point};
use super::input::{Body, Optional};
use super::route::{Needs, Reply, Route};
use crate::bus::{CreatedKey, Identity, KeyInfo, PortalOptions};
use crate::model::{KeyId, Page, Permission, Timestamp};

pub(super) fn routes() -> Vec<Route> {
    let any_key = Needs::All(&[]);
    vec![
        Route::new(Method::POST, "~/keys", Needs::Admin, create).doc("Create a key"),
        Route::new(Method::GET, "~/keys", Needs::Admin, list).paged().doc("List keys"),
        Route::new(Method::DELETE, "~/keys/{key_id}", Needs::Admin, revoke).doc("Revoke a key"),
        Route::new(Method::POST, "~/portal-sessions", any_key, create_portal_link)
            .doc("Make a one-time link into the console"),
        Route::new(Method::GET, "/v1/me", any_key, me).doc("See what the key is and allows"),
    ]
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewKey {
    /// The `source` of the events that it publishes.
    application: String,
    #[schema(min_items = 1)]
    permissions: Vec<Permission>,
}

#[derive(Serialize, ToSchema)]
struct PortalUrl {
    url: String,
    /// The id by which the link, or its session, can be revoked.
    key_id: KeyId,
    expires_at: Timestamp,
}

async fn create(call: Call, Body(new): Body<NewKey>) -> Reply<Json<CreatedKey, 201>> {
    Ok(Json(call.workspace.create_key(&new.application, &new.permissions).await?))
}

async fn list(call: Call, (): ()) -> Reply<Page<KeyInfo>> {
    Ok(call.workspace.keys(call.paging()?).await?)
}

async fn revoke(call: Call, (): ()) -> Reply<()> {
    Ok(call.workspace.revoke_key(call.id("key")?).await?)
}

async fn create_portal_link(
    call: Call,
    Optional(options): Optional<PortalOptions>,
) -> Reply<Json<PortalUrl, 201>> {
    let link = call.workspace.create_portal_link(options).await?;
    // The request's own headers name the origin, and only its sender sees the result.
    let asked = call.request.connection_info();
    let origin = format!("{}://{}{}", asked.scheme(), asked.host(), mount_point(&call.request));
    Ok(Json(PortalUrl { url: link.url(&origin), key_id: link.key_id, expires_at: link.expires_at }))
}

async fn me(call: Call, (): ()) -> Reply<Json<Identity>> {
    Ok(Json(call.workspace.caller().identity()?))
}
