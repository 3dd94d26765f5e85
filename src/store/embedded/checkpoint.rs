//! Moves the state's changes into sled, as one atomic batch with the position that it reflects.

use parking_lot::Mutex;
use serde::Serialize;

use super::fault::{Fallible, Fault};
use super::keyring::Keyring;
use super::queues::{Batch, LaneId, RowKey, Rows};
use super::state::{Meta, State};
use crate::error::Error;

/// Edits in memory that call for a checkpoint.
pub(super) const EDITS: isize = 40_000;

/// Commits go on meanwhile. After a failure the state must be loaded again.
///
/// `is_sound` is asked under the lock, since a commit that failed to apply leaves the state half changed.
pub(super) fn checkpoint(
    state: &Mutex<State>,
    rows: &Rows,
    keyring: &Keyring,
    is_sound: impl FnOnce() -> bool,
) -> Fallible<Meta> {
    let (mut batch, mut frozen, mut purged) = (Batch::default(), Vec::new(), Vec::new());
    let mut state = state.lock();
    if !is_sound() {
        return Err(Fault::Unloaded);
    }
    let (meta, changed) = (state.meta, std::mem::take(&mut state.changed));
    for number in changed.workspaces {
        put(&mut batch, RowKey::Totals(number), state.workspaces.get(&number).map(|it| it.totals))?;
    }
    for id in changed.backlogs {
        let Some(shared) = state.backlogs.get(&id) else {
            purged.push(id);
            continue;
        };
        let mut backlog = shared.lock();
        put(&mut batch, RowKey::Counts(id), Some(&backlog.counts))?;
        frozen.extend(
            backlog
                .freeze()
                .into_iter()
                .map(|(order, edits)| (shared.clone(), LaneId(id, order), edits)),
        );
    }
    drop(state);

    // Before the checkpoint passes an erasure, after which no replay would meet it again.
    if !changed.erased.is_empty() {
        keyring.destroy(&changed.erased)?;
    }
    put(&mut batch, RowKey::Meta, Some(meta))?;
    for ((workspace, id), document) in changed.documents {
        put(&mut batch, RowKey::Document(workspace, id), document)?;
    }
    purged.into_iter().try_for_each(|id| batch.drop_subscription(rows, id))?;
    let merged = frozen.iter().map(|(_, lane, edits)| edits.merge(*lane, rows, &mut batch));
    let merged = merged.collect::<Fallible<Vec<_>>>()?;
    rows.apply(batch)?;
    for ((backlog, LaneId(_, order), _), merged) in frozen.iter().zip(merged) {
        backlog.lock().thaw(*order, merged);
    }
    Ok(meta)
}

fn put(batch: &mut Batch, key: RowKey, value: Option<impl Serialize>) -> Fallible<()> {
    batch.set(
        key,
        value.map(|value| postcard::to_stdvec(&value)).transpose().map_err(Error::storage)?,
    );
    Ok(())
}
