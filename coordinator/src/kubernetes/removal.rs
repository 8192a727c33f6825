//! Deletes objects of add-ons: only those that Drover made, and none that data would go with.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;
use kube::api::{Api, DeleteParams, DynamicObject, ListParams, PostParams, Preconditions};

use super::manifest::{HOOK, RESOURCE_POLICY, RUN, is_custom};
use super::objects::{Applier, Fault, MADE, ObjectName, Target};
use super::progress::pods_of;
use super::readiness::has_running_container;
use super::{code, describe};

/// Deleting one of these deletes data, or objects that others made.
pub const NEVER_REMOVED: [&str; 4] =
    ["Namespace", "CustomResourceDefinition", "PersistentVolume", "PersistentVolumeClaim"];

pub enum Pruned {
    Removed,
    /// With the reason.
    Stays(String),
    NotOurs,
}

impl Applier {
    /// Kubernetes neither changes a Job or a Pod nor runs it again, so the old one must go first.
    /// `Ok` once `target` can be applied.
    pub async fn make_way_for(&self, target: &Target, because: Outdated) -> Result<(), Fault> {
        let name = &target.name;
        let fault = |error| target.fault(&error);
        let Some(old) = target.api.get_opt(&name.name).await.map_err(fault)? else { return Ok(()) };
        let marks = old.annotations();
        let run = target.object["metadata"]["annotations"][RUN].as_str();
        if because == Outdated::IfOfAnotherRun && marks.get(RUN).map(String::as_str) == run {
            return Ok(());
        }
        let is_going = Fault::NotYet(format!("the earlier {name} is being deleted"));
        if old.metadata.deletion_timestamp.is_some() {
            return Err(is_going);
        }
        check_could_be_made(target).await?;
        // Helm, too, would delete a hook that it has left.
        let is_hook = because == Outdated::IfOfAnotherRun && marks.contains_key(HOOK);
        let obstacle = match marks.contains_key(MADE) || is_hook {
            true => self.data_at_stake(name, &old).await.map_err(fault)?,
            false => Some("Drover did not make it".into()),
        };
        if let Some(why) = obstacle {
            return Err(Fault::Invalid(format!(
                "{name} must be made anew, and the earlier one stays, since {why}; delete that yourself"
            )));
        }
        let pods = pods_of(&self.client, name, &old).await.map_err(fault)?;
        if pods.iter().any(has_running_container) {
            return Err(Fault::NotYet(format!("the earlier {name} still runs")));
        }
        // In the foreground, so that the pods of the two never run side by side.
        let same_one = Preconditions { uid: old.uid(), resource_version: None };
        let options = DeleteParams::foreground().preconditions(same_one);
        target.api.delete(&name.name, &options).await.map_err(fault)?;
        Err(is_going)
    }

    pub async fn delete_if_made(&self, name: &ObjectName) -> Result<Pruned, String> {
        let delete = async {
            let Some(api) = self.find(&name.group, &name.kind, name.namespace.as_deref()).await?
            else {
                return Ok(Pruned::NotOurs);
            };
            let found = api.get_opt(&name.name).await?;
            let Some(object) = found.filter(|it| it.annotations().contains_key(MADE)) else {
                return Ok(Pruned::NotOurs);
            };
            if object.annotations().get(RESOURCE_POLICY).is_some_and(|it| it == "keep") {
                return Ok(Pruned::Stays("it is marked to be kept".into()));
            }
            if let Some(why) = self.data_at_stake(name, &object).await? {
                return Ok(Pruned::Stays(why));
            }
            let same_one = Preconditions { uid: object.uid(), resource_version: None };
            api.delete(&name.name, &DeleteParams::background().preconditions(same_one))
                .await
                .map(|_| Pruned::Removed)
        };
        delete.await.or_else(|error| match code(&error) {
            Some(404) => Ok(Pruned::NotOurs),
            _ => Err(format!("cannot remove {name}: {}", describe(&error))),
        })
    }

    /// Kubernetes deletes what an object owns, and an operator may delete more for its own kinds.
    async fn data_at_stake(
        &self,
        name: &ObjectName,
        object: &DynamicObject,
    ) -> kube::Result<Option<String>> {
        if name.kind == "APIService" {
            // The narrow role may remove these, and may not look at claims.
            return Ok(None);
        } else if is_custom(&name.group) && !object.finalizers().is_empty() {
            return Ok(Some("its operator may delete data with it".into()));
        }
        let claims: Api<PersistentVolumeClaim> = match &name.namespace {
            Some(namespace) => Api::namespaced(self.client.clone(), namespace),
            None => Api::all(self.client.clone()),
        };
        let mut seen = HashSet::new();
        for claim in claims.list_metadata(&ListParams::default()).await? {
            let namespace = claim.namespace();
            let mut owners = claim.owner_references().to_vec();
            while let Some(owner) = owners.pop() {
                if object.metadata.uid.as_ref() == Some(&owner.uid) {
                    return Ok(Some(format!(
                        "the claim {}/{} would go with it",
                        namespace.unwrap_or_default(),
                        claim.name_any()
                    )));
                }
                // A pod's own claim is scratch space, which ends with any restart.
                let group = owner.api_version.split_once('/').map_or("", |it| it.0);
                if owner.kind != "Pod"
                    && seen.insert(owner.uid.clone())
                    && let Some(api) = self.find(group, &owner.kind, namespace.as_deref()).await?
                {
                    owners.extend(
                        api.get_opt(&owner.name)
                            .await?
                            .and_then(|it| it.metadata.owner_references)
                            .unwrap_or_default(),
                    );
                }
            }
        }
        Ok(None)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outdated {
    /// The API server has refused to change it.
    Changed,
    /// A hook runs once for each change of its chart.
    IfOfAnotherRun,
}

/// The API server judges an object before it finds that the name is taken.
async fn check_could_be_made(target: &Target) -> Result<(), Fault> {
    let object: DynamicObject = serde_json::from_value(target.object.clone())
        .map_err(|_| Fault::Invalid(format!("the metadata of {} is invalid", target.name)))?;
    match target.api.create(&PostParams { dry_run: true, ..PostParams::default() }, &object).await {
        Err(error) if code(&error) != Some(409) => Err(target.fault(&error)),
        _ => Ok(()),
    }
}
