//! Fuzz tests of unpacking archives.

use std::path::{Component, Path, PathBuf};
use std::{collections::BTreeMap, fs};

use super::packing::{FORMATS, Format, Item, fix_checksums, pack};
use crate::fetch::{ArchiveKind, Tree, archive::unpack, failed, limits};
use crate::fuzz::{Input, Property};
use crate::process::{scratch, scratch_file};
use crate::{api::Reason, error::Result};

pub const ALL: &[Property] = &[
    (200, files_come_out_under_their_names_or_not_at_all),
    (150, links_lead_where_the_kernel_says),
    (100, whiteouts_hide_only_lower_layers),
    (300, damage_is_noticed),
    (4, links_cannot_pass_the_size_limit),
    (400, any_bytes_stay_inside_the_folder_and_the_limits),
];

type Contents = BTreeMap<String, Vec<u8>>;

/// The files of `archives`, after the checks that every result must pass.
pub fn read(kind: ArchiveKind, archives: &[&[u8]]) -> Result<Contents> {
    let mut tree = Tree::new()?;
    for archive in archives {
        let file = scratch_file()?;
        fs::write(&file, archive).unwrap();
        if !unpack(file.path(), kind, &mut tree)? {
            return Err(failed("it is no archive"));
        }
    }
    let files = tree.select("")?;
    if let Some((_, why)) = files.broken_links("").next() {
        return Err(failed(why));
    }
    for (path, _) in files.iter() {
        assert!(path.split('/').all(|part| !["", ".", ".."].contains(&part) && !part.contains('\0')), "{path:?}");
    }
    assert!(files.iter().count() <= limits::ENTRIES);
    assert!(files.iter().map(|(_, content)| content.len() as u64).sum::<u64>() <= limits::SELECTED);
    Ok(files.iter().map(|(path, content)| (path.to_owned(), content.to_vec())).collect())
}

/// Generates a path of up to two folders and one of `names`.
fn tidy_path(input: &mut Input, names: &str) -> String {
    input.many(0, 2, |input| input.word("d/ e/")).concat() + input.word(names)
}

fn wild_path(input: &mut Input) -> String {
    let long = "long".repeat(30);
    let folders =
        input.many(0, 3, |input| input.pick(&["d", "d", "e", "a", "é", ".", "..", "", "...", &long]).to_owned() + "/");
    folders.concat() + input.word("a b c ..a d")
}

fn tidy_files(input: &mut Input) -> Contents {
    input.many(1, 5, |input| (tidy_path(input, "a b c"), [vec![1], input.bytes(8)].concat())).into_iter().collect()
}

fn entries(files: &Contents) -> Vec<(String, Item)> {
    files.iter().map(|(path, content)| (path.clone(), Item::File(content.clone()))).collect()
}

/// The expected files, or `None` if a name leaves the folder, or an earlier file is where a later one needs a folder.
fn model(files: &[(String, Vec<u8>)]) -> Option<Contents> {
    let mut all = BTreeMap::<PathBuf, _>::new();
    for (name, content) in files {
        let mut path = PathBuf::new();
        for part in Path::new(name).components() {
            match part {
                Component::Normal(part) => path.push(part),
                Component::CurDir => {}
                Component::ParentDir if path.pop() => {}
                _ => return None,
            }
        }
        all.retain(|other, _| !other.starts_with(&path));
        all.insert(path, content.clone());
    }
    let clash = all.keys().any(|path| path.ancestors().skip(1).any(|folder| all.contains_key(folder)));
    (!clash).then(|| all.into_iter().map(|(path, content)| (path.display().to_string(), content)).collect())
}

fn files_come_out_under_their_names_or_not_at_all(input: &mut Input) -> Option<()> {
    let (format, files) = (input.pick(FORMATS), input.many(0, 5, |input| (wild_path(input), input.bytes(8))));
    let entries: Vec<_> = files.iter().map(|(name, content)| (name.clone(), Item::File(content.clone()))).collect();
    let found = read(ArchiveKind::Plain, &[&pack(format, &entries)?]).ok();
    assert_eq!(found, model(&files), "{format:?} of {files:?}");
    found.map(drop)
}

fn links_lead_where_the_kernel_says(input: &mut Input) -> Option<()> {
    let files = tidy_files(input);
    let target = |input: &mut Input| input.many(1, 3, |input| input.word("d e .. .. . a b l m")).join("/");
    // No entry's folder is named like a link, so nothing is written through one.
    let links = BTreeMap::from_iter(input.many(1, 2, |input| (tidy_path(input, "l m"), target(input))));
    let mut entries = entries(&files);
    entries.extend(links.iter().map(|(path, target)| (path.clone(), Item::Symlink(target.clone()))));
    let found = read(ArchiveKind::Plain, &[&pack(input.pick(FORMATS), &entries)?]).ok()?;

    let folder = scratch().unwrap();
    let root = folder.path().join("root");
    for (path, item) in &entries {
        let path = root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        match item {
            Item::File(content) => fs::write(path, content).unwrap(),
            Item::Symlink(target) => std::os::unix::fs::symlink(target, path).unwrap(),
            _ => {}
        }
    }
    assert!(files.iter().all(|(path, content)| found.get(path) == Some(content)), "{entries:?}");
    for path in found.keys().chain(links.keys()) {
        // Unlike hubcap, the kernel refuses `missing/..`.
        let Ok(real) = root.join(path).canonicalize() else { continue };
        assert!(real.starts_with(&root), "{path} of {entries:?}");
        assert_eq!(found.get(path), fs::read(real).ok().as_ref(), "{path} of {entries:?}");
    }
    Some(())
}

fn whiteouts_hide_only_lower_layers(input: &mut Input) -> Option<()> {
    let (lower, upper) = (tidy_files(input), tidy_files(input));
    let (mut expected, mut layer) = (lower.clone(), entries(&upper));
    for whiteout in input.many(1, 3, |input| tidy_path(input, ".wh.a .wh.b .wh.d .wh..wh..opq")) {
        let hidden = whiteout.replace(".wh..wh..opq", "").replace(".wh.", "");
        expected.retain(|path, _| !Path::new(path).starts_with(&hidden));
        layer.insert(input.below(layer.len() + 1), (whiteout, Item::File(Vec::new())));
    }
    expected.extend(upper);
    let found = read(ArchiveKind::Layer, &[&pack(Format::Gzip, &entries(&lower))?, &pack(Format::Tar, &layer)?]);
    assert_eq!(found, Ok(expected), "{layer:?} over {lower:?}");
    Some(())
}

/// Damage must not drop files silently, because an object that is missing from a source is pruned from the cluster.
fn damage_is_noticed(input: &mut Input) -> Option<()> {
    let (format, mut files) = (input.pick(FORMATS), tidy_files(input));
    if input.any() {
        let inner = input.many(0, 1, |_| ("x".into(), Item::File(vec![1])));
        // An empty tar is all zeros, so nothing could tell a blank header before it from the end.
        let formats = if inner.is_empty() { &FORMATS[1..] } else { FORMATS };
        files.insert("inner".into(), pack(input.pick(formats), &inner)?);
    }
    let whole = pack(format, &entries(&files))?;
    let mut damaged = input.damage(&whole);
    let (cut, zip) = (damaged.len() < whole.len(), matches!(format, Format::Zip(_)));
    if !cut && !zip && input.any() {
        damaged = whole;
        let block = input.below(damaged.len().div_ceil(512));
        damaged.chunks_mut(512).nth(block)?.fill(0);
    }
    match read(ArchiveKind::Plain, &[&damaged]) {
        Err(failure) => assert_ne!(failure.reason, Reason::InternalError, "{failure}"),
        Ok(found) if cut => assert_eq!(found, files, "{format:?}"),
        // A zip has checksums only of its contents, and a tar only of its headers.
        Ok(found) if zip => assert!(found.values().all(|it| files.values().any(|file| file == it)), "{found:?}"),
        Ok(found) if format == Format::Tar => assert!(found.keys().eq(files.keys()), "{found:?} of {files:?}"),
        // Zeros at the start are an empty tar.
        Ok(found) => assert!(found == files || damaged.starts_with(&[0; 512]), "{found:?} of {files:?}"),
    }
    Some(())
}

fn links_cannot_pass_the_size_limit(input: &mut Input) -> Option<()> {
    let (links, link) = (input.pick(&[1, 128, 300]), input.pick(&[Item::HardLink, Item::Symlink]));
    let mut entries = vec![("a".to_owned(), Item::File(vec![0; limits::MIB as usize]))];
    entries.extend((0..links).map(|index| (index.to_string(), link("a".into()))));
    match read(ArchiveKind::Plain, &[&pack(Format::Tar, &entries)?]) {
        Ok(found) => assert_eq!((links, found.len()), (1, 2)),
        Err(failure) => assert!(links > 1 && failure.message.contains("limit of 128 MiB"), "{failure}"),
    }
    Some(())
}

fn any_bytes_stay_inside_the_folder_and_the_limits(input: &mut Input) -> Option<()> {
    let (format, kind) = (input.pick(FORMATS), input.pick(&[ArchiveKind::Plain, ArchiveKind::Layer]));
    let entry = |input: &mut Input| {
        let item = match input.below(6) {
            0..3 => Item::File(input.bytes(40)),
            3 => Item::Folder,
            4 => Item::Symlink(wild_path(input)),
            _ => Item::HardLink(wild_path(input)),
        };
        (wild_path(input) + input.pick(&["", "", "", "/", "/..", "/.wh.", "/.wh...", "\\..\\.."]), item)
    };
    let mut bytes = pack(format, &input.many(1, 4, entry))?;
    if format == Format::Tar && input.any() {
        // The name, size, type, link, version, prefix or sparse map of a header.
        let at = 512 * input.below(bytes.len() / 512) + input.pick(&[0, 124, 128, 156, 157, 262, 345, 386, 482]);
        let new = if input.any() { input.bytes(12) } else { input.word("L K x g S 7 3 77777777777 / ../").into() };
        bytes[at..at + new.len()].copy_from_slice(&new);
    } else {
        bytes = input.mutate(bytes, &["../", "/", "\0", "PK\x05\x06", "PK\x06\x06", "PK\x01\x02"]);
    }
    fix_checksums(&mut bytes);
    let found = read(kind, &[&bytes]);
    found.inspect_err(|failure| assert_ne!(failure.reason, Reason::InternalError, "{failure}")).ok().map(drop)
}
