//! Documents, and the walls between workspaces.

use crate::model::*;
use crate::store::tests::rig::*;
use crate::store::*;

pub async fn are_watched_and_survive_a_restart(mut rig: Rig) {
    assert_eq!(rig.store.health(), Ok(()));
    let (space, gone) = rig.simple(false).await;
    let mut kept = subscription(true);
    for paused in [false, true] {
        kept.paused = paused;
        let document = Document::Subscription(kept.clone().into());
        rig.change(Change::Put(space.number, document.clone())).await;
        assert_eq!(rig.documents.lock()[&(space.number, document.id())], document);
    }
    rig.change(Change::Remove(space.number, DocumentId::Subscription(gone.0))).await;
    let before = rig.documents.lock().clone();
    assert_eq!(before.len(), 2);
    rig.restart().await;
    assert_eq!(*rig.documents.lock(), before);
}

pub async fn workspace_numbers_are_never_reused(mut rig: Rig) {
    let mut numbers = std::collections::BTreeSet::new();
    for round in 0..20 {
        let space = rig.workspace().await;
        assert!(numbers.insert(space.number));
        rig.change(Change::Remove(space.number, DocumentId::Workspace)).await;
        if round % 8 == 0 {
            rig.restart().await;
        }
    }
    assert!(numbers.insert(rig.restored().await.workspace().await.number));
}

pub async fn removal_erases_what_belongs(mut rig: Rig) {
    let (space, purged) = rig.simple(false).await;
    let kept = rig.subscribe(&space, false).await;
    let event = rig.publish(&space, &[purged, kept], drafts(1)).await[0];
    rig.drain(&space, purged, DEAD).await;
    rig.publish(&space, &[purged, kept], drafts(1)).await;
    rig.change(Change::Remove(space.number, DocumentId::Subscription(purged.0))).await;
    assert!(rig.take(&*rig.queue(&space, purged)).await.is_empty());
    assert!(all(9, |it| rig.store.dead(&space, vec![purged], it)).await.is_empty());
    let attempts =
        async || all(9, |it| rig.store.attempts(space.number, AttemptsOf::Event(event), it)).await;
    until("its attempts are gone", async || attempts().await.is_empty()).await;
    assert_eq!(rig.tally(purged).await, Stats::default());
    assert_eq!(rig.tally(kept).await.pending, 2);

    rig.change(Change::Remove(space.number, DocumentId::Workspace)).await;
    rig.restart().await;
    assert!(rig.documents.lock().is_empty());
    assert!(!matches!(rig.store.event(&space, event).await, Ok(Some(_))));
    assert_eq!(rig.store.totals(vec![space.number]).await, Ok(Stats::default()));
}

pub async fn other_workspaces_find_nothing(rig: Rig) {
    let ((space, subscription), (other, others)) =
        (rig.simple(false).await, rig.simple(false).await);
    let event = rig.publish(&space, &[subscription], drafts(1)).await[0];
    rig.drain(&space, subscription, DEAD).await;
    assert!(rig.store.event(&other, event).await.unwrap().is_none());
    assert!(rig.history(&other).await.is_empty());
    assert_eq!(
        rig.store.delivery(other.number, DeliveryId { event, subscription }).await,
        Ok(None)
    );
    for of in [AttemptsOf::Event(event), AttemptsOf::Subscription(subscription)] {
        assert_eq!(all(9, |it| rig.store.attempts(other.number, of, it)).await, []);
    }
    assert_eq!(rig.repair(&other, others, Repair::Resend(vec![event])).await, 0);
}
