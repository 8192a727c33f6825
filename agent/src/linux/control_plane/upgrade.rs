//! A new version: kubeadm first, then what it upgrades, then the kubelet. It cannot be undone, so it is
//! safe to run again from the top.

use std::path::Path;

use drover_proto::durable::{self, PRIVATE};
use drover_proto::text::error_chain;
use drover_proto::v1::CheckResult;
use drover_spec::NodeConfig;
use drover_spec::kubernetes::{Component, Release};

use super::manifest::{FOLDER, Manifest};
use super::{api_server, hand_edits, kubeadm, snapshots};
use crate::host::Transition;
use crate::linux::{HostError, provision};

/// It lasts until the new kubelet runs, which the program on disk does not show.
pub(super) const UNDER_WAY: &str = "/var/lib/drover-agent/upgrading";

/// A cluster that is being adopted is never upgraded by that.
fn asked_for(confirmed: &NodeConfig, candidate: &NodeConfig) -> Option<Release> {
    candidate
        .version()
        .filter(|it| confirmed.kubernetes.is_some() && confirmed.version() != Some(*it))
}

fn is_due(wanted: Release, kubelet: Option<Release>, running: Option<&Manifest>) -> bool {
    let is_behind =
        [kubelet, running.and_then(Manifest::release)].into_iter().flatten().any(|it| it < wanted);
    provision::has_joined() && (is_behind || Path::new(UNDER_WAY).exists())
}

pub(super) async fn check(
    confirmed: &NodeConfig,
    candidate: &NodeConfig,
    kubelet: Option<Release>,
    running: Option<&Manifest>,
    result: &mut CheckResult,
) {
    let of_plane = running.and_then(Manifest::release);
    let Some((wanted, found)) = candidate.version().zip(of_plane.or(kubelet)) else { return };
    if asked_for(confirmed, candidate).is_some() {
        result
            .problems
            .extend(found.obstacle_to(wanted).filter(|_| of_plane.is_some() || wanted < found));
        result.upgrades = is_due(wanted, kubelet, running);
        if result.upgrades {
            let lost = async {
                let mut lost = Vec::from_iter(hand_edits::lost_from_kubelet(candidate).await?);
                if of_plane.is_some_and(|it| it < wanted) {
                    lost.extend(hand_edits::lost_in_upgrade(confirmed, found).await?);
                }
                Ok(lost)
            };
            result.problems.extend(lost.await.unwrap_or_else(|error: HostError| {
                vec![format!(
                    "it is not known whether the upgrade drops edits that were made by hand: {}",
                    error_chain(&error)
                )]
            }));
        }
    } else if found != wanted && of_plane.is_some() && confirmed.kubernetes.is_none() {
        result
            .problems
            .push(format!("it runs {found}; apply that `version` first, and then upgrade"));
    } else if found != wanted {
        result.notes.push(format!("it runs {found}, and stays so until `version` changes"));
    }
}

/// A trial that is called off does not take back what kubeadm has done.
pub fn check_is_whole(confirmed: &NodeConfig) -> Result<(), HostError> {
    let reached = Path::new(UNDER_WAY)
        .exists()
        .then(api_server)
        .transpose()?
        .flatten()
        .and_then(|it| it.release());
    match reached.filter(|it| confirmed.version().is_some_and(|old| old < *it)) {
        Some(release) => Err(HostError::Refused(format!(
            "its upgrade to {release} has begun, and cannot be taken back; apply that `version`"
        ))),
        None => Ok(()),
    }
}

/// Leaves the new kubelet installed, and the old one running.
pub async fn apply(
    change: &Transition,
    kubelet: Option<Release>,
) -> Result<Option<Release>, HostError> {
    let running = api_server()?;
    let wanted = asked_for(&change.confirmed, &change.candidate);
    let Some(release) = wanted.filter(|it| is_due(*it, kubelet, running.as_ref())) else {
        return Ok(None);
    };
    log::info!("upgrading to {release}");
    durable::write(Path::new(UNDER_WAY), b"", PRIVATE)?;
    let ignored = change.candidate.kubernetes.iter().flat_map(|it| &it.ignore_preflight_errors);
    let ignored: Vec<_> = ignored.cloned().collect();
    if Manifest::read(FOLDER, Component::Etcd)?.is_some() {
        let name = format!("before-{release}");
        // The last try may be weeks ago.
        if running.as_ref().and_then(Manifest::release).is_some_and(|it| it < release) {
            snapshots::set_aside(&name)?;
        }
        snapshots::take_once(&name).await?;
    }
    provision::upgrade_program(&change.candidate, "kubeadm", release).await?;
    // `upgrade apply` may be run on each control plane, so none has to know whether it is the first.
    let version = format!("v{release}");
    match running {
        Some(_) => {
            kubeadm::write_patches(&change.confirmed)?;
            let arguments = ["upgrade", "apply", &version, "--yes", "--patches", kubeadm::PATCHES];
            kubeadm::run(&arguments, &ignored).await?
        }
        None => kubeadm::run(&["upgrade", "node"], &ignored).await?,
    }
    provision::upgrade_program(&change.candidate, "kubelet", release).await?;
    Ok(Some(release))
}

/// `kubelet` is the version of the program that the unit has just started.
pub fn finish(release: Release, kubelet: Option<Release>) -> Result<(), HostError> {
    if kubelet != Some(release) {
        return Err(HostError::Refused(format!(
            "kubelet.service starts another program than the kubelet {release} that was installed; see `into`"
        )));
    }
    Ok(durable::remove(Path::new(UNDER_WAY)).map(drop)?)
}
