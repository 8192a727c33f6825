//! YAML or JSON as one tree of source text and spans.
//!
//! No scalar is given a type here, so `1.10`, `007` and `no` stay as written. Aliases and merge keys are
//! resolved. An alias shares its anchor's node, and what it would cost to walk is counted against a limit.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_saphyr::granit_parser as yaml;
use serde_saphyr::granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, Tag};

pub use crate::location::Span;
use crate::text::quote;
use crate::{MAX_PROBLEMS, MAX_SPEC_BYTES, Problem, Source, problem};

pub const MAX_DEPTH: usize = 64;
/// Keys, scalars, lists and maps as written.
pub const MAX_VALUES: usize = 2_000_000;
/// The greatest [`Node::weight`] of everything that is read together.
pub const MAX_WEIGHT: usize = 128 << 20;
const WEIGHT_PER_VALUE: usize = 16;

#[derive(Clone, Debug)]
pub struct Node {
    /// For an alias, the span of what it refers to.
    pub span: Span,
    pub kind: Kind,
    weight: usize,
    depth: usize,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Null,
    /// `plain` means written without quotes, where other YAML readers would guess a type.
    Scalar {
        text: Arc<str>,
        plain: bool,
    },
    List(Arc<[Node]>),
    /// Unique keys in file order, followed by those that `<<` brought in.
    Map(Arc<[Pair]>),
}

#[derive(Clone, Debug)]
pub struct Pair {
    pub key: Arc<str>,
    pub key_span: Span,
    pub value: Node,
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(self.kind, Kind::Null)
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Kind::Scalar { text, .. } = &self.kind { Some(text) } else { None }
    }

    pub fn as_list(&self) -> Option<&[Node]> {
        if let Kind::List(items) = &self.kind { Some(items) } else { None }
    }

    pub fn as_map(&self) -> Option<&[Pair]> {
        if let Kind::Map(pairs) = &self.kind { Some(pairs) } else { None }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.as_map()?.iter().find(|pair| &*pair.key == key).map(|pair| &pair.value)
    }

    /// The size with every alias written out: the bytes of text, and 16 more for each value.
    pub fn weight(&self) -> usize {
        self.weight
    }
}

#[derive(Debug, Default)]
pub struct Parsed {
    /// The documents that are not empty.
    pub documents: Vec<Node>,
    /// Errors that did not stop the reading, such as duplicate keys.
    pub problems: Vec<Problem>,
}

/// What has been read so far. The files of a folder share one, so that the limits hold for the whole.
#[derive(Default)]
pub(crate) struct Usage {
    values: usize,
    weight: usize,
}

impl Usage {
    pub fn is_exceeded(&self) -> bool {
        self.values > MAX_VALUES || self.weight > MAX_WEIGHT
    }
}

pub fn parse(source: &Source) -> Result<Parsed, Problem> {
    parse_file(source, 0, &mut Usage::default())
}

/// Another tool's file. Its maps keep their repeated keys, and any key or tag will do.
pub fn parse_foreign(source: &Source) -> Result<Vec<Node>, Problem> {
    let parsed = build(source, 0, &mut Usage::default(), Dialect::Foreign)?;
    parsed.problems.into_iter().next().map_or(Ok(parsed.documents), Err)
}

pub(crate) fn parse_file(
    source: &Source,
    file: usize,
    usage: &mut Usage,
) -> Result<Parsed, Problem> {
    build(source, file, usage, Dialect::Spec)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Dialect {
    Spec,
    Foreign,
}

fn build(
    source: &Source,
    file: usize,
    usage: &mut Usage,
    dialect: Dialect,
) -> Result<Parsed, Problem> {
    if source.text.len() > MAX_SPEC_BYTES {
        return Err(problem::too_large().in_file(&source.name));
    }
    // UTF-16 without its mark, or a file that was cut short by a crash.
    if let Some(offset) = source.text.find('\0') {
        return Err(problem::not_text(source, offset));
    }
    let mut builder = Builder {
        source,
        file,
        usage,
        dialect,
        anchors: HashMap::new(),
        open: Vec::new(),
        parsed: Parsed::default(),
    };
    let mut options = yaml::Options::default();
    options.set_emit_comments(false);
    for event in Parser::new_from_str_with_options(&source.text, options) {
        let (event, span) = event.map_err(|error| builder.syntax_error(&error))?;
        builder.take(event, builder.span(span.start, span.end))?;
    }
    Ok(builder.parsed)
}

struct Builder<'a> {
    source: &'a Source,
    file: usize,
    usage: &'a mut Usage,
    dialect: Dialect,
    anchors: HashMap<usize, Node>,
    open: Vec<Open>,
    parsed: Parsed,
}

/// A list or map whose end has not come yet. A map's keys and values alternate.
struct Open {
    span: Span,
    anchor: usize,
    children: Vec<Node>,
}

impl Builder<'_> {
    fn take(&mut self, event: Event<'_>, span: Span) -> Result<(), Problem> {
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                self.check_tag(tag.as_deref(), span);
                let weight = WEIGHT_PER_VALUE + value.len();
                self.spend(weight, span)?;
                let plain = matches!(style, ScalarStyle::Plain { .. })
                    && !tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                let null = plain && matches!(&*value, "" | "~" | "null" | "Null" | "NULL");
                let kind =
                    if null { Kind::Null } else { Kind::Scalar { text: value.into(), plain } };
                self.add(Node { span, kind, weight, depth: 0 }, anchor_id);
            }
            Event::Alias { anchor_id, .. } => {
                let Some(node) = self.anchors.get(&anchor_id).cloned() else {
                    return Err(self.error(
                        span,
                        "this alias is inside its own anchor",
                        "move it out of the anchor",
                    ));
                };
                self.check_depth(node.depth, span)?;
                self.spend(node.weight, span)?;
                self.add(node, 0);
            }
            Event::SequenceStart { anchor_id, tag, .. }
            | Event::MappingStart { anchor_id, tag, .. } => {
                self.check_tag(tag.as_deref(), span);
                self.check_depth(1, span)?;
                self.spend(WEIGHT_PER_VALUE, span)?;
                self.open.push(Open { span, anchor: anchor_id, children: Vec::new() });
            }
            Event::SequenceEnd { .. } => self.close(span, |_, items| Kind::List(items.into())),
            Event::MappingEnd { .. } => self.close(span, Self::pair_up),
            _ => {}
        }
        Ok(())
    }

    fn close(&mut self, end: Span, build: fn(&mut Self, Vec<Node>) -> Kind) {
        let Some(Open { span, anchor, children }) = self.open.pop() else { return };
        let weight = WEIGHT_PER_VALUE + children.iter().map(Node::weight).sum::<usize>();
        let depth = 1 + children.iter().map(|child| child.depth).max().unwrap_or(0);
        let kind = build(self, children);
        self.add(Node { span: Span { end: end.end, ..span }, kind, weight, depth }, anchor);
    }

    fn add(&mut self, node: Node, anchor: usize) {
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        match self.open.last_mut() {
            Some(parent) => parent.children.push(node),
            None if node.is_null() => {}
            None => self.parsed.documents.push(node),
        }
    }

    fn pair_up(&mut self, children: Vec<Node>) -> Kind {
        let mut pairs = Vec::with_capacity(children.len() / 2);
        let mut lines: HashMap<Arc<str>, usize> = HashMap::new();
        let mut merges = Vec::new();
        let mut children = children.into_iter();
        while let (Some(key), Some(value)) = (children.next(), children.next()) {
            let kind = match (key.kind, self.dialect) {
                (Kind::Null, Dialect::Foreign) => {
                    Kind::Scalar { text: "null".into(), plain: false }
                }
                (Kind::List(_) | Kind::Map(_), Dialect::Foreign) => {
                    let written = self.source.text.get(key.span.start..key.span.end);
                    let text = written.filter(|it| it.len() < 200).unwrap_or("{{ … }}");
                    Kind::Scalar { text: text.into(), plain: false }
                }
                (kind, _) => kind,
            };
            let Kind::Scalar { text, plain } = kind else {
                self.note(
                    key.span,
                    "a key must be text",
                    "put it in quotes; if this is a {{ template }}, fill it in first",
                );
                continue;
            };
            if let (Some(first), Dialect::Spec) = (lines.get(&text), self.dialect) {
                self.note(
                    key.span,
                    &format!("duplicate key {}", quote(&text)),
                    &format!("it is also on line {first}; keep one"),
                );
                continue;
            }
            lines.insert(text.clone(), key.span.line);
            if plain && &*text == "<<" {
                merges.extend_from_slice(value.as_list().unwrap_or(std::slice::from_ref(&value)));
            } else {
                pairs.push(Pair { key: text, key_span: key.span, value });
            }
        }
        let mut taken: HashSet<Arc<str>> =
            if merges.is_empty() { HashSet::new() } else { lines.into_keys().collect() };
        for merge in &merges {
            match merge.as_map() {
                Some(more) => {
                    pairs.extend(more.iter().filter(|pair| taken.insert(pair.key.clone())).cloned())
                }
                None => self.note(
                    merge.span,
                    "`<<` can only merge maps",
                    "give it an alias of a map, or a list of them",
                ),
            }
        }
        Kind::Map(pairs.into())
    }

    fn check_tag(&mut self, tag: Option<&Tag>, span: Span) {
        if let Some(tag) =
            tag.filter(|tag| !tag.is_yaml_core_schema() && self.dialect == Dialect::Spec)
        {
            let message = format!("the YAML tag {} has no meaning here", quote(&tag.original()));
            self.note(span, &message, "write the value itself, in quotes if it starts with `!`");
        }
    }

    fn check_depth(&self, more: usize, span: Span) -> Result<(), Problem> {
        if self.open.len() + more > MAX_DEPTH { Err(self.too_deep(span)) } else { Ok(()) }
    }

    fn too_deep(&self, span: Span) -> Problem {
        self.error(
            span,
            &format!("nesting is deeper than {MAX_DEPTH} levels"),
            "check the brackets and indentation",
        )
    }

    fn spend(&mut self, weight: usize, span: Span) -> Result<(), Problem> {
        self.usage.values += 1;
        self.usage.weight += weight;
        let (what, help) = match self.dialect {
            Dialect::Spec => ("the spec", "move settings that nodes share to their pool"),
            Dialect::Foreign => ("the file", "leave out what describes no node"),
        };
        let message = if self.usage.values > MAX_VALUES {
            format!("{what} has more than {MAX_VALUES} values")
        } else if self.usage.weight > MAX_WEIGHT {
            format!("aliases expand {what} to more than {} MiB", MAX_WEIGHT >> 20)
        } else {
            return Ok(());
        };
        Err(self.error(span, &message, help))
    }

    fn syntax_error(&self, error: &ScanError) -> Problem {
        let span = self.span(*error.marker(), *error.marker());
        let nearby =
            self.source.text.lines().skip(span.line.saturating_sub(2)).take(2).collect::<String>();
        let help = match error.kind() {
            ErrorKind::RecursionLimitExceeded => return self.too_deep(span),
            ErrorKind::TabNotAllowed
            | ErrorKind::TabInBlockIndentation
            | ErrorKind::TabInIndentation
            | ErrorKind::TabInPlainScalar => "indent with spaces",
            ErrorKind::UnknownAnchor => {
                "define the anchor earlier in the same document, or put a value that starts with `*` in quotes"
            }
            // What pasting from a web page leaves behind.
            _ if nearby.contains('\u{a0}') => {
                "replace the no-break spaces here or just above with plain ones"
            }
            _ if nearby.contains("```") => "remove the Markdown fence",
            _ if nearby.trim_start().starts_with("//") => "a comment starts with `#`",
            _ => "check the indentation, quotes and brackets here and just above",
        };
        self.error(span, &format!("not valid YAML: {}", error.info()), help)
    }

    fn span(&self, start: yaml::Marker, end: yaml::Marker) -> Span {
        let offset = |marker: yaml::Marker| marker.byte_offset().unwrap_or(marker.index());
        Span { file: self.file, start: offset(start), end: offset(end), line: start.line() }
    }

    fn error(&self, span: Span, message: &str, help: &str) -> Problem {
        Problem::error(message).with_help(help).at(self.source, span)
    }

    fn note(&mut self, span: Span, message: &str, help: &str) {
        if self.parsed.problems.len() <= MAX_PROBLEMS {
            self.parsed.problems.push(self.error(span, message, help));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn own_keys_beat_merged_ones_and_earlier_merges_beat_later() {
        let text =
            "a: &a {x: 1.10, y: a}\nb: &b {y: b, z: b, n: !!str null}\nc: {<<: [*a, *b], z: own}\n";
        let parsed = parse(&Source { name: "a.yaml".into(), text: text.into() }).unwrap();
        let merged = parsed.documents[0].get("c").unwrap();
        let values =
            ["x", "y", "z", "n"].map(|key| merged.get(key).and_then(Node::as_str).unwrap());
        assert_eq!(values, ["1.10", "a", "own", "null"]);
        let span = merged.get("x").unwrap().span;
        assert_eq!((&text[span.start..span.end], span.line), ("1.10", 1));
    }
}
