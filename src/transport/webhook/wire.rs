//! A connection as awc sees it.
//!
//! awc takes an interim response for the final one, refuses heads that other clients accept, reads
//! nothing until the request is written, and pools a connection whatever followed the response.
//! So the wire reads each head itself and gives awc a plain one in its place. It then passes on no
//! byte past the body's end, so that any surplus is still there when the pool checks the connection.

use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use actix_rt::net::{ActixStream, Ready};
use bytes::{Buf, BufMut, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use super::fault::Fault;
use super::guard::Zone;
use super::head::{Framing, Head, HeadReader};
use super::sockets::Slot;

/// In the head that awc is given, marks an answer from inside `allow_networks`.
pub(super) const INTERNAL: &str = "internal";
/// How long the rest of a request may stall after an early 2xx.
const UPLOAD_STALL: Duration = Duration::from_secs(1);
const READ_BYTES: usize = 4096;

pub(super) type Socket = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// It holds no buffer while it is idle or waiting.
pub(super) struct Wire {
    socket: Socket,
    zone: Zone,
    slot: Slot,
    phase: Phase,
    upload: Upload,
    /// Whether an earlier request was answered here.
    reused: bool,
    /// Read from the socket and not yet passed on.
    unread: Bytes,
}

enum Phase {
    /// A request is going out, or its answer is awaited.
    Asking(HeadReader),
    /// The head is read, and awc has yet to be told.
    Answered(Head),
    /// A body is passed on, with this much of a known length left; and then the connection is idle.
    Relaying(u64),
}

enum Upload {
    Flowing,
    Stalled(Pin<Box<Sleep>>),
    /// The rest of the request is thrown away, so that awc goes on to read the answer.
    Abandoned,
}

impl Wire {
    pub fn new(socket: Socket, zone: Zone, slot: Slot) -> Self {
        let phase = Phase::Asking(HeadReader::default());
        Self {
            socket,
            zone,
            slot,
            phase,
            upload: Upload::Flowing,
            reused: false,
            unread: Bytes::new(),
        }
    }

    /// Reads until the final head is known, if it is not yet.
    fn poll_head(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        let mut space = [MaybeUninit::uninit(); READ_BYTES];
        while let Phase::Asking(reader) = &mut self.phase {
            let mut buffer = ReadBuf::uninit(&mut space);
            let read = ready!(Pin::new(&mut self.socket).poll_read(cx, &mut buffer));
            let mut bytes = buffer.filled();
            let head = if !bytes.is_empty() {
                reader.feed(&mut bytes).map_err(|error| Fault::Network(format!("http: {error}")))?
            } else if self.reused && reader.is_untouched() {
                return Poll::Ready(Err(Fault::Stale));
            } else {
                Some(reader.cut_short().ok_or_else(|| closed_early(read))?)
            };
            if let Some(head) = head {
                self.accept(head, bytes)?;
            }
        }
        Poll::Ready(Ok(()))
    }

    fn accept(&mut self, mut head: Head, rest: &[u8]) -> Result<(), Fault> {
        // Some servers announce the end of an idle connection so. It answers no request.
        if self.reused && head.status == 408 && !head.reusable {
            return Err(Fault::Stale);
        }
        if head.is_success() && head.framing == Framing::Length(rest.len() as u64) {
            // The usual case: nobody wants this body, and it is all here.
            head.framing = Framing::Length(0);
        } else {
            self.unread = Bytes::copy_from_slice(rest);
        }
        self.phase = Phase::Answered(head);
        Ok(())
    }

    fn write_plain_head(&self, head: Head, out: &mut impl Write) -> io::Result<()> {
        if head.status == 200 {
            out.write_all(b"HTTP/1.1 200 \r\n")?;
        } else {
            write!(out, "HTTP/1.1 {} \r\n", head.status)?;
        }
        match head.framing {
            Framing::Length(0) => out.write_all(b"content-length: 0\r\n")?,
            Framing::Length(length) => write!(out, "content-length: {length}\r\n")?,
            Framing::Chunked => out.write_all(b"transfer-encoding: chunked\r\n")?,
            Framing::UntilClose => {}
        }
        if !head.reusable
            || matches!(self.upload, Upload::Abandoned)
            || !self.slot.is_worth_keeping()
        {
            out.write_all(b"connection: close\r\n")?;
        }
        if let Some(seconds) = head.retry_after_seconds {
            write!(out, "retry-after: {seconds}\r\n")?;
        }
        if self.zone == Zone::Internal && !head.is_success() {
            write!(out, "{INTERNAL}: 1\r\n")?;
        }
        out.write_all(b"\r\n")
    }

    /// Passes on what is left of a known length, or else one line: a chunked body ends with one.
    fn poll_relay(
        &mut self,
        cx: &mut Context<'_>,
        left: u64,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            let mut space = [MaybeUninit::uninit(); READ_BYTES];
            let mut buffer = ReadBuf::uninit(&mut space);
            ready!(Pin::new(&mut self.socket).poll_read(cx, &mut buffer))?;
            self.unread = Bytes::copy_from_slice(buffer.filled());
        }
        let wanted = match left {
            0 => self.unread.iter().position(|byte| *byte == b'\n').map(|end| end + 1),
            left => usize::try_from(left).ok(),
        };
        let length = wanted.unwrap_or(usize::MAX).min(self.unread.len()).min(out.remaining());
        out.put_slice(&self.unread[..length]);
        self.unread.advance(length);
        if self.unread.is_empty() {
            self.unread = Bytes::new();
        }
        self.phase = Phase::Relaying(left.saturating_sub(length as u64));
        Poll::Ready(Ok(()))
    }

    /// Runs a write or a flush. `None` means that the request has been abandoned.
    fn poll_upload<T>(
        &mut self,
        cx: &mut Context<'_>,
        step: impl FnOnce(Pin<&mut Socket>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<Option<T>>> {
        if matches!(self.upload, Upload::Abandoned) {
            return Poll::Ready(Ok(None));
        }
        match step(Pin::new(&mut self.socket), cx) {
            Poll::Ready(Ok(done)) => {
                self.upload = Upload::Flowing;
                return Poll::Ready(Ok(Some(done)));
            }
            // The receiver may have answered before it closed. The next read finds out.
            Poll::Ready(Err(_)) => {}
            Poll::Pending => {
                ready!(self.poll_head(cx))?;
                // A receiver that says 2xx first and reads afterwards must still get the event.
                if matches!(&self.phase, Phase::Answered(head) if head.is_success()) {
                    if matches!(self.upload, Upload::Flowing) {
                        self.upload = Upload::Stalled(Box::pin(sleep(UPLOAD_STALL)));
                    }
                    if let Upload::Stalled(timer) = &mut self.upload {
                        ready!(timer.as_mut().poll(cx));
                    }
                }
            }
        }
        self.upload = Upload::Abandoned;
        Poll::Ready(Ok(None))
    }

    fn tcp(&self) -> &TcpStream {
        match &self.socket {
            Either::Left(tcp) => tcp,
            Either::Right(tls) => tls.get_ref().0,
        }
    }
}

fn closed_early(read: io::Result<()>) -> Fault {
    Fault::Network(match read {
        Err(error) if error.kind() == io::ErrorKind::InvalidData => format!("tls: {error}"),
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => format!("http: {error}"),
        _ => "http: the receiver closed the connection with no answer".into(),
    })
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            match self.phase {
                Phase::Asking(_) => ready!(self.poll_head(cx))?,
                Phase::Answered(head) => {
                    let left = if let Framing::Length(length) = head.framing { length } else { 0 };
                    self.phase = Phase::Relaying(left);
                    // awc always offers at least 1 KiB, several times the longest plain head.
                    return Poll::Ready(self.write_plain_head(head, &mut out.writer()));
                }
                Phase::Relaying(left) => return self.poll_relay(cx, left, out),
            }
        }
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        // awc never writes once it has begun to read, so this is the start of the next request.
        if matches!(self.phase, Phase::Relaying(_)) {
            self.phase = Phase::Asking(HeadReader::default());
            self.reused = true;
        }
        self.poll_upload(cx, |socket, cx| socket.poll_write(cx, bytes))
            .map_ok(|written| written.unwrap_or(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_upload(cx, AsyncWrite::poll_flush).map_ok(drop)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

/// Sends TLS's close_notify if that takes no wait: receivers log an error when it is missing.
impl Drop for Wire {
    fn drop(&mut self) {
        if let Either::Right(tls) = &mut self.socket {
            let _ = Pin::new(tls).poll_shutdown(&mut Context::from_waker(Waker::noop()));
        }
    }
}

impl ActixStream for Wire {
    fn poll_read_ready(&self, cx: &mut Context<'_>) -> Poll<io::Result<Ready>> {
        ActixStream::poll_read_ready(self.tcp(), cx)
    }

    fn poll_write_ready(&self, cx: &mut Context<'_>) -> Poll<io::Result<Ready>> {
        ActixStream::poll_write_ready(self.tcp(), cx)
    }
}

impl std::fmt::Debug for Wire {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Wire").finish_non_exhaustive()
    }
}
