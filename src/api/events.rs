//! The history: events, their attempts and their deliveries.

use actix_web::http::Method;
use serde_json::json;

use super::answer::{Json, Written, open_list};
use super::call::{Call, Param};
use super::route::{Needs, Reply, Route};
use crate::model::{Attempt, DeliveryStatus, Event, Page, Pattern, Permission};

const TYPE: Param = Param::of::<Pattern>("type", "Only events that match this pattern");

pub(super) fn routes() -> Vec<Route> {
    let needs = Needs::All(&[Permission::EventsRead]);
    vec![
        Route::new(Method::GET, "~/events", needs, list)
            .query(&[TYPE, Param::SINCE, Param::UNTIL])
            .paged()
            .doc("List events, newest first"),
        Route::new(Method::GET, "~/events/{event_id}", needs, get).doc("Get an event"),
        Route::new(Method::GET, "~/events/{event_id}/attempts", needs, attempts)
            .paged()
            .doc("List an event's attempts, newest first"),
        Route::new(Method::GET, "~/deliveries/{delivery_id}", needs, delivery)
            .doc("See where a delivery stands"),
    ]
}

async fn list(call: Call, (): ()) -> Reply<Written<Page<Event>>> {
    let page = call.workspace.events(call.param(TYPE)?, call.period()?, call.paging()?).await?;
    let weight = page.data.iter().map(Event::weight).sum();
    let mut json = open_list(&page.data, weight, Event::write_envelope);
    json.extend_from_slice(format!(r#","next_cursor":{}}}"#, json!(page.next_cursor)).as_bytes());
    Ok(Written::new(json))
}

async fn get(call: Call, (): ()) -> Reply<Written<Json<Event>>> {
    Ok(Written::new(call.workspace.event(call.id("event")?).await?.envelope()))
}

async fn attempts(call: Call, (): ()) -> Reply<Page<Attempt>> {
    Ok(call.workspace.event_attempts(call.id("event")?, call.paging()?).await?)
}

async fn delivery(call: Call, (): ()) -> Reply<Json<DeliveryStatus>> {
    Ok(Json(call.workspace.delivery(call.id("delivery")?).await?))
}
