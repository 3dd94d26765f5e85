//! A store and a backup of each released format, which every later version must open.
//!
//! The wall clock is set to the time of their making, so that they never age.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{EMBEDDED, Image, rig};
use crate::model::*;
use crate::policy::CircuitPolicy;
use crate::signing::{Algorithm, Format};
use crate::store::tests::rig::*;
use crate::store::*;
use crate::testing::Alone;

const MADE_AT_MS: u64 = 1_798_761_600_000;
/// Long enough after that for retention to have acted on what was made first.
const SECOND_PART_MS: u64 = MADE_AT_MS + 3 * 3_600_000;
const PLAIN: SubscriptionId = SubscriptionId(1);
const ORDERED: SubscriptionId = SubscriptionId(2);

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1").join(name)
}

fn set_wall_clock(alone: &Alone, unix_ms: u64) {
    alone.step_wall_clock(unix_ms as i64 - Timestamp::now().unix_ms() as i64);
}

/// One of each kind, besides the workspace.
fn documents() -> [Document; 4] {
    let created_at = Timestamp::from_unix_ms(MADE_AT_MS);
    let target = Target::Webhook(Webhook {
        url: "https://example.com/hook".into(),
        format: Format::Svix,
        body: Default::default(),
        algorithm: Algorithm::Hmac,
        keys: vec![SigningKey { secret: "whsec_AAAA".into(), valid_until: None }],
        headers: [("x-token".into(), "token".into())].into(),
        timeout_ms: 10_000,
    });
    let circuit = Some(CircuitPolicy::default());
    let key = Key {
        id: KeyId(3),
        hash: KeyHash::of("a key"),
        kind: KeyKind::Api,
        application: "shop".into(),
        permissions: [Permission::EventsPublish].into(),
        created_at,
        expires_at: None,
        parent: None,
    };
    let (task, period) = (Task::Dead, Period::default());
    [
        Document::Key(key.into()),
        Document::Subscription(
            Subscription { id: PLAIN, created_at, target, circuit, ..subscription(false) }.into(),
        ),
        Document::Subscription(
            Subscription { id: ORDERED, created_at, ..subscription(true) }.into(),
        ),
        Document::Job(Job {
            id: JobId(4),
            subscription: PLAIN,
            task,
            period,
            created_at,
            replayed: 0,
        }),
    ]
}

#[tokio::test]
#[ignore = "writes the fixture of a new format"]
async fn make() {
    assert!(!fixture("").exists(), "a released format's fixture must never change");
    let Some(alone) = Alone::or_rerun() else { return };
    set_wall_clock(&alone, MADE_AT_MS);
    let mut rig = rig(|settings| settings.history_retention = HOUR).await;
    let space = rig.workspace().await;
    for document in documents() {
        rig.change(Change::Put(space.number, document)).await;
    }
    let send = async |rig: &Rig, draft, fate| {
        rig.publish(&space, &[PLAIN], [draft]).await;
        rig.drain(&space, PLAIN, fate).await;
    };
    send(&rig, idempotent("old", r#""gone""#), Fate::Delivered).await;
    send(&rig, draft(r#""dead""#), DEAD).await;
    for unix_ms in [MADE_AT_MS + 3_600_000, SECOND_PART_MS] {
        rig.store.close().await.unwrap();
        set_wall_clock(&alone, unix_ms);
        rig.reopen().await;
        rig.store.flush().await.unwrap();
    }
    rig.hooks().retain();
    send(&rig, idempotent("new", r#""delivered""#), Fate::Delivered).await;
    send(&rig, draft(r#""replayed""#), DEAD).await;
    let replayed = rig.history_ids(&space).await[2];
    rig.repair(&space, PLAIN, Repair::ReplayDead(Letters::Of(replayed))).await;
    rig.drain(&space, PLAIN, Fate::RetryAt(rig.store.clock().now() + HOUR)).await;
    rig.publish(&space, &[PLAIN, ORDERED], [r#""first""#, r#""second""#].map(draft)).await;

    rig.store.close().await.unwrap();
    Image::of(rig.data_dir()).put_at(&fixture("data"));
    // sled pads its file with half a megabyte of zeros, and reads it as well without them.
    super::edit(&fixture("data/queues/db"), |bytes| {
        bytes.truncate(
            bytes.iter().rposition(|byte| *byte != 0).unwrap().next_multiple_of(4096) + 4096,
        );
    });
    fs::write(fixture("master.key"), format!("{MASTER_KEY}\n")).unwrap();
    rig.reopen().await;
    backup::save(&fixture("backup"), backup::stream(rig.store.clone())).await.unwrap();
}

#[tokio::test]
async fn the_store_and_the_backup_of_format_1_open_whole() {
    let Some(alone) = Alone::or_rerun() else { return };
    set_wall_clock(&alone, SECOND_PART_MS + 60_000);
    // Without the snapshot, sled must be read; without the indexes, the snapshot and the log must.
    for left_out in [Some(&[][..]), Some(&["snapshot"]), Some(&super::INDEXES), None] {
        let mut place = new_place(EMBEDDED).await.unwrap();
        (place.settings.master_key, place.settings.master_key_file) =
            (None, Some(fixture("master.key")));
        if let Some(left_out) = left_out {
            let mut image = Image::of(&fixture("data"));
            image.0.retain(|(name, _)| !left_out.iter().any(|part| name.starts_with(part)));
            image.put_at(&place.settings.data_dir);
        } else {
            backup::restore(&place.settings, &fixture("backup")).await.unwrap();
        }
        assert_whole(Rig::at(EMBEDDED, place).await).await;
    }
}

async fn assert_whole(rig: Rig) {
    let found: Vec<_> = rig.documents.lock().values().cloned().collect();
    let [Document::Workspace(space), rest @ ..] = &found[..] else { panic!("no workspace") };
    assert_eq!((space.id.as_str(), rest), ("space-0", &documents()[..]));
    let space = Arc::clone(space);

    let history = rig.history(&space).await;
    let data: Vec<String> = history.iter().map(|event| event.data().unwrap()).collect();
    assert_eq!(data, ["dead", "delivered", "replayed", "first", "second"]);
    let [dead, delivered, replayed, first, second] = rig.history_ids(&space).await[..] else {
        panic!()
    };
    let totals = rig.store.totals(vec![space.number]).await.unwrap();
    assert_eq!((totals.published, totals.delivered, totals.failed_attempts), (6, 2, 3));

    let letters = all(9, |paging| rig.store.dead(&space, vec![PLAIN], paging)).await;
    assert!(
        letters.iter().map(|it| (it.event.id(), it.last_error)).eq([(dead, Failure::Status(500))])
    );
    let id = DeliveryId { event: delivered, subscription: PLAIN };
    let status = rig.store.delivery(space.number, id).await.unwrap().unwrap();
    assert_eq!(status.state, DeliveryState::Delivered);
    let attempts =
        all(9, |it| rig.store.attempts(space.number, AttemptsOf::Event(replayed), it)).await;
    assert!(attempts.iter().map(|it| it.response.as_deref()).eq([Some("a private answer"); 2]));
    for repeat in [idempotent("old", r#""gone""#), idempotent("new", r#""delivered""#)] {
        assert!(rig.store.publish(&space, routed(&[], [repeat])).await.unwrap()[0].duplicate);
    }

    assert_eq!(rig.drain(&space, PLAIN, Fate::Delivered).await, [first, second]);
    let retry = rig.take_within(&*rig.queue(&space, PLAIN), 9, HOUR).await;
    assert!(
        retry
            .iter()
            .map(|it| (it.event.id(), it.ticket.attempts, it.ticket.replays))
            .eq([(replayed, 1, 1)])
    );
    let third = rig.publish(&space, &[ORDERED], drafts(1)).await[0];
    for next in [first, second, third] {
        assert_eq!(rig.drain(&space, ORDERED, Fate::Delivered).await, [next]);
    }
}
