//! The `container` step, which runs any image as a template engine in a Pod on the hub.

use std::sync::Arc;

use serde_json::Value;

use super::{Document, Layers, Run, Setup, blocking, invalid, stream};
use crate::api::template;
use crate::error::{Result, ResultExt};
use crate::fetch::{check_image, image_command};
use crate::references::{ContainerRun, Data};

#[derive(Clone)]
pub(super) struct Container {
    spec: template::Container,
    values: Layers,
    credentials: Option<Arc<Data>>,
}

impl Container {
    pub async fn prepare(spec: &template::Container, setup: &mut Setup<'_>) -> Result<Self> {
        check_image(&spec.image)?;
        if spec.command.iter().chain(&spec.args).any(|word| word.contains('\0')) {
            return Err(invalid("command and args cannot hold a NUL character"));
        }
        let references = &setup.context.references;
        references.containers()?.admit(&spec.image)?;
        let credentials = references.optional_credentials(spec.secret_ref.as_ref()).await?;
        // An App can dictate its `metadata`, and another namespace may lack the right to this image.
        setup.dependencies.sharing_key.add(references.containers()?.namespace());
        setup.dependencies.reads_any_file = true;
        let values = Layers::of_step(Some(spec.values.clone()), &spec.values_from, setup).await?;
        Ok(Self { spec: spec.clone(), values, credentials })
    }

    pub async fn run(self, run: &mut Run) -> Result<Vec<Document>> {
        let values = Value::from(self.values.resolve(run).await?).to_string().into();
        stream::require(&run.files, "")?;
        let previous = run.take_stream();
        let container = ContainerRun {
            command: self.command(run).await?,
            image: self.spec.image,
            pull_secret: self.spec.secret_ref.map(|secret| secret.name),
            files: run.files.iter().map(|(name, content)| (name.to_owned(), content.clone())).collect(),
            values,
            stdin: blocking(move || Ok(stream::to_yaml(previous.iter().map(|document| &document.value)))).await?,
            deadline: run.deadline,
        };
        let output = run.context.references.containers()?.run(container).await?;
        blocking(move || stream::parse_output(&output, "the container")).await
    }

    /// The program and its arguments, by the rules of a Pod's container.
    async fn command(&self, run: &Run) -> Result<Vec<String>> {
        let template::Container { image, command, args, .. } = &self.spec;
        if !command.is_empty() {
            return Ok([command.as_slice(), args].concat());
        }
        let found = image_command(image, self.credentials.as_deref(), &run.context.network).await;
        let [entrypoint, defaults] = found.at("without `command`, the image's entrypoint is read from its registry")?;
        let whole = [entrypoint, if args.is_empty() { defaults } else { args.clone() }].concat();
        if whole.is_empty() { Err(invalid(format!("{image} has no entrypoint; set `command`"))) } else { Ok(whole) }
    }
}
