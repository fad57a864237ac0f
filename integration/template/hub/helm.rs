//! Charts that ask about their cluster, with Helm 3 and Helm 4.

use http::Method;
use serde_json::{Value, json};

use super::{chart, decoded};
use crate::{
    harness::{GitRepo, Test, dedent, eventually, text},
    template::helm::helm_2_chart,
};

fn sees_its_target(major: u8) {
    let t = Test::with_helm(major);
    t.target.apply("{apiVersion: v1, kind: Secret, metadata: {name: there, labels: {a: b}}, stringData: {a: found}}");
    let probe = r#"
        apiVersion: v1
        kind: ConfigMap
        metadata: {name: probe}
        data:
          helm: {{ .Capabilities.HelmVersion.Version | trunc 2 }}
          version: {{ .Capabilities.KubeVersion.Version }}
          apis: {{ range list "apps/v1/Deployment" "policy/v1" "policy/v1beta1" "none.io/v1" }}{{ $.Capabilities.APIVersions.Has . }} {{ end }}
          one: {{ (lookup "v1" "Secret" .Release.Namespace "there").data.a | b64dec }}
          none: {{ lookup "v1" "Secret" .Release.Namespace "absent" | toJson | quote }}
          listed: {{ range (lookup "v1" "Secret" .Release.Namespace "").items }}{{ dig "metadata" "labels" "a" "" . }}{{ end }}
          release: {{ .Release.Name }} {{ (lookup "v1" "Namespace" "" .Release.Namespace).metadata.name }} {{ .Release.Revision }} {{ .Release.IsUpgrade }}
        "#;
    t.app("web", chart(probe, json!({})));
    t.ready("web");
    let version = t.target.send(Method::GET, "/version", None).body["gitVersion"].clone();
    let expected = json!({
        "helm": format!("v{major}"), "version": version, "apis": "true true false false",
        "one": "found", "none": "{}", "listed": "b", "release": format!("web {} 1 false", t.id),
    });
    assert_eq!(t.target.get("ConfigMap", "probe")["data"], expected);
    t.app("web", chart(probe, json!({"changed": true})));
    t.target.wait("ConfigMap", "probe", |probe| text(&probe["data"]["release"]).ends_with(" 2 true"));

    // A chart that asks nothing is rendered without a server.
    let mut plain = chart("{apiVersion: v1, kind: ConfigMap, metadata: {name: '{{ .Values.name }}'}}", json!({}));
    plain["template"][0]["helmTemplate"]["rawOptions"] = json!(["--include-crds", "--set name=plain"]);
    t.app("plain", plain);
    t.target.present("ConfigMap", "plain");

    let repo = GitRepo::serve();
    for (name, content) in helm_2_chart() {
        std::fs::create_dir_all(repo.path().join(name).parent().unwrap()).unwrap();
        std::fs::write(repo.path().join(name), content).unwrap();
    }
    repo.commit(&[(
        "templates/test.yaml",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: test, annotations: {helm.sh/hook: test-success}}}",
    )]);
    t.register("other", &t.other, "{}");
    let fetch = json!([{"git": {"url": repo.url(), "ref": "main"}}]);
    t.app("old", json!({"cluster": {"kubeconfigSecretRef": {"name": "other"}}, "fetch": fetch, "template": [{"helmTemplate": {}}]}));
    t.ready("old");
    assert_eq!(
        ["both", "hooked", "packed", "probe", "test"].map(|name| t.other.find("ConfigMap", name).is_some()),
        [true, true, true, true, false]
    );
}

#[test]
fn helm_3_sees_the_targets_version_apis_and_objects() {
    sees_its_target(3);
}

#[test]
fn helm_4_sees_the_targets_version_apis_and_objects() {
    sees_its_target(4);
}

#[test]
fn lookup_has_only_the_apps_rights_and_its_errors_hold_no_secret() {
    let t = Test::start();
    t.hub.service_account("deployer", "admin");
    t.hub.apply("{apiVersion: v1, kind: Secret, metadata: {name: mine}, stringData: {a: hunter2}}");
    let as_account = |template: &str| {
        let mut spec = chart(template, json!({}));
        (spec["cluster"], spec["serviceAccountName"]) = (Value::Null, json!("deployer"));
        spec
    };
    t.app("prying", as_account(r#"{{ lookup "v1" "Secret" "kube-system" "" }}"#));
    t.app(
        "telling",
        as_account(r#"{{ (lookup "v1" "Secret" .Release.Namespace "mine").data.a | b64dec | print "got " | fail }}"#),
    );
    let refusal = t.reason("prying", "TemplateFailed");
    assert!(refusal.contains("deployer\" cannot list resource \"secrets\""), "{refusal}");
    let told = t.reason("telling", "TemplateFailed");
    assert!(told.contains("got ***") && !t.controller.log().contains("hunter2"), "{told}");
}

#[test]
fn no_password_rotates_on_a_resync_or_a_restart() {
    let (t, repo) = (Test::start(), GitRepo::serve());
    let template = r#"
        apiVersion: v1
        kind: Secret
        metadata: {name: passwords}
        data:
          random: {{ randAlphaNum 20 | b64enc }}
          kept: {{ lookup "v1" "Secret" .Release.Namespace "passwords" | dig "data" "kept" (randAlphaNum 20 | b64enc) }}
        "#;
    repo.commit(&[
        ("Chart.yaml", "{apiVersion: v2, name: a, version: 1.0.0}"),
        ("templates/a.yaml", &dedent(template)),
    ]);
    t.app("db", json!({"fetch": [{"git": {"url": repo.url(), "ref": "main"}}], "template": [{"helmTemplate": {}}], "syncPeriod": "1s"}));
    t.ready("db");
    let first = t.target.get("Secret", "passwords");
    let after_syncs = || {
        let checks = repo.checks();
        eventually("more syncs", || repo.checks(), |now| *now >= checks + 4);
        t.target.get("Secret", "passwords")
    };
    assert_eq!(after_syncs()["data"], first["data"]);
    t.controller.start();
    assert_eq!(after_syncs()["data"], first["data"]);
    t.target.delete("Secret", "passwords");
    assert_eq!(t.target.present("Secret", "passwords")["data"], first["data"]);

    repo.commit(&[("Chart.yaml", "{apiVersion: v2, name: a, version: 1.0.1}")]);
    let upgraded = t.target.wait("Secret", "passwords", |now| decoded(now, "random") != decoded(&first, "random"));
    assert_eq!(decoded(&upgraded, "kept"), decoded(&first, "kept"));
}

#[test]
fn a_crd_that_is_rendered_only_when_absent_survives_the_next_render() {
    let t = Test::start();
    let templates = r#"
        {{- $rendered := not (lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "things.$ID.example.com") }}
        {{- if $rendered }}
        apiVersion: apiextensions.k8s.io/v1
        kind: CustomResourceDefinition
        metadata: {name: things.$ID.example.com}
        spec:
          group: $ID.example.com
          names: {kind: Thing, plural: things}
          scope: Namespaced
          versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
        {{- end }}
        ---
        {apiVersion: v1, kind: ConfigMap, metadata: {name: probe}, data: {rendered: "{{ $rendered }}"}}
        "#;
    let definition = || t.target.get("CustomResourceDefinition", "things.$ID.example.com")["metadata"].clone();
    t.app("operator", chart(templates, json!({})));
    t.ready("operator");
    let uid = definition()["uid"].clone();
    t.app("operator", chart(templates, json!({"changed": true})));
    t.ready("operator");
    assert_eq!(t.target.get("ConfigMap", "probe")["data"]["rendered"], "false");
    assert!(definition()["uid"] == uid && definition()["deletionTimestamp"].is_null());
}

#[test]
fn a_chart_sees_what_its_dependency_has_installed() {
    let t = Test::start();
    let probe = r#"
        apiVersion: v1
        kind: ConfigMap
        metadata: {name: probe}
        data:
          api: "{{ .Capabilities.APIVersions.Has "$ID.example.com/v1" }}"
          found: {{ lookup "v1" "ConfigMap" .Release.Namespace "base" | dig "data" "value" "nothing" }}
        "#;
    let mut spec = chart(probe, json!({}));
    spec["dependsOn"] = json!([{"name": "base"}]);
    t.app("web", spec);
    // The chart has been rendered by the time that the App reports this reason.
    t.reason("web", "DependencyNotReady");
    let definition = "
        apiVersion: apiextensions.k8s.io/v1
        kind: CustomResourceDefinition
        metadata: {name: things.$ID.example.com}
        spec:
          group: $ID.example.com
          names: {kind: Thing, plural: things}
          scope: Namespaced
          versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
        ---
        {apiVersion: $ID.example.com/v1, kind: Thing, metadata: {name: first}}
        ---
        {apiVersion: v1, kind: ConfigMap, metadata: {name: base}, data: {value: there}}
        ";
    t.deploy("base", definition);
    t.ready("web");
    assert_eq!(t.target.get("ConfigMap", "probe")["data"], json!({"api": "true", "found": "there"}));
}
