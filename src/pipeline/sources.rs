//! An App's sources together with their dependencies. An AppSet resolves its pins with the same function.

use std::time::Duration;

use crate::api::{AppSpec, template::steps_with_dependencies};
use crate::fetch::{DependencyFetcher, Fetched, Fetcher, Network};
use crate::{error::Result, references::References, template};

/// Fetches the entries of `spec`, and then what their charts and kustomizations name, until nothing is missing.
pub async fn fetch_sources(
    fetcher: &Fetcher,
    spec: &AppSpec,
    references: &References,
    network: &Network,
    max_age: Duration,
) -> Result<Fetched> {
    crate::fetch::as_one_app(fetch_all(fetcher, spec, references, network, max_age)).await
}

async fn fetch_all(
    fetcher: &Fetcher,
    spec: &AppSpec,
    references: &References,
    network: &Network,
    max_age: Duration,
) -> Result<Fetched> {
    let mut dependencies = DependencyFetcher::new(fetcher, spec, references, network, max_age);
    let mut fetched = fetcher.fetch(&spec.fetch, references, network, max_age).await?;
    for step in steps_with_dependencies(&spec.fetch, &spec.template) {
        // Each round adds a dependency, and their number is limited.
        loop {
            let missing = template::missing_dependencies(&step, &fetched.files).await?;
            if missing.is_empty() {
                break;
            }
            for missing in missing {
                Box::pin(dependencies.add(missing, step.repositories(), &mut fetched)).await?;
            }
        }
    }
    Ok(fetched)
}
