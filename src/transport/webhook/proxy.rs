//! Tunnels through an HTTP CONNECT proxy.

use std::net::SocketAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use url::{Host, Position, Url};

use super::fault::Fault;
use super::head::HeadReader;
use crate::error::{Error, Result};
use crate::signing::Secret;

pub(super) struct Proxy {
    pub host: Host,
    pub port: u16,
    /// A whole header line, or nothing.
    authorization: String,
}

impl Proxy {
    pub fn parse(url: &Secret) -> Result<Self> {
        // The URL may hold a password, so it is not quoted.
        let expected = || Error::Startup("proxy: expected http://[user:password@]host:port".into());
        let url = Url::parse(url.expose()).map_err(|_| expected())?;
        let ("http", Some(host), Some(port), "/") =
            (url.scheme(), url.host(), url.port_or_known_default(), &url[Position::BeforePath..])
        else {
            return Err(expected());
        };
        let authorization = match (url.username(), url.password().unwrap_or_default()) {
            ("", "") => String::new(),
            (user, password) => {
                let pair: Vec<u8> = percent_decode_str(&format!("{user}:{password}")).collect();
                format!("proxy-authorization: Basic {}\r\n", BASE64_STANDARD.encode(pair))
            }
        };
        Ok(Self { host: host.to_owned(), port, authorization })
    }

    /// Turns a connection to the proxy into one to `address`.
    ///
    /// The proxy is given the address that was checked, and no name that it could resolve otherwise.
    pub async fn tunnel(&self, stream: &mut TcpStream, address: SocketAddr) -> Result<(), Fault> {
        let broken = |error| Fault::before_sending("proxy", &error);
        let refused = |reason: &str| Fault::Network(format!("proxy: {reason}"));
        let request =
            format!("CONNECT {address} HTTP/1.1\r\nhost: {address}\r\n{}\r\n", self.authorization);
        stream.write_all(request.as_bytes()).await.map_err(broken)?;

        let mut reader = HeadReader::default();
        let mut buffer = [0; 512];
        loop {
            let length = stream.read(&mut buffer).await.map_err(broken)?;
            if length == 0 {
                return Err(refused("it closed the connection with no answer"));
            }
            let mut bytes = &buffer[..length];
            match reader.feed(&mut bytes).map_err(|error| refused(&error.to_string()))? {
                None => {}
                Some(head) if !head.is_success() => {
                    return Err(refused(&format!("it refused the tunnel with {}", head.status)));
                }
                Some(_) if bytes.is_empty() => return Ok(()),
                Some(_) => return Err(refused("it sent data before the request")),
            }
        }
    }
}
