//! The stages of a CA's rotation, and the kubelet's certificates. The services start anew on top of these files.

mod kubelet;

use std::path::Path;

use async_trait::async_trait;
use drover_proto::durable::{self, FileError, PUBLIC};
use drover_proto::succession::is_by_old_ca;
use drover_proto::v1::Lifetime;
use drover_spec::NodeConfig;
use drover_spec::kubernetes::authority::{Authority, Stage};

use super::part::{Applied, Check, Layer, Part};
use crate::host::Transition;
use crate::sys::boot_undo::BootUndo;
use crate::sys::error::HostError;
use crate::sys::kept_files::{self, KeptFiles};
use crate::sys::kubeadm::pki::{self, LEAVES, NEW_KEYS, PKI};
use crate::sys::kubeadm::{command, trust};
use crate::sys::membership;
use crate::sys::systemd::Systemd;

const BEFORE: KeptFiles = KeptFiles("/etc/kubernetes/drover/before-certificates");
const BOOT_REVERT: BootUndo = BootUndo { unit: "drover-undo-certificates.service", tmpfiles: None };

pub struct Certificates(pub Systemd);

/// Once the old CA is retired, the files are the operator's again.
pub fn need_restart(confirmed: &NodeConfig, lifetimes: &[Lifetime]) -> bool {
    let is_behind = |it: &Authority| {
        !old_leaves(it).is_empty() || trust::lacking(it).is_ok_and(|all| !all.is_empty())
    };
    let open = confirmed.authority().filter(|it| it.is_open() && membership::has_joined());
    open.is_some_and(is_behind) || !kubelet::due(confirmed, lifetimes).is_empty()
}

/// The stage that the change has to bring about.
fn stage_of(change: &Transition) -> Option<&Authority> {
    change
        .candidate
        .authority()
        .filter(|it| it.is_open() || change.confirmed.authority() != Some(it))
}

#[async_trait]
impl Part for Certificates {
    fn layer(&self) -> Layer {
        Layer::Machine
    }

    async fn check(&self, check: &mut Check<'_>) -> Result<(), HostError> {
        let new = check.candidate.authority().filter(|it| check.confirmed.authority() != Some(it));
        new.filter(|_| check.has_joined).map_or(Ok(()), |it| trust::lacking(it).map(drop))
    }

    async fn apply(&self, change: &Transition, _: &mut Applied) -> Result<(), HostError> {
        if !change.restart || change.candidate.kubernetes.is_none() || !membership::has_joined() {
            return Ok(());
        }
        let mut at_stake = kubelet::files_at_stake(&self.0, &change.candidate).await?;
        if stage_of(change).is_some() {
            at_stake.extend(pki::files_below(PKI).chain(trust::kubeconfigs()));
            at_stake.push(pki::path(pki::SIGNER));
        }
        if !at_stake.is_empty() {
            BOOT_REVERT.arm(&BEFORE.keep(at_stake)?)?;
        }
        if let Some(authority) = stage_of(change) {
            trust::converge(Some(authority))?;
            renew_leaves(authority).await?;
            if authority.stage >= Stage::Reissue {
                kubelet::reissue(&self.0, authority).await?;
            }
        }
        kubelet::renew_what_is_due(&self.0, &change.candidate).await
    }

    async fn commit(&self, change: &Transition) -> Result<(), HostError> {
        end_trial()?;
        let is_in_use = |it: &Authority| {
            it.stage >= Stage::Sign && trust::lacking(it).is_ok_and(|all| all.is_empty())
        };
        if change.restart && stage_of(change).is_some_and(is_in_use) {
            pki::files_below(NEW_KEYS).try_for_each(|it| durable::remove(&it).map(drop))?;
        }
        Ok(())
    }

    async fn revert(&self, _: &Transition) -> Result<(), HostError> {
        BEFORE.put_back()?;
        Ok(end_trial()?)
    }
}

fn end_trial() -> Result<(), FileError> {
    BOOT_REVERT.disarm()?;
    BEFORE.forget()
}

fn old_leaves(authority: &Authority) -> Vec<&'static str> {
    let is_old = |(name, issuer): &(&str, &str)| {
        authority.stage >= Stage::Sign
            && pki::text(name).is_ok_and(|it| is_by_old_ca(&it, &authority.of(issuer)))
    };
    LEAVES.into_iter().filter(is_old).map(|it| it.0).collect()
}

/// In a scratch folder, since the API server takes a new certificate at once, and needs the bridge with it.
/// kubeadm renews the kubeconfigs where they are.
async fn renew_leaves(authority: &Authority) -> Result<(), HostError> {
    let old = old_leaves(authority);
    if old.is_empty() {
        return Ok(());
    }
    let scratch =
        tempfile::tempdir_in(BEFORE.0).map_err(FileError::on("write", BEFORE.0.as_ref()))?;
    let renewed = async {
        durable::create_private_folder(&scratch.path().join("etcd"))?;
        let of_leaves = LEAVES.iter().flat_map(|(name, _)| [name.into(), pki::key_of(name)]);
        for name in of_leaves.chain(pki::SHARED.map(Into::into)).filter(|it| pki::path(it).exists())
        {
            kept_files::copy(&pki::path(&name), &scratch.path().join(name))?;
        }
        command::run_in_pki(&["certs", "renew", "all"], scratch.path()).await
    };
    renewed.await?;
    for name in old {
        let made = durable::read(&scratch.path().join(name))?.unwrap_or_default();
        kept_files::copy(&scratch.path().join(pki::key_of(name)), &pki::path(pki::key_of(name)))?;
        durable::write(
            &Path::new(PKI).join(name),
            trust::chain(authority, name, &made).as_bytes(),
            PUBLIC,
        )?;
    }
    trust::converge(Some(authority))
}
