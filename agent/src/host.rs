//! What the daemon needs from the machine that it runs on.

use std::error::Error;

use drover_engine::Time;
use drover_engine::message::Kubelet;
use drover_proto::v1::{
    CheckResult, ErrandResult, Facts, Rival, StorageReport, errand::Task, to_agent,
};
use drover_spec::NodeConfig;

/// A change from the confirmed config to a candidate.
#[derive(Clone, Debug)]
pub struct Transition {
    pub confirmed: NodeConfig,
    pub candidate: NodeConfig,
    pub restart: bool,
    /// The machine has booted since the candidate was applied, so none of it is in force.
    pub rebooted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KubeletView {
    pub state: Kubelet,
    /// It runs, but was started with other settings than the ones asked about.
    pub differs: bool,
    /// When the first of its control plane's certificates expires.
    pub certificates_expire: Option<Time>,
}

/// Any method that changes the host may be dropped at any point and is safe to call again.
pub trait Host: Send + Sync + 'static {
    type Error: Error + Send;

    /// Changes whenever `/run` is emptied.
    fn boot(&self) -> &str;
    fn uptime(&self) -> Time;
    /// The confirmed config, by the host's own files. An agent that has lost its state starts from it.
    fn installed(&self) -> NodeConfig;
    fn facts(&self) -> impl Future<Output = Facts> + Send;
    fn kubelet(
        &self,
        settings: &NodeConfig,
    ) -> impl Future<Output = Result<KubeletView, Self::Error>> + Send;
    /// Ends when the kubelet may have started or stopped, or the storage may be worth a new look.
    fn kubelet_changed(&self) -> impl Future<Output = ()> + Send;

    /// Has no effect on the host.
    fn check(
        &self,
        confirmed: &NodeConfig,
        candidate: &NodeConfig,
    ) -> impl Future<Output = CheckResult> + Send;
    /// Puts the candidate in force until the next boot. Returns the new kubelet's invocation, if any.
    fn apply(
        &self,
        change: &Transition,
    ) -> impl Future<Output = Result<String, Self::Error>> + Send;
    fn commit(&self, change: &Transition) -> impl Future<Output = Result<(), Self::Error>> + Send;
    fn revert(&self, change: &Transition) -> impl Future<Output = Result<(), Self::Error>> + Send;
    /// Puts back what has drifted, short of a restart, and says what that was.
    fn repair(
        &self,
        confirmed: &NodeConfig,
    ) -> impl Future<Output = Result<Vec<String>, Self::Error>> + Send;
    fn reboot(&self) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// The confirmed settings that something else overrides, where no repair can win.
    fn rivals(
        &self,
        _confirmed: &NodeConfig,
    ) -> impl Future<Output = Result<Vec<Rival>, Self::Error>> + Send {
        async { Ok(Vec::new()) }
    }

    /// Keeps what the coordinator tells the host itself: a target's secrets, reservations and claims.
    fn receive(&self, _message: &to_agent::Message) -> impl Future<Output = ()> + Send {
        async {}
    }

    fn storage(
        &self,
        _confirmed: &NodeConfig,
    ) -> impl Future<Output = Option<StorageReport>> + Send {
        async { None }
    }

    /// Unlike the rest, it runs to its end once it has begun.
    fn errand(
        &self,
        _confirmed: &NodeConfig,
        _task: Task,
    ) -> impl Future<Output = Result<ErrandResult, String>> + Send {
        async { Err("this host has no disks".into()) }
    }
}

impl KubeletView {
    pub fn of(state: Kubelet) -> KubeletView {
        KubeletView { state, differs: false, certificates_expire: None }
    }
}
