//! The rules for a new URL, and for settings. Nothing here opens a connection.

use super::mock_dns::{hosts, name_server};
use super::*;
use crate::transport::webhook::destination::Destination;
use crate::transport::webhook::guard::{Guard, Zone};
use crate::transport::webhook::same_origin;

const BLOCKED: Option<&str> = Some("url_destination_blocked");
const INVALID: Option<&str> = Some("validation_failed");

async fn code(network: &Network, url: &str) -> Option<&'static str> {
    let error = network.check_url(url, "delivery.url").await.err()?;
    assert_eq!(error.field(), Some("delivery.url"));
    assert!(!error.to_string().contains("hunter2"), "{error}");
    Some(error.code())
}

#[test]
fn only_public_addresses_are_admitted() {
    let guard = Guard::new(&Settings::default());
    let destination = Destination::parse("https://hooks.example/").unwrap();
    let special = "0.1.2.3 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.1 168.63.129.16 \
        169.254.0.1 172.16.0.0 172.31.255.255 192.0.0.8 192.0.2.1 192.88.99.1 192.168.0.1 \
        198.19.255.255 198.51.100.1 203.0.113.1 224.0.0.1 255.255.255.255 :: ::1 ::10.0.0.1 \
        ::ffff:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 100::1 2001::1 2001:1ff::1 2001:db8::1 \
        2002::1 3fff:fff::1 4000::1 fc00::1 fe80::1 ff02::1";
    let public = "1.0.0.0 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 198.20.0.0 \
        223.255.255.255 ::ffff:11.0.0.0 64:ff9b::11.0.0.0 2001:200:: 2003:: 3fff:1000::";
    for (ips, zone) in [(special, None), (public, Some(Zone::Public))] {
        for ip in ips.split_whitespace() {
            assert_eq!(guard.admit(&destination, ip.parse().unwrap()), zone, "{ip}");
        }
    }
}

#[test]
fn an_exemption_elsewhere_does_not_lift_a_rule_for_a_public_address() {
    let guard = Guard::new(&loopback());
    for url in ["http://hooks.example/", "https://hooks.example:8443/", "https://hooks.internal/"] {
        let destination = Destination::parse(url).unwrap();
        assert_eq!(guard.admit(&destination, [11, 0, 0, 0].into()), None);
        assert_eq!(guard.admit(&destination, [127, 0, 0, 1].into()), Some(Zone::Internal));
    }
}

#[actix_rt::test]
async fn by_default_a_url_is_https_on_a_public_host() {
    let network = network(&Settings::default(), Sources::default());
    let local = "127.0.0.1 [::1] [::ffff:127.0.0.1] 2130706433 0x7f.1 0177.0.0.1 127.1 １２７.0.0.1 \
        %31%32%37.0.0.1 localhost LOCALHOST. a.localhost printer.local db.internal. intranet";
    for host in local.split_whitespace() {
        for url in [format!("https://{host}/hunter2"), format!("http://{host}:8080/")] {
            assert_eq!(code(&network, &url).await, BLOCKED, "{url}");
        }
    }
    for url in [
        "",
        "hooks.example/hunter2",
        "http://hooks.example/hunter2",
        "ftp://hooks.example/",
        "https://hooks.example:8443/",
        "https://user:hunter2@hooks.example/",
        "https://hooks.example/#",
        "https://hooks.example/a\r\nb",
        "https://hooks.example\\@localhost/",
        &format!("https://hooks.example/{}", "hunter2".repeat(300)),
    ] {
        assert_eq!(code(&network, url).await, INVALID, "{url}");
    }
    for url in
        ["https://hooks.example", "HTTPS://bücher.example.:443/a?b=c", "https://local.example"]
    {
        assert_eq!(code(&network, url).await, None, "{url}");
    }
}

#[actix_rt::test]
async fn allow_networks_and_allow_ports_lift_the_rules() {
    let mut settings = Settings { allow_ports: vec![8443], ..allowing(&["127.0.0.2/32"]) };
    settings.allow_networks[0].port = Some(9000);
    let network = network(&settings, hosts("127.0.0.2 inside inside.example\n127.0.0.3 outside"));
    for (url, expected) in [
        ("http://127.0.0.2:9000/", None),
        ("http://[::ffff:127.0.0.2]:9000/", None),
        ("http://inside:9000/", None),
        ("http://inside.example:9000/", None),
        ("https://hooks.example:8443/", None),
        ("http://127.0.0.2:9001/", BLOCKED),
        ("http://outside:9000/", BLOCKED),
        ("http://unknown.example:9000/", INVALID),
        ("https://hooks.example/", INVALID),
        ("http://user@127.0.0.2:9000/", INVALID),
    ] {
        assert_eq!(code(&network, url).await, expected, "{url}");
    }
}

#[actix_rt::test]
async fn a_check_works_on_runtimes_that_come_and_go() {
    let network = network(&loopback(), name_server(|_, _| Some(vec!["127.0.0.1"])).await);
    for _ in 0..2 {
        let network = network.clone();
        let check = async move { network.check_url("http://hooks.example/", "url").await };
        let elsewhere = || tokio::runtime::Runtime::new().unwrap().block_on(check);
        assert_eq!(tokio::task::spawn_blocking(elsewhere).await.unwrap(), Ok(()));
    }
}

#[test]
fn an_origin_is_a_scheme_a_host_and_a_port() {
    assert!(same_origin("https://a.example/x", "HTTPS://A.example:443/y?z"));
    for other in ["http://a.example:443", "https://a.example:444", "https://b.a.example", "a"] {
        assert!(!same_origin("https://a.example", other), "{other}");
    }
}

#[test]
fn a_bad_setting_is_named() {
    let empty = tempfile::NamedTempFile::new().unwrap();
    let proxy = |url: &str| Settings { proxy: Some(url.into()), ..loopback() };
    for (name, settings) in [
        ("brand", Settings { brand: "two words".into(), ..loopback() }),
        ("ca_file", Settings { ca_file: Some(empty.path().into()), ..loopback() }),
        ("ca_file", Settings { ca_file: Some(empty.path().join("absent")), ..loopback() }),
        ("proxy", proxy("socks5://user:hunter2@127.0.0.1:1080")),
        ("proxy", proxy("http://127.0.0.1:3128/hunter2")),
    ] {
        let Err(crate::Error::Startup(message)) = Network::new(&settings) else { panic!("{name}") };
        assert!(message.starts_with(name) && !message.contains("hunter2"), "{message}");
    }
}
