//! The real host: a Linux machine under systemd.
//!
//! A candidate lives in `/run` and what is confirmed lives in `/etc`, so any boot is a revert and
//! needs no agent.

mod error;
mod facts;
mod kubelet;
mod mounts;
mod program;
mod systemd;

use std::path::Path;
use std::time::Duration;

use drover_engine::Time;
use drover_proto::durable;
use drover_proto::text::error_chain;
use drover_proto::v1::{CheckResult, Facts};
use drover_spec::NodeConfig;
pub use error::HostError;
use nix::time::{ClockId, clock_gettime};

use self::kubelet::KubeletManager;
use self::mounts::Mounts;
use self::systemd::Systemd;
use crate::host::{Host, KubeletView, Transition};

const BOOT_MARK: &str = "/run/drover/boot";
const INSTALLED: &str = "/etc/drover/confirmed.json";
const OWN_UNIT: &str = "drover-agent.service";
/// The first line of every file that Drover writes. No file without it is ever replaced or removed.
const MARK: &str = "# Written by Drover. Edits are undone; change the cluster spec instead.";

pub struct Linux {
    boot: String,
    systemd: Systemd,
    kubelet: KubeletManager,
    mounts: Mounts,
}

impl Linux {
    pub async fn connect() -> Result<Linux, HostError> {
        let systemd = Systemd::connect(kubelet::UNIT).await?;
        let (kubelet, mounts) =
            (KubeletManager::new(systemd.clone()), Mounts::new(systemd.clone()));
        Ok(Linux { boot: boot_mark()?, systemd, kubelet, mounts })
    }

    /// The name that the kubelet gives its Node.
    pub async fn node_name(&self) -> Result<String, HostError> {
        Ok(self
            .kubelet
            .name_override()
            .await?
            .unwrap_or_else(facts::hostname)
            .trim()
            .to_lowercase())
    }

    /// Returns false if the unit is not installed.
    pub async fn start_own_service(&self) -> Result<bool, HostError> {
        if self.systemd.unit(OWN_UNIT).await?.is_none() {
            return Ok(false);
        }
        self.systemd.enable(OWN_UNIT).await?;
        self.systemd.run(systemd::Job::Restart, OWN_UNIT).await?;
        Ok(true)
    }

    pub async fn disconnected(&self) {
        self.systemd.disconnected().await;
    }
}

/// The kernel's boot id would miss a restart of user space alone, which also empties `/run`.
fn boot_mark() -> Result<String, HostError> {
    if let Some(mark) = durable::read(Path::new(BOOT_MARK))? {
        return Ok(mark);
    }
    let mark = format!("{:032x}", fastrand::u128(..));
    durable::write(Path::new(BOOT_MARK), mark.as_bytes(), durable::PUBLIC)?;
    Ok(mark)
}

fn record_installed(config: &NodeConfig) -> Result<(), HostError> {
    let path = Path::new(INSTALLED);
    if *config == NodeConfig::default() {
        durable::remove(path)?;
    } else {
        durable::write(path, config.to_json().as_bytes(), durable::PUBLIC)?;
    }
    Ok(())
}

impl Host for Linux {
    type Error = HostError;

    fn boot(&self) -> &str {
        &self.boot
    }

    fn uptime(&self) -> Time {
        // If the clock cannot be read, every deadline has passed: the safe side.
        clock_gettime(ClockId::CLOCK_BOOTTIME)
            .map_or(Time(i64::MAX), |uptime| Time(0) + Duration::from(uptime))
    }

    fn installed(&self) -> NodeConfig {
        let json = durable::read(Path::new(INSTALLED)).ok().flatten();
        json.and_then(|json| NodeConfig::from_json(&json).ok()).unwrap_or_default()
    }

    async fn facts(&self) -> Facts {
        Facts { kubelet_version: self.kubelet.version().await, ..facts::gather() }
    }

    async fn kubelet(&self, settings: &NodeConfig) -> Result<KubeletView, HostError> {
        self.kubelet.view(&settings.kubelet).await
    }

    async fn kubelet_changed(&self) {
        self.systemd.watched_unit_changed().await;
    }

    async fn check(&self, confirmed: &NodeConfig, candidate: &NodeConfig) -> CheckResult {
        let mut result = CheckResult::default();
        let kubelet = self.kubelet.check(confirmed, candidate, &mut result).await;
        let mounts = self.mounts.check(&confirmed.mounts, &candidate.mounts, &mut result).await;
        result.problems.extend(
            [kubelet, mounts].iter().filter_map(|part| part.as_ref().err()).map(|e| error_chain(e)),
        );
        result
    }

    async fn apply(&self, change: &Transition) -> Result<String, HostError> {
        self.mounts.apply(&change.confirmed.mounts, &change.candidate.mounts).await?;
        if change.restart { self.kubelet.apply(change).await } else { Ok(String::new()) }
    }

    async fn commit(&self, change: &Transition) -> Result<(), HostError> {
        if change.rebooted
            && let Err(error) =
                self.mounts.apply(&change.confirmed.mounts, &change.candidate.mounts).await
        {
            log::error!(
                "the confirmed mounts take effect at the next boot: {}",
                error_chain(&error)
            );
        }
        self.mounts.commit(&change.candidate.mounts).await?;
        self.kubelet.commit(change).await?;
        record_installed(&change.candidate)
    }

    async fn revert(&self, change: &Transition) -> Result<(), HostError> {
        // A busy mount must not keep a broken kubelet broken.
        let mounts = self.mounts.revert(&change.candidate.mounts, &change.confirmed.mounts).await;
        self.kubelet.revert(change).await?;
        mounts
    }

    async fn repair(&self, confirmed: &NodeConfig) -> Result<Vec<String>, HostError> {
        record_installed(confirmed)?;
        let mut repairs = self.kubelet.repair(confirmed).await?;
        repairs.extend(self.mounts.repair(&confirmed.mounts).await?);
        Ok(repairs)
    }

    async fn reboot(&self) -> Result<(), HostError> {
        self.systemd.reboot().await
    }
}
