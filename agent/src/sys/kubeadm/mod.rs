//! kubeadm's command, and the files and static pods that it leaves on a control plane.

pub mod api;
pub mod command;
pub mod etcd;
pub mod files;
pub mod manifest;
pub mod overlay;
pub mod pods;
pub mod snapshot_files;
