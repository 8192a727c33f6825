//! YAML and JSON, read the way that the source tool reads them.

use std::mem;
use std::rc::Rc;

use drover_spec::Source;
use drover_spec::text::quote;
use drover_spec::tree::{self, Node};

use crate::placeholder;
use crate::report::Report;
use crate::value::{Field, Kind, Place, Unknown, Value};

/// Lower than a spec's, since here every alias is written out.
const MAX_WEIGHT: usize = 48 << 20;

/// What a key that is written twice means.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Repeats {
    LastWins,
    MapsMerge,
}

/// The error quotes nothing from the file.
pub fn parse(source: &Source) -> Result<Vec<Node>, (Option<Place>, String)> {
    let place = |line| Some(Place { file: source.name.as_str().into(), line });
    let documents = tree::parse_foreign(source).map_err(|problem| {
        let Some(failed) = problem.location() else { return (None, problem.to_string()) };
        let help = problem.help().map(|help| format!("; {help}")).unwrap_or_default();
        match placeholder::line_of_template(&source.text, failed.line) {
            Some(line) => (place(line), "this is an unfilled template; fill it in first".into()),
            None => (place(failed.line), format!("{}{help}", problem.message())),
        }
    })?;
    if documents.iter().map(Node::weight).sum::<usize>() > MAX_WEIGHT {
        let limit = MAX_WEIGHT >> 20;
        return Err((place(1), format!("with its aliases written out, it is over {limit} MiB")));
    }
    Ok(documents)
}

pub fn rke(documents: &[Node], source: &Source, report: &Report) -> Option<Value> {
    let (first, others) = documents.split_first()?;
    if let Some(second) = others.first() {
        let place = Place { file: source.name.as_str().into(), line: second.span.line };
        report.note(&place, "left out this document and any after it: RKE reads only the first");
    }
    // With this key, RKE passes the file through JSON first.
    let api = first.as_map()?.iter().rfind(|pair| &*pair.key == "services").map(|it| &it.value);
    let custom = ["kube-api", "secrets_encryption_config", "custom_config"]
        .iter()
        .fold(api, |node, key| node?.get(key));
    let is_rewritten = custom.is_some_and(|it| !it.is_null());
    let repeats = if is_rewritten { Repeats::LastWins } else { Repeats::MapsMerge };
    Some(value(first, source, repeats, report))
}

pub fn value(node: &Node, source: &Source, repeats: Repeats, report: &Report) -> Value {
    Converter { file: source.name.as_str().into(), text: &source.text, repeats, report }.value(node)
}

struct Converter<'a> {
    file: Rc<str>,
    text: &'a str,
    repeats: Repeats,
    report: &'a Report,
}

impl Converter<'_> {
    fn value(&self, node: &Node) -> Value {
        let kind = match &node.kind {
            tree::Kind::Null => Kind::Null,
            tree::Kind::Scalar { text, .. } => Kind::Text(text.clone()),
            tree::Kind::List(items) => Kind::List(items.iter().map(|it| self.value(it)).collect()),
            tree::Kind::Map(pairs) => self.template(node).unwrap_or_else(|| {
                let field = |pair: &tree::Pair| {
                    let mut value = self.value(&pair.value);
                    value.place.line = pair.key_span.line;
                    Field::new(pair.key.clone(), value)
                };
                Kind::Map(self.unique(pairs.iter().map(field).collect()))
            }),
        };
        Value { place: Place { file: self.file.clone(), line: node.span.line }, kind }
    }

    /// YAML takes `{NAME}` and `{{ name }}` for maps.
    fn template(&self, node: &Node) -> Option<Kind> {
        let written = self.text.get(node.span.start..node.span.end)?.trim_end();
        let is_lone_key = matches!(node.as_map()?, [only] if only.value.is_null());
        let found = placeholder::find(written).filter(|_| is_lone_key);
        let found = found.filter(|it| written.starts_with(*it) && !it.contains(": "))?;
        Some(Kind::Unknown(Rc::new(Unknown::Template(found.into()))))
    }

    fn unique(&self, mut fields: Vec<Field>) -> Vec<Field> {
        fields.sort_by(|a, b| a.key.cmp(&b.key));
        fields.dedup_by(|later, earlier| {
            let is_repeat = later.key == earlier.key;
            if is_repeat {
                self.overlay(earlier, later);
            }
            is_repeat
        });
        fields
    }

    fn overlay(&self, earlier: &mut Field, later: &mut Field) {
        match (&mut earlier.value.kind, &mut later.value.kind) {
            (Kind::Map(old), Kind::Map(new)) if self.repeats == Repeats::MapsMerge => {
                old.append(new);
                *old = self.unique(mem::take(old));
            }
            _ => {
                if earlier.value.is_set() {
                    let (key, line) = (quote(&earlier.key), later.value.place.line);
                    let text = format!("left out {key}: the one on line {line} replaces it");
                    self.report.note(&earlier.value.place, text);
                }
                mem::swap(earlier, later);
            }
        }
    }
}
