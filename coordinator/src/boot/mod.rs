//! From a blank machine to an enrolled one: cloud-init user data, and network boot.

mod agents;
mod autoinstall;
mod decide;
mod download;
mod http;
mod image;
mod ipxe;
mod lobby;
mod machines;
mod requests;
mod user_data;

use std::path::{Path, PathBuf};

pub use agents::{AGENT_PATH, Agents};
pub use decide::Machine;
pub use http::{agent_routes, serve};
pub use lobby::Lobby;

#[derive(Default)]
pub struct BootOptions {
    pub listen: Option<String>,
    pub images: Option<PathBuf>,
    pub agents: Option<PathBuf>,
}

/// What this process hands to new machines, whoever leads.
pub struct Site {
    /// Where agents reach the API.
    server: String,
    images: PathBuf,
    agents: Agents,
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
fn is_address(text: &str) -> bool {
    (1..=260).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || ".:-_[]".contains(c))
}
