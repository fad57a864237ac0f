//! Loads a chart's files, unpacks its subcharts, and rewrites constructs that only Helm 2 accepts.

use std::{borrow::Cow, collections::BTreeMap, io::Read, sync::LazyLock};

use bytes::Bytes;
use flate2::read::GzDecoder;
use regex::bytes::Regex;

use super::{Subcharts, chart_inputs::ChartInputs, schema};
use crate::error::{Result, ResultExt};
use crate::fetch::{Files, confine};
use crate::template::{failed, run::files_under, stream};
use crate::util::budget;
use crate::util::gzip::{Compression, deflate, tar_of};

/// Helm's own limit for one archive.
pub(super) const MAX_UNPACKED: u64 = 100 << 20;
pub(super) const MAX_FILES: usize = 20_000;

/// Replaces `helm.sh/hook` on a `crd-install` hook, since helm drops hooks that it does not know.
pub(super) const FORMER_HOOK: &str = "hubcap.dev/helm-hook";

static HELM_2: LazyLock<[(Regex, String); 4]> = LazyLock::new(|| {
    [
        (r#"helm\.sh/hook(["']?[ \t]*:[^\n#]*crd-install)"#, format!("{FORMER_HOOK}${{1}}")),
        (r"\.Capabilities\.TillerVersion(\.SemVer)?\b", ".Capabilities.HelmVersion.Version".into()),
        (r"[$\w.]*\.Release\.Time\.Seconds\b", "now.Unix".into()),
        (r"[$\w.]*\.Release\.Time\b", "now".into()),
    ]
    .map(|(pattern, replacement)| (Regex::new(&format!("(?-u){pattern}")).expect("the pattern is valid"), replacement))
});

pub(in crate::template) struct Chart {
    files: BTreeMap<String, Bytes>,
    /// The names of the packed subcharts, outermost first. Each is a folder in `files`.
    packed: Vec<String>,
}

impl Chart {
    /// Loads the chart in the folder or archive `path`, with the dependencies that its `charts/` lacks.
    pub fn load(files: &Files, path: &str) -> Result<Self> {
        stream::require(files, path)?;
        let mut bytes_left = MAX_UNPACKED;
        let mut pending = match files.get(path) {
            Some(archive) => {
                let mut unpacked = unpack(archive, "", &mut bytes_left).at(path)?;
                // `.helmignore` was applied when the chart was packed. In a folder, helm would apply it to the
                // subcharts too.
                unpacked.retain(|(name, _)| name != ".helmignore");
                unpacked
            }
            None => files_under(files, path).map(|(_, name, content)| (name.to_owned(), content.clone())).collect(),
        };
        let built = Subcharts::find(files, path)?.require_all()?;
        pending.extend(built.files);
        let (mut chart, mut packed) = (BTreeMap::new(), built.archives);
        while let Some((name, content)) = pending.pop() {
            if is_packed_subchart(&name) {
                pending.extend(unpack(&content, &format!("{name}/"), &mut bytes_left).at(&name)?);
                packed.push(name);
            } else {
                chart.insert(name, content);
            }
            if chart.len() + pending.len() > MAX_FILES {
                return Err(too_large());
            }
        }
        if !chart.contains_key("Chart.yaml") {
            let location = if path.is_empty() { "the root of the fetched files" } else { path };
            let elsewhere = files.iter().find_map(|(name, _)| name.strip_suffix("/Chart.yaml"));
            let hint = elsewhere.map(|folder| format!("; there is one for `path: {folder}`")).unwrap_or_default();
            return Err(failed(format!("there is no Chart.yaml in {location}{hint}")));
        }
        Ok(Self { files: chart, packed })
    }

    pub fn inputs(&self, known: ChartInputs) -> ChartInputs {
        let limits_version = String::from_utf8_lossy(&self.files["Chart.yaml"]).contains("kubeVersion");
        let mut inputs = ChartInputs { limits_version, ..known };
        // Any file can reach `tpl` through `.Files`, but a README only mentions functions and calls none.
        let files = self.files.iter().filter(|(name, _)| !name.ends_with("README.md"));
        files.for_each(|(_, content)| inputs.scan(content));
        inputs
    }

    /// The names and contents of the chart's files, including those of packed subcharts.
    pub fn texts(&self) -> impl Iterator<Item = Bytes> {
        self.files.iter().flat_map(|(name, content)| [name.clone().into(), content.clone()])
    }

    pub fn into_files(self, folder: &str) -> Result<Vec<(String, Bytes)>> {
        let prepare_file = |(name, mut content): (String, Bytes)| {
            let is_template = name.starts_with("templates/") || name.contains("/templates/");
            // CRDs are often kept outside `templates/` and read through `.Files`, so hooks are rewritten in every file.
            for (pattern, replacement) in &HELM_2[..if is_template { HELM_2.len() } else { 1 }] {
                if let Cow::Owned(rewritten) = pattern.replace_all(&content, replacement.as_bytes()) {
                    content = rewritten.into();
                }
            }
            if name.ends_with("values.schema.json") {
                content = schema::self_contained(&content).unwrap_or(content);
            }
            (format!("{folder}/{name}"), content)
        };
        let mut files: Vec<_> = self.files.into_iter().map(prepare_file).collect();
        // Subcharts are packed again. In a folder, a subchart would lose the files that its parent's `.helmignore` matches.
        for name in self.packed.iter().rev().map(|name| format!("{folder}/{name}")) {
            let prefix = format!("{name}/");
            let inner: Vec<_> = files.extract_if(.., |(file, _)| file.starts_with(&prefix)).collect();
            let inner = inner.iter().map(|(file, content)| (format!("chart/{}", &file[prefix.len()..]), &content[..]));
            let archive = tar_of(inner).map_err(|error| failed(format!("cannot pack a subchart: {error}")))?;
            files.push((name, deflate(&archive, Compression::fast()).into()));
        }
        Ok(files)
    }
}

/// Whether `name` is like `charts/a.tgz` or `charts/a/charts/b.tgz`.
pub(super) fn is_packed_subchart(name: &str) -> bool {
    let parts: Vec<_> = name.split('/').collect();
    name.ends_with(".tgz") && parts.len() % 2 == 0 && parts.iter().step_by(2).all(|part| *part == "charts")
}

/// The files of a packed chart, with `folder` in place of its top folder.
fn unpack(archive: &[u8], folder: &str, bytes_left: &mut u64) -> Result<Vec<(String, Bytes)>> {
    let mut archive = tar::Archive::new(GzDecoder::new(archive).take(*bytes_left));
    let mut files = Vec::new();
    let read = (|| {
        for entry in archive.entries()? {
            let mut entry = entry?;
            if entry.header().entry_type().is_file() && files.len() <= MAX_FILES {
                budget::charge(entry.size().min(MAX_UNPACKED) as usize).map_err(std::io::Error::other)?;
                let mut content = Vec::new();
                entry.read_to_end(&mut content)?;
                files.push((String::from_utf8_lossy(&entry.path_bytes()).into_owned(), content));
            }
        }
        std::io::Result::Ok(())
    })();
    *bytes_left = archive.into_inner().limit();
    if *bytes_left == 0 || files.len() > MAX_FILES {
        return Err(too_large());
    }
    budget::charge(0).map_err(failed)?;
    read.map_err(|_| failed("it is not a packed chart"))?;
    let prepare_file = |(name, content): (String, Vec<u8>)| {
        let inner = name.trim_start_matches("./").split_once('/').map_or(name.as_str(), |(_, inner)| inner);
        Ok((format!("{folder}{}", confine(inner).map_err(|failure| failed(failure.message))?), content.into()))
    };
    files.into_iter().map(prepare_file).collect()
}

pub(super) fn too_large() -> crate::error::Failure {
    failed(format!("the chart unpacks to more than {} MiB or {MAX_FILES} files", MAX_UNPACKED >> 20))
}
