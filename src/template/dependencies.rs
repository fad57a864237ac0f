//! Says which sources a step's files name that have not been fetched yet.

use super::{Input, helm::Subcharts, kustomize, memo::Memo};
use crate::api::template::Template;
use crate::fetch::{Files, Missing, confine};
use crate::{error::Result, util::Digest};

static MISSING_SUBCHARTS: Memo<Vec<Missing>> = Memo::new();

/// What `step` needs besides `files` and their dependencies. A mistake in the files is left for the render to report.
///
/// `step` is from [`steps_with_dependencies`](crate::api::template::steps_with_dependencies).
pub async fn missing_dependencies(step: &Template, files: &Files) -> Result<Vec<Missing>> {
    let folder = |path: &Option<String>| confine(path.as_deref().unwrap_or_default()).ok();
    if let Some(path) = step.helm_template.as_ref().and_then(|helm| folder(&helm.path)) {
        let (key, files) = (Digest::of([files.digest().as_ref(), path.as_bytes()]), files.clone());
        MISSING_SUBCHARTS.get(key, move || Ok(Subcharts::find(&files, &path).unwrap_or_default().missing)).await
    } else if let Some(spec) = &step.kustomize
        && let Ok(input) = Input::new(spec.path.as_deref().unwrap_or_default(), true)
    {
        Ok(kustomize::Needs::of(files, &input, spec).await?.missing)
    } else {
        Ok(Vec::new())
    }
}
