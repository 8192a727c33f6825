//! Brings the admins, kube-proxy, the add-ons and the APIServices in step with the spec.

mod addon;
mod run;
pub mod source;

use std::time::Duration;

use drover_spec::Digest;
use drover_spec::kubernetes::Kubernetes;
use serde_json::{Value, json};

use self::run::{API_SERVICE, Owner, Patience, Run};
use super::api_services;
use crate::error::Error;
use crate::kubernetes::ledger::Ledger;
use crate::kubernetes::progress::Awaited;
use crate::kubernetes::removal::{NEVER_REMOVED, Pruned};
use crate::kubernetes::{WITHOUT_ACCESS, proxy};
use crate::state::DROVER;
use crate::state::batch::Batch;
use crate::state::records::ClusterRecord;
use crate::term::Coordinator;

const PROXY_TIMEOUT: Duration = Duration::from_secs(600);

impl Coordinator {
    pub async fn apply_objects(&self, revision: u64, digest: Digest) -> Result<(), Error> {
        let Some(spec) = self.fleet.lock().await.governing_spec().cloned() else { return Ok(()) };
        let has_plane = self.fleet.lock().await.control_planes().next().is_some();
        let client = match (spec.kubernetes.is_some() && has_plane, self.kubernetes.get()) {
            (true, _) => self.as_admin().await?.0.client,
            (false, own) => own.ok_or(Error::Refused(WITHOUT_ACCESS.into()))?.client.clone(),
        };
        let mut run = Run::new(self, revision, client.clone()).await;
        if let Some(section) = &spec.kubernetes {
            if !section.admins.is_empty() {
                run.apply(admins(section)).await?;
            }
            run.tune_proxy(&client, section).await?;
            let mut ledger = Ledger::read(&client).await?;
            for addon in &section.addons {
                addon::apply(&mut run, addon, &mut ledger).await.map_err(|error| match error {
                    Error::Invalid(why) => Error::Invalid(format!("{}: {why}", addon.name)),
                    other => Error::Refused(format!("{}: {other}", addon.name)),
                })?;
            }
            ledger.keep_only(&section.addons).await?;
        }
        for service in &spec.api_services {
            let version = "apiregistration.k8s.io/v1";
            let metadata = json!({"name": service.name});
            let object = json!({"apiVersion": version, "kind": API_SERVICE, "metadata": metadata, "spec": service.spec});
            run.apply(object).await.map_err(|error| match error {
                Error::Denied(why) => Error::Invalid(format!("{why}; apply rbac-apiservices.yaml")),
                other => other,
            })?;
        }
        run.prune(spec.kubernetes.is_some()).await?;
        api_services::look(self).await?;
        self.record(Batch::default(), |record| record.applied = Some(digest)).await
    }
}

impl Run<'_> {
    async fn apply(&mut self, object: Value) -> Result<(), Error> {
        self.stop_if_outdated().await?;
        let target = self.applier.locate(object, "default").await?;
        self.remember(&target.name, Owner::Spec).await?;
        Ok(target.apply().await.map(drop)?)
    }

    async fn tune_proxy(
        &mut self,
        client: &kube::Client,
        section: &Kubernetes,
    ) -> Result<(), Error> {
        let mut fields = self.coordinator.fleet.lock().await.cluster_record().proxy_fields.clone();
        fields.extend(section.kube_proxy.keys().cloned());
        if fields.is_empty() || section.control_plane.without_kube_proxy {
            return Ok(());
        }
        self.coordinator
            .record(Batch::default(), |record| record.proxy_fields.clone_from(&fields))
            .await?;
        let daemon_set = proxy::tune(client, &fields, &section.kube_proxy).await?;
        let target = self.applier.locate(daemon_set, "default").await?;
        let awaited = vec![Awaited::new(target, String::new())];
        self.await_ready(awaited, &mut Patience::new("kube-proxy", PROXY_TIMEOUT)).await?;
        let kept = section.kube_proxy.keys().cloned().collect();
        self.coordinator.record(Batch::default(), |record| record.proxy_fields = kept).await
    }

    /// Without the section, add-ons stay as they are, and are Drover's no longer.
    async fn prune(&mut self, has_section: bool) -> Result<(), Error> {
        let known = self.coordinator.fleet.lock().await.cluster_record().clone();
        for name in known.objects.difference(&self.wanted) {
            self.stop_if_outdated().await?;
            let mut batch = Batch::default();
            if !has_section && (name.kind != API_SERVICE || known.of_addons.contains(name)) {
                batch.note(DROVER, "", &format!("{name} stays, and is no longer managed"));
            } else if NEVER_REMOVED.contains(&&*name.kind) {
                batch.note(
                    DROVER,
                    "",
                    &format!("{name} has left the spec, and stays, since it may hold data"),
                );
            } else {
                match self.applier.delete_if_made(name).await.map_err(Error::Refused)? {
                    Pruned::Removed => batch.note(DROVER, "", &format!("removed {name}")),
                    Pruned::Stays(why) => batch.warn(
                        DROVER,
                        "",
                        &format!("{name} has left the spec, and stays, since {why}"),
                    ),
                    Pruned::NotOurs => {}
                }
            }
            let forget = |record: &mut ClusterRecord| {
                record.objects.remove(name);
                record.of_addons.remove(name);
            };
            self.coordinator.record(batch, forget).await?;
        }
        Ok(())
    }
}

fn admins(section: &Kubernetes) -> Value {
    let group = "rbac.authorization.k8s.io";
    let subjects =
        section.admins.iter().map(|name| json!({"apiGroup": group, "kind": "User", "name": name}));
    json!({
        "apiVersion": format!("{group}/v1"),
        "kind": "ClusterRoleBinding",
        "metadata": {"name": "drover-admins"},
        "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": subjects.collect::<Value>(),
    })
}
