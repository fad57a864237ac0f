//! The release that a `helmTemplate` step names, its revision number, and what Helm stores of its chart.

use std::{collections::BTreeSet, fs, path::Path};

use bytes::Bytes;
use serde_json::{Map, Value, json};

use super::options::HelmOptions;
use crate::api::{AppSpec, Reason, Values};
use crate::error::Result;
use crate::manifest;
use crate::model::Metadata;
use crate::plan::helm_release::{ChartDescription, render::DeclaredRelease};
use crate::template::{Document, Run, blocking, failed, run::folder_with};

const TEXT_FIELDS: [&str; 9] =
    ["apiVersion", "name", "version", "appVersion", "description", "type", "home", "icon", "kubeVersion"];

/// The release of each of the App's `helmTemplate` steps. `name` and `namespace` are the App's defaults.
pub fn declared_releases(spec: &AppSpec, name: &str, namespace: &str) -> Result<Vec<DeclaredRelease>> {
    let mut releases = Vec::new();
    for step in spec.template.iter().filter_map(|step| step.helm_template.as_ref()) {
        let HelmOptions { name, namespace, .. } = HelmOptions::with_defaults(step, name, namespace, "")?;
        releases.push(DeclaredRelease {
            name,
            namespace,
            storage: step.storage_namespace.clone(),
            store: step.store_release,
        });
    }
    Ok(releases)
}

/// A template for the folder `chart` that sets `.Release.Revision`, for which `helm template` has no flag.
///
/// All templates of a chart and its subcharts share one `.Release`, and helm runs those with the deepest path first.
pub(super) fn revision_template(revision: u32) -> Option<(String, Bytes)> {
    let name = format!("chart/templates/{}revision", "r/".repeat(32));
    (revision != 1).then(|| (name, format!(r#"{{{{- $_ := set .Release "Revision" {revision} -}}}}"#).into()))
}

/// Describes the chart that helm has rendered in `folder`. The chart was at `path` among the fetched files.
pub(super) async fn describe(
    run: &Run,
    folder: &Path,
    path: &str,
    flags: &[String],
    documents: &[Document],
) -> Result<ChartDescription> {
    let folder = folder.to_owned();
    let (metadata, defaults, given) = blocking(move || {
        let read = |name: &str| -> Result<Values> {
            let documents = manifest::documents(&fs::read(folder.join(name)).unwrap_or_default(), name)?;
            Ok(documents.into_iter().find_map(|(_, it)| serde_json::from_value(it).ok()).unwrap_or_default())
        };
        // helm has accepted the chart's files, and the release is of use without them.
        Ok((
            read("chart/Chart.yaml").unwrap_or_default(),
            read("chart/values.yaml").unwrap_or_default(),
            read("values.yaml")?,
        ))
    })
    .await?;
    let chart = json!({"metadata": chart_metadata(&metadata), "values": defaults});
    Ok(ChartDescription { chart, config: with_flags(run, given, flags).await?.into(), crds: crds(path, documents) })
}

/// The fields of `Chart.yaml` that helm's commands show. A release with a number in one of them does not decode.
fn chart_metadata(file: &Values) -> Map<String, Value> {
    let text = |value: &Value| match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.as_f64()?.to_string()),
        _ => None,
    };
    TEXT_FIELDS.iter().filter_map(|field| Some(((*field).to_owned(), text(file.get(*field)?)?.into()))).collect()
}

/// `values` with the `--set` flags applied. helm reads them, for a chart that only prints its values.
async fn with_flags(run: &Run, values: Values, flags: &[String]) -> Result<Values> {
    let flags: Vec<_> = flags.iter().filter(|flag| flag.starts_with("--set")).collect();
    if flags.is_empty() {
        return Ok(values);
    }
    let folder = folder_with(vec![
        ("chart/Chart.yaml".into(), "{apiVersion: v2, name: values, version: 1.0.0}".into()),
        ("chart/templates/values.yaml".into(), r#"{{ dict "values" .Values | toJson }}"#.into()),
        ("values.yaml".into(), manifest::to_yaml(&values.into()).into()),
    ])
    .await?;
    let helm = run.offline_tool("helm", folder.path()).args(["template", "--values=values.yaml"]).args(flags);
    let output = helm.args(["--", "values", "./chart"]).run(Reason::TemplateFailed).await?;
    let printed = output.split(|byte| *byte == b'\n').find_map(|line| serde_json::from_slice::<Value>(line).ok());
    let values = printed.and_then(|mut printed| serde_json::from_value(printed.get_mut("values")?.take()).ok());
    values.ok_or_else(|| failed("helm did not print the values of the --set flags"))
}

pub(super) fn crds(path: &str, documents: &[Document]) -> BTreeSet<(String, String)> {
    let identity = |value: &Value| (value["kind"].as_str().unwrap_or_default().to_owned(), value.name().to_owned());
    objects_in_crds(path, documents).map(identity).collect()
}

/// The APIs that those CRDs serve, as `GROUP/VERSION/KIND`.
pub(super) fn apis_of_crds(path: &str, documents: &[Document]) -> Vec<String> {
    let mut apis = Vec::new();
    for spec in objects_in_crds(path, documents).map(|crd| &crd["spec"]) {
        let served = spec["versions"].as_array().into_iter().flatten().filter(|version| version["served"] == true);
        let parts = served.map(|version| [&spec["group"], &version["name"], &spec["names"]["kind"]]);
        apis.extend(parts.map(|parts| parts.map(|part| part.as_str().unwrap_or_default()).join("/")));
    }
    apis
}

fn objects_in_crds<'a>(path: &'a str, documents: &'a [Document]) -> impl Iterator<Item = &'a Value> {
    fn objects(Document { value, .. }: &Document) -> &[Value] {
        value["items"].as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
    }
    let is_crd = move |document: &&Document| is_in_crds(document.origin.strip_prefix(path).unwrap_or_default());
    documents.iter().filter(is_crd).flat_map(objects)
}

/// Whether a file is in the `crds/` of a chart or of one of its subcharts.
fn is_in_crds(file: &str) -> bool {
    file.trim_start_matches('/').split('/').step_by(2).find(|folder| *folder != "charts") == Some("crds")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn crds_are_told_by_their_folder() {
        let files = ["crds/a.yaml", "/charts/db/crds/a.yaml", "templates/crds/a.yaml", "charts/crds/templates/a.yaml"];
        assert_eq!(files.map(is_in_crds), [true, true, false, false]);
    }

    #[test]
    fn versions_that_are_written_as_numbers_become_text() {
        let file = json!({"name": "a", "version": 2, "appVersion": 1.5, "icon": [], "keywords": ["b"]});
        let expected = json!({"name": "a", "version": "2", "appVersion": "1.5"});
        assert_eq!(Value::from(chart_metadata(file.as_object().unwrap())), expected);
    }
}
