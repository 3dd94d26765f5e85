//! A group of publishes, laid out as the arrays that the `publish` function takes.

use std::collections::BTreeMap;

use tokio_postgres::Row;

use super::Node;
use super::backlog::Addition;
use super::catalog::QueueInfo;
use super::publisher::Request;
use super::rows::{Entry, Id};
use crate::error::Result;
use crate::model::{EventId, Published, Timestamp};
use crate::policy::Moment;
use crate::store::naming::{FirstUse, FirstUses, Naming, Sealed};
use crate::store::{IDEMPOTENCY_WINDOW, Ticket, delayed_until};

const PUBLISH: &str = "SELECT * FROM publish($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, \
    $13, $14, $15, $16, $17, $18, $19, $20, $21)";

pub(super) struct Group<'a> {
    time: Timestamp,
    now: Moment,
    /// For each request, should the group be stored.
    answers: Vec<Result<Vec<Published>>>,
    /// The least revision that was routed by, and how many events count as published.
    workspaces: BTreeMap<i32, (i64, i32)>,
    naming: Naming,
    events: Events<'a>,
    /// With the positions in `events`, from 1, of what each gets.
    queues: BTreeMap<i32, (QueueInfo, Vec<i32>)>,
}

#[derive(Default)]
struct Events<'a> {
    ids: Vec<Id>,
    workspaces: Vec<i32>,
    types: Vec<&'a str>,
    sealed: Vec<&'a [u8]>,
    weights: Vec<i32>,
    keys: Vec<i64>,
    dues: Vec<i64>,
    timed: Vec<bool>,
}

impl<'a> Group<'a> {
    /// `used` holds the idempotency keys that the database is known to have.
    pub fn new(
        node: &Node,
        requests: &'a [Request],
        used: &FirstUses,
        last_id: &mut EventId,
    ) -> Self {
        let time = Timestamp::now();
        let mut group = Self {
            time,
            now: node.clock.now(),
            answers: Vec::new(),
            workspaces: BTreeMap::new(),
            naming: Naming::after(*last_id, time),
            events: Events::default(),
            queues: BTreeMap::new(),
        };
        for request in requests {
            let answer = group.naming.name(&request.events, |it| Ok(used.get(&it.key).copied()));
            for (event, published) in request.events.iter().zip(answer.iter().flatten()) {
                if !published.duplicate {
                    group.add(node, request, event, published.event_id);
                }
            }
            group.answers.push(answer);
        }
        *last_id = group.naming.last;
        group
    }

    fn add(&mut self, node: &Node, request: &Request, event: &'a Sealed, id: EventId) {
        let (draft, workspace) = (&event.routed.draft, request.workspace.number.0.cast_signed());
        let (revision, published) = self.workspaces.entry(workspace).or_insert((i64::MAX, 0));
        *revision = request.revision.0.min(*revision);
        *published += i32::from(!draft.event_type.is_engine());

        let later = delayed_until(draft, self.time, self.now);
        let events = &mut self.events;
        events.ids.push(Id(id.0));
        events.workspaces.push(workspace);
        events.types.push(draft.event_type.as_str());
        events.sealed.push(&event.sealed);
        events.weights.push(draft.weight() as i32);
        events.keys.push(event.ordering.cast_signed());
        events.dues.push(later.unwrap_or(self.now).0.cast_signed());
        events.timed.push(later.is_some());
        for queue in event.routed.recipients.iter().filter_map(|id| node.catalog.queue(*id).ok()) {
            let (_, picks) = self.queues.entry(queue.number).or_insert((queue, Vec::new()));
            picks.push(events.ids.len() as i32);
        }
    }

    fn has_timed(&self, picks: &[i32]) -> bool {
        picks.iter().any(|pick| self.events.timed[*pick as usize - 1])
    }

    /// Returns the function's row, or `None` if there is nothing new to store.
    pub async fn store(&self, node: &Node) -> Result<Option<Row>> {
        let events = &self.events;
        if events.ids.is_empty() {
            return Ok(None);
        }
        let (workspaces, (revisions, counts)): (Vec<i32>, (Vec<i64>, Vec<i32>)) =
            self.workspaces.iter().map(|(number, state)| (*number, *state)).unzip();
        let columns = |(key, first): (&[u8; 16], &FirstUse)| {
            (Id(u128::from_be_bytes(*key)), Id(first.event.0), i64::from_be_bytes(first.content))
        };
        let (keys, key_events, contents): (Vec<Id>, Vec<Id>, Vec<i64>) =
            self.naming.keys.iter().map(columns).collect();
        let mut picks = Vec::new();
        let lay_out = |(queue, own): &(QueueInfo, Vec<i32>)| {
            picks.extend_from_slice(own);
            (queue.number, self.has_timed(own), picks.len() as i32)
        };
        let (queues, has_timed, ends): (Vec<i32>, Vec<bool>, Vec<i32>) =
            self.queues.values().map(lay_out).collect();
        let times = vec![self.time.unix_ms().cast_signed(); events.ids.len()];
        let [now, expiry] = [self.now, self.now + IDEMPOTENCY_WINDOW].map(|it| it.0.cast_signed());
        #[rustfmt::skip]
        let row = node.links.publisher.one(PUBLISH, &[
            &now, &expiry,
            &workspaces, &revisions, &counts,
            &keys, &key_events, &contents,
            &events.ids, &events.workspaces, &times, &events.types, &events.sealed,
            &events.weights, &events.keys, &events.dues, &events.timed,
            &queues, &has_timed, &ends, &picks,
        ]).await?;
        Ok(Some(row))
    }

    /// The events' time, the requests' answers, and what each queue has gained.
    pub fn into_results(
        self,
        stored: Option<&Row>,
    ) -> (Timestamp, Vec<Result<Vec<Published>>>, Vec<Addition>) {
        let era = stored.map_or(0, |row| row.get("stored_era"));
        let places: Vec<Option<i64>> = stored.map(|row| row.get("places")).unwrap_or_default();
        let addition = |((queue, picks), last): (&(QueueInfo, Vec<i32>), Option<i64>)| {
            let (last, has_timed) = (last?, self.has_timed(picks));
            let first = last.cast_unsigned() + 1 - picks.len() as u64;
            let entry = |(place, pick): (u64, &i32)| {
                let index = *pick as usize - 1;
                let (event, weight) = (self.events.ids[index], self.events.weights[index]);
                let ticket = Ticket {
                    event: place,
                    due: self.now,
                    since: self.now,
                    place,
                    ..Ticket::default()
                };
                Entry { ticket, event: EventId(event.0), era, weight: weight.cast_unsigned() }
            };
            // Only the database knows which deliveries of an ordered queue are parked.
            let is_plain = !queue.ordered && !has_timed;
            let entries = is_plain.then(|| (first..).zip(picks).map(entry).collect());
            Some(Addition {
                queue: queue.number,
                last,
                has_timed,
                entries: entries.unwrap_or_default(),
            })
        };
        let additions = self.queues.values().zip(places).filter_map(addition).collect();
        (self.time, self.answers, additions)
    }
}
