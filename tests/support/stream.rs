//! A reader of Server-Sent Events.

use std::collections::VecDeque;
use std::io::{BufRead, ErrorKind};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::http::read_chunk;
use super::{Connection, PATIENCE};

pub struct EventStream {
    connection: Connection,
    unread: VecDeque<u8>,
}

impl EventStream {
    /// The connection's next bytes are a chunked body.
    pub(super) fn new(connection: Connection) -> Self {
        Self { connection, unread: VecDeque::new() }
    }

    /// The next event's data as it was sent, or `None` once the server has ended the stream.
    #[track_caller]
    pub fn next_text(&mut self) -> Option<String> {
        let (began, mut data) = (Instant::now(), Vec::new());
        loop {
            assert!(began.elapsed() < PATIENCE, "the stream has only kept itself alive");
            let line = self.line()?;
            match line.strip_prefix("data:") {
                Some(text) => data.push(text.strip_prefix(' ').unwrap_or(text).to_owned()),
                None if line.is_empty() && !data.is_empty() => return Some(data.join("\n")),
                None => {}
            }
        }
    }

    #[track_caller]
    pub fn item(&mut self) -> Value {
        serde_json::from_str(&self.next_text().expect("the stream has ended")).unwrap()
    }

    /// Whether no event comes in this time.
    pub fn is_quiet_for(&mut self, span: Duration) -> bool {
        std::thread::sleep(span);
        let bytes: Vec<u8> = self.unread.iter().copied().chain(self.connection.arrived()).collect();
        !String::from_utf8_lossy(&bytes).contains("data:")
    }

    #[track_caller]
    fn line(&mut self) -> Option<String> {
        while !self.unread.contains(&b'\n') {
            match read_chunk(&mut self.connection.0) {
                Ok(chunk) if !chunk.is_empty() => self.unread.extend(chunk),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    panic!("the stream is silent")
                }
                _ => return None,
            }
        }
        let mut line = String::new();
        self.unread.read_line(&mut line).unwrap();
        Some(line.trim_end_matches(['\r', '\n']).to_owned())
    }
}
