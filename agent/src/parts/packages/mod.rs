//! `host.packages`, and patches.
//!
//! Packages cannot live in `/run` during a trial. So the files of the old versions are fetched along with the
//! new ones, and a revert installs those.

mod old_kernels;
pub mod pending;
mod prepare;
mod routes;
mod transaction;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use drover_proto::durable::{self, PRIVATE};
use drover_proto::text::{error_chain, some_of};
use drover_proto::v1::Rival;
use drover_spec::patch::{Versions, signature};
use drover_spec::{NodeConfig, Rule};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;

use self::pending::Pending;
use self::prepare::{STORE, is_met, prepare, record_of};
use self::routes::Routes;
use self::transaction::{BROUGHT, Brought, LAST_PATCH, LEFT_OVER, ON_TRIAL, Transaction};
use super::part::{Applied, Check, Layer, Part};
use crate::host::{Repair, Repairs, Transition};
use crate::sys::error::HostError;
use crate::sys::names::CONTAINERD;
use crate::sys::packages::find;
use crate::sys::packages::manager::Step;
use crate::sys::packages::{store, updates};
use crate::sys::systemd::{Action, Systemd};
use crate::sys::{boot_trial, host_files, json_file, program, thread};

/// The last change has turned out to need a reboot.
const WANTS_REBOOT: &str = "/run/drover/wants-reboot";
/// A check that has waited this long says that it is still fetching.
const FETCH_PATIENCE: Duration = Duration::from_secs(15);
/// Each try reads the repositories' lists.
const BETWEEN_REPAIRS: Duration = Duration::from_secs(600);

type Preparation = JoinHandle<Result<Result<Transaction, HostError>, HostError>>;

pub struct Packages {
    systemd: Systemd,
    pending: Arc<Pending>,
    /// It outlives a check, and the next check of the same change takes its result.
    preparing: Mutex<Option<(PathBuf, Preparation)>>,
    failed_repair: Mutex<Option<(Instant, String)>>,
    /// When the machine last had all of `host.packages`.
    met_at: Mutex<Option<pending::Stamp>>,
}

pub fn wants_reboot() -> bool {
    Path::new(WANTS_REBOOT).exists()
}

/// A node that is released keeps its packages.
pub fn forget_last_patch() -> Result<(), durable::FileError> {
    durable::remove(Path::new(LAST_PATCH)).map(drop)
}

impl Packages {
    pub fn new(systemd: Systemd, pending: Arc<Pending>) -> Packages {
        Packages {
            systemd,
            pending,
            preparing: Mutex::default(),
            failed_repair: Mutex::default(),
            met_at: Mutex::default(),
        }
    }

    async fn prepared(&self, from: &NodeConfig, to: &NodeConfig) -> Result<Transaction, HostError> {
        let mut preparing = self.preparing.lock().await;
        let key = record_of(from, to);
        preparing.take_if(|it| it.0 != key);
        let (_, task) = preparing.get_or_insert_with(|| {
            let (from, to) = (from.clone(), to.clone());
            (key, tokio::spawn(thread::run(async move { prepare(&from, &to, &from).await })))
        });
        let ended = task.await;
        *preparing = None;
        ended.map_err(HostError::Task)??
    }

    fn note_left_over(&self, steps: Vec<Step>) -> Result<(), HostError> {
        if !steps.is_empty() {
            let all =
                Vec::from_iter(steps.iter().map(|it| format!("{} {}", it.name, state_of(it))));
            self.pending.tell(format!("could not put these packages back: {}", some_of(&all, 20)));
            json_file::write(LEFT_OVER, &steps)?;
        }
        Ok(())
    }

    async fn install_again(&self, confirmed: &NodeConfig) -> Result<(), HostError> {
        let prepared = prepare(confirmed, confirmed, confirmed).await?;
        let manager = find::manager(confirmed).await?;
        if prepared.restarts_runtime() || !prepared.problems.is_empty() {
            let why = "a package of `host.packages` is missing, and cannot be installed beside running pods";
            return Err(HostError::Refused(format!("{why}; install it by hand")));
        }
        store::carry_out(&*manager, &prepared.steps).await
    }
}

/// Of each file and folder that systemd makes its units from.
fn unit_files_changed_at() -> Vec<(i64, i64)> {
    let folders = [
        "/etc/systemd",
        "/etc/init.d",
        "/lib/systemd",
        "/usr/lib/systemd",
        "/usr/local/lib/systemd",
    ];
    let entries = folders.into_iter().flat_map(walkdir::WalkDir::new).flatten();
    entries.filter_map(|it| it.metadata().ok()).map(|it| (it.ctime(), it.ctime_nsec())).collect()
}

fn state_of(step: &Step) -> String {
    step.new.as_ref().map_or("stays removed".into(), |it| format!("stays at {it}"))
}

#[async_trait]
impl Part for Packages {
    fn layer(&self) -> Layer {
        Layer::Machine
    }

    async fn check(&self, check: &mut Check<'_>) -> Result<(), HostError> {
        let (from, to) = (check.confirmed, check.candidate);
        if from.has_same_packages(to) {
            return Ok(());
        }
        if check.preview.paths().any(|it| host_files::is_for_packages(it)) {
            let note = "its packages are known only at its turn, since its repositories or its proxy change too";
            check.result.notes.push(note.into());
            check.restarts_runtime = true;
            return Ok(());
        }
        let Ok(prepared) = tokio::time::timeout(FETCH_PATIENCE, self.prepared(from, to)).await
        else {
            check.result.is_fetching = true;
            return Ok(());
        };
        let prepared = prepared?;
        check.restarts_runtime |= prepared.restarts_runtime();
        let Transaction { steps, effects, notes, problems, is_way_back, old_kernels, .. } =
            prepared;
        let result = &mut check.result;
        result.packages = steps.iter().map(Step::change).collect();
        result.notes.extend(notes);
        result.problems.extend(problems);
        result.rules.extend(effects.replaces_runtime.then(|| Rule::RuntimeUpdated.name().into()));
        if !effects.reboot_for.is_empty() {
            result.rules.push(Rule::PackagesNeedBoot.name().into());
            let names = some_of(&Vec::from_iter(&effects.reboot_for), 10);
            result.notes.push(format!("reboots for {names}"));
        }
        if !effects.kernels.is_empty() {
            let more = if is_way_back {
                0
            } else {
                effects.kernels.len().saturating_sub(old_kernels.len())
            };
            boot_trial::check(to, more, result).await;
        }
        let own: Versions = steps.into_iter().filter_map(|it| Some((it.name, it.new?))).collect();
        let own = Some(signature(&own))
            .filter(|it| to.patch.as_ref().is_some_and(|all| all.trials.contains(it)));
        result.platform = own.map(|it| format!(", updates {}", it.short())).unwrap_or_default();
        Ok(())
    }

    async fn apply(&self, change: &Transition, applied: &mut Applied) -> Result<(), HostError> {
        let Transition { confirmed, candidate, .. } = change;
        // The reboot itself begins with a trial of the same settings.
        if confirmed != candidate {
            durable::remove(Path::new(WANTS_REBOOT))?;
        }
        // After a boot, the packages are still there.
        if confirmed.has_same_packages(candidate) || change.rebooted {
            return Ok(());
        }
        let mut prepared = prepare(confirmed, candidate, candidate).await?;
        if !prepared.problems.is_empty() {
            return Err(HostError::Refused(prepared.problems.join("; ")));
        }
        prepared.over = Some(confirmed.digest());
        if confirmed.services().next().is_some() {
            self.systemd.note_services_up(confirmed).await?;
        }
        let earlier = prepared.kernel_before.replace(boot_trial::running());
        json_file::write(ON_TRIAL, &prepared)?;
        if !prepared.effects.kernels.is_empty() {
            boot_trial::pin(candidate, earlier.as_deref()).await?;
        }
        applied.restarts_runtime |= prepared.restarts_runtime();
        let mut wants_reboot = !prepared.effects.reboot_for.is_empty();
        if !prepared.steps.is_empty() {
            let manager = &*find::manager(candidate).await?;
            let (routes, was_pending) =
                (Routes::read(&self.systemd).await, updates::is_reboot_pending());
            let units = unit_files_changed_at();
            if prepared.is_way_back {
                transaction::as_far_as_possible(manager, &prepared.steps).await;
                let installed = manager.installed().await?;
                let undone = prepared.steps.iter().filter(|it| !installed.is_after(it));
                self.note_left_over(undone.map(Step::reversed).collect())?;
            } else {
                for kernel in &prepared.old_kernels {
                    if let Err(error) = old_kernels::remove(manager, kernel).await {
                        self.pending.tell(format!(
                            "keeps the old kernel {}: {}",
                            kernel.release,
                            error_chain(&error)
                        ));
                    }
                }
                store::carry_out(manager, &prepared.steps).await?;
            }
            // Not every package's script does it, and a changed unit must be on trial too.
            if units != unit_files_changed_at() {
                self.systemd.reload().await?;
            }
            if let Some(lost) = routes.lost_since(&self.systemd).await {
                self.pending
                    .tell(format!("needs a reboot, since an update has deleted `{}`", lost.trim()));
                wants_reboot = true;
            }
            wants_reboot |= !was_pending && updates::is_reboot_pending();
        }
        if wants_reboot {
            durable::write(Path::new(WANTS_REBOOT), b"", PRIVATE)?;
        }
        for release in prepared.effects.kernels.keys().filter(|_| !prepared.is_way_back) {
            boot_trial::verify_kernel(release).await?;
        }
        Ok(())
    }

    async fn commit(&self, change: &Transition) -> Result<(), HostError> {
        let Transition { confirmed, candidate, .. } = change;
        let Some(done) = json_file::read::<Transaction>(ON_TRIAL)? else { return Ok(()) };
        if !done.effects.kernels.is_empty() {
            match json_file::read::<Transaction>(LAST_PATCH)?.filter(|_| done.is_way_back) {
                Some(patch) => {
                    let installed = find::manager(candidate).await?.installed().await?;
                    let left = patch.kernels_left(&installed).into_iter().map(|it| it.0.clone());
                    boot_trial::edit_rejected(|all| all.extend(left))?;
                }
                None if done.is_way_back => {}
                None => boot_trial::edit_rejected(|all| {
                    all.retain(|it| !done.effects.kernels.contains_key(it))
                })?,
            }
            boot_trial::make_due()?;
        }
        let mut brought: Brought = json_file::read(BROUGHT)?.unwrap_or_default();
        brought.retain(|name, _| candidate.packages().any(|it| it.name == *name));
        // A kernel stays when its entry goes, since it may be running by then.
        if done.effects.kernels.values().flatten().all(|it| !done.brought.contains(it)) {
            for package in candidate.packages().filter(|it| done.brought.contains(&it.name)) {
                brought.insert(package.name.clone(), done.brought.clone());
            }
        }
        json_file::write(BROUGHT, &brought)?;
        if done.is_way_back {
            forget_last_patch()?;
        } else if done.is_patch {
            old_kernels::note(&done)?;
            json_file::write(LAST_PATCH, &done)?;
            durable::remove(Path::new(LEFT_OVER))?;
        }
        durable::remove(&record_of(confirmed, candidate))?;
        durable::remove(Path::new(ON_TRIAL))?;
        // A download may hold it for long, and tidies up itself.
        if let Ok(_alone) = STORE.try_lock() {
            let tidied = async { transaction::tidy(&*find::manager(candidate).await?).await };
            tidied.await.unwrap_or_else(|it| log::warn!("{}", error_chain(&it)));
        }
        Ok(())
    }

    async fn finish_running(&self) {
        if Path::new(ON_TRIAL).exists() {
            program::await_lasting().await;
        }
    }

    async fn revert(&self, change: &Transition) -> Result<(), HostError> {
        let Transition { confirmed, candidate, .. } = change;
        let Some(tried) = json_file::read::<Transaction>(ON_TRIAL)? else { return Ok(()) };
        let was_asked = Path::new(updates::REBOOT_REQUIRED).exists();
        let manager = &*find::manager(confirmed).await?;
        let left_over = tried.take_back(manager).await?;
        if !tried.is_way_back
            && tried.kernels_left(&manager.installed().await?).iter().any(|it| it.1)
        {
            boot_trial::stay_with_the_old()?;
        }
        self.note_left_over(left_over)?;
        // What was planned for the change is not owed for its revert.
        if !tried.effects.reboot_for.is_empty() || was_asked {
            durable::remove(Path::new(WANTS_REBOOT))?;
        }
        // A patch is tried again with the same files. A package may have got a better version by then.
        if !tried.is_patch {
            durable::remove(&record_of(confirmed, candidate))?;
        }
        if !tried.steps.is_empty() && self.systemd.unit(CONTAINERD).await?.is_some() {
            self.systemd.reload().await?;
            // A package's script may have stopped it, whatever its files are.
            let action = if tried.restarts_runtime() { Action::Restart } else { Action::Start };
            if let Err(error) = self.systemd.run(action, CONTAINERD).await {
                log::error!("not all is as it was after the revert: {error}");
            }
        }
        Ok(durable::remove(Path::new(ON_TRIAL)).map(drop)?)
    }

    async fn repair(&self, confirmed: &NodeConfig, repairs: &mut Repairs) -> Result<(), HostError> {
        self.pending.look(confirmed);
        // rpm takes a second to list its packages.
        let stamp = pending::stamp();
        let mut met_at = self.met_at.lock().await;
        if confirmed.packages().next().is_none() || (stamp.is_some() && stamp == *met_at) {
            return Ok(());
        }
        let installed = find::manager(confirmed).await?.installed().await?;
        let lacking = Vec::from_iter(
            confirmed.packages().filter(|it| !is_met(it, &installed)).map(|it| &it.name),
        );
        *met_at = stamp.filter(|_| lacking.is_empty());
        let mut failed = self.failed_repair.lock().await;
        failed.take_if(|it| lacking.is_empty() || it.0.elapsed() > BETWEEN_REPAIRS);
        if !lacking.is_empty() && failed.is_none() {
            match self.install_again(confirmed).await {
                Ok(()) => repairs
                    .done
                    .push(Repair::Other(format!("installed {} again", some_of(&lacking, 10)))),
                Err(error) => *failed = Some((Instant::now(), error_chain(&error))),
            }
        }
        failed.as_ref().map_or(Ok(()), |it| Err(HostError::Refused(it.1.clone())))
    }

    async fn rivals(&self, confirmed: &NodeConfig) -> Result<Vec<Rival>, HostError> {
        let Some(mut steps) = json_file::read::<Vec<Step>>(LEFT_OVER)? else {
            return Ok(Vec::new());
        };
        let installed = find::manager(confirmed).await?.installed().await?;
        steps.retain(|it| installed.is_after(it) || installed.is_within(it));
        if steps.is_empty() {
            durable::remove(Path::new(LEFT_OVER))?;
        }
        let rival = |step: &Step| Rival {
            setting: format!("packages.{}", step.name),
            value: step.new.clone(),
            why: format!(
                "it {}, since it could not be put back; install the version that you want",
                state_of(step)
            ),
        };
        Ok(steps.iter().map(rival).collect())
    }
}
