//! Argo CD's Applications and ApplicationSets.

use super::*;

pub(super) const APPLICATION: &str = "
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
            ("", "app/template/0/kustomize", "{path: config, recurse: false, jsonnet: {}}"),
            ("", "app/template/1/forbid/paths", "['config/.argocd-source*']"),
            (
                "source: {helm: {values: 'a: 1', valueFiles: [a]}}",
                "app/template/1/forbid/paths",
                "['chart/config/.argocd-source*']",
            ),
            ("source: {repoURL: r.test/a, chart: web}", "app/template/1/forbid/paths", ""),
            ("source: {kustomize: {}}", "app/template/0/kustomize", "{path: config}"),
            ("source: {directory: {include: a.yaml}}", "app/template/0/kustomize", "{path: config/a.yaml}"),
            (
                "source: {directory: {recurse: true, jsonnet: {libs: [vendor]}}}",
                "app/template/0/kustomize",
                "{path: config, jsonnet: {libraries: [vendor]}}",
            ),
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
fn a_set_uses_the_tool_that_all_its_applications_report() {
    let set = with(APPLICATION_SET, "template: {spec: {source: {chart: null, path: web}}}");
    for (tools, expected) in [(["Helm", "Helm"], "helmTemplate"), (["Helm", "Directory"], "kustomize")] {
        let mut objects = vec![set.clone()];
        for (name, tool) in ["a", "b"].into_iter().zip(tools) {
            let mut generated = yaml(APPLICATION);
            generated["metadata"]["name"] = name.into();
            generated["metadata"]["ownerReferences"] = json!([{"kind": "ApplicationSet", "name": "web"}]);
            generated["status"] = json!({"sourceType": tool});
            objects.push(generated);
        }
        let app_set = convert_all(&objects, &Options::default()).remove(0).app_sets.remove(0);
        assert!(app_set["spec"]["template"]["spec"]["template"][0][expected].is_object(), "{app_set}");
    }
}

#[test]
fn what_could_change_the_deploy_is_a_gap_that_names_its_field() {
    check_gaps(
        APPLICATION,
        &[
            ("future: {a: hunter2}", "spec.future: import has no conversion"),
            ("source: {helm: {parameters: [{name: a, future: false}]}}", "spec.source.helm.parameters[0].future:"),
            ("source: {targetRevision: 1.2}", "spec.source.targetRevision: it must be a string, not a number: put"),
            ("source: {helm: []}", "spec.source.helm: it must be a map"),
            ("source: {plugin: {}}", "spec.source.plugin:"),
            ("source: {repoURL: 'https://hunter2@git.test/a'}", "spec.source.repoURL: the URL holds a login"),
            ("source: {repoURL: 'https://a:hunter2/b@git.test/a'}", "spec.source.repoURL: the URL holds a login"),
            ("source: {directory: {exclude: '*.json'}}", "spec.source.directory.exclude:"),
            ("source: {helm: {values: 'a: [hunter2'}}", "spec.source.helm.values: the values, line"),
            ("source: {helm: {valueFiles: ['https://a.test/v.yaml']}}", "spec.source.helm.valueFiles[0]:"),
            ("source: {kustomize: {images: ['a:$ARGOCD_APP_REVISION']}}", "spec.source.kustomize.images[0]:"),
            (
                "destination: {server: 'https://other.test'}",
                "spec.destination.server: the files have no cluster Secret",
            ),
            ("syncPolicy: {syncOptions: [Future=true]}", "spec.syncPolicy.syncOptions[0]:"),
            (
                "source: {directory: {jsonnet: {extVars: [{name: a, value: b}]}}}",
                "spec.source.directory.jsonnet.extVars:",
            ),
            ("syncPolicy: {managedNamespaceMetadata: {labels: {a: ''}}}", "spec.syncPolicy.managed"),
        ],
    );
    check_gaps(
        APPLICATION_SET,
        &[
            ("generators: [{git: {directories: [{path: '*'}]}}]", "spec.generators[0].git: only the list and"),
            ("templatePatch: a", "spec.templatePatch:"),
            ("strategy: {type: RollingSync}", "spec.strategy:"),
            ("template: {spec: {future: 1}}", "spec.template.spec.future:"),
            ("template: {spec: {destination: {server: 'https://rome.test'}}}", "spec.template.spec.destination:"),
            ("goTemplate: true", "spec.template: the function `server`"),
        ],
    );
}
