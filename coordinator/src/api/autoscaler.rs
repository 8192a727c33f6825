//! cluster-autoscaler's `externalgrpc` provider. It waits five seconds, so no call here waits for a driver.

use drover_proto::autoscaler::cloud_provider_server::CloudProvider;
use drover_proto::autoscaler::{self as wire, Nothing};
use tonic::{Request, Response, Status};

use super::Api;
use super::access::caller;

/// A Node with this label is not taken for ready before its GPUs are. NVIDIA's GPU Operator sets it.
const GPU_LABEL: &str = "nvidia.com/gpu.present";

type Reply<T> = Result<Response<T>, Status>;

impl Api {
    async fn resize(&self, request: Request<wire::Resize>, sign: i32) -> Reply<Nothing> {
        let (actor, wire::Resize { delta, id }) = (caller(&request)?.name, request.into_inner());
        if delta.signum() != sign {
            return Err(Status::invalid_argument(
                "`delta` is positive for an increase, and negative for a decrease",
            ));
        }
        self.change(
            |it| async move { it.resize_group(&actor, &id, delta).await.map(|()| Nothing {}) },
        )
        .await
    }
}

#[tonic::async_trait]
impl CloudProvider for Api {
    async fn node_groups(&self, _: Request<wire::Nothing>) -> Reply<wire::Groups> {
        Ok(Response::new(wire::Groups { node_groups: self.leader()?.fleet.read().await.groups() }))
    }

    async fn node_group_for_node(
        &self,
        request: Request<wire::AboutNode>,
    ) -> Reply<wire::GroupOfNode> {
        let group = self
            .leader()?
            .fleet
            .read()
            .await
            .group_of(&request.into_inner().node.unwrap_or_default());
        Ok(Response::new(wire::GroupOfNode { node_group: Some(group.unwrap_or_default()) }))
    }

    async fn node_group_target_size(
        &self,
        request: Request<wire::AboutGroup>,
    ) -> Reply<wire::Target> {
        Ok(Response::new(wire::Target {
            target_size: self.leader()?.fleet.read().await.target_of(&request.get_ref().id)?,
        }))
    }

    async fn node_group_increase_size(
        &self,
        request: Request<wire::Resize>,
    ) -> Reply<wire::Nothing> {
        self.resize(request, 1).await
    }

    async fn node_group_decrease_target_size(
        &self,
        request: Request<wire::Resize>,
    ) -> Reply<wire::Nothing> {
        self.resize(request, -1).await
    }

    async fn node_group_delete_nodes(
        &self,
        request: Request<wire::Deletion>,
    ) -> Reply<wire::Nothing> {
        let (actor, request) = (caller(&request)?.name, request.into_inner());
        self.change(
            |it| async move { it.delete_from_group(&actor, request).await.map(|()| Nothing {}) },
        )
        .await
    }

    async fn node_group_nodes(&self, request: Request<wire::AboutGroup>) -> Reply<wire::Instances> {
        Ok(Response::new(wire::Instances {
            instances: self.leader()?.fleet.read().await.instances_of(&request.get_ref().id)?,
        }))
    }

    async fn node_group_template_node_info(
        &self,
        request: Request<wire::AboutGroup>,
    ) -> Reply<wire::Template> {
        let node = self.leader()?.fleet.read().await.template_of(&request.get_ref().id);
        let node = node.ok_or_else(|| {
            Status::unimplemented("no Node of this pool has been seen; give it `machines.capacity`")
        })?;
        Ok(Response::new(wire::Template { node_info: Some(node.clone()), node_bytes: Some(node) }))
    }

    async fn node_group_get_options(
        &self,
        request: Request<wire::AboutOptions>,
    ) -> Reply<wire::GroupOptions> {
        let wire::AboutOptions { id, defaults } = request.into_inner();
        let options =
            self.leader()?.fleet.read().await.options_of(&id, defaults.unwrap_or_default())?;
        Ok(Response::new(wire::GroupOptions { node_group_autoscaling_options: Some(options) }))
    }

    async fn gpu_label(&self, _: Request<wire::Nothing>) -> Reply<wire::Label> {
        Ok(Response::new(wire::Label { label: GPU_LABEL.into() }))
    }

    async fn get_available_gpu_types(&self, _: Request<wire::Nothing>) -> Reply<wire::Nothing> {
        Ok(Response::new(Nothing {}))
    }

    async fn pricing_node_price(&self, _: Request<wire::Nothing>) -> Reply<wire::Nothing> {
        Err(Status::unimplemented("Drover knows no prices"))
    }

    async fn pricing_pod_price(&self, _: Request<wire::Nothing>) -> Reply<wire::Nothing> {
        Err(Status::unimplemented("Drover knows no prices"))
    }

    async fn refresh(&self, _: Request<wire::Nothing>) -> Reply<wire::Nothing> {
        self.leader()?;
        Ok(Response::new(Nothing {}))
    }

    async fn cleanup(&self, _: Request<wire::Nothing>) -> Reply<wire::Nothing> {
        Ok(Response::new(Nothing {}))
    }
}
