//! Reading the history: events and their attempts.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use super::Shared;
use super::fault::Fallible;
use super::history::{History, Stream};
use super::log::{Position, Reader};
use super::record::{EventRecord, Record, StoredAttempt};
use crate::model::{
    Attempt, Cursor, DeliveryId, Event, EventId, Failure, Page, Paging, SubscriptionId, Timestamp,
    WorkspaceInfo, WorkspaceNo,
};
use crate::store::cipher::Purpose;
use crate::store::{AttemptsOf, Direction, PAGE_BYTES, Search};

/// The most index marks that one page looks at.
const MARKS_A_PAGE: usize = 10_000;

impl Shared {
    /// `None` if the event is gone or damaged.
    pub fn read_event(
        &self,
        reader: &mut Reader<'_>,
        workspace: &Arc<WorkspaceInfo>,
        position: Position,
        upcoming: impl Iterator<Item = Position>,
    ) -> Fallible<Option<Event>> {
        let Some(record) = event_record(reader, position, upcoming)? else { return Ok(None) };
        let draft =
            self.keyring.cipher(workspace.number)?.open_event(&record.event_type, &record.sealed);
        let (id, time) = (EventId(record.id.0), Timestamp::from_unix_ms(record.unix_ms));
        Ok(draft.map(|draft| Event::new(id, time, workspace.clone(), draft)))
    }

    pub fn events(
        &self,
        history: &History,
        workspace: &Arc<WorkspaceInfo>,
        search: &Search,
        paging: &Paging,
    ) -> Fallible<Page<Event>> {
        let lead = Duration::from_millis(self.state.lock().meta.id_lead_ms);
        let mut first = EventId::first_at(search.period.start()).0;
        let mut last = EventId::first_at(search.period.end() + lead).0;
        match (paging.place::<u128>('e')?, search.direction) {
            (Some(next), Direction::NewestFirst) => last = last.min(next),
            (Some(next), Direction::OldestFirst) => first = first.max(next),
            (None, _) => {}
        }
        let (mut page, mut reader) =
            (Page { data: Vec::new(), next_cursor: None }, self.log.reader());
        let (mut seen, mut bytes) = (0, 0);
        history.walk(
            Stream::Events(workspace.number),
            first..=last,
            search.direction,
            |mark, event_type| {
                let is_wanted =
                    search.types.is_empty() || search.types.iter().any(|it| it.matches(event_type));
                seen += 1;
                if seen > MARKS_A_PAGE
                    || (is_wanted && (page.data.len() == paging.limit || bytes >= PAGE_BYTES))
                {
                    page.next_cursor = Some(Cursor::new('e', &mark.rank));
                    return Ok(Break(()));
                }
                if is_wanted
                    && let Some(event) =
                        self.read_event(&mut reader, workspace, mark.position, [].into_iter())?
                {
                    bytes += event.weight();
                    page.data
                        .extend(Some(event).filter(|event| search.period.contains(event.time())));
                }
                Ok(Continue(()))
            },
        )?;
        Ok(page)
    }

    /// With `to`, only the attempts at that subscription.
    pub fn attempts(
        &self,
        history: &History,
        workspace: WorkspaceNo,
        of: AttemptsOf,
        to: Option<SubscriptionId>,
        paging: &Paging,
    ) -> Fallible<Page<Attempt>> {
        let (stream, bit) = match of {
            AttemptsOf::Event(event) => Stream::attempts_of(event),
            AttemptsOf::Subscription(id) => (Stream::Attempts(id), 0),
            AttemptsOf::FailuresOf(id) => (Stream::Failures(id), 0),
        };
        let is_wanted = |attempt: &StoredAttempt| match of {
            AttemptsOf::Event(event) => attempt.event.0 == event.0,
            AttemptsOf::Subscription(_) => true,
            AttemptsOf::FailuresOf(_) => attempt.failure != 0,
        };
        let next = paging.place::<(Position, usize)>('a')?.unwrap_or((Position::MAX, 0));
        let (mut page, mut reader) =
            (Page { data: Vec::new(), next_cursor: None }, self.log.reader());
        history.walk(
            stream,
            self.log.floor().into()..=next.0.into(),
            Direction::NewestFirst,
            |mark, _| {
                let body = if mark.tag & bit == bit {
                    reader.read(mark.position, [].into_iter())?
                } else {
                    None
                };
                let Some(Record::Settled(settled)) = body.and_then(Record::decode) else {
                    return Ok(Continue(()));
                };
                let subscription = SubscriptionId(settled.subscription.0);
                if settled.workspace != workspace
                    || to.is_some_and(|to| to != subscription)
                    || self.backlog(subscription).is_none()
                {
                    return Ok(Continue(()));
                }
                for (index, outcome) in settled.outcomes.into_iter().enumerate().rev() {
                    let place = (mark.position, index);
                    let Some(attempt) = outcome.attempt.filter(|it| place <= next && is_wanted(it))
                    else {
                        continue;
                    };
                    if page.data.len() == paging.limit {
                        page.next_cursor = Some(Cursor::new('a', &place));
                        return Ok(Break(()));
                    }
                    page.data.push(self.open_attempt(workspace, subscription, attempt)?);
                }
                Ok(Continue(()))
            },
        )?;
        Ok(page)
    }

    fn open_attempt(
        &self,
        workspace: WorkspaceNo,
        subscription: SubscriptionId,
        stored: StoredAttempt,
    ) -> Fallible<Attempt> {
        let cipher = self.keyring.cipher(workspace)?;
        let response =
            stored.sealed_response.and_then(|sealed| cipher.open(Purpose::Response, &sealed));
        let event = EventId(stored.event.0);
        Ok(Attempt {
            event_id: event,
            subscription_id: subscription,
            delivery_id: DeliveryId { event, subscription },
            attempt: stored.number,
            at: Timestamp::from_unix_ms(stored.unix_ms),
            duration_ms: stored.duration_ms,
            status: stored.status,
            error: Failure::from_code(stored.failure),
            response: response.and_then(|bytes| String::from_utf8(bytes).ok()),
            internal: stored.internal,
        })
    }
}

/// The record at `position`, if it is still a whole event.
pub(super) fn event_record<'a>(
    reader: &'a mut Reader<'_>,
    position: Position,
    upcoming: impl Iterator<Item = Position>,
) -> Fallible<Option<EventRecord<'a>>> {
    Ok(match reader.read(position, upcoming)?.and_then(Record::decode) {
        Some(Record::Event(record)) => Some(record),
        _ => None,
    })
}

/// The positions of those of the events that the workspace has, in the order of their ids.
pub(super) fn positions(
    history: &History,
    workspace: WorkspaceNo,
    mut ids: Vec<EventId>,
) -> Fallible<Vec<Position>> {
    ids.sort();
    let (mut wanted, mut positions) = (&ids[..], Vec::new());
    // One walk serves ids that lie close together; a long gap is worth a new seek.
    while let [first, ..] = wanted {
        let (mut idle, mut is_exhausted) = (0, true);
        history.walk(
            Stream::Events(workspace),
            first.0..=ids[ids.len() - 1].0,
            Direction::OldestFirst,
            |mark, _| {
                idle += 1;
                while let Some(id) = wanted.first().filter(|id| id.0 <= mark.rank) {
                    positions.extend((id.0 == mark.rank).then_some(mark.position));
                    (wanted, idle) = (&wanted[1..], 0);
                }
                is_exhausted = idle < 1000;
                Ok(if is_exhausted { Continue(()) } else { Break(()) })
            },
        )?;
        if is_exhausted {
            break;
        }
    }
    Ok(positions)
}

pub(super) fn position(
    history: &History,
    workspace: WorkspaceNo,
    id: EventId,
) -> Fallible<Option<Position>> {
    let mut found = None;
    history.walk(Stream::Events(workspace), id.0..=id.0, Direction::NewestFirst, |mark, _| {
        found = Some(mark.position);
        Ok(Break(()))
    })?;
    Ok(found)
}
