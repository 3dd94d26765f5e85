//! One suite for every store, and the faults that only the embedded one can have.

mod contract;
mod embedded;
mod model;
#[cfg(feature = "postgres")]
mod postgres;
mod rig;
mod samples;

use std::any::Any;

use futures_util::future::BoxFuture;

use crate::settings::Settings;

/// Somewhere empty for a store.
pub(super) struct Place {
    pub settings: Settings,
    /// Cleans up when it is dropped.
    pub _guard: Box<dyn Any + Send + Sync>,
}

/// Makes a new place, or `None` if this kind of store cannot be tested here.
type Backend = fn() -> BoxFuture<'static, Option<Place>>;

/// Runs every shared test in a module `$name`, on the places that the future `$place` makes.
macro_rules! suite {
    ($name:ident, $place:expr) => {
        suite!(@tests $name, $place,
            contract::documents::{are_watched_and_survive_a_restart, workspace_numbers_are_never_reused,
                removal_erases_what_belongs, other_workspaces_find_nothing};
            contract::publishing::{an_event_comes_back_byte_for_byte, a_key_stands_for_its_first_publish,
                a_conflict_refuses_the_whole_batch, concurrent_repeats_make_one_event,
                an_abandoned_publish_is_whole_or_absent};
            contract::queues::{a_taken_delivery_is_not_given_twice, a_new_queue_takes_over,
                a_take_keeps_to_its_bytes, delays_and_retries_wait_until_due, lanes_share_evenly,
                a_probe_takes_the_newest_untried, a_key_goes_one_at_a_time, news_raises_the_signal,
                a_busy_queue_strands_no_retry, closing_stores_the_last_outcomes,
                the_parked_expire_unless_their_turn_is_coming};
            contract::lists::{events_page_by_type_time_and_direction, a_page_ends_at_its_weight,
                attempts_page_newest_first, pending_pages_next_first, dead_letters_page_together,
                pending_misses_none_that_fails_between_pages, a_foreign_cursor_is_refused,
                a_scheduled_delivery_hides_no_older_one};
            contract::repairs::{a_delivery_tells_its_state, a_replay_starts_afresh_at_the_tail,
                letters_are_chosen_by_time_and_limit, a_resend_leaves_the_pending_alone};
            contract::backups::{one_taken_under_load_is_consistent, a_bad_restore_changes_nothing,
                it_holds_no_secret_and_is_private, it_outlives_a_rotation};
            model::{agrees_with_the_model}
        );
    };
    (@tests $name:ident, $place:expr, $($($module:ident::)+ {$($test:ident),+});+) => {
        mod $name {
            use super::*;

            const BACKEND: Backend = || Box::pin($place);
            $(suite!(@module [$($module)::+] $($test)+);)+
        }
    };
    (@module $module:tt $($test:ident)+) => { $(suite!(@test $module $test);)+ };
    (@test [$($module:ident)::+] $test:ident) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $test() {
            if let Some(rig) = rig::Rig::open(BACKEND, |_| {}).await {
                $($module::)+$test(rig).await;
            }
        }
    };
}

suite!(on_embedded, embedded::place());
#[cfg(feature = "postgres")]
suite!(on_postgres, postgres::place());
