//! Dead letters, grouped by what they died of.

use std::cmp::Reverse;

use super::Workspace;
use super::dead::REPAIRS_AT_ONCE;
use crate::error::Result;
use crate::model::Permission::{DeadRead, DeadReplay};
use crate::model::{DeadLetter, DeliveryId, Failure, Page, Paging, SubscriptionId};
use crate::store::{Letters, Repair};

/// The most dead letters that are grouped.
const GROUPED_LETTERS: usize = 500;

/// The newest dead letters, in groups, largest first.
pub(crate) struct Causes {
    pub groups: Vec<Cause>,
    /// How many letters the groups hold.
    pub covered: usize,
    /// Whether there are older ones.
    pub is_partial: bool,
}

/// The letters of one subscription that died in one way.
pub(crate) struct Cause {
    pub newest: DeadLetter,
    pub count: usize,
}

impl Workspace {
    pub(crate) async fn causes_of_death(&self, of: Option<SubscriptionId>) -> Result<Causes> {
        let page = self.grouped_letters(of).await?;
        let (mut groups, covered) = (Vec::<Cause>::new(), page.data.len());
        let kind = |letter: &DeadLetter| (letter.subscription_id, letter.last_error);
        for letter in page.data {
            match groups.iter_mut().find(|group| kind(&group.newest) == kind(&letter)) {
                Some(group) => group.count += 1,
                None => groups.push(Cause { newest: letter, count: 1 }),
            }
        }
        groups.sort_by_key(|group| Reverse(group.count));
        Ok(Causes { groups, covered, is_partial: page.next_cursor.is_some() })
    }

    /// Replays those of a subscription's newest letters that died of `cause`, and counts them.
    pub(crate) async fn replay_cause(&self, of: SubscriptionId, cause: Failure) -> Result<u64> {
        let visit = self.enter(&[DeadRead, DeadReplay])?;
        let letters = self.grouped_letters(Some(of)).await?.data;
        let of_cause = letters.iter().rev().filter(|letter| letter.last_error == cause);
        let replays =
            of_cause.map(|letter| (of, Repair::ReplayDead(Letters::Of(letter.event.id()))));
        // Letters that are replayed together may join the queue in any order.
        let at_once = if visit.live(of)?.config().ordered { 1 } else { REPAIRS_AT_ONCE };
        visit.repair_all(replays.collect(), at_once).await
    }

    /// Deletes one dead letter, and leaves the event's others.
    pub(crate) async fn discard_dead_letter(&self, id: DeliveryId) -> Result<()> {
        let visit = self.enter(&[DeadReplay])?;
        visit.live(id.subscription)?;
        let discard = Repair::DiscardDead(Letters::Of(id.event));
        visit.repair(id.subscription, discard).await.map(drop)
    }

    async fn grouped_letters(&self, of: Option<SubscriptionId>) -> Result<Page<DeadLetter>> {
        self.dead_letters(of, Paging::first(GROUPED_LETTERS)).await
    }
}
