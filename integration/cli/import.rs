//! Tests of `import`. They store other tools' resources under stub CRDs, run the commands of the report, and deploy.

use std::fs;

use serde_json::{Value, json};

use super::user::{CommandOutput, User};
use crate::{
    appset::cluster_api::{initialize, install, provision},
    deploy::objects::yaml,
    fetch::{
        charts::file_in,
        servers::{Web, command, folder_of, run},
    },
    harness::{GitRepo, Test, config_map, text},
};

const CHART: [(&str, &str); 3] = [
    ("chart/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}"),
    ("chart/values.yaml", "{a: chart, b: chart, c: chart, d: chart}"),
    (
        "chart/templates/map.yaml",
        "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Release.Name }}\ndata:\n  values: {{ toJson .Values | quote }}\n",
    ),
];
const DEPLOYMENT: &str = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {selector: {matchLabels: {app: web}}, \
    template: {metadata: {labels: {app: web}}, spec: {containers: [{name: a, image: web}, {name: b, image: 'db:0'}]}}}}";

/// Installs CRDs that accept anything. Each entry of `kinds` is a kind and its plural.
fn serve(t: &Test, group: &str, version: &str, kinds: &[(&str, &str)]) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    for (kind, plural) in kinds {
        let (name, names) = (format!("{plural}.{group}"), json!({"kind": kind, "plural": plural}));
        let versions = json!([{"name": version, "served": true, "storage": true, "schema": schema}]);
        t.hub.apply(json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": name},
            "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": versions},
        }));
        t.hub.kubectl(&["wait", "--for=condition=Established", &format!("crd/{name}")], "").unwrap();
    }
}

/// Imports what `kubectl get` prints with `arguments`, into the file `appsets.yaml`.
fn import(t: &Test, user: &User, arguments: &str, flags: &str) -> CommandOutput {
    let line = format!("get {arguments} -o yaml --show-managed-fields");
    let listed = t.hub.kubectl(&Vec::from_iter(line.split(' ')), "").unwrap();
    let output = user.pipe(listed, format!("import -f - {flags}").trim()).exits(0);
    user.write("appsets.yaml", &output.out);
    output
}

/// Runs the commands that the report lists under each `heading`.
fn follow(user: &User, output: &CommandOutput, heading: &str) {
    let sections = output
        .err
        .split(heading)
        .skip(1)
        .flat_map(|rest| rest.lines().skip(1).take_while(|line| line.starts_with("    ")));
    let script = Vec::from_iter(sections.filter(|line| line.starts_with("      "))).join("\n");
    assert!(script.contains("kubectl"), "{}", output.err);
    run(command("sh", &user.folder).args(["-ec", &format!("OLD=$(kubectl config current-context)\n{script}")]));
}

fn chart_repository(t: &Test) -> Web {
    let (charts, source) = (t.folder.join("charts"), folder_of(&CHART));
    fs::create_dir(&charts).unwrap();
    run(command("helm", source.path()).args(["package", "chart", "--destination"]).arg(&charts));
    run(command("helm", &charts).args(["repo", "index", "."]));
    Web::http(move |request| file_in(&charts, request))
}

fn values_in(config_map: &Value) -> Value {
    serde_json::from_str(text(&config_map["data"]["values"])).unwrap()
}

#[test]
fn argo_cds_resources_deploy_what_argo_cd_did_and_are_deleted_without_their_finalizers() {
    let t = Test::start();
    let (user, repo) = (User::of(&t), GitRepo::serve());
    serve(&t, "argoproj.io", "v1alpha1", &[("Application", "applications"), ("ApplicationSet", "applicationsets")]);
    repo.commit(&CHART);
    repo.commit(&[
        ("env/prod.yaml", "{b: file, c: file, d: file}"),
        ("plain/map.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: plain}, data: {value: '${{ text }}'}}"),
        ("plain/below/map.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: below}}"),
    ]);
    let kubeconfig = t.target.kubeconfig("$ID");
    let (cluster, login) = (&kubeconfig["clusters"][0]["cluster"], &kubeconfig["users"][0]["user"]);
    let tls = json!({"caData": cluster["certificate-authority-data"], "certData": login["client-certificate-data"], "keyData": login["client-key-data"]});
    t.hub.apply(json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "cluster-1", "labels": {"argocd.argoproj.io/secret-type": "cluster", "size": "3"}},
        "stringData": {"name": "Paris_1", "server": cluster["server"], "config": json!({"tlsClientConfig": tls}).to_string()},
    }));
    let set = t.hub.apply(
        r#"
        apiVersion: argoproj.io/v1alpha1
        kind: ApplicationSet
        metadata: {name: web}
        spec:
          goTemplate: true
          generators: [{clusters: {selector: {matchLabels: {size: "3"}}}}]
          template:
            metadata: {name: "{{.nameNormalized}}-web"}
            spec:
              destination: {name: "{{.name}}", namespace: $ID}
              syncPolicy: {automated: {prune: true}}
              sources:
                - {repoURL: "$GIT", ref: config}
                - repoURL: "$GIT"
                  path: chart
                  helm:
                    valueFiles: [$config/env/prod.yaml]
                    values: "c: {{ .metadata.labels.size }}\nd: inline\ne: '{{ `${{ text }}` }}'"
                    parameters: [{name: d, value: "{{.name}},x"}]
        "#
        .replace("$GIT", &repo.url()),
    );
    let application = |name: &str, owners: Value| {
        t.hub.apply(json!({
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "Application",
            "metadata": {"name": name, "finalizers": ["resources-finalizer.argocd.argoproj.io"], "ownerReferences": owners},
            "spec": {
                "destination": {"server": cluster["server"], "namespace": "$ID"},
                "source": {"repoURL": repo.url(), "path": "plain"},
                "syncPolicy": {"automated": {}},
            },
            "status": {"sourceType": "Directory"},
        }))
    };
    application("plain", json!([]));
    application(
        "paris-1-web",
        json!([{"apiVersion": set["apiVersion"], "kind": "ApplicationSet", "name": "web", "uid": set["metadata"]["uid"]}]),
    );

    // The garbage collector frees only the dependents that it knows, and it learns of a new CRD some seconds later.
    application("probe", json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "absent", "uid": "absent"}]));
    t.hub.wait("Application", "probe", |probe| probe["metadata"]["deletionTimestamp"].is_string());
    t.hub.patch("Application", "probe", "metadata: {finalizers: null}");

    let output = import(&t, &user, "applications.argoproj.io,applicationsets.argoproj.io,secrets", "")
        .says(&["Imported 2 of 2 resources"])
        .omits(&["Paris_1", text(&cluster["server"]), &text(&login["client-key-data"])[..60]]);
    follow(&user, &output, "Before you deploy:");
    let stopped = t.hub.get("Application", "paris-1-web");
    assert_eq!([&stopped["metadata"]["finalizers"], &stopped["spec"]["syncPolicy"]["automated"]], [&Value::Null; 2]);
    user.ok("deploy -f appsets.yaml");
    let expected = yaml("{a: chart, b: file, c: 3, d: 'Paris_1,x', e: '${{ text }}'}");
    assert_eq!(values_in(&t.target.get("ConfigMap", "paris-1-web")), expected);
    t.target.holds("plain", "${{ text }}");
    assert!(t.target.find("ConfigMap", "below").is_none());
    follow(&user, &output, "When the AppSet is ready:");
    assert_eq!(
        t.hub.kubectl(&["get", "applications.argoproj.io,applicationsets.argoproj.io", "-o", "name"], "").unwrap(),
        ""
    );
}

#[test]
fn argo_cds_kustomize_settings_render_what_kustomize_edit_gives() {
    let files = [
        ("base/web.yaml", DEPLOYMENT),
        (
            "base/kustomization.yaml",
            "{resources: [web.yaml], namePrefix: old-, images: [{name: web, newName: mirror/web, newTag: '1'}, {name: db, newTag: '1'}]}",
        ),
    ];
    let (user, repo, copy) = (User::offline(), GitRepo::serve(), folder_of(&files));
    repo.commit(&files);
    let kustomize = |line: &str| run(command("kustomize", &copy.path().join("base")).args(line.split(' ')));
    for edit in [
        "set nameprefix new-",
        "set image web:2 db=mirror/db",
        "set replicas web=4",
        "add label a:b",
        "set namespace shop",
    ] {
        kustomize(&format!("edit {edit}"));
    }
    let settings = "{namePrefix: new-, images: ['web:2', db=mirror/db], replicas: [{name: web, count: '4'}], commonLabels: {a: b}, namespace: shop}";
    let mut application = json!({
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Application",
        "metadata": {"name": "web"},
        "spec": {"destination": {"name": "in-cluster"}, "source": {"repoURL": repo.url(), "path": "base", "kustomize": yaml(settings)}},
    });
    let rendered =
        user.pipe(user.pipe(&application, "import -f -").exits(0).out, "render -f - -o json").exits(0).json();
    assert_eq!(rendered["targets"][0]["objects"], json!([yaml(kustomize("build ."))]));

    application["spec"]["source"]["kustomize"]["future"] = true.into();
    let refused =
        user.pipe(&application, "import -f -").exits(1).says(&["not imported", "spec.source.kustomize.future"]);
    assert!(refused.out.is_empty() && !refused.err.contains("kubectl"), "{refused:?}");
    user.pipe(&application, "import -f - --allow-incomplete")
        .exits(0)
        .says(&["# Incomplete: spec.source.kustomize.future", "paused: true"]);
    user.pipe(DEPLOYMENT, "import -f -").exits(1).says(&["no Application", "Deployment web"]);
}

#[test]
fn an_application_without_a_status_renders_what_argo_cd_does_or_fails() {
    let (user, repo) = (User::offline(), GitRepo::serve());
    let program = "function(name='scripted') [{apiVersion: 'v1', kind: 'ConfigMap', \
                   metadata: {name: name}, data: import '../data.libsonnet'}]";
    let hook = "{apiVersion: v1, kind: ConfigMap, metadata: {generateName: hook-, annotations: {argocd.argoproj.io/hook: PreSync}}}";
    repo.commit(&[
        ("data.libsonnet", "{value: 'imported'}"),
        ("mixed/map.jsonnet", program),
        ("mixed/web.yaml", DEPLOYMENT),
        ("mixed/hook.yaml", hook),
        ("parent/child.yaml", "{apiVersion: argoproj.io/v1alpha1, kind: Application, metadata: {name: child}}"),
        ("updated/web.yaml", DEPLOYMENT),
        ("updated/kustomization.yaml", "resources: [web.yaml]"),
        ("updated/.argocd-source-web.yaml", "kustomize: {images: ['web:2']}"),
    ]);
    let render = |path: &str| {
        let application = json!({
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "Application",
            "metadata": {"name": "web"},
            "spec": {"destination": {"name": "in-cluster"}, "source": {"repoURL": repo.url(), "path": path}},
        });
        user.pipe(user.pipe(&application, "import -f -").exits(0).out, "render -f -")
    };
    render("mixed").exits(0).has(&["name: scripted", "value: imported", "kind: Deployment", "generateName: "]);
    render("parent").exits(1).says(&["the render has Application child: import that resource"]);
    render("updated").exits(1).says(&["the fetched files have updated/.argocd-source-web.yaml"]);
}

#[test]
fn fluxs_resources_move_to_a_hub_namespace_with_their_values_and_take_over_the_release() {
    let t = Test::start();
    let (user, repo, web) = (User::of(&t), GitRepo::serve(), chart_repository(&t));
    serve(&t, "helm.toolkit.fluxcd.io", "v2", &[("HelmRelease", "helmreleases")]);
    serve(&t, "kustomize.toolkit.fluxcd.io", "v1", &[("Kustomization", "kustomizations")]);
    serve(
        &t,
        "source.toolkit.fluxcd.io",
        "v1",
        &[("HelmRepository", "helmrepositories"), ("GitRepository", "gitrepositories")],
    );
    let component =
        "{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component, replicas: [{name: web, count: 0}]}";
    let hook = "{apiVersion: v1, kind: ConfigMap, metadata: {name: vendored, annotations: {helm.sh/hook: pre-delete}}}";
    repo.commit(&[("apps/web.yaml", DEPLOYMENT), ("apps/vendored.yaml", hook), ("idle/kustomization.yaml", component)]);
    let (flux, target) = (t.hub.create_namespace("$ID-flux"), t.target.create_namespace("$ID-flux"));
    let operator = User::with(&t, "operator", &target.kubeconfig("$ID"));
    let helm = |line: &str| run(command("helm", &operator.folder).args(line.split(' ')));
    helm(&format!("install site web --repo {}", web.url("/stable")));
    let installed = target.get("ConfigMap", "site");
    flux.apply(
        r#"
        {apiVersion: v1, kind: ConfigMap, metadata: {name: common}, data: {values.yaml: "b: \"map é\"\nc: map\n"}}
        ---
        {apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {password: hunter2}}
        ---
        {apiVersion: source.toolkit.fluxcd.io/v1, kind: HelmRepository, metadata: {name: charts}, spec: {url: "$CHARTS"}}
        ---
        {apiVersion: source.toolkit.fluxcd.io/v1, kind: GitRepository, metadata: {name: repo}, spec: {url: "$GIT", ref: {branch: main}}}
        ---
        apiVersion: helm.toolkit.fluxcd.io/v2
        kind: HelmRelease
        metadata: {name: web}
        spec:
          releaseName: site
          chart: {spec: {chart: web, version: "*", sourceRef: {kind: HelmRepository, name: charts}}}
          values: {c: "${{ inline }}"}
          valuesFrom: [{kind: ConfigMap, name: common}, {kind: Secret, name: login, valuesKey: password, targetPath: d}]
          postRenderers: [{kustomize: {patches: [{target: {kind: ConfigMap}, patch: "- {op: add, path: /data/patched, value: 'yes'}"}]}}]
        ---
        apiVersion: kustomize.toolkit.fluxcd.io/v1
        kind: Kustomization
        metadata: {name: web}
        spec:
          sourceRef: {kind: GitRepository, name: repo}
          path: ./apps
          prune: true
          targetNamespace: $ID-flux
          components: [../idle]
          images: [{name: web, newTag: "2"}]
          commonMetadata: {labels: {team: sre}}
        "#
        .replace("$CHARTS", &web.url("/stable"))
        .replace("$GIT", &repo.url()),
    );

    let kinds = "helmreleases,kustomizations,helmrepositories,gitrepositories,secrets -n $ID-flux";
    let output = import(&t, &user, kinds, "--cluster target --into-namespace $ID").omits(&["hunter2", "aHVudGVyMg"]);
    follow(&user, &output, "Before you deploy:");
    assert_eq!(flux.get("HelmRelease", "web")["spec"]["suspend"], true);
    user.ok("deploy -f appsets.yaml").has(&["-flux-target-helmrelease", "-flux-target-kustomization"]);
    let upgraded = target.get("ConfigMap", "site");
    assert_eq!(values_in(&upgraded), yaml("{a: chart, b: map é, c: '${{ inline }}', d: hunter2}"));
    assert_eq!(
        [&upgraded["metadata"]["uid"], &upgraded["data"]["patched"]],
        [&installed["metadata"]["uid"], &json!("yes")]
    );
    assert_eq!(yaml(helm("list -o json"))[0]["revision"], "2");
    assert!(target.find("ConfigMap", "vendored").is_some(), "Flux deploys one of Helm's hooks as an ordinary object");
    let deployment = target.get("Deployment", "web");
    let (spec, pod) = (&deployment["spec"], &deployment["spec"]["template"]);
    assert_eq!(deployment["metadata"]["labels"]["team"], "sre");
    assert_eq!(
        json!([spec["replicas"], pod["metadata"]["labels"], pod["spec"]["containers"][0]["image"]]),
        yaml("[0, {app: web}, 'web:2']")
    );
    follow(&user, &output, "When the AppSet is ready:");
    assert_eq!(flux.kubectl(&["get", "helmreleases,kustomizations", "-o", "name"], "").unwrap(), "");
}

#[test]
fn cluster_apis_add_ons_keep_their_generated_release_names_and_their_config_maps() {
    let t = Test::start();
    let (user, web) = (User::of(&t), chart_repository(&t));
    let kinds = [
        ("HelmChartProxy", "helmchartproxies"),
        ("HelmReleaseProxy", "helmreleaseproxies"),
        ("ClusterResourceSet", "clusterresourcesets"),
    ];
    serve(&t, "addons.cluster.x-k8s.io", "v1alpha1", &kinds);
    install(&t.hub, "v1beta2");
    provision(&t.hub, "v1beta2", "eu", &t.target.kubeconfig("$ID"), "cni: $ID");
    initialize(&t.hub, "eu");
    let resource = |kind: &str, metadata: Value, spec: Value| {
        let object = t.hub.apply(
            json!({"apiVersion": "addons.cluster.x-k8s.io/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec}),
        );
        json!([{"apiVersion": object["apiVersion"], "kind": kind, "name": object["metadata"]["name"], "uid": object["metadata"]["uid"]}])
    };
    let (selector, finalizers) = (json!({"matchLabels": {"cni": "$ID"}}), json!(["example.com/uninstall"]));
    let template = "a: {{ .Cluster.metadata.name }}\nb:{{ range .Cluster.spec.clusterNetwork.pods.cidrBlocks }}\n- cidr: {{ . }}{{ end }}";
    let spec = json!({"clusterSelector": selector, "repoURL": web.url("/stable"), "chartName": "web", "namespace": "$ID", "valuesTemplate": template});
    let proxy = resource("HelmChartProxy", json!({"name": "cni", "finalizers": finalizers}), spec);
    let labels = json!({"helmreleaseproxy.addons.cluster.x-k8s.io/helmchartproxy-name": "cni"});
    let metadata = json!({"name": "web-eu-x7", "labels": labels, "finalizers": finalizers, "ownerReferences": proxy});
    resource("HelmReleaseProxy", metadata, json!({"clusterRef": {"name": "eu"}, "releaseName": "web-1700000000"}));
    // The garbage collector orphans only the dependents of kinds that it has begun to watch, which this one shows.
    let mut absent = proxy.clone();
    absent[0]["uid"] = "00000000-0000-0000-0000-000000000000".into();
    resource("HelmReleaseProxy", json!({"name": "collected", "ownerReferences": absent}), json!({}));
    t.hub.gone("HelmReleaseProxy", "collected");
    let spec = json!({"clusterSelector": selector, "resources": [{"kind": "ConfigMap", "name": "addon"}]});
    let set = resource("ClusterResourceSet", json!({"name": "extras"}), spec);
    let manifest = |name: &str| {
        format!(
            "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}, namespace: $ID}}, data: {{value: '${{{{ new }}}}'}}}}"
        )
    };
    let data = json!({"no-ending": manifest("created"), "b.yaml": manifest("edited")});
    t.hub.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "addon", "ownerReferences": set}, "data": data}));
    t.target.apply(config_map("edited", "by hand"));

    let output = import(&t, &user, "helmchartproxies,helmreleaseproxies,clusterresourcesets,configmaps", "");
    follow(&user, &output, "Before you deploy:");
    user.ok("deploy -f appsets.yaml");
    assert_eq!(
        values_in(&t.target.get("ConfigMap", "web-1700000000")),
        yaml("{a: eu, b: [{cidr: 10.7.0.0/16}], c: chart, d: chart}")
    );
    t.target.holds("created", "${{ new }}");
    t.target.holds("edited", "by hand");
    follow(&user, &output, "When the AppSet is ready:");
    for (kind, name) in [("HelmChartProxy", "cni"), ("HelmReleaseProxy", "web-eu-x7"), ("ClusterResourceSet", "extras")]
    {
        t.hub.gone(kind, name);
    }
    assert!(t.hub.get("ConfigMap", "addon")["metadata"]["ownerReferences"].is_null());
}
