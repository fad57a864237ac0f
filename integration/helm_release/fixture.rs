//! One chart, as the release `web` of a real helm and as the App `web`.

use std::{fs, path::PathBuf};

use serde_json::{Value, json};

use crate::cli::user::User;
use crate::deploy::objects::widget_crd;
use crate::fetch::servers::command;
use crate::harness::{Document, Kube, Test, dedent, helm_program, items, text};

/// Each hook is a ConfigMap that is named after its event, and holds the revision that it was rendered for.
const TEMPLATES: &str = r#"
    {{- range list "pre-install" "post-install" "pre-upgrade" "post-upgrade" "pre-rollback" }}
    ---
    apiVersion: v1
    kind: ConfigMap
    metadata: {name: {{ . }}, annotations: {helm.sh/hook: {{ . }} }}
    data: {value: "{{ $.Release.Revision }}"}
    {{- end }}
    ---
    apiVersion: v1
    kind: Secret
    metadata: {name: password, annotations: {helm.sh/hook: pre-install}}
    stringData: {password: {{ randAlphaNum 20 | quote }} }
    ---
    apiVersion: v1
    kind: ConfigMap
    metadata: {name: main}
    data:
      value: {{ .Values.value | quote }}
      release: {{ .Release.IsInstall }} {{ .Release.IsUpgrade }} {{ .Release.Revision }}
      {{- if .Values.old }}
      dropped: key
      {{- end }}
      {{- if .Values.broken }}
      no spaces: allowed
      {{- end }}
    ---
    apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web, labels: {{ toJson .Values.labels }} }
    spec:
      selector: {matchLabels: {app: web}}
      template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: "{{ .Values.image }}"}]}}
    {{- if .Values.old }}
    ---
    {apiVersion: v1, kind: ConfigMap, metadata: {name: dropped}, data: {a: b}}
    ---
    {apiVersion: v1, kind: ConfigMap, metadata: {name: kept, annotations: {helm.sh/resource-policy: keep}}}
    ---
    apiVersion: v1
    kind: PersistentVolumeClaim
    metadata: {name: data}
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
    {{- end }}
    "#;

fn files() -> [(&'static str, String); 3] {
    [
        ("Chart.yaml", "{apiVersion: v2, name: demo, version: 1.0.0, appVersion: 2.5}".into()),
        ("values.yaml", "{value: default, image: 'web:1', labels: {a: b}}".into()),
        ("templates/all.yaml", dedent(TEMPLATES)),
    ]
}

/// The App's spec. `step` is its `helmTemplate`.
pub fn spec(values: impl Document, step: impl Document) -> Value {
    let paths = Value::from_iter(files());
    let template = json!([{"helmTemplate": step.parse_one("$ID")}]);
    json!({"fetch": [{"inline": {"paths": paths}}], "template": template, "values": values.parse_one("$ID"), "wait": false})
}

/// The CRD is there to show that `crds/` stays out of the release.
pub fn with_crd(mut spec: Value) -> Value {
    spec["fetch"][0]["inline"]["paths"]["crds/widgets.yaml"] = widget_crd().to_string().into();
    spec
}

/// The App `web` for a file.
pub fn app(mut spec: Value) -> Value {
    spec["cluster"] = json!({"kubeconfigSecretRef": {"name": "target"}});
    json!({"apiVersion": "hubcap.dev/v1alpha1", "kind": "App", "metadata": {"name": "web"}, "spec": spec})
}

#[track_caller]
pub fn deploy(t: &Test, values: impl Document, step: impl Document) {
    t.app("web", spec(values, step));
    t.ready("web");
}

#[track_caller]
pub fn orphan(t: &Test) {
    User::of(t).ok("delete app/web --orphan --yes");
}

/// What each of these ConfigMaps holds, or `-` if it does not exist.
pub fn values<const N: usize>(target: &Kube, names: [&str; N]) -> [String; N] {
    names.map(|name| target.find("ConfigMap", name).map_or("-".into(), |found| text(&found["data"]["value"]).into()))
}

pub fn release_secrets(target: &Kube) -> Vec<Value> {
    target.list("Secret", "owner=helm")
}

pub struct Helm {
    program: PathBuf,
    folder: PathBuf,
}

impl Helm {
    /// Helm 3 or 4, with the chart in `./chart`, for the namespace of `target`.
    pub fn new(t: &Test, target: &Kube, major: u8) -> Self {
        let folder = t.folder.join(format!("helm{major}-{}", target.namespace));
        fs::create_dir_all(folder.join("chart/templates")).unwrap();
        files().into_iter().for_each(|(name, content)| fs::write(folder.join("chart").join(name), content).unwrap());
        fs::write(folder.join("kubeconfig"), target.cluster.admin_kubeconfig(Some(&target.namespace)).to_string())
            .unwrap();
        Self { program: helm_program(major), folder }
    }

    /// Helm 4 under another name, which is then its field manager.
    pub fn embedded(t: &Test, name: &str) -> Self {
        let Self { program, folder } = Self::new(t, &t.target, 4);
        std::os::unix::fs::symlink(program, folder.join(name)).unwrap();
        Self { program: folder.join(name), folder }
    }

    /// Adds a file to the chart.
    pub fn write(&self, name: &str, content: &str) {
        fs::write(self.folder.join("chart").join(name), content).unwrap();
    }

    /// `line` is split at spaces.
    pub fn try_run(&self, line: &str) -> Result<String, String> {
        let output = command(&self.program, &self.folder)
            .env("KUBECONFIG", "kubeconfig")
            .args(line.split(' '))
            .output()
            .unwrap();
        let lossy = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        if output.status.success() { Ok(lossy(&output.stdout)) } else { Err(lossy(&output.stderr)) }
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        self.try_run(line).unwrap()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{line} --output=json"))).unwrap()
    }

    /// Such as `1 superseded, 2 deployed`.
    #[track_caller]
    pub fn history(&self) -> String {
        let describe = |entry: &Value| format!("{} {}", entry["revision"], text(&entry["status"]));
        items(&self.json("history web")).iter().map(describe).collect::<Vec<_>>().join(", ")
    }
}
