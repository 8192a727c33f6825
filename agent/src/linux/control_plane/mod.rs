//! kubeadm's control plane: Drover's overlay on its static pods, as a step of the trial.
//!
//! A manifest cannot live in `/run`. So the confirmed one is put aside while a candidate is tried, and
//! systemd puts it back at any boot.

mod attempt;
mod certificates;
mod check;
mod cluster_config;
mod envelope;
mod errands;
mod etcd;
pub mod files;
mod hand_edits;
pub mod kubeadm;
mod manifest;
mod overlay;
mod pods;
pub mod restore;
mod s3;
mod snapshots;
pub mod upgrade;
mod vip;

use std::path::Path;

use drover_proto::durable::{self, PRIVATE};
use drover_spec::NodeConfig;
use drover_spec::kubernetes::Component;

pub use self::certificates::expiry;
pub use self::check::check;
pub use self::errands::run_errand;
use self::manifest::{FOLDER, Manifest};
use self::overlay::Overlay;
use super::boot_undo::BootUndo;
use super::systemd::Systemd;
use super::{HostError, provision};
use crate::host::Transition;

const OWN_FOLDER: &str = "/etc/kubernetes/drover";
const BEFORE: &str = "/etc/kubernetes/drover/before";
/// The node had no virtual address before the trial.
const WITHOUT_VIP: &str = "/etc/kubernetes/drover/before/no-vip";
const BOOT_REVERT: BootUndo = BootUndo {
    unit: "drover-undo-manifests.service",
    tmpfiles: "/etc/tmpfiles.d/drover-control-plane.conf",
};

/// `None` unless this node runs one, and is done setting it up.
fn api_server() -> Result<Option<Manifest>, HostError> {
    if provision::is_under_way() { Ok(None) } else { Manifest::read(FOLDER, Component::ApiServer) }
}

/// The manifests that `config` asks for and that are not there.
fn outdated(config: &NodeConfig) -> Result<Vec<(Component, Manifest)>, HostError> {
    let mut found = Vec::new();
    if config.control_plane().is_some() && api_server()?.is_some() {
        for component in Component::ALL {
            let Some(present) = Manifest::read(FOLDER, component)? else { continue };
            let wanted = Overlay::wanted(config, component, Some(&present.base()));
            found.extend((!present.has(&wanted)).then(|| (component, present.with(&wanted))));
        }
    }
    Ok(found)
}

/// What would be started anew for `config`.
fn restarts(config: &NodeConfig) -> Result<Vec<&'static str>, HostError> {
    let Some(plane) = config.control_plane() else { return Ok(Vec::new()) };
    let mut names: Vec<_> = outdated(config)?.iter().map(|(it, _)| it.name()).collect();
    if api_server()?.is_some() {
        names.extend(certificates::lacks_names(plane).then_some("the API server's certificate"));
        names.extend(vip::differs(plane.vip.as_ref()).then_some("keepalived"));
    }
    Ok(names)
}

/// As after a `kubeadm upgrade` by hand, which writes the manifests without the overlay.
pub fn has_drifted(confirmed: &NodeConfig) -> bool {
    restarts(confirmed).is_ok_and(|names| !names.is_empty())
}

pub async fn apply(systemd: &Systemd, change: &Transition) -> Result<(), HostError> {
    let Some(plane) = change.candidate.control_plane() else { return Ok(()) };
    let Some(running) = api_server()? else { return Ok(()) };
    files::write(&change.candidate, Some(&running))?;
    if change.confirmed.control_plane().is_some_and(|before| before.renewal < plane.renewal) {
        certificates::renew().await?;
    }
    certificates::add_names(plane, &running).await?;
    if plane.vip.is_some() && !vip::is_installed() {
        durable::write(Path::new(WITHOUT_VIP), b"", PRIVATE)?;
    }
    vip::ensure(systemd, &change.candidate).await?;
    let outdated = outdated(&change.candidate)?;
    let mut at_boot = Vec::new();
    for (component, _) in &outdated {
        let (live, kept) = (manifest::path(FOLDER, *component), manifest::path(BEFORE, *component));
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

pub fn commit(change: &Transition) -> Result<(), HostError> {
    if !change.restart || change.candidate.control_plane().is_none() {
        return Ok(());
    }
    end_trial()?;
    // A boot between the confirmation and now has put the old ones back.
    if change.rebooted {
        outdated(&change.candidate)?.iter().try_for_each(|(component, it)| it.write(*component))?;
    }
    if api_server()?.is_some() && outdated(&change.candidate)?.is_empty() {
        kubeadm::write_patches(&change.candidate)?;
        files::keep_only(&change.candidate)?;
    }
    Ok(())
}

pub async fn revert(systemd: &Systemd, change: &Transition) -> Result<(), HostError> {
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
