//! From a blank machine to an enrolled one: cloud-init user data, and network boot.

pub mod agents;
pub mod autoinstall;
pub mod decide;
pub mod download;
pub mod image;
pub mod ipxe;
pub mod lobby;
pub mod user_data;

use std::path::{Path, PathBuf};

pub use self::agents::Agents;

#[derive(Default)]
pub struct BootOptions {
    pub listen: Option<String>,
    pub images: Option<PathBuf>,
    pub agents: Option<PathBuf>,
}

/// What this process hands to new machines, whoever leads.
pub struct Site {
    /// Where agents reach the API.
    pub server: String,
    pub images: PathBuf,
    pub agents: Agents,
}

impl Site {
    pub fn new(options: &BootOptions, data_dir: &Path, server: String) -> Site {
        Site {
            server,
            images: options.images.clone().unwrap_or_else(|| data_dir.join("boot")),
            agents: Agents::new(options.agents.clone(), data_dir.join("agents")),
        }
    }
}

/// Whether `text` can be a `HOST:PORT`, and so is inert in a URL, a shell script and an iPXE script.
pub fn is_address(text: &str) -> bool {
    (1..=260).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || ".:-_[]".contains(c))
}
