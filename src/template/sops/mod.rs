//! The `sops` step, which decrypts `*.sops.yml` files for the later steps.

mod aws;
mod credentials;
mod metadata;
mod pgp;

use std::collections::HashSet;

use serde_json::{Value, json};

use self::{credentials::Credentials, pgp::Agent};
use super::encrypted::{self, Encrypted, Search};
use super::{Run, Setup, blocking, run::folder_with};
use crate::api::{Reason, template};
use crate::references::{References, SecretForm};
use crate::util::walk;
use crate::{error::Result, manifest, process::Tool};

#[derive(Clone)]
pub(super) struct Sops {
    search: Search,
    credentials: Credentials,
}

impl Sops {
    pub async fn prepare(spec: &template::Sops, setup: &mut Setup<'_>) -> Result<Self> {
        let search = Search::new(&spec.paths, setup)?;
        Ok(Self { search, credentials: Credentials::read(spec, setup).await? })
    }

    pub async fn run(self, run: &mut Run) -> Result<()> {
        let files = self.search.find(&run.files, plain_name)?;
        if files.is_empty() {
            return Ok(());
        }
        let remote = self.credentials.are_remote();
        let mut environment = self.credentials.environment(&files, &run.context).await?;
        let folder = folder_with([self.credentials.files, vec![("config.yml".into(), "{}".into())]].concat()).await?;
        if remote {
            environment.extend(run.context.network.tool_environment(folder.path())?);
        }

        let mut decrypted = Vec::new();
        for file in files {
            let (content, kinds) = (file.content.clone(), self.credentials.kinds.clone());
            let name = file.name.clone();
            let input = blocking(move || metadata::keep_only(&content, &name, &kinds)).await?;
            let agent = Agent::start(folder.path(), self.credentials.passphrase.clone())?;
            let sops = match remote {
                true => Tool::new("sops", folder.path()).deadline(run.deadline).waits_for("sops").repeatable(),
                false => run.offline_tool("sops", folder.path()),
            };
            let sops = sops.env("GPG_AGENT_INFO", Agent::SOCKET).envs(environment.clone());
            let sops = sops.args(["--config=config.yml", "decrypt", "--input-type=yaml", "--output-type=yaml"]);
            let plain = sops.stdin(input.into()).run(Reason::TemplateFailed).await;
            let plain = plain.map_err(|failure| agent.explain(failure).at(&file.name))?;
            let references = run.context.references.clone();
            decrypted.push(blocking(move || record_secrets(&file, &plain, &references).map(|()| (file, plain))).await?);
        }
        run.files = encrypted::replace(&run.files, decrypted);
        Ok(())
    }
}

fn plain_name(file: &str) -> Option<String> {
    let (rest, extension) = file.rsplit_once('.').filter(|(_, extension)| matches!(*extension, "yml" | "yaml"))?;
    rest.strip_suffix(".sops").filter(|stem| !stem.is_empty()).map(|stem| format!("{stem}.{extension}"))
}

/// Records as secret the values that the encrypted file does not show. Names and kinds are often left unencrypted.
fn record_secrets(file: &Encrypted, plain: &[u8], references: &References) -> Result<()> {
    let before = manifest::documents(&file.content, &file.name)?;
    let after = manifest::documents(plain, &file.plain_name)?;
    let shown: HashSet<_> = before.iter().flat_map(|(_, document)| scalars(document)).collect();
    let hidden = after.iter().flat_map(|(_, document)| scalars(document)).filter(|value| !shown.contains(value));
    references.record_secret(plain.to_vec(), SecretForm::Decrypted);
    references.record_secret(json!(hidden.collect::<Vec<_>>()).to_string(), SecretForm::Documents);
    Ok(())
}

fn scalars(value: &Value) -> Vec<&Value> {
    let mut found = Vec::new();
    walk(value, &mut |item| found.extend((!item.is_array() && !item.is_object()).then_some(item)));
    found
}
