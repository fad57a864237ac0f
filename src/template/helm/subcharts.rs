//! Builds the dependencies that a chart declares and its `charts/` lacks, as `helm dependency build` does.

use std::{collections::BTreeSet, io::Read};

use flate2::read::GzDecoder;
use serde_json::Value;

use super::chart::{MAX_FILES, MAX_UNPACKED, is_packed_subchart, too_large};
use super::ignore::Ignore;
use crate::error::{Result, ResultExt};
use crate::fetch::{Dependency, Files, Missing, confine, is_in_chart_range, join};
use crate::manifest;
use crate::template::run::{FileList, files_under};
use crate::template::{failed, stream};

/// How deeply `file://` dependencies may nest.
const MAX_DEPTH: usize = 16;

#[derive(Default)]
pub(in crate::template) struct Subcharts {
    /// The archives that Helm would write, such as `charts/db-1.0.0.tgz`, outermost first.
    pub archives: Vec<String>,
    /// Their files, with each archive as a folder.
    pub files: FileList,
    pub missing: Vec<Missing>,
    /// The folders of the charts whose dependencies are being built.
    parents: Vec<String>,
    bytes: u64,
}

/// One entry of `dependencies`, in a chart or in its lock file.
struct Requirement {
    name: String,
    version: String,
    repository: String,
}

impl Subcharts {
    /// The subcharts to add to the chart in the folder `path`. This blocks.
    pub fn find(files: &Files, path: &str) -> Result<Self> {
        let mut found = Self::default();
        found.add_all(files, path, &chart_files(files, path), "").map(|()| found)
    }

    pub fn require_all(self) -> Result<Self> {
        match self.missing.first() {
            Some(Missing { origin, dependency }) => Err(failed(format!("{dependency} is not in charts/")).at(origin)),
            None => Ok(self),
        }
    }

    /// Adds the dependencies of the chart in `folder`, whose files are `own`, below `destination`.
    fn add_all(&mut self, files: &Files, folder: &str, own: &FileList, destination: &str) -> Result<()> {
        let Some((file, declared)) = requirements(own, ["requirements.yaml", "Chart.yaml"]) else { return Ok(()) };
        let (origin, lock) = (join(folder, file), requirements(own, ["requirements.lock", "Chart.lock"]));
        let present = self.names_in_charts(own)?;
        self.parents.push(folder.to_owned());
        for (index, wanted) in declared.iter().enumerate() {
            // Helm itself reports a missing chart that has no repository.
            if present.contains(&wanted.name) || wanted.repository.is_empty() {
                continue;
            }
            let added = match wanted.repository.strip_prefix("file://") {
                Some(path) => self.add_local(files, folder, path, wanted, destination),
                None => {
                    locked(wanted, index, lock.as_ref()).and_then(|it| self.add_remote(files, it, &origin, destination))
                }
            };
            added.at(format_args!("{origin}: dependency {}", wanted.name))?;
        }
        self.parents.pop();
        Ok(())
    }

    fn add_remote(&mut self, files: &Files, wanted: &Requirement, origin: &str, destination: &str) -> Result<()> {
        let repository = match wanted.repository.strip_prefix("alias:") {
            Some(alias) => format!("@{alias}"),
            None => wanted.repository.clone(),
        };
        let dependency = Dependency::Chart { repository, name: wanted.name.clone(), version: wanted.version.clone() };
        let Some(download) = files.dependencies().get(&dependency) else {
            self.missing.push(Missing { origin: origin.to_owned(), dependency });
            return Ok(());
        };
        stream::require(&download.files, "")?;
        self.add_archive(&wanted.name, &chart_files(&download.files, ""), destination).map(drop)
    }

    fn add_local(
        &mut self,
        files: &Files,
        parent: &str,
        path: &str,
        wanted: &Requirement,
        destination: &str,
    ) -> Result<()> {
        let folder = confine(&format!("./{parent}/{path}")).ok().filter(|_| !path.starts_with('/')).ok_or_else(|| {
            failed(format!("file://{path} is outside the fetched files; fetch without subPath, and name the chart in the step's `path`"))
        })?;
        if self.parents.contains(&folder) {
            return Err(failed("the chart depends on itself"));
        } else if self.parents.len() > MAX_DEPTH {
            return Err(failed(format!("the dependencies nest more than {MAX_DEPTH} deep")));
        }
        stream::require(files, &folder)?;
        let mut own = chart_files(files, &folder);
        let ignore = Ignore::parse(file(&own, ".helmignore").unwrap_or_default()).at(join(&folder, ".helmignore"))?;
        own.retain(|(name, _)| !ignore.covers(name));
        let metadata =
            file(&own, "Chart.yaml").ok_or_else(|| failed(format!("there is no Chart.yaml in file://{path}")))?;
        let version = text(&parse(metadata)["version"]);
        if !wanted.version.is_empty() && !is_in_chart_range(&version, &wanted.version) {
            return Err(failed(format!(
                "file://{path} has version {version:?}, which does not match {:?}",
                wanted.version
            )));
        }
        match self.add_archive(&wanted.name, &own, destination)? {
            Some(archive) => self.add_all(files, &folder, &own, &archive),
            None => Ok(()),
        }
    }

    /// Returns the archive's name, unless another alias of the same chart has added it.
    fn add_archive(&mut self, name: &str, own: &FileList, destination: &str) -> Result<Option<String>> {
        let version = text(&parse(file(own, "Chart.yaml").unwrap_or_default())["version"]);
        let archive = join(destination, &format!("charts/{}.tgz", format!("{name}-{version}").replace('/', "_")));
        if self.archives.contains(&archive) {
            return Ok(None);
        }
        self.bytes += own.iter().map(|(_, content)| content.len() as u64).sum::<u64>();
        if self.bytes > MAX_UNPACKED || self.files.len() + own.len() > MAX_FILES {
            return Err(too_large());
        }
        self.files.extend(own.iter().map(|(name, content)| (join(&archive, name), content.clone())));
        self.archives.push(archive.clone());
        Ok(Some(archive))
    }

    /// Helm looks for a dependency by the name in its `Chart.yaml`, whatever its file is called.
    fn names_in_charts(&mut self, own: &FileList) -> Result<BTreeSet<String>> {
        let mut names = BTreeSet::new();
        for (path, content) in own {
            let metadata = match path.split('/').collect::<Vec<_>>()[..] {
                ["charts", name, ..] if name.starts_with(['.', '_']) => continue,
                ["charts", _, "Chart.yaml"] => parse(content),
                ["charts", _] if is_packed_subchart(path) => parse(&self.packed_metadata(content).at(path)?),
                _ => continue,
            };
            names.insert(text(&metadata["name"]));
        }
        Ok(names)
    }

    /// Reads an archive only as far as its `Chart.yaml`, which Helm writes first.
    fn packed_metadata(&mut self, archive: &[u8]) -> Result<Vec<u8>> {
        let mut archive = tar::Archive::new(GzDecoder::new(archive).take(MAX_UNPACKED.saturating_sub(self.bytes)));
        let is_metadata = |path: &str| matches!(path.trim_start_matches("./").split_once('/'), Some((_, "Chart.yaml")));
        let metadata = archive.entries().ok().and_then(|entries| {
            let mut entry =
                entries.map_while(Result::ok).find(|it| is_metadata(&String::from_utf8_lossy(&it.path_bytes())))?;
            let mut content = Vec::new();
            entry.read_to_end(&mut content).ok().map(|_| content)
        });
        self.bytes = MAX_UNPACKED - archive.into_inner().limit();
        metadata
            .ok_or_else(|| if self.bytes == MAX_UNPACKED { too_large() } else { failed("it is not a packed chart") })
    }
}

/// The entry of the lock file for the dependency at `index`. Helm writes the entries in the same order.
fn locked<'a>(
    wanted: &'a Requirement,
    index: usize,
    lock: Option<&'a (&str, Vec<Requirement>)>,
) -> Result<&'a Requirement> {
    let Some((file, entries)) = lock else { return Ok(wanted) };
    let is_alias = wanted.repository.starts_with('@') || wanted.repository.starts_with("alias:");
    let fits = |entry: &&Requirement| {
        entry.name == wanted.name
            && (is_alias || entry.repository.trim_end_matches('/') == wanted.repository.trim_end_matches('/'))
            && (entry.version == wanted.version || is_in_chart_range(&entry.version, &wanted.version))
    };
    let found = entries.get(index).into_iter().chain(entries).find(fits);
    found.ok_or_else(|| failed(format!("{file} is out of sync with it; run `helm dependency update`")))
}

/// The first of the files `names` that lists dependencies, and that list.
fn requirements(own: &FileList, names: [&'static str; 2]) -> Option<(&'static str, Vec<Requirement>)> {
    let requirement = |entry: &Value| {
        let [name, version, repository] = ["name", "version", "repository"].map(|field| text(&entry[field]));
        Requirement { name, version, repository }
    };
    let list =
        |name| Some((name, parse(file(own, name)?)["dependencies"].as_array()?.iter().map(requirement).collect()));
    names.into_iter().find_map(list)
}

fn chart_files(files: &Files, folder: &str) -> FileList {
    files_under(files, folder).map(|(_, name, content)| (name.to_owned(), content.clone())).collect()
}

fn file<'a>(own: &'a FileList, name: &str) -> Option<&'a [u8]> {
    own.iter().find(|(path, _)| path == name).map(|(_, content)| &content[..])
}

/// Helm reports a file that does not parse.
fn parse(content: &[u8]) -> Value {
    manifest::documents(content, "").into_iter().flatten().next().map(|(_, document)| document).unwrap_or_default()
}

/// Helm reads a version such as `1.2` as text, although YAML makes it a number.
fn text(value: &Value) -> String {
    value
        .as_str()
        .map(|text| text.trim().to_owned())
        .or_else(|| Some(value.as_number()?.to_string()))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn chart(name: &str, dependencies: &[(&str, &str, &str)]) -> String {
        let entry = |(name, version, repository): &(_, _, _)| json!({"name": name, "version": version, "repository": repository});
        json!({"name": name, "version": "1.0.0", "dependencies": Vec::from_iter(dependencies.iter().map(entry))})
            .to_string()
    }

    /// The archives that are built and the charts that are missing, or the error.
    fn find(files: &[(&str, &str)]) -> String {
        let files = files.iter().map(|(name, content)| (name.to_string(), content.to_string().into())).collect();
        match Subcharts::find(&files, "web") {
            Ok(found) => found
                .archives
                .into_iter()
                .chain(found.missing.iter().map(|it| it.dependency.to_string()))
                .collect::<Vec<_>>()
                .join(", "),
            Err(failure) => failure.message,
        }
    }

    #[test]
    fn a_lock_file_decides_the_version_unless_it_is_out_of_sync() {
        let url = "https://a.test";
        for (wanted, lock, expected) in [
            (("db", "^1", url), None, "https://a.test/db ^1"),
            (("db", "^1", "alias:stable"), None, "@stable/db ^1"),
            (("db", "^1", url), Some(("db", "1.2.0", url)), "https://a.test/db 1.2.0"),
            (("db", "^1", "@stable"), Some(("db", "1.2.0", url)), "https://a.test/db 1.2.0"),
            (("db", "^2", url), Some(("db", "1.2.0", url)), "web/Chart.yaml: dependency db: Chart.lock is out of sync"),
            (("db", "^1", url), Some(("db", "1.2.0", "https://b.test")), "out of sync"),
            (("db", "^1", url), Some(("cache", "1.2.0", url)), "out of sync"),
        ] {
            let (metadata, lock) = (chart("web", &[wanted]), lock.map(|lock| chart("", &[lock])).unwrap_or_default());
            let found = find(&[("web/Chart.yaml", &metadata), ("web/Chart.lock", &lock)]);
            assert!(found.contains(expected), "{wanted:?}: {found}");
        }
        let (metadata, vendored) = (chart("web", &[("db", "^2", url)]), chart("db", &[]));
        assert_eq!(find(&[("web/Chart.yaml", &metadata), ("web/charts/other/Chart.yaml", &vendored)]), "");
    }

    #[test]
    fn local_dependencies_nest_inside_the_fetched_files_and_form_no_cycle() {
        let web = chart("web", &[("a", "1.x", "file://../a"), ("a", "1.x", "file://../a/")]);
        for (inner, expected) in [
            (("b", "", "file://../b"), "charts/a-1.0.0.tgz, charts/a-1.0.0.tgz/charts/b-1.0.0.tgz"),
            (("db", "^1", "oci://a.test"), "charts/a-1.0.0.tgz, oci://a.test/db ^1"),
            (("b", "^2", "file://../b"), r#"has version "1.0.0", which does not match "^2""#),
            (("web", "", "file://../web"), "a/Chart.yaml: dependency web: the chart depends on itself"),
            (("b", "", "file://../../b"), "outside the fetched files"),
            (("b", "", "file:///b"), "outside the fetched files"),
            (("c", "", "file://../c"), "c is not among the fetched files"),
        ] {
            let found = find(&[
                ("web/Chart.yaml", &web),
                ("a/Chart.yaml", &chart("a", &[inner])),
                ("b/Chart.yaml", &chart("b", &[])),
            ]);
            assert!(found.contains(expected), "{inner:?}: {found}");
        }
        let nested = chart("a", &[("a", "", "file://a")]);
        let names: Vec<_> = (0..20).map(|depth| format!("web/{}Chart.yaml", "a/".repeat(depth))).collect();
        assert!(
            find(&Vec::from_iter(names.iter().map(|name| (name.as_str(), nested.as_str()))))
                .ends_with("more than 16 deep")
        );
    }
}
