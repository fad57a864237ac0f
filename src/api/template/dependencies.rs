//! The steps whose files may name further sources, and the credentials for those.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{HelmTemplate, Kustomize, KustomizeEdit, Template};
use crate::api::{NameRef, fetch::Fetch};

/// A server that dependencies come from.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Repository {
    /// The entry applies to this URL and to those below it.
    #[schemars(length(min = 1, max = 2048))]
    pub url: String,
    /// The name that a chart writes as `@NAME` or `alias:NAME` in place of the URL.
    #[schemars(length(min = 1, max = 253))]
    pub name: Option<String>,
    /// A Secret with the keys that a `fetch` entry for this URL would take.
    pub secret_ref: Option<NameRef>,
}

/// The steps that may have dependencies, each with only the fields that decide them.
pub fn steps_with_dependencies(fetch: &[Fetch], steps: &[Template]) -> Vec<Template> {
    // As in Helm, a packaged chart must bring its dependencies.
    let is_packaged = fetch.iter().all(|entry| entry.helm_chart.is_some());
    let (mut found, mut after_output) = (Vec::new(), false);
    for step in steps {
        if let Some(helm) = step.helm_template.as_ref().filter(|_| !is_packaged) {
            let (path, repositories) = (helm.path.clone(), helm.repositories.clone());
            let helm = HelmTemplate { path, repositories, ..HelmTemplate::default() };
            found.push(Template { helm_template: Some(helm.into()), ..Template::default() });
        }
        if let Some(kustomize) = step.kustomize.as_ref().filter(|it| !after_output || it.edit_of_components().is_some())
        {
            let path = if after_output { Some("-".into()) } else { kustomize.path.clone() };
            let edit = kustomize.edit_of_components();
            let kustomize = Kustomize { path, edit, jsonnet: None, patches: Vec::new(), ..Kustomize::clone(kustomize) };
            found.push(Template { kustomize: Some(kustomize.into()), ..Template::default() });
        }
        after_output |= step.sops.is_none() && step.vault.is_none();
    }
    found
}

impl Kustomize {
    /// The part of `edit` that adds components, if it adds any. No other part names a file.
    pub fn edit_of_components(&self) -> Option<Box<KustomizeEdit>> {
        let components = Some(self.edit.as_ref()?.components.clone()?);
        Some(KustomizeEdit { components, ..KustomizeEdit::default() }.into())
    }
}

impl Template {
    /// The step's `repositories`.
    pub fn repositories(&self) -> &[Repository] {
        match self {
            Self { helm_template: Some(helm), .. } => &helm.repositories,
            Self { kustomize: Some(kustomize), .. } => &kustomize.repositories,
            _ => &[],
        }
    }
}
