//! `host.services`. A trial only starts and stops them, so that a boot takes it back. They are enabled when it is kept.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use drover_proto::durable;
use drover_proto::v1::Rival;
use drover_spec::host::Service;
use drover_spec::{HostSetting, NodeConfig};
use serde::{Deserialize, Serialize};

use super::part::{Applied, Check, Layer, Part};
use crate::host::{Repair, Repairs, Transition};
use crate::sys::error::HostError;
use crate::sys::json_file;
use crate::sys::names::{CONTAINERD, KUBELET};
use crate::sys::systemd::standing::{Standing, State, WERE_UP};
use crate::sys::systemd::{self, Action, Systemd};

const ORIGINALS: &str = "/etc/drover/services.json";
/// By unit, what the trial has done to it.
const ON_TRIAL: &str = "/run/drover/services.json";
/// How long one that was started must stay up.
const STAY: Duration = Duration::from_secs(10);
const LOOK: Duration = Duration::from_millis(250);

/// How a unit was before its entry came.
#[derive(Clone, Serialize, Deserialize)]
struct Original {
    was_up: bool,
    was_disabled: bool,
    /// The units that it conflicts with, and that were stopped for it.
    #[serde(default)]
    displaced: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Deed {
    Start,
    Stop,
    Restart,
    Reload,
}

type Originals = BTreeMap<String, Original>;
type Deeds = BTreeMap<String, Deed>;

pub struct Services(pub Systemd);

/// What these files, having changed, ask of it.
fn deed_for<'a>(
    service: &Service,
    changed: impl Iterator<Item = &'a PathBuf> + Clone,
) -> Option<Deed> {
    let is_under = |watched: &[String]| {
        changed.clone().any(|path| watched.iter().any(|it| path.starts_with(it)))
    };
    // An instance is made from its template's files too.
    let template = service.name.split_once('@').zip(service.name.rsplit_once('.'));
    let template = template.map(|((stem, _), (_, kind))| format!("{stem}@.{kind}"));
    let is_own = |path: &PathBuf| {
        let names = [Some(&service.name), template.as_ref()];
        names
            .into_iter()
            .flatten()
            .any(|it| systemd::shapes(it, path) && path.to_string_lossy().contains(it))
    };
    if is_under(&service.restart_on) || changed.clone().any(is_own) {
        Some(Deed::Restart)
    } else {
        is_under(&service.reload_on).then_some(Deed::Reload)
    }
}

fn has(config: &NodeConfig, unit: &str) -> bool {
    config.services().any(|it| it.name == unit)
}

fn leaving(change: &Transition) -> impl Iterator<Item = &Service> {
    change.confirmed.services().filter(|it| !has(&change.candidate, &it.name))
}

fn is_about_services(change: &Transition) -> bool {
    change.confirmed.services().chain(change.candidate.services()).next().is_some()
}

fn refusal(standing: &Standing) -> Option<String> {
    let name = &standing.name;
    match standing.state {
        State::Masked => {
            Some(format!("{name} is masked on this machine; run `systemctl unmask {name}`"))
        }
        State::Missing => {
            Some(format!("this machine has no {name}; add its package or its unit file"))
        }
        _ => None,
    }
}

impl Services {
    async fn carry_out(&self, unit: &str, deed: Deed) -> Result<(), HostError> {
        let action = match deed {
            Deed::Start => Action::Start,
            Deed::Stop => Action::Stop,
            Deed::Restart => Action::Restart,
            Deed::Reload => Action::ReloadOrRestart,
        };
        self.0.run(action, unit).await
    }

    async fn deeds(&self, change: &Transition, changed: &[PathBuf]) -> Result<Deeds, HostError> {
        let mut originals: Originals = json_file::read(ORIGINALS)?.unwrap_or_default();
        let mut deeds = Deeds::new();
        for service in change.candidate.services() {
            let standing = self.0.standing(&service.name).await?;
            let is_new = !has(&change.confirmed, &service.name);
            let asked = deed_for(service, changed.iter());
            let original = Original {
                was_up: standing.is_up(),
                was_disabled: standing.is_disabled,
                displaced: BTreeSet::new(),
            };
            let original = originals.entry(service.name.clone()).or_insert(original);
            let deed = match standing.state {
                // One that is broken already is not this change's doing.
                _ if !is_new && asked.is_none() => None,
                _ if let Some(why) = refusal(&standing) => return Err(HostError::Refused(why)),
                State::Running | State::Between => asked,
                State::Waiting if asked.is_none() => None,
                _ => Some(Deed::Start),
            };
            // systemd would stop them unasked, and a revert would not know.
            for other in standing.conflicts.iter().filter(|_| deed.is_some()) {
                if [CONTAINERD, KUBELET].contains(&&**other) || has(&change.candidate, other) {
                    let why = format!("{} conflicts with {other}, which must run", service.name);
                    return Err(HostError::Refused(why));
                }
                if self.0.standing(other).await?.state == State::Running {
                    deeds.insert(other.clone(), Deed::Stop);
                    original.displaced.insert(other.clone());
                }
            }
            deeds.extend(deed.map(|it| (service.name.clone(), it)));
        }
        for service in leaving(change) {
            let state = self.0.standing(&service.name).await?.state;
            let deed = match originals.get(&service.name) {
                // It may still run, although its package or its unit file has just gone.
                Some(Original { was_up: false, .. }) => {
                    Some(Deed::Stop).filter(|_| state != State::Down)
                }
                _ if state == State::Missing => Some(Deed::Stop),
                _ => deed_for(service, changed.iter()).filter(|_| state == State::Running),
            };
            deeds.extend(deed.map(|it| (service.name.clone(), it)));
            for other in originals.get(&service.name).into_iter().flat_map(|it| &it.displaced) {
                let standing = self.0.standing(other).await?;
                let is_rival = |it: &String| has(&change.candidate, it);
                if standing.state == State::Down && !standing.conflicts.iter().any(is_rival) {
                    deeds.entry(other.clone()).or_insert(Deed::Start);
                }
            }
        }
        json_file::write(ORIGINALS, &originals)?;
        Ok(deeds)
    }

    /// systemd refuses to stop a unit that it has forgotten.
    async fn stop(&self, unit: &str) {
        if let Err(error) = self.carry_out(unit, Deed::Stop).await {
            log::warn!("{unit} is not stopped: {error}");
        }
    }

    fn end_trial(kept: &NodeConfig) -> Result<(), HostError> {
        let mut originals: Originals = json_file::read(ORIGINALS)?.unwrap_or_default();
        originals.retain(|unit, _| has(kept, unit));
        json_file::write(ORIGINALS, &originals)?;
        durable::remove(Path::new(WERE_UP))?;
        Ok(durable::remove(Path::new(ON_TRIAL)).map(drop)?)
    }
}

#[async_trait]
impl Part for Services {
    fn layer(&self) -> Layer {
        Layer::Machine
    }

    async fn check(&self, check: &mut Check<'_>) -> Result<(), HostError> {
        let brings_packages = !check.confirmed.has_same_packages(check.candidate);
        for service in check.candidate.services() {
            let (name, asked) = (&service.name, deed_for(service, check.preview.0.keys()));
            if has(check.confirmed, name) && asked.is_none() {
                continue;
            }
            let standing = self.0.standing(name).await?;
            let may_come = brings_packages || asked == Some(Deed::Restart);
            let deed = match (standing.state, asked) {
                (State::Missing, _) if may_come => "starts",
                _ if let Some(why) = refusal(&standing) => {
                    check.result.problems.push(why);
                    continue;
                }
                (State::Running, Some(Deed::Reload)) => "reloads",
                (State::Running, Some(_)) => "restarts",
                (State::Running | State::Waiting, None) => continue,
                _ => "starts",
            };
            check.result.notes.push(format!("{deed} {name}"));
        }
        Ok(())
    }

    async fn apply(&self, change: &Transition, applied: &mut Applied) -> Result<(), HostError> {
        if !is_about_services(change) {
            return Ok(());
        }
        let mut deeds = self.deeds(change, &applied.changed_files).await?;
        json_file::write(ON_TRIAL, &deeds)?;
        for (unit, _) in deeds.extract_if(.., |_, deed| *deed == Deed::Stop) {
            self.stop(&unit).await;
        }
        for (unit, deed) in deeds {
            self.carry_out(&unit, deed).await?;
        }
        Ok(())
    }

    /// Also of those that only a package may have started or restarted.
    async fn verify(&self, change: &Transition) -> Result<(), HostError> {
        let deeds: Deeds = json_file::read(ON_TRIAL)?.unwrap_or_default();
        let has_new_packages = !change.confirmed.has_same_packages(&change.candidate);
        let were_up: Vec<String> = json_file::read(WERE_UP)?.unwrap_or_default();
        let is_watched = |unit: &&String| {
            deeds.contains_key(*unit)
                || has_new_packages && (were_up.contains(unit) || !has(&change.confirmed, unit))
        };
        let units =
            BTreeSet::from_iter(change.candidate.services().map(|it| &it.name).filter(is_watched));
        let (began, mut first_runs) = (Instant::now(), BTreeMap::new());
        loop {
            let mut may_still_end = false;
            for unit in &units {
                let standing = self.0.standing(unit).await?;
                let first = first_runs.entry(unit).or_insert_with(|| standing.invocation.clone());
                let is_well = match standing.state {
                    State::Running => *first == standing.invocation,
                    State::Waiting | State::Done | State::Skipped => true,
                    _ => false,
                };
                if !is_well {
                    let words = systemd::words_of(unit, first).await;
                    return Err(HostError::Refused(format!("{unit} did not stay up: {words}")));
                }
                may_still_end |= standing.state == State::Running && unit.ends_with(".service");
            }
            if !may_still_end || began.elapsed() >= STAY {
                return Ok(());
            }
            tokio::time::sleep(LOOK).await;
        }
    }

    async fn commit(&self, change: &Transition) -> Result<(), HostError> {
        if !is_about_services(change) {
            return Ok(());
        }
        let originals: Originals = json_file::read(ORIGINALS)?.unwrap_or_default();
        for Service { name, .. } in leaving(change) {
            let standing = self.0.standing(name).await?;
            let is_ours = originals.get(name).is_some_and(|it| it.was_disabled)
                || standing.state == State::Missing;
            if is_ours && let Err(error) = self.0.disable(&standing.name).await {
                log::warn!("{name} is not disabled: {error}");
            }
        }
        // One that cannot be enabled is left to the repair, which says so.
        for Service { name, .. } in change.candidate.services() {
            let standing = self.0.standing(name).await?;
            if standing.is_disabled {
                drop(self.0.enable(&standing.name).await);
            }
        }
        Services::end_trial(&change.candidate)
    }

    /// While their files are still there.
    async fn revert(&self, change: &Transition) -> Result<(), HostError> {
        let deeds: Deeds = json_file::read(ON_TRIAL)?.unwrap_or_default();
        for (unit, _) in deeds
            .iter()
            .filter(|(unit, deed)| **deed == Deed::Start && !has(&change.confirmed, unit))
        {
            self.stop(unit).await;
        }
        Ok(())
    }

    /// The others get their old files.
    async fn finish_revert(&self, change: &Transition) -> Result<(), HostError> {
        if !is_about_services(change) {
            return Ok(());
        }
        for (unit, deed) in json_file::read::<Deeds>(ON_TRIAL)?.unwrap_or_default() {
            let again = match deed {
                Deed::Start if !has(&change.confirmed, &unit) => continue,
                Deed::Start | Deed::Stop => Deed::Restart,
                Deed::Restart | Deed::Reload => deed,
            };
            // It may not keep the revert from ending: the repair tries again.
            if let Err(error) = self.carry_out(&unit, again).await {
                log::error!("not all is as it was after the revert: {error}");
            }
        }
        Services::end_trial(&change.confirmed)
    }

    async fn repair(&self, confirmed: &NodeConfig, repairs: &mut Repairs) -> Result<(), HostError> {
        let rewritten = repairs.done.iter().filter_map(|it| {
            if let Repair::Rewrote(path) = it { Some(path.clone()) } else { None }
        });
        let rewritten = Vec::from_iter(rewritten);
        for service in confirmed.services() {
            let standing = self.0.standing(&service.name).await?;
            let name = &standing.name;
            repairs.errors.extend(refusal(&standing));
            let deed = match standing.state {
                State::Down => Some(Deed::Start),
                // It may have read the edit that was just undone.
                State::Running => deed_for(service, rewritten.iter()),
                _ => None,
            };
            if let Some(deed) = deed {
                let outcome = self.carry_out(name, deed).await;
                let verb = if deed == Deed::Reload { "reloaded" } else { "started" };
                repairs
                    .done
                    .extend(outcome.is_ok().then(|| Repair::Other(format!("{verb} {name} again"))));
                repairs.note_error(outcome);
            }
            if standing.is_disabled {
                self.0.enable(name).await?;
                repairs.done.push(Repair::Other(format!("enabled {name} again")));
            }
        }
        Ok(())
    }

    async fn rivals(&self, confirmed: &NodeConfig) -> Result<Vec<Rival>, HostError> {
        let mut rivals = Vec::new();
        for service in confirmed.services() {
            if self.0.standing(&service.name).await?.state == State::Skipped {
                rivals.push(Rival {
                    setting: HostSetting::Service(service.clone()).name(),
                    value: Some("skipped".into()),
                    why: format!(
                        "a condition of its unit does not hold; see `systemctl status {}`",
                        service.name
                    ),
                });
            }
        }
        Ok(rivals)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restart_wins_over_a_reload_and_a_units_own_files_count() {
        let (restart_on, reload_on) = (vec!["/etc/a".into()], vec!["/etc/b".into()]);
        let service = Service { name: "a@x.service".into(), restart_on, reload_on };
        let deed = |paths: &[&str]| {
            deed_for(&service, Vec::from_iter(paths.iter().map(PathBuf::from)).iter())
        };
        assert_eq!(
            deed(&["/etc/ab", "/etc/systemd/system.conf", "/etc/systemd/system/b.service"]),
            None
        );
        assert_eq!(deed(&["/etc/b/c"]), Some(Deed::Reload));
        assert_eq!(deed(&["/etc/b/c", "/etc/a"]), Some(Deed::Restart));
        assert_eq!(deed(&["/etc/systemd/system/a@.service.d/site.conf"]), Some(Deed::Restart));
    }
}
