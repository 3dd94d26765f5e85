//! The PostgreSQL store's places, and what only it promises.

#[allow(dead_code, reason = "the black-box tests use the rest")]
#[path = "../../../../tests/support/postgres.rs"]
mod server;

use self::server::Postgres;
use super::Place;
use crate::settings::Settings;

pub async fn place() -> Option<Place> {
    let database = Postgres::shared("the tests of the PostgreSQL store")?.database();
    let settings = Settings { database_url: Some(database.url().into()), ..Settings::default() };
    Some(Place { settings, _guard: Box::new(database) })
}
