//! Errors and warnings about a spec, ready to print.

use std::fmt::{self, Display};

use miette::{
    LabeledSpan, MietteError, MietteSpanContents, Severity, SourceCode, SourceSpan, SpanContents,
};

use crate::location::Span;
use crate::text::{is_control, printable};
use crate::{Location, MAX_SPEC_BYTES, Source};

/// How many errors, and how many warnings, one run reports.
pub const MAX_PROBLEMS: usize = 100;

#[derive(Clone, Debug)]
pub struct Problem(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    severity: Severity,
    message: String,
    help: Option<String>,
    file: Option<String>,
    excerpt: Option<Excerpt>,
}

impl Problem {
    pub fn error(message: impl Display) -> Problem {
        let message = printable(&message.to_string());
        Problem(Box::new(Details {
            severity: Severity::Error,
            message,
            help: None,
            file: None,
            excerpt: None,
        }))
    }

    pub fn warning(message: impl Display) -> Problem {
        let mut problem = Problem::error(message);
        problem.0.severity = Severity::Warning;
        problem
    }

    /// Adds the next step.
    pub fn with_help(mut self, help: impl Display) -> Problem {
        self.0.help = Some(printable(&help.to_string()));
        self
    }

    pub fn at(mut self, source: &Source, span: Span) -> Problem {
        self.0.excerpt = Some(Excerpt::new(source, span));
        self.in_file(&source.name)
    }

    pub fn in_file(mut self, name: &str) -> Problem {
        self.0.file = Some(name.to_owned());
        self
    }

    pub fn is_error(&self) -> bool {
        self.0.severity == Severity::Error
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn help(&self) -> Option<&str> {
        self.0.help.as_deref()
    }

    pub fn location(&self) -> Option<Location> {
        Some(Location { file: self.0.file.clone()?, line: self.0.excerpt.as_ref()?.line })
    }

    /// `file:line: message (help)`.
    pub fn one_line(&self) -> String {
        let place = self.location().map(|location| format!("{location}: ")).unwrap_or_default();
        let help = self.0.help.as_ref().map(|help| format!(" ({help})")).unwrap_or_default();
        format!("{place}{self}{help}")
    }
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // With no excerpt, nothing else would name the file.
        if let (Some(file), None) = (&self.0.file, &self.0.excerpt) {
            write!(f, "{}: ", printable(file))?;
        }
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Problem {}

impl miette::Diagnostic for Problem {
    fn severity(&self) -> Option<Severity> {
        Some(self.0.severity)
    }

    fn help<'a>(&'a self) -> Option<Box<dyn Display + 'a>> {
        Some(Box::new(self.0.help.as_ref()?))
    }

    fn source_code(&self) -> Option<&dyn SourceCode> {
        Some(self.0.excerpt.as_ref()?)
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        let label = LabeledSpan::new_primary_with_span(
            Some("here".to_owned()),
            self.0.excerpt.as_ref()?.mark,
        );
        Some(Box::new(std::iter::once(label)))
    }
}

/// The text around a problem. Keeping only this makes a problem small, keeps a spec that is one long line
/// of JSON off the screen, and gives one place to strip terminal escapes.
#[derive(Clone, Debug)]
struct Excerpt {
    file: String,
    text: String,
    mark: SourceSpan,
    line: usize,
    lines_skipped: usize,
}

impl Excerpt {
    const REACH: usize = 240;

    fn new(source: &Source, span: Span) -> Excerpt {
        let text = source.text.as_str();
        let start = text.floor_char_boundary(span.start);
        let from = text.floor_char_boundary(start.saturating_sub(Self::REACH));
        let to = text.floor_char_boundary(start + Self::REACH);
        let end = text.floor_char_boundary(span.end).clamp(start, to);
        let end = text[start..end].find(['\r', '\n']).map_or(end, |length| start + length);

        let before = clean(&text[from..start]);
        let before = before
            .split_once('\n')
            .filter(|_| from > 0)
            .map_or(before.as_str(), |(_, whole_lines)| whole_lines);
        let marked = clean(&text[start..end]);
        Excerpt {
            file: printable(&source.name),
            text: format!("{before}{marked}{}", clean(&text[end..to])),
            mark: (before.len(), marked.len()).into(),
            line: span.line,
            lines_skipped: span.line.saturating_sub(1 + before.matches('\n').count()),
        }
    }
}

fn clean(text: &str) -> String {
    let shown = |c| match c {
        '\r' | '\n' => '\n',
        '\t' => '\t',
        _ if is_control(c) => char::REPLACEMENT_CHARACTER,
        _ => c,
    };
    text.replace("\r\n", "\n").chars().map(shown).collect()
}

impl SourceCode for Excerpt {
    fn read_span<'a>(
        &'a self,
        span: &SourceSpan,
        before: usize,
        after: usize,
    ) -> Result<Box<dyn SpanContents<'a> + 'a>, MietteError> {
        let found = self.text.read_span(span, before, after)?;
        Ok(Box::new(MietteSpanContents::new_named(
            self.file.clone(),
            found.data(),
            *found.span(),
            found.line() + self.lines_skipped,
            found.column(),
            found.line_count(),
        )))
    }
}

impl Source {
    /// Decodes UTF-8, or UTF-16 that starts with a byte order mark.
    pub fn from_bytes(name: String, bytes: &[u8]) -> Result<Source, Problem> {
        if bytes.len() > MAX_SPEC_BYTES {
            return Err(too_large().in_file(&name));
        }
        match encoding_rs::UTF_8.decode(bytes) {
            (text, _, false) => Ok(Source { name, text: text.into_owned() }),
            (text, _, true) => {
                let before = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
                let source = Source { name, text: text.to_string() };
                Err(not_text(&source, before.len()))
            }
        }
    }
}

pub(crate) fn too_large() -> Problem {
    Problem::error(format!("the spec is larger than {} MiB", MAX_SPEC_BYTES >> 20))
        .with_help("move settings that nodes share to their pool, and pick nodes with `match`")
}

pub(crate) fn not_text(source: &Source, offset: usize) -> Problem {
    let line = 1 + source.text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
    Problem::error("the file is not UTF-8 text")
        .with_help("save it as UTF-8")
        .at(source, Span { file: 0, start: offset, end: offset, line })
}
