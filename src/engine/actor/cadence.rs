//! Keeps a subscription's `hookloft.delivery.dead` events a minute apart, whichever actor sends them.
//!
//! A stopping actor cannot wait for the next turn, so it publishes with a `deliver_at`. The history
//! then tells its successor when the last turn was.

use std::cell::Cell;
use std::time::Duration;

use serde::Deserialize;

use crate::engine::{Engine, Tenant};
use crate::model::{Draft, Event, Paging, Period, Subscription, SubscriptionId, Timestamp};
use crate::policy::Moment;
use crate::store::Search;

pub(super) const QUIET: Duration = Duration::from_secs(60);
const DEATHS: &str = "hookloft.delivery.dead";
/// A longer search is given up, and the last turn is taken to have been at the actor's start.
const PAGES: usize = 50;

pub(super) struct Cadence {
    subscription: SubscriptionId,
    /// When earlier actors of the subscription may have published.
    earlier: Period,
    /// `None` until the history has been searched.
    next_turn: Cell<Option<Moment>>,
}

#[derive(Deserialize)]
struct About {
    subscription_id: SubscriptionId,
}

impl Cadence {
    pub fn new(config: &Subscription, actor_began: Timestamp) -> Self {
        // One that was published up to two minutes ago may have had its turn a minute later.
        let since = config.created_at.max(Timestamp::now() - 2 * QUIET);
        Self {
            subscription: config.id,
            earlier: Period { since: Some(since), until: Some(actor_began) },
            next_turn: Cell::new(None),
        }
    }

    /// Gives the draft the next turn. Calls must not overlap.
    pub async fn schedule(&self, engine: &Engine, tenant: &Tenant, draft: &mut Draft) {
        let turn = match self.next_turn.get() {
            Some(turn) => turn,
            None => {
                let last = self.last_turn(engine, tenant).await;
                last.map_or(Moment(0), |last| engine.clock.moment_of(last.unix_ms()) + QUIET)
            }
        };
        let now = engine.clock.now();
        draft.deliver_at =
            (turn > now).then(|| Timestamp::from_unix_ms(engine.clock.unix_ms_of(turn)));
        self.next_turn.set(Some(turn.max(now) + QUIET));
    }

    async fn last_turn(&self, engine: &Engine, tenant: &Tenant) -> Option<Timestamp> {
        if self.earlier.start() >= self.earlier.end() {
            return None;
        }
        let types = DEATHS.parse().into_iter().collect();
        let search = Search { types, period: self.earlier, ..Search::default() };
        let is_own = |event: &&Event| {
            event.data::<About>().is_ok_and(|about| about.subscription_id == self.subscription)
        };
        let mut paging = Paging::default();
        for _ in 0..PAGES {
            let page = engine.store.events(&tenant.info, search.clone(), paging.clone()).await;
            let Ok(page) = page else { break };
            if let Some(last) = page.data.iter().find(is_own) {
                return Some(last.draft().deliver_at.unwrap_or(last.time()));
            }
            paging.cursor = Some(page.next_cursor?);
        }
        self.earlier.until
    }
}
