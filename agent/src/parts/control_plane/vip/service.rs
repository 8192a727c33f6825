//! What both ways of moving the address have in common.

/// Of the API server.
pub const PORT: &str = "6443";

pub struct Service {
    /// Each daemon's, with its text.
    pub files: Vec<(&'static str, String)>,
    /// The unit's `Exec` lines.
    pub commands: String,
}
