//! This node's part in a restore: one member starts from the snapshot, and the others join it empty.
//!
//! The data that was there is put aside, never deleted. Every step is safe to run again.

use std::fs;
use std::path::Path;
use std::time::Duration;

use drover_proto::durable::{self, FileError};
use drover_proto::now;
use drover_proto::v1::Member;
use drover_spec::kubernetes::Component;

use super::etcd::Etcd;
use super::manifest::{self, FOLDER, Manifest};
use super::{pods, snapshots};
use crate::linux::HostError;
use crate::linux::systemd::Systemd;

pub const STOPPED: &str = "/etc/kubernetes/drover/stopped";
/// etcd takes no new member until the last one has been connected for five seconds.
const ADD_ATTEMPTS: u32 = 30;

pub fn is_under_way() -> bool {
    let is_stopped =
        |it| manifest::path(STOPPED, it).exists() && !manifest::path(FOLDER, it).exists();
    Component::ALL.into_iter().any(is_stopped)
}

/// Only the coordinator can go on with a restore.
pub fn check_has_ended() -> Result<(), HostError> {
    if is_under_way() {
        return Err(HostError::Refused(
            "its control plane is stopped for a restore; if `drover operations` lists none, run `drover etcd restore` again".into(),
        ));
    }
    Ok(())
}

/// In order on the disk: an etcd whose manifest outlived its data would start as an empty cluster.
fn shift(from: &Path, to: &Path) -> Result<(), FileError> {
    if from.exists() { durable::rename(from, to) } else { Ok(()) }
}

pub async fn stop(systemd: &Systemd) -> Result<Member, HostError> {
    let member = Etcd::local()?.member()?;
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

fn put_data_aside(etcd: &Etcd) -> Result<(), HostError> {
    if manifest::path(FOLDER, Component::Etcd).exists() {
        return Err(HostError::Refused("its etcd has not been stopped".into()));
    }
    let data = etcd.data_folder()?;
    Ok(shift(&data.join("member"), &data.join(format!("member-before-restore-{}", now().0)))?)
}

pub async fn seed(name: &str) -> Result<(), HostError> {
    let etcd = Etcd::local()?;
    let (Member { name: own, peer_url, .. }, data) = (etcd.member()?, etcd.data_folder()?);
    let fresh = data.join("restoring");
    if fresh.exists() {
        fs::remove_dir_all(&fresh).map_err(FileError::on("remove", &fresh))?;
    }
    let options = [
        snapshots::path(name)?.to_string_lossy().into_owned(),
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
    put_data_aside(&etcd)?;
    shift(&fresh.join("member"), &data.join("member"))?;
    fs::remove_dir_all(&fresh).map_err(FileError::on("remove", &fresh))?;
    start(Component::Etcd).await
}

/// Returns all members, the new one included.
pub async fn admit(new: &Member) -> Result<Vec<Member>, HostError> {
    let (etcd, url) = (Etcd::local()?, format!("--peer-urls={}", new.peer_url));
    let (mut attempts, arguments) = (1, ["member", "add", &new.name, &url]);
    let added = loop {
        match etcd.ask(&arguments).await {
            Err(_) if attempts < ADD_ATTEMPTS => attempts += 1,
            outcome => break outcome?,
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    };
    let member = |it: &serde_json::Value| Member {
        name: it["name"].as_str().filter(|it| !it.is_empty()).unwrap_or(&new.name).into(),
        peer_url: it["peerURLs"][0].as_str().unwrap_or_default().into(),
        ..Member::default()
    };
    Ok(added["members"].as_array().into_iter().flatten().map(member).collect())
}

pub async fn rejoin(members: &[Member]) -> Result<(), HostError> {
    let mut etcd = Etcd::local()?;
    put_data_aside(&etcd)?;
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
