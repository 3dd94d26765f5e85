//! The way to a receiver: names, address fallback, the guard at each connection, and proxies.

use std::cell::Cell;
use std::net::SocketAddr;
use std::rc::Rc;

use futures_util::future::join_all;
use hickory_resolver::proto::rr::RecordType;
use tokio::net::{TcpSocket, TcpStream};

use super::mock_dns::{hosts, name_server};
use super::mock_receiver::Receiver;
use super::*;

fn named(name: &str, receiver: &Receiver) -> String {
    format!("http://{name}:{}/hunter2?hunter2", receiver.address.port())
}

/// Holds an address without listening on it.
fn reserve(address: SocketAddr) -> std::io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.bind(address).map(|()| socket)
}

/// Listens with a full backlog, so that a further connection hangs. Keep the value alive.
async fn black_hole(address: SocketAddr) -> Option<impl Sized> {
    let listener = reserve(address).ok()?.listen(0).ok()?;
    Some((TcpStream::connect(address).await.ok()?, listener))
}

/// A CONNECT proxy that opens tunnels to `target` alone.
pub async fn proxy_to(target: SocketAddr) -> Receiver {
    Receiver::start(async move |mut peer| {
        if peer.request().await.unwrap().line == format!("CONNECT {target} HTTP/1.1") {
            let mut onward = TcpStream::connect(target).await.unwrap();
            peer.say("HTTP/1.0 200 Connection established\r\n\r\n").await;
            let _ = tokio::io::copy_bidirectional(&mut peer.stream, &mut onward).await;
        }
    })
    .await
}

pub fn through(proxy: &Receiver, settings: Settings) -> Settings {
    Settings { proxy: Some(format!("http://me:p%40ss@{}", proxy.address).into()), ..settings }
}

// Other systems have only one IPv4 loopback address.
#[cfg(target_os = "linux")]
#[actix_rt::test]
async fn dead_addresses_of_either_family_are_passed_over() {
    let closing = "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";
    let receiver =
        Receiver::start_on("127.0.0.4:0", None, async |peer| peer.always(closing).await).await;
    let at = |ip: &str| SocketAddr::new(ip.parse().unwrap(), receiver.address.port());
    let _hanging = (black_hole(at("127.0.0.2")).await.unwrap(), black_hole(at("::1")).await);
    let _refusing = reserve(at("127.0.0.3")).unwrap();
    let dns = name_server(|_, _| Some(vec!["::1", "127.0.0.2", "127.0.0.3", "127.0.0.4"])).await;
    let sender = sender_on(&network(&loopback(), dns), &named("hooks.example", &receiver));
    for _ in 0..5 {
        assert_eq!(send(&sender).await, CONFIRMED);
    }
}

#[actix_rt::test]
async fn a_hanging_look_up_delays_no_other_name_or_family() {
    let receiver = Receiver::answering(OK).await;
    let dns = name_server(|name, family| {
        (name == "quick.example." && family == RecordType::A).then(|| vec!["127.0.0.1"])
    });
    let sources = Sources { dns: dns.await.dns, ..hosts("127.0.0.1 listed.example") };
    let network = network(&loopback(), sources);
    let hanging = webhook(&named("hanging.example", &receiver));
    let stuck = Sender::new(&network, SUBSCRIPTION, &hanging);
    let stuck = actix_rt::spawn(join_all((0..600).map(|_| stuck.send(&event("1")))));
    for name in ["quick.example", "listed.example"] {
        assert_eq!(send(&sender_on(&network, &named(name, &receiver))).await, CONFIRMED);
    }
    assert!(!stuck.is_finished());
    let hasty = Sender::new(&network, SUBSCRIPTION, &Webhook { timeout_ms: 50, ..hanging });
    assert_fails(send(&hasty).await, Failure::Timeout, "");
}

#[actix_rt::test]
async fn connections_that_open_together_share_a_look_up() {
    let receiver = Receiver::answering(OK).await;
    let queries = Rc::new(Cell::new(0));
    let counter = queries.clone();
    let dns = name_server(move |_, _| {
        counter.update(|count| count + 1);
        Some(vec!["127.0.0.1"])
    });
    let sender = sender_on(&network(&loopback(), dns.await), &named("hooks.example", &receiver));
    assert_eq!(join_all([(); 30].map(|()| send(&sender))).await, [CONFIRMED; 30]);
    assert!(queries.get() < 30, "{} queries", queries.get());
}

#[actix_rt::test]
async fn the_machines_hosts_file_is_honoured() {
    let receiver = Receiver::answering(OK).await;
    let network = Arc::new(Network::new(&allowing(&["127.0.0.1/32"])).unwrap());
    assert_eq!(send(&sender_on(&network, &named("localhost", &receiver))).await, CONFIRMED);
}

#[actix_rt::test]
async fn a_failure_gives_its_reason_and_never_the_path() {
    let refusing = reserve(([127, 0, 0, 1], 0).into()).unwrap();
    let port = refusing.local_addr().unwrap().port();
    let empty = name_server(|_, _| Some(vec![])).await;
    for (sources, host, reason) in [
        (Sources::default(), "127.0.0.1", "connect: Connection refused"),
        (Sources::default(), "hooks.example", "dns: no name server"),
        (empty, "hooks.example", "dns: the name has no address"),
    ] {
        let url = format!("http://{host}:{port}/hunter2?hunter2");
        let verdict = send(&sender_on(&network(&loopback(), sources), &url)).await;
        assert!(!format!("{verdict:?}").contains("hunter2"));
        assert_fails(verdict, Failure::Network, reason);
    }
}

#[actix_rt::test]
async fn a_name_that_moves_to_a_blocked_address_is_not_dialled_even_by_a_proxy() {
    let receiver = Receiver::answering(OK).await;
    let (proxy, port) = (proxy_to(receiver.address).await, receiver.address.port());
    let direct = Settings { allow_ports: vec![port], ..allowing(&["127.0.0.2/32"]) };
    for settings in [through(&proxy, direct.clone()), direct] {
        for scheme in ["http", "https"] {
            let address = Rc::new(Cell::new("127.0.0.2"));
            let current = address.clone();
            let dns = name_server(move |_, _| Some(vec![current.get()])).await;
            let (network, url) = (network(&settings, dns), format!("{scheme}://a.example:{port}"));
            assert_eq!(network.check_url(&url, "url").await, Ok(()));
            for moved in ["127.0.0.1", "::ffff:127.0.0.1"] {
                address.set(moved);
                let verdict = send(&sender_on(&network, &url)).await;
                assert_fails(verdict, Failure::DestinationBlocked, "allow_networks");
            }
        }
    }
    assert_eq!((receiver.connections(), proxy.connections()), (0, 0));
}

#[actix_rt::test]
async fn an_address_that_is_no_longer_allowed_is_not_dialled() {
    let receiver = Receiver::answering(OK).await;
    for settings in [Settings::default(), allowing(&["127.0.0.2/32"])] {
        let network = network(&settings, Sources::default());
        for host in ["127.0.0.1", "[::ffff:127.0.0.1]", "2130706433", "0x7f.1"] {
            let verdict = send(&sender_on(&network, &named(host, &receiver))).await;
            assert_fails(verdict, Failure::DestinationBlocked, "allow_networks");
        }
    }
    assert_eq!(receiver.connections(), 0);
}

#[actix_rt::test]
async fn a_redirect_is_a_failure_and_is_not_followed() {
    let other = Receiver::answering(OK).await;
    for status in [301, 302, 303, 307, 308] {
        let head = format!("HTTP/1.1 {status} Go\r\nlocation: {}\r\n", other.url());
        let receiver = Receiver::answering(head + "content-length: 0\r\n\r\n").await;
        assert_fails(send(&sender(&receiver.url())).await, Failure::Status(status), "");
    }
    assert_eq!(other.connections(), 0);
}

#[actix_rt::test]
async fn a_proxy_is_asked_for_the_checked_address_and_its_password_goes_no_further() {
    let receiver = Receiver::answering(OK).await;
    let proxy = proxy_to(receiver.address).await;
    let network = network(&through(&proxy, loopback()), hosts("127.0.0.1 hooks.example"));
    let sender = sender_on(&network, &named("hooks.example", &receiver));
    assert_eq!([send(&sender).await, send(&sender).await], [CONFIRMED; 2]);
    assert_eq!(proxy.connections(), 1);
    assert_eq!(proxy.requests()[0].headers["proxy-authorization"], "Basic bWU6cEBzcw==");
    assert!(!receiver.requests()[0].headers.contains_key("proxy-authorization"));
}

#[actix_rt::test]
async fn a_proxys_answer_is_never_taken_for_the_receivers() {
    let receiver = Receiver::answering(OK).await;
    for (answer, reason) in [
        ("HTTP/1.1 407 Who\r\n\r\n".into(), "proxy: it refused the tunnel with 407"),
        (OK.repeat(2), "proxy: it sent data"),
    ] {
        let proxy = Receiver::answering(answer).await;
        let network = network(&through(&proxy, loopback()), Sources::default());
        assert_fails(send(&sender_on(&network, &receiver.url())).await, Failure::Network, reason);
    }
    assert_eq!(receiver.connections(), 0);
}
