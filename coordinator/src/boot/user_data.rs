//! The cloud-config that installs the agent and enrolls.

use std::time::Duration;

use drover_proto::v1;
use serde_json::{Map, Value, json};

use super::agents::AgentFile;
use super::is_address;
use crate::tokens::UNLIMITED;
use crate::{Coordinator, Error};

pub const HEADER: &str = "#cloud-config\n";
const FOLDER: &str = "/run/drover-enroll";
const SCRIPT: &str = include_str!("../../../packaging/cloud-init/enroll");
const UNIT: &str = include_str!("../../../systemd/drover-agent.service");
const HOUR: Duration = Duration::from_secs(3600);
const YEAR: Duration = HOUR.saturating_mul(365 * 24);

impl Coordinator {
    pub async fn make_user_data(
        &self,
        actor: &str,
        request: v1::UserDataRequest,
    ) -> Result<v1::UserData, Error> {
        let server = request.server.unwrap_or_else(|| self.site.server.clone());
        check_server(&server)?;
        let ephemeral = self.fleet.lock().await.pool_named(&request.pool)?.ephemeral;
        let agents = self.site.agents.current().await?;
        let (ttl, uses) = if ephemeral { (YEAR, UNLIMITED) } else { (HOUR, 1) };
        let uses = request.uses.unwrap_or(uses);
        let token = v1::CreateTokenRequest {
            pool: request.pool,
            node: request.node,
            ttl_millis: request.ttl_millis.unwrap_or(ttl.as_secs() * 1000),
            uses,
            replace: false,
            limits: request.limits,
        };
        let created = self.create_token(actor, token).await?;
        let yaml = serde_saphyr::to_string(&cloud_config(&server, &created.token, None, agents))
            .map_err(|_| Error::Refused("the user data cannot be written as YAML".into()))?;
        Ok(v1::UserData {
            user_data: format!("{HEADER}{yaml}"),
            server,
            expires: created.expires,
            uses: Some(uses).filter(|uses| *uses != UNLIMITED),
        })
    }
}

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
) -> Map<String, Value> {
    let agents: String =
        agents.iter().map(|it| format!("{} {} {}\n", it.format, it.machine, it.digest)).collect();
    let settings = format!(
        "DROVER_SERVER='{server}'\nDROVER_TOKEN='{token}'\nNODE='{}'\nAGENTS='\n{agents}'\n",
        node.unwrap_or_default()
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
