//! Help, completions, and the ways to name a resource.

use super::user::User;
use crate::{
    fetch::servers::{command, run},
    harness::{Proxy, Test, config_map},
};

#[test]
fn every_command_has_examples_and_bash_completes_it() {
    let t = Test::prepare();
    let user = User::of(&t);
    let names = "deploy,render,diff,import,status,watch,sync,pause,resume,history,rollback,approve,delete,ui,cluster add,cluster list,cluster remove";
    for name in names.split(',') {
        user.ok(&format!("{name} --help")).says(&["Examples:", &format!("hubcap {name}")]);
    }
    user.write("completions", user.ok("completions bash").out);
    let script = "source completions; COMP_WORDS=(hubcap rollback --un); COMP_CWORD=2; _hubcap hubcap --un rollback; echo $COMPREPLY";
    assert_eq!(run(command("bash", &user.folder).args(["-c", script])), "--unpin");
    user.ok("completions zsh").says(&["#compdef hubcap"]);
    user.run("-n fleet stauts").exits(2).says(&["status"]);
    for line in ["delete apps --selector= -y", "delete apps --all --namespace= -y", "cluster add a --namespace="] {
        user.run(line).exits(2).says(&["must not be empty"]);
    }
}

#[test]
fn resources_are_named_as_for_kubectl_and_a_miss_says_why() {
    let t = Test::prepare();
    let user = User::of(&t);
    user.ok("status").says(&[&format!("There is nothing in namespace {}", t.id)]);
    t.deploy("web", config_map("web", "1"));
    t.app_set("web", config_map("web", "1"), "{}");
    for line in ["status appset/web", "status AppSets web", "-n$ID status aset/web", "status appsets.hubcap.dev web"] {
        assert_eq!(user.ok(&format!("-o json {line}")).json()["resource"], "appset/web");
    }
    t.hub.kubectl(&["get", "aset/web"], "").unwrap();
    assert_eq!(user.ok("status app/web appset/web -o json").json()["items"][1]["kind"], "AppSet");
    for (line, words) in [
        ("status web", "say which: app/web or appset/web"),
        ("status app/none", "App \"none\" is not found in namespace"),
        ("-n $ID status app/web -n default", "not found in namespace default"),
        ("status app/", "name of the App is missing"),
        ("delete secret/target -y", "\"secret\" is not a kind that hubcap serves"),
        ("delete -y", "name a resource"),
        ("delete app/web -A -y", "go with a kind alone"),
        ("sync apps -l no=such", "nothing of that kind with no=such"),
        ("--context none status", "no context \"none\""),
    ] {
        user.run(line).exits(1).says(&["error: ", words]);
    }

    User::with(&t, "lost", &t.target.kubeconfig("person-$ID"))
        .run("status")
        .exits(1)
        .says(&["choose the hub with --context"]);
    User::with(&t, "nobody", &t.hub.unprivileged_kubeconfig("nobody")).run("status").exits(1).says(&["forbidden"]);
    let proxy = Proxy::to(&t.hub);
    proxy.refuse();
    User::with(&t, "cut", &proxy.reroute(t.hub.kubeconfig("person-$ID")))
        .run("status")
        .exits(1)
        .says(&["connecting to"]);
}
