//! The cloud-config that installs the agent and enrolls.

use std::time::Duration;

use serde_json::{Map, Value, json};

use super::agents::AgentFile;
use super::is_address;
use crate::error::Error;

pub const HEADER: &str = "#cloud-config\n";
const FOLDER: &str = "/run/drover-enroll";
const SCRIPT: &str = include_str!("../../../packaging/cloud-init/enroll");
const UNIT: &str = include_str!("../../../systemd/drover-agent.service");
pub const HOUR: Duration = Duration::from_secs(3600);
pub const YEAR: Duration = HOUR.saturating_mul(365 * 24);

pub fn check_server(server: &str) -> Result<(), Error> {
    let has_port = |it: &str| it.rsplit_once(':').is_some_and(|(_, it)| it.parse::<u16>().is_ok());
    if server.split(',').all(|it| is_address(it) && has_port(it)) {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "machines cannot join at {server:?}; write HOST:PORT, or several with commas between them"
    )))
}

/// `server` and `node` must have been checked, as they go between a shell's quotes.
pub fn cloud_config(
    server: &str,
    token: &str,
    node: Option<&str>,
    agents: &[AgentFile],
    proxy: Option<String>,
) -> Map<String, Value> {
    let agents: String =
        agents.iter().map(|it| format!("{} {} {}\n", it.format, it.machine, it.digest)).collect();
    let settings = format!(
        "DROVER_SERVER='{server}'\nDROVER_TOKEN='{token}'\nNODE='{}'\nAGENTS='\n{agents}'\nPOOL_PROXY='{}'\n",
        node.unwrap_or_default(),
        proxy.unwrap_or_default().replace('\'', r"'\''")
    );
    let files = [("enroll.env", &*settings), ("enroll", SCRIPT), ("drover-agent.service", UNIT)];
    let files = files.map(|(name, content)| {
        json!({"path": format!("{FOLDER}/{name}"), "permissions": "0600", "content": content})
    });
    let mut config = Map::new();
    config.insert("write_files".into(), json!(files));
    config.insert("runcmd".into(), json!([["sh", format!("{FOLDER}/enroll")]]));
    if let Some(node) = node {
        // The kubelet takes the host name, which cloud-init would cut at its first dot.
        config.insert("hostname".into(), node.into());
        config.insert("fqdn".into(), node.into());
        config.insert("prefer_fqdn_over_hostname".into(), true.into());
    }
    config
}

/// Ubuntu's installer gives its `user-data` to the first boot of what it has installed.
pub fn within_autoinstall(mut autoinstall: Map<String, Value>, ours: Map<String, Value>) -> Value {
    let mut merged = match autoinstall.remove("user-data") {
        Some(Value::Object(theirs)) => theirs,
        _ => Map::new(),
    };
    for (key, value) in ours {
        match (merged.get_mut(&key), value) {
            (Some(Value::Array(theirs)), Value::Array(ours)) => theirs.extend(ours),
            (_, value) => drop(merged.insert(key, value)),
        }
    }
    autoinstall.insert("user-data".into(), merged.into());
    json!({"autoinstall": autoinstall})
}
