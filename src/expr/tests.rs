use serde_json::json;

use super::*;
use crate::util::Hasher;

fn scope() -> Scope {
    let variables = json!({
        "cluster": {"name": "Prod", "labels": {"env": "prod", "b": "", "a/b": "x", "z": "", "c": ""}},
        "values": {"replicas": 2, "ratio": 0.5, "text": "${{ 1 }}\nkind: x", "password": "hunter2"},
    });
    Scope::new(variables.as_object().unwrap())
}

fn refusal(source: &str) -> String {
    scope().expand(&json!(format!("${{{{ {source} }}}}"))).unwrap_err().message
}

#[test]
fn a_whole_expression_takes_its_type_and_results_stay_data() {
    for (text, expected) in [
        ("${{ values.replicas * 2 - 5 }}", json!(-1)),
        ("${{ values.ratio * 4.0 }}", json!(2)),
        ("n=${{ values.replicas }}, ${{true}}", json!("n=2, true")),
        ("$${{ kept }} ${{ '}}' }}", json!("${{ kept }} }}")),
        ("${{ {'a': {'b': r'\\'}} }}", json!({"a": {"b": "\\"}})),
        ("${{ values.text }}", json!("${{ 1 }}\nkind: x")),
        ("${{ cluster.labels['a/b'] + cluster.labels.?nope.orValue('-') }}", json!("x-")),
        ("${{ cluster.labels.map(k, k).join(' ') }}", json!("a/b b c env z")),
        ("${{ cluster.name.lowerAscii().replace('o', '0').split('r') }}", json!(["p", "0d"])),
        ("${{ base64.encode(bytes(cluster.name)) }}", json!("UHJvZA==")),
        ("${{ lists.range(5000).filter(n, n % 2 == 0).map(n, n + 1).size() }}", json!(2500)),
        ("${{ matches(cluster.name, '^P') && '%d'.format([math.greatest(1, 2)]) == '2' }}", json!(true)),
    ] {
        assert_eq!(scope().expand(&json!(text)).unwrap(), expected, "{text}");
    }
    assert_eq!(scope().expand(&json!({"${{ values.replicas }}": [1]})).unwrap(), json!({"2": [1]}));
}

#[test]
fn the_extension_functions_are_there() {
    for source in [
        "' Ab '.trim().upperAscii().substring(1) == 'B' && 'aba'.charAt(1) == 'b' && 'aba'.lastIndexOf('a') == 2",
        "'aba'.indexOf('b') == 1 && strings.quote('a').size() == 3 && string(base64.decode('YQ==')) == 'a'",
        "[[2], [1, 2]].flatten().distinct().sort().reverse().slice(0, 1) == [2] && [1, 2].sortBy(n, -n) == [2, 1]",
        "math.least(1, 2) == math.abs(-1) && math.ceil(1.2) == math.round(1.6) && math.floor(1.6) == 1.0",
        "values[?'nope'].or(values.?replicas).hasValue() && [1, 2].exists_one(n, n == 1)",
        "string(timestamp('2020-01-01T00:00:00Z') + duration('1h')).startsWith('2020-01-01T01')",
    ] {
        assert_eq!(Condition::compile(source).unwrap().test(&scope()), Ok(true), "{source}");
    }
}

#[test]
fn errors_name_path_and_expression_but_no_value() {
    let failure = scope().expand(&json!({"spec": [{"a": "${{ cluster.labels.region }}"}]})).unwrap_err();
    assert_eq!(failure.message, "spec[0].a: expression `cluster.labels.region`: no such key: region");
    for source in ["values.password + 1", "int(values.password)", "values.password < 1", "[1][values.password]"] {
        assert!(!refusal(source).contains("hunter2"), "{}", refusal(source));
    }
    let computed = "expression `cluster[values.password]`: a map lacks the computed key";
    assert_eq!(refusal("cluster[values.password]"), computed);
    assert_eq!(refusal("cluster['a/b']"), "expression `cluster['a/b']`: no such key: a/b");
    for document in [json!("${{ 1"), json!("a${{ values }}"), json!({"2": 1, "${{ 2 }}": 1}), json!("${{ 1.0/0.0 }}")] {
        assert_eq!(scope().expand(&document).unwrap_err().reason, Reason::ExpressionFailed);
    }
}

#[test]
fn an_error_in_a_secrets_data_names_object_and_key_and_quotes_nothing() {
    let message = |document: Value| scope().expand(&document).unwrap_err().message;
    for (value, cause) in [
        ("k3Zq${{ w9Xp + }}", "does not parse"),
        ("k3Zq${{ w9Xp }}", "cannot be evaluated"),
        ("k3Zq${{ values.w9Xp }}", "reads a key that does not exist"),
        ("k3Zq${{ ['w9Xp'] }}", "cannot be evaluated"),
        ("k3Zq${{ w9Xp", "has no `}}`"),
    ] {
        let (name, data) = (json!({"name": "login"}), json!({"password": value}));
        let applied =
            json!({"name": "login", "annotations": {"kubectl.kubernetes.io/last-applied-configuration": value}});
        let secret = json!({"kind": "Secret", "metadata": name, "stringData": data});
        for (document, field) in [
            (json!({"kind": "List", "items": [secret]}), "items[0].stringData.password: "),
            (json!({"kind": "SecretList", "items": [{"metadata": name, "data": data}]}), "items[0].data.password: "),
            (json!({"kind": "Secret", "metadata": name, "data": {"password": {value: 1}}}), "data.password: "),
            (json!({"kind": "Secret", "metadata": applied}), "metadata.annotations.kubectl"),
            (secret, "stringData.password: "),
        ] {
            let message = message(document);
            assert!(message.starts_with(&format!("Secret login: {field}")) && message.contains(cause), "{message}");
            assert!(!message.contains("w9Xp") && !message.contains("k3Zq"), "{message}");
            let advice = message.rsplit(": ").next().unwrap();
            assert_eq!(crate::redaction::Redactor::default().message(advice), advice);
        }
    }
    let labelled = json!({"kind": "Secret", "metadata": {"labels": {"a": "${{ values.nope }}"}}});
    assert_eq!(message(labelled), "metadata.labels.a: expression `values.nope`: no such key: nope");
}

#[test]
fn in_a_condition_a_missing_key_means_no() {
    let test = |source| Condition::compile(source)?.test(&scope());
    assert_eq!(test("cluster.labels.env == 'prod' && values.replicas > 1"), Ok(true));
    assert_eq!(test("cluster.labels.tier != 'web'"), Ok(false));
    assert_eq!(test("cluster.labels['tier'] == 'web' || true"), Ok(true));
    assert_eq!(test("[{}, {'a': 1}].exists(item, item.a == 1)"), Ok(true));
    assert!(test("clutser.name == 'a'").unwrap_err().message.contains("no variable or function `clutser`"));
    assert!(test("cluster.name").unwrap_err().message.contains("not true or false"));
    assert!(test("['a'].all(math, math.contains('a'))").unwrap_err().message.contains("names a library"));
    assert!(test("cluster.name ==").unwrap_err().message.contains("does not parse"));
}

#[test]
fn runaway_expressions_are_stopped() {
    let ten = "[0,1,2,3,4,5,6,7,8,9]";
    let big = format!("['0123456789']{}[0]", ".map(s, s + s)".repeat(13));
    for source in [
        format!("{}true{} || true", format!("{ten}.all(n, ").repeat(12), ")".repeat(12)),
        format!("['x']{}", ".map(s, s + s + s + s)".repeat(30)),
        format!("[[1]]{}", ".map(l, [l, l, l])".repeat(30)),
        format!("{big}.replace('', {big})"),
        format!("lists.range(100000).map(n, '').join({big})"),
        "lists.range(9000000000)".to_owned(),
        format!(r"{ten}.all(n, !'a'.matches(r'\w{{30}}'))"),
        "lists.range(100000).distinct()".to_owned(),
    ] {
        assert!(refusal(&source).contains("computes too much"), "{}", refusal(&source));
    }
}

#[test]
fn no_shape_overflows_the_stack() {
    for source in [
        format!("{}1{}", "(".repeat(2000), ")".repeat(2000)),
        format!("{}1{}", "[".repeat(2000), "]".repeat(2000)),
        format!("1{}", "+1".repeat(2000)),
        format!("values{}", ".a".repeat(2000)),
        format!("values{}", "[0]".repeat(1300)),
        format!("{}1", "true?1:".repeat(500)),
        "1".repeat(5000),
        "timestamp('9999-12-31T23:59:59Z') + duration('2000000h')".to_owned(),
    ] {
        assert!(refusal(&source).starts_with("expression `"), "{source}");
    }
    for terms in [9, 90] {
        assert_eq!(scope().expand(&json!(format!("${{{{ 0{} }}}}", "+1".repeat(terms)))).unwrap(), json!(terms));
    }
}

#[test]
fn only_what_is_read_is_digested() {
    let mut reads = Reads::default();
    reads.add(&json!({"${{ ns.name }}": ["${{ has(cluster.labels.env) }}"]}));
    let digest = |labels: Value| {
        let mut hasher = Hasher::default();
        reads.digest(json!({"ns": {"name": "a"}, "cluster": {"labels": labels}}).as_object().unwrap(), &mut hasher);
        hasher.finish()
    };
    assert_eq!(digest(json!({"env": "a"})), digest(json!({"env": "a", "other": "b"})));
    assert_ne!(digest(json!({"env": "a"})), digest(json!({"env": "b"})));
    assert_ne!(digest(json!({"env": null})), digest(json!({})));
}

#[test]
fn the_results_of_one_scope_have_a_limit_together() {
    let scope = Scope::new(&Map::from_iter([("text".to_owned(), "x".repeat(1 << 20).into())]));
    let refusal = (0..40).find_map(|_| scope.expand(&"${{ text }}".into()).err()).unwrap();
    assert!(refusal.message.ends_with("take more than the limit of 32 MiB"), "{refusal}");
}
