//! Sending a file's batches in order, and keeping an exact account of what was published.

use std::path::Path;
use std::time::Duration;

use awc::http::{Method, StatusCode};
use indicatif::{ProgressBar, ProgressStyle};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::batches::{Batch, Batches};
use super::lines::{BadLine, Line};
use crate::bus::limits::BATCH_EVENTS;
use crate::cli::client::{Client, Refusal, RequestError};
use crate::cli::request::Remote;
use crate::cli::terminal::{say, say_json};
use crate::cli::{Outcome, input, signals};
use crate::error::Error;

/// Failures in a row, other than 429, after which it gives up.
const MOST_FAILURES: u32 = 30;
const PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// How long a signal waits for the answer to the batch in flight.
const LAST_ANSWER: Duration = Duration::from_secs(5);
const STOPPED: &str = "stopped by a signal";

/// What has become of the file so far.
#[derive(Serialize)]
struct Account {
    published: u64,
    /// Events whose idempotency key had been used, so that nothing new was stored.
    duplicates: u64,
    /// Every line before this is done.
    next_line: u64,
    /// The lines from `next_line` up to this one may or may not have been published.
    #[serde(skip_serializing_if = "Option::is_none")]
    unsure_through_line: Option<u64>,
}

impl Account {
    fn counts(&self) -> String {
        let Self { published, duplicates, .. } = *self;
        let events = format!("{published} event{}", if published == 1 { "" } else { "s" });
        match duplicates {
            0 => events,
            _ => format!("{events} (and skipped {duplicates} with a used idempotency key)"),
        }
    }

    fn explain_stop(&self) -> String {
        let next = self.next_line;
        let done = match self.published + self.duplicates {
            0 => "Published 0 events".into(),
            _ => format!("Published {}, through line {}", self.counts(), next - 1),
        };
        match self.unsure_through_line {
            None if next == 1 => done,
            None => {
                format!("{done}, and nothing after; to go on from there, add --from-line {next}")
            }
            Some(last) => format!(
                "{done}. Lines {next} to {last} may or may not have been published, and none after \
                 them was; --from-line {next} repeats them, which is safe if they have idempotency keys"
            ),
        }
    }
}

pub(super) async fn run(file: &Path, first_line: u64, remote: &Remote) -> Outcome {
    let (bytes, client) = (input::open(file)?, Client::connect(&remote.target).await?);
    let (progress, stop) = (progress_bar(file)?, signals::catch(signals::STOP)?);
    let batches = Batches::read(progress.wrap_read(bytes), first_line)?;
    let account =
        Account { published: 0, duplicates: 0, next_line: first_line, unsure_through_line: None };
    let mut upload = Upload { client, stop: stop.clone(), progress, account, size: BATCH_EVENTS };
    let out_of_patience = async {
        stop.cancelled().await;
        sleep(LAST_ANSWER).await;
    };
    let outcome = tokio::select! {
        outcome = upload.send_all(&batches) => outcome,
        () = out_of_patience => Err(STOPPED.into()),
    };
    let Upload { progress, account, .. } = upload;
    progress.finish_and_clear();
    let printed = match outcome {
        _ if remote.json => say_json(serde_json::to_vec(&account)?),
        Ok(()) => say(format_args!("Published {}.", account.counts())),
        Err(_) => Ok(()),
    };
    outcome.map_err(|cause| format!("{cause}. {}.", account.explain_stop()))?;
    Ok(printed?)
}

/// It draws only on a terminal.
fn progress_bar(file: &Path) -> Outcome<ProgressBar> {
    let metadata = file.metadata().ok().filter(|it| it.is_file() && !input::is_stdin(file));
    let (bar, template) = match metadata {
        Some(it) => {
            (ProgressBar::new(it.len()), "{wide_bar} {bytes}/{total_bytes}, {msg}, {eta} left")
        }
        None => (ProgressBar::no_length(), "{spinner} {bytes}, {msg}"),
    };
    Ok(bar.with_style(ProgressStyle::with_template(template)?).with_message("0 events"))
}

struct Upload {
    client: Client,
    stop: CancellationToken,
    progress: ProgressBar,
    account: Account,
    /// The most events in a request. It shrinks to fit a rate or a proxy's size limit.
    size: usize,
}

impl Upload {
    async fn send_all(&mut self, batches: &Batches) -> Outcome {
        while let Some(batch) =
            self.stop.run_until_cancelled(batches.next()).await.ok_or(STOPPED)??
        {
            self.send(&batch).await?;
        }
        Ok(())
    }

    /// Publishes the batch, or all of it that comes before a line that the server refuses.
    async fn send(&mut self, batch: &Batch) -> Outcome {
        let (mut next, mut end) = (0, batch.lines.len());
        let (mut refused, mut failures) = (None, 0);
        while next < end {
            if self.stop.is_cancelled() {
                return Err(STOPPED.into());
            }
            let part = next..end.min(next + self.size);
            let lines = &batch.lines[part.clone()];
            let Err(error) = self.request(lines, batch.body(part.clone())).await else {
                (next, failures) = (part.end, 0);
                self.size = BATCH_EVENTS.min(self.size * 2);
                continue;
            };
            let refusal = if let RequestError::Refused(it) = &error { Some(it) } else { None };
            if let Some((index, bad)) = refusal.and_then(|it| blamed_line(it, lines)) {
                (end, refused) = (next + index, Some(bad));
                continue;
            }
            match refusal.map(|it| it.status) {
                Some(StatusCode::TOO_MANY_REQUESTS | StatusCode::PAYLOAD_TOO_LARGE)
                    if lines.len() > 1 =>
                {
                    self.size = lines.len() / 2;
                    continue;
                }
                Some(StatusCode::TOO_MANY_REQUESTS) => {}
                _ if failures < MOST_FAILURES && may_repeat(&error, lines) => failures += 1,
                _ => return Err(error.into()),
            }
            let pause = refusal.and_then(|it| it.retry_after).unwrap_or(PAUSE);
            self.stop.run_until_cancelled(sleep(pause.clamp(PAUSE, LONGEST_PAUSE))).await;
        }
        refused.map_or(Ok(()), |bad| Err(bad.into()))
    }

    /// Makes one request, with the account true at every moment, for it may be cut off.
    async fn request(&mut self, lines: &[Line], body: bytes::Bytes) -> Result<(), RequestError> {
        #[derive(Deserialize)]
        struct Answer {
            data: Vec<Item>,
        }
        #[derive(Deserialize)]
        struct Item {
            duplicate: bool,
        }
        let (account, last) = (&mut self.account, lines.last().map_or(0, |line| line.number));
        let unsure = account.unsure_through_line;
        account.unsure_through_line = unsure.max(Some(last));
        let answer =
            self.client.call(Method::POST, &self.client.in_workspace("/events/batch"), body).await;
        if answer.as_ref().is_err_and(changed_nothing) {
            account.unsure_through_line = unsure;
        }
        let Answer { data } = self.client.read(&answer?)?;
        let duplicates = data.iter().filter(|item| item.duplicate).count() as u64;
        account.duplicates += duplicates;
        account.published += data.len() as u64 - duplicates;
        account.next_line = last + 1;
        account.unsure_through_line = unsure.filter(|line| *line > last);
        self.progress.set_message(account.counts());
        Ok(())
    }
}

/// The event that a refusal names, as in `events[3].type`, and its line.
fn blamed_line(refusal: &Refusal, lines: &[Line]) -> Option<(usize, BadLine)> {
    let (index, _) = refusal.field.as_deref()?.strip_prefix("events[")?.split_once(']')?;
    let message = refusal.message.strip_prefix(&format!("events[{index}]"));
    let cause = message.unwrap_or(&refusal.message).trim_start_matches(['.', ':', ' ']).into();
    let index: usize = index.parse().ok()?;
    Some((index, BadLine { number: lines.get(index)?.number, cause }))
}

fn changed_nothing(error: &RequestError) -> bool {
    match error {
        RequestError::Unreachable { .. } => true,
        // Of the 503s, only this one is sure to come before the write.
        RequestError::Refused(refusal) => {
            !refusal.status.is_server_error() || refusal.message == Error::Overloaded.to_string()
        }
        RequestError::Lost { .. } | RequestError::Unwritten(_) => false,
    }
}

/// Whether the same request may succeed later, and could not publish an event twice.
fn may_repeat(error: &RequestError, lines: &[Line]) -> bool {
    let may_pass = match error {
        RequestError::Refused(refusal) => matches!(refusal.status.as_u16(), 502..=504),
        error => matches!(error, RequestError::Lost { .. }),
    };
    may_pass && (changed_nothing(error) || lines.iter().all(|line| line.has_key))
}
