//! Brings the admins, kube-proxy, the add-ons and the APIServices in step with the spec.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use drover_spec::Digest;
use drover_spec::kubernetes::{Addon, Kubernetes, Manifest};
use serde_json::{Value, json};

use super::api_services;
use crate::error::Error;
use crate::kubernetes::objects::{self, Applier, ObjectName, Pruned, Target};
use crate::kubernetes::{WITHOUT_ACCESS, proxy};
use crate::state::DROVER;
use crate::state::batch::Batch;
use crate::state::records::ClusterRecord;
use crate::term::Coordinator;

const POLL: Duration = Duration::from_millis(500);
const PROXY_TIMEOUT: Duration = Duration::from_secs(600);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(120);
const API_SERVICE: &str = "APIService";
/// Deleting one of these deletes data, or objects that others made.
const NEVER_PRUNED: [&str; 4] =
    ["Namespace", "CustomResourceDefinition", "PersistentVolume", "PersistentVolumeClaim"];

struct Run<'a> {
    coordinator: &'a Coordinator,
    revision: u64,
    applier: Applier,
    wanted: BTreeSet<ObjectName>,
}

impl Coordinator {
    pub async fn apply_objects(&self, revision: u64, digest: Digest) -> Result<(), Error> {
        let Some(spec) = self.fleet.lock().await.governing_spec().cloned() else { return Ok(()) };
        let has_plane = self.fleet.lock().await.control_planes().next().is_some();
        let client = match (spec.kubernetes.is_some() && has_plane, self.kubernetes.get()) {
            (true, _) => self.as_admin().await?.0.client,
            (false, own) => own.ok_or(Error::Refused(WITHOUT_ACCESS.into()))?.client.clone(),
        };
        let mut run = Run {
            coordinator: self,
            revision,
            applier: Applier::new(client.clone()),
            wanted: BTreeSet::new(),
        };
        if let Some(section) = &spec.kubernetes {
            if !section.admins.is_empty() {
                run.apply(admins(section), false).await?;
            }
            run.tune_proxy(&client, section).await?;
            for addon in &section.addons {
                run.addon(addon).await.map_err(|error| match error {
                    Error::Invalid(why) => Error::Invalid(format!("{}: {why}", addon.name)),
                    other => Error::Refused(format!("{}: {other}", addon.name)),
                })?;
            }
        }
        for service in &spec.api_services {
            let (version, metadata) = ("apiregistration.k8s.io/v1", json!({"name": service.name}));
            let object = json!({"apiVersion": version, "kind": API_SERVICE, "metadata": metadata, "spec": service.spec});
            run.apply(object, false).await.map_err(|error| match error {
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
    async fn stop_if_outdated(&self) -> Result<(), Error> {
        self.coordinator.stop_if_held().await?;
        let is_current = self.coordinator.fleet.read().await.rollout().revision == self.revision;
        if is_current { Ok(()) } else { Err(Error::Refused("a newer revision has come".into())) }
    }

    async fn apply(&mut self, object: Value, is_addon: bool) -> Result<Target, Error> {
        self.stop_if_outdated().await?;
        let target = self.applier.locate(object).await.map_err(Error::Refused)?;
        // Recorded first, so that nothing is made that a later coordinator would not know of.
        let (name, fleet) = (&target.name, self.coordinator.fleet.lock().await);
        let (known, of_addon) = (fleet.cluster_record(), is_addon && name.kind == API_SERVICE);
        let is_recorded =
            known.objects.contains(name) && known.of_addons.contains(name) == of_addon;
        drop(fleet);
        if !is_recorded {
            let note = |record: &mut ClusterRecord| {
                record.objects.insert(name.clone());
                record.of_addons.remove(name);
                record.of_addons.extend(of_addon.then(|| name.clone()));
            };
            self.coordinator.record(Batch::default(), note).await?;
        }
        self.wanted.insert(target.name.clone());
        target.apply().await?;
        Ok(target)
    }

    async fn await_ready(
        &self,
        target: &Target,
        began: Instant,
        timeout: Duration,
    ) -> Result<(), Error> {
        while let Some(lacking) = target.lacks().await.unwrap_or_else(Some) {
            self.stop_if_outdated().await?;
            if began.elapsed() > timeout {
                let waited = humantime::format_duration(timeout);
                return Err(Error::Invalid(format!(
                    "{} is not ready after {waited}: {lacking}",
                    target.name
                )));
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }

    async fn addon(&mut self, addon: &Addon) -> Result<(), Error> {
        let mut all = objects::parse(&text_of(&addon.manifest).await?).map_err(Error::Invalid)?;
        let comes_first =
            |it: &Value| it["kind"] == "Namespace" || it["kind"] == "CustomResourceDefinition";
        all.sort_by_key(|it| !comes_first(it));
        let (began, mut targets) = (Instant::now(), Vec::new());
        for object in all {
            let is_needed_at_once = comes_first(&object);
            let target = self.apply(object, true).await?;
            if is_needed_at_once {
                self.await_ready(&target, began, addon.timeout).await?;
            }
            targets.push(target);
        }
        for target in &targets {
            self.await_ready(target, began, addon.timeout).await?;
        }
        Ok(())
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
        let daemon_set =
            proxy::tune(client, &fields, &section.kube_proxy).await.map_err(Error::Refused)?;
        let target = self.applier.locate(daemon_set).await.map_err(Error::Refused)?;
        self.await_ready(&target, Instant::now(), PROXY_TIMEOUT).await?;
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
            } else if NEVER_PRUNED.contains(&&*name.kind) {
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

async fn text_of(manifest: &Manifest) -> Result<String, Error> {
    let (url, sha256) = match manifest {
        Manifest::Text(text) => return Ok(text.clone()),
        Manifest::Unread(path) => {
            return Err(Error::Invalid(format!("{path} was not sent with the spec")));
        }
        Manifest::Download { url, sha256 } => (url.clone(), *sha256),
    };
    let download = move || {
        let tls = ureq::tls::TlsConfig::builder()
            .root_certs(ureq::tls::RootCerts::PlatformVerifier)
            .build();
        let request =
            ureq::get(&url).config().tls_config(tls).timeout_global(Some(DOWNLOAD_TIMEOUT)).build();
        let limit = drover_spec::MAX_SPEC_BYTES as u64;
        let bytes = request
            .call()
            .and_then(|mut it| it.body_mut().with_config().limit(limit).read_to_vec());
        let bytes =
            bytes.map_err(|error| Error::Refused(format!("cannot download {url}: {error}")))?;
        match Digest::of(&bytes) {
            found if found == sha256 => Ok(String::from_utf8_lossy(&bytes).into_owned()),
            found => Err(Error::Invalid(format!(
                "{url} has the SHA-256 {found}, and the spec says {sha256}"
            ))),
        }
    };
    tokio::task::spawn_blocking(download).await?
}
