//! Reads a tree, and accounts for every key in it: each is used, or reported with a reason.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fmt::Display;

use drover_spec::text::quote;

use crate::placeholder;
use crate::report::Report;
use crate::value::{Field, Kind, Place, Seen, Unknown, Value};

const MAX_NAMED_KEYS: usize = 60;

/// How a source spells a key. The mappings ask for it as Terraform does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    Exact,
    RkeFile,
    /// Pulumi's, which also puts lists in the plural, and Kubernetes' own.
    CamelCase,
}

impl Spelling {
    fn matches(self, asked: &str, written: &str) -> bool {
        match self {
            Spelling::Exact => asked == written,
            Spelling::RkeFile => {
                written
                    == match asked {
                        "kube_api" => "kube-api",
                        "kube_controller" => "kube-controller",
                        "drain_input" => "node_drain_input",
                        "ignore_daemon_sets" => "ignore_daemonsets",
                        "s3_backup_config" => "s3backupconfig",
                        same => same,
                    }
            }
            Spelling::CamelCase => {
                let is = |asked: &str, written: &str| {
                    let letters = asked.bytes().filter(|byte| *byte != b'_');
                    letters.eq(written.bytes().map(|byte| byte.to_ascii_lowercase()))
                };
                let stems = asked.strip_suffix('y').zip(written.strip_suffix("ies"));
                is(asked, written)
                    || written.strip_suffix('s').is_some_and(|one| is(asked, one))
                    || stems.is_some_and(|(asked, written)| is(asked, written))
            }
        }
    }
}

#[derive(Clone)]
pub struct View<'a> {
    pub value: &'a Value,
    pub spelling: Spelling,
    pub report: &'a Report,
    seen: Option<&'a Cell<Seen>>,
    /// As the file spells it, without positions in lists.
    path: String,
    /// Whether the import fails if this, or anything in it, cannot be read.
    is_vital: bool,
}

impl<'a> View<'a> {
    pub fn root(value: &'a Value, spelling: Spelling, report: &'a Report) -> View<'a> {
        View { value, spelling, report, seen: None, path: String::new(), is_vital: false }
    }

    pub fn vital(self) -> View<'a> {
        View { is_vital: true, ..self }
    }

    pub fn optional(self) -> View<'a> {
        View { is_vital: false, ..self }
    }

    pub fn place(&self) -> &'a Place {
        &self.value.place
    }

    fn enter(&self, field: &'a Field) -> View<'a> {
        if field.seen.get() == Seen::No {
            field.seen.set(Seen::Entered);
        }
        let dot = if self.path.is_empty() { "" } else { "." };
        let path = [&self.path, dot, &field.key].concat();
        View { value: &field.value, seen: Some(&field.seen), path, ..*self }
    }

    /// Terraform makes a list of every block, even of one that cannot repeat.
    fn fields(&self) -> &'a [Field] {
        let value = match self.value.items() {
            [only] if self.spelling != Spelling::RkeFile => only,
            _ => self.value,
        };
        if value.is_set() && value.fields().is_empty() {
            View { value, ..self.clone() }.misshapen::<()>("a map");
        }
        value.fields()
    }

    /// `None` if it is unset. `path` has dots between its keys.
    pub fn get(&self, path: &str) -> Option<View<'a>> {
        let (key, rest) =
            path.split_once('.').map_or((path, None), |(key, rest)| (key, Some(rest)));
        let field = self.fields().iter().find(|it| self.spelling.matches(key, &it.key))?;
        let view = Some(self.enter(field)).filter(|_| field.is_set())?;
        match rest {
            Some(rest) => view.get(rest),
            None => Some(view),
        }
    }

    pub fn get_even_if_empty(&self, key: &str) -> Option<View<'a>> {
        self.fields().iter().find(|it| self.spelling.matches(key, &it.key)).map(|it| self.enter(it))
    }

    /// The entries of the list at `path`. One map or one value counts as a list of one.
    pub fn list(&self, path: &str) -> Vec<View<'a>> {
        self.get(path).map(|it| it.items()).unwrap_or_default()
    }

    pub fn items(&self) -> Vec<View<'a>> {
        match &self.value.kind {
            Kind::List(items) => {
                let set = items.iter().filter(|it| it.is_set());
                set.map(|value| View { value, seen: None, ..self.clone() }).collect()
            }
            _ => vec![self.clone()],
        }
    }

    /// The entries of a map whose keys are the user's own. Here an empty value counts.
    pub fn entries(&self, key: &str) -> Vec<(&'a str, View<'a>)> {
        let Some(map) = self.get(key) else { return Vec::new() };
        let entry = |field: &'a Field| {
            let view = map.enter(field);
            if let Some(found) = placeholder::find(&field.key) {
                return view.fail(Unknown::Template(found.into()));
            }
            Some((&*field.key, view))
        };
        map.fields().iter().filter_map(entry).collect()
    }

    /// The blocks whose key, however it is spelt, ends in `ending`.
    pub fn blocks_ending_in(&self, ending: &str) -> Vec<View<'a>> {
        let fits = |it: &&Field| it.key.to_ascii_lowercase().ends_with(ending) && it.value.is_set();
        self.fields().iter().filter(fits).map(|it| self.enter(it)).collect()
    }

    /// For a value that may hold a password, of which no part may be quoted.
    pub fn raw_text(&self) -> Option<&'a str> {
        match &self.value.kind {
            Kind::Null => Some(""),
            Kind::Text(text) => Some(text),
            _ => self.misshapen("a single value"),
        }
    }

    pub fn text(&self) -> Option<&'a str> {
        let text = self.raw_text()?;
        match placeholder::find(text) {
            Some(found) => self.fail(Unknown::Template(found.into())),
            None => Some(text),
        }
    }

    pub fn text_at(&self, path: &str) -> Option<&'a str> {
        self.get(path)?.text()
    }

    /// A name or an address.
    pub fn name(&self) -> Option<&'a str> {
        match self.text()?.trim() {
            text if placeholder::is_bare(text) => self.fail(Unknown::Template(text.into())),
            text => Some(text),
        }
    }

    /// In any spelling of YAML 1.1, which is what the sources read.
    pub fn switch(&self) -> Option<bool> {
        match self.text()?.to_ascii_lowercase().as_str() {
            "true" | "yes" | "y" | "on" => Some(true),
            "false" | "no" | "n" | "off" => Some(false),
            _ => self.fail("it must be true or false"),
        }
    }

    pub fn number(&self) -> Option<i64> {
        let text = self.name()?;
        let number = text.strip_suffix(".0").unwrap_or(text).parse();
        number.ok().or_else(|| self.fail("it must be a whole number"))
    }

    /// Refuses the import if `key` is unset.
    pub fn require(&self, key: &str) -> Option<View<'a>> {
        let found = self.get(key);
        if found.is_none() && !self.fields().is_empty() {
            self.refuse(format!("it has no `{key}`"));
        }
        found.map(View::vital)
    }

    fn misshapen<T>(&self, expected: &str) -> Option<T> {
        match &self.value.kind {
            Kind::Unknown(unknown) => self.fail(unknown),
            Kind::Text(text) if placeholder::find(text) == Some(text) => {
                self.fail(Unknown::Template(text.to_string()))
            }
            _ => self.fail(format!("it must be {expected}")),
        }
    }

    /// It cannot be read, which is fatal only where it is vital.
    pub fn fail<T>(&self, why: impl Display) -> Option<T> {
        if self.is_vital {
            self.refuse(why)
        } else {
            self.skip(why)
        }
        None
    }

    pub fn refuse(&self, why: impl Display) {
        self.report.refuse(self.place(), format!("{}: {why}", self.subject()));
    }

    pub fn note(&self, text: impl Display) {
        self.report.note(self.place(), format!("{}: {text}", self.subject()));
    }

    /// Reports it, with the keys in it, as not carried over.
    pub fn skip(&self, why: impl Display) {
        self.settle();
        let mut inner = BTreeSet::new();
        keys_in(self.value, &mut inner);
        let mut shown = inner.iter().take(MAX_NAMED_KEYS).copied().collect::<Vec<_>>().join(", ");
        if !inner.is_empty() {
            shown = format!(" ({shown}{})", if inner.len() > MAX_NAMED_KEYS { ", …" } else { "" });
        }
        self.report.note(self.place(), format!("left out {}{shown}: {why}", self.subject()));
    }

    /// Nothing more is to be said about it.
    pub fn settle(&self) {
        self.seen.iter().for_each(|seen| seen.set(Seen::Whole));
        if self.seen.is_none() {
            self.value.fields().iter().for_each(|field| field.seen.set(Seen::Whole));
        }
    }

    /// Skips each of `keys`, which have spaces between them, that is set.
    pub fn leave(&self, keys: &str, why: &str) {
        let lenient = self.clone().optional();
        keys.split(' ').filter_map(|key| lenient.get(key)).for_each(|it| it.skip(why));
    }

    /// Passes over keys that say nothing about the cluster.
    pub fn ignore(&self, keys: &str) {
        keys.split(' ').filter_map(|key| self.get(key)).for_each(|it| it.settle());
    }

    /// Skips whatever is set and has not been looked at.
    pub fn leave_the_rest(&self, why: &str) {
        for value in self.value.items() {
            View { value, seen: None, ..self.clone() }.leave_the_rest(why);
        }
        for field in self.value.fields().iter().filter(|it| it.is_set()) {
            match (field.seen.get(), &field.value.kind) {
                (Seen::No, _) => self.enter(field).skip(why),
                (Seen::Entered, Kind::List(_) | Kind::Map(_)) => {
                    self.enter(field).leave_the_rest(why)
                }
                _ => {}
            }
        }
    }

    fn subject(&self) -> String {
        match self.path.as_str() {
            "" => "this resource".into(),
            path if path.len() > 200 => quote(path),
            path => format!("`{path}`"),
        }
    }
}

/// A key that is no plain word may be a stray piece of a secret, such as a line of a badly indented key.
fn keys_in<'a>(value: &'a Value, keys: &mut BTreeSet<&'a str>) {
    value.items().iter().for_each(|item| keys_in(item, keys));
    for field in value.fields().iter().filter(|it| it.value.is_set()) {
        let is_word = field.key.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c));
        keys.extend((is_word && field.key.len() < 64).then_some(&*field.key));
        keys_in(&field.value, keys);
    }
}
