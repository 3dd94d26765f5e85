//! Deliveries over TLS.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tempfile::NamedTempFile;
use tokio_rustls::TlsAcceptor;

use super::mock_dns::hosts;
use super::mock_receiver::{Peer, Receiver};
use super::routes::{proxy_to, through};
use super::*;

const NAME: &str = "hooks.example";

/// A private certificate authority.
struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    file: NamedTempFile,
}

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test authority");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, issuer.pem()).unwrap();
        Self { issuer, file }
    }

    fn trusted(&self) -> Settings {
        Settings { ca_file: Some(self.file.path().into()), ..loopback() }
    }
}

fn certificate_for(name: &str) -> CertificateParams {
    CertificateParams::new([name.to_owned()]).unwrap()
}

/// With no authority, the certificate is self-signed.
fn acceptor(params: CertificateParams, authority: Option<&Authority>) -> Option<TlsAcceptor> {
    let key = KeyPair::generate().unwrap();
    let certificate = match authority {
        Some(authority) => params.signed_by(&key, &authority.issuer),
        None => params.self_signed(&key),
    };
    let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut config = (ServerConfig::builder_with_provider(provider))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.unwrap().into()], key)
        .unwrap();
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Some(Arc::new(config).into())
}

async fn receiver(authority: &Authority, script: impl AsyncFn(Peer) + 'static) -> Receiver {
    let tls = acceptor(certificate_for(NAME), Some(authority));
    Receiver::start_on("127.0.0.1:0", tls, script).await
}

async fn confirm(peer: Peer) {
    peer.always(OK).await;
}

fn sender(settings: &Settings, receiver: &Receiver) -> Sender {
    let network = network(settings, hosts(&format!("127.0.0.1 {NAME}")));
    sender_on(&network, &format!("https://{NAME}:{}/", receiver.address.port()))
}

#[actix_rt::test]
async fn a_private_authority_is_trusted_once_ca_file_names_it() {
    let authority = Authority::new();
    let receiver = receiver(&authority, confirm).await;
    assert_fails(send(&sender(&loopback(), &receiver)).await, Failure::Network, "UnknownIssuer");

    let proxy = proxy_to(receiver.address).await;
    let large = event(&"1".repeat(1 << 20));
    for settings in [authority.trusted(), through(&proxy, authority.trusted())] {
        let sender = sender(&settings, &receiver);
        assert_eq!([send(&sender).await, send_event(&sender, &large).await], [CONFIRMED; 2]);
    }
    assert_eq!((receiver.connections(), proxy.connections()), (3, 1));
    assert!(receiver.requests()[3].body == large.envelope());
}

#[actix_rt::test]
async fn a_bad_certificate_fails_with_its_reason() {
    let authority = Authority::new();
    let mut expired = certificate_for(NAME);
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    for (tls, reason) in [
        (acceptor(expired, Some(&authority)), "expired"),
        (acceptor(certificate_for(NAME), None), "UnknownIssuer"),
        (acceptor(certificate_for("other.example"), Some(&authority)), "not valid for name"),
    ] {
        let receiver = Receiver::start_on("127.0.0.1:0", tls, confirm).await;
        let verdict = send(&sender(&authority.trusted(), &receiver)).await;
        assert_fails(verdict, Failure::Network, reason);
        assert!(receiver.requests().is_empty());
    }
}

#[actix_rt::test]
async fn a_certificate_may_name_an_address_of_either_family() {
    let authority = Authority::new();
    let network = network(&authority.trusted(), Sources::default());
    let has_ipv6 = std::net::TcpListener::bind("[::1]:0").is_ok();
    for (ip, address) in
        [("127.0.0.1", "127.0.0.1:0")].into_iter().chain(has_ipv6.then_some(("::1", "[::1]:0")))
    {
        let tls = acceptor(certificate_for(ip), Some(&authority));
        let receiver = Receiver::start_on(address, tls, confirm).await;
        let sender = sender_on(&network, &format!("https://{}/", receiver.address));
        assert_eq!(send(&sender).await, CONFIRMED);
    }
}

/// The mock drops its socket, and so never sends close_notify.
#[actix_rt::test]
async fn a_close_without_close_notify_is_a_close() {
    let authority = Authority::new();
    let receiver = receiver(&authority, async |mut peer| {
        if peer.number == 0 {
            peer.reply(OK).await;
            peer.request().await;
        } else {
            peer.reply("HTTP/1.0 500 No\r\n\r\nuntil the close").await;
        }
    })
    .await;
    let sender = sender(&authority.trusted(), &receiver);
    assert_eq!(send(&sender).await, CONFIRMED);
    assert_fails(send(&sender).await, Failure::Status(500), "until the close");
}

#[actix_rt::test]
async fn an_early_refusal_is_read_over_tls_too() {
    let authority = Authority::new();
    let receiver = receiver(&authority, async |mut peer| {
        peer.head().await;
        peer.say("HTTP/1.1 413 Too Large\r\ncontent-length: 3\r\n\r\nbig").await;
    })
    .await;
    let verdict = send_event(&sender(&authority.trusted(), &receiver), &huge_event()).await;
    assert_fails(verdict, Failure::Status(413), "big");
}

#[actix_rt::test]
async fn a_receiver_that_does_not_speak_tls_fails_or_times_out() {
    let plain = Receiver::start(async |mut peer| {
        peer.say(OK).await;
        std::future::pending().await
    })
    .await;
    assert_fails(send(&sender(&loopback(), &plain)).await, Failure::Network, "tls: ");

    let silent = Receiver::start(async |_peer| std::future::pending().await).await;
    let webhook = Webhook { timeout_ms: 100, ..webhook(&format!("https://{}/", silent.address)) };
    assert_fails(send(&sender_for(&webhook)).await, Failure::Timeout, "");
}
