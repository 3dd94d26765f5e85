//! One group commit: staging requests as records, and applying them once they are durable.

use std::borrow::Cow;
use std::sync::Arc;

use parking_lot::MutexGuard;

use super::fault::Fallible;

use super::inbox::{Reply, Request};
use super::log::{Appender, Bond, Position};
use super::record::{Action, EventRecord, Id, Record, Settled};
use super::{Indexes, Shared};
use crate::error::{Error, Result};
use crate::model::{Event, EventId, Published, Timestamp, WorkspaceInfo};
use crate::policy::Moment;
use crate::store::naming::{Naming, Sealed};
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
    naming: Naming,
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
        let time = Timestamp::now();
        Self {
            time,
            now: shared.clock.now(),
            naming: Naming::after(EventId(shared.state.lock().meta.last_event), time),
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

    pub fn stage(&mut self, record: Record<'static>) -> Position {
        self.stage_as(record, Bond::Alone)
    }

    fn stage_as(&mut self, record: Record<'static>, bond: Bond) -> Position {
        let position = self.appender.push(&record, bond).unwrap_or_else(|error| {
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
                self.stage(*record);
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
                self.stage(record);
                Answer::Repaired(reply, self.records.len() - 1)
            }
            Request::Flush(reply) => Answer::Flushed(reply),
        };
        self.answers.push(answer);
    }

    fn name(&mut self, events: &[Sealed]) -> Fallible<Vec<Published>> {
        let now = || Timestamp::from_unix_ms(self.shared.clock.cautious_unix_ms());
        self.naming.name(events, |key| {
            Ok(self.indexes.history.first_use(key)?.filter(|first| first.holds_at(now())))
        })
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
            let bond = if left > 0 { Bond::WithNext } else { Bond::Alone };
            let position = self.stage_as(Record::Event(record), bond);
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
