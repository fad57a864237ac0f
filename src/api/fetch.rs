//! The sources in an App's `fetch`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::NameRef;

/// One source.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.inline), has(self.git), has(self.http), has(self.image), has(self.imgpkgBundle), has(self.helmChart)].exists_one(set, set)",
    "message": "set exactly one of inline, git, http, image, imgpkgBundle and helmChart",
}]))]
pub struct Fetch {
    /// The folder that receives the source's files. Default: the root if there is one entry, else the entry's position, counted from 0.
    #[schemars(length(max = 1024))]
    pub path: Option<String>,
    /// Files written in the App, or kept in Secrets and ConfigMaps.
    pub inline: Option<Inline>,
    /// A commit of a git repository.
    pub git: Option<Box<Git>>,
    /// An archive or a single file at a URL.
    pub http: Option<Box<Http>>,
    /// The files of an OCI image.
    pub image: Option<Box<Image>>,
    /// The files of an imgpkg bundle.
    pub imgpkg_bundle: Option<Box<ImgpkgBundle>>,
    /// A Helm chart from a chart repository or an OCI registry.
    pub helm_chart: Option<Box<HelmChart>>,
}

/// Files written in the App, or kept in Secrets and ConfigMaps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Inline {
    /// File names and their contents.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub paths: BTreeMap<String, String>,
    /// Secrets and ConfigMaps whose keys become files, after `paths` and in order. A later file replaces an earlier one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub paths_from: Vec<PathsFrom>,
}

/// A Secret or a ConfigMap whose keys become files.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.secretRef) != has(self.configMapRef)",
    "message": "set exactly one of secretRef and configMapRef",
}]))]
pub struct PathsFrom {
    /// A Secret of the App's namespace.
    pub secret_ref: Option<FilesRef>,
    /// A ConfigMap of the App's namespace.
    pub config_map_ref: Option<FilesRef>,
}

/// An object whose keys become files.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct FilesRef {
    /// The object's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The folder that the files go in. Default: the top.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub directory_path: Option<String>,
}

/// A commit of a git repository.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.ref) || has(self.refSelection)", "message": "set ref or refSelection"},
]))]
pub struct Git {
    /// The repository: `https://`, `http://`, `ssh://`, `git://` or `user@host:path`.
    #[schemars(length(min = 1, max = 2048))]
    pub url: String,
    /// A branch, `origin/BRANCH`, a tag, a full name such as `refs/pull/1/head`, or a commit, whole or shortened. Wins over `refSelection`.
    #[serde(rename = "ref")]
    #[schemars(length(max = 1024))]
    pub reference: Option<String>,
    /// Takes the highest tag that matches.
    pub ref_selection: Option<VersionSelection>,
    /// The folder of the repository to take. Default: all of it.
    #[schemars(length(max = 1024))]
    pub sub_path: Option<String>,
    /// A Secret with `username` and `password`, or `ssh-privatekey` and `ssh-knownhosts`, and optionally `ca.crt`.
    pub secret_ref: Option<NameRef>,
    /// How many commits of history to download; 0 is all. Default: 1. Any commit can be fetched at any depth.
    #[schemars(range(max = 1_000_000))]
    pub depth: Option<u32>,
    /// Leave Git LFS pointers as they are, instead of downloading the files.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lfs_skip_smudge: bool,
    /// Send the username and password with the first request, for servers that do not ask for them.
    #[serde(default, rename = "forceHTTPBasicAuth", skip_serializing_if = "std::ops::Not::not")]
    pub force_http_basic_auth: bool,
    /// Refuse a commit or tag that no trusted key has signed.
    pub verification: Option<Verification>,
}

/// Whose signatures are trusted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Verification {
    /// A Secret whose values are OpenPGP public keys, SSH public keys or lines of an SSH allowed-signers file.
    pub public_keys_secret_ref: NameRef,
}

/// Picks one of many versions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VersionSelection {
    /// Takes the highest semantic version that matches. A leading `v` is allowed, and other names are skipped.
    pub semver: Semver,
}

/// A range of semantic versions.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Semver {
    /// Such as `>=1.2.0 <2.0.0`, `1.x` or `1.2.3 || 2.x`. Default: any version.
    #[schemars(length(max = 256))]
    pub constraints: Option<String>,
    /// Admits prereleases; `{}` admits all. Default: none.
    pub prereleases: Option<Prereleases>,
}

/// Which prereleases count.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Prereleases {
    /// Only prereleases with one of these as a dot-separated part, such as `rc` in `1.0.0-rc.1`. Default: all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub identifiers: Vec<String>,
}

/// An archive or a single file at a URL.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Http {
    /// A zip, tar or gzipped tar, which is unpacked, or any other file, which is named after the URL's last part.
    #[schemars(length(min = 1, max = 4096))]
    pub url: String,
    /// The download's SHA-256 in hexadecimal. Other content is refused, and the URL is not checked for change.
    #[schemars(regex(pattern = "^([0-9a-fA-F]{64})?$"))]
    pub sha256: Option<String>,
    /// The folder of the archive to take. Default: all of it.
    #[schemars(length(max = 1024))]
    pub sub_path: Option<String>,
    /// A Secret with `username` and `password`, `ca.crt`, or both.
    pub secret_ref: Option<NameRef>,
}

/// The files of an OCI image.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Image {
    /// The image, such as `registry.example.com/team/config:1.2.0`, by tag or by digest.
    #[schemars(length(min = 1, max = 1024))]
    pub url: String,
    /// Takes the highest tag that matches. `url` must then have no tag or digest.
    pub tag_selection: Option<VersionSelection>,
    /// The folder of the image to take. Default: all of it.
    #[schemars(length(max = 1024))]
    pub sub_path: Option<String>,
    /// A Secret with `username` and `password`, `token`, `identity-token` or `.dockerconfigjson`, and optionally `hostname` and `ca.crt`.
    pub secret_ref: Option<NameRef>,
}

/// The files of an imgpkg bundle.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.image) != has(self.url)", "message": "set exactly one of image and url"},
]))]
pub struct ImgpkgBundle {
    /// The bundle, such as `registry.example.com/team/bundle:1.2.0`, by tag or by digest.
    #[schemars(length(min = 1, max = 1024))]
    pub image: Option<String>,
    /// Another name for `image`.
    #[schemars(length(min = 1, max = 1024))]
    pub url: Option<String>,
    /// Takes the highest tag that matches. `image` must then have no tag or digest.
    pub tag_selection: Option<VersionSelection>,
    /// The folder of the bundle to take. Default: all of it.
    #[schemars(length(max = 1024))]
    pub sub_path: Option<String>,
    /// A Secret with `username` and `password`, `token`, `identity-token` or `.dockerconfigjson`, and optionally `hostname` and `ca.crt`.
    pub secret_ref: Option<NameRef>,
}

/// A Helm chart. Its contents become the folder, with `Chart.yaml` at the top.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct HelmChart {
    /// The chart's name in the repository.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// A version, or a range as Helm reads it, such as `^1.2` or `>=1.0 <3.0`. Default: the newest that is not a prerelease.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub version: Option<String>,
    /// The SHA-256 of the chart's archive in hexadecimal, or of its manifest in a registry. Other content is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^([0-9a-fA-F]{64})?$"))]
    pub sha256: Option<String>,
    /// Where the chart is.
    pub repository: HelmRepository,
}

/// A chart repository or an OCI registry.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct HelmRepository {
    /// `https://` or `http://` for a folder with an `index.yaml`, or `oci://` for a registry path that holds the chart.
    #[schemars(length(min = 1, max = 2048))]
    pub url: String,
    /// A Secret with `username` and `password`, and optionally `ca.crt`. With `oci://`, it takes the same keys as `image.secretRef`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<NameRef>,
}
