//! A try at becoming a control plane. `kubeadm reset` empties etcd's folder, so it only ever follows a
//! try of Drover's own that began with that folder empty.

use std::fs;
use std::path::Path;

use drover_proto::durable::{self, FileError, PRIVATE};
use drover_spec::kubernetes::Component;

use super::manifest::FOLDER;
use super::{kubeadm, vip};
use crate::linux::systemd::Systemd;
use crate::linux::{HostError, provision};

pub const ETCD_DATA: &str = "/var/lib/etcd";
const CA: &str = "/etc/kubernetes/pki/ca.crt";
/// Each run of kubeadm makes another one.
const SERVING: &str = "/etc/kubernetes/pki/apiserver.crt";
/// [`SERVING`] as the last failed try left it.
const LEFT: &str = "/var/lib/drover-agent/joining-left.crt";

pub async fn make(work: impl Future<Output = Result<(), HostError>>) -> Result<(), HostError> {
    durable::remove(Path::new(LEFT))?;
    provision::begin(provision::AS_CONTROL_PLANE)?;
    if let Err(error) = work.await {
        durable::write(Path::new(LEFT), &fs::read(SERVING).unwrap_or_default(), PRIVATE)?;
        return Err(error);
    }
    provision::end()
}

fn is_kubeadms(manifest: &Path) -> bool {
    Component::ALL.iter().any(|it| manifest.ends_with(format!("{}.yaml", it.name())))
}

/// Takes away what a try of Drover's own has left, and refuses to build on anything else.
pub async fn clear_the_way(systemd: &Systemd) -> Result<(), HostError> {
    let was_redone_by_hand =
        fs::read(LEFT).is_ok_and(|left| fs::read(SERVING).is_ok_and(|now| now != left));
    if was_redone_by_hand {
        provision::end()?;
    } else if provision::is_under_way_as_control_plane() {
        return undo(systemd).await;
    }
    let data = durable::children(Path::new(ETCD_DATA)).filter(|it| !it.ends_with("lost+found"));
    let manifests = durable::children(Path::new(FOLDER)).filter(|it| is_kubeadms(it));
    match data.chain(manifests).chain([CA.into()]).find(|it| it.exists()) {
        Some(theirs) => Err(HostError::Refused(format!(
            "{} is left from another cluster; move it away, and run `kubeadm reset`",
            theirs.display()
        ))),
        None => Ok(()),
    }
}

async fn undo(systemd: &Systemd) -> Result<(), HostError> {
    // kubeadm removes other people's static pods too.
    let mut theirs = Vec::new();
    for path in durable::children(Path::new(FOLDER)).filter(|it| it.is_file() && !is_kubeadms(it)) {
        theirs.push((fs::read(&path).map_err(FileError::on("read", &path))?, path));
    }
    vip::remove(systemd).await?;
    let outcome = kubeadm::run(&["reset", "--force"], &[]).await;
    for (content, path) in theirs {
        durable::write(&path, &content, PRIVATE)?;
    }
    outcome.and_then(|()| provision::end())
}
