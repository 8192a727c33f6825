//! Which secrets, and which of their versions, are in use.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_engine::planner::Management;
use drover_proto::{now, v1};
use drover_spec::kubernetes::KEYRING;
use drover_spec::{Cluster, NodeConfig, Webhook};

use super::Fleet;
use super::node::Node;
use super::records::{SecretRecord, Secrets};
use crate::error::Error;
use crate::trust::vault::Vault;

/// For one spec, so that all of a node's fit into one message.
const MAX_SPEC_SECRET_BYTES: usize = 2 << 20;
/// One to a line, with the one in use first. None is ever dropped, since an old snapshot may need it.
pub const SNAPSHOT_KEYS: &str = "snapshots/keys";

impl Fleet {
    pub fn newest_secrets(&self) -> BTreeMap<String, u64> {
        self.secrets().iter().map(|(name, secret)| (name.clone(), secret.newest())).collect()
    }

    /// Only the vault and the nodes have these keys, so a backup must.
    pub fn keys_in_no_backup(&self) -> Option<String> {
        let has_own_key = self.section().is_some_and(|it| it.snapshot_key.is_some());
        let is_new = |name: &str| {
            let under =
                self.secrets().range(name.to_owned()..).take_while(|(it, _)| it.starts_with(name));
            under.into_iter().any(|(_, it)| it.updated > self.cluster_record().backed_up)
        };
        let kinds = [
            (is_new(super::disk_keys::PREFIX), "encrypted disks"),
            (is_new(SNAPSHOT_KEYS) && !has_own_key, "the snapshots in the bucket"),
            (is_new(KEYRING), "the cluster's Secrets"),
        ];
        let new: Vec<_> = kinds.iter().filter(|it| it.0).map(|it| it.1).collect();
        (!new.is_empty()).then(|| {
            format!("no backup has the newest keys to {}; run `drover backup`", new.join(" and "))
        })
    }

    /// The versions that the rollout, or its rollback, may yet send.
    pub fn versions_in_use(&self, name: &str) -> Vec<u64> {
        let of_specs = self.specs().values().map(|spec| spec.secrets());
        of_specs.chain(self.all_kept_secrets()).filter_map(|it| it.get(name).copied()).collect()
    }

    pub fn all_kept_secrets(&self) -> impl Iterator<Item = &BTreeMap<String, u64>> {
        self.nodes.values().filter_map(|it| self.kept_secrets(it))
    }

    /// They count until a revision that includes the node has completed.
    pub fn kept_secrets<'a>(&self, node: &'a Node) -> Option<&'a BTreeMap<String, u64>> {
        let Management::Managed { since, .. } = node.record.management else { return None };
        (since > self.rollout().last_completed()).then_some(&node.record.kept_secrets)
    }

    /// Of the secrets of `config`, which the node itself may have reported, those that a spec has given it.
    pub fn granted_secrets(
        &self,
        name: &str,
        node: &Node,
        config: &NodeConfig,
    ) -> BTreeMap<String, u64> {
        let mut secrets = config.secrets.clone();
        let of_spec = |spec: &Arc<Cluster>| {
            Some(spec.config(spec.place(&node.record.identity(name)).ok()??).secrets)
        };
        secrets.retain(|secret, version| {
            let mut granted =
                self.specs().values().filter_map(of_spec).chain(self.kept_secrets(node).cloned());
            granted.any(|it| it.get(secret) == Some(version))
        });
        secrets
    }
}

impl Vault {
    /// Makes the key, if nothing is sealed with an earlier one.
    pub fn prepare(&self, fleet: &Fleet) -> Result<(), Error> {
        if fleet.secrets().is_empty() && !fleet.seals_trust() {
            self.create_if_missing()?;
        }
        self.check(fleet.secrets())
    }

    pub fn open_newest(&self, secrets: &Secrets, name: &str) -> Result<Vec<u8>, Error> {
        self.open(secrets, name, secrets.get(name).map_or(0, SecretRecord::newest))
    }

    pub fn open(&self, secrets: &Secrets, name: &str, version: u64) -> Result<Vec<u8>, Error> {
        let sealed = secrets
            .get(name)
            .and_then(|secret| secret.versions.get(&version))
            .ok_or_else(|| {
                Error::Refused(format!(
                    "the secret {name} is not set; run `drover secret set {name}`"
                ))
            })?;
        self.unseal(&format!("{name}@{version}"), sealed)
    }

    pub fn webhook_url(&self, secrets: &Secrets, name: &str) -> Result<String, Error> {
        let url = String::from_utf8_lossy(&self.open_newest(secrets, name)?).trim().to_owned();
        let is_no_url = || Error::Refused(format!("the secret {name} of `notify` is no HTTP URL"));
        Webhook::host_of(&url).map(|_| url).ok_or_else(is_no_url)
    }

    /// The record of `name` with `value` as its newest version.
    pub fn next_version(
        &self,
        fleet: &Fleet,
        name: &str,
        value: Vec<u8>,
    ) -> Result<SecretRecord, Error> {
        self.prepare(fleet)?;
        let mut record = fleet.secrets().get(name).cloned().unwrap_or_default();
        let last = record.newest().max(fleet.meta().spent_secret_version.unwrap_or(0));
        let version = last + 1;
        let in_use = fleet.versions_in_use(name);
        record.versions.retain(|version, _| in_use.contains(version));
        record.versions.insert(version, self.seal(&format!("{name}@{version}"), value)?);
        record.updated = now();
        Ok(record)
    }

    /// Fails if this coordinator's key is not the one that the stored secrets have.
    pub fn check(&self, secrets: &Secrets) -> Result<(), Error> {
        secrets
            .iter()
            .next()
            .map_or(Ok(()), |(name, it)| self.open(secrets, name, it.newest()).map(drop))
    }

    /// Why `spec` cannot be rolled out, if its secrets stand in the way.
    pub fn refusals(&self, secrets: &Secrets, spec: &Cluster) -> Vec<String> {
        let opened: Vec<_> =
            spec.secrets().iter().map(|(name, it)| self.open(secrets, name, *it)).collect();
        let too_large =
            opened.iter().flatten().map(Vec::len).sum::<usize>() > MAX_SPEC_SECRET_BYTES;
        let limit =
            format!("the spec's secrets add up to more than {} MiB", MAX_SPEC_SECRET_BYTES >> 20);
        let of_webhook = spec.notify.as_ref().and_then(|it| it.webhook.secret());
        let of_webhook = of_webhook.and_then(|name| self.webhook_url(secrets, name).err());
        let errors = opened
            .into_iter()
            .filter_map(Result::err)
            .chain(of_webhook)
            .map(|error| error.to_string());
        errors.chain(too_large.then_some(limit)).collect()
    }

    /// A target's config may be one that the node itself reported, so only `entitled`, which is from
    /// the spec, says what it may have.
    pub fn for_target(
        &self,
        secrets: &Secrets,
        config: &NodeConfig,
        entitled: &BTreeMap<String, u64>,
    ) -> Vec<v1::Secret> {
        let needed = config.secrets.iter().filter(|(name, it)| entitled.get(*name) == Some(it));
        let secret = |(name, &version): (&String, &u64)| {
            let value = self
                .open(secrets, name, version)
                .inspect_err(|error| log::error!("{error}"))
                .ok()?;
            Some(v1::Secret { name: name.clone(), version, value })
        };
        needed.filter_map(secret).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_gets_only_what_its_spec_names_and_a_value_cannot_change_names() {
        let folder = tempfile::tempdir().unwrap();
        let vault = Vault::in_folder(folder.path());
        vault.create_if_missing().unwrap();
        let sealed = vault.seal("a@1", b"hunter2".to_vec()).unwrap();
        let record = SecretRecord { versions: [(1, sealed)].into(), ..SecretRecord::default() };
        let secrets = Secrets::from([("a".into(), record.clone()), ("b".into(), record)]);
        assert!(vault.open(&secrets, "b", 1).is_err());

        let claims = NodeConfig { secrets: [("a".into(), 1)].into(), ..NodeConfig::default() };
        assert_eq!(vault.for_target(&secrets, &claims, &claims.secrets)[0].value, b"hunter2");
        assert!(vault.for_target(&secrets, &claims, &BTreeMap::new()).is_empty());
    }
}
