//! One chart, as a Helm release on one cluster and as an App on another, in namespaces of the same name.

use std::{cell::RefCell, fs, path::PathBuf, process::Command};

use serde_json::{Value, json};

use super::hook_outcomes::end_running_hooks;
use crate::fetch::servers::command;
use crate::harness::{GitRepo, Test, condition, helm_program, text, until};

const NAME: &str = "web";
/// The user that Helm runs as, so that the audit log tells its requests apart.
pub const HELM_USER: &str = "helm-$ID";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Install,
    FailedInstall,
    Upgrade,
    FailedUpgrade,
    /// Back to the revision of [`Self::Upgrade`].
    Rollback,
    Uninstall,
}

impl Step {
    pub fn new_revision(self) -> Option<u32> {
        match self {
            Self::Install | Self::FailedInstall => Some(1),
            Self::Upgrade => Some(2),
            Self::FailedUpgrade => Some(3),
            Self::Rollback | Self::Uninstall => None,
        }
    }
}

pub type Outcome = Result<(), String>;

/// Helm deploys to `t.other`, and hubcap to `t.target`.
pub struct Release {
    pub t: Test,
    repo: GitRepo,
    commit: RefCell<String>,
    helm: PathBuf,
    values: Value,
}

impl Release {
    /// `major` is the version of Helm that both sides run.
    pub fn new(major: u8, values: &Value) -> Self {
        let t = Test::with_helm(major);
        for cluster in [&t.target, &t.other] {
            cluster.present("ServiceAccount", "default");
            cluster.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: earlier}, data: {found: 'yes'}}");
        }
        fs::write(t.folder.join("kubeconfig"), t.other.kubeconfig(HELM_USER).to_string()).unwrap();
        fs::write(t.folder.join("values.json"), values.to_string()).unwrap();
        Self {
            t,
            repo: GitRepo::serve(),
            commit: RefCell::default(),
            helm: helm_program(major),
            values: values.clone(),
        }
    }

    pub fn chart_folder(&self) -> PathBuf {
        self.repo.path().join("chart")
    }

    /// Empties the chart's folder, lets `write` fill it, and commits that.
    pub fn replace_chart(&self, write: impl FnOnce()) {
        fs::create_dir_all(self.chart_folder()).unwrap();
        fs::remove_dir_all(self.chart_folder()).unwrap();
        fs::create_dir(self.chart_folder()).unwrap();
        write();
        // A chart's own .gitignore may list its packaged dependencies.
        self.repo.git(&["add", "--all", "--force"]);
        self.commit.replace(self.repo.commit(&[("values.json", &self.values.to_string())]));
    }

    fn helm(&self, args: &[&str]) -> Command {
        let mut helm = command(&self.helm, &self.t.folder);
        helm.env("KUBECONFIG", "kubeconfig").args(args).args(["--namespace", &self.t.id]);
        helm
    }

    fn helm_with_chart(&self, verb: &str) -> Command {
        let mut helm = self.helm(&[verb, NAME, "--values=values.json", "--dependency-update"]);
        helm.arg(self.chart_folder());
        helm
    }

    /// The chart as Helm would render it now, or nothing if that fails.
    pub fn rendered(&self) -> String {
        // Helm 4 refuses a dry run on the server until the chart's CRDs exist.
        let render = |mode| self.helm_with_chart("template").arg(format!("--dry-run={mode}")).output().unwrap();
        let output = ["server", "client"].into_iter().map(render).find(|output| output.status.success());
        output.map(|output| String::from_utf8(output.stdout).unwrap()).unwrap_or_default()
    }

    /// The hooks of Helm's latest revision, or nothing if there is no release.
    pub fn hooks(&self) -> String {
        String::from_utf8(self.helm(&["get", "hooks", NAME]).output().unwrap().stdout).unwrap()
    }

    /// Takes the step with both, and returns Helm's outcome and hubcap's.
    pub fn take(&self, step: Step) -> (Outcome, Outcome) {
        // hubcap tries a failed hook again after 30 s, so it goes last.
        (self.take_with_helm(step), self.take_with_hubcap(step))
    }

    fn take_with_helm(&self, step: Step) -> Outcome {
        let mut helm = match step {
            Step::Install | Step::FailedInstall => self.helm_with_chart("install"),
            Step::Upgrade | Step::FailedUpgrade => self.helm_with_chart("upgrade"),
            Step::Rollback => self.helm(&["rollback", NAME, "2"]),
            Step::Uninstall => self.helm(&["uninstall", NAME]),
        };
        let log = self.t.folder.join("helm.log");
        let file = fs::File::create(&log).unwrap();
        let mut helm = helm.arg("--timeout=100s").stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap();
        let status = until("helm to end", || {
            end_running_hooks(&self.t.other);
            helm.try_wait().unwrap().ok_or_else(String::new)
        });
        if status.success() { Ok(()) } else { Err(fs::read_to_string(log).unwrap()) }
    }

    fn take_with_hubcap(&self, step: Step) -> Outcome {
        // Helm neither waits for objects nor keeps data, and these two fields ask the same of hubcap.
        let mut spec = json!({
            "wait": false,
            "deleteData": true,
            "fetch": [{"git": {"url": self.repo.url(), "ref": *self.commit.borrow()}}],
            "template": [{"helmTemplate": {"path": "chart", "valuesFrom": [{"fileRef": {"name": "values.json"}}]}}],
        });
        if step == Step::Rollback {
            spec["rollback"] = json!({"to": 2});
        }
        match step {
            Step::Uninstall => self.t.hub.delete("App", NAME),
            _ => drop(self.t.app(NAME, spec)),
        }
        until(&format!("the App's {step:?} to end"), || {
            end_running_hooks(&self.t.target);
            let Some(app) = self.t.hub.find("App", NAME) else { return Ok(Ok(())) };
            let (ready, status) = (condition(&app, "Ready"), &app["status"]);
            let is_current = status["observedGeneration"] == app["metadata"]["generation"];
            match status["usefulErrorMessage"].as_str() {
                Some(error) if is_current => Ok(Err(error.to_owned())),
                None if is_current && step != Step::Uninstall && ready["status"] == "True" => Ok(Ok(())),
                _ => Err(text(&ready["message"]).to_owned()),
            }
        })
    }
}
