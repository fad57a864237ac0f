//! Turns the App's keys and cloud identities into the files and variables that sops looks for.

use serde_json::Value;

use super::{aws::Aws, pgp};
use crate::api::{NameRef, template};
use crate::template::encrypted::{Encrypted, secret_text};
use crate::template::{Context, Setup, failed, invalid, run::FileList};
use crate::{error::Result, references::References};

const GOOGLE_TOKEN_URL: &str = "https://oauth2.googleapis.com/token";

/// Stops sops from searching for the machine's identity or running a program. [`super::metadata`] also removes the keys
/// that would start such a search.
const ISOLATION: [(&str, &str); 8] = [
    ("AWS_EC2_METADATA_DISABLED", "true"),
    ("AZURE_TOKEN_CREDENTIALS", "EnvironmentCredential"),
    ("GOOGLE_APPLICATION_CREDENTIALS", "google.json"),
    ("SOPS_HC_VAULT_ALLOWLIST", "none"),
    ("SOPS_DISABLE_VERSION_CHECK", "true"),
    ("SOPS_GPG_EXEC", "./no-gpg"),
    ("SOPS_AGE_KEY_FILE", "age.txt"),
    ("GNUPGHOME", "gnupg"),
];

#[derive(Clone, Default)]
pub(super) struct Credentials {
    pub kinds: Vec<&'static str>,
    pub files: FileList,
    variables: Vec<(String, String)>,
    pub passphrase: Option<String>,
    aws: Option<Aws>,
}

impl Credentials {
    pub async fn read(spec: &template::Sops, setup: &Setup<'_>) -> Result<Self> {
        let references = &setup.context.references;
        let mut credentials = Self::default();
        if let Some(age) = &spec.age {
            credentials.add_age(&age.private_keys_secret_ref, references).await?;
        }
        if let Some(pgp) = &spec.pgp {
            credentials.add_pgp(pgp, references).await?;
        }
        if let Some(aws) = &spec.aws {
            credentials.kinds.push("aws");
            credentials.aws = Some(Aws::read(aws, setup).await?);
        }
        if let Some(azure) = &spec.azure {
            credentials.kinds.push("azure");
            for key in ["AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET"] {
                credentials.variables.push(variable(key, &azure.credentials_secret_ref, references).await?);
            }
        }
        if let Some(gcp) = &spec.gcp {
            credentials.kinds.push("gcp");
            let key = secret_text(references, &gcp.credentials_secret_ref, "credentials.json").await?;
            let key = google_key(&key)?;
            references.register_credential(key["private_key"].as_str().unwrap_or_default());
            credentials.files.push(("google.json".into(), key.to_string().into()));
        }
        if credentials.kinds.is_empty() {
            return Err(invalid("set at least one of age, pgp, aws, azure, gcp"));
        }
        Ok(credentials)
    }

    /// Whether sops may have to call a cloud's key service.
    pub fn are_remote(&self) -> bool {
        self.kinds.iter().any(|kind| !matches!(*kind, "age" | "pgp"))
    }

    /// The variables that sops needs to decrypt `files`.
    pub async fn environment(&self, files: &[Encrypted], context: &Context) -> Result<Vec<(String, String)>> {
        let mut environment = self.variables.clone();
        environment.extend(ISOLATION.map(|(key, value)| (key.into(), value.into())));
        if let Some(aws) = &self.aws {
            environment.extend(aws.environment(files, context).await?);
        }
        Ok(environment)
    }

    async fn add_age(&mut self, secret: &NameRef, references: &References) -> Result<()> {
        let data = references.credentials(&secret.name).await?;
        let texts: Vec<_> = data.values().map(|value| String::from_utf8_lossy(value)).collect();
        // An `AGE-PLUGIN-` identity would make sops run a program.
        let lines = texts.iter().flat_map(|text| text.lines()).map(str::trim);
        let identities: Vec<_> = lines.filter(|line| line.starts_with("AGE-SECRET-KEY-")).collect();
        if identities.is_empty() {
            return Err(failed(format!("Secret {} holds no age identity, as age-keygen writes it", secret.name)));
        }
        self.kinds.push("age");
        self.files.push(("age.txt".into(), identities.join("\n").into()));
        Ok(())
    }

    async fn add_pgp(&mut self, spec: &template::SopsPgp, references: &References) -> Result<()> {
        let name = &spec.private_keys_secret_ref.name;
        let data = references.credentials(name).await?;
        let ring: Vec<u8> = data.values().filter_map(|export| pgp::packets(export)).flatten().collect();
        if ring.is_empty() {
            let problem = "holds no PGP private key, as `gpg --export-secret-keys` writes it";
            return Err(failed(format!("Secret {name} {problem}")));
        }
        self.kinds.push("pgp");
        self.files.push(("gnupg/secring.gpg".into(), ring.into()));
        if let Some(secret) = &spec.passphrase_secret_ref {
            self.passphrase = Some(secret_text(references, secret, "passphrase").await?);
        }
        Ok(())
    }
}

/// Reads a Secret's key as the variable of that name. An empty value is refused, because an SDK would fall back to its
/// next source of identity.
pub(super) async fn variable(key: &str, secret: &NameRef, references: &References) -> Result<(String, String)> {
    match secret_text(references, secret, key).await?.trim() {
        "" => Err(failed(format!("{key} in Secret {} is empty", secret.name))),
        value => Ok((key.into(), value.into())),
    }
}

/// Accepts only a service account's key. Google's other credentials name files, programs and addresses to use.
fn google_key(text: &str) -> Result<Value> {
    let key: Value = serde_json::from_str(text).unwrap_or_default();
    if key["type"] != "service_account" || !key["private_key"].is_string() {
        return Err(failed("credentials.json must be the key of a Google service account"));
    }
    let fields = ["type", "project_id", "private_key_id", "private_key", "client_email", "client_id"];
    let kept = fields.into_iter().filter_map(|field| Some((field, key.get(field)?.clone())));
    Ok(kept.chain([("token_uri", GOOGLE_TOKEN_URL.into())]).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn google_credentials_cannot_name_an_address_or_a_program() {
        let key = google_key(r#"{"type": "service_account", "private_key": "k", "token_uri": "a", "TYPE": "b"}"#);
        assert_eq!(key, Ok(json!({"type": "service_account", "private_key": "k", "token_uri": GOOGLE_TOKEN_URL})));
        assert!(google_key(r#"{"type": "external_account", "private_key": "k"}"#).is_err());
    }
}
