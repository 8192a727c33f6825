//! The files beside a spec that `source` names. The command line reads them, and sends them as `attachments`.

use std::collections::{BTreeSet, HashMap};
use std::path::{Component, Path};

use crate::tree::Node;

#[derive(Default)]
pub struct Attachments {
    pub(super) texts: HashMap<String, Node>,
    /// Those that are named, and have not come.
    pub unread: BTreeSet<String>,
    /// Of all that were used so far, as often as they were.
    pub weight: usize,
}

impl Attachments {
    pub fn of<'a>(nodes: impl Iterator<Item = &'a Node>) -> Attachments {
        let pairs = nodes.filter_map(Node::as_map).flatten();
        let texts = pairs.map(|it| (it.key.to_string(), it.value.clone())).collect();
        Attachments { texts, ..Attachments::default() }
    }
}

pub fn is_hidden(path: &Path) -> bool {
    path.components().any(
        |it| matches!(it, Component::Normal(name) if name.as_encoded_bytes().starts_with(b".")),
    )
}
