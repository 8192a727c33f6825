//! The node's copies of the secrets that its settings name. Drift is repaired from them, offline too.

use std::fs;
use std::path::{Path, PathBuf};

use drover_proto::durable::{self, FileError, PRIVATE};
use drover_proto::v1::Secret;
use drover_spec::NodeConfig;
use drover_spec::names::check_secret_name;

use super::files;
use crate::linux::HostError;

const FOLDER: &str = "/etc/drover/secrets";

fn file(name: &str, version: u64) -> PathBuf {
    Path::new(FOLDER).join(format!("{name}@{version}"))
}

pub fn keep(secrets: &[Secret]) -> Result<(), FileError> {
    for secret in secrets.iter().filter(|secret| check_secret_name(&secret.name).is_ok()) {
        durable::create_private_folder(Path::new(FOLDER))?;
        durable::write(&file(&secret.name, secret.version), &secret.value, PRIVATE)?;
    }
    Ok(())
}

pub fn read(config: &NodeConfig, name: &str) -> Result<Vec<u8>, HostError> {
    let value = config.secrets.get(name).and_then(|version| fs::read(file(name, *version)).ok());
    value.ok_or_else(|| {
        HostError::Refused(format!(
            "the secret {name} is not on this node; give it a new value, and run `drover apply`"
        ))
    })
}

pub fn keep_only(config: &NodeConfig) -> Result<(), FileError> {
    let needed: Vec<_> =
        config.secrets.iter().map(|(name, version)| file(name, *version)).collect();
    files::keep_only(FOLDER, &needed)
}
