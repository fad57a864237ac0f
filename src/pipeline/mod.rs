//! One App from its spec to a revision. The hub, `render`, `diff` and `deploy --local` all call [`render`].

#[cfg(test)]
pub mod fuzz;
pub mod image_report;
mod location;
pub mod offline_cluster;
mod release;
mod request;
pub mod sealing_key;
mod sources;
mod staged;
mod stored;
pub mod target;

use std::{ops::ControlFlow, sync::Arc, time::Duration};

use serde_json::Value;
use tokio::time::Instant;

use self::release::ChartRelease;
pub use self::request::{RenderRequest, TargetCluster};
pub use self::sources::fetch_sources;
pub use self::staged::StagedInputs;
use self::stored::Search;
pub use self::stored::SetFacts;
use crate::api::{Reason, template::Template};
use crate::deploy::{RenderResult, Revision, SealingKey, helm_release};
use crate::error::{Failure, Result};
use crate::fetch::{Fetcher, Network};
use crate::plan::appset::ResolvedImages;
use crate::template::{self, RenderOutput, Renderer};
use crate::util::admission::{self, TREE_FACTOR};
use crate::util::{Digest, Hasher, budget, truncate_middle};
use crate::{manifest::Manifest, metrics::METRICS, references::References};

/// What the hub or the command line provides for one render.
pub struct Environment<'a> {
    pub fetcher: &'a Fetcher,
    pub renderer: &'a Renderer,
    pub key: &'a Arc<SealingKey>,
    pub references: References,
    pub network: Network,
    /// A source that was checked more recently than this is not checked again.
    pub max_age: Duration,
    /// On the hub, gives a digest of the versions of the Secrets and ConfigMaps that have been read so far.
    pub reference_versions: Option<&'a (dyn Fn() -> Digest + Sync)>,
    /// Whether to fill in [`RenderDetails::manifests`], which costs a copy.
    pub keep_manifests: bool,
}

/// What each stage has found. A caller reports it even if a later stage fails.
#[derive(Default)]
pub struct RenderDetails {
    /// What the sources resolved to. `None` if the fetch has failed.
    pub sources: Option<Vec<String>>,
    /// Why the fetch has failed, if a stored revision stands in for the sources.
    pub unavailable: Option<Failure>,
    /// The oldest check among the sources.
    pub checked: Option<Instant>,
    /// What the user should know about the sources.
    pub warnings: Vec<String>,
    pub uses_helm: bool,
    /// Set if the App has `Immediate` values.
    pub staged: Option<Arc<StagedInputs>>,
    /// Set if the render has stopped until the App's AppSet has pinned these images. See [`image_report`].
    pub unpinned_images: Option<String>,
    /// The objects as the templates gave them, before a revision normalizes them.
    pub manifests: Vec<Manifest>,
}

/// Fetches the App's sources and reads its values. Unless the target already has the revision of those inputs, it then
/// runs the templates and checks their output.
pub async fn render(
    env: Environment<'_>,
    mut request: RenderRequest,
    details: &mut RenderDetails,
) -> Result<RenderResult> {
    loop {
        let search = Box::pin(Search::new(&env, &request)).await?;
        if let Some(search) = &search
            && let Some(stored) = search.rollback(details)?
        {
            return Ok(stored);
        }
        let attempted = match (attempt(&env, &request, search.as_ref(), details).await, search) {
            (Err(failure), Some(search)) if details.unpinned_images.is_none() => {
                return search.after_failure(failure, details);
            }
            (attempted, _) => attempted?,
        };
        match attempted {
            ControlFlow::Break(result) => return Ok(result),
            ControlFlow::Continue(namespace) => request.release.found_in = Some(namespace),
        }
    }
}

/// `Continue` names the namespace of a release that only the render has led to. That happens at most once.
async fn attempt(
    env: &Environment<'_>,
    request: &RenderRequest,
    search: Option<&Search<'_>>,
    details: &mut RenderDetails,
) -> Result<ControlFlow<RenderResult, String>> {
    let fetch = fetch_sources(env.fetcher, &request.spec, &env.references, &env.network, env.max_age);
    let mut fetched = METRICS.stage("fetch", Box::pin(fetch)).await?;
    let mut set = search.map(|search| search.fetched(&fetched));
    let split = Box::pin(staged::split(env, request, &fetched)).await;
    fetched.sources.extend(fetched.dependencies.iter().map(|(name, revision)| format!("{revision} for {name}")));
    details.warnings = fetched.warnings;
    let (source, files) = (truncate_middle(&fetched.sources.join(", "), 500), fetched.files.digest());
    (details.sources, details.checked) = (Some(fetched.sources), Some(fetched.checked));

    let context = request.template_context(env.references.clone(), env.network.clone());
    let mut plan = template::prepare(&request.spec, fetched.files, context).await?;
    let of_set = request.app.member.as_ref().map(|member| &member.images).filter(|images| !images.is_empty());
    let images = of_set.unwrap_or(&request.images);
    plan.pin_images(images);
    // Only a render tells what the tags that no AppSet pins resolve to.
    let follows_tags = !request.has_pinned_inputs() && request.spec.template.iter().any(|step| step.kbld.is_some());
    let mut resolved = (!follows_tags).then(|| images.clone());
    let (helm, suppliers) = (plan.uses_helm(), env.references.suppliers(&request.suppliers)?);
    details.uses_helm = helm;

    let mut inputs = Hasher::default();
    request.options.add_to(inputs.add(plan.digest()));
    let inputs = env.key.sign([inputs.finish()]);
    let set_revision = env.reference_versions.and_then(|versions| request.set_revision(files, versions(), env.key));

    let mut revision = None;
    let is_known = request.known.as_ref() == Some(&inputs);
    let stored = search.filter(|_| !is_known).and_then(|search| search.with_inputs(&inputs));
    set.iter_mut().for_each(|set| set.stored = stored);
    if !is_known && stored.is_none() {
        let release = Box::pin(ChartRelease::find(request, &inputs)).await?;
        release.iter().for_each(|release| plan.set_release(release.view));
        // These digests are not among the inputs, or the App would be rendered again for them.
        let unpinned = match search {
            Some(search) => Box::pin(search.unpinned_images()).await?,
            None => Default::default(),
        };
        if !unpinned.is_empty() {
            plan.pin_images(&unpinned);
        }
        // These steps mostly wait for a Pod or a server, and must not keep other renders waiting meanwhile.
        let waits = |step: &Template| {
            step.container.is_some() || step.docker.is_some() || step.kbld.is_some() || step.vault.is_some()
        };
        let bytes = if request.spec.template.iter().any(waits) { 0 } else { plan.input_size() * TREE_FACTOR };
        let render = async {
            let output = METRICS.stage("template", Box::pin(env.renderer.render(plan))).await?;
            check(env, request, (output, helm), release.clone()).await
        };
        let checked = admission::render(bytes, Box::pin(render)).await?;
        let keeps_images = !unpinned.is_empty() && checked.images.keys().all(|tag| unpinned.contains_key(tag));
        // Pins that are too many count too. Dropping them after the deploy would render and run the hooks again.
        let has_its_pins = keeps_images || checked.images.keys().eq(images.keys());
        if env.reference_versions.is_some() && request.has_pinned_inputs() && !has_its_pins {
            details.unpinned_images = Some(image_report::seal(&checked.images, &request.app.meta, env.key));
            return Err(Failure::new(Reason::Progressing, "waiting for its AppSet to pin its images"));
        }
        if let Some(release) = &release
            && let Some(namespace) = Box::pin(release.find_elsewhere(request, &checked.probed)).await?
        {
            return Ok(ControlFlow::Continue(namespace));
        }
        if follows_tags || !keeps_images {
            resolved = Some(checked.images.into_iter().map(|(tag, image)| (tag, image.digest)).collect());
        }
        details.manifests = checked.manifests;
        revision = Some(Arc::new(checked.revision?));
    }
    let (split, staged) = split.zip(resolved).map(|(split, images)| split.finish(images, env.key)).unzip();
    details.staged = staged;
    Ok(ControlFlow::Break(RenderResult { inputs, source, revision, set_revision, suppliers, set, split }))
}

/// What is kept of a render once it has been checked.
struct Checked {
    revision: Result<Revision>,
    /// The objects that may tell of a Helm release in another namespace.
    probed: Vec<Value>,
    /// Empty without [`Environment::keep_manifests`].
    manifests: Vec<Manifest>,
    images: ResolvedImages,
}

/// Makes a revision of a render. Its objects are parsed only for that long, and never across a request.
async fn check(
    env: &Environment<'_>,
    request: &RenderRequest,
    (output, helm): (RenderOutput, bool),
    release: Option<ChartRelease>,
) -> Result<Checked> {
    let permit = budget::RENDERS.reserve(output.manifests.memory).await;
    let (options, key, keep_manifests) = (request.options.clone(), env.key.clone(), env.keep_manifests);
    let check = move || {
        let (_permit, mut manifests) = (permit, output.manifests.unpack());
        let kept = if keep_manifests { manifests.clone() } else { Vec::new() };
        let probed = if release.is_some() { helm_release::probed(&manifests) } else { Vec::new() };
        let number = release.as_ref().map_or(1, |release| release.view.revision);
        let release = release.and_then(|release| release.into_rendered(output.chart, &mut manifests));
        let revision = Revision::new(manifests, helm, &options, &key).and_then(|it| it.of_chart(number, release, &key));
        Checked {
            revision: revision.map(|it| it.with_render_warnings(output.warnings)),
            probed,
            manifests: kept,
            images: output.images,
        }
    };
    tokio::task::spawn_blocking(check).await.map_err(|error| Failure::new(Reason::InternalError, error.to_string()))
}
