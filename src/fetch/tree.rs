//! A whole source, unpacked: names in memory, contents in one scratch file.
//!
//! No name from a source ever reaches the file system here, and links are resolved among the names alone.

use std::io::{self, Read, Seek, SeekFrom};
use std::{collections::BTreeMap, fs::File, os::unix::fs::FileExt, path::Path};

use bytes::Bytes;
use tempfile::TempPath;

use super::{Files, confine, disk_failure, failed, is_within, join, limits};
use crate::util::{Permit, budget::Reserved};
use crate::{error::Result, process::scratch_file};

/// As many links as Linux follows in one path.
const MAX_LINK_DEPTH: usize = 40;

/// Where a file's content is in the scratch file.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: u64,
    pub length: u64,
}

#[derive(Clone)]
pub enum Node {
    File(Span),
    Link(String),
}

impl Node {
    /// A link's target is shorter than this.
    pub const MAX_LINK: u64 = 1024;

    pub fn link(target: &[u8]) -> Result<Self> {
        if target.len() as u64 >= Self::MAX_LINK {
            return Err(failed("a symlink's target is too long"));
        }
        Ok(Self::Link(String::from_utf8_lossy(target).into_owned()))
    }
}

/// What a selection has found so far.
#[derive(Default)]
pub struct Selection {
    files: Vec<(String, Span)>,
    broken_links: BTreeMap<String, String>,
    visited: usize,
}

impl Selection {
    pub fn size(&self) -> u64 {
        self.files.iter().map(|(_, span)| span.length).sum()
    }
}

/// The files and links of a source. Its methods block.
pub struct Tree {
    nodes: BTreeMap<String, Node>,
    scratch: TempPath,
    size: u64,
    /// The commit, digest or version, as status shows it.
    pub revision: String,
}

impl Tree {
    pub fn new() -> Result<Self> {
        Ok(Self { nodes: BTreeMap::new(), scratch: scratch_file()?.into_temp_path(), size: 0, revision: String::new() })
    }

    /// The tree's weight in the cache. Names count more, because they are in memory and not on disk.
    pub fn weight(&self) -> u64 {
        self.size + self.nodes.keys().map(|name| 64 * (name.len() as u64 + 96)).sum::<u64>()
    }

    /// Checks that `bytes` more fit the limit. Returns the scratch file, positioned at its end, and that position.
    pub fn reserve(&mut self, bytes: u64) -> Result<(File, u64)> {
        self.size = self.size.saturating_add(bytes);
        if self.size > limits::UNPACKED {
            return Err(failed(format!("it unpacks to more than the limit of {}", limits::size(limits::UNPACKED))));
        }
        let mut scratch = File::options().append(true).open(&self.scratch).map_err(disk_failure)?;
        let start = scratch.seek(SeekFrom::End(0)).map_err(disk_failure)?;
        Ok((scratch, start))
    }

    /// Stores `content`, which claims to be `length` bytes long.
    pub fn store(&mut self, length: u64, content: impl Read) -> Result<Span> {
        let (mut scratch, start) = self.reserve(length)?;
        let copied = io::copy(&mut content.take(length + 1), &mut scratch);
        let copied = copied.map_err(|error| match error.raw_os_error() {
            Some(_) => disk_failure(error),
            None => failed(format!("the archive is damaged: {error}")),
        })?;
        if copied != length {
            return Err(failed("the archive is damaged: a file is not of its stated size"));
        }
        Ok(Span { start, length })
    }

    pub fn add_file(&mut self, path: &str, length: u64, content: impl Read) -> Result<Span> {
        let span = self.store(length, content)?;
        self.insert(path, Node::File(span)).map(|()| span)
    }

    /// Adds the content of `file` at `path`, without unpacking it.
    pub fn copy_file(&mut self, path: &str, file: &Path) -> Result<Span> {
        let file = File::open(file).map_err(disk_failure)?;
        self.add_file(path, file.metadata().map_err(disk_failure)?.len(), file)
    }

    /// Puts `node` at `path`, replacing any file or folder there.
    pub fn insert(&mut self, path: &str, node: Node) -> Result<()> {
        let name = confine(path).map_err(|failure| failed(failure.message))?;
        if name.is_empty() {
            return Err(failed(format!("path {path:?} names no file")));
        }
        self.remove(&name);
        self.nodes.insert(name, node);
        if self.nodes.len() > limits::ENTRIES { Err(limits::too_many_files()) } else { Ok(()) }
    }

    /// Removes `path` and everything below it.
    pub fn remove(&mut self, path: &str) {
        self.retain_below(path, |_| false);
        self.nodes.remove(path);
    }

    /// Removes what is below `folder`, except the paths that `keep` accepts.
    pub fn retain_below(&mut self, folder: &str, keep: impl Fn(&str) -> bool) {
        let paths: Vec<_> = self.below(folder).map(|(name, _)| join(folder, name)).collect();
        paths.iter().filter(|path| !keep(path)).for_each(|path| self.unlink(path));
    }

    pub fn node(&self, path: &str) -> Option<&Node> {
        self.nodes.get(path)
    }

    /// Removes the file or link at `path`, and leaves a folder alone.
    pub fn unlink(&mut self, path: &str) {
        self.nodes.remove(path);
    }

    /// Every file and link below `folder`, with its path relative to `folder`.
    pub fn below<'a>(&'a self, folder: &str) -> impl Iterator<Item = (&'a str, &'a Node)> + use<'a> {
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        self.nodes.range(prefix.clone()..).map_while(move |(path, node)| Some((path.strip_prefix(&prefix)?, node)))
    }

    /// Makes `folder` the top, and drops the rest.
    pub fn reroot(&mut self, folder: &str) {
        self.nodes = self.below(folder).map(|(path, node)| (path.to_owned(), node.clone())).collect();
    }

    pub fn read(&self, span: Span) -> Result<Bytes> {
        if span.length > limits::SELECTED {
            return Err(failed(format!("a file is larger than the limit of {}", limits::size(limits::SELECTED))));
        }
        let mut content = vec![0; span.length as usize];
        let scratch = File::open(&self.scratch).map_err(disk_failure)?;
        scratch.read_exact_at(&mut content, span.start).map_err(disk_failure)?;
        Ok(content.into())
    }

    /// Lists and reads in one step, outside the memory budget.
    #[cfg(test)]
    pub fn select(&self, sub_path: &str) -> Result<Files> {
        self.read_selected(self.list(sub_path)?, None)
    }

    /// The files below `sub_path`, with links replaced by their targets.
    pub fn list(&self, sub_path: &str) -> Result<Selection> {
        let top = self.follow(sub_path)?;
        let mut selection = Selection::default();
        match self.nodes.get(&top) {
            Some(Node::File(span)) => {
                selection.files.push((sub_path.rsplit('/').next().unwrap_or(sub_path).to_owned(), *span))
            }
            _ => self.collect(&top, "", &mut Vec::new(), &mut selection)?,
        }
        if selection.files.is_empty() && !sub_path.is_empty() {
            return Err(failed(format!("subPath {sub_path:?} does not exist in {}", self.revision)));
        }
        if selection.size() > limits::SELECTED {
            let limit = limits::size(limits::SELECTED);
            return Err(failed(format!("its files are larger than the limit of {limit}; take fewer with subPath")));
        }
        Ok(selection)
    }

    /// Reads the files of `selection`. `permit` is held for as long as any of them is in memory.
    pub fn read_selected(&self, selection: Selection, permit: Option<Permit>) -> Result<Files> {
        let (size, Selection { files: found, broken_links, .. }) = (selection.size(), selection);
        // All contents share one allocation, which the allocator can return to the system as a whole.
        let (scratch, mut all) = (File::open(&self.scratch).map_err(disk_failure)?, vec![0; size as usize]);
        let mut rest = all.as_mut_slice();
        for (_, span) in &found {
            let (content, tail) = rest.split_at_mut(span.length as usize);
            scratch.read_exact_at(content, span.start).map_err(disk_failure)?;
            rest = tail;
        }
        let mut all = Bytes::from_owner(Reserved { bytes: all, _held: permit });
        let files: Files = found.into_iter().map(|(path, span)| (path, all.split_to(span.length as usize))).collect();
        files.check_folders().map(|()| files.with_broken_links(broken_links))
    }

    /// Adds the files below `folder` to `found`, under `destination`. `through` holds the links that led here.
    fn collect(&self, folder: &str, destination: &str, through: &mut Vec<String>, found: &mut Selection) -> Result<()> {
        for (name, node) in self.below(folder) {
            found.visited += 1;
            if found.visited > limits::ENTRIES {
                return Err(failed(format!("its links lead to more than the limit of {} files", limits::ENTRIES)));
            }
            let destination = confine(&join(destination, name))?;
            if let Node::File(span) = node {
                found.files.push((destination, *span));
                continue;
            }
            let link = join(folder, name);
            match self.target_of(&link, through).map(|target| (self.nodes.get(&target), target)) {
                Ok((Some(Node::File(span)), _)) => found.files.push((destination, *span)),
                Ok((_, target)) => {
                    through.push(link);
                    self.collect(&target, &destination, through, found)?;
                    through.pop();
                }
                Err(failure) => drop(found.broken_links.insert(destination, failure.message)),
            }
        }
        Ok(())
    }

    /// The file or folder that `link` leads to, if it has been reached by the links `through`.
    fn target_of(&self, link: &str, through: &[String]) -> Result<String> {
        let target = self.follow(link)?;
        let is_loop =
            is_within(link, &target) || through.iter().any(|it| it == link) || through.len() >= MAX_LINK_DEPTH;
        match self.nodes.get(&target) {
            Some(Node::File(_)) => Ok(target),
            _ if self.below(&target).next().is_none() => {
                Err(failed(format!("symlink {link:?} leads to {target:?}, which does not exist")))
            }
            _ if is_loop => Err(failed(format!("symlink {link:?} is part of a loop"))),
            _ => Ok(target),
        }
    }

    /// Resolves every link in `path`.
    fn follow(&self, path: &str) -> Result<String> {
        let leaves = || failed(format!("symlink {path:?} leaves its folder"));
        let (mut ahead, mut reached, mut links): (Vec<_>, _, _) = (path.rsplit('/').collect(), Vec::new(), 0);
        while let Some(part) = ahead.pop() {
            match part {
                "" | "." => continue,
                ".." => {
                    reached.pop().ok_or_else(leaves)?;
                    continue;
                }
                name => reached.push(name),
            }
            if let Some(Node::Link(target)) = self.nodes.get(&reached.join("/")) {
                links += 1;
                if target.starts_with('/') {
                    return Err(leaves());
                } else if links > MAX_LINK_DEPTH {
                    return Err(failed(format!("symlink {path:?} is part of a loop")));
                }
                reached.pop();
                ahead.extend(target.rsplit('/'));
            }
        }
        Ok(reached.join("/"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `a -> b` is a link. Any other entry is a file that holds its own name.
    fn select(entries: &[&str], sub_path: &str) -> Result<Vec<String>> {
        let mut tree = Tree::new()?;
        for entry in entries {
            match entry.split_once(" -> ") {
                Some((path, target)) => tree.insert(path, Node::Link(target.to_owned()))?,
                None => _ = tree.add_file(entry, entry.len() as u64, entry.as_bytes())?,
            }
        }
        let files = tree.select(sub_path)?;
        if let Some((_, why)) = files.broken_links("").next() {
            return Err(failed(why));
        }
        Ok(files.iter().map(|(path, content)| format!("{path}={}", content.escape_ascii())).collect())
    }

    #[test]
    fn links_inside_the_source_become_what_they_lead_to() {
        let entries = ["base/a", "env/dir -> ../base", "env/file -> dir/a", "env.txt", "now -> env", "out -> /etc"];
        assert_eq!(select(&entries, "now").unwrap(), ["dir/a=base/a", "file=base/a"]);
        assert_eq!(select(&entries, "env/file").unwrap(), ["file=base/a"]);
    }

    #[test]
    fn escaping_looping_dangling_and_multiplying_links_are_named() {
        let links = (0..30).flat_map(|level| ["a", "b"].map(|name| format!("{level}/{name} -> ../{}", level + 1)));
        let doubling: Vec<_> = links.chain(["30/file".to_owned()]).collect();
        for (entries, sub_path, why) in [
            (&["a -> /etc/passwd"][..], "", r#"symlink "a" leaves its folder"#),
            (&["d/a -> ../../x", "d/b"], "d", r#"symlink "d/a" leaves its folder"#),
            (&["d/e/up -> ../..", "z/a -> ../d/e/up/../x", "z/b"], "z", r#"symlink "z/a" leaves its folder"#),
            (&["a -> b", "b -> a"], "", "loop"),
            (&["d/a -> .."], "", "loop"),
            (&["a -> b"], "", "does not exist"),
            (&["../a"], "", "leaves its folder"),
            (&["a", "a/b"], "", "both a file and a folder"),
            (&["config.yml"], "config", r#"subPath "config" does not exist"#),
            (&Vec::from_iter(doubling.iter().map(String::as_str)), "0", "limit of 100000 files"),
        ] {
            let failure = select(entries, sub_path).unwrap_err();
            assert!(failure.message.contains(why), "{entries:?}: {failure}");
        }
    }
}
