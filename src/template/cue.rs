//! The `cue` step, which runs `cue export` on the fetched files.

use serde_json::Value;

use super::run::{folder_with, placed_in};
use super::{Document, Layers, Run, Setup, blocking, stream};
use crate::api::{Reason, template};
use crate::error::Result;

#[derive(Clone)]
pub(super) struct Cue {
    spec: template::Cue,
    values: Layers,
}

impl Cue {
    pub async fn prepare(spec: &template::Cue, setup: &mut Setup<'_>) -> Result<Self> {
        let spec = template::Cue { paths: setup.file_paths(&spec.paths)?, ..spec.clone() };
        Ok(Self { values: Layers::of_step(None, &spec.values_from, setup).await?, spec })
    }

    pub async fn run(self, run: &mut Run) -> Result<Vec<Document>> {
        let values = self.values.resolve(run).await?;
        let mut files = placed_in("source", &run.files);
        let mut arguments = vec!["export".to_owned(), "--out=json".to_owned()];
        // Any package may be imported.
        stream::check_links(&run.files, "", |name| name.ends_with(".cue"))?;
        for path in &self.spec.paths {
            // `folder:name` picks one package, and `folder/...` picks all packages below the folder.
            let folder = path.split(':').next().unwrap_or_default().trim_end_matches("...").trim_end_matches('/');
            stream::require_read(&run.files, folder, |_| path.contains("..."))?;
            arguments.push(format!("./{path}"));
        }
        if !values.is_empty() {
            files.push(("values.json".into(), Value::from(values).to_string().into()));
            arguments.extend(self.spec.input_expression.map(|path| format!("--path={path}")));
            arguments.push("../values.json".into());
        }
        arguments.extend(self.spec.output_expression.map(|expression| format!("--expression={expression}")));

        let folder = folder_with(files).await?;
        let cue = run.offline_tool("cue", &folder.path().join("source")).readable(folder.path());
        let output = cue.env("CUE_REGISTRY", "none").args(arguments).run(Reason::TemplateFailed).await?;
        blocking(move || {
            let split = |document: Document| match document.value {
                Value::Array(items) => {
                    let numbered = items.into_iter().zip(1..);
                    numbered.map(|(item, n)| Document::new(format!("{}, item {n}", document.origin), item)).collect()
                }
                _ => vec![document],
            };
            Ok(stream::parse_output(&output, "cue")?.into_iter().flat_map(split).collect())
        })
        .await
    }
}
