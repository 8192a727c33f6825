//! Where Drover keeps the kubelet's settings.

use std::path::Path;

pub const CONFIRMED: &str = "/etc/drover/kubelet";
pub const CANDIDATE: &str = "/run/drover/kubelet";
/// Sorts last, so that no other drop-in replaces its `ExecStart=`.
pub const DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/zz-drover.conf";

pub fn is_ours(path: &Path) -> bool {
    path == Path::new(DROP_IN) || path.starts_with(CONFIRMED) || path.starts_with(CANDIDATE)
}
