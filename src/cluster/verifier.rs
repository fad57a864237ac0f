//! Verifies the certificates of API servers and of sources.
//!
//! Unlike rustls alone, it lets a server present a trusted certificate as its own. Go and curl allow that, and `openssl
//! req -x509` makes such certificates.

use std::sync::LazyLock;

use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};

/// The system's CAs, which take memory, and so are loaded only when first needed.
pub static SYSTEM_CAS: LazyLock<Vec<CertificateDer<'static>>> =
    LazyLock::new(|| rustls_native_certs::load_native_certs().certs);

#[derive(Debug)]
pub struct Verifier {
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    /// Whether [`SYSTEM_CAS`] are trusted too.
    with_system: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn new(trusted: Vec<CertificateDer<'static>>, with_system: bool) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let algorithms = crypto::aws_lc_rs::default_provider().signature_verification_algorithms;
        Self { trusted, roots, with_system, algorithms }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        static SYSTEM: LazyLock<Verifier> = LazyLock::new(|| Verifier::new(SYSTEM_CAS.clone(), false));
        let (parsed, algorithms) = (ParsedCertificate::try_from(presented)?, self.algorithms.all);
        match verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, algorithms) {
            Ok(()) => {}
            Err(error) if lacks_only_an_issuer(&error) && self.trusted.iter().any(|it| it == presented) => {}
            Err(_) if self.with_system => return SYSTEM.verify_server_cert(presented, intermediates, name, &[], now),
            Err(error) if lacks_only_an_issuer(&error) => return Err(CertificateError::UnknownIssuer.into()),
            Err(error) => return Err(error),
        }
        verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// rustls checks a certificate's dates before it finds either of these. It does not export the type of the second.
fn lacks_only_an_issuer(error: &Error) -> bool {
    match error {
        Error::InvalidCertificate(CertificateError::UnknownIssuer) => true,
        Error::InvalidCertificate(CertificateError::Other(why)) => why.to_string().contains("CaUsedAsEndEntity"),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, IsCa, KeyPair, date_time_ymd};

    use super::*;

    fn params(until: i32, is_ca: IsCa) -> CertificateParams {
        let mut params = CertificateParams::new(["cluster.test".to_owned()]).unwrap();
        (params.is_ca, params.not_after) = (is_ca, date_time_ymd(until, 1, 1));
        params
    }

    #[test]
    fn a_server_may_present_a_trusted_certificate_if_that_is_current_and_names_it() {
        let (key, authority) = (|| KeyPair::generate().unwrap(), IsCa::Ca(BasicConstraints::Unconstrained));
        let mut unknown = params(3000, authority);
        unknown.distinguished_name.push(rcgen::DnType::OrganizationName, "unknown");
        let unknown = CertifiedIssuer::self_signed(unknown, key()).unwrap();
        let self_signed = |until| params(until, authority).self_signed(&key()).unwrap();
        let leaf = |until| params(until, IsCa::NoCa).signed_by(&key(), &unknown).unwrap();

        let kinds = [&self_signed as &dyn Fn(i32) -> Certificate, &leaf];
        for (make, with_system) in kinds.into_iter().flat_map(|make| [(make, false), (make, true)]) {
            let (trusted, expired, untrusted) = (make(3000), make(2001), make(3000));
            let verifier = Verifier::new(vec![trusted.der().clone(), expired.der().clone()], with_system);
            let accepts = |certificate: &Certificate, name: &'static str| {
                let name = name.try_into().unwrap();
                verifier.verify_server_cert(certificate.der(), &[], &name, &[], UnixTime::now()).is_ok()
            };
            assert!(accepts(&trusted, "cluster.test"));
            assert!(!accepts(&trusted, "other.test"));
            assert!(!accepts(&expired, "cluster.test"));
            assert!(!accepts(&untrusted, "cluster.test"));
        }
    }
}
