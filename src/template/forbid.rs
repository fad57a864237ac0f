//! The `forbid` step, which fails a render that has certain files or kinds.

use serde_json::Value;

use super::{Document, Run, Setup, failed, invalid};
use crate::api::template;
use crate::error::{Failure, Result, ResultExt};
use crate::fetch::{confine, is_within};
use crate::model::{ApiResource, Metadata};

#[derive(Clone)]
pub(super) struct Forbid(template::Forbid);

impl Forbid {
    /// Checks the paths at every sync, so that the fetched files need not be in the render's digest.
    pub fn prepare(spec: &template::Forbid, setup: &Setup) -> Result<Self> {
        if !setup.after_output {
            return Err(invalid("it must come after a step that gives output"));
        }
        if spec.paths.is_empty() && spec.kinds.is_empty() {
            return Err(invalid("set paths or kinds"));
        }
        let step = Self(spec.clone());
        for path in &spec.paths {
            let path = confine(path).at("paths")?;
            let prefix = path.strip_suffix('*');
            if prefix.unwrap_or(&path).contains('*') {
                return Err(invalid(format!("paths: {path} has a `*` that is not at its end")));
            }
            let matches = |name: &str| prefix.map_or_else(|| is_within(name, &path), |prefix| name.starts_with(prefix));
            if let Some((name, _)) = setup.files.iter().find(|(name, _)| matches(name)) {
                return Err(step.failure(format!("the fetched files have {name}")));
            }
        }
        Ok(step)
    }

    pub fn run(self, run: &mut Run) -> Result<Vec<Document>> {
        run.stream.iter().try_for_each(|document| self.check(&document.value))?;
        Ok(run.take_stream())
    }

    fn check(&self, object: &Value) -> Result<()> {
        let [version, kind] = ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap_or_default());
        if self.0.kinds.iter().any(|it| it.kind == kind && it.group == ApiResource::group_of(version)) {
            return Err(self.failure(format!("the render has {kind} {}", object.name())));
        }
        let items = object["items"].as_array().filter(|_| kind.ends_with("List"));
        items.into_iter().flatten().try_for_each(|item| self.check(item))
    }

    fn failure(&self, found: String) -> Failure {
        failed(format!("{found}: {}", self.0.message.as_deref().unwrap_or("that is forbidden")))
    }
}
