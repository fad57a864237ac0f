//! Cluster API's HelmChartProxies and ClusterResourceSets.

use super::*;

pub(super) const CHART_PROXY: &str = "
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
    check_gaps(
        CHART_PROXY,
        &[
            ("credentials: {secret: {name: a, namespace: b}}", "Secret b/a: the AppSet needs a copy"),
            ("releaseName: null", "spec.releaseName:"),
            ("reconcileStrategy: InstallOnce", "spec.reconcileStrategy:"),
            (
                "valuesTemplate: 'a: {{ .ControlPlane.kind | default 1 }}'",
                "spec.valuesTemplate: expressions have no equivalent",
            ),
            ("valuesTemplate: '{{ if .Cluster.spec.a }}a: 1{{ end }}'", "spec.valuesTemplate: a condition"),
            ("valuesTemplate: '{{ with }}'", "spec.valuesTemplate: a `with` has no `end`"),
            (&constant, "spec.valuesTemplate: a `range`"),
            (&mixed, "spec.valuesTemplate: a `range`"),
        ],
    );
    check_gaps(
        RESOURCE_SET,
        &[
            ("clusterSelector: {matchLabels: null}", "spec.clusterSelector: it is empty"),
            ("resources: [{kind: ConfigMap, name: none}]", "spec.resources[0]: ConfigMap none is not in"),
        ],
    );
}
