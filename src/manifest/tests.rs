use super::*;

fn one(text: &str) -> Value {
    documents(text.as_bytes(), "a.yml").unwrap().remove(0).1
}

fn refusal(text: impl AsRef<[u8]>) -> String {
    objects(text.as_ref(), "a.yml").unwrap_err().message
}

#[test]
fn scalars_keys_and_merges_follow_kubectl() {
    assert_eq!(
        one("[0400, 089, 1e3, 1.0, 1.5, yes, yEs, 'on', 1_000, 0x1F, 1:30, 2001-01-01, ~, !!str 1, !!str ]"),
        json!([256, 89, 1000, 1, 1.5, true, "yEs", "on", 1000, 31, "1:30", "2001-01-01", null, "1", ""])
    );
    assert_eq!(one("{on: 1, 010: 2, 1.50: 3, a: 4, a: 5}"), json!({"true": 1, "8": 2, "1.5": 3, "a": 5}));
    assert_eq!(one("{a: 0, <<: [{a: 1, b: 1}, {a: 2, c: 2}], b: 3}"), json!({"a": 1, "b": 3, "c": 2}));
}

#[test]
fn every_encoding_gives_the_same_documents_and_lines() {
    let text = "# only a comment\r\n---\r\na: |\r\n  é\r\n---\r\n---\r\nb: 2";
    let utf16 = |unit: fn(u16) -> [u8; 2]| format!("\u{FEFF}{text}").encode_utf16().flat_map(unit).collect();
    for bytes in [text.into(), format!("\u{FEFF}{text}").into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
    {
        assert_eq!(documents(&bytes, "a.yml").unwrap(), [(3, json!({"a": "é\n"})), (7, json!({"b": 2}))]);
    }
    let stream = documents(b"{\"a\": 1.0}\n\n{\"b\":\t\"\\/\"}", "a.json").unwrap();
    assert_eq!(stream, [(1, json!({"a": 1})), (3, json!({"b": "/"}))]);
}

#[test]
fn lists_are_flattened() {
    let text = "{apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: PodList, items: [{metadata: {name: a}}]}]}";
    let object = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}});
    let origin = "a.yml, line 1, item 1, item 1".into();
    assert_eq!(
        objects(text.as_bytes(), "a.yml").unwrap(),
        [Manifest { origin, object, secrets: Default::default(), is_chart_crd: false }]
    );
}

#[test]
fn errors_give_a_position_and_never_the_text() {
    let lacks_kind = "a.yml, line 3: the document is not a Kubernetes object: it lacks kind";
    assert_eq!(refusal("\n---\napiVersion: v1\n"), lacks_kind);
    for text in
        [&b"a: 1\nb: @hunter2"[..], b"a: 1\nb: *hunter2", b"a: 1\nb: !!int hunter2", b"a: 1\nb: \0", b"a: 1\nb: \xFF"]
    {
        let message = refusal(text);
        assert!(message.starts_with("a.yml, line 2, column "), "{message}");
        assert!(!message.contains("hunter2") && !message.contains('@'), "{message}");
    }
}

#[test]
fn errors_name_a_no_break_space_or_a_code_fence() {
    let good = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: a\n  labels:\n    b: c\n";
    let space = "a no-break space (U+00A0) where YAML needs a plain space";
    for (text, hint) in [
        (good.replace("  ", "\u{a0}\u{a0}"), format!("it has {space}")),
        (good.replace(": ", ":\u{a0}"), space.to_owned()),
        (good.replace("kind: ", "kind:\u{a0}"), format!("line 2 has {space}")),
        (good.replace("  labels", "  x: y\n\u{a0} labels: z\n  d"), format!("line 6 has {space}")),
        ("apiVersion: v1\nkind: Pod\nmetadata:\n  name:\u{a0}a".to_owned(), format!("it has {space}")),
        (format!("```yaml\n{good}```\n"), "line 1 has a Markdown code fence: remove it".to_owned()),
    ] {
        assert!(refusal(&text).ends_with(&hint), "{text}: {}", refusal(&text));
        assert_eq!(crate::redaction::Redactor::default().message(&hint), hint);
    }
    let harmless = format!("{good}note: |\n  ```\n  prix\u{a0}: 1\n");
    assert!(objects(harmless.as_bytes(), "a.yml").is_ok());
    assert!(!refusal(harmless + "a: @").contains(" has a "));
}

#[test]
fn input_past_a_limit_is_refused_by_name() {
    let laughs: String = (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))).collect();
    let stacked: String = (1..200).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)).collect();
    for (text, expected) in [
        (format!("a0: &a0 x\n{laughs}"), "aliases expand to more than 1000000 values"),
        (format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(200)), "larger than 128 MiB"),
        (format!("a0: &a0 x\n{stacked}"), "nested more than 100 deep"),
        ("a: &a [*a]".to_owned(), "inside its own anchor"),
        ("[".repeat(100_000), "nested more than 100 deep"),
        ("- ".repeat(100_000), "nested more than 100 deep"),
        (format!("{}1{}", "{\"a\":".repeat(100_000), "}".repeat(100_000)), "nested more than 100 deep"),
        (format!("{{\"a\":[{}0]}}", "0,".repeat(limits::MAX_VALUES)), "more than 8000000 values"),
        ("---\na: 1\n".repeat(MAX_DOCUMENTS + 1), "more than 50000 documents"),
        (" ".repeat(MAX_BYTES + 1), "larger than 128 MiB"),
    ] {
        let message = refusal(&text);
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn five_thousand_objects_of_fifty_mebibytes_are_read() {
    let data: String = (0..50).map(|key| format!("  key{key}: {}\n", "x".repeat(205))).collect();
    let text: String = (0..5000)
        .map(|n| format!("---\napiVersion: v1\nkind: ConfigMap\nmetadata: {{name: c{n}}}\ndata:\n{data}"))
        .collect();
    assert!(text.len() > 50 << 20);
    assert_eq!(objects(text.as_bytes(), "a.yml").unwrap().len(), 5000);
}

#[test]
fn written_yaml_is_readable_and_reads_back() {
    let value = json!({"a": [{"b": "on", "c": []}, ["x"]], "d": {"e": "one\ntwo\n"}, "f": "nginx:1.2"});
    assert_eq!(to_yaml(&value), "a:\n- b: \"on\"\n  c: []\n- - x\nd:\n  e: |\n    one\n    two\nf: nginx:1.2\n");
    let long = "k".repeat(2000);
    for text in ["", "<<", "a: b", "a #b", " a\nb", "a\n\n", "a\n\n b", "a\r\n", "\0\u{85}\u{2028}", "---\n...", &long]
    {
        let value = json!({text: [text, {text: {text: text}}]});
        assert_eq!(one(&to_yaml(&value)), value);
    }
}
