//! The HTTP API, to mount in an actix-web app. It translates, and [`Bus`] decides.
//!
//! ```no_run
//! use actix_web::{App, HttpServer};
//!
//! # #[actix_rt::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let bus = hookloft::Bus::open("./data").await?;
//! let hooks = hookloft::api::scope("/hooks", &bus)?;
//! HttpServer::new(move || App::new().service(hooks.clone()))
//!     .on_connect(hookloft::api::watch_connection)
//!     .bind("127.0.0.1:8080")?
//!     .run()
//!     .await?;
//! # Ok(()) }
//! ```

mod answer;
mod backup;
mod body;
mod call;
mod consumers;
mod dead;
mod events;
mod fault;
mod input;
mod keys;
mod openapi;
mod operations;
mod peer;
mod publish;
mod route;
mod schemas;
mod subscriptions;
#[cfg(test)]
mod tests;
mod unread;
mod webhooks;
mod workspaces;

use std::sync::LazyLock;

use actix_web::dev::{AppService, HttpServiceFactory, ResourceDef, ServiceRequest, fn_service};
use actix_web::guard::{self, Guard};

pub(crate) use self::fault::{no_such_route, status_of};
pub(crate) use self::input::syntax_fault;
pub use self::peer::watch_connection;
use self::route::{Route, Segments};
use crate::bus::Bus;
use crate::error::{Error, Result};

/// What is served, and what `/openapi.json` describes. They are tried in order, publishing first.
static ROUTES: LazyLock<Vec<Route>> = LazyLock::new(|| {
    let resources = [
        publish::routes,
        consumers::routes,
        events::routes,
        subscriptions::routes,
        webhooks::routes,
        dead::routes,
        workspaces::routes,
        keys::routes,
        backup::routes,
        operations::routes,
    ];
    resources.iter().flat_map(|routes| routes()).collect()
});

/// The API under one prefix, for `App::service`.
#[derive(Debug, Clone)]
pub struct Scope {
    prefix: String,
    bus: Bus,
}

/// The API under `prefix`, such as `/hooks`. With `""`, it takes only the paths of its own routes.
///
/// Unless the `admin_key` setting gives the admin key, it is read from `<data_dir>.admin-key`,
/// which is made if it is missing.
pub fn scope(prefix: &str, bus: &Bus) -> Result<Scope> {
    let prefix = prefix.trim_end_matches('/');
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte);
    let is_path = prefix.starts_with('/') && prefix.bytes().all(is_plain);
    if !prefix.is_empty() && !is_path {
        return Err(Error::invalid("prefix", "must be empty, or a plain path such as /hooks"));
    }
    bus.load_admin_key()?;
    Ok(Scope { prefix: prefix.into(), bus: bus.clone() })
}

impl HttpServiceFactory for Scope {
    fn register(self, app: &mut AppService) {
        let is_ours = guard::fn_guard(|request| {
            let path = Segments::of(request.head().uri.path());
            ROUTES.iter().any(|route| route.fits(&path))
        });
        let guards = self.prefix.is_empty().then(|| vec![Box::new(is_ours) as Box<dyn Guard>]);
        let bus = self.bus;
        let service = fn_service(move |request: ServiceRequest| route::dispatch(&bus, request));
        app.register_service(ResourceDef::prefix(self.prefix), guards, service, None);
    }
}
