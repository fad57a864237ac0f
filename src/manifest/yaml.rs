//! Builds values from YAML parser events, with kubectl's rules for keys, anchors and merges.

use std::{borrow::Cow, collections::HashMap};

use granit_parser::{ErrorKind, Event, Marker, Parser, ScalarStyle, ScanError, Tag};
use serde_json::{Map, Value};

use super::limits::{Weight, check_depth, entry_memory, item_memory, text_memory, too_deep};
use super::{Budget, Dialect, Documents, ParseError, hints, scalar::Scalar, text::position, yaml11};

pub(super) fn read(text: &str, dialect: Dialect, budget: &mut Budget) -> Result<Documents, ParseError> {
    // The parser takes a NUL for the end of the input, which would silently drop every later object.
    if let Some(offset) = text.find('\0') {
        let position = Some(position(text, offset));
        return Err(ParseError { problem: "the text holds a NUL character".into(), position });
    }
    let (mut text, separators) = yaml11::break_lines(text);
    let mut retries = yaml11::retries(&text);
    let options = granit_parser::options! {
        emit_comments: false,
        block_scalar_eof_without_line_feed: dialect == Dialect::Ytt,
    };
    loop {
        let mut builder = Builder { separators, budget: budget.clone(), ..Builder::default() };
        let mut error = None;
        for parsed in Parser::new_from_str_with_options(&text, options.clone()) {
            match parsed {
                Ok((event, span)) => builder.take(event, span.start.line()).map_err(|why| at(&span.start, why))?,
                Err(found) => error = Some(found),
            }
        }
        let Some(error) = error else {
            *budget = builder.budget;
            return Ok(builder.documents);
        };
        std::mem::take(&mut builder.budget).abandon(budget);
        drop(builder);
        if retries == 0 || !yaml11::repair(&mut text, &error) {
            return Err(syntax(&error, &text));
        }
        retries -= 1;
    }
}

pub(super) fn may_have_comment(text: &str, start: &str) -> bool {
    Parser::new_from_str(text).any(|parsed| match parsed {
        Ok((Event::Comment(comment, _), _)) => comment.starts_with(start),
        other => other.is_err(),
    })
}

fn syntax(error: &ScanError, text: &str) -> ParseError {
    let mut problem: String = match error.kind() {
        ErrorKind::UnexpectedCharacter { .. } => "this character cannot stand here without quotes".into(),
        ErrorKind::RecursionLimitExceeded => too_deep(),
        _ => error.info(),
    };
    problem.extend(hints::for_syntax_error(text, error.marker().line()));
    at(error.marker(), problem)
}

fn at(marker: &Marker, problem: String) -> ParseError {
    ParseError { problem, position: Some((marker.line(), marker.col() + 1)) }
}

/// A finished node. A scalar is converted only once it is known to be a key or a value.
#[derive(Clone)]
enum Node<'a> {
    Scalar(Scalar<'a>),
    MergeKey,
    Collection(Value),
}

impl Node<'_> {
    fn into_value(self) -> Result<Value, String> {
        match self {
            Self::Scalar(scalar) => scalar.into_value(),
            Self::MergeKey => Ok("<<".into()),
            Self::Collection(value) => Ok(value),
        }
    }

    fn weight(&self) -> Weight {
        match self {
            Self::Collection(value) => Weight::of(value),
            Self::Scalar(Scalar::Text(text)) => Weight::of_scalar(Some(text)),
            _ => Weight::of_scalar(None),
        }
    }
}

enum Open {
    List(Vec<Value>),
    Map(Map<String, Value>, Awaiting),
}

enum Awaiting {
    Key,
    ValueOf(String),
    Merge,
}

#[derive(Default)]
struct Builder<'a> {
    /// Whether [`yaml11::break_lines`] has put breaks after separators.
    separators: bool,
    budget: Budget,
    /// The collections that have not ended, each with its anchor or 0.
    open: Vec<(Open, usize)>,
    anchors: HashMap<usize, (Node<'a>, Weight)>,
    line: usize,
    documents: Documents,
}

impl<'a> Builder<'a> {
    fn take(&mut self, event: Event<'a>, line: usize) -> Result<(), String> {
        if self.open.is_empty() {
            self.line = line;
        }
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                let text = if self.separators { yaml11::join_lines(&text, style).into() } else { text };
                self.finish(scalar(text, style, tag.as_deref())?, anchor)
            }
            Event::SequenceStart(_, anchor, _) => self.start(Open::List(Vec::new()), anchor),
            Event::MappingStart(_, anchor, _) => self.start(Open::Map(Map::new(), Awaiting::Key), anchor),
            Event::SequenceEnd | Event::MappingEnd => match self.open.pop() {
                Some((Open::List(items), anchor)) => self.finish(Node::Collection(items.into()), anchor),
                Some((Open::Map(map, _), anchor)) => self.finish(Node::Collection(map.into()), anchor),
                None => Ok(()),
            },
            Event::Alias(anchor) => {
                let (node, weight) = self.anchors.get(&anchor).ok_or("an alias is inside its own anchor")?;
                check_depth(self.open.len() + weight.depth)?;
                self.budget.spend_copy(*weight)?;
                match node.clone() {
                    Node::MergeKey => self.finish(Node::Scalar(Scalar::Text("<<".into())), 0),
                    node => self.finish(node, 0),
                }
            }
            Event::DocumentEnd => {
                self.anchors.clear();
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn start(&mut self, collection: Open, anchor: usize) -> Result<(), String> {
        self.open.push((collection, anchor));
        check_depth(self.open.len())
    }

    fn finish(&mut self, node: Node<'a>, anchor: usize) -> Result<(), String> {
        if anchor != 0 {
            let weight = node.weight();
            self.budget.spend_copy(weight)?;
            self.anchors.insert(anchor, (node.clone(), weight));
        }
        let text = if let Node::Scalar(Scalar::Text(text)) = &node { text_memory(text.len()) } else { 0 };
        let slot = match self.open.last() {
            Some((Open::List(items), _)) => item_memory(items.len()),
            Some((Open::Map(map, Awaiting::Key), _)) => entry_memory(map.len()),
            _ => 0,
        };
        self.budget.spend_memory(text + slot)?;
        match self.open.last_mut() {
            None => {
                let document = node.into_value()?;
                if !document.is_null() {
                    self.budget.spend_document()?;
                    self.documents.push((self.line, document));
                }
            }
            Some((Open::List(items), _)) => items.push(node.into_value()?),
            Some((Open::Map(map, awaiting), _)) => match std::mem::replace(awaiting, Awaiting::Key) {
                Awaiting::Key => {
                    *awaiting = match node {
                        Node::Scalar(scalar) => Awaiting::ValueOf(scalar.into_key()?),
                        Node::MergeKey => Awaiting::Merge,
                        Node::Collection(_) => return Err(COMPLEX_KEY.into()),
                    };
                    return Ok(());
                }
                Awaiting::ValueOf(key) => drop(map.insert(key, node.into_value()?)),
                Awaiting::Merge => merge(map, node.into_value()?)?,
            },
        }
        self.budget.spend_values(1)
    }
}

const COMPLEX_KEY: &str = "a key is a list or a map; if this is a template, it needs a step that renders it";

fn scalar<'a>(text: Cow<'a, str>, style: ScalarStyle, tag: Option<&Tag>) -> Result<Node<'a>, String> {
    let plain = style == ScalarStyle::Plain;
    Ok(match tag.map(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:")) {
        None if plain && text == "<<" => Node::MergeKey,
        None if plain => Node::Scalar(Scalar::plain(text)),
        Some(Some(name)) if name == "merge" && text == "<<" => Node::MergeKey,
        Some(Some(name)) => Node::Scalar(Scalar::tagged(&name, text)?),
        None | Some(None) => Node::Scalar(Scalar::Text(text)),
    })
}

/// Unlike the YAML specification, kubectl lets a merge replace the keys that come before it.
fn merge(map: &mut Map<String, Value>, merged: Value) -> Result<(), String> {
    let sources = match merged {
        Value::Array(sources) => sources,
        source => vec![source],
    };
    for source in sources.into_iter().rev() {
        let Value::Object(source) = source else { return Err("`<<` needs a map or a list of maps".into()) };
        map.extend(source);
    }
    Ok(())
}
