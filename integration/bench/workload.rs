//! The objects, as the floor applies them and as templates.

use std::collections::BTreeSet;

use hubcap::testing::manifest::to_yaml;
use serde_json::{Value, json};

use crate::heavy;

/// Stands for a target's own value while the templates are written.
const PLACEHOLDER: &str = "TENANT";
/// What the names of the hub's targets begin with. The floor has its own targets, and its own shared objects.
pub const TARGET: &str = "target";

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Engine {
    Ytt,
    Helm,
    Expand,
}

/// What each App deploys.
#[derive(Clone, Copy)]
pub enum Workload {
    /// Ten objects of six kinds.
    Service(Engine),
    /// A ConfigMap and a Secret, through ytt.
    Settings,
    /// 150 objects of 5.2 MiB: a service, more ConfigMaps, and six CRDs that the targets of a server share.
    Heavy(Engine),
}

impl Workload {
    fn engine(self) -> Engine {
        match self {
            Self::Service(engine) | Self::Heavy(engine) => engine,
            Self::Settings => Engine::Ytt,
        }
    }

    /// The App's template step.
    pub fn step(self) -> Value {
        match self.engine() {
            Engine::Helm => json!({"helmTemplate": {}}),
            Engine::Ytt => json!({"ytt": {}}),
            Engine::Expand => json!({"expand": {}}),
        }
    }

    /// The repository's files.
    pub fn files(self, changed: bool) -> Vec<(String, String)> {
        let objects = self.objects(PLACEHOLDER, changed);
        let stream: String = objects.iter().map(|object| format!("---\n{}", to_yaml(object))).collect();
        let own: Vec<(&str, String)> = match self.engine() {
            Engine::Helm => vec![
                ("Chart.yaml", "apiVersion: v2\nname: app\nversion: 1.0.0\n".into()),
                ("templates/app.yaml", stream.replace(PLACEHOLDER, "{{ .Values.tenant | quote }}")),
            ],
            Engine::Ytt => {
                let body = stream.replace(PLACEHOLDER, "#@ data.values.tenant");
                vec![
                    ("schema.yml", "#@data/values-schema\n---\ntenant: ''\n".into()),
                    ("app.yml", format!("#@ load('@ytt:data', 'data')\n{body}")),
                ]
            }
            Engine::Expand => vec![("app.yml", stream.replace(PLACEHOLDER, "${{ values.tenant }}"))],
        };
        let shared = self.shared(TARGET).into_iter().enumerate();
        let shared = shared.map(|(index, crd)| (format!("crds/{index}.yaml"), to_yaml(&crd)));
        own.into_iter().map(|(name, content)| (name.to_owned(), content)).chain(shared).collect()
    }

    /// The cluster-scoped objects, which are the same for all targets whose names begin with `prefix`.
    pub fn shared(self, prefix: &str) -> Vec<Value> {
        if matches!(self, Self::Heavy(_)) { heavy::crds(prefix) } else { Vec::new() }
    }

    /// The namespaced objects, with a target's value. With `changed`, the last one differs.
    pub fn objects(self, tenant: &str, changed: bool) -> Vec<Value> {
        let mut objects = service(tenant);
        match self {
            Self::Service(_) => {}
            Self::Settings => {
                objects.retain(|object| object["kind"] == "Secret" || object["metadata"]["name"] == "web-0");
            }
            Self::Heavy(_) => objects.extend(heavy::config_maps(tenant)),
        }
        objects.last_mut().filter(|_| changed).into_iter().for_each(|last| last["data"]["settings"] = "y".into());
        objects
    }

    pub fn kinds(self) -> usize {
        self.objects("", false).iter().map(|object| object["kind"].to_string()).collect::<BTreeSet<_>>().len()
    }
}

/// What a small service has besides its Pods, which would need nodes to become ready.
fn service(tenant: &str) -> Vec<Value> {
    let object = |api_version: &str, kind: &str, name: &str, mut body: Value| {
        body["apiVersion"] = api_version.into();
        body["kind"] = kind.into();
        body["metadata"] = json!({"name": name, "labels": {"app": "web", "tenant": tenant}});
        body
    };
    let rbac = "rbac.authorization.k8s.io";
    let settings = json!({"data": {"tenant": tenant, "settings": "x".repeat(512)}});
    let mut objects = vec![
        object("v1", "ServiceAccount", "web", json!({})),
        object("v1", "Secret", "web", json!({"data": {"password": "YmVuY2htYXJr"}})),
        object("v1", "Service", "web", json!({"spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}})),
        object(
            &format!("{rbac}/v1"),
            "Role",
            "web",
            json!({"rules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]}]}),
        ),
        object(
            &format!("{rbac}/v1"),
            "RoleBinding",
            "web",
            json!({
                "roleRef": {"apiGroup": rbac, "kind": "Role", "name": "web"},
                "subjects": [{"kind": "ServiceAccount", "name": "web"}],
            }),
        ),
    ];
    objects.extend((0..5).map(|index| object("v1", "ConfigMap", &format!("web-{index}"), settings.clone())));
    objects
}

/// Where one of the objects is served. `namespace` is empty for a cluster-scoped one.
pub fn path(namespace: &str, object: &Value) -> String {
    let [api_version, kind, name] =
        [&object["apiVersion"], &object["kind"], &object["metadata"]["name"]].map(|field| field.as_str().unwrap());
    let root = if api_version == "v1" { "api" } else { "apis" };
    let scope = if namespace.is_empty() { String::new() } else { format!("namespaces/{namespace}/") };
    format!("/{root}/{api_version}/{scope}{}s/{name}", kind.to_lowercase())
}

/// Whether `live` has everything that `wanted` has.
pub fn covers(live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => fields.iter().all(|(key, field)| covers(&live[key], field)),
        Value::Array(items) => items.iter().enumerate().all(|(index, item)| covers(&live[index], item)),
        scalar => live == scalar,
    }
}
