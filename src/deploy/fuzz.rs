//! Fuzz tests of the record's format, which `crate::fuzz` runs.

use serde_json::{Value, json};

use super::{Inventory, InventoryEntry, Options, Record, Revision, SealingKey};
use super::{record::history::History, record::seal::SealContext};
use crate::api::AppSpec;
use crate::fuzz::{Input, Property};
use crate::manifest::Manifest;
use crate::model::{ObjectKey, ObjectRef};
use crate::util::gzip::{Compression, deflate, inflate};

pub const RECORD: &[Property] = &[
    (100, an_index_reads_back),
    (300, an_edited_or_moved_history_is_dropped),
    (300, a_revision_opens_only_unchanged_and_in_its_own_record),
    (100, gzip_gives_what_was_packed_or_nothing),
];

pub const JSON_TOKENS: &[&str] = &["\"", "\\", ",", ":", "[", "]", "{", "}", "null", "-", "9999999999", "\\ud800", " "];

pub fn object_ref(input: &mut Input) -> ObjectRef {
    let key = ObjectKey { group: input.text(), kind: input.text(), namespace: input.text(), name: input.text() };
    ObjectRef { key, api_version: input.text() }
}

fn maybe(input: &mut Input) -> Option<String> {
    input.any::<bool>().then(|| input.text())
}

fn record(input: &mut Input) -> Record {
    let row = |input: &mut Input| {
        let ObjectRef { key, api_version } = object_ref(input);
        let (wanted, applied, baseline) = (maybe(input), maybe(input), maybe(input));
        let (succeeded, keep, adopted, kept, needed) =
            (input.any(), input.any(), input.any(), maybe(input), maybe(input));
        let used_with = maybe(input).zip(maybe(input)).into_iter().collect();
        let entry = InventoryEntry { api_version, wanted, applied, baseline, succeeded, keep, ..Default::default() };
        (key, InventoryEntry { adopted, kept, used_with, used_by_data_owner: keep, needed, ..entry })
    };
    let revision = |input: &mut Input| {
        json!({
            "number": input.any::<u32>(), "source": input.text(), "time": "2020-01-01T00:00:00Z",
            "outcome": input.word("Pending Healthy Failed"), "inputs": "i", "content": "c", "parts": input.any::<u8>(),
            "rejection": maybe(input).map(|error| json!({"judgement": "j", "error": error})),
        })
    };
    let history = json!({
        "revisions": input.many(0, 2, revision),
        "last": input.any::<u32>(),
        "run": {"id": input.any::<i64>(), "revision": 1, "occasion": "Upgrade", "phase": input.word("Applying Finished")},
        "changes": {"listed": {input.text(): "create"}, "unlisted": {"delete": input.any::<u8>()}},
        "installed": input.any::<bool>(),
        "farewells": input.many(0, 2, Input::text),
        "stamp": maybe(input).map(|inputs| json!({"template": "t", "generation": 1, "inputs": inputs, "time": 2})),
        "sought": maybe(input),
        "heritage": maybe(input).map(|label| json!({"label": label, "narrowed": [object_ref(input).key]})),
    });
    let mut record = Record::default();
    record.history = serde_json::from_value(history).unwrap();
    record.inventory = Inventory(input.many(0, 3, row).into_iter().collect());
    record
}

fn context(key: u8, namespace: &str, name: &str) -> SealContext {
    SealContext { key: SealingKey::new(&[key; 32]).into(), namespace: namespace.into(), name: name.into() }
}

fn original() -> SealContext {
    context(0, "ab", "c")
}

fn elsewhere(input: &mut Input) -> SealContext {
    let (key, namespace, name) = input.pick(&[(1, "ab", "c"), (0, "a", "bc"), (0, "ab", "d"), (0, "b", "c")]);
    context(key, namespace, name)
}

fn assert_reads_back(record: &Record) {
    let (data, packed) = record.encode(&original());
    let read = Record::decode(&data, packed.as_ref().map(|(_, bytes)| bytes.as_slice()), &original());
    assert_eq!((&read.inventory, &read.history, &read.damage), (&record.inventory, &record.history, &Vec::new()));
    assert!(read.is_saved());
}

fn an_index_reads_back(input: &mut Input) -> Option<()> {
    let large = input.one_in(50);
    let mut record = record(input);
    record.inventory.add(large.then(|| ObjectRef { api_version: "v".repeat(300 << 10), ..object_ref(input) }));
    assert_reads_back(&record);
    Some(())
}

fn an_edited_or_moved_history_is_dropped(input: &mut Input) -> Option<()> {
    let field = input.word("history historySignature inventory inventoryParts");
    let moved = input.one_in(4).then(|| elsewhere(input));
    let written = record(input);
    let (data, _) = written.encode(&original());
    let mut edited = data.clone();
    edited[field] = input.mutate_text(data[field].as_str()?, JSON_TOKENS).into();

    let read = Record::decode(&edited, Some(&input.bytes(20)), moved.as_ref().unwrap_or(&original()));
    if moved.is_some() || (field.starts_with("history") && edited != data) {
        let History { last, installed, kapp_lookup, adopted_kapp, .. } = read.history.clone();
        let harmless = History { last, installed, kapp_lookup, adopted_kapp, ..History::default() };
        assert_eq!(read.history, harmless, "{edited}");
        assert!(last <= 1 << 30 && !read.is_whole() && !read.damage.is_empty(), "{edited}");
    } else {
        assert_eq!(read.history, written.history, "{edited}");
    }
    // One write repairs the record.
    assert_reads_back(&read);
    Some(())
}

fn manifest(input: &mut Input) -> Manifest {
    let (api_version, kind) = input.pick(&[
        ("v1", "Secret"),
        ("v1", "ConfigMap"),
        ("batch/v1", "Job"),
        ("apiextensions.k8s.io/v1", "CustomResourceDefinition"),
        ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration"),
        ("kapp.k14s.io/v1alpha1", "Config"),
    ]);
    let annotation = |input: &mut Input| {
        let keys = "a helm.sh/hook helm.sh/hook-weight hubcap.dev/prune kapp.k14s.io/versioned kapp.k14s.io/change-rule \
                    kapp.k14s.io/change-group kapp.k14s.io/num-versions kapp.k14s.io/versioned-explicit-ref kapp.k14s.io/a";
        (input.word(keys), input.pick(&["", "2", "pre-install", "disabled", "upsert after upserting a"]))
    };
    let metadata =
        json!({"name": "a", "namespace": maybe(input), "annotations": Value::from_iter(input.many(0, 2, annotation))});
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
    for _ in 0..input.below(3) {
        let field = input.word("spec data stringData webhooks rebaseRules");
        object[field] = if input.any() { json!({input.text(): input.text()}) } else { input.value(3) };
    }
    Manifest { origin: input.text().into(), object, secrets: Default::default(), is_chart_crd: false }
}

fn a_revision_opens_only_unchanged_and_in_its_own_record(input: &mut Input) -> Option<()> {
    let (original, number, options) = (original(), input.any::<u32>(), Options::new(&AppSpec::default()).unwrap());
    let made = Revision::new(input.many(1, 3, manifest), input.any(), &options, &original.key).ok()?;
    let sealed = original.seal(number, &made);
    let read = original.open(number, sealed.clone()).expect("it opens");
    assert_eq!((&read.content, &read.warnings, read.to_bytes()), (&made.content, &made.warnings, made.to_bytes()));

    assert!(original.open(number ^ input.any::<u32>().max(1), sealed.clone()).is_none());
    assert!(elsewhere(input).open(number, sealed.clone()).is_none());
    assert!(original.open(number, input.damage(&sealed)).is_none());

    // Whatever the seal lets through, each object of a revision can be unpacked.
    if let Some(odd) = Revision::from_bytes(&input.mutate(made.to_bytes(), JSON_TOKENS), &original.key) {
        for (index, summary) in odd.summaries.iter().enumerate() {
            assert_eq!(odd.object(index)["kind"].as_str().unwrap_or_default(), summary.kind);
        }
    }
    Some(())
}

fn gzip_gives_what_was_packed_or_nothing(input: &mut Input) -> Option<()> {
    let bytes = input.bytes(40).repeat(input.below(100));
    let (packed, limit) = (deflate(&bytes, Compression::new(input.below(10) as u32)), input.below(4000));
    assert_eq!(inflate(&packed, limit as u64).as_deref(), Some(&bytes[..limit.min(bytes.len())]));
    assert!(inflate(&input.damage(&packed), u64::MAX).is_none_or(|read| read == bytes));
    Some(())
}
