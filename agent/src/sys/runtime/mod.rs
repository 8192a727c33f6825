//! The container runtime: what it says of itself over [`cri`], and containerd's own files.

pub mod containerd;
pub mod cri;
mod restart;

use self::containerd::Containerd;
use self::cri::Cri;
use super::error::HostError;
use super::names::CONTAINERD;
use super::systemd::{self, Systemd};

const POLL: std::time::Duration = std::time::Duration::from_millis(250);

/// The check's note on a change of the driver that containerd tells the kubelet to use.
pub const DRIVER_CHANGES: &str = "containerd's cgroup driver changes";

/// The runtime that the kubelet uses.
pub struct Runtime {
    pub cri: Cri,
    pub name: String,
    pub version: String,
}

impl Runtime {
    pub async fn connect(endpoint: &str) -> Result<Runtime, HostError> {
        let cri = Cri::connect(endpoint).await?;
        let cri::Version { name, version } = cri.version().await?;
        Ok(Runtime { cri, name, version })
    }

    pub fn is_containerd(&self) -> bool {
        self.name == "containerd"
    }

    /// Empty if there is no telling.
    pub async fn sandbox_image(&self, systemd: &Systemd) -> String {
        let of_containerd = async {
            let containerd =
                Containerd::find(systemd).await.ok()?.filter(|_| self.is_containerd())?;
            containerd.settings().await.ok()?.sandbox_image()
        };
        match self.cri.sandbox_image().await {
            Some(image) => image,
            None => of_containerd.await.unwrap_or_default(),
        }
    }
}

/// containerd counts as started even if its CRI plug-in did not load, and tells why only in its log.
pub async fn await_answer(systemd: &Systemd, endpoint: &str) -> Result<(), HostError> {
    loop {
        let Err(error) = Runtime::connect(endpoint).await else { return Ok(()) };
        let unit = systemd.unit(CONTAINERD).await?.unwrap_or_default();
        let log = systemd::log_of(&unit.invocation).await;
        let is_fatal =
            |line: &&str| line.contains("failed to load plugin") && line.contains(".cri");
        match log
            .lines()
            .find(is_fatal)
            .map(|line| line.split_once("error=").map_or(line, |it| it.1))
        {
            Some(words) => {
                return Err(HostError::Refused(format!(
                    "containerd runs without its CRI: {words}"
                )));
            }
            None if unit.active_state != "active" => return Err(error),
            None => tokio::time::sleep(POLL).await,
        }
    }
}
