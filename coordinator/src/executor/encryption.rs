//! The keys that encrypt Secrets in etcd. Each step of a change is a revision, and so is on trial.

use drover_proto::text::some_of;
use drover_spec::Cluster;
use drover_spec::kubernetes::{KEYRING, Keyring};
use drover_spec::text::count;
use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use kube::api::{Api, ListParams, Patch, PatchParams, ResourceExt};
use serde_json::json;

use crate::error::Error;
use crate::kubernetes::{code, describe};
use crate::state::batch::Batch;
use crate::state::records::{ClusterRecord, SecretRecord, Unwritten};
use crate::state::{DROVER, Fleet};
use crate::term::Coordinator;
use crate::trust::pki;

const PAGE: u32 = 500;

impl Coordinator {
    pub fn keyring(&self, fleet: &Fleet, spec: &Cluster) -> Result<Option<Keyring>, Error> {
        let Some(version) = spec.secrets().get(KEYRING) else { return Ok(None) };
        let keyring =
            serde_json::from_slice(&self.vault.open(fleet.secrets(), KEYRING, *version)?);
        keyring.map_err(|_| Error::Refused(format!("the secret {KEYRING} holds no keys")))
    }

    /// Has `spec` use it, and returns the secret that must be stored with that spec.
    pub fn pin_keyring(
        &self,
        fleet: &Fleet,
        spec: &mut Cluster,
        keyring: &Keyring,
    ) -> Result<SecretRecord, Error> {
        let secret =
            self.vault.next_version(fleet, KEYRING, json!(keyring).to_string().into_bytes())?;
        let mut versions = spec.secrets().clone();
        versions.insert(KEYRING.into(), secret.newest());
        spec.pin_secrets(&versions);
        Ok(secret)
    }

    pub async fn change_keys(
        &self,
        revision: u64,
        key: Option<u32>,
        writing: Option<u32>,
    ) -> Result<(), Error> {
        let mut fleet = self.fleet.lock().await;
        let Some(spec) = fleet.governing_spec().filter(|_| fleet.rollout().revision == revision)
        else {
            return Ok(());
        };
        let is_managed = |name: &str| fleet.control_planes().any(|(it, _)| it == name);
        fleet.obstacle_to_encryption(is_managed).map_or(Ok(()), |why| Err(Error::Invalid(why)))?;
        let (mut spec, mut keyring) =
            (Cluster::clone(spec), self.keyring(&fleet, spec)?.unwrap_or_default());
        if let Some(number) = key {
            keyring.keys.insert(number, hex::encode(pki::random::<32>()?));
        }
        keyring.writing = writing;
        let secret = self.pin_keyring(&fleet, &mut spec, &keyring)?;
        let purpose = match (key, writing) {
            (Some(key), _) => format!("to give the control planes key {key}"),
            (None, Some(key)) => format!("to encrypt Secrets with key {key}"),
            (None, None) => "to stop encrypting Secrets".into(),
        };
        let mut batch = fleet.follow_up(spec, DROVER, &purpose).await?;
        batch.secrets.push((KEYRING.into(), Some(secret)));
        Ok(fleet.commit(batch).await?)
    }

    /// The API server stores a Secret again if its key is not the one that writes, even when nothing changes.
    /// One that is refused holds up no other, and only such ones are tried again.
    pub async fn rewrite_secrets(&self, version: u64) -> Result<(), Error> {
        let client = self.as_admin().await?.0.client;
        let fleet = self.fleet.read().await;
        let earlier = fleet.cluster_record().unwritten_under(version).map(|it| it.secrets.clone());
        drop(fleet);
        let all = match earlier {
            Some(left) => left,
            None => all_secrets(&client).await.map_err(|it| Error::Refused(describe(&it)))?,
        };
        let mut left = Vec::new();
        let mut refusals = Vec::new();
        let mut interruption = None;
        for secret @ (namespace, name) in &all {
            if interruption.is_some() {
                left.push(secret.clone());
                continue;
            }
            self.stop_if_held().await?;
            let api = Api::<Secret>::namespaced(client.clone(), namespace);
            let nothing = Patch::Merge(json!({}));
            let Err(error) = api.patch_metadata(name, &PatchParams::default(), &nothing).await
            else {
                continue;
            };
            match code(&error) {
                Some(404) => continue,
                // The API is out of reach, or the hour of the admin's certificate is over.
                None | Some(401) => interruption = Some(describe(&error)),
                // A webhook's words may quote the value.
                Some(status) => refusals.push(format!("{namespace}/{name} (status {status})")),
            }
            left.push(secret.clone());
        }
        let mut batch = Batch::default();
        let written = all.len() - left.len();
        if written > 0 {
            batch.note(DROVER, "", &format!("rewrote {}", count(written, "Secret")));
        }
        let are_refused = interruption.is_none();
        let note = |record: &mut ClusterRecord| {
            if left.is_empty() {
                record.rewritten = version;
            }
            record.unwritten =
                (!left.is_empty()).then_some(Unwritten { version, secrets: left, are_refused });
        };
        self.record(batch, note).await?;
        match interruption {
            Some(why) => Err(Error::Refused(why)),
            None if refusals.is_empty() => Ok(()),
            None => Err(Error::Invalid(format!(
                "the API refuses to write {}, so that stays as it was stored; \
                 `kubectl patch secret NAME -p '{{}}'` shows why",
                some_of(&refusals, 3)
            ))),
        }
    }
}

/// All names come first, since the token for the next page lasts only minutes.
async fn all_secrets(client: &Client) -> kube::Result<Vec<(String, String)>> {
    let mut page = ListParams::default().limit(PAGE);
    let mut all = Vec::new();
    loop {
        let listed = Api::<Secret>::all(client.clone()).list_metadata(&page).await?;
        all.extend(listed.iter().map(|it| (it.namespace().unwrap_or_default(), it.name_any())));
        match listed.metadata.continue_.filter(|it| !it.is_empty()) {
            Some(token) => page = page.continue_token(&token),
            None => return Ok(all),
        }
    }
}
