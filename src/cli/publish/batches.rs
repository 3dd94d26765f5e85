//! Gathering lines into batches on one thread, while another sends the batch before.

use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;
use std::{mem, thread};

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use super::lines::{self, BadLine, Line};
use crate::bus::limits::{BATCH_BYTES, BATCH_EVENTS};
use crate::cli::input;

/// A batch ends with the line that passes this size, well inside the server's limit.
const FULL_BYTES: usize = BATCH_BYTES / 4;
const READ_BYTES: usize = 256 * 1024;

#[derive(Default)]
pub(super) struct Batch {
    pub lines: Vec<Line>,
    /// The events, each after a comma.
    json: Vec<u8>,
    /// Where each one's comma lies.
    starts: Vec<usize>,
}

impl Batch {
    fn is_full(&self) -> bool {
        self.lines.len() >= BATCH_EVENTS || self.json.len() >= FULL_BYTES
    }

    fn push(&mut self, line: Line, json: &[u8]) {
        self.lines.push(line);
        self.starts.push(self.json.len());
        self.json.push(b',');
        self.json.extend_from_slice(json);
    }

    /// The request for some of its events, at least one.
    pub fn body(&self, events: Range<usize>) -> Bytes {
        let end = self.starts.get(events.end).copied().unwrap_or(self.json.len());
        [br#"{"events":["#, &self.json[self.starts[events.start] + 1..end], b"]}"].concat().into()
    }
}

/// The sender takes whatever has gathered, so a fast file makes full batches and a slow pipe
/// holds no event back.
#[derive(Default)]
pub(super) struct Batches {
    gathered: Mutex<Gathered>,
    room: Condvar,
    news: Notify,
}

#[derive(Default)]
struct Gathered {
    batch: Batch,
    end: Option<Result<(), BadLine>>,
}

impl Batches {
    /// Starts reading. The thread is never joined, since it may wait on standard input for ever.
    pub fn read(bytes: impl Read + Send + 'static, first_line: u64) -> io::Result<Arc<Self>> {
        let batches = Arc::new(Self::default());
        let shared = batches.clone();
        thread::Builder::new().spawn(move || {
            let text = BufReader::with_capacity(READ_BYTES, input::decoded(bytes));
            let end = lines::read(text, first_line, |line, json| shared.add(line, json));
            shared.gathered.lock().end = Some(end);
            shared.news.notify_one();
        })?;
        Ok(batches)
    }

    fn add(&self, line: Line, json: &[u8]) {
        let mut gathered = self.gathered.lock();
        self.room.wait_while(&mut gathered, |gathered| gathered.batch.is_full());
        gathered.batch.push(line, json);
        if gathered.batch.lines.len() == 1 {
            self.news.notify_one();
        }
    }

    /// The next batch, or `None` at the end. A bad line comes after all the lines before it.
    pub async fn next(&self) -> Result<Option<Batch>, BadLine> {
        loop {
            {
                let mut gathered = self.gathered.lock();
                if !gathered.batch.lines.is_empty() {
                    self.room.notify_one();
                    return Ok(Some(mem::take(&mut gathered.batch)));
                }
                if let Some(end) = gathered.end.take() {
                    return end.map(|()| None);
                }
            }
            self.news.notified().await;
        }
    }
}
