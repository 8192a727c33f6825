//! Every key of the spec, as data. The reader accepts these and no others, and the JSON Schema and
//! `docs/reference/spec.md` are made from them.

#[rustfmt::skip]
mod cluster;
#[rustfmt::skip]
mod kubernetes;
#[cfg(test)]
mod reference;
pub(crate) mod schema;
#[rustfmt::skip]
mod settings;

pub(crate) use cluster::*;
pub(crate) use kubernetes::*;
pub(crate) use settings::*;

/// A key's name, what it takes, and what it means.
pub(crate) type Key = (&'static str, Shape, &'static str);

pub(crate) struct Section {
    pub title: &'static str,
    pub required: &'static [&'static str],
    pub keys: &'static [Key],
}

impl Section {
    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.keys.iter().map(|(name, ..)| *name)
    }
}

const fn section(
    title: &'static str,
    required: &'static [&'static str],
    keys: &'static [Key],
) -> Section {
    Section { title, required, keys }
}

#[derive(Clone, Copy)]
pub(crate) enum Shape {
    /// One value, with a word for its kind.
    Value(&'static str),
    Switch,
    Choice(&'static [&'static str]),
    List(&'static Shape),
    /// With keys of the user's choosing.
    Map(&'static Shape),
    Of(&'static Section),
    Either(&'static Shape, &'static Shape),
    KubeletFlags,
    KubeletFields,
    /// A map that Kubernetes defines.
    Foreign,
}

const TEXT: Shape = Shape::Value("text");
const TEXTS: Shape = Shape::List(&TEXT);
const NUMBER: Shape = Shape::Value("number");
const DURATION: Shape = Shape::Value("duration");
const SIZE: Shape = Shape::Value("size");
const PATH: Shape = Shape::Value("path");
const SECRET: Shape = Shape::Either(&Shape::Value("a secret's name"), &Shape::Of(&BY_SECRET));
const BY_SECRET: Section = section(
    "Secret",
    &["secret"],
    &[("secret", TEXT, "The name that `drover secret set` was given.")],
);
