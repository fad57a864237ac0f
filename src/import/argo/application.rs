//! The spec of one Application, whether it is written out or generated.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use super::{GROUP, source};
use crate::import::draft::NO_PRUNE;
use crate::import::sources::set_any;
use crate::import::{Context, Draft, Field};

pub(super) struct Application<'a> {
    pub name: &'a str,
    pub spec: Field<'a>,
    pub status: &'a Value,
    /// Whether deleting the Application deletes its objects.
    pub uninstalls: bool,
}

impl Application<'_> {
    /// One draft for each source that renders objects.
    pub fn convert(&self, context: Context, clusters: Vec<Value>) -> Option<Vec<Draft>> {
        let spec = &self.spec;
        let mut draft = Draft::new(self.name, spec.get("destination.namespace").text().unwrap_or("default"));
        draft.clusters = clusters;
        self.sync_policy(&mut draft);
        if spec.get("project").text().is_some_and(|project| project != "default") {
            spec.get("project")
                .note("a project's restrictions, sync windows and service accounts do not apply to the AppSet");
        }
        spec.leave_out(&["info"], "hubcap has no such field");
        if let Some(limit) = spec.get("revisionHistoryLimit").integer() {
            draft.set("rollback", json!({"history": limit.clamp(1, 50)}));
        }
        let mut drafts = source::convert(context, self, &draft);
        self.check_nesting(context, drafts.as_deref_mut().unwrap_or_default());
        drafts
    }

    /// An AppSet that deployed Applications would create them again, with their finalizers, after they have been deleted.
    fn check_nesting(&self, context: Context, drafts: &mut [Draft]) {
        const KINDS: [&str; 2] = ["Application", "ApplicationSet"];
        let is_nested = |object: &Value| object["group"] == GROUP && KINDS.iter().any(|kind| object["kind"] == *kind);
        match self.status["resources"].as_array() {
            Some(objects) if objects.iter().any(is_nested) => context.report.gap(
                "status.resources",
                "it deploys Applications or ApplicationSets, which the AppSet would create again for Argo CD. Stop this \
                 Application, and import those",
            ),
            Some(_) => {}
            None => {
                let kinds = KINDS.map(|kind| json!({"group": GROUP, "kind": kind}));
                let message = "import that resource instead of the Application that deploys it";
                drafts.iter_mut().for_each(|draft| draft.forbid(json!({"kinds": kinds, "message": message})));
            }
        }
    }

    fn sync_policy(&self, draft: &mut Draft) {
        let policy = self.spec.get("syncPolicy");
        let automated = policy.get("automated");
        let is_automated = automated.exists() && automated.get("enabled").boolean() != Some(false);
        let [mut prunes, heals, allows_empty] =
            ["prune", "selfHeal", "allowEmpty"].map(|key| automated.get(key).is_true() && is_automated);
        if !is_automated {
            draft.is_paused = true;
            automated.note(
                "Argo CD syncs only on request, so the AppSet is paused. After `hubcap resume` it deploys every change",
            );
        }
        draft.is_orphaned = !self.uninstalls;
        for option in policy.get("syncOptions").items() {
            match option.text().unwrap_or_default().split_once('=').unwrap_or_default() {
                ("Prune", "false" | "confirm") => prunes = false,
                ("Delete", "false" | "confirm") => draft.is_orphaned = true,
                ("Replace" | "Force", "true") => option.note(
                    "hubcap applies server-side, and recreates an object only if it is annotated `hubcap.dev/replace: enabled`",
                ),
                ("FailOnSharedResource", "true") => option.note("two Apps share an object that they render alike"),
                ("PrunePropagationPolicy", "foreground" | "background")
                | ("Prune" | "Delete", "true")
                | (
                    "CreateNamespace" | "ServerSideApply" | "ClientSideApplyMigration" | "ApplyOutOfSyncOnly" | "PruneLast"
                    | "RespectIgnoreDifferences" | "SkipDryRunOnMissingResource" | "Validate" | "Replace" | "Force"
                    | "FailOnSharedResource",
                    "true" | "false",
                ) => {}
                _ => option.gap("import has no conversion for this option"),
            }
        }
        let options =
            [(!prunes).then_some(NO_PRUNE), allows_empty.then_some("--dangerous-allow-empty-list-of-resources=true")];
        draft.set_deploy_options(&Vec::from_iter(options.into_iter().flatten()));
        policy.leave_out(&["retry"], "hubcap retries with a backoff of its own");
        policy.get("managedNamespaceMetadata").unsupported("add a Namespace with this metadata to the manifests");
        let rules = self.spec.get("ignoreDifferences").items();
        draft.set_drift(if heals { "Correct" } else { "Warn" }, rules.iter().filter_map(ignored_fields).collect());
    }
}

/// An entry of `drift.ignore`.
fn ignored_fields(rule: &Field) -> Option<Value> {
    let mut target = rule.pick(&["group", "kind", "namespace", "name"]);
    target.entry("group").or_insert("".into());
    target.retain(|_, value| *value != "*");
    if target.values().filter_map(Value::as_str).any(|text| text.contains(['*', '?', '['])) {
        rule.gap("`drift.ignore` selects by exact names, not by patterns");
    }
    let mut paths = Vec::from_iter(rule.get("jsonPointers").texts().into_iter().map(str::to_owned));
    for query in rule.get("jqPathExpressions").items() {
        let pointer = query.text().and_then(pointer_of);
        paths
            .extend(pointer.or_else(|| {
                query.refuse("only a plain path can be carried over, such as `.webhooks[]?.clientConfig`")
            }));
    }
    rule.get("managedFieldsManagers").unsupported("`drift.ignore` lists fields by their paths, not by their managers");
    let mut converted = json!({"paths": paths});
    set_any(&mut converted, "target", target.into());
    if !paths.is_empty() {
        rule.note("these fields keep their live value in every deploy, as with RespectIgnoreDifferences=true");
    }
    (!paths.is_empty()).then_some(converted)
}

/// The JSON pointer for a jq path that has only keys and indices.
fn pointer_of(query: &str) -> Option<String> {
    static STEP: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"^(?:\.(\w+)|\."([^"\\]+)"|\.?\["([^"\\]+)"\]|\.?\[(\d*)\])\??"#).unwrap());
    let (mut rest, mut pointer) = (query.trim(), String::new());
    while !rest.is_empty() {
        let (step, [key]) = STEP.captures(rest)?.extract();
        pointer += &format!("/{}", if key.is_empty() { "*".into() } else { key.replace('~', "~0").replace('/', "~1") });
        rest = &rest[step.len()..];
    }
    (!pointer.is_empty()).then_some(pointer)
}
