//! Errors that a caller can match on.

use std::collections::HashMap;

use hookloft::{
    Bus, Error, NewEvent, NewWorkspace, Paging, Permission, SubscriptionOptions, block_on, limits,
};

use crate::common::{Folder, numbered, workspace};

#[tokio::test]
async fn publishing() {
    let bus = workspace().await;
    let blamed = |error: Error| error.field().map(String::from).unwrap();
    assert!(
        matches!(bus.publish("a b", 1).await, Err(Error::Invalid { field, .. }) if field == "type")
    );
    assert_eq!(blamed(bus.publish("a", HashMap::from([((1, 2), 3)])).await.unwrap_err()), "data");
    assert!(matches!(
        bus.publish("a", "x".repeat(limits::DATA_BYTES)).await,
        Err(Error::TooLarge { .. })
    ));
    let half_bad = vec![NewEvent::new("a", 1), NewEvent::raw("a", "{")];
    assert_eq!(blamed(bus.publish_batch(half_bad).await.unwrap_err()), "events[1].data");
    assert_eq!(bus.stats().await.unwrap().published, 0);

    let keyed = |data| NewEvent::new("a", data).idempotency_key("k");
    let id = bus.publish_event(keyed(1)).await.unwrap().event_id;
    assert_eq!(bus.publish_event(keyed(2)).await, Err(Error::IdempotencyConflict { index: 0 }));
    assert!(matches!(bus.event(id).await.unwrap().data::<String>(), Err(Error::InvalidJson(_))));
}

#[tokio::test]
async fn limits_and_permissions() {
    let bus =
        Bus::builder().temporary().max_subscriptions(1).max_publish_rate(1.0).open().await.unwrap();
    let own = bus.workspace("default");
    let limited = own.publish_batch(numbered(0..2)).await.unwrap_err();
    assert!(matches!(limited, Error::RateLimited { .. }) && limited.is_temporary());
    let local = SubscriptionOptions::webhook(["*"], "https://127.0.0.1/");
    assert!(matches!(own.subscribe(local).await, Err(Error::DestinationBlocked { .. })));
    let id = own.subscribe(SubscriptionOptions::pull(["*"])).await.unwrap().subscription_id;
    assert!(matches!(own.rotate_secret(id, None).await, Err(Error::WrongDeliveryMode(_))));
    assert!(matches!(own.on("late", ["*"], async |_| Ok(())).await, Err(Error::LimitReached(_))));
    assert_eq!(bus.workspace("absent").publish("a", 1).await, Err(Error::NotFound("workspace")));
    let again = bus.admin().create_workspace(NewWorkspace::new("default")).await;
    assert!(matches!(again, Err(Error::AlreadyExists(_))));

    let key = own.create_key("reader", &[Permission::EventsRead]).await.unwrap();
    let reader = bus.authenticate(key.key.expose()).unwrap().workspace("default");
    assert!(matches!(reader.dead_letters(None, Paging::default()).await, Err(Error::Forbidden(_))));
    own.revoke_key(key.info.key_id).await.unwrap();
    assert_eq!(reader.publish("a", 1).await, Err(Error::Unauthorized));
}

#[test]
fn opening_and_registering() {
    let folder = Folder::new();
    let bus = block_on(folder.open());
    let refusal = |builder: hookloft::Builder| match block_on(builder.open()) {
        Err(Error::Startup(why)) => why,
        other => panic!("{other:?}"),
    };
    assert!(refusal(folder.builder()).contains("another hookloft is using it"));
    let no_runtime = block_on(bus.on("mailer", ["*"], async |_| Ok(()))).unwrap_err();
    assert!(no_runtime.to_string().contains("BlockingBus::on"));
    drop(bus);
    assert!(
        refusal(folder.builder().master_key(&format!("{}=", "A".repeat(43)))).contains("master")
    );
    assert!(refusal(folder.builder().set("dead_retention", "soon")).starts_with("dead_retention"));
}
