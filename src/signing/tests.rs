use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::prelude::*;

use super::*;

const BODY: &[u8] = br#"{"test": 2432232314}"#;
const STANDARD_SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";
const SCHEMES: [(Format, Algorithm); 5] = [
    (Format::Envelope, Algorithm::Hmac),
    (Format::Svix, Algorithm::Hmac),
    (Format::Standard, Algorithm::Hmac),
    (Format::Svix, Algorithm::Ed25519),
    (Format::Standard, Algorithm::Ed25519),
];

fn at(seconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(seconds)
}

/// The three headers that authenticate one request.
type SignedHeaders = [(&'static str, String); 3];

impl Signer {
    /// The id, timestamp and signature headers for `body`, sent at `now`.
    fn headers(
        &self,
        id: &str,
        now: SystemTime,
        body: &[u8],
    ) -> Result<SignedHeaders, impl std::fmt::Debug> {
        let names = self.format.header_names();
        let timestamp = Self::timestamp(now).to_string();
        let mut signatures = Vec::new();
        self.write_signatures(id.as_bytes(), timestamp.as_bytes(), body, now, &mut signatures)?;
        let signatures = String::from_utf8_lossy(&signatures).into_owned();
        Ok::<_, super::key::SecretError>([
            (names.id, id.into()),
            (names.timestamp, timestamp),
            (names.signature, signatures),
        ])
    }
}

fn signer(format: Format, algorithm: Algorithm, secret: &Secret) -> Signer {
    Signer::new(format, algorithm, [(secret, None)]).unwrap()
}

/// A request signed at second 1000 with a new secret.
struct Signed {
    format: Format,
    key: String,
    headers: SignedHeaders,
}

impl Signed {
    fn new((format, algorithm): (Format, Algorithm)) -> Self {
        let secret = generate_secret(algorithm);
        let headers = signer(format, algorithm, &secret).headers("msg_1", at(1000), BODY).unwrap();
        Self { format, key: receivers_key(&secret), headers }
    }

    fn verify(&self, body: &[u8], now: u64) -> Result<(), VerifyError> {
        let header = |name| self.headers.iter().find(|(n, _)| *n == name).map(|(_, value)| value);
        verify_at(self.format, &self.key, header, body, at(now))
    }
}

fn receivers_key(secret: &Secret) -> String {
    public_key(secret).unwrap_or_else(|| secret.expose().into())
}

#[test]
fn the_envelope_known_answer() {
    let signer = signer(Format::Envelope, Algorithm::Hmac, &"example-key-0001".into());
    let [_, _, signature] = signer.headers("", at(1791201600), br#"{"hello":"world"}"#).unwrap();
    assert_eq!(signature.1, "v1=05080ab29a6abfb44033966c7837c2a1889fbf1a909f9cbd12b9dd5d12bb2bf5");
}

#[test]
fn the_standard_webhooks_known_answer() {
    for format in [Format::Standard, Format::Svix] {
        let signer = signer(format, Algorithm::Hmac, &STANDARD_SECRET.into());
        let headers = signer.headers("msg_p5jXN8AQM9LWM0D4loKWxJek", at(1614265330), BODY).unwrap();
        assert_eq!(headers[2].1, "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=");
        let signed = Signed { format, key: STANDARD_SECRET.into(), headers };
        assert_eq!(signed.verify(BODY, 1614265330), Ok(()));
    }
}

/// The key pair is the first of RFC 8032's; the signature was made with OpenSSL.
#[test]
fn an_ed25519_known_answer_from_a_seed_or_a_whole_pair() {
    let seed = "9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60";
    let public = "d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a";
    let base64 = |text: &str| BASE64_STANDARD.encode(hex::decode(text).unwrap());
    for key in [seed, &[seed, public].concat()] {
        let secret = format!("whsk_{}", base64(key)).into();
        assert_eq!(public_key(&secret), Some(format!("whpk_{}", base64(public))));
        let signer = signer(Format::Standard, Algorithm::Ed25519, &secret);
        assert_eq!(
            signer.headers("msg_1", at(1000), BODY).unwrap()[2].1,
            "v1a,cc0ZYOMF9Tx2fBRlXJ54mwLGG2TeMMN2XCLcJM0Gi/P5UX7hPVjouNpFRD+BzLYAXXqL2du9RFlHWCXmAR//Cg=="
        );
    }
    let mismatched = format!("whsk_{}", base64(&seed.repeat(2))).into();
    assert!(check_secret(&mismatched, Format::Svix, Algorithm::Ed25519).is_err());
}

#[test]
fn the_window_is_300_seconds_either_way() {
    for signed in SCHEMES.map(Signed::new) {
        assert_eq!([signed.verify(BODY, 700), signed.verify(BODY, 1300)], [Ok(()); 2]);
        assert_eq!(signed.verify(BODY, 699), Err(VerifyError::TooNew { seconds: 301 }));
        assert_eq!(signed.verify(BODY, 1301), Err(VerifyError::TooOld { seconds: 301 }));
    }
}

#[test]
fn the_error_names_the_part_that_failed() {
    for scheme in SCHEMES {
        let names = scheme.0.header_names();
        let after = |change: &dyn Fn(&mut Signed)| {
            let mut signed = Signed::new(scheme);
            change(&mut signed);
            signed.verify(BODY, 1000).err()
        };
        let set = |index: usize, value: &str| after(&|s| s.headers[index].1 = value.into());
        let mismatch = Some(VerifyError::Mismatch);
        assert_eq!(Signed::new(scheme).verify(b"{}", 1000).err(), mismatch);
        assert_eq!(after(&|s| s.key = Signed::new(scheme).key), mismatch);
        assert_eq!(set(1, "1001"), mismatch);
        assert_eq!(set(0, "msg_2"), mismatch.filter(|_| scheme.0 != Format::Envelope));
        assert_eq!(set(1, "1e3"), Some(VerifyError::MalformedHeader(names.timestamp)));
        assert_eq!(set(2, "v2,AAAA"), Some(VerifyError::MalformedHeader(names.signature)));
        assert_eq!(
            after(&|s| s.headers[2].1.push_str(&" ".repeat(9000))),
            Some(VerifyError::MalformedHeader(names.signature))
        );
        assert_eq!(
            after(&|s| s.headers[2].0 = "other"),
            Some(VerifyError::MissingHeader(names.signature))
        );
        for key in ["", "whpk_AAAA", generate_secret(Algorithm::Ed25519).expose()] {
            assert_eq!(after(&|s| s.key = key.into()), Some(VerifyError::InvalidKey));
        }
    }
}

#[test]
fn every_unexpired_secret_signs_newest_first() {
    for (format, algorithm) in SCHEMES {
        let (new, old) = (generate_secret(algorithm), generate_secret(algorithm));
        let keys = [(&new, None), (&"unusable".into(), None), (&old, Some(at(1001)))];
        let both = Signer::new(format, algorithm, keys).unwrap();
        let sign = |signer: &Signer, now| signer.headers("msg_1", at(now), BODY).unwrap();
        let accepted = |secret, now| {
            let signed = Signed { format, key: receivers_key(secret), headers: sign(&both, now) };
            signed.verify(BODY, now).is_ok()
        };
        assert!(accepted(&new, 1000) && accepted(&old, 1000));
        assert!(accepted(&new, 1001) && !accepted(&old, 1001));
        let newest = &sign(&signer(format, algorithm, &new), 1000)[2].1;
        assert!(sign(&both, 1000)[2].1.starts_with(newest));
    }
}

#[test]
fn an_imported_secret_is_checked_and_never_quoted() {
    let long = "x".repeat(257);
    for (text, format, algorithm) in [
        ("fifteen-letters", Format::Envelope, Algorithm::Hmac),
        (&long, Format::Envelope, Algorithm::Hmac),
        ("example-key-0001\n", Format::Envelope, Algorithm::Hmac),
        ("example-key-0001", Format::Svix, Algorithm::Hmac),
        ("whsec_c2hvcnQ=", Format::Svix, Algorithm::Hmac),
        ("whsec_not-base64-not-base64-not", Format::Standard, Algorithm::Hmac),
        (STANDARD_SECRET, Format::Standard, Algorithm::Ed25519),
        (generate_secret(Algorithm::Ed25519).expose(), Format::Envelope, Algorithm::Ed25519),
        (generate_secret(Algorithm::Ed25519).expose(), Format::Envelope, Algorithm::Hmac),
    ] {
        let error = check_secret(&text.into(), format, algorithm).unwrap_err();
        assert!(!error.to_string().contains(text));
    }
    assert_eq!(public_key(&generate_secret(Algorithm::Hmac)), None);
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn a_signature_header_passes_only_if_it_holds_the_real_signature(
        scheme in prop::sample::select(&SCHEMES[..]),
        mut entries in prop::collection::vec(
            "(v1[=,]|v1a,|v2,)?([0-9a-f]{64}|[A-Za-z0-9+/]{43}=|[A-Za-z0-9+/]{85}A==|\\PC{0,9})",
            0..5,
        ),
        place: prop::sample::Index,
        cut: prop::sample::Index,
    ) {
        let mut signed = Signed::new(scheme);
        let real = signed.headers[2].1.clone();
        let separator = char::from(scheme.0.separator()).to_string();
        entries.push(real[..cut.index(real.len())].into());
        signed.headers[2].1 = entries.join(&separator);
        prop_assert!(signed.verify(BODY, 1000).is_err());

        entries.insert(place.index(entries.len() + 1), real);
        signed.headers[2].1 = entries.join(&separator);
        prop_assert_eq!(signed.verify(BODY, 1000), Ok(()));
    }

    #[test]
    fn arbitrary_bytes_in_any_header_are_refused(
        scheme in prop::sample::select(&SCHEMES[..]),
        index in 1..3usize,
        bytes: Vec<u8>,
    ) {
        let signed = Signed::new(scheme);
        let header = |name| {
            let (_, value) = signed.headers.iter().find(|(n, _)| *n == name)?;
            Some(if name == signed.headers[index].0 { &bytes[..] } else { value.as_bytes() })
        };
        prop_assert!(verify_at(scheme.0, &signed.key, header, BODY, at(1000)).is_err());
    }
}
