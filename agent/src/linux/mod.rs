//! The real host: a Linux machine under systemd.
//!
//! A candidate lives in `/run` and what is confirmed lives in `/etc`, so any boot is a revert and
//! needs no agent. What has to change in place is put back by a unit that runs early in the boot.

mod boot_undo;
mod control_plane;
mod disks;
mod error;
mod facts;
mod guarded;
mod kubelet;
mod mounts;
mod preview;
mod program;
mod proof;
mod provision;
mod reading;
mod replaced;
mod runtime;
mod selinux;
mod service;
mod settings;
mod systemd;
mod thread;
mod tools;
mod volumes;
mod writable;

use std::path::{Path, PathBuf};
use std::time::Duration;

use drover_engine::Time;
use drover_engine::message::Kubelet;
use drover_proto::durable;
use drover_proto::text::error_chain;
use drover_proto::v1::{
    CheckResult, ErrandResult, Facts, Reservations, Rival, StorageReport, errand::Task,
    to_agent::Message,
};
use drover_proto::v1::{ClusterErrand, cluster_errand};
use drover_spec::kubernetes::Release;
use drover_spec::{NodeConfig, diff};
pub use error::HostError;
pub use guarded::Guarded;
use nix::time::{ClockId, clock_gettime};
use tokio::sync::{Mutex, Notify};

use self::kubelet::KubeletManager;
use self::mounts::Mounts;
use self::preview::Preview;
use self::runtime::Runtime;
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
    reservations: Mutex<Reservations>,
    /// A coordinator that has lost its connection asks again, while the first errand still runs.
    joining: Mutex<()>,
    errand_done: Notify,
    /// The change, from when it is applied until it is kept or taken back.
    on_trial: Mutex<Option<Transition>>,
}

impl Linux {
    pub async fn connect() -> Result<Linux, HostError> {
        let systemd = Systemd::connect(kubelet::UNIT).await?;
        let (kubelet, mounts) =
            (KubeletManager::new(systemd.clone()), Mounts::new(systemd.clone()));
        let settings = Settings { systemd: systemd.clone() };
        let (volumes, disks, joining, errand_done, on_trial) = Default::default();
        Ok(Linux {
            boot: boot_mark()?,
            systemd,
            kubelet,
            mounts,
            settings,
            volumes,
            disks,
            reservations: Reservations {
                unknown: "the coordinator has not said; upgrade it".into(),
                ..Default::default()
            }
            .into(),
            joining,
            errand_done,
            on_trial,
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

    async fn runtime(&self) -> Result<Runtime, HostError> {
        Runtime::connect(&self.kubelet.runtime_endpoint().await).await
    }

    /// A network plug-in, or the kubelet as it starts, may have put a sysctl back. The next repair would set
    /// it again, so the proof has to be of the node as it will be then.
    async fn assert_sysctls(&self) -> Result<(), HostError> {
        let change = self.on_trial.lock().await;
        change.iter().try_for_each(|it| {
            settings::kernel::repair_sysctls(&it.confirmed, &it.candidate).map(drop)
        })
    }

    async fn check_writes(
        &self,
        from: &NodeConfig,
        to: &NodeConfig,
        files: &Preview,
    ) -> Vec<String> {
        if from == to {
            return Vec::new();
        }
        let mut paths = vec![PathBuf::from(INSTALLED)];
        paths.extend(KubeletManager::own_paths());
        paths.extend(settings::own_paths(from, to));
        paths.extend((from.mount_points() != to.mount_points()).then(|| boot_undo::UNITS.into()));
        writable::problems(paths.into_iter().chain(files.paths().cloned())).await
    }

    async fn told(&self) -> Reservations {
        self.reservations.lock().await.clone()
    }

    async fn check_storage(
        &self,
        confirmed: &NodeConfig,
        candidate: &NodeConfig,
        result: &mut CheckResult,
    ) -> Result<(), HostError> {
        let candidate = if candidate.selects_disks() {
            let _alone = self.disks.lock().await;
            &disks::check(confirmed, candidate, &self.told().await, result).await?
        } else {
            candidate
        };
        volumes::check(confirmed, candidate, result);
        self.mounts.check(confirmed, candidate, result).await
    }

    async fn apply_storage(&self, change: &Transition) -> Result<(), HostError> {
        let _alone = self.disks.lock().await;
        disks::prepare(&change.confirmed, &change.candidate, &self.told().await).await?;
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
            Task::Recycle(_) | Task::TellDisks(_) | Task::Describe(_) | Task::TellTime(_) => None,
            Task::TryConnections(_) | Task::TellSandboxImage(_) | Task::TestPod(_) => None,
            Task::Cluster(ClusterErrand { task: Some(cluster_errand::Task::Grant(_)), .. }) => None,
            Task::Install(_) | Task::Join(_) | Task::Cluster(_) | Task::Recall(_) => {
                Some(self.joining.lock().await)
            }
            _ => Some(self.disks.lock().await),
        };
        let founds = |it: &ClusterErrand| matches!(it.task, Some(cluster_errand::Task::Found(_)));
        if matches!(&task, Task::Install(_) | Task::Join(_) | Task::Recall(_))
            || matches!(&task, Task::Cluster(it) if founds(it))
        {
            // The kubeadm of an earlier try may have outlived its agent.
            program::await_lasting().await;
        }
        match task {
            Task::ListDisks(_) => result.disks = disks::list(confirmed, &self.told().await).await?,
            Task::TellDisks(_) => result.hardware = facts::disks(),
            Task::TellTime(_) => result.clock = drover_proto::now().0,
            Task::TryConnections(_) => {
                self.assert_sysctls().await?;
                if let Some(server) = self.kubelet.api_server().await
                    && let Err(why) = proof::try_server(&server).await
                {
                    result.connections.get_or_insert_default().api_server_error =
                        format!("cannot open a new connection to the API server at {why}");
                }
            }
            Task::TellSandboxImage(_) => {
                if let Ok(runtime) = self.runtime().await {
                    result.sandbox_image = runtime.sandbox_image(&self.systemd).await;
                }
            }
            Task::TestPod(test) => {
                self.assert_sysctls().await?;
                result.pod = Some(proof::test_pod(self.runtime().await, test).await);
            }
            Task::Describe(_) => result.installation = Some(self.kubelet.installation().await?),
            Task::WipeDisk(identity) => {
                disks::wipe(confirmed, &identity, &self.told().await).await?
            }
            Task::AddRecoveryKey(uuid) => {
                result.recovery_key = disks::key_to(confirmed, &uuid).await?
            }
            Task::Recall(_) => result.never_begun = true,
            Task::Recycle(volume) => volumes::empty(confirmed, &volume).await?,
            Task::Install(version) => {
                provision::install(&self.systemd, confirmed, &version).await?
            }
            Task::Join(join) => {
                // The kubelet's very first start must have the labels and taints.
                self.kubelet.repair(confirmed).await?;
                provision::join(&self.systemd, confirmed, &join).await?
            }
            Task::Cluster(errand) => {
                if founds(&errand) {
                    self.kubelet.repair(confirmed).await?;
                }
                return control_plane::run_errand(&self.systemd, confirmed, errand).await;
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
        view.certificates_expire = settings.control_plane().and_then(|_| control_plane::expiry());
        Ok(view)
    }

    async fn kubelet_changed(&self) {
        tokio::select! {
            () = self.systemd.watched_unit_changed() => {}
            () = self.errand_done.notified() => {}
        }
    }

    async fn receive(&self, message: &Message) {
        let kept = match message {
            // If this fails, so does the trial, and names the secret that it lacks.
            Message::Target(target) => settings::secrets::keep(&target.secrets)
                .and(settings::secrets::keep_unproxied(&target.unproxied)),
            Message::Claims(all) => {
                let kept = all
                    .claims
                    .iter()
                    .try_for_each(|(key, claim)| volumes::claims::remember(key, claim));
                // Or a restored coordinator would get the report from before.
                self.errand_done.notify_one();
                kept
            }
            Message::Reservations(told) => return self.reservations.lock().await.clone_from(told),
            _ => Ok(()),
        };
        kept.unwrap_or_else(|error| log::error!("{}", error_chain(&error)));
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
        let preview = &settings::preview(confirmed, candidate);
        result.problems = self.check_writes(confirmed, candidate, preview).await;
        if !result.problems.is_empty() {
            // The rest would read the very places that may hang.
            return result;
        }
        let runtime = self.runtime().await;
        let has_joined = self.kubelet(confirmed).await.is_ok_and(|it| it.state != Kubelet::Dormant);
        let kubelet_root = &self.kubelet.root_dir().await;
        let context =
            settings::Context { preview, kubelet_root, runtime: runtime.as_ref().ok(), has_joined };
        let host = self.settings.check(confirmed, candidate, context, &mut result).await;
        let kubelet =
            self.kubelet.check(confirmed, candidate, preview, &runtime, &mut result).await;
        let mounts = self.check_storage(confirmed, candidate, &mut result).await;
        let release = self.release(candidate).await;
        let cluster = control_plane::check(confirmed, candidate, release, &mut result).await;
        result.problems.extend(
            [kubelet, mounts, host, cluster]
                .iter()
                .filter_map(|part| part.as_ref().err())
                .map(|e| error_chain(e)),
        );
        let needs_proof = !result.restarts.is_empty()
            || result.upgrades
            || candidate.selects_disks()
            || diff(confirmed, candidate).iter().any(|it| it.rule.needs_proof());
        if let (Ok(runtime), true) = (runtime, needs_proof) {
            let (kubelet, os) = (self.kubelet.version().await, facts::os());
            result.platform =
                format!("{} {}, kubelet {kubelet}, {os}", runtime.name, runtime.version);
            result.sandbox_image = runtime.sandbox_image(&self.systemd).await;
        }
        result
    }

    async fn apply(&self, change: &Transition) -> Result<String, HostError> {
        self.apply_storage(change).await?;
        if self.settings.apply(change).await? && change.restart {
            runtime::await_answer(&self.systemd, &self.kubelet.runtime_endpoint().await).await?;
        }
        *self.on_trial.lock().await = Some(change.clone());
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
        *self.on_trial.lock().await = None;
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
        self.volumes.release(&change.confirmed, &change.candidate);
        self.settings.commit(change).await?;
        control_plane::commit(change)?;
        self.kubelet.commit(change).await?;
        record_installed(&change.candidate)
    }

    async fn revert(&self, change: &Transition) -> Result<(), HostError> {
        *self.on_trial.lock().await = None;
        program::await_lasting().await;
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
        provision::note_having_joined().and(disks::note_as_made(confirmed))?;
        let of_kernel =
            [settings::kernel::SYSCTLS, settings::kernel::MODULES, settings::kernel::GRUB_DROP_IN]
                .map(PathBuf::from);
        let before = replaced::Before::read(
            KubeletManager::own_files()
                .chain(Mounts::own_files(confirmed))
                .chain(of_kernel)
                .chain(durable::children(control_plane::files::FOLDER.as_ref())),
        );
        let kubelet = self.kubelet.repair(confirmed).await;
        let (mounts, settings) =
            (self.mounts.repair(confirmed).await, self.settings.repair(confirmed).await);
        before.save_changed()?;
        let mut repairs = [kubelet?, settings?, mounts?].concat();
        control_plane::restore::check_has_ended()
            .and(control_plane::upgrade::check_is_whole(confirmed))?;
        replaced::tell(&mut repairs);
        Ok(repairs)
    }

    async fn rivals(&self, confirmed: &NodeConfig) -> Result<Vec<Rival>, HostError> {
        Ok([self.kubelet.rivals(&confirmed.kubelet).await?, self.settings.rivals(confirmed).await?]
            .concat())
    }

    async fn reboot(&self) -> Result<(), HostError> {
        self.systemd.reboot().await
    }
}
