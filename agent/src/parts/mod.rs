//! Everything that a config changes on the host. A part imports `sys`, and never another part.

pub mod certificates;
mod containerd;
pub mod control_plane;
pub mod disks;
mod files;
pub mod kernel;
pub mod kubelet;
mod mounts;
pub mod part;
pub mod record;
pub mod runner;
mod ssh_keys;
pub mod upgrade;
pub mod volumes;

use std::sync::Arc;

use self::disks::Reserved;
use self::kubelet::manager::KubeletManager;
use self::runner::Parts;
use self::volumes::Offers;
use crate::sys::systemd::Systemd;

/// The one order. The other arguments are what the parts share with the tasks and the reports.
pub fn all(
    systemd: &Systemd,
    reserved: &Arc<Reserved>,
    offers: &Arc<Offers>,
    kubelet: &Arc<KubeletManager>,
) -> Parts {
    Parts(vec![
        Box::new(disks::Disks(reserved.clone())),
        Box::new(mounts::Mounts::new(systemd.clone())),
        Box::new(volumes::Volumes(offers.clone())),
        Box::new(files::Files(systemd.clone())),
        // After the files, which may hold a module's options.
        Box::new(kernel::Kernel),
        Box::new(ssh_keys::SshKeys),
        Box::new(certificates::Certificates(systemd.clone())),
        Box::new(containerd::ContainerdService(systemd.clone())),
        // The last that can still stop an upgrade before it begins.
        Box::new(kubelet::next::NextKubelet::new(systemd.clone())),
        Box::new(upgrade::Upgrade(systemd.clone())),
        Box::new(control_plane::ControlPlanePods(systemd.clone())),
        // Its Lease and its heartbeat are also the proof that the new control plane serves.
        Box::new(kubelet::KubeletService(kubelet.clone())),
        Box::new(record::Record),
    ])
}
