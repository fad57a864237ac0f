//! Gives each entry of `helmCharts` a local copy of its chart, so that kustomize never runs `helm pull`.

use serde_json::{Map, Value, json};

use super::references::{fold, items};
use super::workspace::{Location, Workspace};
use crate::error::{Result, ResultExt};
use crate::fetch::{Dependency, join};
use crate::template::{failed, helm::Chart};

/// The fields of an entry. kustomize turns them into helm's arguments, so it is given no other.
const FIELDS: [&str; 16] = [
    "name",
    "version",
    "repo",
    "devel",
    "releaseName",
    "namespace",
    "valuesFile",
    "additionalValuesFiles",
    "valuesInline",
    "valuesMerge",
    "includeCRDs",
    "skipHooks",
    "skipTests",
    "apiVersions",
    "kubeVersion",
    "debug",
];

impl Workspace<'_> {
    /// Rewrites the `helmCharts` and `helmGlobals` of the kustomization in `folder`.
    pub(super) fn add_charts(&mut self, folder: &Location, origin: &str, kustomization: &mut Value) -> Result<()> {
        let Value::Object(fields) = kustomization else { return Ok(()) };
        if take(fields, "helmChartInflationGenerator").is_some() {
            return Err(failed(
                "helmChartInflationGenerator is not supported; `kustomize edit fix` turns it into helmCharts",
            ));
        }
        let Some(mut entries) = take(fields, "helmCharts") else { return Ok(()) };
        let home = take(fields, "helmGlobals").and_then(|mut globals| take(globals.as_object_mut()?, "chartHome"));
        let home = home.as_ref().and_then(Value::as_str).filter(|home| !home.is_empty()).unwrap_or("charts");
        for (index, entry) in items(&mut entries).iter_mut().enumerate() {
            self.add_chart(folder, origin, home, entry).at(format_args!("helmCharts[{index}]"))?;
        }
        fields.insert("helmCharts".into(), entries);
        fields.insert("helmGlobals".into(), json!({"chartHome": self.copies()}));
        Ok(())
    }

    fn add_chart(&mut self, folder: &Location, origin: &str, home: &str, entry: &mut Value) -> Result<()> {
        let given = entry.as_object_mut().ok_or_else(|| failed("it is not a map"))?;
        let mut fields = self.chart_defaults.clone();
        fields.extend(FIELDS.into_iter().filter_map(|field| Some((field.to_owned(), take(given, field)?))));
        if let Some(field) = given.keys().next() {
            return Err(failed(format!("{field} is not supported")));
        }
        let [name, version, repository] = ["name", "version", "repo"].map(|field| match fields.remove(field) {
            Some(Value::String(text)) => text,
            other => other.map(|value| value.to_string()).unwrap_or_default(),
        });
        let takes_prereleases = fields.remove("devel").is_some_and(|devel| devel == true);
        if name.is_empty() {
            return Err(failed("it has no name"));
        }
        if fields.get("releaseName").and_then(Value::as_str).is_some_and(|name| name.starts_with('-')) {
            return Err(failed("releaseName looks like an option: it starts with \"-\""));
        }

        // kustomize passes these files by their whole paths, which helm reads as comma-separated values.
        let more_values = fields.get_mut("additionalValuesFiles").into_iter().flat_map(items);
        let mut paths = more_values.filter_map(|path| Some(join(&folder.in_workspace(), path.as_str()?)));
        if paths.any(|path| path.contains([',', '"', '\n', '\r'])) {
            return Err(failed("additionalValuesFiles: a path holds a comma, a quote or a line break"));
        }

        // kustomize prefers a chart that is already where it would download it to.
        let versioned =
            if version.is_empty() || repository.is_empty() { String::new() } else { format!("{name}-{version}/") };
        let path = format!("{home}/{versioned}{name}");
        let files = match folder.join(&path).map(|local| self.chart_in(&local)).transpose()?.flatten() {
            Some(files) => files,
            None if repository.is_empty() => {
                return Err(failed(format!("it has no repo, and {path} is not among the fetched files")));
            }
            None => {
                let version = if version.is_empty() && takes_prereleases { ">0.0.0-0".to_owned() } else { version };
                let Some(download) = self.download(origin, &Dependency::Chart { repository, name, version }) else {
                    return Ok(());
                };
                download.files.clone()
            }
        };
        let chart = Chart::load(&files, "")?;
        let mut inputs = chart.inputs(self.charts.unwrap_or_default());
        // A chart may pass values to `tpl`.
        fields.get("valuesInline").into_iter().for_each(|values| inputs.scan_value(values));
        let values_files =
            fields.iter_mut().filter(|(field, _)| ["valuesFile", "additionalValuesFiles"].contains(&field.as_str()));
        let values_files =
            values_files.flat_map(|(_, paths)| items(paths)).filter_map(|path| folder.join(path.as_str()?));
        values_files.filter_map(|file| self.files.get(&file.in_workspace())).for_each(|content| inputs.scan(content));
        self.charts = Some(inputs);
        self.chart_texts.extend(chart.texts());

        let copy = format!("chart-{}", self.files.len());
        let destination = join(&folder.in_workspace(), &join(&self.copies(), &copy));
        // kustomize needs this file, although Helm does not.
        self.files.insert(join(&destination, "values.yaml"), "{}".into());
        chart.into_files(&destination)?.into_iter().try_for_each(|(name, content)| self.add_copy(name, content))?;
        fields.extend([("name".into(), copy.into()), ("skipTests".into(), true.into())]);
        *entry = fields.into();
        Ok(())
    }
}

/// Removes the field `name`, however its case is written.
fn take(fields: &mut Map<String, Value>, name: &str) -> Option<Value> {
    let keys: Vec<_> = fields.keys().filter(|key| fold(key) == fold(name)).cloned().collect();
    keys.iter()
        .filter_map(|key| fields.remove(key))
        .fold(None, |found, value| found.or(Some(value).filter(|it| !it.is_null())))
}
