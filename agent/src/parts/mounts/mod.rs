//! Mounts, as systemd units. Nothing here formats a device.

mod check;
mod compare;
mod files;
mod grow;
mod manager;
mod relocate;
mod required;
mod unit;

use std::path::PathBuf;

use async_trait::async_trait;
use drover_spec::NodeConfig;

use self::manager::MountManager;
use super::part::{Applied, Check, Layer, Part};
use crate::host::{Repairs, Transition};
use crate::sys::device;
use crate::sys::error::HostError;
use crate::sys::systemd::Systemd;

pub struct Mounts(MountManager);

impl Mounts {
    pub fn new(systemd: Systemd) -> Mounts {
        Mounts(MountManager::new(systemd))
    }
}

#[async_trait]
impl Part for Mounts {
    fn layer(&self) -> Layer {
        Layer::Machine
    }

    fn rests_on_previous(&self) -> bool {
        true
    }

    fn writes(&self, from: &NodeConfig, to: &NodeConfig) -> Vec<PathBuf> {
        Vec::from_iter((from.mount_points() != to.mount_points()).then(|| unit::CONFIRMED.into()))
    }

    fn own_files(&self, confirmed: &NodeConfig) -> Vec<PathBuf> {
        confirmed.mount_points().iter().flat_map(files::confirmed).collect()
    }

    async fn check(&self, check: &mut Check<'_>) -> Result<(), HostError> {
        self.0.check(check.confirmed, &check.with_disks, &mut check.result).await
    }

    async fn apply(&self, change: &Transition, _: &mut Applied) -> Result<(), HostError> {
        let _alone = device::EXCLUSIVE.lock().await;
        self.0.apply(change).await
    }

    async fn commit(&self, change: &Transition) -> Result<(), HostError> {
        self.0.commit(change).await
    }

    async fn revert(&self, change: &Transition) -> Result<(), HostError> {
        self.0.revert(change).await
    }

    async fn repair(&self, confirmed: &NodeConfig, repairs: &mut Repairs) -> Result<(), HostError> {
        self.0.repair(confirmed, repairs).await
    }
}
