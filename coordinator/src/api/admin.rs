//! The service behind the command line.

use std::sync::Arc;
use std::time::Duration;

use drover_proto::credentials::{Holder, Role};
use drover_proto::v1::{self, admin_server};
use drover_spec::Hide;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use super::Api;
use super::access::caller;
use crate::commands::backup;
use crate::error::Error;
use crate::term::Coordinator;
use crate::trust::caller::Caller;

/// A watcher takes the fleet's lock, so it may not look at every tick of a large rollout.
const WATCH_PAUSE: Duration = Duration::from_millis(20);

const CHUNK: usize = 1 << 20;

type Reply<T> = Result<Response<T>, Status>;

fn open<T>(request: Request<T>) -> Result<(String, T), Status> {
    Ok((caller(&request)?.name, request.into_inner()))
}

fn done(message: String) -> v1::Done {
    v1::Done { message }
}

impl Api {
    /// For a call that judges for itself what the caller may do. Its refusals are recorded too.
    async fn for_caller<R, T, F>(
        &self,
        request: Request<R>,
        work: impl FnOnce(Arc<Coordinator>, Caller, R) -> F,
    ) -> Result<Response<T>, Status>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let caller = Caller::of(caller(&request)?, &self.leader()?.authority().trust);
        let name = caller.name.clone();
        let answer = self.change(|it| work(it, caller, request.into_inner())).await;
        if let Err(refusal) = &answer
            && refusal.code() == tonic::Code::PermissionDenied
        {
            self.record_refusal(name, refusal.message().into()).await;
        }
        answer
    }
}

#[tonic::async_trait]
impl admin_server::Admin for Api {
    async fn create_token(
        &self,
        request: Request<v1::CreateTokenRequest>,
    ) -> Reply<v1::CreateTokenResponse> {
        let (actor, request) = open(request)?;
        self.change(|it| async move { it.create_token(&actor, request).await }).await
    }

    async fn list_tokens(&self, _: Request<v1::Query>) -> Reply<v1::TokenList> {
        Ok(Response::new(v1::TokenList { tokens: self.leader()?.list_tokens().await }))
    }

    async fn revoke_token(&self, request: Request<v1::TokenRequest>) -> Reply<v1::Done> {
        let (actor, request) = open(request)?;
        self.change(|it| async move { it.revoke_token(&actor, &request.id).await.map(done) }).await
    }

    async fn make_user_data(&self, request: Request<v1::UserDataRequest>) -> Reply<v1::UserData> {
        let (actor, request) = open(request)?;
        self.change(|it| async move { it.make_user_data(&actor, request).await }).await
    }

    async fn approve_node(&self, request: Request<v1::ApproveRequest>) -> Reply<v1::Done> {
        let (actor, request) = open(request)?;
        self.change(|it| async move { it.approve_node(&actor, request).await.map(done) }).await
    }

    async fn reinstall_node(&self, request: Request<v1::NodeRequest>) -> Reply<v1::Done> {
        let (actor, request) = open(request)?;
        let request =
            v1::InstallRequest { nodes: vec![request.node], again: true, ..Default::default() };
        self.change(|it| async move {
            it.request_install(&actor, request).await.map(|it| done(it.message))
        })
        .await
    }

    async fn request_install(
        &self,
        request: Request<v1::InstallRequest>,
    ) -> Reply<v1::InstallResponse> {
        let (actor, request) = open(request)?;
        self.change(|it| async move { it.request_install(&actor, request).await }).await
    }

    async fn make_plan(&self, request: Request<v1::Proposal>) -> Reply<v1::Plan> {
        self.for_caller(
            request,
            |it, caller, request| async move { it.plan(&caller, request).await },
        )
        .await
    }

    async fn rename_cluster(&self, request: Request<v1::RenameRequest>) -> Reply<v1::Done> {
        let (actor, request) = open(request)?;
        self.change(|it| async move { it.rename_cluster(&actor, &request.name).await.map(done) })
            .await
    }

    async fn apply(&self, request: Request<v1::ApplyRequest>) -> Reply<v1::ApplyResponse> {
        self.for_caller(
            request,
            |it, caller, request| async move { it.apply(&caller, request).await },
        )
        .await
    }

    async fn steer(&self, request: Request<v1::SteerRequest>) -> Reply<v1::Done> {
        self.for_caller(request, |it, caller, request| async move {
            it.steer(&caller, request).await.map(done)
        })
        .await
    }

    async fn remove_node(&self, request: Request<v1::NodeRequest>) -> Reply<v1::Done> {
        let (actor, request) = open(request)?;
        self.change(|it| async move { it.remove_node(&actor, &request.node).await.map(done) }).await
    }

    async fn start_operation(
        &self,
        request: Request<v1::OperationRequest>,
    ) -> Reply<v1::OperationStarted> {
        let (actor, request) = open(request)?;
        self.change(|it| async move { it.start_operation(&actor, request).await }).await
    }

    async fn cancel_operation(&self, request: Request<v1::OperationId>) -> Reply<v1::Done> {
        self.for_caller(request, |it, caller, request| async move {
            it.cancel_operation(&caller, request.id).await.map(done)
        })
        .await
    }

    async fn list_operations(&self, _: Request<v1::Query>) -> Reply<v1::OperationList> {
        let coordinator = self.leader()?;
        let fleet = coordinator.fleet.read().await;
        let operations = fleet.operations().all().map(|it| fleet.operations().view(it)).collect();
        Ok(Response::new(v1::OperationList { operations }))
    }

    async fn reboot_nodes(&self, request: Request<v1::RebootRequest>) -> Reply<v1::RebootResponse> {
        self.for_caller(request, |it, caller, request| async move {
            it.reboot_nodes(&caller, request).await
        })
        .await
    }

    async fn plan_node_action(&self, request: Request<v1::NodeAction>) -> Reply<v1::Plan> {
        self.for_caller(request, |it, caller, request| async move {
            it.plan_node_action(&caller, request).await
        })
        .await
    }

    async fn hold_node(&self, request: Request<v1::HoldRequest>) -> Reply<v1::Done> {
        self.for_caller(request, |it, caller, request| async move {
            it.hold_node(&caller, request).await.map(done)
        })
        .await
    }

    async fn drain_node(&self, request: Request<v1::DrainRequest>) -> Reply<v1::Done> {
        self.for_caller(request, |it, caller, request| async move {
            it.drain_node(&caller, request).await.map(done)
        })
        .await
    }

    async fn resume_node(&self, request: Request<v1::NodeRequest>) -> Reply<v1::Done> {
        self.for_caller(request, |it, caller, request| async move {
            it.resume_node(&caller, &request.node).await.map(done)
        })
        .await
    }

    async fn read_journal(&self, request: Request<v1::JournalRequest>) -> Reply<v1::Journal> {
        self.for_caller(request, |it, caller, request| async move {
            it.read_journal(&caller, request).await
        })
        .await
    }

    async fn list_nodes(&self, _: Request<v1::Query>) -> Reply<v1::NodeList> {
        let nodes = self.leader()?.fleet.read().await.select(&Default::default());
        Ok(Response::new(v1::NodeList { nodes }))
    }

    async fn select_nodes(&self, request: Request<v1::NodeSelector>) -> Reply<v1::NodeList> {
        let selector = request.get_ref().labels.parse()?;
        Ok(Response::new(v1::NodeList {
            nodes: self.leader()?.fleet.read().await.select(&selector),
        }))
    }

    async fn diff_revision(
        &self,
        request: Request<v1::RevisionRequest>,
    ) -> Reply<v1::RevisionDiff> {
        let is_admin = caller(&request)?.role == Role::Admin;
        let hide = if is_admin { Hide::Secrets } else { Hide::Contents };
        Ok(Response::new(self.leader()?.diff_revision(request.get_ref().revision, hide).await?))
    }

    async fn list_events(&self, request: Request<v1::EventsRequest>) -> Reply<v1::EventList> {
        let events = self.leader()?.fleet.read().await.newest_events(request.get_ref());
        Ok(Response::new(v1::EventList { events }))
    }

    async fn diagnose(&self, _: Request<v1::Query>) -> Reply<v1::Diagnosis> {
        Ok(Response::new(v1::Diagnosis { findings: self.leader()?.diagnose().await }))
    }

    async fn identify(&self, _: Request<v1::Query>) -> Reply<v1::Identity> {
        Ok(Response::new(v1::Identity {
            version: crate::VERSION.into(),
            clock: drover_proto::now().0,
        }))
    }

    async fn describe_nodes(&self, _: Request<v1::Query>) -> Reply<v1::NodeDescriptions> {
        Ok(Response::new(self.leader()?.describe_nodes().await))
    }

    async fn get_status(&self, _: Request<v1::Query>) -> Reply<v1::Status> {
        Ok(Response::new(self.leader()?.fleet.read_between_passes().await.status()))
    }

    async fn explain(&self, request: Request<v1::NodeRequest>) -> Reply<v1::Explanation> {
        Ok(Response::new(self.leader()?.fleet.read().await.explain(&request.get_ref().node)?))
    }

    async fn list_revisions(&self, _: Request<v1::Query>) -> Reply<v1::RevisionList> {
        Ok(Response::new(v1::RevisionList {
            revisions: self.leader()?.fleet.read().await.history(),
        }))
    }

    async fn add_user(&self, request: Request<v1::AddUserRequest>) -> Reply<v1::RenewResponse> {
        let (actor, request) = open(request)?;
        self.change(|it| async move { it.add_user(&actor, request).await }).await
    }

    async fn renew_user(&self, request: Request<v1::RenewRequest>) -> Reply<v1::RenewResponse> {
        let holder = caller(&request)?;
        self.change(|it| async move { it.renew_user(&holder, request.get_ref()).await }).await
    }

    async fn revoke_user(&self, request: Request<v1::UserRequest>) -> Reply<v1::Done> {
        let (actor, request) = open(request)?;
        self.change(|it| async move { it.revoke_user(&actor, &request.name).await.map(done) }).await
    }

    async fn allow_user(&self, request: Request<v1::UserRequest>) -> Reply<v1::Done> {
        let (actor, request) = open(request)?;
        self.change(|it| async move { it.allow_user(&actor, &request.name).await.map(done) }).await
    }

    async fn list_users(&self, _: Request<v1::Query>) -> Reply<v1::UserList> {
        Ok(Response::new(v1::UserList { users: self.leader()?.users() }))
    }

    async fn rotate_ca(&self, request: Request<v1::CaRequest>) -> Reply<v1::Done> {
        let holder = caller(&request)?;
        let request = request.into_inner();
        self.change(|it| async move { it.rotate_ca(&holder, request.force).await.map(done) }).await
    }

    async fn retire_ca(&self, request: Request<v1::CaRequest>) -> Reply<v1::Done> {
        let holder = caller(&request)?;
        let request = request.into_inner();
        self.change(|it| async move { it.retire_ca(&holder, request.force).await.map(done) }).await
    }

    async fn get_ca(&self, _: Request<v1::Query>) -> Reply<v1::CaStatus> {
        let coordinator = self.leader()?;
        Ok(Response::new(coordinator.ca_status(&*coordinator.fleet.read().await)))
    }

    async fn set_secret(&self, request: Request<v1::SetSecretRequest>) -> Reply<v1::Done> {
        let (actor, request) = open(request)?;
        self.change(|it| async move { it.set_secret(&actor, request).await.map(done) }).await
    }

    async fn remove_secret(&self, request: Request<v1::SecretRequest>) -> Reply<v1::Done> {
        let (actor, request) = open(request)?;
        self.change(|it| async move { it.remove_secret(&actor, &request.name).await.map(done) })
            .await
    }

    async fn list_secrets(&self, _: Request<v1::Query>) -> Reply<v1::SecretList> {
        Ok(Response::new(self.leader()?.list_secrets().await))
    }

    async fn get_spec(&self, request: Request<v1::Query>) -> Reply<v1::Spec> {
        self.for_caller(request, |it, caller, _| async move { it.written_spec(&caller).await })
            .await
    }

    async fn release_pools(&self, request: Request<v1::Claim>) -> Reply<v1::Done> {
        self.for_caller(request, |it, caller, claim| async move {
            it.release_pools(&caller, claim.id).await.map(done)
        })
        .await
    }

    async fn list_machines(&self, _: Request<v1::Query>) -> Reply<v1::MachineList> {
        Ok(Response::new(v1::MachineList {
            machines: self.leader()?.fleet.read().await.machine_list(),
        }))
    }

    async fn scale_pool(&self, request: Request<v1::ScaleRequest>) -> Reply<v1::Scaled> {
        let (actor, request) = open(request)?;
        self.change(|it| async move { it.scale_pool(&actor, request).await }).await
    }

    async fn list_disks(&self, request: Request<v1::NodeRequest>) -> Reply<v1::DiskList> {
        Ok(Response::new(self.leader()?.list_disks(&request.get_ref().node).await?))
    }

    async fn replace_disk(&self, request: Request<v1::DiskRequest>) -> Reply<v1::Done> {
        let (actor, request) = open(request)?;
        self.change(|it| async move { it.replace_disk(&actor, request).await.map(done) }).await
    }

    async fn wipe_disk(&self, request: Request<v1::DiskRequest>) -> Reply<v1::Done> {
        let (actor, request) = open(request)?;
        self.change(|it| async move { it.wipe_disk(&actor, request).await.map(done) }).await
    }

    async fn add_recovery_key(&self, request: Request<v1::DiskRequest>) -> Reply<v1::RecoveryKey> {
        let (actor, request) = open(request)?;
        self.change(|it| async move { it.release_key(&actor, request).await }).await
    }

    async fn list_volumes(&self, request: Request<v1::NodeRequest>) -> Reply<v1::VolumeList> {
        Ok(Response::new(self.leader()?.list_volumes(&request.get_ref().node).await?))
    }

    async fn recycle_volume(&self, request: Request<v1::VolumeRequest>) -> Reply<v1::Done> {
        let (actor, request) = open(request)?;
        self.change(|it| async move { it.recycle_volume(&actor, &request.volume).await.map(done) })
            .await
    }

    async fn grant_kubernetes(&self, request: Request<v1::Grant>) -> Reply<v1::KubernetesAccess> {
        let (actor, request) = open(request)?;
        self.change(|it| async move { it.grant_kubernetes(&actor, request).await }).await
    }

    async fn renew_certificates(&self, request: Request<v1::Query>) -> Reply<v1::ApplyResponse> {
        let (actor, _) = open(request)?;
        self.change(|it| async move { it.renew_certificates(&actor).await }).await
    }

    async fn rotate_cluster_ca(&self, request: Request<v1::Query>) -> Reply<v1::ApplyResponse> {
        let (actor, _) = open(request)?;
        self.change(|it| async move { it.rotate_cluster_ca(&actor).await }).await
    }

    async fn retire_cluster_ca(
        &self,
        request: Request<v1::Retirement>,
    ) -> Reply<v1::ApplyResponse> {
        let (actor, asked) = open(request)?;
        self.change(move |it| async move { it.retire_cluster_ca(&actor, asked.force).await }).await
    }

    async fn list_snapshots(&self, _: Request<v1::Query>) -> Reply<v1::SnapshotList> {
        Ok(Response::new(self.leader()?.list_snapshots().await?))
    }

    type BackupStream = tokio_stream::Iter<std::vec::IntoIter<Result<v1::Chunk, Status>>>;

    async fn backup(&self, request: Request<v1::Query>) -> Reply<Self::BackupStream> {
        let (actor, _) = open(request)?;
        let file =
            self.change(|it| async move { backup::take(&it, &actor).await }).await?.into_inner();
        let chunks: Vec<_> =
            file.chunks(CHUNK).map(|bytes| Ok(v1::Chunk { bytes: bytes.to_vec() })).collect();
        Ok(Response::new(tokio_stream::iter(chunks)))
    }

    async fn confirm_backup(&self, request: Request<v1::Chunk>) -> Reply<v1::Done> {
        let digest = request.into_inner().bytes;
        self.change(|it| async move {
            backup::confirm(&it, &digest).await.map(|()| v1::Done::default())
        })
        .await
    }

    type WatchStream = ReceiverStream<Result<v1::Update, Status>>;

    async fn watch(&self, request: Request<v1::WatchRequest>) -> Reply<Self::WatchStream> {
        let (updates, stream) = mpsc::channel(1);
        tokio::spawn(watch(self.leader()?, caller(&request)?, request.into_inner(), updates));
        Ok(Response::new(ReceiverStream::new(stream)))
    }
}

async fn watch(
    coordinator: Arc<Coordinator>,
    holder: Holder,
    request: v1::WatchRequest,
    updates: mpsc::Sender<Result<v1::Update, Status>>,
) {
    let mut ticked = coordinator.ticked.subscribe();
    let mut after = request.after;
    let mut sent = None;
    loop {
        // Not `read`: between two commits of a pass, a rollout can look complete while its add-ons are still to start.
        let fleet = coordinator.fleet.lock().await;
        if let Err(why) = coordinator.authority().trust.check(&holder) {
            return drop(updates.try_send(Err(Status::unauthenticated(why))));
        } else if !coordinator.is_leading() {
            return;
        }
        let seen = after
            .replace(fleet.last_event())
            .unwrap_or(fleet.last_event().saturating_sub(request.tail.into()));
        let first_new = fleet.events().partition_point(|event| event.number <= seen);
        let events: Vec<_> = fleet.events().range(first_new..).cloned().collect();
        let nodes = request
            .nodes
            .iter()
            .filter_map(|name| Some(fleet.node_view(name, fleet.nodes().get(name)?)));
        let operation = request.operation.and_then(|id| fleet.operations().get(id));
        let state = v1::Update {
            status: Some(fleet.status()),
            events: Vec::new(),
            nodes: nodes.collect(),
            operation: operation.map(|it| fleet.operations().view(it)),
        };
        drop(fleet);
        let is_news = sent.replace(state.clone()).as_ref() != Some(&state) || !events.is_empty();
        if is_news && updates.send(Ok(v1::Update { events, ..state })).await.is_err() {
            return;
        }
        tokio::time::sleep(WATCH_PAUSE).await;
        tokio::select! {
            _ = ticked.changed() => {}
            () = updates.closed() => return,
        }
    }
}
