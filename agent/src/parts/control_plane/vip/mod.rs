//! The virtual address, which leads to a node whose API server is ready. A unit of its own sees to that, so the
//! address does not depend on the agent.

mod bgp;
mod service;
mod vrrp;

use std::path::Path;

use drover_proto::durable::{self, PRIVATE, PUBLIC};
use drover_spec::NodeConfig;
use drover_spec::kubernetes::Vip;

pub use self::service::PORT;
use self::service::Service;
use crate::sys::error::HostError;
use crate::sys::names::MARK;
use crate::sys::packages;
use crate::sys::systemd::{Action, Systemd};

const UNIT: &str = "drover-vip.service";
const UNIT_FILE: &str = "/etc/systemd/system/drover-vip.service";
const WANTED: &str = "/etc/systemd/system/multi-user.target.wants/drover-vip.service";
const CONFIGS: [&str; 2] = [vrrp::CONFIG, bgp::CONFIG];

fn vip_of(config: &NodeConfig) -> Option<&Vip> {
    config.control_plane()?.vip.as_ref()
}

fn file_for(vip: &Vip) -> &'static Path {
    Path::new(if vip.bgp.is_some() { bgp::CONFIG } else { vrrp::CONFIG })
}

/// Says what the file was made from.
fn heading(config: &NodeConfig, vip: &Vip) -> String {
    let version = |name: &str| config.secrets.get(name).copied().unwrap_or(0);
    let versions: Vec<_> = vip.secrets().map(|it| format!(" {it}@{}", version(it))).collect();
    format!("{MARK}\n# {}{}\n", serde_json::to_string(vip).unwrap_or_default(), versions.concat())
}

pub fn is_installed() -> bool {
    Path::new(UNIT_FILE).exists()
}

pub fn differs(config: &NodeConfig) -> bool {
    vip_of(config).map_or(is_installed(), |vip| {
        let present = durable::read(file_for(vip)).ok().flatten().unwrap_or_default();
        !present.starts_with(&heading(config, vip)) || !Path::new(WANTED).exists()
    })
}

pub async fn obstacle(config: &NodeConfig) -> Option<String> {
    bgp::rival(vip_of(config)?.bgp.as_ref()?).await
}

/// A config without a control plane leaves it as it is.
pub async fn ensure(systemd: &Systemd, node: &NodeConfig) -> Result<(), HostError> {
    if node.control_plane().is_none() || !differs(node) {
        return Ok(());
    }
    let Some(vip) = vip_of(node) else { return remove(systemd).await };
    // Either way, that is what asks the API server.
    packages::install_tool(node, "curl").await?;
    let Service { files, commands } = match &vip.bgp {
        Some(bgp) => bgp::prepare(node, vip, bgp).await?,
        None => vrrp::prepare(node, vip).await?,
    };
    let unit = format!(
        "{MARK}\n[Unit]\nDescription=The Kubernetes API's virtual address\nWants=network-online.target\nAfter=network-online.target\n\n\
         [Service]\n{commands}RuntimeDirectory=drover-vip\nRestart=always\nRestartSec=2\n\n[Install]\nWantedBy=multi-user.target\n"
    );
    // `differs` holds until the unit is enabled again, so an interruption leaves no old process behind.
    durable::remove(Path::new(WANTED))?;
    // Under its old commands, which take the address away.
    if is_installed() {
        systemd.run(Action::Stop, UNIT).await?;
    }
    remove_files(&CONFIGS)?;
    for (path, text) in files {
        durable::write(Path::new(path), (heading(node, vip) + &text).as_bytes(), PRIVATE)?;
    }
    durable::write(Path::new(UNIT_FILE), unit.as_bytes(), PUBLIC)?;
    systemd.reload().await?;
    systemd.run(Action::Restart, UNIT).await?;
    systemd.enable(UNIT).await
}

/// For settings that have yet to show that they work. A node reaches its own address even if no one else does.
pub async fn try_out(systemd: &Systemd, config: &NodeConfig) -> Result<(), HostError> {
    let is_new = differs(config);
    ensure(systemd, config).await?;
    match vip_of(config).is_some_and(|it| it.bgp.is_some() && is_new) {
        true => bgp::await_session().await,
        false => Ok(()),
    }
}

pub async fn remove(systemd: &Systemd) -> Result<(), HostError> {
    if is_installed() {
        systemd.run(Action::Stop, UNIT).await?;
        remove_files(&[WANTED, bgp::SCRIPT])?;
        remove_files(&CONFIGS)?;
        remove_files(&[UNIT_FILE])?;
        systemd.reload().await?;
    }
    Ok(())
}

fn remove_files(paths: &[&str]) -> Result<(), HostError> {
    Ok(paths.iter().try_for_each(|it| durable::remove(Path::new(it)).map(drop))?)
}
