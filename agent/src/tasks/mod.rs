//! What the coordinator asks once, and the agent answers. A task runs to its end once it has begun.

mod attempt;
mod authority;
mod cluster;
mod containerd_check;
mod control_plane;
mod envelope;
mod etcd_apart;
mod journal;
mod proof;
mod provision;
mod rebuild;
mod rehearsal;
mod restore;
mod s3;
mod sandbox;
mod snapshots;

use std::sync::Arc;
use std::time::Duration;

use drover_proto::text::error_chain;
use drover_proto::v1::errand::Task;
use drover_proto::v1::{ClusterErrand, ErrandResult, HookOrder, cluster_errand};
use drover_spec::{Hook, NodeConfig};
use tokio::sync::{Mutex, MutexGuard};

use crate::host::{Repairs, Transition};
use crate::parts::disks::{self, Reserved};
use crate::parts::kubelet::manager::KubeletManager;
use crate::parts::{kernel, volumes};
use crate::sys::error::HostError;
use crate::sys::kubeadm::as_spec;
use crate::sys::names::{CONTAINERD, KUBELET};
use crate::sys::packages::updates;
use crate::sys::systemd::{Action, Systemd, Unit};
use crate::sys::tools::Tools;
use crate::sys::{device, facts, http, kubelet, program, script};

pub struct Tasks {
    systemd: Systemd,
    reserved: Arc<Reserved>,
    kubelet: Arc<KubeletManager>,
    /// A coordinator that has lost its connection asks again, while the first task still runs.
    cluster_work: Mutex<()>,
    /// The change, from when it is applied until it is kept or taken back.
    on_trial: Mutex<Option<Transition>>,
    /// `afterReturn` must not overtake a `beforeDrain` that nobody waits for any more.
    hooks: Mutex<()>,
}

impl Tasks {
    pub fn new(systemd: Systemd, reserved: Arc<Reserved>, kubelet: Arc<KubeletManager>) -> Tasks {
        Tasks {
            systemd,
            reserved,
            kubelet,
            cluster_work: Mutex::default(),
            on_trial: Mutex::default(),
            hooks: Mutex::default(),
        }
    }

    pub async fn set_trial(&self, change: Option<&Transition>) {
        *self.on_trial.lock().await = change.cloned();
    }

    pub async fn run(&self, confirmed: &NodeConfig, task: Task) -> Result<ErrandResult, HostError> {
        let systemd = &self.systemd;
        let mut result = ErrandResult::default();
        match task {
            Task::TellDisks(_) => result.hardware = facts::disks(),
            Task::ReadJournal(query) => result.journal = journal::read(&query).await?,
            Task::ListUpdates(query) => {
                result.updates = Some(updates::list(confirmed, &query).await?)
            }
            Task::RunHook(order) => self.run_hook(confirmed, &order).await?,
            Task::TryAgent(_) | Task::KeepAgent(_) => {
                return Err(HostError::Refused("only the connection replaces the agent".into()));
            }
            Task::Reboot(_) => systemd.reboot().await?,
            Task::RestartServices(_) => {
                for unit in [CONTAINERD, "crio.service", KUBELET] {
                    // A runtime that is installed and switched off is not the node's.
                    let is_used = |it: Unit| it.enabled || it.active_state != "inactive";
                    if systemd.unit(unit).await?.is_some_and(|it| unit == KUBELET || is_used(it)) {
                        systemd.run(Action::Restart, unit).await?;
                    }
                }
            }
            Task::TellTime(_) => result.clock = drover_proto::now().0,
            Task::Describe(_) => {
                let installation =
                    result.installation.insert(kubelet::installation(systemd).await?);
                match as_spec::edits().await {
                    Ok(None) => {}
                    Ok(Some((edits, others))) => {
                        installation.edits = serde_json::json!(edits).to_string();
                        installation.other_edits = others;
                    }
                    Err(error) => installation.edits_error = error_chain(&error),
                }
            }
            Task::TellSandboxImage(_) => {
                if let Ok(runtime) = kubelet::runtime(systemd).await {
                    result.sandbox_image = runtime.sandbox_image(systemd).await;
                }
            }
            Task::TryConnections(_) => {
                self.assert_sysctls().await?;
                if let Some(server) = kubelet::api_server(systemd).await
                    && let Err(why) = http::try_server(&server).await
                {
                    result.connections.get_or_insert_default().api_server_error =
                        format!("cannot open a new connection to the API server at {why}");
                }
            }
            Task::TestPod(test) => {
                self.assert_sysctls().await?;
                result.pod = Some(proof::test_pod(kubelet::runtime(systemd).await, test).await);
            }
            Task::ListDisks(_) => {
                let _alone = device::EXCLUSIVE.lock().await;
                result.disks = disks::list(confirmed, &self.reserved.get()).await?;
            }
            Task::WipeDisk(identity) => {
                let _alone = device::EXCLUSIVE.lock().await;
                disks::wipe(confirmed, &identity, &self.reserved.get()).await?;
            }
            Task::AddRecoveryKey(uuid) => {
                let _alone = device::EXCLUSIVE.lock().await;
                result.recovery_key = disks::key_to(confirmed, &uuid).await?;
            }
            Task::Recycle(volume) => volumes::empty(confirmed, &volume).await?,
            Task::Recall(_) => {
                let _alone = self.await_earlier_work().await;
                result.never_begun = true;
            }
            Task::Install(version) => {
                let _alone = self.await_earlier_work().await;
                provision::install(systemd, confirmed, &version).await?;
            }
            Task::Join(join) => {
                let _alone = self.prepare_first_start(confirmed).await?;
                provision::join(systemd, confirmed, &join).await?;
            }
            Task::Cluster(request) => return self.for_cluster(confirmed, request).await,
        }
        Ok(result)
    }

    async fn run_hook(&self, confirmed: &NodeConfig, order: &HookOrder) -> Result<(), HostError> {
        let hook = Hook::ALL.into_iter().find(|it| it.name() == order.name);
        let hook = hook
            .ok_or(HostError::Refused("this agent does not know that hook; upgrade it".into()))?;
        let _alone = self.hooks.lock().await;
        let names = (&*format!("the hook {hook}"), &*format!("hook-{hook}"));
        let variables = [("DROVER_NODE", &*order.node), ("DROVER_HOOK", hook.name())];
        let limit = Duration::from_millis(order.timeout_millis);
        script::run(&Tools::of(confirmed)?, names, &order.script, limit, &variables).await
    }

    async fn for_cluster(
        &self,
        confirmed: &NodeConfig,
        request: ClusterErrand,
    ) -> Result<ErrandResult, HostError> {
        let _alone = match request.task {
            Some(cluster_errand::Task::Grant(_)) => None,
            Some(cluster_errand::Task::Found(_) | cluster_errand::Task::Revive(_)) => {
                Some(self.prepare_first_start(confirmed).await?)
            }
            _ => Some(self.cluster_work.lock().await),
        };
        cluster::run(&self.systemd, confirmed, request).await
    }

    /// The kubeadm of an earlier try may have outlived its agent.
    async fn await_earlier_work(&self) -> MutexGuard<'_, ()> {
        let alone = self.cluster_work.lock().await;
        program::await_lasting().await;
        alone
    }

    /// The kubelet's very first start must have the labels and taints.
    async fn prepare_first_start(
        &self,
        confirmed: &NodeConfig,
    ) -> Result<MutexGuard<'_, ()>, HostError> {
        let alone = self.await_earlier_work().await;
        self.kubelet.repair(confirmed, &mut Repairs::default()).await?;
        Ok(alone)
    }

    /// A network plug-in, or the kubelet as it starts, may have put a sysctl back. The next repair would set
    /// it again, so the proof has to be of the node as it will be then.
    async fn assert_sysctls(&self) -> Result<(), HostError> {
        let Some(change) = &*self.on_trial.lock().await else { return Ok(()) };
        kernel::repair_sysctls(&change.confirmed, &change.candidate, &mut Repairs::default())
    }
}
