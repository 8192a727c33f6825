//! The text of a spec.

use serde::{Deserialize, Serialize};

/// One file of a spec.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    pub name: String,
    pub text: String,
}
