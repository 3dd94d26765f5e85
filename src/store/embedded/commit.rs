//! One group commit: staging requests as records, and applying them once they are durable.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::MutexGuard;

use super::fault::Fallible;
use super::history::FirstUse;
use super::inbox::{Reply, Request, Sealed};
use super::log::{Appender, Position};
use super::record::{Action, EventRecord, Id, Record, Settled};
use super::{Indexes, Shared};
use crate::error::{Error, Result};
use crate::model::{Event, EventId, Published, Timestamp, WorkspaceInfo};
use crate::policy::Moment;
use crate::store::{Change, Routed, delayed_until};

enum Answer {
    Published(Reply<Vec<Published>>, Vec<Published>),
    Changed(Reply<()>, Change),
    /// With the place of its record, whose result it reports.
    Repaired(Reply<u64>, usize),
    Flushed(Reply<()>),
}

pub(super) struct Commit<'a> {
    shared: &'a Shared,
    indexes: &'a Indexes,
    appender: &'a mut Appender,
    time: Timestamp,
    now: Moment,
    last_event: EventId,
    /// Idempotency keys first used in this commit.
    keys: HashMap<[u8; 16], FirstUse>,
    records: Vec<(Position, Record<'static>)>,
    /// With their positions and the number of their recipients.
    events: Vec<(Position, Event, usize)>,
    answers: Vec<Answer>,
    /// Held from a resend's check until it has been applied.
    floor: Option<MutexGuard<'a, Position>>,
    /// A record that could not be staged spoils the commit, as its batch would not be whole.
    spoiled: Option<std::io::Error>,
}

impl<'a> Commit<'a> {
    pub fn begin(shared: &'a Shared, indexes: &'a Indexes, appender: &'a mut Appender) -> Self {
        Self {
            time: Timestamp::now(),
            now: shared.clock.now(),
            last_event: EventId(shared.state.lock().meta.last_event),
            keys: HashMap::default(),
            records: Vec::new(),
            events: Vec::new(),
            answers: Vec::new(),
            floor: None,
            spoiled: None,
            shared,
            indexes,
            appender,
        }
    }

    pub fn stage(&mut self, record: Record<'static>, continued: bool) -> Position {
        let position = self.appender.push(&record, continued).unwrap_or_else(|error| {
            self.spoiled = Some(error);
            0
        });
        self.records.push((position, record));
        position
    }

    pub fn request(&mut self, request: Request) {
        let answer = match request {
            Request::Publish { workspace, events, reply } => match self.name(&events) {
                Ok(published) => {
                    self.publish(&workspace, events, &published);
                    Answer::Published(reply, published)
                }
                Err(fault) => return drop(reply.send(Err(self.shared.report(fault)))),
            },
            Request::Change { change, record, reply } => {
                self.stage(*record, false);
                Answer::Changed(reply, change)
            }
            Request::Repair { subscription, action, mut events, reply } => {
                if action == Action::Resend {
                    // Retention is deciding what to keep below the floor, by what the queues held.
                    let floor = **self.floor.get_or_insert_with(|| self.shared.resend_floor.lock());
                    let backlog = self.shared.backlog(subscription);
                    let is_queued = |position| match &backlog {
                        Some(backlog) => backlog.lock().find(&self.indexes.rows, position),
                        None => Ok(None),
                    };
                    // After a failed look it is left as it is, as a pending one would be.
                    events.retain(|event| {
                        event.position >= floor || matches!(is_queued(event.position), Ok(Some(_)))
                    });
                }
                let record = Record::Repair {
                    subscription: Id(subscription.0),
                    action,
                    events,
                    now: self.now,
                };
                self.stage(record, false);
                Answer::Repaired(reply, self.records.len() - 1)
            }
            Request::Flush(reply) => Answer::Flushed(reply),
        };
        self.answers.push(answer);
    }

    /// Gives each event a new id, or the id that its idempotency key already has.
    fn name(&mut self, events: &[Sealed]) -> Fallible<Vec<Published>> {
        let (mut published, mut new_keys) = (Vec::with_capacity(events.len()), HashMap::default());
        for (index, event) in events.iter().enumerate() {
            let event_id = EventId::after(self.last_event, self.time);
            if let Some(idempotency) = &event.idempotency {
                let first = match new_keys.get(&idempotency.key).or(self.keys.get(&idempotency.key))
                {
                    Some(first) => Some(*first),
                    None => self
                        .indexes
                        .history
                        .first_use(idempotency)?
                        .filter(|first| self.still_holds(first)),
                };
                match first {
                    Some(first) if first.content == idempotency.content => {
                        published.push(Published { event_id: first.event, duplicate: true });
                        continue;
                    }
                    Some(_) => return Err(Error::IdempotencyConflict { index }.into()),
                    None => new_keys.insert(
                        idempotency.key,
                        FirstUse { event: event_id, content: idempotency.content },
                    ),
                };
            }
            self.last_event = event_id;
            published.push(Published { event_id, duplicate: false });
        }
        self.keys.extend(new_keys);
        Ok(published)
    }

    fn still_holds(&self, first: &FirstUse) -> bool {
        first.holds_at(Timestamp::from_unix_ms(self.shared.clock.cautious_unix_ms()))
    }

    fn publish(
        &mut self,
        workspace: &Arc<WorkspaceInfo>,
        events: Vec<Sealed>,
        published: &[Published],
    ) {
        let mut left = published.iter().filter(|it| !it.duplicate).count();
        for (event, published) in events.into_iter().zip(published).filter(|(_, it)| !it.duplicate)
        {
            let Sealed { routed: Routed { draft, recipients }, sealed, idempotency, ordering } =
                event;
            let later = delayed_until(&draft, self.time, self.now);
            let takers = recipients.len();
            let record = EventRecord {
                workspace: workspace.number,
                id: Id(published.event_id.0),
                unix_ms: self.time.unix_ms(),
                due: later.unwrap_or(self.now),
                delayed: later.is_some(),
                ordering,
                idempotency,
                recipients: recipients.into_iter().map(|id| Id(id.0)).collect(),
                event_type: Cow::Owned(draft.event_type.as_str().into()),
                sealed: Cow::Owned(sealed),
            };
            left -= 1;
            let position = self.stage(Record::Event(record), left > 0);
            if takers > 0 && later.is_none() {
                self.events.push((
                    position,
                    Event::new(published.event_id, self.time, workspace.clone(), draft),
                    takers,
                ));
            }
        }
    }

    /// Writes and syncs the records, and returns their size.
    pub fn write(&mut self) -> std::io::Result<u64> {
        self.spoiled.take().map_or_else(|| self.appender.commit(), Err)
    }

    /// Refuses every request, and returns the outcomes, which must be written another time.
    pub fn abandon(self, error: &Error) -> Vec<Settled> {
        self.answers.into_iter().for_each(|answer| answer.send(&[], Err(error.clone())));
        let records = self.records.into_iter();
        records
            .filter_map(
                |(_, record)| if let Record::Settled(it) = record { Some(it) } else { None },
            )
            .collect()
    }

    /// Makes the durable records visible, wakes the actors, and answers the requests.
    pub fn apply(self) {
        let Self { shared, indexes, appender, records, events, answers, floor: _floor, .. } = self;
        shared.recent.lock().extend(events);
        indexes
            .history
            .note(records.iter().map(|(position, record)| (*position, record)), appender.end());

        let mut state = shared.state.lock();
        let applied =
            records.iter().map(|(position, record)| state.apply(&indexes.rows, *position, record));
        let counts = applied.collect::<Fallible<Vec<_>>>().unwrap_or_else(|fault| {
            // The log has it all, so the state is right again once it has been loaded anew.
            shared.unload(&fault);
            Vec::new()
        });
        state.meta.position = appender.end();
        let news = std::mem::take(&mut state.news);
        drop(state);
        for (_, record) in &records {
            if let Record::Settled(settled) = record {
                shared.inbox.stored(settled);
            }
        }
        news.iter().for_each(|signal| signal.raise());

        for answer in answers {
            if let (Answer::Changed(_, change), Some(watcher)) = (&answer, shared.watcher.get()) {
                watcher(vec![change.clone()]);
            }
            answer.send(&counts, Ok(()));
        }
    }
}

impl Answer {
    fn send(self, counts: &[u64], result: Result<()>) {
        match self {
            Self::Published(reply, published) => drop(reply.send(result.map(|()| published))),
            Self::Changed(reply, _) | Self::Flushed(reply) => drop(reply.send(result)),
            Self::Repaired(reply, record) => {
                let count = counts.get(record).copied().ok_or(super::fault::Fault::Unloaded.into());
                drop(reply.send(result.and(count)));
            }
        }
    }
}
