//! Merges a `helmTemplate` step's fields and `rawOptions` into one set of options.

use crate::template::{Context, invalid};
use crate::util::Digest;
use crate::{api::template::HelmTemplate, error::Result};

const MAX_NAME: usize = 53;
const SWITCHES: [&str; 6] =
    ["--include-crds", "--skip-crds", "--no-hooks", "--skip-tests", "--skip-schema-validation", "--is-upgrade"];
const WITH_VALUE: [&str; 10] = [
    "--namespace",
    "-n",
    "--name",
    "--kube-version",
    "--api-versions",
    "-a",
    "--set",
    "--set-string",
    "--set-json",
    "--set-literal",
];

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct HelmOptions {
    pub name: String,
    pub namespace: String,
    pub version: String,
    pub include_crds: bool,
    /// The APIs that the chart sees in place of the target's.
    pub apis: Option<Vec<String>>,
    /// Further APIs, from `--api-versions`.
    pub more_apis: Vec<String>,
    /// The flags that are passed to helm unchanged, each as `--flag=value`.
    pub flags: Vec<String>,
}

impl HelmOptions {
    pub fn new(spec: &HelmTemplate, context: &Context) -> Result<Self> {
        let options =
            Self::with_defaults(spec, &context.release_name, &context.namespace, &context.kubernetes_version)?;
        Ok(Self { version: complete(&options.version)?, ..options })
    }

    /// The other arguments count where `spec` gives no release name, namespace or Kubernetes version.
    pub fn with_defaults(spec: &HelmTemplate, name: &str, namespace: &str, target_version: &str) -> Result<Self> {
        let version = spec.kubernetes_version.as_ref().and_then(|given| given.version.as_ref());
        let mut options = Self {
            name: spec.name.clone().unwrap_or_else(|| shortened(name)),
            namespace: spec.namespace.as_deref().unwrap_or(namespace).into(),
            version: version.map_or(target_version, String::as_str).into(),
            include_crds: spec.include_crds.unwrap_or(true),
            apis: spec.kubernetes_apis.clone().map(|given| given.group_versions).filter(|apis| !apis.is_empty()),
            ..Self::default()
        };
        options.take(&spec.raw_options)?;
        Ok(options)
    }

    /// Applies `rawOptions`. A value follows its flag after `=`, after a space, or as the next item.
    fn take(&mut self, raw: &[String]) -> Result<()> {
        let mut items = raw.iter();
        while let Some(item) = items.next() {
            let (flag, value) = match item.trim_start().split_once([' ', '=']) {
                Some((flag, value)) => (flag, Some(value.trim_start())),
                None => (item.trim(), None),
            };
            if SWITCHES.contains(&flag) {
                let on = value.filter(|value| !value.is_empty()).map_or(Ok(true), str::parse::<bool>);
                let on = on.map_err(|_| invalid(format!("rawOptions: {flag} takes true or false")))?;
                match flag {
                    "--include-crds" => self.include_crds = on,
                    "--skip-crds" => self.include_crds = !on,
                    "--skip-tests" if !on => return Err(invalid("rawOptions: test hooks are never deployed")),
                    _ => self.flags.push(format!("{flag}={on}")),
                }
            } else if WITH_VALUE.contains(&flag) {
                let value = value.or_else(|| items.next().map(String::as_str)).filter(|value| !value.is_empty());
                let value = value.ok_or_else(|| invalid(format!("rawOptions: {flag} needs a value")))?;
                match flag {
                    "--namespace" | "-n" => self.namespace = namespace(value)?,
                    "--name" => self.name = value.into(),
                    "--kube-version" => self.version = value.into(),
                    "--api-versions" | "-a" => self.more_apis.extend(value.split(',').map(str::to_owned)),
                    _ => self.flags.push(format!("{flag}={value}")),
                }
            } else {
                let allowed = [WITH_VALUE.as_slice(), &SWITCHES].concat().join(", ");
                return Err(invalid(format!("rawOptions: {flag} is not allowed; these are: {allowed}")));
            }
        }
        Ok(())
    }
}

/// Validates a namespace, because helm accepts any text, even a second flag that was written in the same item.
fn namespace(text: &str) -> Result<String> {
    let name = text.trim_end();
    if name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-') {
        return Ok(name.to_owned());
    }
    Err(invalid(format!("rawOptions: `{name}` is not a namespace; write one flag in each item, without quotes")))
}

/// Shortens an App's name to the length that Helm allows for a release.
fn shortened(name: &str) -> String {
    if name.len() <= MAX_NAME {
        return name.to_owned();
    }
    let start = name[..name.floor_char_boundary(MAX_NAME - 9)].trim_end_matches(['-', '.']);
    format!("{start}-{}", Digest::of([name]).short(8))
}

/// Completes `1.30` to `v1.30.0`, the form that a server reports.
fn complete(version: &str) -> Result<String> {
    let bare = version.trim_start_matches('v');
    let whole = [bare.to_owned(), format!("{bare}.0")].into_iter().find(|text| semver::Version::parse(text).is_ok());
    whole.map(|text| format!("v{text}")).ok_or_else(|| invalid(format!("`{version}` is not a Kubernetes version")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take(raw: &[&str]) -> Result<HelmOptions> {
        let mut options = HelmOptions::default();
        options.take(&raw.iter().map(|item| (*item).to_owned()).collect::<Vec<_>>()).map(|()| options)
    }

    #[test]
    fn a_value_may_follow_in_three_ways_and_stays_one_argument() {
        for raw in [&["--namespace x"][..], &["--namespace=x"], &["-n", "x"]] {
            assert_eq!(take(raw).unwrap().namespace, "x");
        }
        assert_eq!(take(&["--set a=b --post-renderer=sh"]).unwrap().flags, ["--set=a=b --post-renderer=sh"]);
    }

    #[test]
    fn flags_that_read_files_run_programs_or_hide_in_the_namespace_are_refused() {
        for raw in ["--post-renderer sh", "--set-file a=/etc/hosts", "--values=x", "--kubeconfig x", "chart", "--set"] {
            assert!(take(&[raw]).unwrap_err().message.starts_with("rawOptions: "), "{raw}");
        }
        assert!(take(&["--namespace x --include-crds"]).unwrap_err().message.contains("one flag in each item"));
    }

    #[test]
    fn long_names_stay_distinct_and_versions_are_completed() {
        let [one, other] = ["a", "b"].map(|end| shortened(&format!("{}{end}", "x".repeat(62))));
        assert!(one != other && one.len() == MAX_NAME);
        assert_eq!(complete("1.30").unwrap(), "v1.30.0");
        assert_eq!(complete("v1.30.2-eks-1a").unwrap(), "v1.30.2-eks-1a");
        assert!(complete("latest").is_err());
    }
}
