//! Flux's HelmReleases and Kustomizations.

use super::*;

pub(super) const HELM_RELEASE: &str = "
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: web, namespace: shop}
spec: {interval: 10m, chart: {spec: {chart: web, sourceRef: {kind: HelmRepository, name: charts}}}}
";
pub(super) const KUSTOMIZATION: &str = "
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: web, namespace: shop}
spec: {interval: 10m, prune: true, path: ./config/, sourceRef: {kind: GitRepository, name: repo}}
";

#[test]
fn a_helm_release_keeps_its_name_its_namespaces_and_the_order_of_its_values() {
    let (helm, long) = ("app/template/0/helmTemplate", format!("targetNamespace: {}", "a".repeat(50)));
    let layered =
        "values: {a: '${{ 1 }}'}, valuesFrom: [{kind: Secret, name: login, valuesKey: password, targetPath: b}]";
    check(
        HELM_RELEASE,
        &[
            ("", helm, "{name: web, storeRelease: true}"),
            ("", "app/drift", "{mode: Ignore}"),
            ("targetNamespace: front", helm, "{name: front-web, storeRelease: true, storageNamespace: shop}"),
            ("targetNamespace: front", "namespaces", "{names: [front]}"),
            (&long, "app/template/0/helmTemplate/name", "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa-6acc2a12b5df"),
            ("suspend: true", "paused", "true"),
            ("values: {'${{ k }}': '${{ 1 }}'}", "values", "{'$${{ k }}': '$${{ 1 }}'}"),
            (layered, "app/fetch/1/inline/paths", r#"{values.yaml: "a: \"${{ 1 }}\"\n"}"#),
            (
                layered,
                "app/template/0/helmTemplate/valuesFrom",
                "[{secretRef: {name: login}, key: password, targetPath: b}, {path: values/values.yaml}]",
            ),
            (
                "chart: null, chartRef: {kind: OCIRepository, name: oci}",
                "app/fetch/0/helmChart",
                "{name: web, version: 1.2.3+4, repository: {url: 'oci://registry.test/a'}}",
            ),
            (
                "chart: null, chartRef: {kind: HelmChart, name: chart}, values: {a: 1}",
                helm,
                "{name: web, storeRelease: true, path: chart/charts/web, valuesFrom: [{path: chart/env/prod.yaml}, {path: values/values.yaml}]}",
            ),
            ("install: {crds: Skip}", "app/template/0/helmTemplate/includeCRDs", "false"),
            ("upgrade: {remediation: {retries: 3}}", "app/rollback", "{onFailure: true}"),
            ("serviceAccountName: deployer", "app/serviceAccountName", "deployer"),
            ("kubeConfig: {secretRef: {name: eu, key: k}}", "clusters", "[{secretRef: {name: eu, key: k}}]"),
            (
                "kubeConfig: {secretRef: {name: eu}}, serviceAccountName: a, targetNamespace: b",
                "namespaces",
                "{names: [shop]}",
            ),
            (
                "kubeConfig: {secretRef: {name: eu}}, serviceAccountName: a, targetNamespace: b",
                "app/defaultNamespace",
                "b",
            ),
        ],
    );
}

#[test]
fn a_kustomization_keeps_its_source_and_what_it_may_delete() {
    let private = "sourceRef: {name: private}";
    check(
        KUSTOMIZATION,
        &[
            ("", "app/fetch", "[{git: {url: 'https://git.test/r', ref: origin/master}}]"),
            ("", "app/syncPeriod", "1m"),
            ("", "app/wait", "false"),
            ("", "app/template/0/kustomize/path", "config"),
            ("targetNamespace: a", "app/template/0/kustomize/edit/namespace", "a"),
            ("prune: false", "removal", "{policy: Orphan}"),
            ("prune: false, deletionPolicy: Delete", "removal", ""),
            (
                "prune: false, force: true",
                "app/deploy/0/kapp/rawOptions",
                "[--patch=true, --apply-default-update-strategy=fallback-on-replace]",
            ),
            (private, "paused", "true"),
            (private, "app/fetch/0/git/secretRef", "{name: key-hubcap}"),
            (private, "app/fetch/0/git/refSelection", "{semver: {constraints: '>=1.0.0-0', prereleases: {}}}"),
            (
                "sourceRef: {kind: OCIRepository, name: oci}",
                "app/fetch",
                "[{image: {url: 'registry.test/a/web:1.2.3_4'}}]",
            ),
            (
                "sourceRef: {kind: ExternalArtifact, name: part}",
                "app/fetch",
                "[{path: base, git: {url: 'https://git.test/r', ref: origin/master, subPath: apps/base}}]",
            ),
        ],
    );
    let check = "healthCheckExprs: [{apiVersion: a/v1, kind: B, current: 'status.seen == metadata.generation', inProgress: status.busy}]";
    let ready =
        convert(with(KUSTOMIZATION, check)).app_sets[0]["spec"]["template"]["spec"]["healthChecks"][0]["ready"].clone();
    for (seen, busy, expected) in [(2, false, true), (1, false, false), (2, true, false)] {
        let object = json!({"metadata": {"generation": 2}, "status": {"seen": seen, "busy": busy}});
        let scope = Scope::new(&Map::from_iter([("self".to_owned(), object)]));
        assert_eq!(crate::expr::Condition::compile(ready.as_str().unwrap()).unwrap().test(&scope), Ok(expected));
    }
}

#[test]
fn what_could_change_the_deploy_is_a_gap_that_names_its_field() {
    check_gaps(
        HELM_RELEASE,
        &[
            (
                "chart: {spec: {sourceRef: {name: none}}}",
                "spec.chart.spec.sourceRef: HelmRepository shop/none is not in",
            ),
            ("chart: {spec: {valuesFiles: [prod.yaml]}}", "spec.chart.spec.valuesFiles:"),
            ("upgrade: {preserveValues: true}", "spec.upgrade.preserveValues:"),
            ("upgrade: {disableHooks: true}", "spec.install.disableHooks:"),
            (
                "valuesFrom: [{kind: Secret, name: login, valuesKey: port, targetPath: a}]",
                "spec.valuesFrom[0].targetPath: Flux reads",
            ),
            (
                "values: {a: {b: 1}}, valuesFrom: [{kind: Secret, name: x, targetPath: a.b}]",
                "spec.valuesFrom[0].targetPath: spec.values",
            ),
            ("valuesFrom: [{kind: Secret, name: 'a; b'}]", "spec.valuesFrom[0].name:"),
        ],
    );
    check_gaps(
        KUSTOMIZATION,
        &[
            ("sourceRef: {name: odd}", "GitRepository shop/odd, spec.ignore:"),
            ("postBuild: {substitute: {a: ''}}", "spec.postBuild:"),
            ("decryption: {provider: sops}", "spec.decryption:"),
        ],
    );
}
