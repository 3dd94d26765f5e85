use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::*;
use crate::model::Permission::{DeadRead, EventsConsume, EventsPublish};
use crate::model::{Failure, Paging, Status};
use crate::policy::RetryPolicy;

const PATIENCE: Duration = Duration::from_secs(60);
const URL: &str = "https://hooks.example.com/a";

async fn workspace() -> (Bus, Workspace) {
    let bus = Bus::temporary().await.unwrap();
    (bus.clone(), bus.workspace("default"))
}

fn options(json: Value) -> SubscriptionOptions {
    serde_json::from_value(json).unwrap()
}

fn blamed<T: fmt::Debug>(result: Result<T>) -> String {
    result.unwrap_err().field().unwrap().into()
}

async fn next<T>(inbox: &mut mpsc::UnboundedReceiver<T>) -> T {
    timeout(PATIENCE, inbox.recv()).await.unwrap().unwrap()
}

#[tokio::test]
async fn a_handler_lasts_by_its_name_and_its_events_wait() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Bus::open(folder.path().join("data"));
    let bus = open().await.unwrap();
    let first = bus.on("mailer", ["a.*"], |_| async { Ok(()) }).await.unwrap();
    bus.shutdown().await.unwrap();
    assert_eq!(bus.publish("a.b", 0).await, Err(Error::ShutDown));

    let bus = open().await.unwrap();
    bus.publish("a.b", 1).await.unwrap();
    let (seen, mut inbox) = mpsc::unbounded_channel();
    let handler = move |event: Event| {
        let seen = seen.clone();
        async move { Ok(seen.send(event.data::<u8>()?)?) }
    };
    assert_eq!(bus.on("mailer", ["c.*"], handler).await, Ok(first));
    assert_eq!(next(&mut inbox).await, 1);
    bus.publish_batch(vec![NewEvent::new("a.b", 2), NewEvent::new("c.d", 3)]).await.unwrap();
    assert_eq!(next(&mut inbox).await, 3);
    assert!(!folder.path().join("data.admin-key").exists());
}

#[tokio::test]
async fn a_temporary_bus_leaves_no_file_however_it_ends() {
    for shut_down in [true, false] {
        let bus = Bus::temporary().await.unwrap();
        let folder = bus.engine().unwrap().settings.data_dir.parent().unwrap().to_owned();
        bus.publish("a.b", 1).await.unwrap();
        assert!(folder.exists());
        if shut_down {
            bus.shutdown().await.unwrap()
        } else {
            drop(bus)
        }
        assert!(!folder.exists());
    }
}

#[test]
fn a_blocking_handler_may_publish_and_may_panic() {
    let bus = BlockingBus::temporary().unwrap();
    let (seen, inbox) = std::sync::mpsc::channel();
    let relay = bus.clone();
    let once = SubscriptionOptions::handler(["a"])
        .retry(RetryPolicy { max_retries: 0, ..Default::default() });
    bus.on_with("relay", once, move |_| panic!("after {}", relay.publish("b", 0)?)).unwrap();
    bus.on("watch", ["b", "hookloft.delivery.dead"], move |event| Ok(seen.send(event.id())?))
        .unwrap();
    bus.publish("a", 0).unwrap();
    assert_ne!(inbox.recv_timeout(PATIENCE).unwrap(), inbox.recv_timeout(PATIENCE).unwrap());
    bus.shutdown().unwrap();
}

#[tokio::test]
async fn futures_are_send_even_when_their_arguments_are_not() {
    fn sent<F: Future + Send>(future: F) -> F {
        future
    }
    let (bus, shop) = workspace().await;
    sent(bus.publish("a", &std::cell::Cell::new(1))).await.unwrap();
    let id = sent(shop.subscribe(SubscriptionOptions::pull(["a"]))).await.unwrap().subscription_id;
    sent(shop.update_subscription(id, SubscriptionOptions::new())).await.unwrap();
    sent(shop.subscriptions(None, Paging::default())).await.unwrap();
    sent(shop.pull(id, PullOptions::default())).await.unwrap();
    sent(shop.replay_dead(None, Default::default())).await.unwrap();
    sent(shop.replays(Paging::default())).await.unwrap();
    sent(shop.restore_subscription(id)).await.unwrap();
    sent(shop.create_key("app", &[DeadRead])).await.unwrap();
    sent(shop.create_portal_link(PortalOptions::default())).await.unwrap();
    sent(bus.metrics()).await.unwrap();
    sent(shop.erase()).await.unwrap();
    assert_eq!(sent(shop.stats()).await.unwrap().published, 0);
    sent(bus.shutdown()).await.unwrap();
}

#[tokio::test]
async fn a_builder_names_its_first_bad_setting() {
    let builder = Bus::builder().temporary().shutdown_grace(Duration::ZERO).min_free_disk(1);
    let error = builder.max_subscriptions(0).set("brnad", "x").open().await.unwrap_err();
    assert!(error.to_string().starts_with("max_subscriptions"), "{error}");
}

#[tokio::test]
async fn a_portal_link_works_once_and_ends_with_the_key_that_made_it() {
    let (bus, admin) = workspace().await;
    bus.admin().create_workspace(NewWorkspace::new("other")).await.unwrap();
    let made = admin.create_key("app", &[EventsPublish]).await.unwrap();
    let own = bus.authenticate(made.key.expose()).unwrap().own_workspace().unwrap();
    let more = PortalOptions { permissions: Some(vec![DeadRead]), ..Default::default() };
    assert!(matches!(own.create_portal_link(more).await, Err(Error::Forbidden(_))));

    let same = PortalOptions { permissions: Some(vec![EventsPublish]), ..Default::default() };
    let link = own.create_portal_link(same).await.unwrap();
    let token = link.token.expose();
    assert_eq!(bus.authenticate(token).unwrap_err(), Error::Unauthorized);
    let (one, two) = tokio::join!(bus.redeem_portal_link(token), bus.redeem_portal_link(token));
    assert!(one.is_ok() != two.is_ok());
    let session = bus.authenticate(one.or(two).unwrap().key.expose()).unwrap();
    session.workspace("default").publish("a", 0).await.unwrap();
    assert_eq!(session.workspace("other").publish("a", 0).await, Err(Error::NotFound("workspace")));

    admin.revoke_key(made.info.key_id).await.unwrap();
    assert_eq!(session.identity(), Err(Error::Unauthorized));
}

#[tokio::test]
async fn a_portal_session_expires() {
    let (bus, admin) = workspace().await;
    let brief = PortalOptions { expires_in_seconds: Some(1), ..Default::default() };
    let link = admin.create_portal_link(brief).await.unwrap();
    sleep(Duration::from_millis(1100)).await;
    assert_eq!(bus.redeem_portal_link(link.token.expose()).await.unwrap_err(), Error::Unauthorized);
}

#[tokio::test]
async fn a_new_admin_key_ends_its_portal_sessions_but_not_api_keys() {
    let folder = tempfile::tempdir().unwrap();
    let open = |key| Bus::builder().data_dir(folder.path().join("data")).admin_key(key).open();
    let bus = open("the-first-admin-key").await.unwrap();
    let admin = bus.authenticate("the-first-admin-key").unwrap().workspace("default");
    let api = admin.create_key("app", &[DeadRead]).await.unwrap().key;
    let link = admin.create_portal_link(PortalOptions::default()).await.unwrap();
    let session = bus.redeem_portal_link(link.token.expose()).await.unwrap().key;
    assert!(bus.authenticate(session.expose()).is_ok());
    bus.shutdown().await.unwrap();

    let bus = open("the-second-admin-key").await.unwrap();
    assert!(bus.authenticate(api.expose()).is_ok());
    assert!(bus.authenticate(session.expose()).is_err());
}

#[tokio::test]
async fn a_revoked_key_ends_a_stream_that_is_waiting() {
    let (bus, admin) = workspace().await;
    let id = admin.subscribe(SubscriptionOptions::stream(["*"])).await.unwrap().subscription_id;
    let made = admin.create_key("app", &[EventsConsume]).await.unwrap();
    let own = bus.authenticate(made.key.expose()).unwrap().workspace("default");
    let mut stream = own.stream(id, None).unwrap();
    let read = async {
        loop {
            match stream.next_batch().await {
                Ok(items) => assert!(items.is_empty()),
                Err(error) => break error,
            }
        }
    };
    let revoke = async {
        admin.revoke_key(made.info.key_id).await.unwrap();
        admin.publish("a", 0).await.unwrap();
    };
    assert_eq!(tokio::join!(read, revoke).0, Error::Unauthorized);
}

#[tokio::test]
async fn headers_that_were_removed_stay_so_when_others_are_added() {
    let (_, shop) = workspace().await;
    let new = SubscriptionOptions::webhook(["*"], URL).header("x-a", "1").header("x-b", "2");
    let id = shop.subscribe(new).await.unwrap().subscription_id;
    for (change, left) in [
        (SubscriptionOptions::new().without_header("x-a"), "x-b"),
        (SubscriptionOptions::new().no_headers().header("x-c", "3"), "x-c"),
    ] {
        let changed = shop.update_subscription(id, change).await.unwrap();
        assert_eq!(changed.delivery.header_names.unwrap(), [left]);
    }
}

#[tokio::test]
async fn a_patch_merges_and_null_takes_away() {
    let (_, shop) = workspace().await;
    let new = SubscriptionOptions::webhook(["*"], URL).header("X-One", "1").header("x-two", "2");
    let id = shop.subscribe(new.max_in_flight(3)).await.unwrap().subscription_id;
    let patch = |json| shop.update_subscription(id, options(json));
    patch(json!({ "retry": { "initial_ms": 50, "max_ms": 100, "max_retries": 1000 } }))
        .await
        .unwrap();
    let changes = json!({
        "retry": { "max_ms": null }, "circuit": null, "max_in_flight": null,
        "delivery": { "headers": { "X-ONE": null } },
    });
    let it = patch(changes).await.unwrap();
    assert_eq!(it.retry, RetryPolicy { initial_ms: 50, max_ms: 600_000, max_retries: 1000 });
    assert_eq!((it.circuit, it.max_in_flight), (None, 64));
    assert_eq!(it.delivery.header_names.unwrap(), ["x-two"]);

    let elsewhere = "https://other.example.com/";
    assert_eq!(
        blamed(patch(json!({ "delivery": { "url": elsewhere } })).await),
        "delivery.headers"
    );
    let moved = patch(json!({ "delivery": { "url": elsewhere, "headers": { "x-new": "3" } } }));
    assert_eq!(moved.await.unwrap().delivery.header_names.unwrap(), ["x-new"]);
}

#[tokio::test]
async fn a_bad_change_names_its_field_and_changes_nothing() {
    let (_, shop) = workspace().await;
    let new = SubscriptionOptions::webhook(["*"], URL).secret("plain-text-of-a-secret");
    let id = shop.subscribe(new).await.unwrap().subscription_id;
    let before = shop.subscription(id).await.unwrap();
    for (field, change) in [
        ("types[1]", json!({ "types": ["a", "a*"] })),
        ("ordered", json!({ "ordered": true })),
        ("delivery.mode", json!({ "delivery": { "mode": "pull" } })),
        ("delivery.format", json!({ "delivery": { "format": "svix" } })),
        ("delivery.signature", json!({ "delivery": { "signature": "ed25519" } })),
        ("delivery.timeout_ms", json!({ "delivery": { "timeout_ms": 0 } })),
        ("retry.max_ms", json!({ "retry": { "initial_ms": 2, "max_ms": 1 } })),
        ("rate_limit.per_second", json!({ "rate_limit": { "burst": 2 } })),
        ("circuit.failures", json!({ "circuit": { "failures": 0 } })),
        ("max_in_flight", json!({ "max_in_flight": 10_001 })),
        ("filter", json!({ "types": ["b"], "filter": "(" })),
    ] {
        assert_eq!(blamed(shop.update_subscription(id, options(change)).await), field);
    }
    assert_eq!(shop.subscription(id).await.unwrap(), before);
}

#[tokio::test]
async fn unexpired_secrets_are_limited_and_no_grace_ends_them() {
    let (_, shop) = workspace().await;
    let id =
        shop.subscribe(SubscriptionOptions::webhook(["*"], URL)).await.unwrap().subscription_id;
    for _ in 1..limits::SIGNING_SECRETS {
        shop.rotate_secret(id, None).await.unwrap();
    }
    assert!(matches!(shop.rotate_secret(id, None).await, Err(Error::LimitReached(_))));
    shop.rotate_secret(id, Some(Duration::ZERO)).await.unwrap();
    shop.rotate_secret(id, None).await.unwrap();
}

#[tokio::test]
async fn a_deleted_subscription_is_listed_apart_and_restored_within_the_limit() {
    let bus = Bus::builder().temporary().max_subscriptions(1).open().await.unwrap();
    let shop = bus.workspace("default");
    let create = async || {
        shop.subscribe(SubscriptionOptions::pull(["*"])).await.map(|it| it.subscription_id)
    };
    let old = create().await.unwrap();
    shop.delete_subscription(old).await.unwrap();
    let new = create().await.unwrap();
    for (status, id) in [(None, new), (Some(Status::Deleted), old)] {
        let page = shop.subscriptions(status, Paging::first(1)).await.unwrap();
        assert_eq!((page.data[0].subscription_id, page.next_cursor), (id, None));
    }
    assert!(matches!(shop.restore_subscription(old).await, Err(Error::LimitReached(_))));
    shop.purge_subscription(new).await.unwrap();
    assert_eq!(shop.restore_subscription(old).await.unwrap().status, Status::Active);
}

#[tokio::test]
async fn a_handlers_error_is_kept_with_its_attempt() {
    let (bus, shop) = workspace().await;
    let id = bus.on("broken", ["*"], |_| async { Err("out of paper".into()) }).await.unwrap();
    let attempt = shop.send_test(id).await.unwrap();
    assert_eq!(
        (attempt.error, attempt.response.as_deref()),
        (Some(Failure::Handler), Some("out of paper"))
    );
}
