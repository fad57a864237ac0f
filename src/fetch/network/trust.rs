//! Which certificates the hub trusts when it fetches.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use rustls::{ClientConfig, RootCertStore, crypto};

use crate::cluster::{SYSTEM_CAS, Verifier};
use crate::error::Result;
use crate::fetch::{failed, invalid};

/// Whether the hub's environment says where the system's CAs are.
pub(super) fn system_is_overridden() -> bool {
    ["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().any(|name| std::env::var_os(name).is_some())
}

/// The certificates in `pem`, the value of the Secret key `key`.
pub(super) fn parse(pem: Option<&[u8]>, key: &str) -> Result<Vec<CertificateDer<'static>>> {
    let Some(pem) = pem.filter(|pem| !pem.trim_ascii().is_empty()) else { return Ok(Vec::new()) };
    let usable = |certificate: &CertificateDer| RootCertStore::empty().add(certificate.clone()).is_ok();
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() && certificates.iter().all(usable) => Ok(certificates),
        _ => Err(invalid(format!("{key} must hold PEM certificates, each from -----BEGIN CERTIFICATE-----"))),
    }
}

/// The system's CAs and `private`, as PEM.
pub(super) fn bundle(private: &[CertificateDer<'static>]) -> String {
    let mut pem = String::new();
    for certificate in private.iter().chain(&*SYSTEM_CAS) {
        pem += "-----BEGIN CERTIFICATE-----\n";
        for line in certificate.chunks(48) {
            BASE64_STANDARD.encode_string(line, &mut pem);
            pem.push('\n');
        }
        pem += "-----END CERTIFICATE-----\n";
    }
    pem
}

/// TLS settings that trust the system's CAs and `private`.
pub(super) fn config(private: Vec<CertificateDer<'static>>) -> Result<ClientConfig> {
    let mut config = ClientConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .map_err(|error| failed(format!("cannot set up TLS: {error}")))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier::new(private, true)))
        .with_no_client_auth();
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}
