//! Who may call what. A call that is not in the table is refused.

use std::sync::Arc;
use std::task::{Context, Poll};

use drover_proto::credentials::{Holder, Role};
use futures::future::{BoxFuture, Either};
use tokio::sync::watch;
use tonic::transport::server::{TcpConnectInfo, TlsConnectInfo};
use tonic::{Code, Status};

use super::Api;
use crate::boot::agents::AGENT_PATH;
use crate::trust::pki::{Authority, Trust};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Access {
    /// The call carries a token instead, or gives nothing away.
    Anyone,
    Node,
    Autoscaler,
    /// Any user but the autoscaler.
    Reader,
    /// Any user but a viewer.
    Planner,
    /// An admin, or an operator. The call itself keeps an operator to their pools.
    Operator,
    Admin,
}

const AUTOSCALER: &str = "/clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider/";

const ACCESS: &[(&str, Access)] = &[
    ("/drover.v1.Leadership/Locate", Access::Anyone),
    ("/drover.v1.Enrollment/Enroll", Access::Anyone),
    // Downloads of the agent, by digest.
    (AGENT_PATH, Access::Anyone),
    ("/drover.v1.Agent/Session", Access::Node),
    ("/drover.v1.Agent/Renew", Access::Node),
    ("/drover.v1.Agent/FetchAgent", Access::Node),
    (AUTOSCALER, Access::Autoscaler),
    ("/drover.v1.Admin/GetSpec", Access::Planner),
    ("/drover.v1.Admin/ReleasePools", Access::Operator),
    ("/drover.v1.Admin/ListMachines", Access::Reader),
    ("/drover.v1.Admin/ListNodes", Access::Reader),
    ("/drover.v1.Admin/SelectNodes", Access::Reader),
    ("/drover.v1.Admin/DiffRevision", Access::Reader),
    ("/drover.v1.Admin/ListOperations", Access::Reader),
    ("/drover.v1.Admin/ListEvents", Access::Reader),
    ("/drover.v1.Admin/Diagnose", Access::Reader),
    ("/drover.v1.Admin/Identify", Access::Reader),
    ("/drover.v1.Admin/GetStatus", Access::Reader),
    ("/drover.v1.Admin/Explain", Access::Reader),
    ("/drover.v1.Admin/ListRevisions", Access::Reader),
    ("/drover.v1.Admin/Watch", Access::Reader),
    ("/drover.v1.Admin/GetCa", Access::Reader),
    ("/drover.v1.Admin/RenewUser", Access::Reader),
    ("/drover.v1.Admin/ListDisks", Access::Reader),
    ("/drover.v1.Admin/ListVolumes", Access::Reader),
    ("/drover.v1.Admin/ListSecrets", Access::Reader),
    ("/drover.v1.Admin/ListSnapshots", Access::Reader),
    // The nodes' checks run as root with the caller's input, so a planner's plan leaves them out.
    ("/drover.v1.Admin/MakePlan", Access::Planner),
    ("/drover.v1.Admin/Apply", Access::Operator),
    ("/drover.v1.Admin/Steer", Access::Operator),
    ("/drover.v1.Admin/RebootNodes", Access::Operator),
    ("/drover.v1.Admin/CancelOperation", Access::Operator),
    ("/drover.v1.Admin/PlanNodeAction", Access::Operator),
    ("/drover.v1.Admin/HoldNode", Access::Operator),
    ("/drover.v1.Admin/DrainNode", Access::Operator),
    ("/drover.v1.Admin/ResumeNode", Access::Operator),
    ("/drover.v1.Admin/ReadJournal", Access::Operator),
    // An installer's flags may hold secrets.
    ("/drover.v1.Admin/DescribeNodes", Access::Admin),
    ("/drover.v1.Admin/RenameCluster", Access::Admin),
    ("/drover.v1.Admin/CreateToken", Access::Admin),
    ("/drover.v1.Admin/ListTokens", Access::Admin),
    ("/drover.v1.Admin/RevokeToken", Access::Admin),
    ("/drover.v1.Admin/MakeUserData", Access::Admin),
    ("/drover.v1.Admin/ApproveNode", Access::Admin),
    ("/drover.v1.Admin/ReinstallNode", Access::Admin),
    ("/drover.v1.Admin/RequestInstall", Access::Admin),
    ("/drover.v1.Admin/ConfirmBackup", Access::Admin),
    ("/drover.v1.Admin/AllowUser", Access::Admin),
    ("/drover.v1.Admin/ScalePool", Access::Admin),
    ("/drover.v1.Admin/RemoveNode", Access::Admin),
    ("/drover.v1.Admin/StartOperation", Access::Admin),
    ("/drover.v1.Admin/Backup", Access::Admin),
    ("/drover.v1.Admin/AddUser", Access::Admin),
    ("/drover.v1.Admin/RevokeUser", Access::Admin),
    ("/drover.v1.Admin/ListUsers", Access::Admin),
    ("/drover.v1.Admin/RotateCa", Access::Admin),
    ("/drover.v1.Admin/RetireCa", Access::Admin),
    ("/drover.v1.Admin/ReplaceDisk", Access::Admin),
    ("/drover.v1.Admin/WipeDisk", Access::Admin),
    ("/drover.v1.Admin/AddRecoveryKey", Access::Admin),
    ("/drover.v1.Admin/RecycleVolume", Access::Admin),
    ("/drover.v1.Admin/GrantKubernetes", Access::Admin),
    ("/drover.v1.Admin/RenewCertificates", Access::Admin),
    ("/drover.v1.Admin/RotateClusterCa", Access::Admin),
    ("/drover.v1.Admin/RetireClusterCa", Access::Admin),
    ("/drover.v1.Admin/SetSecret", Access::Admin),
    ("/drover.v1.Admin/RemoveSecret", Access::Admin),
];

fn authorize(path: &str, holder: Option<&Holder>, trust: &Trust) -> Result<(), Status> {
    let path = [AGENT_PATH, AUTOSCALER].into_iter().find(|it| path.starts_with(it)).unwrap_or(path);
    let (_, access) = ACCESS.iter().find(|(known, _)| *known == path).ok_or_else(|| {
        Status::unimplemented(
            "this coordinator does not have that call; give it and the `drover` command the same version",
        )
    })?;
    if *access == Access::Anyone {
        return Ok(());
    }
    let holder =
        holder.ok_or_else(|| Status::unauthenticated("this call needs a client certificate"))?;
    trust.check(holder).map_err(Status::unauthenticated)?;
    match (access, holder.role) {
        (Access::Node, Role::Node)
        | (Access::Autoscaler, Role::Autoscaler)
        | (Access::Reader, Role::Viewer | Role::Planner | Role::Operator | Role::Admin)
        | (Access::Planner, Role::Planner | Role::Operator | Role::Admin)
        | (Access::Operator, Role::Operator | Role::Admin)
        | (Access::Admin, Role::Admin) => Ok(()),
        (_, role) => Err(Status::permission_denied(format!(
            "a certificate with the role {role} may not make this call"
        ))),
    }
}

/// Stands before every service, and leaves the caller's [`Holder`] in the request.
#[derive(Clone)]
pub struct Guard<S> {
    pub inner: S,
    pub authority: watch::Receiver<Arc<Authority>>,
    pub api: Api,
}

impl<S, In, Out: Default> tower::Service<http::Request<In>> for Guard<S>
where
    S: tower::Service<http::Request<In>, Response = http::Response<Out>>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = Either<S::Future, BoxFuture<'static, Result<S::Response, S::Error>>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, mut request: http::Request<In>) -> Self::Future {
        let chain = request
            .extensions()
            .get::<TlsConnectInfo<TcpConnectInfo>>()
            .and_then(TlsConnectInfo::peer_certs);
        let holder = chain.and_then(|chain| Holder::from_der(chain.first()?).ok());
        let path = request.uri().path();
        if let Err(refusal) = authorize(path, holder.as_ref(), &self.authority.borrow().trust) {
            // A node that is locked out calls again for ever, and `status` tells of that.
            let is_news = |it: &Holder| match refusal.code() {
                Code::Unauthenticated => it.role != Role::Node,
                code => code == Code::PermissionDenied,
            };
            let call = path.rsplit('/').next().unwrap_or_default();
            let record = holder.filter(is_news).map(|holder| {
                (self.api.clone(), holder.name, format!("{call}: {}", refusal.message()))
            });
            return Either::Right(Box::pin(async move {
                if let Some((api, name, why)) = record {
                    api.record_refusal(name, why).await;
                }
                Ok(refusal.into_http())
            }));
        }
        if let Some(holder) = holder {
            request.extensions_mut().insert(holder);
        }
        Either::Left(self.inner.call(request))
    }
}

pub fn caller<T>(request: &tonic::Request<T>) -> Result<Holder, Status> {
    request
        .extensions()
        .get()
        .cloned()
        .ok_or_else(|| Status::unauthenticated("this call needs a client certificate"))
}
