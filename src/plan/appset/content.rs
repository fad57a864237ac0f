//! What an input's pin holds. A pin says where to fetch the files, and their digest says which revision they belong to.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{InputRef, Pins};

/// What an input resolves to now.
#[derive(Clone, Debug, PartialEq)]
pub struct Resolved {
    pub pin: String,
    /// A digest of what an App gets from the pin. `None` if no other pin can give the same.
    pub content: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Content {
    digest: String,
    /// The newest other pin that has had the same files. Apps get it only when they cannot fetch theirs.
    spare: Option<String>,
    /// The pin that the input had before it first took a spare.
    first: Option<String>,
}

impl Pins {
    fn content(&self, input: &InputRef) -> Option<&Content> {
        self.contents.get(&*input.content_key())
    }

    /// The digest of the files that `input` is pinned to, if that is known.
    pub(super) fn content_digest(&self, input: &InputRef) -> Option<&str> {
        Some(&self.content(input)?.digest)
    }

    /// What stands for `input` in the digest of an App. It stays the same when the input takes its spare.
    pub fn identity(&self, input: &InputRef) -> Option<&str> {
        self.content(input).and_then(|content| content.first.as_deref()).or(self.get(input))
    }

    /// The pin of `input` that its source is most likely to still serve.
    pub(super) fn newest(&self, input: &InputRef) -> Option<&str> {
        self.spare(input).or(self.get(input))
    }

    pub fn spare(&self, input: &InputRef) -> Option<&str> {
        self.content(input)?.spare.as_deref()
    }

    /// Whether `input` is pinned to the files of `found`.
    pub(super) fn has(&self, input: &InputRef, found: &Resolved) -> bool {
        self.get(input) == Some(&found.pin)
            || self.content(input).is_some_and(|content| found.content.as_ref() == Some(&content.digest))
    }

    pub fn add(&mut self, input: &InputRef, found: &Resolved) {
        self.insert(input, &found.pin);
        self.note(input, found);
    }

    /// Pins `input` as `other` does.
    pub(super) fn copy_from(&mut self, other: &Self, input: &InputRef) {
        other.get(input).into_iter().for_each(|pin| self.insert(input, pin));
        self.contents.extend(other.content(input).map(|content| (input.content_key().into_owned(), content.clone())));
    }

    /// What is known of the files of `input` after `found`, if that is more than before.
    fn noted(&self, input: &InputRef, found: &Resolved) -> Option<Content> {
        let (digest, known) = (found.content.as_ref().filter(|_| self.has(input, found))?, self.content(input));
        // The hub keeps the copy of a Secret or ConfigMap itself, so that needs no spare.
        let spare = Some(&found.pin).filter(|pin| self.get(input) != Some(pin.as_str()) && !input.is_data());
        if known.is_some_and(|known| known.digest == *digest && known.spare.as_ref() == spare) {
            return None;
        }
        Some(Content { digest: digest.clone(), spare: spare.cloned(), first: known.and_then(|it| it.first.clone()) })
    }

    /// Whether [`Self::note`] would change anything.
    pub fn is_news(&self, input: &InputRef, found: &Resolved) -> bool {
        self.noted(input, found).is_some()
    }

    /// If `found` has the files that `input` is pinned to, records their digest, and its pin as the spare.
    pub fn note(&mut self, input: &InputRef, found: &Resolved) {
        if let Some(content) = self.noted(input, found) {
            self.contents.insert(input.content_key().into_owned(), content);
        }
    }

    /// Pins `input` to its spare, if it has one.
    pub fn take_spare(&mut self, input: &InputRef) {
        let pin = self.get(input).map(str::to_owned);
        let Some(content) = self.contents.get_mut(&*input.content_key()) else { return };
        let Some(spare) = content.spare.take() else { return };
        content.first = content.first.take().or(pin);
        self.insert(input, &spare);
    }
}

#[cfg(test)]
mod tests {
    use std::{sync::Arc, time::Duration};

    use serde_json::{Value, json};

    use super::*;
    use crate::plan::appset::{AppSetRevision, PreparedTemplate, SetTemplate, pins::inputs};

    /// The kept revisions of a set, newest first.
    struct Kept {
        inputs: Vec<InputRef>,
        template: Arc<PreparedTemplate>,
        revisions: Vec<AppSetRevision>,
    }

    impl Kept {
        fn new(spec: Value) -> Self {
            let set = serde_json::from_value(json!({"template": {"spec": spec}})).unwrap();
            let template = Arc::new(PreparedTemplate::from(SetTemplate::new(&set, Vec::new()).unwrap()));
            Self { inputs: inputs(&spec, Duration::ZERO), template, revisions: Vec::new() }
        }

        /// Each input resolves to `PIN=CONTENT`, or cannot be read. Returns whether that makes a revision.
        fn resolve(&mut self, found: &str) -> bool {
            let parse = |text: &str| {
                text.split_once('=').map(|(pin, content)| Resolved { pin: pin.into(), content: Some(content.into()) })
            };
            let found: Vec<_> = self.inputs.iter().zip(found.split(' ').map(parse)).collect();
            for revision in &mut self.revisions {
                let readable = found.iter().filter_map(|(input, found)| Some((*input, found.as_ref()?)));
                readable.for_each(|(input, found)| revision.pins.note(input, found));
            }
            let next = AppSetRevision::after(&Vec::from_iter(&self.revisions), &self.template, &found);
            next.map(|next| self.revisions.insert(0, next)).is_some()
        }

        fn pins(&self) -> String {
            Vec::from_iter(self.inputs.iter().map(|input| self.revisions[0].pins.get(input).unwrap_or("?"))).join(" ")
        }
    }

    fn git() -> Value {
        json!({"git": {"url": "u", "ref": "main"}})
    }

    #[test]
    fn only_other_content_makes_a_revision() {
        let key = |key: &str| json!({"secretRef": {"name": "s"}, "key": key, "targetPath": key});
        // What the inputs resolve to, whether that makes a revision, and the newest revision's pins.
        type Step = (&'static str, bool, &'static str);
        let cases: [(Value, &[Step]); 3] = [
            (
                json!({"fetch": [git()]}),
                &[("a=1", true, "a"), ("b=1", false, "a"), ("?", false, "a"), ("c=2", true, "c"), ("d=1", true, "a")],
            ),
            (
                json!({"fetch": [git()], "template": [{"kustomize": {}}]}),
                &[
                    ("a=1 x=7", true, "a x"),
                    ("b=1 y=7", false, "a x"),
                    ("c=1 ?", false, "a x"),
                    ("c=1 z=8", true, "a z"),
                    ("d=2 ?", true, "d ?"),
                ],
            ),
            (
                json!({"fetch": [git()], "valuesFrom": [key("one"), key("two")]}),
                &[
                    ("a=1 x=5 x=6", true, "a x x"),
                    ("a=1 y=5 y=6", false, "a x x"),
                    ("b=2 y=5 y=6", true, "b x x"),
                    ("b=2 z=7 z=6", true, "b z z"),
                    ("b=2 w=7 w=8", true, "b w w"),
                ],
            ),
        ];
        for (spec, steps) in cases {
            let mut kept = Kept::new(spec.clone());
            for (found, is_new, pins) in steps {
                assert_eq!((kept.resolve(found), kept.pins().as_str()), (*is_new, *pins), "{found} of {spec}");
            }
        }
    }

    #[test]
    fn an_input_keeps_its_identity_when_it_takes_its_spare() {
        let mut kept = Kept::new(json!({"fetch": [git()]}));
        let input = kept.inputs[0].clone();
        kept.resolve("a=1");
        for (found, expected) in [(["b=1", "c=1"], "c"), (["d=1", "c=1"], "c"), (["e=1", "f=2"], "e")] {
            found.iter().for_each(|found| _ = kept.resolve(found));
            let pins = &mut kept.revisions.last_mut().unwrap().pins;
            pins.take_spare(&input);
            assert_eq!((pins.get(&input), pins.identity(&input)), (Some(expected), Some("a")), "{found:?}");
        }
        assert!(kept.resolve("g=1"));
        assert_eq!((kept.pins().as_str(), kept.revisions[0].pins.identity(&input)), ("e", Some("a")));
    }

    #[test]
    fn a_pin_that_was_stored_without_its_content_learns_it() {
        let mut kept = Kept::new(json!({"fetch": [git()]}));
        let stored = json!({kept.inputs[0].key.as_str(): "a"});
        let pins = Pins::deserialize(&stored).unwrap();
        assert_eq!(json!(pins), stored);
        kept.revisions.push(AppSetRevision { template: kept.template.clone(), pins });
        assert!(!kept.resolve("a=1") && !kept.resolve("b=1"));
        let pins = &kept.revisions[0].pins;
        assert_eq!((pins.identity(&kept.inputs[0]), pins), (Some("a"), &Pins::deserialize(json!(pins)).unwrap()));
    }
}
