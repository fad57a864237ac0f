//! Taking over the objects of Argo CD and Flux. kubectl writes them as those tools do, under their field managers.

use serde_json::{Value, json};

use super::objects::*;
use crate::cli::user::User;
use crate::harness::{Test, config_map, text};
use crate::local::samples::resource;

const TRACKING_ID: &str = "argocd.argoproj.io/tracking-id";
const SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";
const ARGO: &str = "--field-manager=argocd-controller";
const FLUX: &str = "--field-manager=kustomize-controller";
const TOOLS: [(&str, &[&str]); 3] =
    [("argo-client", &[ARGO]), ("argo-server", &[ARGO, "--server-side"]), ("flux", &[FLUX, "--server-side"])];

fn apply_as(t: &Test, flags: &[&str], objects: impl IntoIterator<Item = Value>) {
    let track = |object| match flags.contains(&FLUX) {
        true => with(
            object,
            "metadata: {labels: {kustomize.toolkit.fluxcd.io/name: a, kustomize.toolkit.fluxcd.io/namespace: a}}",
        ),
        false => annotated(object, TRACKING_ID, "web"),
    };
    let arguments = [&["apply", "--validate=false", "--filename=-"], flags].concat();
    t.target.kubectl(&arguments, &stream(objects.into_iter().map(track))).unwrap();
}

fn is_tracked(object: &Value) -> bool {
    ["argocd", "kustomize", "last-applied"].iter().any(|word| object["metadata"].to_string().contains(word))
}

#[test]
fn a_takeover_restarts_nothing_drops_what_the_render_lacks_and_is_previewed() {
    let t = Test::start();
    let node_port = |name| with(service(name, 80), "spec: {type: NodePort}");
    for (name, flags) in TOOLS {
        // The default `imagePullPolicy` of the first image stays, and differs from that of the second.
        apply_as(&t, flags, [deployment(name, "a:latest")]);
        let dropped = with(deployment(name, "a:1"), "spec: {minReadySeconds: 5}");
        let settings = with(config_map(name, "1"), "data: {dropped: a}");
        apply_as(&t, flags, [dropped, settings, secret(name, "{kept: a, dropped: b}"), node_port(name)]);
        t.target.kubectl(&["rollout", "restart", "deployment", name], "").unwrap();
    }
    let render =
        |(name, _)| [deployment(name, "a:1"), config_map(name, "1"), secret(name, "{kept: a}"), node_port(name)];
    let app = resource(
        "App",
        "web",
        stream(TOOLS.into_iter().flat_map(render)),
        "{wait: false, cluster: {kubeconfigSecretRef: {name: target}}}",
    );
    let kinds = ["Deployment", "ConfigMap", "Secret", "Service"];
    let read = || TOOLS.map(|(name, _)| kinds.map(|kind| t.target.get(kind, name)));
    let (before, user) = (read(), User::of(&t));

    user.write("app.yaml", &app);
    let preview = user.run("diff -f app.yaml").exits(1).has(&["12 to update"]).omits(&["not checked"]);
    let count = |word: &str| preview.out.lines().filter(|line| line.starts_with('-') && line.contains(word)).count();
    assert_eq!(
        ["dropped", "minReadySeconds", TRACKING_ID, "fluxcd.io/name:", "PullPolicy", "restartedAt"].map(count),
        [6, 3, 8, 4, 0, 0],
        "{}",
        preview.out
    );
    assert_eq!(read(), before);

    t.hub.apply(&app);
    t.ready("web");
    for (before, after) in before.iter().zip(read()) {
        for (before, after) in before.iter().zip(&after) {
            assert!(before["metadata"]["uid"] == after["metadata"]["uid"] && !is_tracked(after), "{after}");
        }
        assert_eq!(after[0]["spec"]["template"], before[0]["spec"]["template"]);
        assert_eq!(after[0]["spec"]["minReadySeconds"], Value::Null);
        assert_eq!([&after[1]["data"], &after[2]["data"]], [&json!({"value": "1"}), &json!({"kept": "YQ=="})]);
        assert_eq!(after[3]["spec"], before[3]["spec"]);
    }
    user.ok("diff -f app.yaml");

    // Argo CD is still running, and marks the object as its own again.
    t.target.patch_as("argocd-controller", "ConfigMap", "flux", annotated(json!({}), TRACKING_ID, "web"));
    t.target.wait("ConfigMap", "flux", |found| !is_tracked(found));
    t.uninstall("web");
    assert!(TOOLS.iter().all(|(name, _)| kinds.iter().all(|kind| t.target.find(kind, name).is_none())));
}

#[test]
fn a_render_that_only_adds_or_patches_takes_nothing_over() {
    let t = Test::start();
    apply_as(&t, TOOLS[2].1, [config_map("theirs", "1"), deployment("theirs", "a")]);
    let key = with(object("v1", "ConfigMap", "theirs"), "data: {ours: a}");
    let patch = with(object("apps/v1", "Deployment", "theirs"), "spec: {template: {metadata: {labels: {ours: a}}}}");
    let bare = [namespace("$ID-theirs"), object("v1", "ServiceAccount", "theirs")];
    apply_as(&t, TOOLS[2].1, bare.clone().map(|object| with(object, "metadata: {labels: {theirs: a}}")));
    let before = t.target.get("Deployment", "theirs");
    t.deploy_with("web", stream([key, patch].into_iter().chain(bare)), "wait: false");
    t.ready("web");
    assert_eq!(t.target.get("ConfigMap", "theirs")["data"], json!({"value": "1", "ours": "a"}));
    t.uninstall("web");
    let (settings, workload) = (t.target.get("ConfigMap", "theirs"), t.target.get("Deployment", "theirs"));
    assert_eq!((&settings["data"], &workload["spec"]), (&json!({"value": "1"}), &before["spec"]));
    assert!(is_tracked(&settings) && is_tracked(&workload));
    for found in [t.target.get("Namespace", "$ID-theirs"), t.target.get("ServiceAccount", "theirs")] {
        let labels = &found["metadata"]["labels"];
        assert_eq!([&labels["theirs"], &labels["kustomize.toolkit.fluxcd.io/name"]], ["a", "a"], "{found}");
    }
}

#[test]
fn the_old_tool_cannot_delete_what_it_tracks_by_a_rendered_label_or_what_is_never_updated() {
    let t = Test::start();
    let labelled = |value| with(config_map("labelled", value), "metadata: {labels: {app.kubernetes.io/instance: web}}");
    t.target.kubectl(&["apply", ARGO, "--filename=-"], &labelled("1").to_string()).unwrap();
    let once = |value| annotated(config_map("once", value), "kustomize.toolkit.fluxcd.io/ssa", "IfNotPresent");
    apply_as(&t, TOOLS[2].1, [once("1")]);
    for value in ["2", "3"] {
        t.deploy("web", [labelled(value), once(value)]);
        t.ready("web");
        let options = &t.target.holds("labelled", value)["metadata"]["annotations"][SYNC_OPTIONS];
        assert!(text(options).starts_with("Prune=false,Delete=false"), "{options}");
        assert_eq!(t.target.holds("once", "1")["metadata"]["labels"], Value::Null);
    }
    t.uninstall("web");
    assert_eq!(t.target.find("ConfigMap", "labelled"), None);
}
