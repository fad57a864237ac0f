//! Follows the imports of a Jsonnet file. jsonnet itself would read any path, but an import is always a string literal,
//! so all of them are known before it runs.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::LazyLock;

use bytes::Bytes;
use regex::Regex;

use crate::error::Result;
use crate::fetch::{Files, confine};
use crate::template::{failed, stream};

/// Comments, strings, the start of a text block, and words.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let comment = r"(?:#|//)[^\n]*|/\*.*?\*/";
    let string = r#"@"(?:[^"]|"")*"|@'(?:[^']|'')*'|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"#;
    let others = r"(?<block>\|\|\|-?[ \t\r]*\n)|(?<word>[A-Za-z_][A-Za-z0-9_]*)";
    Regex::new(&format!("(?s){comment}|(?<string>{string})|{others}")).expect("the pattern is valid")
});

/// One file with everything that it imports.
#[derive(Default)]
pub(super) struct Program {
    pub files: BTreeMap<String, Bytes>,
    /// Every identifier in the code, and so the name of every parameter.
    pub identifiers: HashSet<String>,
}

struct Import {
    path: String,
    /// False for `importstr` and `importbin`.
    is_code: bool,
}

impl Program {
    /// This blocks.
    pub fn load(files: &Files, entry: &str, libraries: &[String]) -> Result<Self> {
        let (mut program, mut scanned) = (Self::default(), BTreeSet::new());
        let mut pending = vec![Import { path: entry.to_owned(), is_code: true }];
        while let Some(Import { path: file, is_code }) = pending.pop() {
            let content = files.get(&file).cloned().unwrap_or_default();
            if is_code && scanned.insert(file.clone()) {
                for Import { path, is_code } in program.scan(&String::from_utf8_lossy(&content)) {
                    let found = locate(files, &file, &path, libraries).map_err(|failure| failure.at(&file))?;
                    pending.extend(found.map(|path| Import { path, is_code }));
                }
            }
            program.files.insert(file, content);
        }
        Ok(program)
    }

    fn scan(&mut self, mut code: &str) -> Vec<Import> {
        let (mut imports, mut keyword) = (Vec::new(), None);
        while let Some(token) = TOKEN.captures(code) {
            code = &code[token.get_match().end()..];
            if let Some(word) = token.name("word").map(|word| word.as_str()) {
                keyword = ["import", "importstr", "importbin"].contains(&word).then_some(word);
                self.identifiers.insert(word.to_owned());
            } else if let Some(string) = token.name("string").map(|string| string.as_str().trim_start_matches('@')) {
                let path = &string[1..string.len() - 1];
                imports.extend(
                    keyword.take().map(|keyword| Import { path: path.to_owned(), is_code: keyword == "import" }),
                );
            } else if token.name("block").is_some() {
                code = after_text_block(code);
            }
        }
        imports
    }
}

/// A text block ends at the first line that is indented less than its first.
fn after_text_block(code: &str) -> &str {
    let is_empty = |line: &&str| line.trim_end_matches(['\r', '\n']).is_empty();
    let first = code.split_inclusive('\n').find(|line| !is_empty(line)).unwrap_or_default();
    let indent = &first[..first.len() - first.trim_start_matches([' ', '\t']).len()];
    let lines = code
        .split_inclusive('\n')
        .take_while(|line| is_empty(line) || (!indent.is_empty() && line.starts_with(indent)));
    let rest = code[lines.map(str::len).sum::<usize>()..].trim_start_matches([' ', '\t']);
    rest.strip_prefix("|||").unwrap_or(rest)
}

/// The file that jsonnet would take for `path`. If there is none, jsonnet reports that when it evaluates the import.
fn locate(files: &Files, importer: &str, path: &str, libraries: &[String]) -> Result<Option<String>> {
    if path.contains(['\\', '"', '\'']) {
        return Err(failed(format!("the import {path:?} holds a backslash or a quote")));
    }
    let own = importer.rsplit_once('/').unwrap_or_default().0;
    for folder in [own].into_iter().chain(libraries.iter().rev().map(String::as_str)) {
        let file = confine(&format!("./{folder}/{path}")).ok().filter(|_| !path.starts_with('/'));
        let file = file.ok_or_else(|| failed(format!("the import {path:?} leaves the fetched files")))?;
        if files.get(&file).is_some() {
            return Ok(Some(file));
        }
        stream::check_links(files, &file, |_| false)?;
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_real_imports_are_found() {
        for (code, expected) in [
            ("import 'a'", "a"),
            ("[importstr\"a\", importbin /* 'x' */ # 'y'\n @'b']", "a b"),
            ("// import 'x'\n/* import 'y' */ reimport + 'z' + \"import 'w'\"", ""),
            (r#"['\'', @'\', @"a""", import 'a']"#, "a"),
            ("{a: |||\n  it's\n\n  ||| import 'x'\n |||, b: import 'a'} // '", "a"),
            ("|||-\n\timport 'x' /*\n||| + import 'a' /* */", "a"),
        ] {
            let found: Vec<_> = Program::default().scan(code).into_iter().map(|import| import.path).collect();
            assert_eq!(found.join(" "), expected, "{code}");
        }
    }
}
