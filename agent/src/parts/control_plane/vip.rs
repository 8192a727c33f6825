//! The virtual address. keepalived gives it to a node whose API server is ready.

use std::path::Path;

use drover_proto::durable::{self, PUBLIC};
use drover_spec::NodeConfig;
use drover_spec::kubernetes::Vip;
use tokio::process::Command;

use crate::sys::error::HostError;
use crate::sys::names::MARK;
use crate::sys::systemd::{Action, Systemd};
use crate::sys::{packages, program};

pub const PORT: &str = "6443";
const UNIT: &str = "drover-vip.service";
const UNIT_FILE: &str = "/etc/systemd/system/drover-vip.service";
const WANTED: &str = "/etc/systemd/system/multi-user.target.wants/drover-vip.service";
const CONFIG: &str = "/etc/kubernetes/drover/keepalived.conf";

fn heading(vip: &Vip) -> String {
    format!("{MARK}\n# {}\n", serde_json::to_string(vip).unwrap_or_default())
}

pub fn is_installed() -> bool {
    Path::new(UNIT_FILE).exists()
}

pub fn differs(wanted: Option<&Vip>) -> bool {
    let present = durable::read(Path::new(CONFIG)).ok().flatten().unwrap_or_default();
    wanted.map_or(is_installed(), |vip| {
        !present.starts_with(&heading(vip)) || !Path::new(WANTED).exists()
    })
}

/// A config without a control plane leaves it as it is.
pub async fn ensure(systemd: &Systemd, config: &NodeConfig) -> Result<(), HostError> {
    let Some(plane) = config.control_plane().filter(|it| differs(it.vip.as_ref())) else {
        return Ok(());
    };
    let Some(vip @ Vip { address, router_id, .. }) = &plane.vip else {
        return remove(systemd).await;
    };
    // keepalived asks the API server with curl, so that the address does not depend on Drover.
    for tool in ["keepalived", "curl"] {
        packages::install_tool(config, tool).await?;
    }
    let interface = interface(vip).await?;
    // Equal priorities never take it from one another. A node that is not ready still takes it when
    // no other does, as the first one must while kubeadm starts it.
    let text = format!(
        "{}global_defs {{\n  enable_script_security\n  script_user root\n  vrrp_version 3\n}}\n\
         vrrp_script api {{\n  script \"/usr/bin/curl --silent --fail --insecure --max-time 2 --output /dev/null https://localhost:{PORT}/readyz\"\n  \
         interval 1\n  timeout 3\n  fall 2\n  weight -50\n  init_fail\n}}\n\
         vrrp_instance drover {{\n  state BACKUP\n  interface {interface}\n  virtual_router_id {router_id}\n  priority 100\n  \
         advert_int 1\n  virtual_ipaddress {{\n    {address}\n  }}\n  track_script {{\n    api\n  }}\n}}\n",
        heading(vip)
    );
    let unit = format!(
        "{MARK}\n[Unit]\nDescription=The Kubernetes API's virtual address\nWants=network-online.target\nAfter=network-online.target\n\n\
         [Service]\nExecStart=keepalived --dont-fork --vrrp --use-file {CONFIG} --pid /run/drover-vip/main.pid --vrrp_pid /run/drover-vip/vrrp.pid\n\
         RuntimeDirectory=drover-vip\nRestart=always\nRestartSec=2\n\n[Install]\nWantedBy=multi-user.target\n"
    );
    // `differs` holds until the unit is enabled again, so an interruption leaves no old process behind.
    durable::remove(Path::new(WANTED))?;
    durable::write(Path::new(CONFIG), text.as_bytes(), PUBLIC)?;
    durable::write(Path::new(UNIT_FILE), unit.as_bytes(), PUBLIC)?;
    systemd.reload().await?;
    systemd.run(Action::Restart, UNIT).await?;
    systemd.enable(UNIT).await
}

async fn interface(vip: &Vip) -> Result<String, HostError> {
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

pub async fn remove(systemd: &Systemd) -> Result<(), HostError> {
    if is_installed() {
        systemd.run(Action::Stop, UNIT).await?;
        [WANTED, CONFIG, UNIT_FILE]
            .iter()
            .try_for_each(|it| durable::remove(Path::new(it)).map(drop))?;
        systemd.reload().await?;
    }
    Ok(())
}
