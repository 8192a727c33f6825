//! The one tree that every format is read into.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub file: Rc<str>,
    pub line: usize,
}

#[derive(Clone, Debug)]
pub struct Value {
    /// In a map, that of its key.
    pub place: Place,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Null,
    Text(Arc<str>),
    List(Vec<Value>),
    Map(Vec<Field>),
    Unknown(Rc<Unknown>),
}

#[derive(Clone, Debug)]
pub struct Field {
    pub key: Arc<str>,
    pub value: Value,
    pub seen: Cell<Seen>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seen {
    No,
    /// What it holds has yet to be accounted for.
    Entered,
    Whole,
}

#[derive(Debug, thiserror::Error)]
pub enum Unknown {
    #[error("`{0}` is an unfilled template; fill it in")]
    Template(String),
    #[error("it is marked as a secret, and a spec holds none")]
    Secret,
    #[error("`var.{0}` has no value; give it one with --var or --var-file, or import the state")]
    Variable(String),
    #[error("`{0}` is not declared; import the module's whole folder")]
    Undeclared(String),
    #[error("`{0}` is known only after an apply; import the state (`terraform show -json`)")]
    Computed(String),
    #[error(
        "it comes from `file()`, which is not opened; import the state (`terraform show -json`)"
    )]
    File(String),
    #[error("{0}; import the state (`terraform show -json`)")]
    Unsupported(String),
    /// Terraform would fail too.
    #[error("{0}")]
    Failed(String),
    /// Text with `${reference}` wherever a part is unknown.
    #[error("{cause}")]
    Partial { text: String, cause: Rc<Unknown> },
}

impl Unknown {
    /// What it stands for. Two with the same reference have the same value.
    pub fn reference(&self) -> String {
        match self {
            Unknown::Variable(name) => format!("var.{name}"),
            Unknown::Template(text) | Unknown::Undeclared(text) | Unknown::Computed(text) => {
                text.clone()
            }
            Unknown::Partial { cause, .. } => cause.reference(),
            Unknown::Secret => "a secret".into(),
            Unknown::File(_) => "file()".into(),
            Unknown::Unsupported(_) | Unknown::Failed(_) => "an expression".into(),
        }
    }
}

impl Field {
    pub fn new(key: Arc<str>, value: Value) -> Field {
        Field { key, value, seen: Cell::new(Seen::No) }
    }

    /// A label or a flag says something even when its value is empty.
    pub fn is_set(&self) -> bool {
        let is_users_map = ["labels", "extra_args", "extraArgs"].contains(&&*self.key);
        self.value.is_set() || (is_users_map && !self.value.fields().is_empty())
    }
}

impl Value {
    pub fn text(&self) -> Option<&str> {
        if let Kind::Text(text) = &self.kind { Some(text) } else { None }
    }

    pub fn items(&self) -> &[Value] {
        if let Kind::List(items) = &self.kind { items } else { &[] }
    }

    pub fn fields(&self) -> &[Field] {
        if let Kind::Map(fields) = &self.kind { fields } else { &[] }
    }

    /// Unlike a view, it leaves no mark.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.fields().iter().find(|field| &*field.key == key).map(|field| &field.value)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Value> {
        match &mut self.kind {
            Kind::Map(fields) => {
                fields.iter_mut().find(|field| &*field.key == key).map(|field| &mut field.value)
            }
            Kind::List(items) => items.get_mut(key.parse::<usize>().ok()?),
            _ => None,
        }
    }

    pub fn at(&self, path: &str) -> Option<&Value> {
        path.split('.').try_fold(self, Value::get)
    }

    pub fn text_at(&self, path: &str) -> Option<&str> {
        self.at(path)?.text().filter(|text| !text.is_empty())
    }

    /// Generated files spell "unset" as null, `""`, `[]`, or a map of those.
    pub fn is_set(&self) -> bool {
        match &self.kind {
            Kind::Null => false,
            Kind::Text(text) => !text.is_empty(),
            Kind::List(items) => !items.is_empty(),
            Kind::Map(fields) => fields.iter().any(Field::is_set),
            Kind::Unknown(_) => true,
        }
    }

    pub fn hide(&mut self) {
        if self.is_set() {
            self.kind = Kind::Unknown(Rc::new(Unknown::Secret));
        }
    }
}
