//! The text of a spec.

use serde::{Deserialize, Serialize};

/// One file of a spec.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    pub name: String,
    pub text: String,
}

const KEPT: &str = "(kept) ";

impl Source {
    pub(crate) fn kept(what: &str, document: &serde_json::Value) -> Source {
        Source { name: format!("{KEPT}{what}"), text: format!("{document:#}\n") }
    }

    /// The coordinator has added it. Its pools and attachments take the place of any that have the same names.
    pub fn is_kept(&self) -> bool {
        self.name.starts_with(KEPT)
    }
}
