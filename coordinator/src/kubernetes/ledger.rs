//! How far each add-on has come, and with which manifest. It is kept in the cluster, so that it goes back
//! with a restore of etcd.

use std::collections::BTreeMap;

use drover_spec::Digest;
use drover_spec::kubernetes::Addon;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Client;
use kube::api::{Api, Patch, PatchParams};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::describe;
use super::manifest::Occasion;
use super::objects::MANAGER;
use crate::error::Error;

const NAMESPACE: &str = "kube-system";
const NAME: &str = "drover-addons";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub manifest: Digest,
    pub occasion: Occasion,
    pub stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    Begun,
    /// Every object is written, and every hook has run.
    Written,
    Ready,
}

impl Entry {
    /// Where the work on `manifest` starts, after this.
    pub fn followed_by(self, manifest: Digest) -> Entry {
        let occasion = match (self.occasion, self.stage) {
            _ if self.manifest == manifest => return self,
            (Occasion::Install, Stage::Begun) => Occasion::Install,
            _ => Occasion::Upgrade,
        };
        Entry { manifest, occasion, stage: Stage::Begun }
    }
}

pub struct Ledger {
    api: Api<ConfigMap>,
    entries: BTreeMap<String, String>,
}

/// In another namespace, it is another release.
fn key(addon: &Addon) -> String {
    format!("{}.{}", addon.namespace(), addon.name)
}

impl Ledger {
    pub async fn read(client: &Client) -> Result<Ledger, Error> {
        let api = Api::<ConfigMap>::namespaced(client.clone(), NAMESPACE);
        let found = api.get_opt(NAME).await.map_err(refused)?;
        Ok(Ledger { api, entries: found.and_then(|it| it.data).unwrap_or_default() })
    }

    pub fn entry(&self, addon: &Addon) -> Option<Entry> {
        serde_json::from_str(self.entries.get(&key(addon))?).ok()
    }

    pub async fn set(&mut self, addon: &Addon, entry: Entry) -> Result<(), Error> {
        let mut entries = self.entries.clone();
        entries.insert(key(addon), json!(entry).to_string());
        self.write(entries).await
    }

    pub async fn keep_only(&mut self, addons: &[Addon]) -> Result<(), Error> {
        let mut entries = self.entries.clone();
        entries.retain(|name, _| addons.iter().any(|it| key(it) == *name));
        self.write(entries).await
    }

    async fn write(&mut self, entries: BTreeMap<String, String>) -> Result<(), Error> {
        if entries != self.entries {
            let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": NAME}, "data": entries});
            let options = PatchParams::apply(MANAGER).force();
            self.api.patch(NAME, &options, &Patch::Apply(map)).await.map_err(refused)?;
            self.entries = entries;
        }
        Ok(())
    }
}

fn refused(error: kube::Error) -> Error {
    Error::Refused(format!("cannot keep the record of the add-ons: {}", describe(&error)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_install_is_repeated_only_until_its_hooks_have_run() {
        let [first, second] = [b"a", b"b"].map(|it| Digest::of(it));
        let begun = |manifest, occasion| Entry { manifest, occasion, stage: Stage::Begun };
        let installing = begun(first, Occasion::Install);
        assert_eq!(installing.followed_by(second), begun(second, Occasion::Install));
        let slow = Entry { stage: Stage::Written, ..installing };
        assert_eq!(slow.followed_by(first), slow);
        let failed_upgrade = slow.followed_by(second);
        assert_eq!(failed_upgrade, begun(second, Occasion::Upgrade));
        assert_eq!(failed_upgrade.followed_by(first), begun(first, Occasion::Upgrade));
    }
}
