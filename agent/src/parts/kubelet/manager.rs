//! Writes the kubelet's settings, and restarts it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use drover_engine::Time;
use drover_engine::message::Kubelet;
use drover_proto::durable;
use drover_proto::v1::Lifetime;
use drover_spec::kubelet::stale_state_files;
use drover_spec::{KubeletSettings, NodeConfig};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::probe::Prober;
use super::{files, process};
use crate::host::{KubeletView, Repairs, Transition};
use crate::sys::error::HostError;
use crate::sys::kubelet::install::{self, Config, Install};
use crate::sys::kubelet::lifetimes::Lifetimes;
use crate::sys::kubelet::own_paths::{CANDIDATE, CONFIRMED, DROP_IN};
use crate::sys::kubelet::{self};
use crate::sys::names::KUBELET;
use crate::sys::systemd::{Action, Systemd, Unit};

/// The kubelet may be running with a candidate's files or sysctls, which its own settings do not show.
const ON_TRIAL: &str = "/run/drover/kubelet-on-trial";
/// The kubelet sends no signal when `/healthz` opens, so this one wait is a poll.
const HEALTH_POLL: Duration = Duration::from_millis(40);
/// A kubelet posts its status about a second after it starts, and then rarely.
const FIRST_HEARTBEATS: Duration = Duration::from_millis(2500);
const REVERT_PATIENCE: Duration = Duration::from_secs(60);

pub struct KubeletManager {
    pub(super) systemd: Systemd,
    pub(super) prober: Prober,
    memory: Mutex<Memory>,
}

impl KubeletManager {
    pub fn new(systemd: Systemd) -> KubeletManager {
        KubeletManager { systemd, prober: Prober::default(), memory: Mutex::default() }
    }

    pub async fn view(&self, settings: &KubeletSettings) -> Result<KubeletView, HostError> {
        let state = match kubelet::find(&self.systemd).await? {
            // Its process is out of sight, so only the Node's own conditions can speak for it.
            None if install::other_distribution().is_some() => {
                Kubelet::Running { invocation: String::new(), started: Time(0) }
            }
            None => Kubelet::Dormant,
            Some((_, install))
                if install.is_dormant() || crate::sys::membership::is_under_way() =>
            {
                Kubelet::Dormant
            }
            Some((unit, install)) if process::is_running(&unit) => {
                let differs = self.differs(&unit, settings);
                let lifetimes = self.lifetimes(&unit, &install, settings);
                let state = Kubelet::Running { invocation: unit.invocation, started: unit.started };
                return Ok(KubeletView { differs, lifetimes, ..KubeletView::of(state) });
            }
            Some((unit, _)) if process::has_crashed(&unit) => {
                Kubelet::Crashed { error: self.last_words(&unit).await }
            }
            Some(_) => Kubelet::Stopped,
        };
        Ok(KubeletView::of(state))
    }

    pub async fn apply(&self, change: &Transition) -> Result<String, HostError> {
        let (unit, install) = kubelet::find(&self.systemd)
            .await?
            .ok_or(HostError::Unsupported(format!("there is no {KUBELET}")))?;
        let (fields, stale) = changeover(&install, &change.confirmed, &change.candidate)?;
        files::clean_at_boot(&stale)?;
        files::write(Path::new(CANDIDATE), &change.candidate, Some(&install))?;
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
        let Transition { confirmed, candidate, .. } = change;
        if !confirmed.has_same_host(candidate) || confirmed.authority() != candidate.authority() {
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
        self.settle(
            kubelet::find(&self.systemd).await?.as_ref().map(|(_, install)| install),
            &change.candidate,
        )?;
        if change.restart {
            self.memory().last_commit = drover_proto::now();
        }
        Ok(())
    }

    pub async fn revert(&self, change: &Transition) -> Result<(), HostError> {
        // Before anything that writes, so that a full disk cannot keep the candidate in force.
        durable::remove(&Path::new(CANDIDATE).join(files::ENVIRONMENT))?;
        let found = kubelet::find(&self.systemd).await?;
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

    pub async fn repair(
        &self,
        confirmed: &NodeConfig,
        repairs: &mut Repairs,
    ) -> Result<(), HostError> {
        let found = kubelet::find(&self.systemd).await?;
        let checked = drover_proto::now();
        let written = self.settle(found.as_ref().map(|(_, install)| install), confirmed)?;
        let intact = self.memory().config_intact.replace(checked);
        if let Some((unit, _)) = &found {
            if written.config_changed && intact.is_none_or(|intact| unit.started > intact) {
                self.memory().misconfigured = Some(unit.invocation.clone());
            }
            let drop_in = Path::new(DROP_IN);
            let loaded = unit.files.iter().any(|file| file == drop_in);
            if loaded != drop_in.exists() || written.changed.iter().any(|file| file == drop_in) {
                self.systemd.reload().await?;
            }
        }
        repairs.note_rewritten(written.changed);
        Ok(())
    }

    /// Leaves `config` as the confirmed settings, and no candidate.
    fn settle(
        &self,
        install: Option<&Install>,
        config: &NodeConfig,
    ) -> Result<files::Written, HostError> {
        let folder = Path::new(CONFIRMED);
        let mut written = files::Written::default();
        let reachable = install.map_or_else(
            || install::other_distribution().is_none(),
            Install::runs_kubelet_directly,
        );
        if reachable && !files::arguments(config, folder, &[]).is_empty() {
            written = files::write(folder, config, install)?;
            if let Some(install) = install {
                written.changed.extend(files::write_drop_in(install)?.then(|| DROP_IN.into()));
            }
        } else {
            durable::remove(Path::new(DROP_IN))?;
            files::remove(folder)?;
        }
        files::remove(Path::new(CANDIDATE))?;
        files::clean_at_boot(&[])?;
        durable::remove(Path::new(ON_TRIAL))?;
        Ok(written)
    }

    /// Returns once the new process answers `/healthz`, or as soon as it has died.
    async fn restart(&self, stale: &[PathBuf], fields: &Config) -> Result<Unit, HostError> {
        if stale.is_empty() {
            self.systemd.run(Action::Restart, KUBELET).await?;
        } else {
            self.systemd.run(Action::Stop, KUBELET).await?;
            stale.iter().try_for_each(|path| durable::remove(path).map(drop))?;
            self.systemd.run(Action::Start, KUBELET).await?;
        }
        let started = self.systemd.unit(KUBELET).await?.unwrap_or_default();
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

    pub(super) fn is_misconfigured(&self, unit: &Unit) -> bool {
        self.memory().misconfigured.as_ref() == Some(&unit.invocation)
    }

    pub(super) fn differs(&self, unit: &Unit, settings: &KubeletSettings) -> bool {
        self.is_misconfigured(unit)
            || process::Started::of(unit.main_pid).is_some_and(|started| !started.has(settings))
    }

    fn lifetimes(
        &self,
        unit: &Unit,
        install: &Install,
        settings: &KubeletSettings,
    ) -> Vec<Lifetime> {
        // Not under the lock, since a file may hang.
        let known = self.memory().lifetimes.take();
        let known = known.filter(|it| it.is_current(&unit.invocation));
        let current = known.unwrap_or_else(|| Lifetimes::read(&unit.invocation, install, settings));
        self.memory().lifetimes.insert(current).found.clone()
    }

    async fn last_words(&self, unit: &Unit) -> String {
        if let Some((_, words)) =
            self.memory().crash.clone().filter(|(invocation, _)| *invocation == unit.invocation)
        {
            return words;
        }
        let log = crate::sys::systemd::log_of(&unit.invocation).await;
        let words = process::error_line(&log)
            .unwrap_or_else(|| "it logged no error; see `journalctl -u kubelet`".into());
        self.memory().crash = Some((unit.invocation.clone(), words.clone()));
        words
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }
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
    lifetimes: Option<Lifetimes>,
}

/// The fields that `to` gives the kubelet, and the state files that it could not start with.
pub fn changeover(
    install: &Install,
    from: &NodeConfig,
    to: &NodeConfig,
) -> Result<(Config, Vec<PathBuf>), HostError> {
    let foreign = install.foreign_files()?;
    let before = install.effective(&foreign, &from.kubelet);
    let after = install.effective(&foreign, &to.kubelet);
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
