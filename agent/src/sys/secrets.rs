//! The node's copies of what comes with its settings: the secrets that they name, and what must bypass a
//! proxy. Drift is repaired from them, offline too.

use std::fs;
use std::path::{Path, PathBuf};

use drover_proto::durable::{self, FileError, PRIVATE};
use drover_proto::v1::Secret;
use drover_spec::NodeConfig;
use drover_spec::names::check_secret_name;

use super::error::HostError;

const UNPROXIED: &str = "/etc/drover/unproxied";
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

/// Empty if the proxy does not change.
pub fn keep_unproxied(entries: &[String]) -> Result<(), FileError> {
    if entries.is_empty() {
        return Ok(());
    }
    durable::write(Path::new(UNPROXIED), entries.join("\n").as_bytes(), PRIVATE).map(drop)
}

pub fn unproxied() -> Vec<String> {
    super::reading::value(UNPROXIED).lines().map(Into::into).collect()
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
    if config.proxy().is_none() {
        durable::remove(Path::new(UNPROXIED))?;
    }
    durable::keep_only(FOLDER, &needed)
}
