//! Reads the source, and checks the layers that `docs/architecture.md` describes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use regex::Regex;

/// From the top down. A module may import only those in later rows.
const LAYERS: &[&[&str]] = &[
    &["main", "lib", "testing"],
    &["cli"],
    &["ui", "sandbox"],
    &["controller", "local"],
    &["runtime"],
    &["pipeline"],
    &["template", "deploy"],
    &["fetch"],
    &["cluster"],
    &["status_view", "import"],
    &["plan"],
    &["model"],
    &["expr", "references"],
    &["manifest", "process"],
    &["redaction"],
    &["error"],
    &["util"],
    &["metrics"],
    &["api"],
    &["fuzz"],
];

struct Source {
    /// The path under `src`, such as `plan/appset/mod.rs`.
    file: String,
    /// The module, such as `["plan", "appset"]`.
    module: Vec<String>,
    lines: usize,
    /// The code without comments and tests.
    code: String,
}

impl Source {
    fn new(file: &str, text: &str) -> Self {
        let module: Vec<_> =
            file.trim_end_matches(".rs").split('/').filter(|part| *part != "mod").map(String::from).collect();
        let is_test = module.iter().any(|part| part == "tests" || part == "fuzz");
        let code = text.split("\n#[cfg(test)]\nmod tests {").next().filter(|_| !is_test).unwrap_or_default();
        let code = code.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n");
        Self { file: file.into(), module, lines: text.lines().count(), code }
    }

    /// Every path that begins with `crate` or `super`, in an import or elsewhere, from the crate's root.
    fn imports(&self) -> Vec<Vec<String>> {
        let token = Regex::new(r"\w+|::|\S").unwrap();
        let mut tokens = token.find_iter(&self.code).map(|found| found.as_str()).peekable();
        let mut paths = Vec::new();
        while let Some(&next) = tokens.peek() {
            match next {
                "crate" | "super" => read_paths(&mut tokens, self.module.clone(), &mut paths),
                _ => drop(tokens.next()),
            }
        }
        paths
    }
}

/// Reads a path, or a tree of paths in braces, and adds each to `paths`. `pub(super)` and the like add none.
fn read_paths<'a>(
    tokens: &mut std::iter::Peekable<impl Iterator<Item = &'a str>>,
    mut path: Vec<String>,
    paths: &mut Vec<Vec<String>>,
) {
    while let Some(token) = tokens.next() {
        match token {
            "{" => {
                while tokens.next_if_eq(&"}").is_none() {
                    read_paths(tokens, path.clone(), paths);
                    while tokens.next_if(|token| *token != "," && *token != "}").is_some() {}
                    tokens.next_if_eq(&",");
                }
                return;
            }
            "crate" => path.clear(),
            "super" => drop(path.pop()),
            name => path.push(name.into()),
        }
        if tokens.next_if_eq(&"::").is_none() {
            return paths.extend((token != "crate" && token != "super").then_some(path));
        }
    }
}

fn sources() -> Vec<Source> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = walkdir::WalkDir::new(&root).into_iter().map(|entry| entry.unwrap().into_path());
    let read = |path: &Path| {
        Source::new(path.strip_prefix(&root).unwrap().to_str().unwrap(), &fs::read_to_string(path).unwrap())
    };
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).map(|path| read(&path)).collect()
}

fn layer(module: &str) -> usize {
    let row = LAYERS.iter().position(|row| row.contains(&module));
    row.unwrap_or_else(|| panic!("give the module {module} a layer, here and in docs/architecture.md"))
}

fn upward_imports(source: &Source) -> Vec<String> {
    let own = &source.module[0];
    let upward = source.imports().into_iter().filter(|path| path[0] != *own && layer(&path[0]) <= layer(own));
    upward.map(|path| format!("{} imports {}", source.file, path.join("::"))).collect()
}

#[test]
fn imports_point_down() {
    let upward: Vec<_> = sources().iter().flat_map(upward_imports).collect();
    assert!(upward.is_empty(), "{upward:#?}");
}

#[test]
fn an_upward_import_is_found_however_it_is_written() {
    let text = "use crate::{api::App, runtime::{A as B, c::{self, D}}};
        pub(crate) fn f() { super::super::super::cli::run() }
        // crate::ui::serve";
    let found = upward_imports(&Source::new("plan/appset/decide.rs", text));
    let expected = ["runtime::A", "runtime::c::self", "runtime::c::D", "cli::run"];
    assert_eq!(found, expected.map(|path| format!("plan/appset/decide.rs imports {path}")));
}

#[test]
fn decisions_do_no_io_and_read_no_clock() {
    let io =
        r"\basync\b|\.await\b|\b(fs|net|process|env|thread|reqwest|hyper|tracing)::|\bkube::(Api|Client)\b|println!";
    let (io, clock) = (Regex::new(io).unwrap(), Regex::new(r"\bnow\(\)|::now\b|\.elapsed\(\)").unwrap());
    let mut found = Vec::new();
    for source in sources() {
        let patterns = match source.module[0].as_str() {
            "plan" | "import" => vec![&io, &clock],
            "model" | "status_view" | "api" => vec![&io],
            _ => continue,
        };
        let uses = patterns.into_iter().flat_map(|pattern| pattern.find_iter(&source.code));
        found.extend(uses.map(|used| format!("{} uses {}", source.file, used.as_str())));
    }
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn reconcilers_form_no_cycle() {
    let mut imports = BTreeMap::<_, BTreeSet<_>>::new();
    for source in sources().iter().filter(|source| source.module[0] == "controller" && source.module.len() > 1) {
        let others = source
            .imports()
            .into_iter()
            .filter(|path| path[0] == "controller")
            .filter_map(|path| path.into_iter().nth(1));
        imports.entry(source.module[1].clone()).or_default().extend(others.filter(|other| *other != source.module[1]));
    }
    assert!(imports.contains_key("appset"));
    // Taking away each module that imports no remaining one leaves only cycles, and imports of `controller/mod.rs`.
    while let Some(leaf) = imports.iter().find(|(_, others)| others.is_empty()).map(|(name, _)| name.clone()) {
        imports.remove(&leaf);
        imports.values_mut().for_each(|others| others.retain(|other| *other != leaf));
    }
    assert!(imports.is_empty(), "{imports:#?}");
}

#[test]
fn no_folder_holds_more_than_a_fifth_of_the_source() {
    let mut lines = BTreeMap::<_, usize>::new();
    for source in sources() {
        *lines.entry(source.module[0].clone()).or_default() += source.lines;
    }
    let total: usize = lines.values().sum();
    assert!(lines.values().all(|lines| lines * 5 <= total), "of {total} lines: {lines:#?}");
}

#[test]
fn the_pages_for_contributors_name_files_that_exist() {
    let (root, path) =
        (Path::new(env!("CARGO_MANIFEST_DIR")), Regex::new(r"`((?:src|integration|docs|scripts)/[\w./-]+)`").unwrap());
    for page in ["CONTRIBUTING.md", "docs/architecture.md"] {
        let text = fs::read_to_string(root.join(page)).unwrap();
        let named: Vec<_> = path.captures_iter(&text).map(|found| found[1].to_owned()).collect();
        let missing: Vec<_> = named.iter().filter(|file| !root.join(file).exists()).collect();
        assert!(missing.is_empty() && !named.is_empty(), "{page} names {missing:?}");
    }
}
