//! What operations have the executor do, and what it answers.

use std::{fmt, slice};

use drover_spec::Digest;
use drover_spec::kubernetes::authority::Stage;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// With `new_cluster`, the spec gives the version. Otherwise the cluster does.
    Install {
        node: String,
        new_cluster: bool,
    },
    Found {
        node: String,
    },
    Join {
        node: String,
        is_control_plane: bool,
    },
    /// Answered with [`Answer::Members`].
    ListMembers {
        except: Option<String>,
    },
    /// Fails unless the API would still be served, and reached, without this node.
    CheckApi {
        without: String,
        peer_urls: Vec<String>,
    },
    RemoveMembers {
        of: String,
        peer_urls: Vec<String>,
    },
    Erase {
        node: String,
    },
    DeleteNode {
        node: String,
    },
    /// Fails if a snapshot has the name.
    CheckName {
        name: String,
    },
    TakeSnapshot {
        node: String,
        name: String,
        keep: u32,
        upload: bool,
    },
    /// Answered with the [`Answer::Node`] that has it, verified.
    FetchSnapshot {
        name: String,
    },
    /// Answered with the members on them, in the same order.
    Stop {
        nodes: Vec<String>,
    },
    Seed {
        node: String,
        name: String,
    },
    /// Answered with all members, the new one included.
    Admit {
        seed: String,
        member: Member,
    },
    Rejoin {
        node: String,
        members: Vec<Member>,
    },
    Resume {
        nodes: Vec<String>,
    },
    /// Answered with [`Answer::Words`] for the operator.
    VerifySnapshot {
        name: String,
    },
    /// Answered with the [`Answer::Words`] that name the version to install.
    OpenSnapshot {
        node: String,
        name: String,
    },
    Revive {
        node: String,
        name: String,
        version: String,
    },
    /// Deletes what the snapshot says of other control planes than this one.
    ForgetControlPlanes {
        but: String,
    },
    /// Answered with [`Answer::NotDue`] or [`Answer::Refused`], if it is not done.
    Cluster(ClusterStep),
    /// Their agents are away for a while, so it waits for them itself.
    ReplaceAgents {
        nodes: Vec<String>,
    },
    WipeDisk {
        node: String,
        disk: String,
    },
    /// Ends once the PersistentVolume is gone.
    DeleteVolume {
        name: String,
        key: String,
    },
    EmptyVolume {
        node: String,
        path: String,
        key: String,
    },
    /// With the name of the machine.
    Machine(String, MachineEffect),
}

/// None waits for an agent, since it may be dead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MachineEffect {
    /// Answered with [`Answer::Refused`] if the provider has no such machine to give.
    Create,
    /// Answered with [`Answer::Refused`] if the node is at fault.
    Prove,
    /// Ends when they pass, or with [`Answer::Refused`] when they fail in other words than these.
    AskGates {
        failing: Option<String>,
    },
    /// Ends once that is confirmed, or with [`Answer::NotDue`] if nothing can switch it.
    Power {
        on: bool,
    },
    SetOutOfService(bool),
    /// Answered with [`Answer::NotDue`] unless the volumes that are attached would outlive the machine.
    AskOfVolumes,
    /// Unless it spares them, it first waits until no volume is attached.
    Delete {
        spares_volumes: bool,
    },
    DeleteNode,
    Restart,
    /// Naming the boot to leave makes it harmless afterwards.
    Reboot {
        boot: String,
    },
}

impl fmt::Display for MachineEffect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            MachineEffect::Create => "has the driver make it",
            MachineEffect::Prove => "runs the proof",
            MachineEffect::AskGates { failing: None } => "asks the gates",
            MachineEffect::AskGates { failing: Some(why) } => {
                return write!(f, "waits for the gate {why}");
            }
            MachineEffect::Power { on: true } => "switches it on",
            MachineEffect::Power { on: false } => "switches it off",
            MachineEffect::SetOutOfService(true) => "marks its Node as out of service",
            MachineEffect::SetOutOfService(false) => "puts its Node back in service",
            MachineEffect::AskOfVolumes => "asks its driver about its volumes",
            MachineEffect::Delete { .. } => "has the driver destroy it",
            MachineEffect::DeleteNode => "deletes its Node",
            MachineEffect::Restart => "restarts its runtime and its kubelet",
            MachineEffect::Reboot { .. } => "reboots it",
        })
    }
}

/// Something for the cluster as a whole that is done in one go.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ClusterStep {
    /// Start a revision whose keyring has the new `key`, and writes with `writing`.
    ChangeKeys { key: Option<u32>, writing: Option<u32> },
    /// Write every Secret again, under this version of the keyring.
    RewriteSecrets(u64),
    /// Apply the objects with this digest.
    ApplyObjects(Digest),
    /// Start a revision that renews the control planes' certificates.
    RenewCertificates,
    /// Bring the cluster's own objects to the stage of the CA's rotation that the control planes have.
    PublishAuthority(Stage),
    /// Start a revision with this stage.
    AdvanceAuthority(Stage),
    /// Learn the addresses of etcd's own nodes.
    FindEtcd,
    /// Give them to this node's API server.
    PointAtEtcd(String),
    /// Take out the member that the cluster was made with.
    MoveEtcd,
}

impl ClusterStep {
    pub fn describe(&self) -> &'static str {
        match self {
            ClusterStep::ChangeKeys { .. } => "changing the keys that encrypt Secrets",
            ClusterStep::RewriteSecrets(_) => "writing every Secret again",
            ClusterStep::ApplyObjects(_) => "applying the admins, add-ons and APIServices",
            ClusterStep::FindEtcd => "finding etcd's members",
            ClusterStep::PointAtEtcd(_) => "giving the API servers etcd's addresses",
            ClusterStep::MoveEtcd => "moving etcd to its own nodes",
            ClusterStep::RenewCertificates => "renewing the certificates",
            ClusterStep::PublishAuthority(_) | ClusterStep::AdvanceAuthority(_) => {
                "replacing the cluster's CA"
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Done,
    Node(String),
    Members(Vec<Member>),
    Words(String),
    NotDue,
    /// Trying again does not help until someone has acted.
    Refused(String),
}

/// A member of etcd.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub name: String,
    pub peer_url: String,
    /// The enrolled node that it runs on.
    pub node: Option<String>,
    pub healthy: bool,
    pub learner: bool,
}

/// Whose agents an effect needs.
pub(super) enum Agents<'a> {
    All(&'a [String]),
    AnyControlPlane { except: Option<&'a String> },
}

impl Effect {
    pub(super) fn agents(&self) -> Agents<'_> {
        match self {
            Effect::Install { node, .. }
            | Effect::Found { node }
            | Effect::Join { node, .. }
            | Effect::Erase { node }
            | Effect::WipeDisk { node, .. }
            | Effect::EmptyVolume { node, .. }
            | Effect::TakeSnapshot { node, .. }
            | Effect::Seed { node, .. }
            | Effect::OpenSnapshot { node, .. }
            | Effect::Revive { node, .. }
            | Effect::ForgetControlPlanes { but: node }
            | Effect::Admit { seed: node, .. }
            | Effect::Rejoin { node, .. } => Agents::All(slice::from_ref(node)),
            Effect::Stop { nodes } | Effect::Resume { nodes } => Agents::All(nodes),
            Effect::Cluster(_)
            | Effect::Machine(..)
            | Effect::DeleteVolume { .. }
            | Effect::ReplaceAgents { .. } => Agents::All(&[]),
            Effect::ListMembers { except } => Agents::AnyControlPlane { except: except.as_ref() },
            Effect::CheckApi { without: node, .. }
            | Effect::RemoveMembers { of: node, .. }
            | Effect::DeleteNode { node } => Agents::AnyControlPlane { except: Some(node) },
            Effect::CheckName { .. }
            | Effect::FetchSnapshot { .. }
            | Effect::VerifySnapshot { .. } => Agents::AnyControlPlane { except: None },
        }
    }
}

impl Answer {
    pub(super) fn members(&self) -> &[Member] {
        match self {
            Answer::Members(members) => members,
            _ => &[],
        }
    }

    pub(super) fn words(&self) -> String {
        if let Answer::Words(words) = self { words.clone() } else { String::new() }
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Effect::Install { .. } => {
                f.write_str("runs its pre-install script, and installs what it lacks")
            }
            Effect::Machine(_, effect) => effect.fmt(f),
            Effect::Found { .. } => f.write_str("runs kubeadm init"),
            Effect::Join { .. } => f.write_str("runs kubeadm join"),
            Effect::ListMembers { .. } => f.write_str("looks at etcd's members"),
            Effect::CheckApi { .. } => f.write_str("checks that another API server works"),
            Effect::RemoveMembers { .. } => f.write_str("removes its member from etcd"),
            Effect::Erase { .. } => f.write_str("runs kubeadm reset"),
            Effect::DeleteNode { .. } => f.write_str("deletes its Node"),
            Effect::CheckName { .. } => f.write_str("checks that the name is free"),
            Effect::TakeSnapshot { node, .. } => write!(f, "takes it on {node}"),
            Effect::VerifySnapshot { .. } => f.write_str("restores it in a scratch folder"),
            Effect::Revive { .. } => f.write_str("starts a control plane from the snapshot"),
            Effect::ForgetControlPlanes { .. } => {
                f.write_str("deletes the lost control planes' Nodes")
            }
            Effect::FetchSnapshot { .. } | Effect::OpenSnapshot { .. } => {
                f.write_str("fetches and verifies the snapshot")
            }
            Effect::Stop { .. } => f.write_str("stops the control planes"),
            Effect::Seed { node, .. } => write!(f, "starts etcd from the snapshot on {node}"),
            Effect::Admit { member, .. } => write!(f, "adds the member {} to etcd", member.name),
            Effect::Rejoin { node, .. } => write!(f, "starts etcd on {node}"),
            Effect::Cluster(step) => write!(f, "is {}", step.describe()),
            Effect::ReplaceAgents { nodes } => {
                write!(f, "tries the new agent on {}", drover_spec::text::some_of(nodes, 5))
            }
            Effect::WipeDisk { .. } => f.write_str("wipes the disk"),
            Effect::DeleteVolume { .. } => f.write_str("deletes the PersistentVolume"),
            Effect::EmptyVolume { path, .. } => write!(f, "deletes the files in {path}"),
            Effect::Resume { .. } => f.write_str("starts the control planes"),
        }
    }
}
