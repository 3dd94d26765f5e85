//! A name server on loopback.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use hickory_resolver::Hosts;
use hickory_resolver::config::{NameServerConfig, ResolverConfig, ResolverOpts};
use hickory_resolver::proto::op::Message;
use hickory_resolver::proto::rr::{RData, Record, RecordType};
use tokio::net::UdpSocket;

use crate::transport::webhook::resolve::Sources;

/// `answer` gets a name with its final dot, and gives its addresses, or `None` to stay silent.
/// No answer may be cached.
pub async fn name_server(
    answer: impl Fn(&str, RecordType) -> Option<Vec<&'static str>> + 'static,
) -> Sources {
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let address = socket.local_addr().unwrap();
    actix_rt::spawn(async move {
        let mut packet = [0; 2048];
        while let Ok((length, client)) = socket.recv_from(&mut packet).await {
            let mut message = Message::from_vec(&packet[..length]).unwrap().into_response();
            let query = message.queries[0].clone();
            let Some(ips) = answer(&query.name().to_ascii(), query.query_type()) else { continue };
            let records = (ips.iter().map(|ip| RData::from(ip.parse::<IpAddr>().unwrap())))
                .filter(|data| data.record_type() == query.query_type())
                .map(|data| Record::from_rdata(query.name().clone(), 0, data));
            message.add_answers(records);
            socket.send_to(&message.to_vec().unwrap(), client).await.unwrap();
        }
    });
    let mut server = NameServerConfig::udp(address.ip());
    server.connections[0].port = address.port();
    let mut options = ResolverOpts::default();
    options.timeout = Duration::from_secs(300);
    let dns = Some((ResolverConfig::from_name_servers(vec![server]), options));
    Sources { dns, ..Sources::default() }
}

/// A hosts file, and no name server.
pub fn hosts(text: &str) -> Sources {
    let mut hosts = Hosts::default();
    hosts.read_hosts_conf(text.as_bytes()).unwrap();
    Sources { hosts: Arc::new(hosts), dns: None }
}
