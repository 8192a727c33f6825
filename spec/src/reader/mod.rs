//! Reading typed values out of the tree while collecting every problem on the way.
//!
//! A method that returns `None` has already reported why, so its caller only has to carry on.

pub mod attachments;
pub mod common;
mod source;

use std::collections::HashSet;
use std::fmt::Display;

use crate::shape::Section;
use crate::text::{closest, is_control, quote, suggest};
use crate::tree::{Kind, Node, Pair, Span};
use crate::{Location, MAX_PROBLEMS, Problem, Source};

const MAX_TEXT_BYTES: usize = 4096;
/// The greatest weight of one section, such as a pool's `labels` or `rollout`.
const MAX_SECTION_WEIGHT: usize = 256 << 10;
pub const SPEC: &str = "the spec";

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Proposed,
    Stored,
}

pub struct Reader<'a> {
    standing: Standing,
    faults: Capped,
    sources: &'a [Source],
    errors: Capped,
    warnings: Capped,
    pub attachments: attachments::Attachments,
}

#[derive(Default)]
struct Capped {
    problems: Vec<(Span, Problem)>,
    /// An anchor or a default is met many times, but its mistakes are worth one report.
    seen: HashSet<(Span, String)>,
    overflowed: bool,
}

impl Capped {
    fn add(&mut self, span: Span, message: String, build: impl FnOnce(&str) -> Problem) {
        let key = (span, message);
        if self.seen.contains(&key) {
            return;
        }
        if self.problems.len() == MAX_PROBLEMS {
            self.overflowed = true;
            return;
        }
        self.problems.push((span, build(&key.1)));
        self.seen.insert(key);
    }
}

/// A map whose keys have been checked against a fixed set.
pub struct Record<'n> {
    node: &'n Node,
    what: &'static str,
    /// Keys that are absent only because of a mistake that has been reported.
    excused: Vec<&'static str>,
}

impl<'n> Record<'n> {
    /// The value of `key`, unless it is absent or null.
    pub fn get(&self, key: &str) -> Option<&'n Node> {
        self.node.get(key).filter(|value| !value.is_null())
    }

    pub fn pair(&self, key: &str) -> Option<&'n Pair> {
        self.node.as_map()?.iter().find(|pair| &*pair.key == key)
    }

    pub fn file(&self) -> usize {
        self.node.span.file
    }

    pub fn is_excused(&self, key: &str) -> bool {
        self.excused.contains(&key)
    }
}

impl<'a> Reader<'a> {
    pub fn new(sources: &'a [Source], standing: Standing) -> Self {
        Reader {
            standing,
            faults: Capped::default(),
            sources,
            errors: Capped::default(),
            warnings: Capped::default(),
            attachments: Default::default(),
        }
    }

    pub fn error(&mut self, span: Span, message: impl Display, help: impl Display) {
        let source = &self.sources[span.file];
        self.errors.add(span, message.to_string(), |message| {
            Problem::error(message).with_help(help).at(source, span)
        });
    }

    /// An error by a rule that some release did not have. The caller keeps the value, since a stored spec
    /// must go on meaning what it meant.
    pub fn forbid(&mut self, span: Span, message: impl Display, help: impl Display) {
        let source = &self.sources[span.file];
        let list = match self.standing {
            Standing::Proposed => &mut self.errors,
            Standing::Stored => &mut self.faults,
        };
        list.add(span, message.to_string(), |message| {
            Problem::error(message).with_help(help).at(source, span)
        });
    }

    pub fn faults(&self) -> Vec<String> {
        self.faults.problems.iter().map(|(_, problem)| problem.one_line()).collect()
    }

    /// The help is made only if it will be shown: a search of the catalog is too slow to waste.
    pub fn warn<H: Display>(
        &mut self,
        span: Span,
        message: impl Display,
        help: impl FnOnce() -> H,
    ) {
        let source = &self.sources[span.file];
        self.warnings.add(span, message.to_string(), |message| {
            Problem::warning(message).with_help(help()).at(source, span)
        });
    }

    pub fn fail<T>(&mut self, span: Span, message: impl Display, help: impl Display) -> Option<T> {
        self.error(span, message, help);
        None
    }

    /// For a value that may be a secret: the message gives its place, and does not show its line.
    pub fn fail_unquoted<T>(&mut self, span: Span, message: &str, help: &str) -> Option<T> {
        let (file, message) =
            (&self.sources[span.file].name, format!("line {}: {message}", span.line));
        self.errors
            .add(span, message, |message| Problem::error(message).with_help(help).in_file(file));
        None
    }

    /// Takes over an error that was found while parsing a file.
    pub fn adopt(&mut self, file: usize, problem: Problem) {
        let line = problem.location().map_or(0, |location| location.line);
        self.errors.add(Span { file, line, ..Span::default() }, problem.one_line(), |_| problem);
    }

    pub fn has_errors(&self) -> bool {
        !self.errors.problems.is_empty()
    }

    /// Every problem, in the order of the text.
    pub fn finish(self) -> Vec<Problem> {
        let mut all = self.errors.problems;
        all.extend(self.warnings.problems);
        all.sort_by_key(|(span, _)| (span.file, span.line, span.start));
        let more = |kind| format!("only the first {MAX_PROBLEMS} {kind} are shown");
        let notes = [
            self.warnings.overflowed.then(|| Problem::warning(more("warnings"))),
            self.errors.overflowed.then(|| Problem::error(more("errors"))),
        ];
        let notes =
            notes.into_iter().flatten().map(|note| note.with_help("fix these to see the rest"));
        all.into_iter().map(|(_, problem)| problem).chain(notes).collect()
    }

    pub fn location(&self, span: Span) -> Location {
        Location { file: self.sources[span.file].name.clone(), line: span.line }
    }

    pub fn duplicate(&mut self, what: impl Display, span: Span, first: Span) {
        self.error(
            span,
            format!("duplicate {what}"),
            format!("it is also at {}; keep one", self.location(first)),
        );
    }

    /// Reports a typed error, whose text is a cause and, after the last semicolon, the next step.
    pub fn check<T>(
        &mut self,
        span: Span,
        what: &str,
        result: Result<T, impl Display>,
    ) -> Option<T> {
        let error = match result {
            Ok(value) => return Some(value),
            Err(error) => error.to_string(),
        };
        let (cause, help) = error.rsplit_once("; ").unwrap_or((&error, "correct the value"));
        self.fail(span, format!("{what}: {cause}"), help)
    }

    pub fn check_size(&mut self, node: &Node, what: &str) -> Option<()> {
        if node.weight() <= MAX_SECTION_WEIGHT {
            return Some(());
        }
        self.fail(
            node.span,
            format!("{what} is larger than {} KiB", MAX_SECTION_WEIGHT >> 10),
            "remove some of it",
        )
    }

    /// Text that is safe to put on one line of a unit file or a terminal.
    pub fn safe<'n>(&mut self, text: &'n str, span: Span, what: &str) -> Option<&'n str> {
        if text.len() > MAX_TEXT_BYTES {
            return self.fail(
                span,
                format!("{what} is longer than {MAX_TEXT_BYTES} bytes"),
                "shorten it",
            );
        }
        if text.contains(is_control) {
            let message =
                format!("{what}: {} holds a newline or another control character", quote(text));
            return self.fail(
                span,
                message,
                "write it on one line; to fold a long value, use `>-`",
            );
        }
        Some(text)
    }

    pub fn text<'n>(&mut self, node: &'n Node, what: &str) -> Option<&'n str> {
        match node.as_str() {
            Some(text) => self.safe(text, node.span, what),
            None => self.wrong_shape(
                node,
                what,
                "a single value",
                "write one value, in quotes if it holds `: ` or starts with a bracket",
            ),
        }
    }

    pub fn parse<T, E: Display>(
        &mut self,
        node: &Node,
        what: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        let text = self.text(node, what)?;
        self.check(node.span, what, parse(text))
    }

    pub fn optional<T, E: std::fmt::Display>(
        &mut self,
        record: &Record,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        self.parse(record.get(key)?, &format!("`{key}`"), parse)
    }

    pub fn required<T, E: std::fmt::Display>(
        &mut self,
        record: &Record,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        self.require(record, key)?;
        self.optional(record, key, parse)
    }

    /// Text that passes `check`, as written.
    pub fn checked<E: Display>(
        &mut self,
        node: &Node,
        what: &str,
        check: fn(&str) -> Result<(), E>,
    ) -> Option<String> {
        self.parse(node, what, |text| check(text).map(|()| text.to_owned()))
    }

    /// The items of a list. A single value is a list of one, and null a list of none.
    pub fn list<'n>(&mut self, node: Option<&'n Node>, what: &str) -> &'n [Node] {
        let Some(node) = node else { return &[] };
        match &node.kind {
            Kind::Null => &[],
            Kind::Scalar { .. } => std::slice::from_ref(node),
            Kind::List(items) => items,
            Kind::Map(_) => self
                .wrong_shape(node, what, "a list", "start each entry with `- `")
                .unwrap_or_default(),
        }
    }

    pub fn map<'n>(&mut self, node: &'n Node, what: &str) -> Option<&'n [Pair]> {
        match &node.kind {
            Kind::Null => Some(&[]),
            Kind::Map(pairs) => Some(pairs),
            _ => self.wrong_shape(
                node,
                what,
                "a map",
                "write `key: value` entries, with a space after the colon",
            ),
        }
    }

    pub fn record<'n>(
        &mut self,
        node: &'n Node,
        what: &'static str,
        section: &Section,
    ) -> Option<Record<'n>> {
        let mut excused = Vec::new();
        for Pair { key, key_span, .. } in self.map(node, what)? {
            // `x-` keys give anchors a place to live.
            if section.names().any(|it| it == &**key) || (what == SPEC && key.starts_with("x-")) {
                continue;
            }
            if self.errors.overflowed {
                break;
            }
            excused.extend(closest(key, section.names()));
            self.error(
                *key_span,
                format!("unknown key {} in {what}", quote(key)),
                suggest(key, &Vec::from_iter(section.names())),
            );
        }
        Some(Record { node, what, excused })
    }

    pub fn require<'n>(&mut self, record: &Record<'n>, key: &str) -> Option<&'n Node> {
        let value = record.get(key);
        if value.is_none() && !record.is_excused(key) {
            self.error(
                record.node.span,
                format!("{} has no `{key}`", record.what),
                format!("add `{key}:`"),
            );
        }
        value
    }

    fn wrong_shape<T>(&mut self, node: &Node, what: &str, expected: &str, help: &str) -> Option<T> {
        let found = match &node.kind {
            Kind::Null => "empty".to_owned(),
            Kind::Scalar { text, .. } => quote(text),
            Kind::List(_) => "a list".to_owned(),
            Kind::Map(_) => "a map".to_owned(),
        };
        self.fail(node.span, format!("{what} must be {expected}, but is {found}"), help)
    }
}
