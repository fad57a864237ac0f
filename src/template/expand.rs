//! The `expand` step, which evaluates `${{ }}` expressions in manifests.

use std::{sync::Arc, time::Instant};

use super::{Document, Input, Layers, Run, Setup, blocking, failed, memo::Memo, stream};
use crate::api::template;
use crate::error::{Result, ResultExt};
use crate::expr::{Reads, Scope};
use crate::{manifest::Budget, util::Hasher};

static READS: Memo<Arc<Reads>> = Memo::new();

#[derive(Clone)]
pub(super) struct Expand {
    inputs: Vec<Input>,
    values: Layers,
}

impl Expand {
    pub async fn prepare(spec: &template::Expand, setup: &mut Setup<'_>) -> Result<Self> {
        let inputs = Input::list(&spec.paths, setup)?;
        let values = Layers::of_step(None, &spec.values_from, setup).await?;
        let variables = &setup.context.variables;
        if setup.after_decryption || inputs.iter().any(|input| matches!(input, Input::Stream)) {
            // The expressions are not known until the earlier steps have run.
            setup.dependencies.digest.add_json(variables);
        } else {
            let key = Hasher::default().add(setup.files.digest()).add_json(&spec.paths).finish();
            let (inputs, files) = (inputs.clone(), setup.files.clone());
            let find_reads = move || {
                let mut reads = Reads::default();
                // Files that cannot be read fail the render, whatever the variables are.
                let documents = stream::read(&inputs, &files, Vec::new()).unwrap_or_default();
                documents.iter().for_each(|document| reads.add(&document.value));
                Ok(Arc::new(reads))
            };
            READS.get(key, find_reads).await?.digest(variables, &mut setup.dependencies.digest);
        }
        Ok(Self { inputs, values })
    }

    pub async fn run(self, run: &mut Run) -> Result<Vec<Document>> {
        let mut variables = run.context.variables.clone();
        variables.insert("values".into(), self.values.resolve(run).await?.into());
        let (files, stream, deadline) = (run.files.clone(), run.take_stream(), run.deadline);
        blocking(move || {
            let (scope, mut budget, start) = (Scope::for_render(&variables), Budget::default(), Instant::now());
            let mut documents = stream::read(&self.inputs, &files, stream)?;
            for Document { origin, value, .. } in &mut documents {
                *value = scope.expand(value).at(&origin)?;
                budget.admit(value).map_err(|problem| failed(problem).at(&origin))?;
                if start.elapsed() > deadline {
                    return Err(failed(format!("the expressions did not finish within {deadline:?}")));
                }
            }
            documents.retain(|document| !document.value.is_null());
            Ok(documents)
        })
        .await
    }
}
