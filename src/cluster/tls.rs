//! TLS for one kubeconfig. A client certificate of X.509 version 1, which plain `openssl` commands make, is accepted, as
//! by kubectl but not by rustls alone.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use kube::{client::ConfigExt, config::AuthInfo};
use rustls::{
    ClientConfig,
    client::Resumption,
    crypto::aws_lc_rs::sign::any_supported_type,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use serde_json::{Value, json};

use super::kubeconfig::{invalid, unusable};
use super::verifier::Verifier;
use crate::error::Result;

pub(super) fn settings(config: &kube::Config) -> Result<ClientConfig> {
    let mut anonymous = config.clone();
    let user = &mut anonymous.auth_info;
    (user.client_certificate, user.client_certificate_data) = (None, None);
    (user.client_key, user.client_key_data) = (None, None);
    // Where no certificate is checked, the machine need not have any CAs.
    let plain = config.cluster_url.scheme_str() == Some("http") && config.proxy_url.is_none();
    if plain || config.accept_invalid_certs {
        anonymous.root_cert = Some(Vec::new());
    }
    let mut tls = anonymous.rustls_client_config().map_err(unusable)?;
    // Each session has settings of its own and dials once, so the cache of tickets would only take memory.
    tls.resumption = Resumption::disabled();

    if let Some(identity) = identity(&config.auth_info)? {
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
    }
    // In a Pod the CA is a file, which kube's verifier reads again when it is rotated.
    if let Some(roots) = anonymous.root_cert.filter(|roots| !roots.is_empty() && config.root_cert_file.is_none()) {
        let verifier = Verifier::new(roots.into_iter().map(Into::into).collect(), false);
        tls.dangerous().set_certificate_verifier(Arc::new(verifier));
    }
    Ok(tls)
}

fn identity(user: &AuthInfo) -> Result<Option<CertifiedKey>> {
    let user = json!(user);
    let (certificates, key) = match (pem(&user, "client-certificate")?, pem(&user, "client-key")?) {
        (Some(certificates), Some(key)) => (certificates, key),
        (None, None) => return Ok(None),
        _ => return Err(invalid("a client certificate needs both client-certificate-data and client-key-data")),
    };
    let chain: Vec<_> = CertificateDer::pem_slice_iter(&certificates).map_while(Result::ok).collect();
    let own = chain.first().ok_or_else(|| invalid("the kubeconfig's client certificate is not a PEM certificate"))?;
    let key = PrivateKeyDer::from_pem_slice(&key).ok().and_then(|key| any_supported_type(&key).ok());
    let kinds = "RSA of 2048 bits or more, ECDSA or Ed25519";
    let key =
        key.ok_or_else(|| invalid(format!("the kubeconfig's client key is not an unencrypted PEM key: {kinds}")))?;
    // rustls's own check parses the certificate, and refuses version 1.
    if key.public_key().is_some_and(|public| !own.windows(public.len()).any(|part| part == &*public)) {
        return Err(invalid("the kubeconfig's client key does not belong to its client certificate"));
    }
    Ok(Some(CertifiedKey::new(chain, key)))
}

/// `FIELD-data`, else the file `FIELD`. Only the operator's own kubeconfig gets here with a file.
fn pem(user: &Value, field: &str) -> Result<Option<Vec<u8>>> {
    if let Some(data) = user[format!("{field}-data")].as_str() {
        let decoded = BASE64_STANDARD.decode(data);
        return decoded.map(Some).map_err(|_| invalid(format!("the kubeconfig's {field}-data is not base64")));
    }
    let Some(path) = user[field].as_str() else { return Ok(None) };
    std::fs::read(path).map(Some).map_err(|error| invalid(format!("reading the kubeconfig's {field} {path}: {error}")))
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, KeyPair};

    use super::*;

    #[test]
    fn an_unusable_client_certificate_says_which_half_is_wrong() {
        let (key, other) = (KeyPair::generate().unwrap(), KeyPair::generate().unwrap());
        let certificate = CertificateParams::default().self_signed(&key).unwrap().pem();
        let load = |certificate: &str, key: &str| {
            let user = AuthInfo {
                client_certificate_data: Some(BASE64_STANDARD.encode(certificate)),
                client_key_data: Some(BASE64_STANDARD.encode(key).into()),
                ..AuthInfo::default()
            };
            identity(&user).map(|identity| identity.unwrap().cert.len()).map_err(|failure| failure.message)
        };
        assert_eq!(load(&certificate, &key.serialize_pem()), Ok(1));
        assert!(load(&certificate, &other.serialize_pem()).unwrap_err().contains("does not belong"));
        assert!(load(&certificate, &certificate).unwrap_err().contains("client key is not"));
        assert!(load("text", &key.serialize_pem()).unwrap_err().contains("client certificate is not"));
    }
}
