//! An ApplicationSet with list and cluster generators.

use std::{collections::BTreeMap, sync::LazyLock};

use regex::{Captures, Regex};
use serde_json::{Value, json};

use super::application::Application;
use super::secrets::{self, OWN_NAME, OWN_SERVER};
use super::{GROUP, SECRET_TYPE_LABEL, STOP, delete_set, has_finalizer, is_generated_by, stop_patch};
use crate::api::{LabelSelector, Values};
use crate::import::draft::combine;
use crate::import::field::{self, is_zero};
use crate::import::inputs::is_name;
use crate::import::placeholder::{self, Kind};
use crate::import::{Context, Draft, Field, go_template, sources};
use crate::manifest;
use crate::plan::appset::names::label_value;

/// The cluster generator's parameters that come from a Secret's data, which expressions cannot read. Each has an annotation
/// that stands for it, the key of the data, and the end of the shell pipeline that makes one from the other.
const FROM_DATA: [(&str, &str, &str, &str); 3] = [
    ("name", "hubcap.dev/argocd-name", "name", ""),
    (
        "nameNormalized",
        "hubcap.dev/argocd-name-normalized",
        "name",
        " | LC_ALL=C tr A-Z a-z | LC_ALL=C sed 's/[^-a-z0-9.]/-/g; s/^[-.]*//; s/[-.]*$//'",
    ),
    ("project", "hubcap.dev/argocd-project", "project", ""),
];
/// Marks the Secret of Argo CD's own cluster, which has no credentials.
const OWN_CLUSTER_LABEL: &str = "hubcap.dev/argocd-in-cluster";
/// Marks the Applications of a deleted ApplicationSet, which nothing else names any more.
const ORPHAN_LABEL: &str = "hubcap.dev/imported-from";

struct Set<'a> {
    context: Context<'a>,
    is_go_template: bool,
    preserves_resources: bool,
    /// Whether an Application stays when its generator no longer yields it.
    keeps_applications: bool,
    /// What stands for the status of each Application.
    status: Value,
}

pub(in crate::import) fn application_set(context: Context, object: &Field) -> Option<Vec<Draft>> {
    let spec = object.get("spec");
    let set = Set {
        context,
        is_go_template: spec.get("goTemplate").is_true(),
        preserves_resources: spec.get("syncPolicy.preserveResourcesOnDeletion").is_true(),
        keeps_applications: spec.get("syncPolicy.applicationsSync").choice(&["sync", "create-update"]) != "sync",
        status: common_status(context),
    };
    spec.accept(&["goTemplateOptions", "applyNestedSelectors", "strategy.deletionOrder"]);
    spec.leave_out(&["preservedFields"], "a label or annotation that you add to a generated App stays anyway");
    if spec.get("strategy.type").text().is_some_and(|strategy| strategy != "AllAtOnce") {
        spec.get("strategy").gap("write its steps as the stages of the AppSet's `rollout`");
    }

    let (common, mut drafts) = (spec.get("template").free_form(), Vec::new());
    for generator in spec.get("generators").items() {
        for (kind, settings) in
            generator.entries().into_iter().filter(|(kind, settings)| *kind != "selector" && settings.exists())
        {
            let mut template = Value::from(common.clone());
            override_with(&mut template, settings.get("template").take());
            drafts.extend(match kind {
                "list" => set.list(&settings, &generator.get("selector"), &template),
                "clusters" => set.clusters(&settings, &template),
                _ => {
                    generator.accept(&["selector"]);
                    settings.refuse(
                        "only the list and cluster generators can be carried over. Add the generated Applications to the \
                         files, and each becomes an AppSet",
                    )
                }
            }.into_iter().flatten());
        }
    }
    if drafts.is_empty() && !context.report.has_gaps() {
        spec.get("generators").gap("they yield no Application");
    }
    let_go(context);
    Some(drafts)
}

/// The tools that Argo CD has found in the sources, if the files have generated Applications and those all agree.
fn common_status(context: Context) -> Value {
    let generated = context.inputs.all().iter().filter(|other| is_generated_by(other, context.resource));
    let statuses = generated.map(|application| &application.value["status"]);
    let mut tools = Vec::from_iter(
        statuses.map(|status| json!({"sourceType": status["sourceType"], "sourceTypes": status["sourceTypes"]})),
    );
    tools.dedup();
    if tools.len() == 1 { tools.remove(0) } else { Value::Null }
}

impl Set<'_> {
    fn list(&self, list: &Field, filter: &Field, template: &Value) -> Option<Vec<Draft>> {
        let mut elements =
            Vec::from_iter(list.get("elements").items().iter().map(|element| Value::from(element.free_form())));
        if let Some(text) = list.get("elementsYaml").text() {
            match manifest::documents(text.as_bytes(), "the list").as_deref() {
                Ok([(_, Value::Array(more))]) => elements.extend(more.iter().cloned()),
                _ => return list.get("elementsYaml").refuse("it is not a YAML list"),
            }
        }
        let filter: LabelSelector = serde_json::from_value(sources::selector(filter)).ok()?;
        elements.retain(|element| filter.matches(&flatten(element)));
        let destination = |field: &Field| secrets::destination(self.context, field);
        let each: Vec<_> =
            elements.iter().map(|element| self.generate(template, element, &destination)).collect::<Option<_>>()?;

        let name = &self.context.resource.id.name;
        let combine_source = |index: usize| {
            let drafts: Vec<_> = each.iter().map(|drafts| drafts.get(index).cloned()).collect::<Option<_>>()?;
            combine(&drafts).map(|draft| Draft { name: name.clone(), ..draft })
        };
        let sources = each.iter().map(Vec::len).max().unwrap_or_default();
        (0..sources).map(combine_source).collect::<Option<_>>().or_else(|| {
            let mut drafts = each.concat();
            drafts.iter_mut().filter(|draft| !is_name(&draft.name)).for_each(|draft| draft.name = name.clone());
            Some(drafts)
        })
    }

    fn clusters(&self, generator: &Field, template: &Value) -> Option<Vec<Draft>> {
        let context = self.context;
        generator.get("flatList").unsupported("an AppSet's expressions see only one cluster at a time");
        let mut selector = sources::selector(&generator.get("selector"));
        let own = self.own_cluster(generator, &selector);
        selector["matchLabels"][SECRET_TYPE_LABEL] = "cluster".into();
        if let Some((_, Some(secret))) = &own {
            let mut requirements = selector["matchExpressions"].as_array().cloned().unwrap_or_default();
            requirements.push(json!({"key": OWN_CLUSTER_LABEL, "operator": "DoesNotExist"}));
            selector["matchExpressions"] = requirements.into();
            let label = format!("{} label --overwrite secret {secret} {OWN_CLUSTER_LABEL}=true", context.kubectl());
            context.report.before("Mark the Secret of Argo CD's own cluster, which has an AppSet of its own:", [label]);
        }

        let mut parameters = json!({
            "server": placeholder::new(Kind::Name, "cluster.server"),
            "metadata": {
                "labels": placeholder::new(Kind::Labels, "cluster.labels"),
                "annotations": placeholder::new(Kind::Labels, "cluster.annotations"),
            },
        });
        for (parameter, annotation, ..) in FROM_DATA {
            parameters[parameter] =
                placeholder::new(Kind::Name, &format!("cluster.annotations['{annotation}']")).into();
        }
        let destination = |field: &Field| {
            let given = field.pick(&["server", "name"]);
            if given.len() != 1 || given.iter().any(|(key, value)| parameters[key] != *value) {
                field.gap("with the cluster generator, it must be that cluster's `server` or `name`");
            }
            vec![json!({"secretSelector": selector})]
        };
        let mut drafts = self.generate(template, &self.with_values(generator, parameters.clone())?, &destination)?;
        drafts.iter_mut().for_each(|draft| draft.name = context.resource.id.name.clone());
        self.prepare_secrets(&drafts);

        if let Some((parameters, _)) = own {
            let destination = |field: &Field| secrets::destination(context, field);
            let name = format!("{}-{OWN_NAME}", context.resource.id.name);
            let local = self.generate(template, &self.with_values(generator, parameters)?, &destination)?;
            drafts.extend(local.into_iter().map(|draft| Draft { name: name.clone(), ..draft }));
        }
        Some(drafts)
    }

    /// If the generator selects the cluster that Argo CD runs in: its parameters, and the name of its Secret if it has one.
    fn own_cluster(&self, generator: &Field, selector: &Value) -> Option<(Value, Option<String>)> {
        let mut parameters = json!({"name": OWN_NAME, "nameNormalized": OWN_NAME, "server": OWN_SERVER, "project": ""});
        let all = secrets::of_type(self.context, "cluster");
        let Some(secret) = all.iter().find(|secret| secrets::is_own_cluster(secret)) else {
            if all.is_empty() {
                self.context.report.caveat(
                    "The files have no cluster Secret, so import assumes that Argo CD's own cluster has none. If it has one, \
                     add the output of `kubectl -n argocd get secrets -l argocd.argoproj.io/secret-type -o yaml`.",
                );
            }
            return (*selector == json!({})).then_some((parameters, None));
        };
        let metadata = &secret.value["metadata"];
        if !serde_json::from_value::<LabelSelector>(selector.clone()).ok()?.matches(&flatten(&metadata["labels"])) {
            return None;
        }
        if secret.data("name").as_deref() != Some(OWN_NAME) || secret.data("project").is_some() {
            generator.gap(format!(
                "it selects Argo CD's own cluster, whose Secret has a project or another name than {OWN_NAME}"
            ));
        }
        // kubectl's annotation repeats the Secret's data.
        let mut annotations = flatten(&metadata["annotations"]);
        annotations.retain(|key, _| !key.starts_with("kubectl.kubernetes.io/"));
        parameters["metadata"] = json!({"labels": metadata["labels"], "annotations": annotations});
        Some((parameters, Some(secret.id.name.clone())))
    }

    /// Says what the cluster Secrets need before `drafts` can select them and read their parameters.
    fn prepare_secrets(&self, drafts: &[Draft]) {
        let (context, hub) = (self.context, self.context.hub_namespace());
        if context.is_tool_remote() || hub != "argocd" {
            let text = format!(
                "See that Argo CD's cluster Secrets are in the hub's namespace {hub}, with their labels and annotations."
            );
            context.report.before(text, []);
        }
        let written = String::from_iter(
            drafts.iter().map(|draft| placeholder::to_expressions(&format!("{} {}", draft.namespace, draft.app))),
        );
        for (parameter, annotation, key, filter) in FROM_DATA {
            if written.contains(&format!("'{annotation}'")) {
                let kubectl = format!("kubectl -n {hub}");
                let value = format!(
                    r#"$({kubectl} get "$s" -o go-template='{{{{with .data.{key}}}}}{{{{base64decode .}}}}{{{{end}}}}'{filter})"#
                );
                let secrets = format!("$({kubectl} get secrets -l {SECRET_TYPE_LABEL}=cluster -o name)");
                context.report.before(
                    format!("Expressions cannot read a Secret's data, so put each cluster's `{parameter}` into an annotation. Repeat that for new clusters:"),
                    [format!(r#"for s in {secrets}; do {kubectl} annotate --overwrite "$s" "{annotation}={value}"; done"#)],
                );
            }
        }
    }

    /// `parameters` and the generator's `values`, which are templates over those.
    fn with_values(&self, generator: &Field, mut parameters: Value) -> Option<Value> {
        let mut values = Values::new();
        for (key, field) in generator.get("values").entries() {
            let text = self.render(field.text().unwrap_or_default(), &parameters).map_err(|why| field.gap(why)).ok()?;
            values.insert(key.into(), text.into());
        }
        parameters["values"] = values.into();
        Some(parameters)
    }

    /// The drafts for the Application that `template` gives with `parameters`.
    fn generate(
        &self,
        template: &Value,
        parameters: &Value,
        destination: &dyn Fn(&Field) -> Vec<Value>,
    ) -> Option<Vec<Draft>> {
        let (report, mut template) = (self.context.report, template.clone());
        for key in ["labels", "annotations"] {
            // What is not carried over need not be rendered.
            if !is_zero(&template.pointer_mut(&format!("/metadata/{key}")).map(Value::take).unwrap_or_default()) {
                report.note(&format!("spec.template.metadata.{key}"), "not copied to the Apps");
            }
        }
        let rendered = placeholder::map_texts(&template, &|text| self.render(text, parameters));
        let rendered = rendered.map_err(|why| report.gap("spec.template", why)).ok()?;
        field::read(&rendered, "spec.template", report, |object| {
            object.accept(&["metadata.namespace"]);
            let finalizers = object.get("metadata.finalizers").take();
            let application = Application {
                name: object.get("metadata.name").required()?,
                spec: object.get("spec"),
                status: &self.status,
                uninstalls: !self.keeps_applications
                    && if is_zero(finalizers) { !self.preserves_resources } else { has_finalizer(finalizers) },
            };
            application.convert(self.context, destination(&object.get("spec.destination")))
        })
    }

    fn render(&self, text: &str, parameters: &Value) -> Result<String, String> {
        static TAG: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?s)\{\{(.*?)\}\}").unwrap());
        if !text.contains("{{") {
            return Ok(text.to_owned());
        }
        if self.is_go_template {
            // No parameter of these generators is a list that differs from cluster to cluster, so there is no loop to fold.
            return go_template::render(text, parameters).map(|(text, _)| text);
        }
        // A tag that names no parameter stays as it is, since it may be meant for a chart or for Prometheus.
        let flat = flatten(parameters);
        let value = |tag: &Captures| {
            let name = tag[1].trim();
            let label = flat.iter().find_map(|(prefix, map)| {
                let (key, (kind, cel)) = name.strip_prefix(prefix)?.strip_prefix('.').zip(placeholder::whole(map))?;
                placeholder::select(kind, &cel, key)
            });
            let plain = flat.get(name).filter(|value| !matches!(placeholder::whole(value), Some((Kind::Labels, _))));
            plain.cloned().or(label).unwrap_or_else(|| tag[0].to_owned())
        };
        Ok(TAG.replace_all(text, value).into_owned())
    }
}

/// The scalars of nested maps, by their dotted paths.
fn flatten(value: &Value) -> BTreeMap<String, String> {
    let mut flat = BTreeMap::new();
    for (key, item) in value.as_object().into_iter().flatten() {
        match item {
            Value::Object(_) => {
                flat.extend(flatten(item).into_iter().map(|(rest, text)| (format!("{key}.{rest}"), text)))
            }
            Value::String(text) => _ = flat.insert(key.clone(), text.clone()),
            other => _ = flat.insert(key.clone(), other.to_string()),
        }
    }
    flat
}

/// Merges a generator's template over the set's. As in Argo CD, an empty value overrides nothing.
fn override_with(template: &mut Value, over: &Value) {
    match (template, over) {
        (Value::Object(template), Value::Object(over)) => {
            for (key, item) in over {
                // `automated: {}` is a setting although it is empty.
                if key == "valuesObject" || (!template.contains_key(key) && (key == "automated" || key == "syncPolicy"))
                {
                    template.insert(key.clone(), item.clone());
                } else {
                    override_with(template.entry(key).or_insert(Value::Null), item);
                }
            }
        }
        (template, over) if !is_zero(over) => *template = over.clone(),
        _ => {}
    }
}

fn let_go(context: Context) {
    let (name, kubectl) = (&context.resource.id.name, context.kubectl());
    let owned = format!(
        r#"{{{{range .items}}}}{{{{$app := .metadata.name}}}}{{{{range .metadata.ownerReferences}}}}{{{{if and (eq .kind "ApplicationSet") (eq .name "{name}")}}}}{{{{$app}}}} {{{{end}}}}{{{{end}}}}{{{{end}}}}"#
    );
    let mut patch = stop_patch();
    patch["metadata"]["labels"] = json!({ORPHAN_LABEL: label_value(name)});
    let stop = context.patch(&format!(r#""application.{GROUP}/$app""#), &patch);
    context.report.before(
        STOP,
        [
            format!("apps=$({kubectl} get applications.{GROUP} -o go-template='{owned}') &&"),
            format!("{} &&", delete_set(context, name)),
            // zsh splits the output of a command into words, but not a variable.
            format!(r#"for app in $(echo "$apps"); do {stop}; done"#),
        ],
    );
    context.report.after(
        "Remove the ApplicationSet from git, and delete the Applications that it had generated:",
        [format!("{kubectl} delete applications.{GROUP} -l {ORPHAN_LABEL}={}", label_value(name))],
    );
}
