//! Asks the next version's kubelet whether it would start here, while the upgrade can still be left undone.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use drover_proto::text::error_chain;
use drover_spec::NodeConfig;
use drover_spec::kubernetes::Release;
use tokio::process::Command;

use super::check::explain;
use super::probe::Prober;
use crate::host::Transition;
use crate::parts::part::{Applied, Check, Layer, Part};
use crate::sys::error::HostError;
use crate::sys::kubelet::install::Install;
use crate::sys::kubernetes_programs::upgrade_asked_for;
use crate::sys::preview::Preview;
use crate::sys::systemd::Systemd;
use crate::sys::{kubelet, membership, next_programs, program, thread};

/// A check does not wait longer. The download goes on, and the plan is made again.
const FETCH_PATIENCE: Duration = Duration::from_secs(12);
/// From this minor version on, kubeadm takes the flag out of its own file during the upgrade.
const DROPPED_BY_KUBEADM: (u32, &str) = (35, "--pod-infra-container-image=");

pub struct NextKubelet {
    systemd: Systemd,
    prober: Prober,
}

enum Verdict {
    /// Empty if it would start.
    Objections(Vec<String>),
    /// With the reason.
    NotAsked(&'static str),
}

impl NextKubelet {
    pub fn new(systemd: Systemd) -> NextKubelet {
        NextKubelet { systemd, prober: Prober::default() }
    }

    async fn due(&self, confirmed: &NodeConfig, candidate: &NodeConfig) -> Option<Release> {
        let wanted =
            upgrade_asked_for(confirmed, candidate).filter(|_| membership::has_joined())?;
        let installed = Release::parse(&kubelet::version(&self.systemd).await)?;
        (installed < wanted).then_some(wanted)
    }

    async fn ask(
        &self,
        program: Option<PathBuf>,
        release: Release,
        [confirmed, candidate]: [&NodeConfig; 2],
        preview: &Preview,
    ) -> Result<Verdict, HostError> {
        let Some(program) = program else {
            return Ok(Verdict::NotAsked("this dnf cannot fetch it without installing it"));
        };
        let said = match program::stdout(Command::new(&program).arg("--version")).await {
            Err(HostError::Program { source, .. })
                if source.kind() == ErrorKind::PermissionDenied =>
            {
                return Ok(Verdict::NotAsked("no program may run from /var/lib/drover-agent"));
            }
            said => said?,
        };
        let version = said.split_whitespace().last().unwrap_or("of no version");
        if Release::parse(version) != Some(release) {
            let why = format!("the upgrade would install the kubelet {version}, and not {release}");
            return Ok(Verdict::Objections(vec![why]));
        }
        let Some((unit, present)) = kubelet::find(&self.systemd).await? else {
            return Ok(Verdict::NotAsked("there is no kubelet.service"));
        };
        let objections = async |install: Install, preview: &Preview, config: &NodeConfig| {
            let foreign = install.foreign_files_with(preview)?;
            let arguments = after_kubeadm(&install, release);
            let install = Install { program: program.clone(), arguments, ..install };
            let said = self.prober.objections(&install, &foreign, &config.kubelet).await?;
            let explained = said.iter().map(|it| explain(it, version, &config.kubelet));
            Ok::<_, HostError>(Vec::from_iter(explained))
        };
        let mut found = objections(Install::read(&unit, preview)?, preview, candidate).await?;
        if found.is_empty() {
            // A node whose trial fails goes back to its old settings, and keeps the new program.
            let of_old = objections(present, &Preview::default(), confirmed).await?;
            found.extend(
                of_old.iter().map(|it| format!("{it}; change that in an apply before the upgrade")),
            );
        }
        Ok(Verdict::Objections(found))
    }
}

/// The installer's arguments, as the upgrade leaves them.
fn after_kubeadm(install: &Install, release: Release) -> Vec<String> {
    let ((since, flag), mut arguments) = (DROPPED_BY_KUBEADM, install.arguments.clone());
    let of_kubeadm = install.environment.get("KUBELET_KUBEADM_ARGS").map_or("", String::as_str);
    for dropped in of_kubeadm.split(' ').filter(|it| release.minor >= since && it.starts_with(flag))
    {
        if let Some(at) = arguments.iter().position(|it| it == dropped) {
            arguments.remove(at);
        }
    }
    arguments
}

/// Whether the change itself may bring the repository, or the way to it.
fn prepares_the_download(check: &Check<'_>) -> bool {
    check.preview.paths().next().is_some()
        || check.confirmed.proxy() != check.candidate.proxy()
        || check.confirmed.secrets != check.candidate.secrets
}

#[async_trait]
impl Part for NextKubelet {
    fn layer(&self) -> Layer {
        Layer::Services
    }

    async fn check(&self, check: &mut Check<'_>) -> Result<(), HostError> {
        let Some(release) = self.due(check.confirmed, check.candidate).await else { return Ok(()) };
        let config = check.candidate.clone();
        let fetch =
            tokio::spawn(thread::run(async move { next_programs::fetch(&config, release).await }));
        let Ok(fetched) = tokio::time::timeout(FETCH_PATIENCE, fetch).await else {
            check.result.is_fetching = true;
            return Ok(());
        };
        let program = match fetched.map_err(HostError::Task)?? {
            Ok(program) => program,
            Err(error) => {
                let why =
                    format!("the kubelet {release} cannot be fetched: {}", error_chain(&error));
                match prepares_the_download(check) {
                    true => {
                        check.result.notes.push(format!("{why}; it is tried again at its turn"))
                    }
                    false => check.result.problems.push(why),
                }
                return Ok(());
            }
        };
        match self.ask(program, release, [check.confirmed, check.candidate], check.preview).await? {
            Verdict::Objections(found) => check.result.problems.extend(found),
            Verdict::NotAsked(why) => {
                check.result.notes.push(format!("the kubelet {release} is not tried first: {why}"));
            }
        }
        Ok(())
    }

    async fn apply(&self, change: &Transition, _: &mut Applied) -> Result<(), HostError> {
        let Transition { confirmed, candidate, .. } = change;
        let Some(release) = self.due(confirmed, candidate).await else { return Ok(()) };
        let program = next_programs::fetch(candidate, release).await?;
        match self.ask(program, release, [confirmed, candidate], &Preview::default()).await? {
            Verdict::Objections(found) if !found.is_empty() => {
                Err(HostError::Refused(found.join("; ")))
            }
            _ => Ok(()),
        }
    }

    async fn commit(&self, change: &Transition) -> Result<(), HostError> {
        if upgrade_asked_for(&change.confirmed, &change.candidate).is_some() {
            next_programs::forget()?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_kubeadms_own_copy_of_a_removed_flag_goes() {
        let flag = "--pod-infra-container-image=pause";
        let install = Install {
            program: PathBuf::new(),
            arguments: ["--v=1", flag, flag].map(String::from).into(),
            flags: Default::default(),
            environment: [("KUBELET_KUBEADM_ARGS".into(), format!("--v=1 {flag}"))].into(),
            exec_start: String::new(),
        };
        let after = |version| after_kubeadm(&install, Release::parse(version).unwrap());
        assert_eq!(after("1.34.0"), install.arguments);
        assert_eq!(after("1.35.0"), ["--v=1", flag]);
    }
}
