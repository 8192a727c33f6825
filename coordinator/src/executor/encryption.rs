//! The keys that encrypt Secrets in etcd. Each step of a change is a revision, and so is on trial.

use drover_spec::Cluster;
use drover_spec::kubernetes::{KEYRING, Keyring};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, ListParams, Patch, PatchParams, ResourceExt};
use serde_json::json;

use crate::error::Error;
use crate::kubernetes::{code, describe};
use crate::state::batch::Batch;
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
        let secret =
            self.vault.next_version(&fleet, KEYRING, json!(keyring).to_string().into_bytes())?;
        let mut versions = spec.secrets().clone();
        versions.insert(KEYRING.into(), secret.newest());
        spec.pin_secrets(&versions);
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
    pub async fn rewrite_secrets(&self, version: u64) -> Result<(), Error> {
        let (client, refused) =
            (self.as_admin().await?.0.client, |it| Error::Refused(describe(&it)));
        let (mut page, mut count) = (ListParams::default().limit(PAGE), 0);
        loop {
            let listed =
                Api::<Secret>::all(client.clone()).list_metadata(&page).await.map_err(refused)?;
            for secret in &listed.items {
                self.stop_if_held().await?;
                let api = Api::<Secret>::namespaced(
                    client.clone(),
                    &secret.namespace().unwrap_or_default(),
                );
                match api
                    .patch_metadata(
                        &secret.name_any(),
                        &PatchParams::default(),
                        &Patch::Merge(json!({})),
                    )
                    .await
                {
                    Err(error) if code(&error) != Some(404) => return Err(refused(error)),
                    _ => count += 1,
                }
            }
            match listed.metadata.continue_.filter(|it| !it.is_empty()) {
                Some(token) => page = page.continue_token(&token),
                None => break,
            }
        }
        let mut batch = Batch::default();
        batch.note(DROVER, "", &format!("wrote {count} Secret(s) again"));
        self.record(batch, |record| record.rewritten = version).await
    }
}
