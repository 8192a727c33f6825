//! The kubelet: its settings on top of the installer's, and its restarts.

mod check;
mod files;
mod fit;
mod identity;
mod install;
mod machine;
mod obstacles;
mod probe;
mod process;
mod rivals;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use drover_engine::Time;
use drover_engine::message::Kubelet;
use drover_proto::durable;
use drover_proto::v1::Installation;
use drover_spec::kubelet::stale_state_files;
use drover_spec::{KubeletSettings, NodeConfig};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use self::install::{Config, Install};
use self::probe::Prober;
use super::HostError;
use super::preview::Preview;
use super::systemd::{Job, Systemd, Unit};
use crate::host::{KubeletView, Transition};

pub const UNIT: &str = "kubelet.service";
const CONTAINERD_SOCKET: &str = "unix:///run/containerd/containerd.sock";
/// The kubelet may be running with a candidate's files or sysctls, which its own settings do not show.
const ON_TRIAL: &str = "/run/drover/kubelet-on-trial";
const ETCD_MANIFEST: &str = "/etc/kubernetes/manifests/etcd.yaml";
/// The kubelet sends no signal when `/healthz` opens, so this one wait is a poll.
const HEALTH_POLL: Duration = Duration::from_millis(40);
/// A kubelet posts its status about a second after it starts, and then rarely.
const FIRST_HEARTBEATS: Duration = Duration::from_millis(2500);
const REVERT_PATIENCE: Duration = Duration::from_secs(60);

pub struct KubeletManager {
    systemd: Systemd,
    prober: Prober,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    /// The last crash that was looked up, by invocation.
    crash: Option<(String, String)>,
    last_commit: Time,
    /// When the config file was last found intact.
    config_intact: Option<Time>,
    /// An invocation that may have read a config file that someone had changed.
    misconfigured: Option<String>,
}

impl KubeletManager {
    pub fn new(systemd: Systemd) -> KubeletManager {
        KubeletManager { systemd, prober: Prober::default(), memory: Mutex::default() }
    }

    pub async fn name_override(&self) -> Result<Option<String>, HostError> {
        Ok(self
            .look()
            .await?
            .and_then(|(_, install)| install.flag("hostname-override").map(str::to_owned)))
    }

    pub async fn installation(&self) -> Result<Installation, HostError> {
        let install = self.look().await?.filter(|(_, install)| install.runs_kubelet_directly());
        Ok(Installation {
            kubelet_arguments: install.map(|(_, install)| install.arguments).unwrap_or_default(),
            runs_etcd: Path::new(ETCD_MANIFEST).exists(),
        })
    }

    pub async fn root_dir(&self) -> PathBuf {
        let found = self.look().await.ok().flatten();
        found.map_or(install::ROOT_DIR.into(), |(_, install)| install.root_dir().to_owned())
    }

    pub async fn runtime_endpoint(&self) -> String {
        let named = async {
            let (_, install) = self.look().await.ok()??;
            let fields =
                install.effective(&install.foreign_files().ok()?, &KubeletSettings::default());
            fields
                .get("containerRuntimeEndpoint")?
                .as_str()
                .filter(|it| !it.is_empty())
                .map(Into::into)
        };
        named.await.unwrap_or_else(|| CONTAINERD_SOCKET.into())
    }

    /// `None` before the node has joined.
    pub async fn api_server(&self) -> Option<String> {
        identity::api_server(&self.look().await.ok()??.1)
    }

    /// The files that the machine boots with.
    pub fn own_files() -> impl Iterator<Item = PathBuf> {
        let own = walkdir::WalkDir::new(files::CONFIRMED)
            .into_iter()
            .flatten()
            .filter(|it| it.file_type().is_file());
        own.map(walkdir::DirEntry::into_path).chain([files::DROP_IN.into()])
    }

    /// Where a restart writes.
    pub fn own_paths() -> [PathBuf; 4] {
        [files::CONFIRMED, files::CANDIDATE, files::DROP_IN, files::BOOT_CLEANUP].map(PathBuf::from)
    }

    pub async fn version(&self) -> String {
        match self.look().await {
            Ok(Some((_, install))) if install.runs_kubelet_directly() => {
                self.prober.version(&install.program).await
            }
            _ => String::new(),
        }
    }

    pub async fn view(&self, settings: &KubeletSettings) -> Result<KubeletView, HostError> {
        let state = match self.look().await? {
            // Its process is out of sight, so only the Node's own conditions can speak for it.
            None if install::other_distribution().is_some() => {
                Kubelet::Running { invocation: String::new(), started: Time(0) }
            }
            None => Kubelet::Dormant,
            Some((_, install)) if install.is_dormant() || super::provision::is_under_way() => {
                Kubelet::Dormant
            }
            Some((unit, _)) if process::is_running(&unit) => {
                let differs = self.differs(&unit, settings);
                let state = Kubelet::Running { invocation: unit.invocation, started: unit.started };
                return Ok(KubeletView { differs, ..KubeletView::of(state) });
            }
            Some((unit, _)) if process::has_crashed(&unit) => {
                Kubelet::Crashed { error: self.last_words(&unit).await }
            }
            Some(_) => Kubelet::Stopped,
        };
        Ok(KubeletView::of(state))
    }

    pub async fn apply(&self, change: &Transition) -> Result<String, HostError> {
        let (unit, install) =
            self.look().await?.ok_or(HostError::Unsupported(format!("there is no {UNIT}")))?;
        let (fields, stale) = changeover(&install, &change.confirmed, &change.candidate)?;
        files::clean_at_boot(&stale)?;
        files::write(Path::new(files::CANDIDATE), &change.candidate, Some(&install))?;
        if files::write_drop_in(&install)? || unit.needs_reload {
            self.systemd.reload().await?;
        }
        // Heartbeats are in whole seconds, so the old process must not have posted one in this second.
        let next_second = self.memory().last_commit.whole_second() + Duration::from_secs(1);
        sleep(
            next_second
                .max(unit.started + FIRST_HEARTBEATS)
                .since(drover_proto::now())
                .min(FIRST_HEARTBEATS),
        )
        .await;
        if change.confirmed.host != change.candidate.host
            || change.confirmed.secrets != change.candidate.secrets
        {
            durable::write(Path::new(ON_TRIAL), b"", durable::PRIVATE)?;
        }
        let unit = self.restart(&stale, &fields).await?;
        if self.differs(&unit, &change.candidate.kubelet) {
            return Err(HostError::Overridden);
        }
        Ok(unit.invocation)
    }

    /// Any daemon reload is left to the repair that follows, since nothing waits for it.
    pub async fn commit(&self, change: &Transition) -> Result<(), HostError> {
        self.settle(self.look().await?.as_ref().map(|(_, install)| install), &change.candidate)?;
        if change.restart {
            self.memory().last_commit = drover_proto::now();
        }
        Ok(())
    }

    pub async fn revert(&self, change: &Transition) -> Result<(), HostError> {
        // Before anything that writes, so that a full disk cannot keep the candidate in force.
        durable::remove(&Path::new(files::CANDIDATE).join(files::ENVIRONMENT))?;
        let found = self.look().await?;
        if let Some((unit, install)) = &found
            && change.restart
            && (self.is_misconfigured(unit)
                || Path::new(ON_TRIAL).exists()
                || !process::is_known_to_run(
                    unit,
                    &change.confirmed.kubelet,
                    install.runs_kubelet_directly(),
                ))
        {
            let (fields, stale) = changeover(install, &change.candidate, &change.confirmed)?;
            // A kubelet that fails on the confirmed settings too is an unhealthy node, not a stuck revert.
            match timeout(REVERT_PATIENCE, self.restart(&stale, &fields)).await {
                Ok(Err(HostError::KubeletDied(_) | HostError::Job { .. })) | Err(_) => {
                    log::error!("the kubelet is not well on its old settings")
                }
                Ok(restarted) => drop(restarted?),
            }
            durable::remove(Path::new(ON_TRIAL))?;
        }
        self.settle(found.as_ref().map(|(_, install)| install), &change.confirmed).map(drop)
    }

    pub async fn repair(&self, confirmed: &NodeConfig) -> Result<Vec<String>, HostError> {
        let found = self.look().await?;
        let checked = drover_proto::now();
        let written = self.settle(found.as_ref().map(|(_, install)| install), confirmed)?;
        let intact = self.memory().config_intact.replace(checked);
        if let Some((unit, _)) = &found {
            if written.config_changed && intact.is_none_or(|intact| unit.started > intact) {
                self.memory().misconfigured = Some(unit.invocation.clone());
            }
            let drop_in = Path::new(files::DROP_IN);
            let loaded = unit.files.iter().any(|file| file == drop_in);
            if loaded != drop_in.exists() || written.changed.iter().any(|file| file == drop_in) {
                self.systemd.reload().await?;
            }
        }
        Ok(written.changed.iter().map(|path| format!("wrote {} again", path.display())).collect())
    }

    /// Leaves `config` as the confirmed settings, and no candidate.
    fn settle(
        &self,
        install: Option<&Install>,
        config: &NodeConfig,
    ) -> Result<files::Written, HostError> {
        let folder = Path::new(files::CONFIRMED);
        let mut written = files::Written::default();
        let reachable = install.map_or_else(
            || install::other_distribution().is_none(),
            Install::runs_kubelet_directly,
        );
        if reachable && !files::arguments(config, folder, &[]).is_empty() {
            written = files::write(folder, config, install)?;
            if let Some(install) = install {
                written
                    .changed
                    .extend(files::write_drop_in(install)?.then(|| files::DROP_IN.into()));
            }
        } else {
            durable::remove(Path::new(files::DROP_IN))?;
            files::remove(folder)?;
        }
        files::remove(Path::new(files::CANDIDATE))?;
        files::clean_at_boot(&[])?;
        durable::remove(Path::new(ON_TRIAL))?;
        Ok(written)
    }

    /// Returns once the new process answers `/healthz`, or as soon as it has died.
    async fn restart(&self, stale: &[PathBuf], fields: &Config) -> Result<Unit, HostError> {
        if stale.is_empty() {
            self.systemd.run(Job::Restart, UNIT).await?;
        } else {
            self.systemd.run(Job::Stop, UNIT).await?;
            stale.iter().try_for_each(|path| durable::remove(path).map(drop))?;
            self.systemd.run(Job::Start, UNIT).await?;
        }
        let started = self.systemd.unit(UNIT).await?.unwrap_or_default();
        loop {
            let healthy = process::answers_healthz(fields).await;
            if !process::is_alive(started.main_pid) {
                return Err(HostError::KubeletDied(self.last_words(&started).await));
            }
            if healthy {
                return Ok(started);
            }
            sleep(HEALTH_POLL).await;
        }
    }

    async fn look(&self) -> Result<Option<(Unit, Install)>, HostError> {
        let Some(unit) = self.systemd.unit(UNIT).await? else { return Ok(None) };
        let install = Install::read(&unit, &Preview::default())?;
        Ok(Some((unit, install)))
    }

    fn is_misconfigured(&self, unit: &Unit) -> bool {
        self.memory().misconfigured.as_ref() == Some(&unit.invocation)
    }

    fn differs(&self, unit: &Unit, settings: &KubeletSettings) -> bool {
        self.is_misconfigured(unit)
            || process::Started::of(unit.main_pid).is_some_and(|started| !started.has(settings))
    }

    async fn last_words(&self, unit: &Unit) -> String {
        if let Some((_, words)) =
            self.memory().crash.clone().filter(|(invocation, _)| *invocation == unit.invocation)
        {
            return words;
        }
        let log = super::systemd::log_of(&unit.invocation).await;
        let words = process::error_line(&log)
            .unwrap_or_else(|| "it logged no error; see `journalctl -u kubelet`".into());
        self.memory().crash = Some((unit.invocation.clone(), words.clone()));
        words
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The fields that `to` gives the kubelet, and the state files that it could not start with.
fn changeover(
    install: &Install,
    from: &NodeConfig,
    to: &NodeConfig,
) -> Result<(Config, Vec<PathBuf>), HostError> {
    let foreign = install.foreign_files()?;
    let (before, after) =
        (install.effective(&foreign, &from.kubelet), install.effective(&foreign, &to.kubelet));
    let mut stale = BTreeSet::from_iter(stale_state_files(&before, &after));
    // A power cut at the wrong moment can leave a file from a policy that neither config has.
    for (name, field) in
        [("cpu_manager_state", "cpuManagerPolicy"), ("memory_manager_state", "memoryManagerPolicy")]
    {
        let wanted = after
            .get(field)
            .and_then(Value::as_str)
            .filter(|policy| !policy.is_empty())
            .unwrap_or("none");
        let state = durable::read(&install.root_dir().join(name))?
            .and_then(|text| serde_json::from_str::<Value>(&text).ok());
        if state.is_some_and(|state| {
            state["policyName"].as_str().is_some_and(|found| !found.eq_ignore_ascii_case(wanted))
        }) {
            stale.insert(name);
        }
    }
    Ok((after, stale.iter().map(|name| install.root_dir().join(name)).collect()))
}
