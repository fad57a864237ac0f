//! Takes a chart through install, upgrade, failed upgrade, rollback and uninstall, with the real Helm on one cluster and
//! with hubcap on another. After each step, the objects and the order of the hooks must be the same.
//!
//! `docs/development/helm.md` describes the comparison, and `scripts/compare-helm` runs the ignored tests.

mod generate;
mod hook_outcomes;
mod observe;
mod release;

use std::{env, fs, path::Path};

use serde_json::{Value, json};

use self::generate::{Failure, GeneratedChart, STEP_MAP};
use self::observe::{Comparison, Scope};
use self::release::{Release, Step};
use crate::fetch::servers::{command, run};

/// Returns a line for each difference. `write` fills an empty folder with the chart for revision 1, 2 or 3.
fn differences(helm: u8, values: &Value, failure: Failure, write: impl Fn(&Release, u32)) -> Vec<String> {
    let release = Release::new(helm, values);
    let (mut comparison, mut found) = (Comparison::new(&release), Vec::new());
    for &step in failure.steps() {
        if let Some(revision) = step.new_revision() {
            release.replace_chart(|| write(&release, revision));
            comparison.mask_generated_values();
        }
        comparison.note_hooks();
        let (of_helm, of_hubcap) = release.take(step);
        comparison.note_hooks();
        let must_fail = matches!(step, Step::FailedInstall | Step::FailedUpgrade);
        if of_helm.is_err() != must_fail || of_hubcap.is_err() != must_fail {
            found.push(format!("{step:?}: Helm ends with {of_helm:?}, and hubcap with {of_hubcap:?}"));
            break;
        }
        let scope = match step {
            // Which other objects are written before a refusal depends on the order, which is hubcap's own.
            Step::FailedUpgrade if failure == Failure::InvalidObject => Scope::Hooks,
            Step::Rollback if failure == Failure::PreUpgradeHook => Scope::Unchanged,
            Step::Uninstall => Scope::Uninstalled,
            _ => Scope::Everything,
        };
        found.extend(comparison.differences(scope).into_iter().map(|line| format!("{step:?}: {line}")));
    }
    found
}

/// Even seeds use Helm 3, and odd ones Helm 4.
fn differences_of_seed(seed: u64) -> Vec<String> {
    let chart = GeneratedChart::new(seed);
    let write = |release: &Release, revision| chart.write(&release.chart_folder(), revision);
    let found = differences(3 + (seed % 2) as u8, &chart.values(), chart.failure, write);
    found.into_iter().map(|line| format!("seed {seed}: {line}")).collect()
}

#[track_caller]
fn assert_none(differences: impl IntoIterator<Item = String>) {
    let differences: Vec<_> = differences.into_iter().collect();
    assert!(differences.is_empty(), "hubcap differs from Helm:\n{}", differences.join("\n"));
}

#[test]
fn generated_charts_behave_as_under_helm_3() {
    assert_none([0, 2].into_iter().flat_map(differences_of_seed));
}

#[test]
fn generated_charts_behave_as_under_helm_4() {
    assert_none(differences_of_seed(1));
}

#[test]
fn generated_charts_whose_install_fails_behave_as_under_helm() {
    assert_none([3, 4].into_iter().flat_map(differences_of_seed));
}

#[test]
fn the_comparison_notices_another_value_and_another_order_of_hooks() {
    let hook = |name: &str, weight: &str| {
        let annotations = format!("{{helm.sh/hook: pre-install, helm.sh/hook-weight: '{weight}'}}");
        format!("{{apiVersion: v1, kind: Secret, metadata: {{name: {name}, annotations: {annotations}}}}}")
    };
    let release = Release::new(3, &json!({}));
    let mut comparison = Comparison::new(&release);
    let write = |weight: &str| {
        let map = format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: map}}, data: {{a: '{weight}'}}}}");
        let (first, second) = (hook("first", weight), hook("second", "1"));
        let files =
            [("a", &map), ("b", &first), ("c", &second)].map(|(name, it)| (format!("templates/{name}.yaml"), it));
        generate::write_files(&release.chart_folder(), files);
        generate::write_files(&release.chart_folder(), [("Chart.yaml", "{apiVersion: v2, name: a, version: 1.0.0}")]);
    };
    // hubcap gets the commit, and Helm the working tree.
    release.replace_chart(|| write("0"));
    write("2");
    assert_eq!(release.take(Step::Install), (Ok(()), Ok(())));
    comparison.note_hooks();
    let found = comparison.differences(Scope::Everything).join("\n");
    assert!(found.contains("/data/a: Helm has \"2\", and hubcap \"0\"") && found.contains("order"), "{found}");
}

fn setting(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("{name}, which scripts/compare-helm sets"))
}

#[test]
#[ignore = "scripts/compare-helm runs it"]
fn seeds() {
    let [first, count] =
        ["HUBCAP_COMPARE_SEED", "HUBCAP_COMPARE_COUNT"].map(|name| setting(name).parse::<u64>().unwrap());
    let compare = |seed| {
        let found = differences_of_seed(seed);
        println!("seed {seed}: {} differences", found.len());
        found
    };
    assert_none((first..first + count).flat_map(compare));
}

/// Any chart. Two templates are added to it: a ConfigMap that each revision changes, and a hook that fails the third.
#[test]
#[ignore = "scripts/compare-helm runs it"]
fn chart() {
    let (chart, helm) = (setting("HUBCAP_COMPARE_CHART"), setting("HUBCAP_COMPARE_HELM").parse().unwrap());
    let values = match setting("HUBCAP_COMPARE_VALUES").as_str() {
        "" => json!({}),
        file => serde_saphyr::from_str(&fs::read_to_string(file).unwrap()).unwrap(),
    };
    let write = |release: &Release, revision| {
        let folder = release.chart_folder();
        match Path::new(&chart).is_dir() {
            true => run(command("cp", &folder).args(["--recursive", "--dereference", &format!("{chart}/."), "."])),
            false => run(command("tar", &folder).args(["--extract", "--strip-components=1", "--file", &chart])),
        };
        let added = [generate::step_map(revision), Failure::PostUpgradeHook.template(revision)];
        generate::write_files(&folder, [(format!("templates/{STEP_MAP}.yaml"), added.join("\n---\n"))]);
    };
    assert_none(differences(helm, &values, Failure::PostUpgradeHook, write));
}
