//! The edits to the manifests that a snapshot carries to a rebuilt control plane, and the names of the others.

use std::path::Path;

use drover_proto::durable::{self, PRIVATE};
use drover_spec::kubernetes::{Component, ControlPlane};
use serde::{Deserialize, Serialize};

use crate::sys::error::HostError;

const OF_API_SERVERS: &str = "/etc/kubernetes/drover/site-edits.json";
const UNKNOWN: &str = "any recent edits to the manifests, which could not be read then";
/// A flag with one of these in its name holds for one machine, even with the cluster's address.
const OF_A_SOCKET: [&str; 3] = ["listen", "bind-address", "advertise"];

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Carried {
    /// The flags and mounts that were added by hand.
    pub plane: ControlPlane,
    /// In words.
    pub lost: Vec<String>,
}

impl Carried {
    /// Without the flags that suit only the machine with these `addresses`. That of `server` is the cluster's,
    /// and outlives the machine.
    pub fn for_any_machine(mut self, addresses: &[String], server: &str) -> Carried {
        let ControlPlane { api_server, controller_manager, scheduler, etcd, .. } = &mut self.plane;
        let tunings = [etcd, api_server, controller_manager, scheduler];
        for (component, tuning) in Component::ALL.into_iter().zip(tunings) {
            tuning.args.retain(|flag, values| {
                // kubeadm mounts nothing more for etcd.
                let is_etcds_own = component == Component::Etcd
                    && (flag == "force-new-cluster" || values.iter().any(|it| it.starts_with('/')));
                let is_of_socket = OF_A_SOCKET.iter().any(|it| flag.contains(it));
                let mut own =
                    addresses.iter().filter(|it| is_of_socket || !names_address(server, it));
                let is_lost = is_etcds_own
                    || own.any(|it| values.iter().any(|value| names_address(value, it)));
                self.lost.extend(is_lost.then(|| format!("--{flag} of {}", component.name())));
                !is_lost
            });
        }
        self
    }

    /// For those of an earlier time, in place of today's.
    pub fn outdated(mut self) -> Carried {
        self.lost.retain(|it| it != UNKNOWN);
        self.lost.push(UNKNOWN.into());
        self
    }

    /// For a node with only etcd.
    pub fn with_those_of_api_servers(self) -> Result<Carried, HostError> {
        let kept = durable::read(Path::new(OF_API_SERVERS))?.unwrap_or_default();
        let mut all = serde_json::from_str(&kept).unwrap_or_else(|_| Carried::default().outdated());
        all.plane.etcd = self.plane.etcd;
        all.lost.extend(self.lost);
        Ok(all)
    }
}

/// On a node with only etcd: what an API server's node has told, in JSON. Nothing if that could not read its own.
pub fn keep(text: &str) -> Result<(), HostError> {
    if !text.is_empty() {
        durable::write(Path::new(OF_API_SERVERS), text.as_bytes(), PRIVATE)?;
    }
    Ok(())
}

fn names_address(text: &str, address: &str) -> bool {
    let is_in_address =
        |c: char| c.is_ascii_alphanumeric() || c == '.' || (c == ':' && address.contains(':'));
    text.split(|c| !is_in_address(c)).any(|it| it == address)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_flags_with_the_machines_own_address_are_lost_and_they_are_named() {
        let mut edits = ControlPlane::default();
        for (flag, value) in [
            ("bind-address", "10.0.0.100"),
            ("neighbour", "https://10.0.0.12:5556,110.0.0.1,[fd00::12]:1"),
            ("own", "https://10.0.0.1:5556/dex"),
            ("own-v6", "a,[fd00::1]:80"),
            ("shared", "https://10.0.0.100:6443"),
        ] {
            edits.api_server.args.insert(flag.into(), vec![value.into()]);
        }
        edits.etcd.args.insert("wal-dir".into(), vec!["/fast".into()]);
        let addresses = ["10.0.0.1", "10.0.0.100", "fd00::1"].map(String::from);
        let all = Carried { plane: edits, lost: Vec::new() };
        let Carried { plane: kept, lost } =
            all.for_any_machine(&addresses, "https://10.0.0.100:6443");
        assert_eq!(Vec::from_iter(kept.api_server.args.keys()), ["neighbour", "shared"]);
        assert_eq!(
            lost,
            [
                "--wal-dir of etcd",
                "--bind-address of kube-apiserver",
                "--own of kube-apiserver",
                "--own-v6 of kube-apiserver"
            ]
        );
    }
}
