//! Credentials for a cluster that Drover runs. The CA's key stays on the control planes, and each
//! private key where it was made.

use std::sync::Arc;
use std::time::Duration;

use drover_proto::credentials::{new_key, signing_request};
use drover_proto::v1::cluster_errand::Task;
use drover_proto::{kubeconfig, v1};
use drover_spec::Digest;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use serde_json::json;

use super::Coordinator;
use crate::error::Error;
use crate::kubernetes::objects::Applier;
use crate::kubernetes::{Kubernetes, describe, manifest, permissions};
use crate::state::DROVER;
use crate::state::batch::Batch;

/// Kubernetes cannot revoke a certificate.
const LONGEST_GRANT: Duration = Duration::from_secs(24 * 3600);
pub(super) const OWN_SECRET: &str = "drover-coordinator";
const OWN_GRANT_SECONDS: u32 = 3600;
const TOKEN_POLL: Duration = Duration::from_millis(100);
const TOKEN_POLLS: u32 = 600;

impl Coordinator {
    pub async fn grant_kubernetes(
        &self,
        actor: &str,
        request: v1::Grant,
    ) -> Result<v1::KubernetesAccess, Error> {
        let life = Duration::from_secs(request.life_seconds.into());
        if life.is_zero() || life > LONGEST_GRANT {
            return Err(Error::Invalid("a kubeconfig lasts from 1s to 24h".into()));
        }
        self.fleet.lock().await.require_section()?;
        let user = format!("drover:{actor}");
        let mut batch = Batch::default();
        let (_, answer) = self.ask_any("", Task::Grant(v1::Grant { user, ..request })).await?;
        batch.note(
            actor,
            "",
            &format!("got an admin's kubeconfig for {}", humantime::format_duration(life)),
        );
        let ends = Some(drover_proto::now() + life);
        self.record(batch, |record| record.grants_end = record.grants_end.max(ends)).await?;
        Ok(answer.access.unwrap_or_default())
    }

    /// For one piece of work. It is never stored.
    pub(crate) async fn as_admin(&self) -> Result<(Kubernetes, v1::KubernetesAccess), Error> {
        let key = new_key()?.serialize_pem();
        let user = "drover-coordinator".into();
        let signing_request = signing_request(&key)?;
        let grant =
            Task::Grant(v1::Grant { user, signing_request, life_seconds: OWN_GRANT_SECONDS });
        let access = self.ask_any("", grant).await?.1.access.unwrap_or_default();
        let config = kubeconfig::with_certificate("drover", &access, &key);
        Ok((Kubernetes::with(config).await?, access))
    }

    /// Makes the narrow role that an admin otherwise makes by hand, and takes its token.
    pub async fn connect(&self) -> Result<(), Error> {
        let (admin, access) = self.as_admin().await?;
        let token = own_token(&admin).await?;
        let own =
            Kubernetes::with(kubeconfig::with_user("drover", &access, json!({"token": token})))
                .await?;
        if !self.fleet.lock().await.cluster_record().exists {
            let mut batch = Batch::default();
            batch.note(DROVER, "", &format!("has credentials of its own for {}", access.server));
            self.record(batch, |record| record.exists = true).await?;
        }
        let mut fleet = self.fleet.lock().await;
        fleet.gain_credentials();
        drop(self.own_token.set(Digest::of(token.as_bytes())));
        drop(self.kubernetes.set(Arc::new(own)));
        Ok(())
    }
}

/// Makes the role and its Secret, if they are missing.
pub(super) async fn own_token(admin: &Kubernetes) -> Result<String, Error> {
    let mut applier = Applier::new(admin.client.clone());
    for roles in [permissions::BASIC, permissions::PROVISION] {
        for object in manifest::parse(roles.manifest).map_err(Error::Refused)? {
            applier.locate(object, "default").await?.apply().await?;
        }
    }
    token(admin).await.map_err(Error::Refused)
}

pub(super) fn own_secrets(admin: &Kubernetes) -> Api<Secret> {
    Api::namespaced(admin.client.clone(), "drover-system")
}

/// The controller manager fills it in, once that has started.
async fn token(admin: &Kubernetes) -> Result<String, String> {
    let secrets = own_secrets(admin);
    for _ in 0..TOKEN_POLLS {
        let secret = secrets.get(OWN_SECRET).await.map_err(|it| describe(&it))?;
        if let Some(token) = secret.data.unwrap_or_default().remove("token") {
            return Ok(String::from_utf8_lossy(&token.0).into_owned());
        }
        tokio::time::sleep(TOKEN_POLL).await;
    }
    Err("the controller manager has made no token for drover-coordinator".into())
}
