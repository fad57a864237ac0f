//! Argo CD's build environment, whose variables it replaces in some fields of a source.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::application::Application;
use crate::import::{Field, placeholder};

/// What Go's `os.Expand` takes for a variable. It drops a `${` that has no `}`.
static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$(?:\{([^}]*)\}|\{()|([*#$@!?0-9-])|([A-Za-z0-9_]+))").unwrap());

/// The text of `field`, which is in `source`, with the variables replaced.
pub(super) fn substituted(application: &Application, source: &Field, field: &Field) -> String {
    substitute(application, source, field, field.text().unwrap_or_default())
}

/// As [`substituted`], for a part of the field's text.
pub(super) fn substitute(application: &Application, source: &Field, field: &Field, text: &str) -> String {
    let replace = |found: &Captures| {
        let (_, [name]) = found.extract();
        let value = match name {
            "$" => Some("$"),
            "ARGOCD_APP_NAME" => Some(application.name),
            "ARGOCD_APP_NAMESPACE" => application.spec.get("destination.namespace").text(),
            "ARGOCD_APP_PROJECT_NAME" => application.spec.get("project").text(),
            "ARGOCD_APP_SOURCE_PATH" => source.get("path").text(),
            "ARGOCD_APP_SOURCE_REPO_URL" => source.get("repoURL").text(),
            "ARGOCD_APP_SOURCE_TARGET_REVISION" => source.get("targetRevision").text(),
            _ if name.starts_with("ARGOCD_") || name.starts_with("KUBE_") || placeholder::is_in(name) => field.refuse(
                "it uses a variable of Argo CD's build environment that expressions lack, such as the revision",
            ),
            _ => {
                field.note("Argo CD drops a `$` and the word after it, so the AppSet lacks them too");
                None
            }
        };
        value.unwrap_or_default().to_owned()
    };
    VARIABLE.replace_all(text, replace).into_owned()
}
