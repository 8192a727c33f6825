//! The values of Terraform's language.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use drover_spec::tree::MAX_DEPTH;
use serde_json::Value as Json;

use super::module::Item;
use crate::value::Unknown;

pub type Outcome<T> = Result<T, Rc<Unknown>>;
pub type Entries<'a> = BTreeMap<Arc<str>, Data<'a>>;

#[derive(Clone)]
pub enum Data<'a> {
    Null,
    Bool(bool),
    Number(f64),
    Text(Arc<str>),
    List(Rc<Measured<Vec<Data<'a>>>>),
    /// Sorted, and without repeats.
    Set(Rc<Measured<Vec<Data<'a>>>>),
    Map(Rc<Measured<Entries<'a>>>),
    Instance(Rc<Instance<'a>>),
    Unknown(Rc<Unknown>),
}

/// Values share their parts, so the cost of walking one is kept beside it.
pub struct Measured<T> {
    pub all: T,
    weight: usize,
    depth: usize,
}

/// A resource, or a block in one. Its arguments are evaluated when they are asked for.
pub struct Instance<'a> {
    pub address: String,
    pub items: Rc<[Item<'a>]>,
    pub scope: Scope<'a>,
}

pub fn failed<T>(why: impl Into<String>) -> Outcome<T> {
    Err(Rc::new(Unknown::Failed(why.into())))
}

pub fn unsupported<T>(what: impl std::fmt::Display) -> Outcome<T> {
    Err(Rc::new(Unknown::Unsupported(format!("{what} is not evaluated here"))))
}

fn measure<'d, 'a: 'd>(parts: impl Iterator<Item = &'d Data<'a>>) -> Outcome<(usize, usize)> {
    let add = |(weight, depth): (usize, usize), part: &Data| {
        (weight.saturating_add(part.weight()), depth.max(1 + part.depth()))
    };
    match parts.fold((1, 1), add) {
        (_, depth) if depth > MAX_DEPTH => {
            failed(format!("nesting is deeper than {MAX_DEPTH} levels"))
        }
        measures => Ok(measures),
    }
}

impl<'a> Data<'a> {
    pub fn list(all: Vec<Data<'a>>) -> Outcome<Data<'a>> {
        let (weight, depth) = measure(all.iter())?;
        Ok(Data::List(Rc::new(Measured { all, weight, depth })))
    }

    pub fn set(all: Vec<Data<'a>>) -> Outcome<Data<'a>> {
        let mut all = distinct(all)?;
        all.sort_by(|a, b| match (a, b) {
            (Data::Number(a), Data::Number(b)) => a.total_cmp(b),
            (Data::Text(a), Data::Text(b)) => a.cmp(b),
            _ => a.rank().cmp(&b.rank()),
        });
        let (weight, depth) = measure(all.iter())?;
        Ok(Data::Set(Rc::new(Measured { all, weight, depth })))
    }

    pub fn map(all: Entries<'a>) -> Outcome<Data<'a>> {
        let (weight, depth) = measure(all.values())?;
        let weight = all.keys().fold(weight, |sum, key| sum.saturating_add(key.len() / 16));
        Ok(Data::Map(Rc::new(Measured { all, weight, depth })))
    }

    pub fn of_json(json: &Json) -> Outcome<Data<'a>> {
        match json {
            Json::Null => Ok(Data::Null),
            Json::Bool(value) => Ok(Data::Bool(*value)),
            Json::Number(value) => Ok(Data::Number(value.as_f64().unwrap_or_default())),
            Json::String(text) => Ok(text.as_str().into()),
            Json::Array(items) => {
                Data::list(items.iter().map(Data::of_json).collect::<Outcome<_>>()?)
            }
            Json::Object(map) => {
                let entries =
                    map.iter().map(|(key, it)| Ok((key.as_str().into(), Data::of_json(it)?)));
                Data::map(entries.collect::<Outcome<_>>()?)
            }
        }
    }

    fn rank(&self) -> u8 {
        match self {
            Data::Number(_) => 0,
            Data::Text(_) => 1,
            _ => 2,
        }
    }

    /// One for each value in it, and for each 16 bytes of text.
    pub fn weight(&self) -> usize {
        match self {
            Data::Text(text) => 1 + text.len() / 16,
            Data::List(it) | Data::Set(it) => it.weight,
            Data::Map(it) => it.weight,
            Data::Unknown(unknown) => match &**unknown {
                Unknown::Partial { text, .. } => 1 + text.len() / 16,
                _ => 1,
            },
            _ => 1,
        }
    }

    fn depth(&self) -> usize {
        match self {
            Data::List(it) | Data::Set(it) => it.depth,
            Data::Map(it) => it.depth,
            _ => 0,
        }
    }

    pub fn known(self) -> Outcome<Data<'a>> {
        if let Data::Unknown(unknown) = self { Err(unknown) } else { Ok(self) }
    }

    fn mismatch<T>(&self, wanted: &str) -> Outcome<T> {
        match self {
            Data::Unknown(unknown) => Err(unknown.clone()),
            Data::Instance(it) => Err(Rc::new(Unknown::Computed(it.address.clone()))),
            _ => failed(format!("an expression needs {wanted} and has something else")),
        }
    }

    pub fn text(&self) -> Outcome<Arc<str>> {
        match self {
            Data::Text(text) => Ok(text.clone()),
            Data::Bool(value) => Ok(value.to_string().into()),
            Data::Number(value) => Ok(value.to_string().into()),
            _ => self.mismatch("text"),
        }
    }

    pub fn number(&self) -> Outcome<f64> {
        let parsed = if let Data::Text(text) = self { text.parse::<f64>().ok() } else { None };
        match (self, parsed) {
            (Data::Number(value), _) => Ok(*value),
            (_, Some(value)) if value.is_finite() => Ok(value),
            _ => self.mismatch("a number"),
        }
    }

    pub fn count(&self) -> Outcome<usize> {
        match self.number()? {
            value if value >= 0.0 && value.fract() == 0.0 => Ok(value as usize),
            _ => self.mismatch("a whole number of 0 or more"),
        }
    }

    pub fn truth(&self) -> Outcome<bool> {
        match self {
            Data::Bool(value) => Ok(*value),
            Data::Text(text) => text.parse().or_else(|_| self.mismatch("true or false")),
            _ => self.mismatch("true or false"),
        }
    }

    pub fn items(&self) -> Outcome<&[Data<'a>]> {
        if let Data::List(it) | Data::Set(it) = self {
            Ok(&it.all)
        } else {
            self.mismatch("a list")
        }
    }

    pub fn entries(&self) -> Outcome<&Entries<'a>> {
        if let Data::Map(it) = self { Ok(&it.all) } else { self.mismatch("a map") }
    }

    /// The keys and values that a loop over it sees.
    pub fn pairs(&self) -> Outcome<Vec<(Data<'a>, Data<'a>)>> {
        Ok(match self {
            Data::Map(it) => {
                it.all.iter().map(|(key, it)| (Data::Text(key.clone()), it.clone())).collect()
            }
            Data::Set(it) => it.all.iter().map(|it| (it.clone(), it.clone())).collect(),
            _ => self.items()?.iter().enumerate().map(|(at, it)| (at.into(), it.clone())).collect(),
        })
    }

    /// Those of a resource, with or without `count` and `for_each`.
    pub fn instances(&self) -> Vec<Rc<Instance<'a>>> {
        match self {
            Data::Instance(only) => vec![only.clone()],
            _ => self.pairs().iter().flatten().flat_map(|(_, it)| it.instances()).collect(),
        }
    }

    /// `unknown` gives the stand-in for a part that is not known.
    pub fn to_json(&self, unknown: &mut impl FnMut(Rc<Unknown>) -> Outcome<Json>) -> Outcome<Json> {
        match self {
            Data::Null => Ok(Json::Null),
            Data::Bool(value) => Ok((*value).into()),
            Data::Number(value) if (*value as i64) as f64 == *value => Ok((*value as i64).into()),
            Data::Number(value) => Ok((*value).into()),
            Data::Text(text) => Ok((**text).into()),
            Data::List(it) | Data::Set(it) => it.all.iter().map(|it| it.to_json(unknown)).collect(),
            Data::Map(it) => {
                let entries =
                    it.all.iter().map(|(key, it)| Ok((key.to_string(), it.to_json(unknown)?)));
                entries.collect::<Outcome<_>>().map(Json::Object)
            }
            Data::Instance(_) | Data::Unknown(_) => self.mismatch("a value").or_else(unknown),
        }
    }

    /// The same for equal values, and only for those.
    pub fn identity(&self) -> Outcome<Json> {
        self.to_json(&mut Err)
    }
}

pub fn distinct(all: Vec<Data<'_>>) -> Outcome<Vec<Data<'_>>> {
    let (mut seen, mut kept) = (HashSet::new(), Vec::new());
    for item in all {
        // Two values that are not known are taken to differ if their references do.
        if seen.insert(item.to_json(&mut |it| Ok(crate::hcl::data::stand_in(&it).into()))?) {
            kept.push(item);
        }
    }
    Ok(kept)
}

impl From<&str> for Data<'_> {
    fn from(text: &str) -> Self {
        Data::Text(text.into())
    }
}

impl From<String> for Data<'_> {
    fn from(text: String) -> Self {
        Data::Text(text.into())
    }
}

impl From<usize> for Data<'_> {
    fn from(count: usize) -> Self {
        Data::Number(count as f64)
    }
}

pub fn stand_in(unknown: &Unknown) -> String {
    match unknown {
        Unknown::Partial { text, .. } => text.clone(),
        other => format!("${{{}}}", other.reference()),
    }
}

/// The names that loops have bound, innermost first.
#[derive(Clone, Default)]
pub struct Scope<'a>(Option<Rc<(&'a str, Data<'a>, Scope<'a>)>>);

impl<'a> Scope<'a> {
    pub fn with(&self, name: &'a str, value: Data<'a>) -> Scope<'a> {
        Scope(Some(Rc::new((name, value, self.clone()))))
    }

    pub fn get(&self, wanted: &str) -> Option<&Data<'a>> {
        let (name, value, outer) = self.0.as_deref()?;
        if *name == wanted { Some(value) } else { outer.get(wanted) }
    }
}
