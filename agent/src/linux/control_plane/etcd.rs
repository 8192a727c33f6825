//! etcd's own tools, run from the image that this node's member uses.

use std::path::{Path, PathBuf};
use std::process::Output;

use drover_proto::v1::Member;
use drover_spec::kubernetes::Component;
use serde_json::Value;
use tokio::process::Command;

use super::manifest::{FOLDER, Manifest};
use super::{restore, snapshots};
use crate::linux::{HostError, program};

const PKI: &str = "/etc/kubernetes/pki/etcd";

pub struct Etcd(pub Manifest);

impl Etcd {
    pub fn find() -> Result<Option<Etcd>, HostError> {
        let stopped = Manifest::read(restore::STOPPED, Component::Etcd)?;
        Ok(Manifest::read(FOLDER, Component::Etcd)?.or(stopped).map(Etcd))
    }

    pub fn local() -> Result<Etcd, HostError> {
        Etcd::find()?.ok_or(HostError::Refused("it runs no etcd of kubeadm's".into()))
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

    pub fn member(&self) -> Result<Member, HostError> {
        let (name, peer_url) =
            (self.flag("name")?.into(), self.flag("initial-advertise-peer-urls")?.into());
        Ok(Member { name, peer_url, ..Member::default() })
    }

    async fn output(&self, arguments: &[&str]) -> Result<Output, HostError> {
        let mut ctr = Command::new("ctr");
        ctr.args(["--namespace", "k8s.io", "run", "--rm", "--net-host"]);
        for folder in [PKI, snapshots::FOLDER, &self.data_folder()?.to_string_lossy()]
            .iter()
            .filter(|it| Path::new(it).exists())
        {
            ctr.arg(format!("--mount=type=bind,src={folder},dst={folder},options=rbind:rw"));
        }
        ctr.arg(self.0.image()).arg(format!("drover-etcd-{:08x}", fastrand::u32(..)));
        program::long_output(ctr.args(arguments)).await
    }

    /// Runs `etcdutl` or `etcdctl`, and returns the JSON that it prints, if any.
    pub async fn run(&self, arguments: &[&str]) -> Result<Value, HostError> {
        let ran = self.output(arguments).await?;
        let printed = serde_json::from_slice::<Value>(&ran.stdout).ok();
        // `endpoint health` fails if any member is unwell, and still says which.
        if ran.status.success() || printed.as_ref().is_some_and(Value::is_array) {
            return Ok(printed.unwrap_or_default());
        }
        let words = String::from_utf8_lossy(&ran.stderr).lines().last().unwrap_or_default().into();
        Err(HostError::Tool { program: arguments[0].into(), status: ran.status, words })
    }

    /// Asks this node's member.
    pub async fn ask(&self, arguments: &[&str]) -> Result<Value, HostError> {
        let url = self.flag("listen-client-urls")?.split(',').next().unwrap_or_default();
        let options = [
            format!("--endpoints={url}"),
            format!("--cacert={PKI}/ca.crt"),
            format!("--cert={PKI}/healthcheck-client.crt"),
            format!("--key={PKI}/healthcheck-client.key"),
        ];
        let options = options.each_ref().map(String::as_str);
        self.run(&[&["etcdctl", "--write-out=json"], &options[..], arguments].concat()).await
    }

    async fn listed(&self) -> Result<Vec<Value>, HostError> {
        Ok(self.ask(&["member", "list"]).await?["members"].as_array().cloned().unwrap_or_default())
    }

    pub async fn members(&self) -> Result<Vec<Member>, HostError> {
        let (listed, health) =
            (self.listed().await?, self.ask(&["endpoint", "health", "--cluster"]).await?);
        let is_healthy = |url: &Value| {
            health
                .as_array()
                .into_iter()
                .flatten()
                .any(|it| it["endpoint"] == *url && it["health"] == true)
        };
        let member = |it: &Value| Member {
            name: it["name"].as_str().unwrap_or_default().into(),
            peer_url: it["peerURLs"][0].as_str().unwrap_or_default().into(),
            healthy: is_healthy(&it["clientURLs"][0]),
            learner: it["isLearner"] == true,
        };
        Ok(listed.iter().map(member).collect())
    }

    pub async fn remove_member(&self, peer_url: &str) -> Result<(), HostError> {
        for id in self
            .listed()
            .await?
            .iter()
            .filter(|it| it["peerURLs"][0] == peer_url)
            .filter_map(|it| it["ID"].as_u64())
        {
            self.ask(&["member", "remove", &format!("{id:x}")]).await?;
        }
        Ok(())
    }
}
