//! What packages that were written for kapp rely on, and taking over from kapp.
//!
//! `annotations` are read when a revision is made, and `config` is applied to its plan. `takeover` and `versions` run
//! when the revision is activated, and `labels` at each write.
//!
//! A stored revision is the plain render. What depends on the target is worked out again from the record.

pub(super) mod annotations;
pub(super) mod config;
pub(super) mod labels;
pub(super) mod raw_options;
mod select;
pub(super) mod takeover;
pub(super) mod versions;
pub(super) mod wait;

use super::JOB;

pub(super) fn pod_template(group_kind: (&str, &str)) -> Option<&'static [&'static str]> {
    match group_kind {
        ("apps", "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet") | JOB => Some(&["spec", "template"]),
        ("batch", "CronJob") => Some(&["spec", "jobTemplate", "spec", "template"]),
        _ => None,
    }
}
