//! Receivers that bend HTTP, TLS, and where deliveries may go: one case of each, end to end.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use crate::common::*;
use crate::support::*;

/// Publishes one event, and returns the attempt at it.
fn attempt(subscription: &Subscription) -> Value {
    let id = subscription.api.publish("order.paid", json!(1));
    subscription.api.wait_for_list(&format!("events/{id}/attempts"), 1).remove(0)
}

#[test]
fn an_interim_response_is_skipped_and_its_final_one_answers_no_other_request() {
    let server = Server::start();
    let hints = "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 500 Oh\r\ncontent-length: 0\r\n\r\n";
    let receiver = Receiver::new(|it| {
        if it.try_number == 1 { Reply::Bytes(hints.into()) } else { Reply::status(200) }
    });
    let subscription = server.webhook(&receiver, retrying(1, 1));
    server.publish_many(1);
    let attempts = server.wait_for_list(&subscription.at("attempts"), 2);
    assert_eq!([&attempts[1]["status"], &attempts[0]["status"]], [500, 200]);
}

#[test]
fn an_endless_body_is_a_success_and_a_dripping_head_a_timeout() {
    let server = Server::start();
    let endless = |start: &'static [u8], piece: &'static [u8], pause| {
        Receiver::new(move |_| {
            Reply::Custom(Box::new(move |socket| {
                socket.write_all(start)?;
                loop {
                    socket.write_all(piece)?;
                    thread::sleep(ms(pause));
                }
            }))
        })
    };
    let body = endless(b"HTTP/1.1 200 OK\r\n\r\n", &[b'x'; 8192], 0);
    assert_eq!(attempt(&server.webhook(&body, json!({})))["error"], Value::Null);

    let head = endless(b"HTTP/1.1 200 OK\r\nx-slow: ", b"z", 10);
    let brief = json!({ "delivery": { "timeout_ms": 200 } });
    let timed_out = attempt(&server.new_workspace("other").webhook(&head, brief));
    assert_eq!(timed_out["error"], "webhook_timeout");
    assert!(timed_out.number("duration_ms") >= 199);
}

#[test]
fn a_connection_that_closes_as_it_is_reused_costs_no_attempt() {
    thread_local!(static USED: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });
    let server = Server::start();
    let receiver =
        Receiver::new(|_| if USED.replace(true) { Reply::Close } else { Reply::status(200) });
    let subscription =
        server.webhook(&receiver, merged(no_retries(), json!({ "max_in_flight": 1 })));
    server.publish_many(10);
    subscription.wait_for_health(json!({ "delivered": 10, "failed_attempts": 0 }));
    assert!(receiver.count() > 10, "no connection was reused");
}

#[test]
fn a_redirect_is_a_failure_and_is_not_followed() {
    let (server, target) = (Server::start(), Receiver::ok());
    let location = target.url();
    let redirecting = Receiver::new(move |_| Reply::full(307, &[("location", &location)], ""));
    assert_eq!(attempt(&server.webhook(&redirecting, json!({})))["error"], "webhook_status_307");
    assert_eq!(target.connections(), 0);
}

#[test]
fn a_private_authority_is_trusted_once_ca_file_names_it() {
    let (mut server, authority) = (Server::start(), Authority::generate());
    let [right, wrong] = ["127.0.0.1", "another.test"]
        .map(|name| Receiver::tls(authority.server_config(name), |_| Reply::status(200)));
    let subscription = server.webhook(&right, no_retries());
    let assert_tls_fails = |subscription| {
        let failed = attempt(subscription);
        assert!(
            failed["error"] == "webhook_network" && failed.text("response").starts_with("tls:"),
            "{failed}"
        );
    };
    assert_tls_fails(&subscription);

    server.configure(|setup| setup.set("ca_file", authority.file().display()));
    server.restart();
    assert_eq!(attempt(&subscription)["status"], 200);
    assert_tls_fails(&server.new_workspace("other").webhook(&wrong, no_retries()));
    assert_eq!((right.count(), wrong.count()), (1, 0));
}

#[test]
fn a_name_is_reached_at_whichever_of_its_addresses_listens() {
    let (server, receiver) =
        (Server::with("allow_networks", "127.0.0.1/32,::1/128"), Receiver::ok());
    let url = format!("http://localhost:{}/", receiver.address().port());
    assert_eq!(
        attempt(&server.webhook(&receiver, json!({ "delivery": { "url": url } })))["status"],
        200
    );
}

#[test]
fn loopback_is_refused_however_it_is_written_and_under_todays_settings() {
    let (mut server, receiver, port_only) = (Server::start(), Receiver::ok(), Receiver::ok());
    let subscription = server.webhook(&receiver, no_retries());
    server.configure(|setup| setup.set("allow_networks", port_only.address()));
    server.restart();
    assert_eq!(attempt(&subscription)["error"], "url_destination_blocked");
    assert_eq!(
        attempt(&server.new_workspace("other").webhook(&port_only, json!({})))["status"],
        200
    );

    server.configure(|setup| setup.unset("allow_networks"));
    server.restart();
    for host in ["127.0.0.1", "[::ffff:127.0.0.1]", "2130706433", "0x7f.1", "localhost"] {
        let url = format!("https://{host}:{}/", receiver.address().port());
        let request = json!({ "types": ["*"], "delivery": { "mode": "webhook", "url": url } });
        for answer in [
            server.post("subscriptions", request.clone()),
            server.patch(&subscription.path, request),
        ] {
            let error = answer.refused(422, "url_destination_blocked");
            assert!(
                error["field"] == "delivery.url"
                    && error.text("message").contains("allow_networks"),
                "{error}"
            );
        }
    }
    assert_eq!(receiver.connections(), 0);
}

#[test]
fn deliveries_go_through_the_proxy_setting_and_not_through_https_proxy() {
    let (proxy, receiver, unused) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), Receiver::ok(), Receiver::ok());
    let setup = Setup::any_store().set("proxy", format!("http://{}", proxy.local_addr().unwrap()));
    let server = setup.env("HTTPS_PROXY", unused.url()).env("HTTP_PROXY", unused.url()).start();
    let target = receiver.address();
    let tunnel = thread::spawn(move || {
        let (mut client, _) = proxy.accept().unwrap();
        let head: Vec<_> = BufReader::new(&client)
            .lines()
            .map(Result::unwrap)
            .take_while(|line| !line.is_empty())
            .collect();
        let upstream = TcpStream::connect(target).unwrap();
        client.write_all(b"HTTP/1.1 200 Connected\r\n\r\n").unwrap();
        for (from, to) in [(&client, &upstream), (&upstream, &client)] {
            let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut from, &mut to));
        }
        head
    });

    assert_eq!(attempt(&server.webhook(&receiver, json!({})))["status"], 200);
    eventually("the proxy is asked", || tunnel.is_finished());
    assert_eq!(tunnel.join().unwrap()[0], format!("CONNECT {target} HTTP/1.1"));
    assert_eq!(unused.connections(), 0);
}
