//! The digests that a revision pins the images of `kbld` steps to.
//!
//! Only a render shows which images a target has. So an App whose pins are not exactly those of its images reports what
//! their tags resolve to, and waits. The first digest that is reported for a tag holds for the whole revision.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Input, InputRef};
use crate::api::{AppSpec, NameRef};
use crate::util::Digest;

/// An image's tag, as one `kbld` step names it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImageTag {
    /// The step's position among the App's `kbld` steps.
    pub step: usize,
    pub reference: String,
    /// Whether the render had secrets, of which the reference may hold one.
    #[serde(default, rename = "secret", skip_serializing_if = "std::ops::Not::not")]
    pub may_be_secret: bool,
}

impl ImageTag {
    /// Names the tag where its reference must not show. Apps and revisions store this, so it must not change.
    pub fn id(&self) -> String {
        format!("k{}", Digest::of([&self.step.to_string(), &self.reference]).short(16))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResolvedImage {
    pub tag: ImageTag,
    /// `sha256:…`
    pub digest: String,
}

/// By [`ImageTag::id`].
pub type ResolvedImages = BTreeMap<String, ResolvedImage>;

/// What is needed to pin and check the images of an App that has `kbld` steps.
#[derive(Clone, Debug)]
pub struct KbldSteps {
    app: String,
    /// Each step's credentials.
    secrets: Vec<Option<NameRef>>,
    period: Duration,
}

impl KbldSteps {
    pub(super) fn of(spec: &AppSpec, app: impl FnOnce() -> String) -> Option<Box<Self>> {
        let steps = spec.template.iter().filter_map(|step| step.kbld.as_ref());
        let secrets: Vec<_> = steps.map(|step| step.secret_ref.clone()).collect();
        (!secrets.is_empty()).then(|| Box::new(Self { app: app(), secrets, period: spec.sync_period() }))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ImagePins {
    tags: ResolvedImages,
    /// By the name of an App, the IDs of the tags that it has last reported.
    apps: BTreeMap<String, BTreeSet<String>>,
}

impl ImagePins {
    pub fn is_empty(&self) -> bool {
        self.tags.is_empty()
    }

    fn of_app<'a>(&'a self, steps: &KbldSteps) -> impl Iterator<Item = (&'a String, &'a ResolvedImage)> + use<'a> {
        self.apps.get(&steps.app).into_iter().flatten().filter_map(|id| self.tags.get_key_value(id))
    }

    /// For [`Member::images`](crate::api::Member::images).
    pub(super) fn digests(&self, steps: &KbldSteps) -> BTreeMap<String, String> {
        self.of_app(steps).map(|(id, image)| (id.clone(), image.digest.clone())).collect()
    }

    pub(super) fn all_digests(&self) -> impl Iterator<Item = &str> {
        self.tags.values().map(|image| image.digest.as_str())
    }

    /// The tags to check for these Apps, each with the credentials of the first App that has it.
    pub fn inputs<'a>(&self, apps: impl IntoIterator<Item = &'a KbldSteps>) -> Vec<InputRef> {
        let mut inputs = BTreeMap::new();
        for steps in apps {
            for (id, image) in self.of_app(steps) {
                let Some(secret) = steps.secrets.get(image.tag.step) else { continue };
                let input = || Input::Image { tag: image.tag.clone(), secret: secret.clone(), period: steps.period };
                inputs.entry(id).or_insert_with(input);
            }
        }
        inputs.into_iter().map(|(id, input)| InputRef { key: id.clone(), input }).collect()
    }

    /// Takes in what `app` has reported. A tag that has a digest keeps it.
    pub fn add(&mut self, app: &str, reported: &ResolvedImages) {
        for (id, image) in reported {
            let known = self.tags.entry(id.clone()).or_insert_with(|| image.clone());
            known.tag.may_be_secret |= image.tag.may_be_secret;
        }
        self.apps.insert(app.into(), reported.keys().cloned().collect());
    }

    pub fn retain_apps(&mut self, exists: impl Fn(&str) -> bool) {
        self.apps.retain(|app, _| exists(app));
    }

    /// Whether the tag `id` is pinned to another digest than this.
    pub(super) fn has_moved(&self, id: &str, digest: &str) -> bool {
        self.tags.get(id).is_some_and(|image| image.digest != digest)
    }

    /// The pins of the next revision: the tags that Apps still have, at the digests that they were `found` to have now.
    pub(super) fn next(&self, found: &BTreeMap<&str, &str>) -> Self {
        let (mut next, used) = (self.clone(), BTreeSet::from_iter(self.apps.values().flatten()));
        next.tags.retain(|id, _| used.contains(id));
        for (id, image) in &mut next.tags {
            found.get(id.as_str()).into_iter().for_each(|digest| image.digest = (*digest).into());
        }
        next
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `TAG@DIGEST …`
    fn images(text: &str) -> ResolvedImages {
        let image = |(reference, digest): (&str, &str)| {
            let tag = ImageTag { step: 0, reference: reference.into(), may_be_secret: false };
            (tag.id(), ResolvedImage { tag, digest: digest.into() })
        };
        text.split(' ').filter_map(|word| word.split_once('@')).map(image).collect()
    }

    fn steps(app: &str) -> KbldSteps {
        KbldSteps { app: app.into(), secrets: vec![Some(NameRef { name: app.into() })], period: Duration::ZERO }
    }

    fn digests(pins: &ImagePins, app: &str) -> String {
        Vec::from_iter(BTreeSet::from_iter(pins.digests(&steps(app)).into_values())).join(" ")
    }

    #[test]
    fn the_first_digest_of_a_tag_holds_for_every_app_and_a_move_concerns_only_those_that_have_it() {
        let mut pins = ImagePins::default();
        pins.add("dev", &images("agent:1@a debug:latest@b"));
        pins.add("prod", &images("agent:1@moved"));
        assert_eq!(["dev", "prod", "new"].map(|app| digests(&pins, app)), ["a b", "a", ""]);

        let debug = images("debug:latest@").into_keys().next().unwrap();
        assert!(pins.has_moved(&debug, "c") && !pins.has_moved(&debug, "b") && !pins.has_moved("other", "c"));
        let next = pins.next(&[(debug.as_str(), "c")].into());
        assert_eq!(["dev", "prod"].map(|app| digests(&next, app)), ["a c", "a"]);
    }

    #[test]
    fn a_tag_is_checked_once_and_only_while_an_app_has_it() {
        let mut pins = ImagePins::default();
        ["dev", "prod"].iter().for_each(|app| pins.add(app, &images("agent:1@a")));
        let checked = |pins: &ImagePins| {
            let describe = |input: InputRef| match input.input {
                Input::Image { tag, secret, .. } => format!("{} as {}", tag.reference, secret.unwrap().name),
                other => panic!("{other:?}"),
            };
            BTreeSet::from_iter(pins.inputs(&[steps("dev"), steps("prod")]).into_iter().map(describe))
        };
        assert_eq!(Vec::from_iter(checked(&pins)), ["agent:1 as dev"]);
        pins.add("dev", &images("agent:2@b"));
        assert_eq!(Vec::from_iter(checked(&pins)), ["agent:1 as prod", "agent:2 as dev"]);
        pins.retain_apps(|app| app == "dev");
        assert_eq!(Vec::from_iter(checked(&pins)), ["agent:2 as dev"]);
        assert_eq!(Vec::from_iter(pins.next(&BTreeMap::new()).all_digests()), ["b"]);
    }
}
