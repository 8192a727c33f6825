//! What both ways of moving the address have in common.

/// Of the API server.
pub const PORT: &str = "6443";

pub struct Service {
    /// The text of the daemon's file.
    pub config: String,
    /// The unit's `Exec` lines.
    pub commands: String,
}
