//! A HelmChartProxy.

use serde_json::{Value, json};

use super::{GROUP, PAUSED, draft};
use crate::api::Values;
use crate::import::commands::DataRef;
use crate::import::placeholder::{self, Kind};
use crate::import::sources::{self, set_any};
use crate::import::{Context, Draft, Field, go_template, values};

/// The label by which a HelmReleaseProxy names its HelmChartProxy.
const PARENT_LABEL: &str = "helmreleaseproxy.addons.cluster.x-k8s.io/helmchartproxy-name";

pub(in crate::import) fn helm_chart_proxy(context: Context, object: &Field) -> Option<Vec<Draft>> {
    let spec = object.get("spec");
    if !spec.get("clusterSelector").exists() {
        return spec.get("clusterSelector").refuse("it is missing");
    }
    let selector = sources::selector(&spec.get("clusterSelector"));
    let mut draft = draft(context, selector, spec.get("namespace").text().unwrap_or("default"));
    let (url, chart) = (sources::url(&spec.get("repoURL"))?, spec.get("chartName").required()?);
    draft.set("fetch", json!([sources::chart(url, chart, spec.get("version").text(), login(context, &spec))]));
    draft.set("values", values_of(&spec.get("valuesTemplate")));
    if spec.get("reconcileStrategy").choice(&["Continuous", "InstallOnce"]) == "InstallOnce" {
        spec.get("reconcileStrategy").gap("hubcap would upgrade each release to the chart and the values of today");
    }

    let name = match spec.get("releaseName").text() {
        Some(name) => name.to_owned(),
        None => generated_names(context, &spec.get("releaseName"), &mut draft),
    };
    let mut helm = json!({"name": name, "storeRelease": true});
    options(context, &spec.get("options"), &mut helm, &mut draft);
    draft.set("template", json!([{"helmTemplate": helm}]));
    draft.set_drift("Ignore", Vec::new());
    let_go(context);
    Some(vec![draft])
}

fn login(context: Context, spec: &Field) -> Option<Value> {
    let secret = |reference: Field, keys: &[(&str, &str)]| {
        let namespace = reference.get("namespace").text().unwrap_or(&context.resource.id.namespace);
        Some(context.reach_renamed(DataRef::read("Secret", namespace, &reference.get("name"))?, keys))
    };
    spec.leave_out(&["tlsConfig.insecureSkipTLSVerify"], "hubcap always verifies a repository's certificate");
    let (credentials, ca) = (spec.get("credentials"), spec.get("tlsConfig.caSecret"));
    if !credentials.exists() {
        return ca.exists().then(|| secret(ca, &[("ca.crt", "ca.crt")]))?;
    }
    ca.leave_out(&["name", "namespace"], "add that Secret's ca.crt to the copy of the credentials");
    let key = credentials.get("key").text().unwrap_or("config.json");
    if !key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
        return credentials.get("key").refuse("it is not the key of a Secret");
    }
    secret(credentials.get("secret"), &[(key, ".dockerconfigjson")])
}

fn values_of(template: &Field) -> Value {
    let metadata = json!({
        "name": placeholder::new(Kind::Name, "cluster.name"),
        "namespace": placeholder::new(Kind::Name, "cluster.namespace"),
        "labels": placeholder::new(Kind::Labels, "cluster.labels"),
        "annotations": placeholder::new(Kind::Labels, "cluster.annotations"),
    });
    let data = json!({"Cluster": {"metadata": metadata, "spec": placeholder::new(Kind::Any, "cluster.object.spec")}});
    let convert = |text: &str| -> Result<Value, String> {
        let (text, loops) = go_template::render(text, &data)?;
        let mut values = Value::from(values::parse(&text)?);
        loops.iter().try_for_each(|one| one.fold(&mut values))?;
        Ok(values)
    };
    convert(template.text().unwrap_or_default()).unwrap_or_else(|why| template.refuse(why).unwrap_or_default())
}

/// Without a `releaseName`, Helm has generated a name on each cluster, which only its HelmReleaseProxy knows.
fn generated_names(context: Context, field: &Field, draft: &mut Draft) -> String {
    let id = &context.resource.id;
    for proxy in context.inputs.of_kind(GROUP, "HelmReleaseProxy") {
        let spec = &proxy.value["spec"];
        if proxy.id.namespace == id.namespace
            && proxy.value["metadata"]["labels"][PARENT_LABEL] == id.name.as_str()
            && let Some((cluster, release)) = spec["clusterRef"]["name"].as_str().zip(spec["releaseName"].as_str())
        {
            draft.cluster_vars.push((cluster.into(), Values::from_iter([("release".to_owned(), release.into())])));
        }
    }
    let is_named = |cluster: &Value| draft.cluster_vars.iter().any(|(name, _)| cluster["name"] == name.as_str());
    let is_complete = match context.resource.value["status"].get("matchingClusters") {
        Some(clusters) => clusters.as_array().into_iter().flatten().all(is_named),
        None => !draft.cluster_vars.is_empty(),
    };
    if !is_complete {
        field.gap(
            "it is missing, so each cluster's release has a generated name. Import the output of \
             `kubectl get helmchartproxies,helmreleaseproxies -o yaml`, which has those names",
        );
    }
    draft.vars.insert("release".into(), id.name.as_str().into());
    placeholder::new(Kind::Name, "vars.release")
}

fn options(context: Context, options: &Field, helm: &mut Value, draft: &mut Draft) {
    set_any(helm, "rawOptions", options.get("disableHooks").is_true().then(|| json!(["--no-hooks"])).into());
    if options.get("skipCRDs").is_true() {
        helm["includeCRDs"] = false.into();
    } else {
        context
            .report
            .caveat("hubcap upgrades the CRDs in a chart's crds/ folder, which a HelmChartProxy only creates.");
    }
    let (waits, is_atomic) = (options.get("wait").is_true(), options.get("atomic").is_true());
    if is_atomic {
        draft.set("rollback", json!({"onFailure": true}));
    } else if !waits {
        draft.set("wait", false);
    }
    draft.set("timeout", options.get("timeout").duration().unwrap_or("10m".into()));
    for key in ["upgrade.reuseValues", "upgrade.resetThenReuseValues"] {
        options.get(key).unsupported("hubcap does not reuse a release's values; add those of `helm get values`");
    }
    options.leave_out(
        &["upgrade.force", "upgrade.recreate"],
        "an object is recreated only if it is annotated `hubcap.dev/replace: enabled`",
    );
    options.leave_out(&["upgrade.cleanupOnFail", "uninstall"], "hubcap has no such setting");
    options.leave_out(&["upgrade.maxHistory"], "hubcap keeps its own number of revisions");
    options.accept(&[
        "waitForJobs",
        "dependencyUpdate",
        "disableOpenAPIValidation",
        "enableClientCache",
        "takeOwnership",
    ]);
    // `options` is the provider's name for showing the notes of subcharts.
    options.accept(&["options", "install.createNamespace", "install.includeCRDs", "upgrade.resetValues"]);
}

/// The provider uninstalls when a resource with its finalizer is deleted, and an event of a Cluster can make it restore the
/// finalizer even of a paused resource. So each deletion names the version that has no finalizer.
fn let_go(context: Context) {
    let (id, kubectl) = (&context.resource.id, context.kubectl());
    let releases = format!("helmreleaseproxies.{GROUP} -l {PARENT_LABEL}={}", id.name);
    let pause = |objects: &str| format!("{kubectl} annotate --overwrite {objects} {PAUSED}=true");
    context.report.before("Pause the add-on provider:", [pause(&context.kubectl_name()), pause(&releases)]);
    let forget = [
        format!(
            r#"forget() {{ v=$({kubectl} patch "$1.{GROUP}/$2" --type=merge -p '{{"metadata":{{"finalizers":null}}}}'"#
        ),
        "-o 'jsonpath={.metadata.resourceVersion}') &&".into(),
        r#"printf '{"propagationPolicy":"Orphan","preconditions":{"resourceVersion":"%s"}}' "$v" |"#.into(),
        format!(
            r#"kubectl delete --raw "/apis/{GROUP}/v1alpha1/namespaces/{}/$1/$2" -f - >/dev/null &&"#,
            id.namespace
        ),
        // The garbage collector changes the HelmReleaseProxies until their owner is gone.
        format!(r#"{kubectl} wait --for=delete --timeout=2m "$1.{GROUP}/$2"; }}"#),
    ];
    let names = format!("$({kubectl} get {releases} -o 'jsonpath={{.items[*].metadata.name}}')");
    context.report.after(
        "Delete the HelmChartProxy and its HelmReleaseProxies without an uninstall. After a conflict, repeat that `forget`:",
        [
            forget.join(" "),
            format!(r#"forget helmchartproxies {} && for r in {names}; do forget helmreleaseproxies "$r"; done"#, id.name),
        ],
    );
}
