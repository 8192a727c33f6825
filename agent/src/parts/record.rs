//! The copy of the confirmed settings that stands in for an agent's lost state.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use drover_proto::durable;
use drover_spec::NodeConfig;

use super::part::{Layer, Part};
use crate::host::{Repairs, Transition};
use crate::sys::error::HostError;

const FILE: &str = "/etc/drover/confirmed.json";

pub struct Record;

#[async_trait]
impl Part for Record {
    fn layer(&self) -> Layer {
        Layer::Services
    }

    fn writes(&self, _: &NodeConfig, _: &NodeConfig) -> Vec<PathBuf> {
        vec![FILE.into()]
    }

    async fn commit(&self, change: &Transition) -> Result<(), HostError> {
        write(&change.candidate)
    }

    async fn repair(&self, confirmed: &NodeConfig, _: &mut Repairs) -> Result<(), HostError> {
        write(confirmed)
    }
}

pub fn read_installed() -> Result<NodeConfig, HostError> {
    let Some(json) = durable::read(Path::new(FILE))? else { return Ok(NodeConfig::default()) };
    NodeConfig::from_json(&json)
        .map_err(|source| HostError::UnreadableRecord { path: FILE.into(), source })
}

fn write(config: &NodeConfig) -> Result<(), HostError> {
    if *config == NodeConfig::default() {
        durable::remove(Path::new(FILE))?;
    } else {
        durable::write(Path::new(FILE), config.to_json().as_bytes(), durable::PRIVATE)?;
    }
    Ok(())
}
