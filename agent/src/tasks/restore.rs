//! This node's part in a restore: one member starts from the snapshot, and the others join it empty.
//!
//! The data that was there is put aside, never deleted. Every step is safe to run again.

use std::fs;
use std::path::Path;
use std::time::Duration;

use drover_proto::durable::{self, FileError};
use drover_proto::now;
use drover_proto::v1::Member;
use drover_spec::NodeConfig;
use drover_spec::kubernetes::{Component, Runs};

use crate::sys::error::HostError;
use crate::sys::kubeadm::etcd::Etcd;
use crate::sys::kubeadm::manifest::{self, FOLDER, Manifest, STOPPED};
use crate::sys::kubeadm::{pods, snapshot_files};
use crate::sys::systemd::Systemd;

/// etcd takes no new member until the last one has been connected for five seconds.
const ADD_ATTEMPTS: u32 = 30;

/// In order on the disk: an etcd whose manifest outlived its data would start as an empty cluster.
pub fn shift(from: &Path, to: &Path) -> Result<(), FileError> {
    if from.exists() { durable::rename(from, to) } else { Ok(()) }
}

/// Before any control plane is stopped.
pub fn check(etcd: &Etcd) -> Result<(), HostError> {
    etcd.member()?;
    etcd.data_folder()?;
    // With the first, the old log would meet the new data. With the second, a member would drop the others.
    let has = |flag: &&str| etcd.0.command().any(|it| it.split('=').next() == Some(*flag));
    match ["--wal-dir", "--force-new-cluster"].into_iter().find(has) {
        Some(flag) => Err(HostError::Refused(format!(
            "its etcd has {flag}, with which a restored member cannot start as one; take that flag out of {FOLDER}/etcd.yaml, and restore again"
        ))),
        None => Ok(()),
    }
}

pub async fn stop(systemd: &Systemd, config: &NodeConfig) -> Result<Option<Member>, HostError> {
    let is_apart = config.runs() == Some(Runs::AllButEtcd);
    let etcd = if is_apart { Etcd::find()? } else { Some(Etcd::local()?) };
    let member = etcd.map(|it| it.member()).transpose()?;
    durable::create_private_folder(Path::new(STOPPED))?;
    for component in Component::ALL {
        shift(&manifest::path(FOLDER, component), &manifest::path(STOPPED, component))?;
    }
    pods::stop_all(systemd).await?;
    Ok(member)
}

async fn start(component: Component) -> Result<(), HostError> {
    shift(&manifest::path(STOPPED, component), &manifest::path(FOLDER, component))?;
    match Manifest::read(FOLDER, component)? {
        Some(manifest) => pods::await_ready(component, &manifest).await,
        None => Ok(()),
    }
}

pub fn put_data_aside(etcd: &Etcd, before: &str) -> Result<(), HostError> {
    if manifest::path(FOLDER, Component::Etcd).exists() {
        return Err(HostError::Refused("its etcd has not been stopped".into()));
    }
    let data = etcd.data_folder()?;
    Ok(shift(&data.join("member"), &data.join(format!("member-before-{before}-{}", now().0)))?)
}

pub async fn seed(name: &str) -> Result<(), HostError> {
    unpack(&Etcd::local()?, name).await?;
    start(Component::Etcd).await
}

/// Leaves the data of a cluster whose only member is this one.
pub async fn unpack(etcd: &Etcd, name: &str) -> Result<(), HostError> {
    let (Member { name: own, peer_url, .. }, data) = (etcd.member()?, etcd.data_folder()?);
    let fresh = data.join("restoring");
    if fresh.exists() {
        fs::remove_dir_all(&fresh).map_err(FileError::on("remove", &fresh))?;
    }
    let options = [
        snapshot_files::path(name)?.to_string_lossy().into_owned(),
        format!("--data-dir={}", fresh.display()),
        format!("--name={own}"),
        format!("--initial-cluster={own}={peer_url}"),
        format!("--initial-advertise-peer-urls={peer_url}"),
        // A member that was away cannot then mistake this cluster for its own.
        format!("--initial-cluster-token=restored-{}", now().0),
        // Revisions must never go back, also in a second restore, or watchers would keep what they have.
        format!("--bump-revision={}", now().0),
    ];
    let options = options.each_ref().map(String::as_str);
    etcd.run(&[&["etcdutl", "snapshot", "restore", "--mark-compacted"], &options[..]].concat())
        .await?;
    put_data_aside(etcd, "restore")?;
    shift(&fresh.join("member"), &data.join("member"))?;
    Ok(fs::remove_dir_all(&fresh).map_err(FileError::on("remove", &fresh))?)
}

/// Returns all members, the new one included.
pub async fn admit(new: &Member) -> Result<Vec<Member>, HostError> {
    let etcd = Etcd::local()?;
    let mut attempts = 1;
    let mut members = loop {
        match etcd.add_member(new).await {
            Err(_) if attempts < ADD_ATTEMPTS => attempts += 1,
            outcome => break outcome?,
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    };
    for member in members.iter_mut().filter(|it| it.name.is_empty()) {
        member.name.clone_from(&new.name);
    }
    Ok(members)
}

pub async fn rejoin(members: &[Member]) -> Result<(), HostError> {
    let mut etcd = Etcd::local()?;
    put_data_aside(&etcd, "restore")?;
    let all: Vec<_> = members.iter().map(|it| format!("{}={}", it.name, it.peer_url)).collect();
    etcd.0.set_flag("initial-cluster", &all.join(","));
    etcd.0.set_flag("initial-cluster-state", "existing");
    etcd.0.write(Component::Etcd)?;
    durable::remove(&manifest::path(STOPPED, Component::Etcd))?;
    start(Component::Etcd).await
}

pub async fn resume() -> Result<(), HostError> {
    for component in Component::ALL {
        start(component).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_that_could_not_be_restored_says_so_beforehand() {
        let obstacle = |flags: &str| {
            let text = format!(
                "{{metadata: {{}}, spec: {{volumes: [{{name: d, hostPath: {{path: /d}}}}], containers: [{{\
                 command: [etcd, --name=a, --initial-advertise-peer-urls=b, {flags}], volumeMounts: [{{name: d, mountPath: /d}}]}}]}}}}"
            );
            check(&Etcd(Manifest::parse(&text).unwrap())).err().map(|it| it.to_string())
        };
        assert_eq!(obstacle("--data-dir=/d"), None);
        assert!(obstacle("--data-dir=/d, --wal-dir=/w").unwrap().contains("--wal-dir"));
        assert!(obstacle("--data-dir=/d, --force-new-cluster").unwrap().contains("--force-new"));
        assert!(obstacle("--data-dir=/elsewhere").unwrap().contains("in no folder"));
    }
}
