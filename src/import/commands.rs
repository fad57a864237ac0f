//! The kubectl commands that a report gives. They pass a Secret's values from one kubectl to the next, and show none.

use serde_json::{Value, json};

use super::Context;
use super::field::Field;
use super::inputs::is_name;

/// A Secret or ConfigMap where the old tool runs.
#[derive(Clone, Copy)]
pub(super) struct DataRef<'a> {
    pub kind: &'static str,
    pub namespace: &'a str,
    pub name: &'a str,
}

impl<'a> DataRef<'a> {
    /// The object whose name is in `name`.
    pub fn read(kind: &'static str, namespace: &'a str, name: &Field<'a>) -> Option<Self> {
        match name.required()? {
            text if is_name(text) && is_name(namespace) => Some(Self { kind, namespace, name: text }),
            _ => name.refuse("it does not name a Kubernetes object"),
        }
    }

    /// The field of an App that refers to an object of this kind.
    pub fn field(&self) -> &'static str {
        if self.kind == "Secret" { "secretRef" } else { "configMapRef" }
    }
}

impl Context<'_> {
    /// kubectl for a namespace of the cluster that the old tool runs in.
    pub(super) fn kubectl_in(&self, namespace: &str) -> String {
        if !self.is_tool_remote() {
            return format!("kubectl -n {namespace}");
        }
        self.report.caveat("In the commands, set OLD to the kubectl context of the cluster that the old tool runs in.");
        format!(r#"kubectl --context "${{OLD:?}}" -n {namespace}"#)
    }

    /// kubectl for the namespace of the resource.
    pub(super) fn kubectl(&self) -> String {
        self.kubectl_in(&self.resource.id.namespace)
    }

    /// The resource as kubectl names it.
    pub(super) fn kubectl_name(&self) -> String {
        let id = &self.resource.id;
        format!("{}.{}/{}", id.kind.to_lowercase(), id.group, id.name)
    }

    /// A command that merges `patch` into `object`.
    pub(super) fn patch(&self, object: &str, patch: &Value) -> String {
        format!("{} patch {object} --type=merge -p '{patch}'", self.kubectl())
    }

    /// A reference by which the AppSet can read `object`. If it is out of reach, the report says how to copy it.
    pub(super) fn reach(&self, object: DataRef) -> Value {
        if object.namespace == self.hub_namespace() && !self.is_tool_remote() {
            return json!({"name": object.name});
        }
        self.copy(object, "", r#"{{range $key, $value := .data}}{{printf "  %q: %q\n" $key $value}}{{end}}"#)
    }

    /// A reference to a new Secret with some keys of `secret`. Each pair of `keys` is a key and its new name.
    pub(super) fn reach_renamed(&self, secret: DataRef, keys: &[(&str, &str)]) -> Value {
        let line = |(from, to): &(&str, &str)| format!(r#"{{{{printf "  {to}: %q\n" (index .data "{from}")}}}}"#);
        self.copy(secret, "-hubcap", &String::from_iter(keys.iter().map(line)))
    }

    fn copy(&self, DataRef { kind, namespace, name }: DataRef, suffix: &str, data: &str) -> Value {
        let (hub, suffix) = (self.hub_namespace(), self.cluster_suffix() + suffix);
        let can_choose = self.resource.id.group != super::capi::GROUP;
        if kind == "Secret" && namespace != hub && !(can_choose && self.options.into_namespace.is_some()) {
            let advice = if can_choose { ". Choose the AppSet's namespace with --into-namespace" } else { "" };
            let why = format!("the AppSet needs a copy, which all who may read Secrets in {hub} could read{advice}");
            self.report.gap(&format!("Secret {namespace}/{name}"), why);
        }
        // The command can be repeated, but conflicts with an object of that name from anywhere else.
        let manager = if self.is_tool_remote() { r#""hubcap-import-$OLD""# } else { "hubcap-import" };
        let copy = if namespace == hub { format!("{name}{suffix}") } else { format!("{namespace}-{name}{suffix}") };
        let head = format!(r#"{{{{"apiVersion: v1\nkind: {kind}\nmetadata: {{name: \"{copy}\"}}\ndata:\n"}}}}"#);
        let get =
            format!("{} get {} {name} -o go-template='{head}{data}'", self.kubectl_in(namespace), kind.to_lowercase());
        self.report.before(
            format!("Copy the {kind} {namespace}/{name} for the AppSet. The copy does not follow later changes:"),
            [format!("{get} | kubectl -n {hub} apply --server-side --field-manager {manager} -f -")],
        );
        json!({"name": copy})
    }
}
