//! The console and the portal, to mount in an actix-web app. They render, and [`Bus`] decides.
//!
//! ```no_run
//! # #[actix_rt::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let bus = hookloft::Bus::open("./data").await?;
//! let console = hookloft::console::scope("/hooks", &bus)?; // at /hooks/console
//! let api = hookloft::api::scope("/hooks", &bus)?;
//! let app = move || actix_web::App::new().service(console.clone()).service(api.clone());
//! actix_web::HttpServer::new(app).bind("127.0.0.1:8080")?.run().await?;
//! # Ok(()) }
//! ```

mod assets;
mod context;
mod cookie;
mod pages;
mod routes;
mod ui;

use std::sync::Arc;

use actix_web::dev::{AppService, HttpServiceFactory};
use actix_web::web;

use crate::api;
use crate::bus::{Bus, LastSurvey, Trends};
use crate::error::Result;

/// The console under one prefix, for `App::service`.
#[derive(Clone)]
pub struct Scope(Arc<Site>);

struct Site {
    /// The path of the first page, with no final slash.
    root: String,
    bus: Bus,
    trends: Arc<Trends>,
    last_survey: LastSurvey,
}

/// The console at `<prefix>/console`. Give it the API's prefix, and register it before the API.
///
/// Call it once and clone the result: each call starts sampling for the charts.
pub fn scope(prefix: &str, bus: &Bus) -> Result<Scope> {
    // The API checks the prefix and loads the admin key.
    api::scope(prefix, bus)?;
    let root = format!("{}/console", prefix.trim_end_matches('/'));
    let (trends, last_survey) = (bus.start_trends()?, LastSurvey::default());
    Ok(Scope(Arc::new(Site { root, bus: bus.clone(), trends, last_survey })))
}

impl HttpServiceFactory for Scope {
    fn register(self, app: &mut AppService) {
        let scope = web::scope(&self.0.root);
        let serve = move |request, body| routes::serve(self.0.clone(), request, body);
        scope.default_service(web::to(serve)).register(app);
    }
}
