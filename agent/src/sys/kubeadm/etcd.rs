//! etcd's own tools, run from the image that this node's member uses.

use std::path::{Path, PathBuf};
use std::process::Output;

use drover_proto::durable::{self, PRIVATE};
use drover_proto::v1::Member;
use drover_spec::kubernetes::Component;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::process::Command;

use super::manifest::{FOLDER, Manifest, STOPPED};
use crate::sys::error::HostError;
use crate::sys::program;

const PKI: &str = "/etc/kubernetes/pki/etcd";
/// Apart from the agent's own state, which goes when its package is purged.
pub const SNAPSHOTS: &str = "/var/lib/etcd-snapshots";
pub const ETCD_DATA: &str = "/var/lib/etcd";
pub const DATA_NOTE: &str = "/etc/kubernetes/drover/etcd-data";
pub const LOG_NOTE: &str = "/etc/kubernetes/drover/etcd-log";

pub struct Etcd(pub Manifest);

impl Etcd {
    pub fn find() -> Result<Option<Etcd>, HostError> {
        let stopped = Manifest::read(STOPPED, Component::Etcd)?;
        Ok(Manifest::read(FOLDER, Component::Etcd)?.or(stopped).map(Etcd))
    }

    /// `None` only if the cluster's etcd is elsewhere, and not if this member's manifest was taken away.
    pub fn unless_external() -> Result<Option<Etcd>, HostError> {
        let found = Etcd::find()?;
        let server = Manifest::read(FOLDER, Component::ApiServer)?;
        let servers = server.as_ref().and_then(|it| it.flag("etcd-servers"));
        let asks_this_node =
            servers.is_none_or(|it| it.contains("//127.0.0.1:") || it.contains("//[::1]:"));
        if found.is_none() && asks_this_node && Path::new(PKI).join("peer.crt").exists() {
            return Err(HostError::Refused(format!(
                "its etcd has no manifest; put {FOLDER}/etcd.yaml back"
            )));
        }
        Ok(found)
    }

    pub fn local() -> Result<Etcd, HostError> {
        Etcd::unless_external()?.ok_or(HostError::Refused("it runs no etcd of kubeadm's".into()))
    }

    pub fn flag(&self, name: &str) -> Result<&str, HostError> {
        self.0.flag(name).ok_or_else(|| HostError::Refused(format!("its etcd has no --{name}")))
    }

    /// On the node. The manifest may mount it under another path.
    pub fn data_folder(&self) -> Result<PathBuf, HostError> {
        self.0
            .host_path(self.flag("data-dir")?)
            .ok_or(HostError::Refused("its etcd keeps its data in no folder of the node".into()))
    }

    /// A reset may find no manifest.
    pub fn note_folders(&self) -> Result<(), HostError> {
        let log = self.0.flag("wal-dir").and_then(|it| self.0.host_path(it));
        let data = Some(self.data_folder().unwrap_or(ETCD_DATA.into()));
        for (note, folder) in [(LOG_NOTE, log), (DATA_NOTE, data)] {
            if let Some(folder) = folder {
                durable::write(Path::new(note), folder.as_os_str().as_encoded_bytes(), PRIVATE)?;
            }
        }
        Ok(())
    }

    pub fn member(&self) -> Result<Member, HostError> {
        let name = self.flag("name")?.into();
        let peer_url = self.flag("initial-advertise-peer-urls")?.into();
        Ok(Member { name, peer_url, ..Member::default() })
    }

    async fn output(&self, arguments: &[&str]) -> Result<Output, HostError> {
        let mut ctr = ctr(&["run", "--rm", "--net-host"]);
        for folder in [PKI, SNAPSHOTS, &self.data_folder()?.to_string_lossy()]
            .iter()
            .filter(|it| Path::new(it).exists())
        {
            ctr.arg(format!("--mount=type=bind,src={folder},dst={folder},options=rbind:rw"));
        }
        ctr.arg(self.0.image()).arg(format!("drover-etcd-{:08x}", fastrand::u32(..)));
        program::long_output(ctr.args(arguments)).await
    }

    /// Runs `etcdutl` or `etcdctl`.
    pub async fn run(&self, arguments: &[&str]) -> Result<(), HostError> {
        let ran = self.output(arguments).await?;
        if ran.status.success() { Ok(()) } else { Err(failure(arguments[0], &ran)) }
    }

    /// The start of a command that asks this node's member.
    fn etcdctl(&self) -> Result<Vec<String>, HostError> {
        let url = self.flag("listen-client-urls")?.split(',').next().unwrap_or_default();
        Ok(vec![
            "etcdctl".into(),
            "--write-out=json".into(),
            format!("--endpoints={url}"),
            format!("--cacert={PKI}/ca.crt"),
            format!("--cert={PKI}/healthcheck-client.crt"),
            format!("--key={PKI}/healthcheck-client.key"),
        ])
    }

    async fn tell(&self, arguments: &[&str]) -> Result<(), HostError> {
        let start = self.etcdctl()?;
        self.run(
            &start.iter().map(String::as_str).chain(arguments.iter().copied()).collect::<Vec<_>>(),
        )
        .await
    }

    /// `endpoint health` fails if any member is unwell, and still says which. So only the answer counts.
    async fn ask<T: DeserializeOwned>(&self, arguments: &[&str]) -> Result<T, HostError> {
        let start = self.etcdctl()?;
        let all: Vec<_> =
            start.iter().map(String::as_str).chain(arguments.iter().copied()).collect();
        let ran = self.output(&all).await?;
        serde_json::from_slice(&ran.stdout).map_err(|_| failure("etcdctl", &ran))
    }

    async fn listed(&self) -> Result<Vec<ListedMember>, HostError> {
        Ok(self.ask::<MemberList>(&["member", "list"]).await?.members)
    }

    pub async fn members(&self) -> Result<Vec<Member>, HostError> {
        let listed = self.listed().await?;
        let endpoints: Vec<Endpoint> = self.ask(&["endpoint", "health", "--cluster"]).await?;
        let with_health = |listed: &ListedMember| Member {
            healthy: endpoints
                .iter()
                .any(|it| it.health && listed.client_urls.first() == Some(&it.endpoint)),
            ..listed.member()
        };
        Ok(listed.iter().map(with_health).collect())
    }

    /// Returns all members. The new one has no name until it has started.
    pub async fn add_member(&self, new: &Member) -> Result<Vec<Member>, HostError> {
        let url = format!("--peer-urls={}", new.peer_url);
        let list: MemberList = self.ask(&["member", "add", &new.name, &url]).await?;
        Ok(list.members.iter().map(ListedMember::member).collect())
    }

    pub async fn remove_member(&self, peer_url: &str) -> Result<(), HostError> {
        for listed in self.listed().await? {
            if listed.member().peer_url == peer_url {
                self.tell(&["member", "remove", &format!("{:x}", listed.id)]).await?;
            }
        }
        Ok(())
    }

    pub async fn save_snapshot(&self, file: &Path) -> Result<(), HostError> {
        // Unlike this, `snapshot save` waits for a member that is down.
        self.listed().await?;
        self.tell(&["snapshot", "save", "--command-timeout=30m", &file.to_string_lossy()]).await
    }
}

/// In the namespace that has the kubelet's images.
pub fn ctr(arguments: &[&str]) -> Command {
    let mut ctr = Command::new("ctr");
    ctr.args(["--namespace", "k8s.io"]).args(arguments);
    ctr
}

fn failure(program: &str, ran: &Output) -> HostError {
    let words = String::from_utf8_lossy(&ran.stderr).lines().last().unwrap_or_default().into();
    HostError::Tool { program: program.into(), status: ran.status, words }
}

#[derive(Deserialize)]
struct MemberList {
    members: Vec<ListedMember>,
}

/// etcdctl leaves out what is empty or false.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ListedMember {
    #[serde(rename = "ID")]
    id: u64,
    name: String,
    #[serde(rename = "peerURLs")]
    peer_urls: Vec<String>,
    #[serde(rename = "clientURLs")]
    client_urls: Vec<String>,
    #[serde(rename = "isLearner")]
    is_learner: bool,
}

impl ListedMember {
    fn member(&self) -> Member {
        let peer_url = self.peer_urls.first().cloned().unwrap_or_default();
        Member { name: self.name.clone(), peer_url, healthy: false, learner: self.is_learner }
    }
}

#[derive(Deserialize)]
struct Endpoint {
    endpoint: String,
    health: bool,
}
