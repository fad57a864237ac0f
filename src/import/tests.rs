//! Tables of conversions. `integration/cli/import.rs` renders and deploys the results.

use serde_json::{Map, Value, json};

use super::*;
use crate::expr::Scope;
use crate::manifest::documents;

const APPLICATION: &str = "
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: web, namespace: argocd, finalizers: [resources-finalizer.argocd.argoproj.io]}
spec:
  project: default
  destination: {server: 'https://kubernetes.default.svc', namespace: shop}
  source: {repoURL: 'https://git.test/web.git', path: config}
  syncPolicy: {automated: {prune: true, selfHeal: true}}
";
const APPLICATION_SET: &str = "
apiVersion: argoproj.io/v1alpha1
kind: ApplicationSet
metadata: {name: web, namespace: argocd}
spec:
  generators: [{clusters: {selector: {matchLabels: {env: prod}}}}]
  template:
    metadata: {name: web}
    spec:
      destination: {server: '{{server}}', namespace: shop}
      source: {repoURL: 'https://charts.test', chart: web, targetRevision: 1.0.0}
      syncPolicy: {automated: {prune: true, selfHeal: true}}
";
const HELM_RELEASE: &str = "
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: web, namespace: shop}
spec: {interval: 10m, chart: {spec: {chart: web, sourceRef: {kind: HelmRepository, name: charts}}}}
";
const KUSTOMIZATION: &str = "
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: web, namespace: shop}
spec: {interval: 10m, prune: true, path: ./config/, sourceRef: {kind: GitRepository, name: repo}}
";
const CHART_PROXY: &str = "
apiVersion: addons.cluster.x-k8s.io/v1alpha1
kind: HelmChartProxy
metadata: {name: web, namespace: shop}
spec: {clusterSelector: {}, repoURL: 'https://charts.test', chartName: web, releaseName: site}
";
const RESOURCE_SET: &str = "
apiVersion: addons.cluster.x-k8s.io/v1beta2
kind: ClusterResourceSet
metadata: {name: web, namespace: shop}
spec: {clusterSelector: {matchLabels: {a: b}}, resources: [{kind: Secret, name: login}]}
";
/// What the resources above may refer to. Every Secret holds `hunter2`.
const OTHERS: &str = "
{apiVersion: source.toolkit.fluxcd.io/v1, kind: HelmRepository, metadata: {name: charts, namespace: shop}, spec: {url: 'https://charts.test'}}
---
{apiVersion: source.toolkit.fluxcd.io/v1, kind: GitRepository, metadata: {name: repo, namespace: shop}, spec: {url: 'https://git.test/r', interval: 60s}}
---
{apiVersion: source.toolkit.fluxcd.io/v1, kind: GitRepository, metadata: {name: private, namespace: shop},
 spec: {url: 'ssh://git@git.test/r', secretRef: {name: key}, suspend: true, ref: {branch: main, semver: '>=1.0.0-0'}}}
---
{apiVersion: source.toolkit.fluxcd.io/v1, kind: GitRepository, metadata: {name: odd, namespace: shop}, spec: {url: 'https://git.test/r', ignore: /docs}}
---
{apiVersion: source.toolkit.fluxcd.io/v1, kind: OCIRepository, metadata: {name: oci, namespace: shop}, spec: {url: 'oci://registry.test/a/web', ref: {tag: 1.2.3_4}}}
---
{apiVersion: source.toolkit.fluxcd.io/v1, kind: HelmChart, metadata: {name: chart, namespace: shop},
 spec: {chart: ./charts/web, valuesFiles: [charts/web/values.yaml, env/prod.yaml], sourceRef: {kind: GitRepository, name: repo}}}
---
{apiVersion: source.extensions.fluxcd.io/v1beta1, kind: ArtifactGenerator, metadata: {name: parts, namespace: shop},
 spec: {sources: [{alias: r, kind: GitRepository, name: repo}], artifacts: [{name: part, copy: [{from: '@r/apps/base/**', to: '@artifact/base/'}]}]}}
---
{apiVersion: v1, kind: Secret, metadata: {name: login, namespace: shop}, stringData: {password: hunter2, port: '8080'}}
---
{apiVersion: v1, kind: Secret, metadata: {name: c1, namespace: argocd, labels: {argocd.argoproj.io/secret-type: cluster}},
 data: {name: cGFyaXM=}, stringData: {server: 'https://paris.test', config: hunter2}}
---
{apiVersion: v1, kind: Secret, metadata: {name: c2, namespace: argocd, labels: {argocd.argoproj.io/secret-type: cluster}},
 stringData: {name: rome, server: 'https://rome.test', config: hunter2}}
---
{apiVersion: v1, kind: Secret, metadata: {name: team, namespace: argocd, labels: {argocd.argoproj.io/secret-type: repo-creds}},
 stringData: {url: 'https://private.test/team', username: me, password: hunter2}}
";

fn all(text: &str) -> Vec<Value> {
    documents(text.as_bytes(), "test").unwrap().into_iter().map(|(_, value)| value).collect()
}

fn yaml(text: &str) -> Value {
    all(text).pop().unwrap_or_default()
}

/// `base` with `spec` as a merge patch on its spec.
fn with(base: &str, spec: &str) -> Value {
    let mut object = yaml(base);
    json_patch::merge(&mut object["spec"], &yaml(&format!("{{{spec}}}")));
    object
}

fn convert_all(objects: &[Value], options: &Options) -> Vec<Conversion> {
    let conversions = import(&[objects, &all(OTHERS)].concat(), options).conversions;
    let printed = format!("{conversions:?}");
    assert!(!printed.contains("hunter2") && !placeholder::is_in(&printed), "{printed}");
    conversions
}

fn convert(object: Value) -> Conversion {
    convert_all(&[object], &Options::default()).remove(0)
}

fn on_clusters(selector: &str) -> Options {
    let cluster = ClusterSource { secret_selector: Some(selector.parse().unwrap()), ..ClusterSource::default() };
    Options { own_cluster: Some(cluster), into_namespace: Some("fleet".into()), ..Options::default() }
}

/// Each row is a patch for `base`, a pointer below the AppSet's spec in which `app` is the App's spec, and what is there.
#[track_caller]
fn check(base: &str, rows: &[(&str, &str, &str)]) {
    for (patch, pointer, expected) in rows {
        let conversion = convert(with(base, patch));
        assert_eq!(conversion.findings.gaps, [""; 0], "{patch}");
        let pointer = format!("/spec/{}", pointer.replacen("app/", "template/spec/", 1));
        assert_eq!(conversion.app_sets[0].pointer(&pointer).unwrap_or(&Value::Null), &yaml(expected), "{patch}");
    }
}

/// Evaluates `value` as an AppSet would for one cluster.
fn evaluated(value: &Value) -> Value {
    let cluster = json!({
        "name": "eu",
        "server": "https://eu.test",
        "labels": {"env": "prod", "count": "3", "a.io/on": "true"},
        "annotations": {"hubcap.dev/argocd-name": "Paris_1", "hosts": "a,b"},
        "object": {"spec": {"clusterNetwork": {"apiServerPort": 6443, "pods": {"cidrBlocks": ["10.1.0.0/16", "fd00::/8"]}}}},
    });
    Scope::new(&Map::from_iter([("cluster".to_owned(), cluster)])).expand(value).unwrap()
}

#[test]
fn an_application_keeps_its_target_and_its_sync_policy() {
    check(
        APPLICATION,
        &[
            ("", "namespaces", "{names: [shop]}"),
            ("", "clusters", ""),
            ("", "removal", ""),
            ("", "app/deploy", ""),
            ("", "app/drift", ""),
            ("destination: {server: 'https://rome.test/'}", "clusters", "[{secretRef: {name: c2}}]"),
            ("destination: {server: null, name: paris}", "clusters", "[{secretRef: {name: c1}}]"),
            ("syncPolicy: null", "paused", "true"),
            ("syncPolicy: {automated: {enabled: false}}", "paused", "true"),
            ("syncPolicy: {automated: {prune: null}}", "app/deploy/0/kapp/rawOptions", "[--patch=true]"),
            ("syncPolicy: {syncOptions: [Prune=confirm]}", "app/deploy/0/kapp/rawOptions", "[--patch=true]"),
            ("syncPolicy: {syncOptions: [Delete=false, CreateNamespace=true]}", "removal", "{policy: Orphan}"),
            ("syncPolicy: {automated: {selfHeal: false}}", "app/drift", "{mode: Warn}"),
            (
                "ignoreDifferences: [{kind: Service, jsonPointers: [/a], jqPathExpressions: ['.b[]?.c[\"d/e\"][0]']}]",
                "app/drift/ignore",
                "[{target: {group: '', kind: Service}, paths: [/a, /b/*/c/d~1e/0]}]",
            ),
        ],
    );
    let mut without_finalizer = yaml(APPLICATION);
    without_finalizer["metadata"]["finalizers"].take();
    assert_eq!(convert(without_finalizer).app_sets[0]["spec"]["removal"]["policy"], "Orphan");
}

#[test]
fn an_applications_source_becomes_fetch_and_template() {
    check(
        APPLICATION,
        &[
            ("", "app/fetch", "[{git: {url: 'https://git.test/web.git', ref: HEAD}}]"),
            ("", "app/template", "[{kustomize: {path: config, recurse: false}}]"),
            ("source: {directory: {recurse: true}}", "app/template", "[{kustomize: {}}]"),
            (
                "source: {directory: {include: a.jsonnet, jsonnet: {libs: [vendor]}}}",
                "app/template/0/jsonnet",
                "{path: config/a.jsonnet, libraries: [vendor]}",
            ),
            (
                "source: {directory: {include: a.jsonnet, jsonnet: {tlas: [{name: a, value: '1'}, {name: b, value: '1', code: true}]}}}",
                "values",
                "{a: '1', b: 1}",
            ),
            ("source: {targetRevision: '1.*'}", "app/fetch/0/git/refSelection", "{semver: {constraints: '1.*'}}"),
            (
                "source: {repoURL: 'https://private.test/team/a.git'}",
                "app/fetch/0/git/secretRef",
                "{name: team-hubcap}",
            ),
            ("source: {repoURL: 'oci://r.test/a', targetRevision: v1}", "app/fetch", "[{image: {url: 'r.test/a:v1'}}]"),
            ("source: {repoURL: r.test/a, chart: web}", "app/fetch/0/helmChart/repository/url", "oci://r.test/a"),
            (
                "source: {helm: {}}",
                "app/template/0/helmTemplate",
                "{path: config, name: web, rawOptions: [--is-upgrade=false]}",
            ),
            ("source: {helm: {values: 'a: 1', valuesObject: {b: 2}}}", "values", "{b: 2}"),
            (
                "source: {helm: {valueFiles: [../a.yaml, /b.yaml]}}",
                "app/template/0/helmTemplate/valuesFrom",
                "[{path: a.yaml}, {path: b.yaml}]",
            ),
            (
                "source: {helm: {parameters: [{name: a, value: '$ARGOCD_APP_NAME,$$1'}, {name: b, value: '{x,y}', forceString: true}]}}",
                "app/template/0/helmTemplate/rawOptions",
                r"['--set=a=web\,$1', '--set-string=b={x,y}', --is-upgrade=false]",
            ),
            (
                "source: {kustomize: {images: ['a=r.test:5000/b', 'c:1', 'd=*@sha256:1']}}",
                "app/template/0/kustomize/edit/images",
                "[{name: a, newName: 'r.test:5000/b', newTag: ''}, {name: c, newName: c, newTag: '1'}, {name: d, digest: 'sha256:1'}]",
            ),
        ],
    );
    let mut reported = yaml(APPLICATION);
    reported["status"] = json!({"sourceType": "Helm"});
    assert!(convert(reported).app_sets[0]["spec"]["template"]["spec"]["template"][0]["helmTemplate"].is_object());
}

#[test]
fn generators_become_selectors_or_vars() {
    let list = |elements: &str| {
        format!("generators: [{{list: {{elements: {elements}}}}}], template: {{metadata: {{name: 'web-{{{{id}}}}'}}}}")
    };
    let two = list("[{id: a, server: 'https://paris.test'}, {id: b, server: 'https://rome.test'}]");
    let overridden = "generators: [{clusters: {selector: {matchLabels: {a: b}}, template: {metadata: {}, spec: {project: '', destination: {namespace: other}}}}}]";
    check(
        APPLICATION_SET,
        &[
            ("", "clusters", "[{secretSelector: {matchLabels: {env: prod, argocd.argoproj.io/secret-type: cluster}}}]"),
            ("", "removal", ""),
            ("syncPolicy: {preserveResourcesOnDeletion: true}", "removal", "{policy: Orphan}"),
            (overridden, "namespaces", "{names: [other]}"),
            (&two, "clusters", "[{secretRef: {name: c1}}, {secretRef: {name: c2}}]"),
            (&two, "app/template/0/helmTemplate/name", "${{ vars.name1 }}"),
            (&two, "overrides/1", "{when: \"cluster.name == 'c2'\", vars: {name1: web-b}}"),
        ],
    );
    let names = |patch: &str| {
        Vec::from_iter(convert(with(APPLICATION_SET, patch)).app_sets.iter().map(|set| set["metadata"]["name"].clone()))
    };
    assert_eq!(
        names(&list("[{id: a, server: 'https://rome.test'}, {id: b, server: 'https://rome.test'}]")),
        ["web-a", "web-b"]
    );
    assert_eq!(names("generators: [{clusters: {}}]"), ["web", "web-in-cluster"]);
    let filtered = "generators: [{selector: {matchLabels: {id: b}}, list: {elements: [], elementsYaml: \
                    '[{id: a, server: x}, {id: b, server: \"https://rome.test\"}]'}}]";
    check(APPLICATION_SET, &[(filtered, "clusters", "[{secretRef: {name: c2}}]")]);
}

#[test]
fn both_template_syntaxes_give_the_values_that_argo_cd_gives() {
    for (is_go, text, expected) in [
        (false, "{{name}} {{ server }} {{values.tier}}", json!("Paris_1 https://eu.test prod-1")),
        (false, "{{metadata.labels.count}}", json!(3)),
        (false, "'{{metadata.labels.count}}'", json!("3")),
        (false, "{{metadata.labels.a.io/on}}", json!(true)),
        (false, "{{metadata.labels.env}}", json!("prod")),
        (
            false,
            "'{{ $labels.pod }} ${{ a }} $${{ b }} ${{name}}'",
            json!("{{ $labels.pod }} ${{ a }} $${{ b }} $Paris_1"),
        ),
        (true, "{{ .name | lower | replace \"_\" \"-\" }}", json!("paris-1")),
        (true, "{{ .metadata.labels.count | quote }}", json!("3")),
        (true, "{{ .metadata.labels.none | default \"2\" }}", json!(2)),
        (true, "'{{ index .metadata.labels \"none\" }}{{ (.metadata).labels.env }}'", json!("prod")),
        (true, "x {{- /* }} */ -}} {{ `${{ y }}` }} {{ $a := .values }}{{ $a.tier }}", json!("x${{ y }} prod-1")),
        (true, "{{ if eq .values.fixed \"a\" }}1{{ else if .values.fixed }}2{{ else }}3{{ end }}", json!(2)),
    ] {
        let mut set = yaml(APPLICATION_SET);
        let dot = if is_go { "." } else { "" };
        set["spec"]["goTemplate"] = is_go.into();
        set["spec"]["generators"][0]["clusters"]["values"] =
            json!({"tier": format!("{{{{{dot}metadata.labels.env}}}}-1"), "fixed": "b"});
        set["spec"]["template"]["spec"]["destination"]["server"] = format!("{{{{{dot}server}}}}").into();
        let text = if text.starts_with("{{name}}") { format!("'{text}'") } else { text.to_owned() };
        set["spec"]["template"]["spec"]["source"]["helm"] = json!({"values": format!("key: {text}")});
        let conversion = convert(set);
        assert_eq!(conversion.findings.gaps, [""; 0], "{text}");
        assert_eq!(evaluated(&conversion.app_sets[0]["spec"]["values"])["key"], expected, "{text}");
    }
    let parameter =
        "template: {spec: {source: {helm: {parameters: [{name: a, value: '{{metadata.annotations.hosts}}'}]}}}}";
    let app = evaluated(&convert(with(APPLICATION_SET, parameter)).app_sets[0]["spec"]["template"]["spec"]);
    assert_eq!(app["template"][0]["helmTemplate"]["rawOptions"][0], r"--set=a=a\,b");
}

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
            ("targetNamespace: a", "app/template", "[{kustomize: {path: config, edit: {namespace: a}}}]"),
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
fn a_values_template_gives_the_values_that_the_provider_gives() {
    let mut proxy = yaml(CHART_PROXY);
    proxy["spec"]["valuesTemplate"] = r#"
name: {{ .Cluster.metadata.name }}
port: {{ .Cluster.spec.clusterNetwork.apiServerPort }}
text: "{{ .Cluster.spec.clusterNetwork.apiServerPort }}"
first: {{ index .Cluster.spec.clusterNetwork.pods.cidrBlocks 0 }}
all: {{ .Cluster.spec.clusterNetwork.pods.cidrBlocks | join "," }}
pools:
{{- range $i, $cidr := .Cluster.spec.clusterNetwork.pods.cidrBlocks }}
- {cidr: {{ $cidr }}, nat: true, note: "it's }} {{ $.Cluster.metadata.name }}"}
{{- end }}
"#
    .into();
    let pool = |cidr: &str| json!({"cidr": cidr, "nat": true, "note": "it's }} eu"});
    let expected = json!({
        "name": "eu", "port": 6443, "text": "6443", "first": "10.1.0.0/16", "all": "10.1.0.0/16,fd00::/8",
        "pools": [pool("10.1.0.0/16"), pool("fd00::/8")],
    });
    assert_eq!(evaluated(&convert(proxy).app_sets[0]["spec"]["values"]), expected);
    check(CHART_PROXY, &[("", "clusters", "[{clusterSelector: {}}]"), ("", "namespaces", "{names: [default]}")]);
}

#[test]
fn what_could_change_the_deploy_is_a_gap_that_names_its_field() {
    let range = |body: &str| format!("valuesTemplate: \"a:\\n{{{{range .Cluster.spec.list}}}}{body}\\n{{{{end}}}}\"");
    let (constant, mixed) = (range("- 1"), range("- {{.}}\\n- 1"));
    for (base, patch, expected) in [
        (APPLICATION, "future: {a: hunter2}", "spec.future: import has no conversion"),
        (
            APPLICATION,
            "source: {helm: {parameters: [{name: a, future: false}]}}",
            "spec.source.helm.parameters[0].future:",
        ),
        (
            APPLICATION,
            "source: {targetRevision: 1.2}",
            "spec.source.targetRevision: it must be a string, not a number: put",
        ),
        (APPLICATION, "source: {helm: []}", "spec.source.helm: it must be a map"),
        (APPLICATION, "source: {plugin: {}}", "spec.source.plugin:"),
        (APPLICATION, "source: {repoURL: 'https://hunter2@git.test/a'}", "spec.source.repoURL: the URL holds a login"),
        (
            APPLICATION,
            "source: {repoURL: 'https://a:hunter2/b@git.test/a'}",
            "spec.source.repoURL: the URL holds a login",
        ),
        (APPLICATION, "source: {directory: {exclude: '*.json'}}", "spec.source.directory.exclude:"),
        (APPLICATION, "source: {helm: {values: 'a: [hunter2'}}", "spec.source.helm.values: the values, line"),
        (APPLICATION, "source: {helm: {valueFiles: ['https://a.test/v.yaml']}}", "spec.source.helm.valueFiles[0]:"),
        (APPLICATION, "source: {kustomize: {images: ['a:$ARGOCD_APP_REVISION']}}", "spec.source.kustomize.images[0]:"),
        (
            APPLICATION,
            "destination: {server: 'https://other.test'}",
            "spec.destination.server: the files have no cluster Secret",
        ),
        (APPLICATION, "syncPolicy: {syncOptions: [Future=true]}", "spec.syncPolicy.syncOptions[0]:"),
        (
            APPLICATION_SET,
            "generators: [{git: {directories: [{path: '*'}]}}]",
            "spec.generators[0].git: only the list and",
        ),
        (APPLICATION_SET, "templatePatch: a", "spec.templatePatch:"),
        (APPLICATION_SET, "strategy: {type: RollingSync}", "spec.strategy:"),
        (APPLICATION_SET, "template: {spec: {future: 1}}", "spec.template.spec.future:"),
        (
            APPLICATION_SET,
            "template: {spec: {destination: {server: 'https://rome.test'}}}",
            "spec.template.spec.destination:",
        ),
        (APPLICATION_SET, "goTemplate: true", "spec.template: the function `server`"),
        (
            HELM_RELEASE,
            "chart: {spec: {sourceRef: {name: none}}}",
            "spec.chart.spec.sourceRef: HelmRepository shop/none is not in",
        ),
        (HELM_RELEASE, "chart: {spec: {valuesFiles: [prod.yaml]}}", "spec.chart.spec.valuesFiles:"),
        (HELM_RELEASE, "upgrade: {preserveValues: true}", "spec.upgrade.preserveValues:"),
        (HELM_RELEASE, "upgrade: {disableHooks: true}", "spec.install.disableHooks:"),
        (
            HELM_RELEASE,
            "valuesFrom: [{kind: Secret, name: login, valuesKey: port, targetPath: a}]",
            "spec.valuesFrom[0].targetPath: Flux reads",
        ),
        (
            HELM_RELEASE,
            "values: {a: {b: 1}}, valuesFrom: [{kind: Secret, name: x, targetPath: a.b}]",
            "spec.valuesFrom[0].targetPath: spec.values",
        ),
        (HELM_RELEASE, "valuesFrom: [{kind: Secret, name: 'a; b'}]", "spec.valuesFrom[0].name:"),
        (KUSTOMIZATION, "sourceRef: {name: odd}", "GitRepository shop/odd, spec.ignore:"),
        (APPLICATION, "source: {directory: {jsonnet: {libs: [vendor]}}}", "spec.source.directory.jsonnet:"),
        (APPLICATION, "syncPolicy: {managedNamespaceMetadata: {labels: {a: ''}}}", "spec.syncPolicy.managed"),
        (CHART_PROXY, "credentials: {secret: {name: a, namespace: b}}", "Secret b/a: the AppSet needs a copy"),
        (KUSTOMIZATION, "postBuild: {substitute: {a: ''}}", "spec.postBuild:"),
        (KUSTOMIZATION, "decryption: {provider: sops}", "spec.decryption:"),
        (CHART_PROXY, "releaseName: null", "spec.releaseName:"),
        (CHART_PROXY, "reconcileStrategy: InstallOnce", "spec.reconcileStrategy:"),
        (
            CHART_PROXY,
            "valuesTemplate: 'a: {{ .ControlPlane.kind | default 1 }}'",
            "spec.valuesTemplate: expressions have no equivalent",
        ),
        (CHART_PROXY, "valuesTemplate: '{{ if .Cluster.spec.a }}a: 1{{ end }}'", "spec.valuesTemplate: a condition"),
        (CHART_PROXY, "valuesTemplate: '{{ with }}'", "spec.valuesTemplate: a `with` has no `end`"),
        (CHART_PROXY, &constant, "spec.valuesTemplate: a `range`"),
        (CHART_PROXY, &mixed, "spec.valuesTemplate: a `range`"),
        (RESOURCE_SET, "clusterSelector: {matchLabels: null}", "spec.clusterSelector: it is empty"),
        (RESOURCE_SET, "resources: [{kind: ConfigMap, name: none}]", "spec.resources[0]: ConfigMap none is not in"),
    ] {
        let Conversion { app_sets, findings, .. } = convert(with(base, patch));
        assert!(findings.gaps.len() == 1 && findings.gaps[0].starts_with(expected), "{patch}: {:?}", findings.gaps);
        assert!(app_sets.iter().all(|app_set| app_set["spec"]["paused"] == true), "{patch}");
    }
}

#[test]
fn resources_of_one_import_get_distinct_names_and_wait_only_for_each_other() {
    let mut database = with(HELM_RELEASE, "");
    database["metadata"]["name"] = "db".into();
    let release = with(HELM_RELEASE, "dependsOn: [{name: db}, {name: none}]");
    let options = on_clusters("env=prod");
    let all = convert_all(&[release, database, yaml(KUSTOMIZATION), yaml(CHART_PROXY)], &options);
    let names = Vec::from_iter(all.iter().map(|one| one.app_sets[0]["metadata"].clone()));
    let hash = Digest::of(["env=prod"]).short(6);
    let expected =
        [format!("web-shop-{hash}-helmrelease"), format!("db-shop-{hash}"), format!("web-shop-{hash}-kustomization")];
    assert_eq!(names[..3], expected.map(|name| json!({"name": name, "namespace": "fleet"})));
    assert_eq!(names[3], json!({"name": "web", "namespace": "shop"}));
    assert_eq!(all[0].app_sets[0]["spec"]["clusters"], yaml("[{secretSelector: {matchLabels: {env: prod}}}]"));
    assert_eq!(all[0].app_sets[0]["spec"]["dependsOn"], json!([{"name": names[1]["name"]}]));
    assert!(all[0].findings.notes[0].contains("does not wait for HelmRelease shop/none"));

    let twice = convert_all(&[yaml(HELM_RELEASE), with(HELM_RELEASE, "values: {a: 1}")], &Options::default());
    assert!(twice.len() == 1 && twice[0].app_sets.is_empty());
}

#[test]
fn generated_applications_are_converted_only_if_their_set_is_not() {
    let mut generated = yaml(APPLICATION);
    generated["metadata"]["ownerReferences"] = json!([{"kind": "ApplicationSet", "name": "web"}]);
    for (patch, expected) in [("", 1), ("generators: [{git: {}}]", 2)] {
        assert_eq!(
            convert_all(&[with(APPLICATION_SET, patch), generated.clone()], &Options::default()).len(),
            expected
        );
    }
}

#[test]
fn a_secret_is_copied_only_to_a_namespace_that_the_user_chose_and_only_for_its_own_cluster() {
    let gaps =
        |object: &Value, options: &Options| convert_all(std::slice::from_ref(object), options).remove(0).findings.gaps;
    let mut tenants = with(APPLICATION, "destination: {server: 'https://rome.test'}");
    tenants["metadata"]["namespace"] = "team".into();
    assert!(gaps(&tenants, &Options::default())[0].starts_with("Secret argocd/c2: the AppSet needs a copy"));
    assert!(gaps(&tenants, &Options { into_namespace: Some("fleet".into()), ..Options::default() }).is_empty());
    for patch in ["valuesFrom: [{kind: ConfigMap, name: a}]", "kubeConfig: {secretRef: {name: a}}"] {
        assert!(
            gaps(&with(HELM_RELEASE, patch), &on_clusters("env"))[0].contains("each cluster has its own"),
            "{patch}"
        );
    }
}

#[test]
fn a_resource_that_deploys_the_tools_own_resources_is_not_converted() {
    for (base, patch, is_nested) in [
        (APPLICATION, "status: {resources: [{group: argoproj.io, kind: Application}]}", true),
        (APPLICATION, "status: {resources: [{group: argoproj.io, kind: Rollout}]}", false),
        (KUSTOMIZATION, "status: {inventory: {entries: [{id: a_b_helm.toolkit.fluxcd.io_HelmRelease}]}}", true),
        (KUSTOMIZATION, "status: {inventory: {entries: [{id: a_b_apps_Deployment}]}}", false),
        (
            KUSTOMIZATION,
            "{metadata: {name: flux-system, namespace: flux-system}, spec: {sourceRef: {namespace: shop}}}",
            true,
        ),
    ] {
        let mut object = yaml(base);
        json_patch::merge(&mut object, &yaml(patch));
        assert_eq!(convert(object).findings.gaps.len(), usize::from(is_nested), "{patch}");
    }
}
