//! The kubelet: its settings on top of the installer's, and its restarts.

mod check;
mod files;
mod fit;
mod machine;
pub mod manager;
pub mod next;
mod obstacles;
mod probe;
mod process;
mod rivals;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use drover_proto::v1::Rival;
use drover_spec::NodeConfig;

use self::manager::KubeletManager;
use super::part::{Applied, Check, Layer, Part};
use crate::host::{Repairs, Transition};
use crate::sys::error::HostError;
use crate::sys::kubelet::own_paths::{CANDIDATE, CONFIRMED, DROP_IN};
use crate::sys::membership;

pub struct KubeletService(pub Arc<KubeletManager>);

#[async_trait]
impl Part for KubeletService {
    fn layer(&self) -> Layer {
        Layer::Services
    }

    fn writes(&self, _: &NodeConfig, _: &NodeConfig) -> Vec<PathBuf> {
        [CONFIRMED, CANDIDATE, DROP_IN, files::BOOT_CLEANUP].map(PathBuf::from).into()
    }

    fn own_files(&self, _: &NodeConfig) -> Vec<PathBuf> {
        let entries = walkdir::WalkDir::new(CONFIRMED).into_iter().flatten();
        let files = entries.filter(|it| it.file_type().is_file()).map(walkdir::DirEntry::into_path);
        files.chain([DROP_IN.into()]).collect()
    }

    async fn check(&self, check: &mut Check<'_>) -> Result<(), HostError> {
        self.0
            .check(
                check.confirmed,
                check.candidate,
                check.preview,
                check.runtime,
                &mut check.result,
            )
            .await
    }

    async fn apply(&self, change: &Transition, applied: &mut Applied) -> Result<(), HostError> {
        applied.invocation = self.0.apply(change).await?;
        Ok(())
    }

    async fn commit(&self, change: &Transition) -> Result<(), HostError> {
        self.0.commit(change).await
    }

    async fn revert(&self, change: &Transition) -> Result<(), HostError> {
        self.0.revert(change).await
    }

    async fn repair(&self, confirmed: &NodeConfig, repairs: &mut Repairs) -> Result<(), HostError> {
        repairs.note_error(membership::note_having_joined());
        self.0.repair(confirmed, repairs).await
    }

    async fn rivals(&self, confirmed: &NodeConfig) -> Result<Vec<Rival>, HostError> {
        self.0.rivals(&confirmed.kubelet).await
    }
}
