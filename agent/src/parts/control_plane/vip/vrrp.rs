//! keepalived gives the address to one node of a network.

use std::path::Path;

use drover_spec::NodeConfig;
use drover_spec::kubernetes::Vip;
use tokio::process::Command;

use super::service::{PORT, Service};
use crate::sys::error::HostError;
use crate::sys::{packages, program};

pub const CONFIG: &str = "/etc/kubernetes/drover/keepalived.conf";

pub async fn prepare(node: &NodeConfig, vip: &Vip) -> Result<Service, HostError> {
    let Vip { address, router_id, .. } = vip;
    packages::install_tool(node, "keepalived").await?;
    let interface = interface(vip).await?;
    // Equal priorities never take it from one another. A node that is not ready still takes it when
    // no other does, as the first one must while kubeadm starts it.
    let config = format!(
        "global_defs {{\n  enable_script_security\n  script_user root\n  vrrp_version 3\n}}\n\
         vrrp_script api {{\n  script \"/usr/bin/curl --silent --fail --insecure --max-time 2 --output /dev/null https://localhost:{PORT}/readyz\"\n  \
         interval 1\n  timeout 3\n  fall 2\n  weight -50\n  init_fail\n}}\n\
         vrrp_instance drover {{\n  state BACKUP\n  interface {interface}\n  virtual_router_id {router_id}\n  priority 100\n  \
         advert_int 1\n  virtual_ipaddress {{\n    {address}\n  }}\n  track_script {{\n    api\n  }}\n}}\n"
    );
    Ok(Service { files: vec![(CONFIG, config)], commands: format!("ExecStart={}\n", command()) })
}

pub fn command() -> String {
    format!(
        "keepalived --dont-fork --vrrp --use-file {CONFIG} --pid /run/drover-vip/main.pid --vrrp_pid /run/drover-vip/vrrp.pid"
    )
}

/// Fails if the address is in none of the node's networks.
pub async fn interface(vip: &Vip) -> Result<String, HostError> {
    if let Some(name) = &vip.interface {
        let exists = Path::new("/sys/class/net").join(name).exists();
        return exists
            .then(|| name.clone())
            .ok_or(HostError::Refused(format!("it has no interface {name}")));
    }
    let mut ip = Command::new("ip");
    ip.args(["-json", if vip.address.is_ipv6() { "-6" } else { "-4" }, "route", "show", "match"]);
    let routes: Vec<serde_json::Value> =
        serde_json::from_str(&program::stdout(ip.arg(vip.address.to_string())).await?)
            .unwrap_or_default();
    let on_link =
        routes.iter().filter(|it| it["gateway"].is_null()).find_map(|it| it["dev"].as_str());
    on_link.map(Into::into).ok_or_else(|| {
        HostError::Refused(format!(
            "{} is in none of its networks; correct the `vip`, or name its `interface`",
            vip.address
        ))
    })
}
