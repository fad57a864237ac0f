//! Charts from a seed. A chart has three revisions, which differ in their objects and fields, and one of them fails.

use std::{fs, path::Path};

use fastrand::Rng;
use serde_json::{Value, json};

use super::{hook_outcomes::FAILS, release::Step};
use crate::fetch::servers::{command, run};
use crate::harness::dedent;

/// The ConfigMap that every revision changes.
pub const STEP_MAP: &str = "compare-helm";

const CONTAINER: &str = "containers: [{name: main, image: example.com/main}]";

/// Templates that a revision may have. A line that starts with `?` is in about half of the revisions. `$REVISION` is the
/// revision's number, and `$GROUP` an API group of the chart's own.
const TEMPLATES: [&str; 10] = [
    r#"
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: release
    ? labels: {chart: "{{ .Chart.Name }}-{{ .Chart.Version }}"}
    data:
      release: {{ list .Release.Name .Release.Namespace .Release.Service | join " " }}
      operation: "{{ .Release.IsInstall }} {{ .Release.IsUpgrade }} {{ .Release.Revision }}"
    ? template: {{ .Template.Name }} {{ .Template.BasePath }}
    ? version: "{{ .Capabilities.KubeVersion.Version }} {{ .Capabilities.KubeVersion.Minor }}"
    ? apis: "{{ range list "apps/v1/Deployment" "policy/v1" "policy/v1beta1" }}{{ $.Capabilities.APIVersions.Has . }} {{ end }}"
    ? ownApi: "{{ or .Release.IsInstall (.Capabilities.APIVersions.Has "$GROUP/v1") }}"
    ? found: "{{ lookup "v1" "ConfigMap" .Release.Namespace "earlier" | dig "data" "found" "no" }}"
    ? before: "{{ lookup "v1" "ConfigMap" .Release.Namespace "compare-helm" | dig "data" "revision" "none" }}"
    "#,
    r#"
    apiVersion: v1
    kind: ConfigMap
    metadata: {name: values}
    data:
      all: {{ toJson .Values | quote }}
    ? numbers: "{{ .Values.large }} {{ .Values.large | int64 }} {{ .Values.fraction }} {{ .Values.count }} {{ .Values.octal }}"
    ? kinds: "{{ kindOf .Values.count }} {{ kindOf .Values.switch }} {{ kindOf .Values.empty }} {{ kindOf .Values.date }}"
    ? removed: "{{ hasKey .Values.nested "removed" }}"
    ? expanded: {{ tpl .Values.text . | quote }}
    "#,
    r#"
    apiVersion: v1
    kind: ConfigMap
    metadata: {name: files}
    data:
      names: "{{ range $name, $_ := .Files }}{{ $name }} {{ end }}"
    ? {{- (.Files.Glob "files/*.conf").AsConfig | nindent 2 }}
    ? lines: "{{ .Files.Lines "files/a.conf" | len }}"
    ? missing: "{{ .Files.Get "files/ignored.tmp" }}"
    binaryData:
      bytes: {{ .Files.Get "files/bytes" | b64enc }}
    "#,
    r#"
    apiVersion: v1
    kind: Secret
    metadata: {name: passwords}
    data:
      kept: {{ lookup "v1" "Secret" .Release.Namespace "passwords" | dig "data" "kept" (b64enc "of revision $REVISION") }}
    ? random: {{ randAlphaNum 12 | b64enc }}
    ? {{ if .Release.IsInstall }}empty: {{ "" | b64enc }}{{ end }}
    ? quoted: {{ "" | b64enc | quote }}
    "#,
    r#"
    apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: server
      annotations:
    ?   example.com/revision: "$REVISION"
    spec:
    ? replicas: {{ .Values.count }}
      selector: {matchLabels: {app: server}}
      template:
        metadata:
          labels: {app: server}
    ?     annotations: {checksum: {{ toJson .Values | sha256sum | quote }}}
        spec:
    ?     nodeSelector:
    ?     securityContext: {{ toYaml .Values.none | nindent 8 }}
    ?     tolerations: []
          containers:
          - name: main
            image: example.com/server:$REVISION
    ?       args: [--count, "{{ .Values.count }}"]
    ?       resources: {limits: {cpu: {{ .Values.fraction }}, memory: {{ .Values.large | int64 }}}}
            env:
            - {name: ALWAYS, value: "1"}
    ?       - {name: EMPTY, value: }
    ?       - {name: SOMETIMES, value: "$REVISION"}
    ?     - {name: sidecar, image: example.com/sidecar}
    "#,
    r#"
    apiVersion: v1
    kind: Service
    metadata: {name: server}
    spec:
      selector: {app: server}
    ? sessionAffinity: None
      ports:
      - {name: http, port: 80, targetPort: 808$REVISION}
    ? - {name: metrics, port: 9090}
    "#,
    r#"
    apiVersion: v1
    kind: List
    items:
    - {apiVersion: v1, kind: ServiceAccount, metadata: {name: server}}
    - apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRole
      metadata: {name: "{{ .Release.Namespace }}:server"}
      rules:
      - {apiGroups: [""], resources: [pods], verbs: [get]}
    ? - {apiGroups: [apps], resources: [deployments], verbs: [list]}
    "#,
    r#"
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: kept-{{ min $REVISION 2 }}
      annotations: {helm.sh/resource-policy: keep}
    "#,
    r#"
    apiVersion: $GROUP/v1
    kind: Sample
    metadata: {name: sample}
    spec:
      size: {{ .Values.count }}
    ? large: {{ .Values.large }}
    ? switch: {{ .Values.switch }}
    ? nothing:
    "#,
    r#"
    {{- if .Release.IsInstall }}
    {apiVersion: v1, kind: ConfigMap, metadata: {name: only-at-first}}
    {{- end }}
    ---
    # This document is empty.
    "#,
];

const VALUES: &str = r#"
    count: 1
    large: 20260131
    fraction: 0.5
    octal: 0644
    switch: yes
    date: 2026-01-31
    empty:
    none: {}
    text: "{{ .Release.Name }}"
    nested: {kept: chart, removed: chart, list: [a, b]}
    global: {region: chart}
    "#;

const CRD: &str = r#"
    apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: samples.$GROUP}
    spec:
      group: $GROUP
      names: {kind: Sample, plural: samples}
      scope: Namespaced
      versions:
      - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
    "#;

/// Why a revision fails: the first for an install hook, and otherwise the third.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    PreUpgradeHook,
    PostUpgradeHook,
    InvalidObject,
    PostInstallHook,
    PreInstallHook,
}

impl Failure {
    pub fn steps(self) -> &'static [Step] {
        match self {
            // After a failed pre-install hook, Helm would upgrade and hubcap install again.
            Self::PreInstallHook => &[Step::FailedInstall, Step::Uninstall],
            Self::PostInstallHook => &[Step::FailedInstall, Step::Upgrade, Step::Uninstall],
            _ => &[Step::Install, Step::Upgrade, Step::FailedUpgrade, Step::Rollback, Step::Uninstall],
        }
    }

    pub fn template(self, revision: u32) -> String {
        let event = match self {
            Self::PreInstallHook if revision == 1 => "pre-install",
            Self::PostInstallHook if revision == 1 => "post-install",
            Self::PreInstallHook | Self::PostInstallHook => return String::new(),
            _ if revision != 3 => return String::new(),
            Self::InvalidObject => {
                return "{apiVersion: v1, kind: Service, metadata: {name: invalid}, spec: {ports: [{port: 0}]}}".into();
            }
            Self::PreUpgradeHook => "pre-upgrade",
            Self::PostUpgradeHook => "post-upgrade",
        };
        hook("Job", "name: failing", json!({"helm.sh/hook": event, "helm.sh/hook-weight": "1", FAILS: "true"}))
    }
}

pub fn step_map(revision: u32) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {STEP_MAP}}}\ndata: {{revision: '{revision}'}}")
}

pub fn write_files(folder: &Path, files: impl IntoIterator<Item = (impl AsRef<Path>, impl AsRef<[u8]>)>) {
    for (name, content) in files {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
}

pub struct GeneratedChart {
    seed: u64,
    pub failure: Failure,
}

impl GeneratedChart {
    pub fn new(seed: u64) -> Self {
        let failures = [
            Failure::PreUpgradeHook,
            Failure::PostUpgradeHook,
            Failure::InvalidObject,
            Failure::PostInstallHook,
            Failure::PreInstallHook,
        ];
        Self { seed, failure: failures[(seed % 5) as usize] }
    }

    /// The choices of one revision. Those of revision 0 hold for all.
    fn choices(&self, revision: u32) -> Rng {
        Rng::with_seed(self.seed.wrapping_mul(4).wrapping_add(revision.into())).fork()
    }

    /// The user's values.
    pub fn values(&self) -> Value {
        let mut rng = self.choices(0);
        let all = [
            ("count", json!(rng.u8(0..4))),
            ("large", json!(rng.u32(1_000_000..))),
            ("nested", json!({"removed": null, "list": ["c"], "added": {"empty": null}})),
            ("global", json!({"region": "user"})),
            ("unpacked", json!({"own": "user", "dropped": null})),
            ("packaged", json!({"enabled": rng.bool()})),
        ];
        all.into_iter().filter(|_| rng.bool()).collect()
    }

    pub fn write(&self, folder: &Path, revision: u32) {
        let (mut always, mut rng) = (self.choices(0), self.choices(revision));
        let expand = |template: &str, rng: &mut Rng| {
            let template = dedent(template);
            let lines = template.lines().filter(|line| !line.starts_with('?') || rng.bool());
            let lines: Vec<_> =
                lines.map(|line| line.strip_prefix('?').map_or(line.into(), |rest| format!(" {rest}"))).collect();
            lines
                .join("\n")
                .replace("$REVISION", &revision.to_string())
                .replace("$GROUP", &format!("s{}.example.com", self.seed))
        };
        let mut templates = vec![step_map(revision), self.failure.template(revision)];
        for template in TEMPLATES {
            // Helm 3 cannot roll back to an object that the failed revision lacks, so that one keeps them all.
            let [first, second, third] = [(); 3].map(|()| always.u8(0..5) > 0);
            let is_present = [first, second, second || third][revision as usize - 1];
            templates.extend(is_present.then(|| expand(template, &mut rng)));
        }
        for index in 0..always.usize(5..10) {
            templates.push(expand(&random_hook(index, self.seed.is_multiple_of(2), &mut always), &mut rng));
        }
        write_files(folder, templates.iter().enumerate().map(|(index, it)| (format!("templates/{index}.yaml"), it)));
        write_files(folder, [("crds/sample.yaml", expand(CRD, &mut rng)), ("values.yaml", dedent(VALUES))]);
        write_files(folder, [("files/bytes", [0xff, 0xfe, 0, revision as u8])]);
        write_files(
            folder,
            [
                (".helmignore", "*.tmp\n"),
                ("files/a.conf", "one\r\ntwo: \u{e9}\n"),
                ("files/ignored.tmp", "ignored"),
                ("templates/NOTES.txt", "kind: {{ .Release.Name }} is no object"),
                ("templates/_helpers.tpl", r#"{{ define "region" }}{{ .Values.global.region }}{{ end }}"#),
            ],
        );
        let dependencies = write_subcharts(folder, &mut always);
        let chart = json!({"apiVersion": "v2", "name": "demo", "version": format!("1.0.{revision}"), "dependencies": dependencies});
        write_files(folder, [("Chart.yaml", chart.to_string())]);
    }
}

/// Writes subcharts as a folder, as an archive and outside the chart, and returns the chart's `dependencies`.
fn write_subcharts(folder: &Path, rng: &mut Rng) -> Vec<Value> {
    let write = |path: &str, name: &str| {
        let data = r#"{values: {{ toJson .Values | quote }}, region: {{ include "region" . }}}"#;
        let map =
            format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: 'of-{{{{ .Chart.Name }}}}'}}\ndata: {data}");
        let files = [
            ("Chart.yaml", format!("{{apiVersion: v2, name: {name}, version: 0.1.0}}")),
            ("values.yaml", "{enabled: true, own: subchart, dropped: subchart, exports: {data: {imported: 1}}}".into()),
            ("templates/map.yaml", map),
            (
                "templates/hook.yaml",
                hook("Secret", "name: 'hook-of-{{ .Chart.Name }}'", json!({"helm.sh/hook": "post-upgrade"})),
            ),
        ];
        write_files(&folder.join(path), files);
    };
    if rng.u8(0..3) == 0 {
        write("../outside", "outside");
        return vec![json!({"name": "outside", "version": "^0.1.0", "repository": "file://../outside"})];
    }
    write("charts/unpacked", "unpacked");
    write("charts/packaged", "packaged");
    let archive = ["--create", "--gzip", "--remove-files", "--file=packaged-0.1.0.tgz", "packaged"];
    run(command("tar", &folder.join("charts")).args(archive));
    let mut dependencies = vec![
        json!({"name": "unpacked", "version": "0.1.0", "import-values": ["data"]}),
        json!({"name": "packaged", "version": "0.1.0", "condition": "packaged.enabled"}),
    ];
    dependencies.extend(rng.bool().then(|| json!({"name": "packaged", "version": "0.1.0", "alias": "aliased"})));
    dependencies
}

fn random_hook(index: usize, is_helm_3: bool, rng: &mut Rng) -> String {
    let policies = ["before-hook-creation", "hook-succeeded", "hook-failed"].into_iter().filter(|_| rng.bool());
    let policies = policies.collect::<Vec<_>>().join(",");
    let operations = ["install", "upgrade", "rollback", "delete"];
    let all = operations.into_iter().flat_map(|operation| ["pre", "post"].map(|when| format!("{when}-{operation}")));
    let mut events: Vec<_> = all.chain(["test".into()]).filter(|_| rng.u8(0..5) < 2).collect();
    // Helm fails on the object of an earlier run that no policy deletes, so such a hook runs only once.
    if policies == "hook-failed" || events.is_empty() {
        events = vec![rng.choice(["pre-install", "post-install", "post-rollback", "pre-delete"]).unwrap().into()];
    }
    let mut annotations = json!({"helm.sh/hook": events.join(rng.choice([",", ", "]).unwrap())});
    if let Some(weight) = rng.choice([None, None, Some("-5"), Some("0"), Some("2"), Some("10")]).unwrap() {
        annotations["helm.sh/hook-weight"] = weight.into();
    }
    if !policies.is_empty() {
        annotations["helm.sh/hook-delete-policy"] = policies.clone().into();
    }
    // Helm cannot delete a hook without a name, as its default policy would. Helm 4 cannot create one either.
    if is_helm_3 && index == 0 && policies == "hook-failed" {
        return hook("ConfigMap", "generateName: generated-", annotations);
    }
    let kind = rng.choice(["ConfigMap", "Secret", "ServiceAccount", "Job", "Pod"]).unwrap();
    hook(kind, &format!("name: {}-hook-{index}", rng.lowercase()), annotations)
}

/// `name` is the line of the metadata that names the hook.
fn hook(kind: &str, name: &str, annotations: Value) -> String {
    let (api_version, body) = match kind {
        "Job" => ("batch/v1", format!("spec:\n  template:\n    spec: {{restartPolicy: Never, {CONTAINER}}}")),
        "Pod" => ("v1", format!("spec: {{restartPolicy: Never, {CONTAINER}}}")),
        _ => ("v1", String::new()),
    };
    let labels = "labels: {chart: 'v{{ .Chart.Version }}'}";
    format!(
        "apiVersion: {api_version}\nkind: {kind}\nmetadata:\n  {name}\n  {labels}\n  annotations: {annotations}\n{body}"
    )
}
