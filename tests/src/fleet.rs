//! Many copies of the real agent's enrollment, connection and trial code, each on a fake host with its
//! own key, certificate and connection.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Instant;

use drover_agent::connection::Connection;
use drover_agent::daemon::Daemon;
use drover_agent::host::{Host, KubeletView, Repairs, Transition};
use drover_agent::join::{self, JoinError, Joined};
use drover_agent::state::{Disk, StateFolder};
use drover_engine::Time;
use drover_engine::message::Kubelet;
use drover_proto::durable::FileError;
use drover_proto::v1::{
    CheckResult, ClusterErrand, ErrandResult, Facts, cluster_errand, errand::Task, to_agent,
};
use drover_spec::NodeConfig;
use futures::StreamExt;
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::{Coordinator, eventually};

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    drover_proto::channel::install_crypto();
    Runtime::new().unwrap()
});

#[derive(Default)]
pub struct MemoryDisk(pub Mutex<HashMap<PathBuf, String>>);

impl Disk for MemoryDisk {
    fn read(&self, path: &Path) -> Result<Option<String>, FileError> {
        Ok(self.0.lock().unwrap().get(path).cloned())
    }

    fn write(&self, path: &Path, content: &[u8]) -> Result<(), FileError> {
        self.0.lock().unwrap().insert(path.into(), String::from_utf8(content.into()).unwrap());
        Ok(())
    }

    fn remove(&self, path: &Path) -> Result<(), FileError> {
        self.0.lock().unwrap().remove(path);
        Ok(())
    }
}

/// Takes every change at once, unless it has a `failure` to report.
pub struct FakeHost {
    name: String,
    boot: String,
    booted: Instant,
    pub checks: AtomicU32,
    /// What each check finds.
    pub findings: Mutex<CheckResult>,
    /// The values of those that came with its last target.
    pub secrets: Mutex<Vec<Vec<u8>>>,
    pub trials: AtomicU32,
    pub restarts: AtomicU32,
    pub failure: Mutex<Option<String>>,
    pub panics: AtomicBool,
    pub clock_error_ms: AtomicI64,
    /// It then reports no kubelet, whatever it has been asked to do.
    pub is_blank: AtomicBool,
    pub installs: AtomicU32,
    /// No renewal changes it.
    pub certificates_expire: Mutex<Option<Time>>,
    pub macs: Mutex<Vec<String>>,
    pub addresses: Mutex<Vec<String>>,
    /// An install lasts while this is held.
    pub installer: tokio::sync::Mutex<()>,
}

impl Host for FakeHost {
    type Error = io::Error;

    fn boot(&self) -> &str {
        &self.boot
    }

    fn uptime(&self) -> Time {
        Time(0) + self.booted.elapsed()
    }

    fn installed(&self) -> NodeConfig {
        NodeConfig::default()
    }

    async fn facts(&self) -> Facts {
        let [os, kernel, architecture, kubelet_version, agent_version] =
            ["Linux (Debian GNU/Linux 12)", "6.1.0-30-amd64", "x86_64", "v1.33.4", "0.1.0"]
                .map(String::from);
        let (hostname, machine_id) =
            (self.name.clone(), drover_spec::Digest::of(self.name.as_bytes()).short());
        Facts {
            hostname,
            machine_id,
            os,
            kernel,
            architecture,
            kubelet_version,
            agent_version,
            macs: self.macs.lock().unwrap().clone(),
            addresses: self.addresses.lock().unwrap().clone(),
            cpus: 16,
            memory_bytes: 64 << 30,
            ..Facts::default()
        }
    }

    async fn kubelet(&self, _: &NodeConfig) -> Result<KubeletView, io::Error> {
        if self.is_blank.load(Ordering::SeqCst) {
            return Ok(KubeletView::of(Kubelet::Dormant));
        }
        let invocation = self.restarts.load(Ordering::SeqCst).to_string();
        let view = KubeletView::of(Kubelet::Running { invocation, started: Time(0) });
        Ok(KubeletView { certificates_expire: *self.certificates_expire.lock().unwrap(), ..view })
    }

    async fn kubelet_changed(&self) {
        std::future::pending().await
    }

    async fn check(&self, _: &NodeConfig, _: &NodeConfig) -> CheckResult {
        self.checks.fetch_add(1, Ordering::SeqCst);
        self.findings.lock().unwrap().clone()
    }

    async fn apply(&self, change: &Transition) -> Result<String, io::Error> {
        self.trials.fetch_add(1, Ordering::SeqCst);
        assert!(!self.panics.load(Ordering::SeqCst));
        self.failure.lock().unwrap().clone().map_or(Ok(()), |why| Err(io::Error::other(why)))?;
        Ok(if change.restart {
            (self.restarts.fetch_add(1, Ordering::SeqCst) + 1).to_string()
        } else {
            String::new()
        })
    }

    async fn commit(&self, _: &Transition) -> Result<(), io::Error> {
        Ok(())
    }

    async fn revert(&self, _: &Transition) -> Result<(), io::Error> {
        Ok(())
    }

    async fn repair(&self, _: &NodeConfig) -> Result<Repairs, io::Error> {
        Ok(Repairs::default())
    }

    async fn errand(&self, _: &NodeConfig, task: Task) -> Result<ErrandResult, String> {
        let clock = drover_proto::now().0 + self.clock_error_ms.load(Ordering::SeqCst);
        match task {
            Task::TellTime(_) => Ok(ErrandResult { clock, ..ErrandResult::default() }),
            Task::TryConnections(_) | Task::ListDisks(_) => Ok(ErrandResult::default()),
            Task::Install(_) => {
                self.installs.fetch_add(1, Ordering::SeqCst);
                drop(self.installer.lock().await);
                Ok(ErrandResult::default())
            }
            Task::Cluster(ClusterErrand { task: Some(cluster_errand::Task::Found(_)), .. }) => {
                Ok(ErrandResult::default())
            }
            _ => Err("this host has no disks".into()),
        }
    }

    async fn receive(&self, message: &to_agent::Message) {
        if let to_agent::Message::Target(target) = message {
            *self.secrets.lock().unwrap() =
                target.secrets.iter().map(|it| it.value.clone()).collect();
        }
    }

    async fn reboot(&self, _: std::time::Duration) -> Result<(), io::Error> {
        Ok(())
    }
}

pub struct Agent {
    pub host: Arc<FakeHost>,
    pub disk: Arc<MemoryDisk>,
    pub store: StateFolder,
    fault: watch::Sender<Option<String>>,
    task: Option<JoinHandle<()>>,
}

impl Agent {
    pub fn new(name: &str) -> Agent {
        let (boot, disk) = (fastrand::u64(..).to_string(), Arc::<MemoryDisk>::default());
        let host = FakeHost {
            name: name.into(),
            boot,
            booted: Instant::now(),
            checks: 0.into(),
            findings: Mutex::default(),
            secrets: Mutex::default(),
            trials: 0.into(),
            restarts: 0.into(),
            failure: Mutex::default(),
            panics: false.into(),
            clock_error_ms: 0.into(),
            is_blank: false.into(),
            installs: 0.into(),
            certificates_expire: Mutex::default(),
            macs: Mutex::default(),
            addresses: Mutex::default(),
            installer: tokio::sync::Mutex::default(),
        };
        let store = StateFolder::on(disk.clone(), Path::new(""));
        Agent {
            host: host.into(),
            disk,
            store,
            fault: watch::channel(Some("stopped".into())).0,
            task: None,
        }
    }

    pub async fn join(&self, server: &str, token: &str) -> Result<Joined, JoinError> {
        let (server, token, node, facts) = (
            server.into(),
            token.parse().unwrap(),
            self.host.name.clone(),
            self.host.facts().await,
        );
        join::join(
            &self.store,
            join::Request {
                proxy: None,
                usual_proxy: None,
                server,
                token,
                node,
                facts,
                has_kubelet: !self.host.is_blank.load(Ordering::SeqCst),
                installed: NodeConfig::default(),
                wait: None,
            },
        )
        .await
    }

    pub fn start(&mut self) {
        let (host, store, fault) = (self.host.clone(), self.store.clone(), self.fault.clone());
        self.task = Some(RUNTIME.spawn(async move {
            let identity = store.identity().unwrap();
            let (daemon, link) =
                Daemon::start(host.clone(), store.clone(), &identity).await.unwrap();
            let mut daemon_task = tokio::task::JoinSet::new();
            daemon_task.spawn(daemon.run(|| {}));
            Connection { host, store, identity, link, fault }.run().await;
        }));
    }

    pub fn stop(&mut self) {
        self.task.take().iter().for_each(JoinHandle::abort);
        self.fault.send_replace(Some("stopped".into()));
    }

    /// Why it is not connected.
    pub fn fault(&self) -> Option<String> {
        self.fault.borrow().clone()
    }

    /// From the agent's own stored state.
    pub fn label(&self, key: &str) -> Option<String> {
        self.store.trial().unwrap()?.confirmed.labels.get(key).cloned()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Enrolls and starts `w1` to `wN`.
pub fn start(coordinator: &Coordinator, size: usize) -> Vec<Agent> {
    let token = coordinator.token(&["--uses", &size.to_string()]);
    let mut agents: Vec<_> = (1..=size).map(|number| Agent::new(&format!("w{number}"))).collect();
    let joins =
        futures::stream::iter(&agents).map(|agent| agent.join(&coordinator.address, &token));
    RUNTIME.block_on(
        joins
            .buffer_unordered(32)
            .for_each(async |joined| assert_eq!(joined.unwrap(), Joined::Enrolled)),
    );
    agents.iter_mut().for_each(Agent::start);
    await_connected(&agents);
    agents
}

#[track_caller]
pub fn await_connected(agents: &[Agent]) {
    eventually("the agents are connected", 120, || {
        agents.iter().all(|agent| agent.fault().is_none())
    });
}

/// One pool of all the fake nodes, with no soak.
pub fn spec(settings: &str) -> String {
    format!(
        "apiVersion: drover/v1\nkind: Cluster\nname: fleet\nrollout: {{soak: 0s, maxUnavailable: 100%}}\n\
         pools: [{{name: all, match: {{names: ['w*']}}, {settings}}}]\n"
    )
}
