//! Delivery to servers that others wrote.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use crate::common::*;
use crate::support::*;

const SECRET: &str = "whsec_c2VjcmV0IG9mIGEgcmVhbCByZWNlaXZlcg==";

/// Runs a script that prints its port and checks each signature in its own language.
fn deliver_to_script(interpreter: &str, script: &str) {
    let Some(program) = outside::program(interpreter) else { return };
    let mut command = Command::new(program);
    let mut peer =
        Process::spawn(command.arg(peer_file(script)).env("SECRET", SECRET).stdout(Stdio::piped()));
    let port = BufReader::new(peer.child().stdout.take().unwrap()).lines().next().unwrap().unwrap();

    let server = Server::start();
    let delivery = json!({ "mode": "webhook", "url": format!("http://127.0.0.1:{port}/"), "format": "standard" });
    let options = merged(no_retries(), json!({ "max_in_flight": 2 }));
    let wrong_secret = server.subscribe(delivery.clone(), options.clone());
    let subscription = server.subscribe(merged(delivery, json!({ "secret": SECRET })), options);
    server.publish_many(50);
    server.publish("large", json!("é😀".repeat(170_000)));

    subscription.wait_for_health(json!({ "delivered": 51 }));
    wrong_secret.wait_for_health(json!({ "dead": 51 }));
    assert_eq!(column(&server.list("dead"), "/last_error"), ["webhook_status_401"; 51]);
}

#[test]
fn node_takes_and_verifies_deliveries() {
    deliver_to_script("node", "receiver.mjs");
}

#[test]
fn python_takes_and_verifies_deliveries() {
    deliver_to_script("python3", "receiver.py");
}

#[test]
fn nginx_takes_deliveries_over_tls_and_its_early_refusal_is_heard() {
    let Some(nginx) = outside::program("nginx") else { return };
    let authority = Authority::generate();
    let server = Server::with("ca_file", authority.file().display());
    // nginx takes no port 0. A socket that is bound and does not listen keeps one free for it.
    let reserved = tokio::net::TcpSocket::new_v4().unwrap();
    reserved.set_reuseaddr(true).unwrap();
    reserved.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let (address, folder) = (reserved.local_addr().unwrap(), server.setup().folder());
    let config = fs::read_to_string(peer_file("nginx.conf"))
        .unwrap()
        .replace("PORT", &address.port().to_string());
    let (certificate, key) = authority.issue("127.0.0.1");
    for (name, text) in [
        ("nginx.conf", config),
        ("certificate.pem", certificate.pem()),
        ("key.pem", key.serialize_pem()),
    ] {
        fs::write(folder.join(name), text).unwrap();
    }
    let _nginx = Process::spawn(
        Command::new(nginx).args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder),
    );
    eventually("nginx listens", || TcpStream::connect(address).is_ok());

    let subscription = server.subscribe(
        json!({ "mode": "webhook", "url": format!("https://{address}/") }),
        merged(no_retries(), json!({ "max_in_flight": 4 })),
    );
    server.publish_many(60);
    server.publish("large", json!("x".repeat(1_000_000)));
    subscription.wait_for_health(json!({ "pending": 0 }));
    let failed = server.list(&subscription.at("attempts?failed=true"));
    assert_eq!(column(&failed, "/error"), ["webhook_status_413"], "{}", failed[0]);
    assert_eq!(subscription.read()["health"]["delivered"], 60);
}
