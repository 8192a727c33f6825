//! Everything that a config changes on the host. A part imports `sys`, and never another part.

pub mod certificates;
mod containerd;
pub mod control_plane;
pub mod disks;
mod files;
mod firewall;
pub mod kernel;
pub mod kubelet;
mod mounts;
pub mod packages;
pub mod part;
mod permissions;
pub mod record;
pub mod runner;
mod services;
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
    pending: &Arc<packages::pending::Pending>,
) -> Parts {
    Parts(vec![
        Box::new(disks::Disks::new(systemd.clone(), reserved.clone())),
        Box::new(mounts::Mounts::new(systemd.clone())),
        Box::new(volumes::Volumes::new(offers.clone())),
        Box::new(files::Repositories),
        Box::new(packages::Packages::new(systemd.clone(), pending.clone())),
        // After the packages, which bring their owners and their validators.
        Box::new(files::Files(systemd.clone())),
        Box::new(permissions::Permissions),
        // After the files, which may hold a module's options.
        Box::new(kernel::Kernel),
        Box::new(ssh_keys::SshKeys),
        Box::new(services::Services(systemd.clone())),
        // After the services, since one of them may flush every table.
        Box::new(firewall::FirewallTable),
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
