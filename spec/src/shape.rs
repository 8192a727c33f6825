//! How a key of the spec is described. The reader, the JSON Schema and the reference go by it.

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

pub(crate) const fn section(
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
    /// A map that Kubernetes or a chart defines.
    Foreign,
}

pub(crate) const TEXT: Shape = Shape::Value("text");
pub(crate) const TEXTS: Shape = Shape::List(&TEXT);
pub(crate) const NUMBER: Shape = Shape::Value("number");
pub(crate) const DURATION: Shape = Shape::Value("duration");
pub(crate) const SIZE: Shape = Shape::Value("size");
pub(crate) const PATH: Shape = Shape::Value("path");
pub(crate) const SECRET: Shape =
    Shape::Either(&Shape::Value("a secret's name"), &Shape::Of(&BY_SECRET));
const BY_SECRET: Section = section(
    "Secret",
    &["secret"],
    &[("secret", TEXT, "The name that `drover secret set` was given.")],
);
pub(crate) const REMOVE: Key = ("remove", Shape::Switch, "Drops the inherited entry.");
