//! The TLS settings that all deliveries share.

use std::error::Error as StdError;
use std::path::Path;
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;

use crate::error::{Error, Result};

/// rustls keeps up to eight tickets for a host, so this resumes sessions with about 500 hosts.
const SESSIONS: usize = 4096;

pub(crate) fn connector(ca_file: Option<&Path>) -> Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if let Some(path) = ca_file {
        add_roots(&mut roots, path)
            .map_err(|error| Error::Startup(format!("ca_file: {}: {error}", path.display())))?;
    }
    if roots.is_empty() {
        tracing::warn!("found no root certificates: https deliveries fail until ca_file is set");
    }
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::Startup(format!("cannot set up TLS: {error}")))?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    config.resumption = Resumption::in_memory_sessions(SESSIONS);
    Ok(Arc::new(config).into())
}

fn add_roots(roots: &mut RootCertStore, path: &Path) -> Result<(), Box<dyn StdError>> {
    let before = roots.len();
    for certificate in CertificateDer::pem_file_iter(path)? {
        roots.add(certificate?)?;
    }
    if roots.len() > before { Ok(()) } else { Err("it holds no PEM certificate".into()) }
}
