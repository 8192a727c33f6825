//! kubeadm's control plane: Drover's overlay on its static pods, as a step of the trial.
//!
//! A manifest cannot live in `/run`. So the confirmed one is put aside while a candidate is tried, and
//! systemd puts it back at any boot.

pub mod certificates;
mod check;
pub mod drift;
pub mod vip;

use std::path::Path;

use async_trait::async_trait;
use drover_proto::durable::{self, PRIVATE};
use drover_spec::NodeConfig;
use drover_spec::kubernetes::Component;

use self::drift::outdated;
use super::part::{Applied, Check, Layer, Part};
use crate::host::{Repairs, Transition};
use crate::sys::boot_undo::BootUndo;
use crate::sys::error::HostError;
use crate::sys::kubeadm::manifest::{self, FOLDER, Manifest, api_server};
use crate::sys::kubeadm::overlay::SIGNER_FLAG;
use crate::sys::kubeadm::{command, files, pods, trust};
use crate::sys::program;
use crate::sys::systemd::Systemd;

const BEFORE: &str = "/etc/kubernetes/drover/before";
/// The node had no virtual address before the trial.
const WITHOUT_VIP: &str = "/etc/kubernetes/drover/before/no-vip";
const BOOT_REVERT: BootUndo = BootUndo {
    unit: "drover-undo-manifests.service",
    tmpfiles: Some("/etc/tmpfiles.d/drover-control-plane.conf"),
};

pub struct ControlPlanePods(pub Systemd);

#[async_trait]
impl Part for ControlPlanePods {
    fn layer(&self) -> Layer {
        Layer::Services
    }

    async fn check(&self, check: &mut Check<'_>) -> Result<(), HostError> {
        check.result.problems.extend(vip::obstacle(check.candidate).await);
        check::check(check.candidate, &mut check.result).await
    }

    async fn apply(&self, change: &Transition, _: &mut Applied) -> Result<(), HostError> {
        replace_pods(&self.0, change).await
    }

    async fn commit(&self, change: &Transition) -> Result<(), HostError> {
        keep(change)
    }

    async fn finish_running(&self) {
        program::await_lasting().await;
    }

    async fn revert(&self, change: &Transition) -> Result<(), HostError> {
        put_back(&self.0, change).await
    }

    async fn repair(&self, _: &NodeConfig, _: &mut Repairs) -> Result<(), HostError> {
        check::check_has_ended()
    }
}

async fn replace_pods(systemd: &Systemd, change: &Transition) -> Result<(), HostError> {
    let Some(plane) = change.candidate.control_plane() else { return Ok(()) };
    if !manifest::has_components(&change.candidate)? {
        return Ok(());
    }
    let running = api_server()?;
    files::write(&change.candidate, running.as_ref())?;
    if change.confirmed.control_plane().is_some_and(|before| before.renewal < plane.renewal) {
        certificates::renew().await?;
    }
    if let Some(running) = &running {
        certificates::add_names(plane, running).await?;
    }
    // kubeadm writes one CA into each kubeconfig, and no bridge.
    trust::converge(change.candidate.authority().filter(|it| it.is_open()))?;
    if plane.vip.is_some() && !vip::is_installed() {
        durable::write(Path::new(WITHOUT_VIP), b"", PRIVATE)?;
    }
    vip::try_out(systemd, &change.candidate).await?;
    let mut outdated = outdated(&change.candidate)?;
    // It ends when its API server restarts, and could not start again on a signer that has changed.
    let has_new_signer = |(component, wanted): &(Component, Manifest)| {
        let present = Manifest::read(FOLDER, *component).ok().flatten();
        present.is_some_and(|it| it.flag(SIGNER_FLAG) != wanted.flag(SIGNER_FLAG))
    };
    outdated.sort_by_key(|it| !has_new_signer(it));
    let mut at_boot = Vec::new();
    for (component, _) in &outdated {
        let live = manifest::path(FOLDER, *component);
        let kept = manifest::path(BEFORE, *component);
        durable::write(&kept, durable::read(&live)?.unwrap_or_default().as_bytes(), PRIVATE)?;
        at_boot.push((live, Some(kept)));
    }
    BOOT_REVERT.arm(&at_boot)?;
    for (component, manifest) in &outdated {
        log::info!("starting {} anew", component.name());
        pods::replace(*component, manifest).await?;
    }
    Ok(())
}

fn keep(change: &Transition) -> Result<(), HostError> {
    if !change.restart || change.candidate.control_plane().is_none() {
        return Ok(());
    }
    end_trial()?;
    // A boot between the confirmation and now has put the old ones back.
    if change.rebooted {
        outdated(&change.candidate)?.iter().try_for_each(|(component, it)| it.write(*component))?;
    }
    if manifest::has_components(&change.candidate)? && outdated(&change.candidate)?.is_empty() {
        command::write_patches(&change.candidate)?;
        files::keep_only(&change.candidate)?;
    }
    Ok(())
}

async fn put_back(systemd: &Systemd, change: &Transition) -> Result<(), HostError> {
    if !change.restart || change.candidate.control_plane().is_none() {
        return Ok(());
    }
    let mut restored = Vec::new();
    for component in Component::ALL {
        let Some(manifest) = Manifest::read(BEFORE, component)? else { continue };
        let kept = durable::read(&manifest::path(BEFORE, component))?.unwrap_or_default();
        durable::write(&manifest::path(FOLDER, component), kept.as_bytes(), PRIVATE)?;
        restored.push((component, manifest));
    }
    // A confirmed config with no control plane would leave it as it is.
    if Path::new(WITHOUT_VIP).exists() {
        vip::remove(systemd).await?;
    }
    end_trial()?;
    if api_server()?.is_some() {
        vip::ensure(systemd, &change.confirmed).await?;
    }
    for (component, manifest) in &restored {
        // One that fails on the confirmed settings too is an unhealthy node, not a stuck revert.
        pods::bring_back(systemd, *component, manifest)
            .await
            .unwrap_or_else(|error| log::error!("{error}"));
    }
    Ok(())
}

fn end_trial() -> Result<(), durable::FileError> {
    // First, or a boot would remove a manifest whose copy has gone.
    BOOT_REVERT.disarm()?;
    durable::remove(Path::new(WITHOUT_VIP))?;
    Component::ALL.iter().try_for_each(|it| durable::remove(&manifest::path(BEFORE, *it)).map(drop))
}
