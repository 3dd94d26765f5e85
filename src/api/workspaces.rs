//! Workspaces and their counts.

use actix_web::http::Method;

use super::answer::Json;
use super::call::Call;
use super::input::Body;
use super::route::{Needs, Reply, Route};
use crate::bus::NewWorkspace;
use crate::model::{Page, Permission, Stats, WorkspaceInfo};

pub(super) fn routes() -> Vec<Route> {
    let read = Needs::All(&[Permission::SubscriptionsRead]);
    vec![
        Route::new(Method::POST, "/v1/workspaces", Needs::Admin, create).doc("Create a workspace"),
        Route::new(Method::GET, "/v1/workspaces", Needs::Admin, list)
            .paged()
            .doc("List workspaces"),
        Route::new(Method::GET, "~", Needs::Admin, get).doc("Get a workspace"),
        Route::new(Method::DELETE, "~", Needs::Admin, erase).doc("Erase it and all that is in it"),
        Route::new(Method::GET, "~/stats", read, stats).doc("Get a workspace's counts"),
        Route::new(Method::GET, "/stats", read, all_stats)
            .doc("Get the counts of all that the key can see"),
    ]
}

async fn create(call: Call, Body(new): Body<NewWorkspace>) -> Reply<Json<WorkspaceInfo, 201>> {
    Ok(Json(call.workspace.caller().create_workspace(new).await?))
}

async fn list(call: Call, (): ()) -> Reply<Page<WorkspaceInfo>> {
    Ok(call.workspace.caller().workspaces(call.paging()?).await?)
}

async fn get(call: Call, (): ()) -> Reply<Json<WorkspaceInfo>> {
    Ok(Json(call.workspace.info().await?))
}

async fn erase(call: Call, (): ()) -> Reply<()> {
    Ok(call.workspace.erase().await?)
}

async fn stats(call: Call, (): ()) -> Reply<Json<Stats>> {
    Ok(Json(call.workspace.stats().await?))
}

async fn all_stats(call: Call, (): ()) -> Reply<Json<Stats>> {
    Ok(Json(call.workspace.caller().stats().await?))
}
