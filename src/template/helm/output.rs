//! Reads the files that helm wrote, drops test hooks, and turns Helm 2's `crd-install` hooks into ordinary objects.

use std::{collections::HashSet, path::Path};

use serde_json::Value;

use super::chart::FORMER_HOOK;
use crate::error::Result;
use crate::manifest::{self, Budget, Dialect};
use crate::model::Metadata;
use crate::template::{Document, run::read_folder};

const HOOK: &str = "helm.sh/hook";

/// The documents under `folder`, each traced to its template in the chart at `chart`.
pub(super) fn read(folder: &Path, chart: &str) -> Result<Vec<Document>> {
    let (mut documents, mut budget) = (Vec::new(), Budget::default());
    for (name, content) in read_folder(folder)? {
        // The first folder is named after the chart.
        let template = Path::new(chart).join(name.split_once('/').map_or(name.as_str(), |(_, rest)| rest));
        let template = template.to_string_lossy();
        let mut found =
            manifest::documents_within(&content, &format!("{template} as rendered"), Dialect::Kubectl, &mut budget)?;
        found.iter_mut().for_each(|(_, object)| super::nulls::fill(object));
        let numbered = found.into_iter().zip(1..);
        documents.extend(numbered.map(|((_, value), n)| Document::new(format!("{template}, document {n}"), value)));
    }
    documents.retain(|document| !is_only_a_test(&document.value));
    Ok(convert_crd_hooks(documents))
}

/// Each value of `helm.sh/hook` that has made helm leave an object out. Only its `stderr` tells, and names no object.
pub(super) fn dropped_hook_events(stderr: &str) -> impl Iterator<Item = String> {
    stderr.lines().filter_map(|line| {
        let (_, events) = line.split_once("skipping unknown hook: ").or_else(|| line.split_once(" hookTypes="))?;
        Some(events.trim().trim_matches('"').to_owned())
    })
}

pub(in crate::template) fn describe_dropped_hook(events: &str) -> String {
    format!("annotation {HOOK}: \"{events}\" has an unknown event, so helm has left its object out")
}

/// helm's own `--skip-tests` would also drop a hook that has other events besides, and `helm install` runs that hook.
fn is_only_a_test(object: &Value) -> bool {
    let is_test = |event: &str| ["test", "test-success"].iter().any(|test| event.trim().eq_ignore_ascii_case(test));
    object.annotation(HOOK).is_some_and(|events| events.split(',').all(is_test))
}

fn convert_crd_hooks(documents: Vec<Document>) -> Vec<Document> {
    let identity = |Document { value, .. }: &Document| {
        (value["kind"].to_string(), value.namespace().to_owned(), value.name().to_owned())
    };
    let (mut regular, mut former_hooks) = (Vec::new(), Vec::new());
    for mut document in documents {
        if let Some(Value::Object(annotations)) = document.value.pointer_mut("/metadata/annotations")
            && annotations.remove(FORMER_HOOK).is_some()
        {
            annotations.retain(|key, _| !key.starts_with(HOOK));
            former_hooks.push(document);
        } else {
            regular.push(document);
        }
    }
    // A chart for both Helm 2 and 3 has each CRD twice: as a hook, and in `crds/`.
    let mut present: HashSet<_> = regular.iter().map(identity).collect();
    former_hooks.retain(|document| present.insert(identity(document)));
    former_hooks.append(&mut regular);
    former_hooks
}
