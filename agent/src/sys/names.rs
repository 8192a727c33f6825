//! Names that several parts share.

pub const CONTAINERD: &str = "containerd.service";
/// The first line of Drover's own units and drop-ins.
pub const MARK: &str = "# Written by Drover. Edits are undone; change the cluster spec instead.";
pub const KUBELET: &str = "kubelet.service";
/// Apart from the drop-in, since any user can read a unit's `Environment=`.
pub const PROXY_ENVIRONMENT: &str = "/etc/drover/proxy.env";
