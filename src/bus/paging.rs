//! The rules of lists: page sizes, periods, and pages of what is held in memory.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::limits::{self, within};
use crate::error::{Error, Result};
use crate::model::{Cursor, Page, Paging, Period};

pub(super) fn checked(paging: Paging) -> Result<Paging> {
    within("limit", paging.limit, limits::PAGE_ITEMS)?;
    Ok(paging)
}

pub(super) fn check_period(period: Period) -> Result<()> {
    if period.start() > period.end() {
        return Err(Error::invalid("until", "must not be before since"));
    }
    Ok(())
}

/// A page of the values that `pick` takes, in the order of their keys. `list` names the cursor's kind.
pub(super) fn page_of<K, V, T>(
    map: &BTreeMap<K, V>,
    list: char,
    paging: Paging,
    pick: impl Fn(&V) -> Option<T>,
) -> Result<Page<T>>
where
    K: Ord + Serialize + DeserializeOwned,
{
    let paging = checked(paging)?;
    let rest = map.range((paging.place::<K>(list)?.map_or(Unbounded, Excluded), Unbounded));
    Ok(cut(rest.filter_map(|(key, value)| Some((key, pick(value)?))), list, paging.limit))
}

/// The first `limit` items, with a cursor at the last one's key if more follow.
pub(super) fn cut<K: Serialize, T>(
    mut items: impl Iterator<Item = (K, T)>,
    list: char,
    limit: usize,
) -> Page<T> {
    let (keys, data): (Vec<K>, Vec<T>) = items.by_ref().take(limit).unzip();
    Page { data, next_cursor: items.next().and(keys.last()).map(|key| Cursor::new(list, key)) }
}
