//! Just enough HTTP/1.1, with nothing between a test and the bytes.

use std::fmt::{self, Write as _};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use serde_json::Value;

use super::PATIENCE;

/// By lower-case name.
#[derive(Debug, Clone, Default)]
pub struct Headers(pub Vec<(String, String)>);

impl Headers {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }
}

fn read_line(input: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    input.read_line(&mut line)?;
    if line.ends_with('\n') {
        Ok(line.trim_end().into())
    } else {
        Err(ErrorKind::UnexpectedEof.into())
    }
}

/// Reads a message's head, and returns the second word of its first line: a target or a status.
pub(super) fn read_head(input: &mut impl BufRead) -> io::Result<(String, Headers)> {
    let word = read_line(input)?.split(' ').nth(1).ok_or(ErrorKind::InvalidData)?.to_owned();
    let mut headers = Headers::default();
    while let Some((name, value)) = read_line(input)?.split_once(':') {
        headers.0.push((name.to_ascii_lowercase(), value.trim().to_owned()));
    }
    Ok((word, headers))
}

/// The last chunk is empty.
pub(super) fn read_chunk(input: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut chunk =
        vec![0; usize::from_str_radix(&read_line(input)?, 16).map_err(io::Error::other)?];
    input.read_exact(&mut chunk)?;
    read_line(input)?;
    Ok(chunk)
}

pub(super) fn read_body(input: &mut impl BufRead, headers: &Headers) -> io::Result<Vec<u8>> {
    let length = headers.get("content-length").map_or(Ok(0), str::parse);
    let mut body = vec![0; length.map_err(io::Error::other)?];
    input.read_exact(&mut body)?;
    if headers.get("transfer-encoding") == Some("chunked") {
        while let Some(chunk) = Some(read_chunk(input)?).filter(|chunk| !chunk.is_empty()) {
            body.extend(chunk);
        }
    }
    Ok(body)
}

/// One connection, which can carry any number of requests.
pub struct Connection(pub(super) BufReader<TcpStream>);

impl Connection {
    pub fn open(address: SocketAddr) -> io::Result<Self> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        Ok(Self(BufReader::new(socket)))
    }

    /// For writing what is not quite HTTP.
    pub fn socket(&mut self) -> &mut TcpStream {
        self.0.get_mut()
    }

    /// Adds `host` and `content-length`, unless `headers` has them.
    pub fn send(
        &mut self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> io::Result<()> {
        let (host, length) = (self.socket().peer_addr()?.to_string(), body.len().to_string());
        let mut usual = vec![("host", host.as_str()), ("content-length", &length)];
        usual.retain(|(name, _)| headers.iter().all(|(given, _)| given != name));
        let mut head = format!("{method} {path} HTTP/1.1\r\n");
        for (name, value) in usual.iter().chain(headers) {
            write!(head, "{name}: {value}\r\n").unwrap();
        }
        self.socket().write_all(&[head.as_bytes(), b"\r\n", body].concat())
    }

    /// Leaves a response's body unread.
    pub fn receive_head(&mut self) -> io::Result<Response> {
        let (status, headers) = read_head(&mut self.0)?;
        Ok(Response {
            status: status.parse().map_err(io::Error::other)?,
            headers,
            body: Vec::new(),
        })
    }

    pub fn receive(&mut self) -> io::Result<Response> {
        let head = self.receive_head()?;
        Ok(Response { body: read_body(&mut self.0, &head.headers)?, ..head })
    }

    pub fn request(
        &mut self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> io::Result<Response> {
        // A server may refuse a request, and close, before it has read all of it.
        let sent = self.send(method, path, headers, body);
        self.receive().map_err(|error| sent.err().unwrap_or(error))
    }

    /// What has arrived and is still unread, without waiting.
    pub fn arrived(&mut self) -> Vec<u8> {
        self.socket().set_nonblocking(true).unwrap();
        let bytes = self.0.fill_buf().unwrap_or_default().to_vec();
        self.socket().set_nonblocking(false).unwrap();
        bytes
    }

    /// Reads until the peer closes, and says whether it did before patience ran out.
    pub fn is_closed_in_time(&mut self) -> bool {
        !matches!(self.0.read_to_end(&mut Vec::new()), Err(error) if error.kind() == ErrorKind::WouldBlock)
    }
}

#[derive(Clone)]
pub struct Response {
    pub status: u16,
    pub headers: Headers,
    pub body: Vec<u8>,
}

impl Response {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    /// `null` for an empty body.
    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_slice(&self.body) {
            Ok(value) => value,
            Err(_) if self.body.is_empty() => Value::Null,
            Err(error) => panic!("{error} in {self:?}"),
        }
    }

    /// The JSON body of an answer that must have this status.
    #[track_caller]
    pub fn expect(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{self:?}");
        self.json()
    }

    /// The `error` of an answer that must be this refusal.
    #[track_caller]
    pub fn refused(&self, status: u16, code: &str) -> Value {
        let error = self.expect(status)["error"].take();
        assert_eq!(error["code"], code, "{self:?}");
        assert!(error["message"].as_str().is_some_and(|text| !text.is_empty()), "{self:?}");
        error
    }

    /// The answer must be a 422 that blames this field, or a part of it.
    #[track_caller]
    pub fn invalid(&self, field: &str) {
        let error = self.refused(422, "validation_failed");
        let blamed = error["field"].as_str().unwrap_or_default();
        assert!(blamed.starts_with(field), "expected the field {field}: {self:?}");
    }
}

impl fmt::Debug for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:.2000}", self.status, self.text())
    }
}
