//! What an AppSet's status says of its checks.

use super::{Reading, TargetCheck};
use crate::api::CheckStatus;
use crate::plan::appset::Decision;
use crate::util::truncate_middle;

/// Checks of earlier stages are listed too while a target has failed them, so there can be more than one stage has.
const MAX_LISTED: usize = 12;

/// From best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Passed,
    Unmeasured,
    /// The last measurement has no result, or has failed within `failureLimit`.
    Doubtful,
    Failed,
}

impl TargetCheck<'_> {
    /// `None` if the check is of no concern now.
    fn standing(&self) -> Option<(Standing, String)> {
        if let Some(message) = self.failure_message() {
            return Some((Standing::Failed, message));
        }
        self.is_followed.then(|| match self.last.as_ref().map(|last| &last.reading) {
            None => (Standing::Unmeasured, "it has not been measured yet".into()),
            Some(Reading::Unknown(why)) => (Standing::Doubtful, why.clone()),
            Some(Reading::Failed(what)) => (Standing::Doubtful, format!("{what}, which failureLimit still allows")),
            Some(Reading::Passed(what)) => (Standing::Passed, what.clone()),
            Some(Reading::Forbidden) => (Standing::Passed, String::new()),
        })
    }
}

/// The counts of each check, with the target that stands worst. The built-in check is listed only if something is wrong.
pub fn summarize(decision: &Decision) -> Vec<CheckStatus> {
    let mut all = Vec::<(CheckStatus, Option<Standing>, bool)>::new();
    for check in &decision.checks {
        let (Some((standing, message)), name) = (check.standing(), &check.key.1) else { continue };
        let index = all.iter().position(|(status, ..)| status.name == *name).unwrap_or_else(|| {
            all.push((CheckStatus { name: name.clone(), ..CheckStatus::default() }, None, check.check.is_some()));
            all.len() - 1
        });
        let (status, worst, is_listed) = &mut all[index];
        match standing {
            Standing::Passed => status.passed += 1,
            Standing::Unmeasured | Standing::Doubtful => status.waiting += 1,
            Standing::Failed => status.failed += 1,
        }
        *is_listed |= standing >= Standing::Doubtful;
        if Some(standing) > *worst {
            let target = decision.rows[check.row].describe();
            (status.cluster, status.namespace) = (target.cluster, target.namespace);
            (status.message, *worst) = (truncate_middle(&message, 300), Some(standing));
        }
    }
    all.into_iter().filter(|(.., is_listed)| *is_listed).map(|(status, ..)| status).take(MAX_LISTED).collect()
}

/// The first check that holds the rollout although it has been measured, as the end of a sentence.
pub fn describe_wait(decision: &Decision) -> Option<String> {
    decision.checks.iter().find_map(|check| {
        let (_, message) = check.standing().filter(|(standing, _)| *standing == Standing::Doubtful)?;
        let target = decision.rows[check.row].describe();
        let namespace = target.namespace.map(|namespace| format!(", namespace {namespace}")).unwrap_or_default();
        Some(format!("; check {} has not passed on cluster {}{namespace}: {message}", check.key.1, target.cluster))
    })
}

/// The warning about the targets whose Pods could not be read during a soak.
pub fn describe_unwatched(decision: &Decision) -> Option<String> {
    let mut rows = decision.rows.iter().filter(|row| decision.state.checks.unwatched.contains(&row.rollout.id));
    let cluster = rows.next()?.cluster.name();
    Some(format!(
        "{} targets were not checked for restarting containers, such as on cluster {cluster}: their App's identity may not \
         list Pods or get its workloads; grant that, or set the stage's ignoreRestarts",
        rows.count() + 1
    ))
}
