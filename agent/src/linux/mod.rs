//! The real host: a Linux machine under systemd.
//!
//! A candidate lives in `/run` and what is confirmed lives in `/etc`, so any boot is a revert and
//! needs no agent. What has to change in place is put back at boot by systemd-tmpfiles.

mod control_plane;
mod disks;
mod error;
mod facts;
mod kubelet;
mod mounts;
mod program;
mod provision;
mod selinux;
mod service;
mod settings;
mod systemd;
mod tools;
mod volumes;

use std::path::Path;
use std::time::Duration;

use drover_engine::Time;
use drover_proto::durable;
use drover_proto::text::error_chain;
use drover_proto::v1::{CheckResult, ErrandResult, Facts, Secret, StorageReport, errand::Task};
use drover_proto::v1::{ClusterErrand, cluster_errand};
use drover_spec::NodeConfig;
use drover_spec::kubernetes::Release;
pub use error::HostError;
use nix::time::{ClockId, clock_gettime};
use tokio::sync::{Mutex, Notify};

use self::kubelet::KubeletManager;
use self::mounts::Mounts;
use self::settings::Settings;
use self::systemd::Systemd;
use self::volumes::Volumes;
use crate::host::{Host, KubeletView, Transition};

const BOOT_MARK: &str = "/run/drover/boot";
const INSTALLED: &str = "/etc/drover/confirmed.json";
const CONTAINERD: &str = "containerd.service";
const OWN_UNIT: &str = "drover-agent.service";
/// The first line of Drover's own units and drop-ins.
const MARK: &str = "# Written by Drover. Edits are undone; change the cluster spec instead.";

pub struct Linux {
    boot: String,
    systemd: Systemd,
    kubelet: KubeletManager,
    mounts: Mounts,
    settings: Settings,
    volumes: Volumes,
    /// Held by whatever opens disks exclusively, since two of those would take each other for a user.
    disks: Mutex<()>,
    /// A coordinator that has lost its connection asks again, while the first errand still runs.
    joining: Mutex<()>,
    errand_done: Notify,
}

impl Linux {
    pub async fn connect() -> Result<Linux, HostError> {
        let systemd = Systemd::connect(kubelet::UNIT).await?;
        let (kubelet, mounts) =
            (KubeletManager::new(systemd.clone()), Mounts::new(systemd.clone()));
        let settings = Settings { systemd: systemd.clone() };
        let (volumes, disks, joining, errand_done) = Default::default();
        Ok(Linux {
            boot: boot_mark()?,
            systemd,
            kubelet,
            mounts,
            settings,
            volumes,
            disks,
            joining,
            errand_done,
        })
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

    /// The kubelet's, where `config` cares.
    async fn release(&self, config: &NodeConfig) -> Option<Release> {
        config.version()?;
        Release::parse(&self.kubelet.version().await)
    }

    async fn check_storage(
        &self,
        confirmed: &NodeConfig,
        candidate: &NodeConfig,
        result: &mut CheckResult,
    ) -> Result<(), HostError> {
        let candidate = if candidate.selects_disks() {
            let _alone = self.disks.lock().await;
            &disks::check(confirmed, candidate, result).await?
        } else {
            candidate
        };
        volumes::check(confirmed, candidate, result);
        self.mounts.check(confirmed, candidate, result).await
    }

    async fn apply_storage(&self, change: &Transition) -> Result<(), HostError> {
        let _alone = self.disks.lock().await;
        disks::prepare(&change.confirmed, &change.candidate).await?;
        self.mounts.apply(change).await?;
        volumes::prepare(&change.confirmed, &change.candidate).await
    }

    async fn run_errand(
        &self,
        confirmed: &NodeConfig,
        task: Task,
    ) -> Result<ErrandResult, HostError> {
        let mut result = ErrandResult::default();
        let _alone = match task {
            Task::EmptyVolume(_) | Task::Describe(_) | Task::TellTime(_) => None,
            Task::Cluster(ClusterErrand { task: Some(cluster_errand::Task::Grant(_)) }) => None,
            Task::Install(_) | Task::Join(_) | Task::Cluster(_) => Some(self.joining.lock().await),
            _ => Some(self.disks.lock().await),
        };
        match task {
            Task::ListDisks(_) => result.disks = disks::list(confirmed).await?,
            Task::TellTime(_) => result.clock = drover_proto::now().0,
            Task::Describe(_) => result.installation = Some(self.kubelet.installation().await?),
            Task::WipeDisk(identity) => disks::wipe(confirmed, &identity).await?,
            Task::AddRecoveryKey(uuid) => {
                result.recovery_key = disks::add_recovery_key(&uuid).await?
            }
            Task::EmptyVolume(path) => volumes::empty(confirmed, &path).await?,
            Task::Install(version) => {
                provision::install(&self.systemd, confirmed, &version).await?
            }
            Task::Join(join) => {
                // The kubelet's very first start must have the labels and taints.
                self.kubelet.repair(confirmed).await?;
                provision::join(&self.systemd, confirmed, &join).await?
            }
            Task::Cluster(ClusterErrand { task }) => {
                if matches!(task, Some(cluster_errand::Task::Found(_))) {
                    self.kubelet.repair(confirmed).await?;
                }
                return control_plane::run_errand(&self.systemd, confirmed, task).await;
            }
        }
        Ok(result)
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

/// The copy of the confirmed settings that stands in for lost state.
pub fn read_installed() -> Result<NodeConfig, HostError> {
    let Some(json) = durable::read(Path::new(INSTALLED))? else { return Ok(NodeConfig::default()) };
    NodeConfig::from_json(&json)
        .map_err(|source| HostError::UnreadableRecord { path: INSTALLED.into(), source })
}

fn record_installed(config: &NodeConfig) -> Result<(), HostError> {
    let path = Path::new(INSTALLED);
    if *config == NodeConfig::default() {
        durable::remove(path)?;
    } else {
        durable::write(path, config.to_json().as_bytes(), durable::PRIVATE)?;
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
        read_installed().unwrap_or_default()
    }

    async fn facts(&self) -> Facts {
        Facts { kubelet_version: self.kubelet.version().await, ..facts::gather() }
    }

    async fn kubelet(&self, settings: &NodeConfig) -> Result<KubeletView, HostError> {
        let mut view = self.kubelet.view(&settings.kubelet).await?;
        view.differs |= control_plane::has_drifted(settings);
        Ok(view)
    }

    fn certificates_expire(&self, confirmed: &NodeConfig) -> Option<Time> {
        confirmed.control_plane().and_then(|_| control_plane::expiry())
    }

    async fn kubelet_changed(&self) {
        tokio::select! {
            () = self.systemd.watched_unit_changed() => {}
            () = self.errand_done.notified() => {}
        }
    }

    fn keep_secrets(&self, secrets: &[Secret]) {
        // The trial then fails, and names the secret that it lacks.
        if let Err(error) = settings::secrets::keep(secrets) {
            log::error!("{}", error_chain(&error));
        }
    }

    async fn storage(&self, confirmed: &NodeConfig) -> Option<StorageReport> {
        self.volumes.report(confirmed).await
    }

    async fn errand(&self, confirmed: &NodeConfig, task: Task) -> Result<ErrandResult, String> {
        let outcome = self.run_errand(confirmed, task).await;
        self.errand_done.notify_one();
        outcome.map_err(|error| error_chain(&error))
    }

    async fn check(&self, confirmed: &NodeConfig, candidate: &NodeConfig) -> CheckResult {
        let mut result = CheckResult::default();
        let kubelet = self.kubelet.check(confirmed, candidate, &mut result).await;
        let mounts = self.check_storage(confirmed, candidate, &mut result).await;
        let root = self.kubelet.root_dir().await;
        let host = self.settings.check(confirmed, candidate, &root, &mut result).await;
        let release = self.release(candidate).await;
        let cluster = control_plane::check(confirmed, candidate, release, &mut result).await;
        result.problems.extend(
            [kubelet, mounts, host, cluster]
                .iter()
                .filter_map(|part| part.as_ref().err())
                .map(|e| error_chain(e)),
        );
        result
    }

    async fn apply(&self, change: &Transition) -> Result<String, HostError> {
        self.apply_storage(change).await?;
        self.settings.apply(change).await?;
        if !change.restart {
            return Ok(String::new());
        }
        let upgraded =
            control_plane::upgrade::apply(change, self.release(&change.candidate).await).await?;
        control_plane::apply(&self.systemd, change).await?;
        // Its Lease and its heartbeat are also the proof that the new control plane serves.
        let invocation = self.kubelet.apply(change).await?;
        if let Some(release) = upgraded {
            control_plane::upgrade::finish(release, self.release(&change.candidate).await)?;
        }
        Ok(invocation)
    }

    async fn commit(&self, change: &Transition) -> Result<(), HostError> {
        if change.rebooted
            && let Err(error) = self.apply_storage(change).await
        {
            log::error!(
                "the confirmed mounts take effect at the next boot: {}",
                error_chain(&error)
            );
        }
        if change.rebooted
            && let Err(error) = self.settings.apply(change).await
        {
            log::error!(
                "the confirmed host settings are left to the repair: {}",
                error_chain(&error)
            );
        }
        self.mounts.commit(change).await?;
        self.settings.commit(change).await?;
        control_plane::commit(change)?;
        self.kubelet.commit(change).await?;
        record_installed(&change.candidate)
    }

    async fn revert(&self, change: &Transition) -> Result<(), HostError> {
        // No part that fails may keep a broken kubelet or API server broken.
        let settings = self.settings.revert(change).await;
        let mounts = self.mounts.revert(change).await;
        let kubelet = self.kubelet.revert(change).await;
        kubelet.and(control_plane::revert(&self.systemd, change).await)?;
        disks::luks::close_unfinished(&change.candidate.disks).await?;
        settings.and(mounts)
    }

    async fn repair(&self, confirmed: &NodeConfig) -> Result<Vec<String>, HostError> {
        record_installed(confirmed)?;
        let mut repairs = self.kubelet.repair(confirmed).await?;
        let mounts = self.mounts.repair(confirmed).await;
        repairs.extend(self.settings.repair(confirmed).await?);
        repairs.extend(mounts?);
        control_plane::restore::check_has_ended()?;
        Ok(repairs)
    }

    async fn reboot(&self) -> Result<(), HostError> {
        self.systemd.reboot().await
    }
}
