//! Just enough HTTP/1.1, with no allocation for each message.

use std::io::Write;
use std::net::Ipv4Addr;

use bytes::{Buf, BytesMut};
use httparse::{EMPTY_HEADER, Header, Status};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::PATIENCE;
use crate::Result;

const MOST_HEADERS: usize = 24;
const READ_BYTES: usize = 4096;

pub struct Wire<S = TcpStream> {
    stream: S,
    buffer: BytesMut,
    /// The front of `buffer` that the caller has been given already.
    spent: usize,
}

impl Wire {
    pub async fn connect(port: u16) -> Result<Self> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        stream.set_nodelay(true)?;
        Ok(Self::new(stream))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Wire<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, buffer: BytesMut::new(), spent: 0 }
    }

    pub async fn send(&mut self, message: &[u8]) -> Result {
        self.stream.write_all(message).await?;
        Ok(self.stream.flush().await?)
    }

    /// The next request: its path, which must be a number, and its body.
    pub async fn request(&mut self) -> Result<(u8, &[u8])> {
        self.next(|bytes| {
            let mut headers = [EMPTY_HEADER; MOST_HEADERS];
            let mut request = httparse::Request::new(&mut headers);
            let Status::Complete(head) = request.parse(bytes)? else { return Ok(None) };
            let path = request.path.unwrap_or_default().trim_start_matches('/').parse()?;
            Ok(Some((path, head, content_length(request.headers)?)))
        })
        .await
    }

    /// Sends a request, and returns the status and body. A chunked body is left for [`Self::chunk`].
    pub async fn exchange(&mut self, request: &[u8]) -> Result<(u16, &[u8])> {
        self.send(request).await?;
        let response = self.next(|bytes| {
            let mut headers = [EMPTY_HEADER; MOST_HEADERS];
            let mut response = httparse::Response::new(&mut headers);
            let Status::Complete(head) = response.parse(bytes)? else { return Ok(None) };
            Ok(Some((response.code.unwrap_or_default(), head, content_length(response.headers)?)))
        });
        tokio::time::timeout(PATIENCE, response).await?
    }

    pub async fn chunk(&mut self) -> Result<&[u8]> {
        let chunk = self.next(|bytes| {
            let parsed = httparse::parse_chunk_size(bytes).map_err(|error| error.to_string())?;
            let Status::Complete((head, length)) = parsed else { return Ok(None) };
            Ok(Some(((), head, length as usize + 2)))
        });
        Ok(chunk.await?.1.strip_suffix(b"\r\n").ok_or("a chunk has no end")?)
    }

    /// Reads until `parse` finds a whole head, and then the body whose length it gives.
    async fn next<T>(
        &mut self,
        parse: impl Fn(&[u8]) -> Result<Option<(T, usize, usize)>>,
    ) -> Result<(T, &[u8])> {
        self.buffer.advance(std::mem::take(&mut self.spent));
        let (found, head, body) = loop {
            if !self.buffer.is_empty()
                && let Some(parsed) = parse(&self.buffer)?
            {
                break parsed;
            }
            self.read(READ_BYTES).await?;
        };
        while self.buffer.len() < head + body {
            self.read(head + body - self.buffer.len()).await?;
        }
        self.spent = head + body;
        Ok((found, &self.buffer[head..self.spent]))
    }

    async fn read(&mut self, room: usize) -> Result {
        self.buffer.reserve(room);
        ensure!(self.stream.read_buf(&mut self.buffer).await? > 0, "the connection closed");
        Ok(())
    }
}

fn content_length(headers: &[Header]) -> Result<usize> {
    match headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length")) {
        Some(header) => Ok(str::from_utf8(header.value)?.parse()?),
        None => Ok(0),
    }
}

/// The header line that presents an API key.
pub fn bearer(key: &str) -> String {
    format!("authorization: Bearer {key}")
}

/// Replaces `out` with a request. `credential` is a header line.
pub fn write_request(out: &mut Vec<u8>, method: &str, path: &str, credential: &str, body: &[u8]) {
    out.clear();
    // Writing to a Vec cannot fail.
    let _ = write!(
        out,
        "{method} {path} HTTP/1.1\r\nhost: 127.0.0.1\r\n{credential}\r\n\
         content-type: application/json\r\ncontent-length: {}\r\n\r\n",
        body.len()
    );
    out.extend_from_slice(body);
}
