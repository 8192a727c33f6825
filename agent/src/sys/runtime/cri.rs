//! The few calls of the Container Runtime Interface that the agent needs. All of them only read.

use std::collections::HashMap;
use std::time::Duration;

use drover_proto::channel::root_cause;
use prost::Message;
use serde_json::Value;
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};

use crate::sys::error::HostError;

const PATIENCE: Duration = Duration::from_secs(4);

#[derive(Clone, PartialEq, Message)]
struct Nothing {}

#[derive(Clone, PartialEq, Message)]
pub struct Version {
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub version: String,
}

#[derive(Clone, PartialEq, Message)]
struct Verbose {
    #[prost(bool, tag = "1")]
    verbose: bool,
}

/// The answer to a verbose request for the status of the runtime, a sandbox or a container.
#[derive(Clone, PartialEq, Message)]
struct Details {
    #[prost(map = "string, string", tag = "2")]
    info: HashMap<String, String>,
}

#[derive(Clone, PartialEq, Message)]
struct RuntimeConfig {
    #[prost(message, optional, tag = "1")]
    linux: Option<LinuxConfig>,
}

#[derive(Clone, PartialEq, Message)]
struct LinuxConfig {
    /// 0 is systemd.
    #[prost(int32, tag = "1")]
    cgroup_driver: i32,
}

#[derive(Clone, PartialEq, Message)]
struct ListSandboxes {
    #[prost(message, optional, tag = "1")]
    filter: Option<SandboxFilter>,
}

#[derive(Clone, PartialEq, Message)]
struct SandboxFilter {
    #[prost(map = "string, string", tag = "3")]
    labels: HashMap<String, String>,
}

#[derive(Clone, PartialEq, Message)]
struct ListContainers {
    #[prost(message, optional, tag = "1")]
    filter: Option<ContainerFilter>,
}

#[derive(Clone, PartialEq, Message)]
struct ContainerFilter {
    #[prost(string, tag = "3")]
    sandbox: String,
}

#[derive(Clone, PartialEq, Message)]
struct Listed {
    #[prost(message, repeated, tag = "1")]
    items: Vec<Item>,
}

/// A sandbox or a container.
#[derive(Clone, PartialEq, Message)]
struct Item {
    #[prost(string, tag = "1")]
    id: String,
}

#[derive(Clone, PartialEq, Message)]
struct Handlers {
    #[prost(message, repeated, tag = "1")]
    sandboxes: Vec<Handler>,
}

#[derive(Clone, PartialEq, Message)]
struct Handler {
    #[prost(string, tag = "7")]
    name: String,
}

#[derive(Clone, PartialEq, Message)]
struct AskDetails {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(bool, tag = "2")]
    verbose: bool,
}

#[derive(Clone, PartialEq, Message)]
struct ImageFilesystems {
    #[prost(message, repeated, tag = "1")]
    all: Vec<Filesystem>,
}

#[derive(Clone, PartialEq, Message)]
struct Filesystem {
    /// Its only field is the mount point.
    #[prost(message, optional, tag = "2")]
    place: Option<Item>,
}

pub struct Cri {
    endpoint: String,
    channel: Channel,
}

impl Cri {
    pub async fn connect(endpoint: &str) -> Result<Cri, HostError> {
        let url = format!("unix://{}", endpoint.trim_start_matches("unix://"));
        let connect = async {
            Endpoint::from_shared(url)?.connect_timeout(PATIENCE).timeout(PATIENCE).connect().await
        };
        let failed =
            |error| HostError::Runtime { endpoint: endpoint.into(), cause: root_cause(&error) };
        Ok(Cri { endpoint: endpoint.into(), channel: connect.await.map_err(failed)? })
    }

    async fn call<A: Message + Default + 'static>(
        &self,
        method: &str,
        request: impl Message + 'static,
    ) -> Result<A, HostError> {
        let failed = |cause: String| HostError::Runtime { endpoint: self.endpoint.clone(), cause };
        let service = if method.starts_with("Image") { "ImageService" } else { "RuntimeService" };
        let path = format!("/runtime.v1.{service}/{method}").parse();
        let path = path.map_err(|_| failed(format!("there is no call {method}")))?;
        let mut grpc = Grpc::new(self.channel.clone());
        grpc.ready().await.map_err(|error| failed(root_cause(&error)))?;
        let answer =
            grpc.unary(tonic::Request::new(request), path, tonic_prost::ProstCodec::default());
        Ok(answer.await.map_err(|status| failed(status.message().into()))?.into_inner())
    }

    async fn details(
        &self,
        method: &str,
        request: impl Message + 'static,
        key: &str,
    ) -> Result<Value, HostError> {
        let details: Details = self.call(method, request).await?;
        Ok(details.info.get(key).and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default())
    }

    pub async fn version(&self) -> Result<Version, HostError> {
        self.call("Version", Nothing {}).await
    }

    /// containerd 2 does not say.
    pub async fn sandbox_image(&self) -> Option<String> {
        let config = self.details("Status", Verbose { verbose: true }, "config").await.ok()?;
        config["sandboxImage"].as_str().filter(|it| !it.is_empty()).map(Into::into)
    }

    /// `None` if it leaves the choice to the kubelet.
    pub async fn cgroup_driver(&self) -> Option<&'static str> {
        let config: RuntimeConfig = self.call("RuntimeConfig", Nothing {}).await.ok()?;
        Some(if config.linux?.cgroup_driver == 0 { "systemd" } else { "cgroupfs" })
    }

    pub async fn image_folder(&self) -> Option<String> {
        let found: ImageFilesystems = self.call("ImageFsInfo", Nothing {}).await.ok()?;
        Some(found.all.into_iter().next()?.place?.id)
    }

    /// The runtime handlers that pods use. The default one has an empty name.
    pub async fn handlers(&self) -> Result<Vec<String>, HostError> {
        let listed: Handlers = self.call("ListPodSandbox", Nothing {}).await?;
        Ok(listed.sandboxes.into_iter().map(|it| it.name).collect())
    }

    /// A process of the pod that has all these labels: of a container if one runs, and else of the sandbox.
    pub async fn process_of_pod(
        &self,
        labels: HashMap<String, String>,
    ) -> Result<Option<u64>, HostError> {
        let filter = Some(SandboxFilter { labels });
        let sandboxes: Listed = self.call("ListPodSandbox", ListSandboxes { filter }).await?;
        for Item { id } in sandboxes.items {
            let filter = Some(ContainerFilter { sandbox: id.clone() });
            let containers: Listed = self.call("ListContainers", ListContainers { filter }).await?;
            let containers = containers.items.into_iter().map(|it| ("ContainerStatus", it.id));
            for (method, id) in containers.chain([("PodSandboxStatus", id)]) {
                let info = self.details(method, AskDetails { id, verbose: true }, "info").await?;
                if let Some(pid) = info["pid"].as_u64().filter(|pid| *pid > 0) {
                    return Ok(Some(pid));
                }
            }
        }
        Ok(None)
    }
}
