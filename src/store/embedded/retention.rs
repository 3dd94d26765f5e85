//! Gives the disk back: drops old segments, keeping only what a delivery or a key still needs.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use foldhash::HashSet;

use super::fault::{Fallible, Fault};

use super::log::scan::{Found, report_damage};
use super::log::{Kind, Position, Segment};
use super::queues::entry::{self, Order};
use super::queues::{LaneId, RowKey, Rows};
use super::record::Record;
use super::snapshot::{self, FrameFile};
use super::upkeep::Upkeep;
use super::{Indexes, Shared};
use crate::model::{EventId, Timestamp};
use crate::store::IDEMPOTENCY_WINDOW;
use crate::store::naming::FirstUse;

/// The most references that are held in memory for one round of rewriting.
const REFERENCES_A_ROUND: u64 = 1_000_000;
/// The most segments rewritten before a checkpoint gets its turn.
const REWRITES_A_ROUND: usize = 4;

/// What a kept segment held when it was last written.
struct Kept {
    references: u64,
    keys_until: Option<Timestamp>,
}

#[derive(Default)]
pub(super) struct Retention {
    /// Empty after a start, when each kept segment is looked at once.
    kept: BTreeMap<Position, Kept>,
    next_round: Option<Instant>,
}

impl Retention {
    pub fn run(&mut self, upkeep: &mut Upkeep, indexes: &Indexes) -> Fallible<()> {
        let began = Instant::now();
        if self.next_round.is_some_and(|next| began < next) || upkeep.shared.exporting.is_locked() {
            return Ok(());
        }
        let limits = &upkeep.shared.limits;
        let longest = Duration::from_secs(if limits.history_max_size.is_some() { 1 } else { 60 });
        let pause = (limits.history_retention / 10).min(longest);
        let result = self.round(upkeep, indexes);
        // A round walks all of the queues, which must stay a small part of the machine's work.
        let has_more = matches!(result, Ok(true));
        self.next_round = (!has_more).then(|| Instant::now() + pause.max(began.elapsed() * 10));
        result.map(drop)
    }

    /// Returns whether work is left.
    pub fn round(&mut self, upkeep: &mut Upkeep, indexes: &Indexes) -> Fallible<bool> {
        let shared = upkeep.shared.clone();
        let now = Timestamp::from_unix_ms(shared.clock.cautious_unix_ms());
        let segments = shared.log.segments();
        let (old, floor) = old_segments(&shared, &segments, now);
        if old.is_empty() {
            return Ok(false);
        }
        // From here on, only a delivery that exists can lead to another of an event below the floor.
        *shared.resend_floor.lock() = floor;
        let position = upkeep.checkpoint(indexes)?;
        if snapshot::position(&shared.folder)? < floor {
            snapshot::write(&shared.folder, &indexes.rows, position)?;
        }

        let mut references: BTreeMap<Position, u64> =
            old.iter().map(|segment| (segment.start, 0)).collect();
        each_reference(&indexes.rows, floor, |event| {
            references
                .range_mut(..=event)
                .next_back()
                .into_iter()
                .for_each(|(_, count)| *count += 1);
        })?;
        let (mut chosen, mut held, mut has_more) = (BTreeMap::new(), 0, false);
        for (segment, next) in old.iter().zip(&segments[1..]) {
            let count = references[&segment.start];
            let may_hold_keys = self
                .kept
                .get(&segment.start)
                .map_or(now < next.begun + IDEMPOTENCY_WINDOW, |kept| {
                    kept.keys_until.is_some_and(|until| now < until)
                });
            let has_shrunk = |kept: &Kept| {
                count * 2 < kept.references || (kept.keys_until.is_some() && !may_hold_keys)
            };
            if count == 0 && !may_hold_keys {
                chosen.insert(segment.start, (segment, None));
            } else if self.kept.get(&segment.start).is_none_or(has_shrunk) {
                let rewrites = chosen.values().filter(|(_, live)| live.is_some()).count();
                has_more = rewrites == REWRITES_A_ROUND
                    || (rewrites > 0 && held + count > REFERENCES_A_ROUND);
                if has_more {
                    break;
                }
                held += count;
                chosen.insert(segment.start, (segment, Some(HashSet::default())));
            }
        }
        if held > 0 {
            each_reference(&indexes.rows, floor, |event| {
                let start = references.range(..=event).next_back().map(|(start, _)| start);
                if let Some((_, Some(live))) = start.and_then(|start| chosen.get_mut(start)) {
                    live.insert(event);
                }
            })?;
        }
        // Oldest first, so that the whole segments stay an unbroken run.
        for (segment, live) in chosen.into_values() {
            self.kept.remove(&segment.start);
            let Some(live) = live else {
                shared.log.replace(segment, None)?;
                continue;
            };
            let keys_until = rewrite(&shared, segment, &live, now)?;
            self.kept
                .insert(segment.start, Kept { references: references[&segment.start], keys_until });
        }
        self.kept.retain(|start, _| references.contains_key(start));
        Ok(has_more)
    }
}

/// The segments whose history has had its time or its room, and the position where they end.
fn old_segments<'a>(
    shared: &Shared,
    segments: &'a [Segment],
    now: Timestamp,
) -> (&'a [Segment], Position) {
    let end = shared.state.lock().meta.position;
    let is_old = |pair: &&[Segment]| {
        pair[0].kind == Kind::Kept
            || pair[1].begun + shared.limits.history_retention <= now
            || shared
                .limits
                .history_max_size
                .is_some_and(|most| end.saturating_sub(pair[0].start) > most)
    };
    let count = segments.windows(2).take_while(is_old).count();
    (&segments[..count], segments.get(count).map_or(0, |first_young| first_young.start))
}

/// Visits the position of each pending or dead delivery's event, if it lies below `floor`.
fn each_reference(rows: &Rows, floor: Position, mut visit: impl FnMut(Position)) -> Fallible<()> {
    rows.each(|key, value| {
        if let RowKey::Entries(LaneId(_, Order::Ready | Order::Waiting | Order::Buried), _) = key
            && entry::first_event(value).ok_or(Fault::DamagedQueues)? < floor
        {
            let entries = entry::unpack(value).ok_or(Fault::DamagedQueues)?;
            entries
                .iter()
                .map(|entry| entry.ticket.event)
                .filter(|event| *event < floor)
                .for_each(&mut visit);
        }
        Ok(())
    })
}

/// Leaves in a segment only its `live` events and its unexpired idempotency keys, and returns
/// when the last of the keys that stand alone expires.
fn rewrite(
    shared: &Shared,
    segment: &Segment,
    live: &HashSet<Position>,
    now: Timestamp,
) -> Fallible<Option<Timestamp>> {
    let draft = tempfile::TempPath::try_from_path(shared.folder.scratch())?;
    let (mut file, mut keys_until, mut is_empty) = (FrameFile::create(&draft)?, None, true);
    shared.log.scan(segment, 0, |found| {
        let frame = match found {
            Found::Frame { frame, .. } => frame,
            Found::Damage(offsets) => {
                report_damage(&shared.log.path(segment), offsets.start);
                return Ok(());
            }
        };
        let Some(record) = Record::decode(frame.body) else { return Ok(()) };
        let key = match &record {
            Record::Event(event) => event.idempotency.map(|idempotency| (event.id, idempotency)),
            Record::Key { event, idempotency } => Some((*event, *idempotency)),
            _ => None,
        };
        let key = key.filter(|(event, it)| {
            FirstUse { event: EventId(event.0), content: it.content }.holds_at(now)
        });
        keys_until =
            keys_until.max(key.map(|(event, _)| EventId(event.0).time() + IDEMPOTENCY_WINDOW));
        let stub = key.map(|(event, idempotency)| Record::Key { event, idempotency });
        let Some(kept) = live.contains(&frame.position).then_some(record).or(stub) else {
            return Ok(());
        };
        is_empty = false;
        file.push(frame.position, &kept)
    })?;
    file.finish()?;
    shared.log.replace(segment, (!is_empty).then_some(&draft))?;
    Ok(keys_until)
}
