//! Objects of any kind, by server-side apply. Only one that Drover created is marked as its own.

use std::collections::{HashMap, HashSet};
use std::fmt;

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::{
    Api, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams,
    Preconditions,
};
use kube::core::{ApiResource, GroupVersion};
use kube::discovery::{self, Scope};
use kube::{Client, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{code, describe};
use crate::error::Error;

const MADE: &str = "drover/made";
const MANAGER: &str = "drover";

/// Without a version, so that a manifest may move to a newer one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectName {
    pub group: String,
    pub kind: String,
    pub namespace: Option<String>,
    pub name: String,
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let namespace = self.namespace.as_ref().map(|it| format!("{it}/")).unwrap_or_default();
        write!(f, "{} {namespace}{}", self.kind, self.name)
    }
}

/// As kubectl reads it, where `0644` is octal. An error quotes nothing, since there may be a Secret.
pub fn parse(manifest: &str) -> Result<Vec<Value>, String> {
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        budget: serde_saphyr::budget! { max_nodes: 2_000_000, max_events: 4_000_000, max_documents: 10_000, max_depth: 200 },
    };
    let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(manifest, options)
        .map_err(|error| {
            format!(
                "its manifest is not valid YAML, at line {}",
                error.location().map_or(1, |it| it.line())
            )
        })?;
    let unlist = |mut document: Value| match document
        .get_mut("items")
        .filter(|it| it.is_array())
        .map(Value::take)
    {
        Some(Value::Array(items)) if document["metadata"]["name"].is_null() => items,
        Some(items) => {
            document["items"] = items;
            vec![document]
        }
        None => vec![document],
    };
    Ok(documents.into_iter().flat_map(unlist).filter(|it| !it.is_null()).collect())
}

pub struct Applier {
    client: Client,
    kinds: HashMap<GroupVersionKind, (ApiResource, Scope)>,
}

pub enum Pruned {
    Removed,
    /// With the reason.
    Stays(String),
    NotOurs,
}

pub struct Target {
    pub name: ObjectName,
    api: Api<DynamicObject>,
    object: Value,
}

impl Applier {
    pub fn new(client: Client) -> Applier {
        Applier { client, kinds: HashMap::new() }
    }

    fn api(&self, resource: &ApiResource, namespace: Option<&str>) -> Api<DynamicObject> {
        match namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, resource),
            None => Api::all_with(self.client.clone(), resource),
        }
    }

    pub async fn locate(&mut self, object: Value) -> Result<Target, String> {
        let metadata = &object["metadata"];
        let parts = || {
            Some((
                object["apiVersion"].as_str()?.parse::<GroupVersion>().ok()?,
                object["kind"].as_str()?,
                metadata["name"].as_str()?,
            ))
        };
        let is_sound = matches!(metadata["annotations"], Value::Null | Value::Object(_));
        let (version, kind, name) = parts()
            .filter(|_| is_sound)
            .ok_or("an object lacks `apiVersion`, `kind` or `metadata.name`")?;
        let key = version.with_kind(kind);
        let (resource, scope) = match self.kinds.get(&key) {
            Some(known) => known.clone(),
            None => match discovery::pinned_kind(&self.client, &key).await {
                Ok((resource, abilities)) => {
                    self.kinds.entry(key.clone()).or_insert((resource, abilities.scope)).clone()
                }
                Err(error) => {
                    return Err(format!(
                        "the cluster serves no {kind} in {}: {}",
                        key.api_version(),
                        describe(&error)
                    ));
                }
            },
        };
        let namespace = (scope == Scope::Namespaced)
            .then(|| metadata["namespace"].as_str().unwrap_or("default"));
        let api = self.api(&resource, namespace);
        let name = ObjectName {
            group: key.group,
            kind: key.kind,
            namespace: namespace.map(Into::into),
            name: name.into(),
        };
        Ok(Target { name, api, object })
    }

    /// `None` if the cluster has no such kind.
    async fn find(
        &self,
        group: &str,
        kind: &str,
        namespace: Option<&str>,
    ) -> kube::Result<Option<Api<DynamicObject>>> {
        let group = match discovery::group(&self.client, group).await {
            Err(kube::Error::Discovery(_)) => return Ok(None),
            found => found?,
        };
        let found = group.resources_by_stability().into_iter().find(|(it, _)| it.kind == kind);
        Ok(found.map(|(resource, it)| {
            self.api(&resource, namespace.filter(|_| it.scope == Scope::Namespaced))
        }))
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
        let is_custom = name.group.contains('.') && !name.group.ends_with(".k8s.io");
        if name.kind == "APIService" {
            // The narrow role may remove these, and may not look at claims.
            return Ok(None);
        } else if is_custom && !object.finalizers().is_empty() {
            return Ok(Some("its operator may delete data with it".into()));
        }
        let claims: Api<PersistentVolumeClaim> = match &name.namespace {
            Some(namespace) => Api::namespaced(self.client.clone(), namespace),
            None => Api::all(self.client.clone()),
        };
        let mut seen = HashSet::new();
        for claim in claims.list_metadata(&ListParams::default()).await? {
            let (namespace, mut owners) = (claim.namespace(), claim.owner_references().to_vec());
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

impl Target {
    pub async fn apply(&self) -> Result<(), Error> {
        let (name, mut object) = (&self.name.name, self.object.clone());
        let apply = async {
            if self.api.get_opt(name).await?.is_none_or(|it| it.annotations().contains_key(MADE)) {
                object["metadata"]["annotations"][MADE] = json!("true");
            }
            self.api.patch(name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(object)).await
        };
        let Err(error) = apply.await else { return Ok(()) };
        let why = match (self.name.kind.as_str(), code(&error)) {
            // The API server's words may quote the value.
            ("Secret", Some(status)) => {
                format!("{} was refused with the status {status}", self.name)
            }
            _ => format!("{}: {}", self.name, describe(&error)),
        };
        Err(if code(&error) == Some(403) { Error::Denied(why) } else { Error::Refused(why) })
    }

    /// What it still lacks to be ready.
    pub async fn lacks(&self) -> Result<Option<String>, String> {
        let object = self.api.get(&self.name.name).await.map_err(|it| describe(&it))?;
        Ok(lacks(&self.name, object.metadata.generation.unwrap_or(0), &object.data))
    }
}

fn condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    object["status"]["conditions"].as_array()?.iter().find(|it| it["type"] == kind)
}

fn lacks(name: &ObjectName, generation: i64, object: &Value) -> Option<String> {
    let count = |key: &str| object["status"][key].as_i64().unwrap_or(0);
    let holds = |kind| condition(object, kind).is_some_and(|it| it["status"] == "True");
    let replicas = object["spec"]["replicas"].as_i64().unwrap_or(1);
    let (wanted, updated, old) = match (name.group.as_str(), name.kind.as_str()) {
        ("apps", "Deployment" | "StatefulSet") => {
            (replicas, count("updatedReplicas"), count("replicas") > replicas)
        }
        ("apps", "DaemonSet") => {
            (count("desiredNumberScheduled"), count("updatedNumberScheduled"), false)
        }
        ("batch", "Job") => return (!holds("Complete")).then(|| "it has not completed".into()),
        (_, "CustomResourceDefinition") => {
            return (!holds("Established")).then(|| "it is not established".into());
        }
        _ => return None,
    };
    let available = count("availableReplicas") + count("numberAvailable");
    let rolls = object["spec"]["updateStrategy"]["type"] != "OnDelete";
    let ready = if rolls { available.min(updated) } else { available };
    (count("observedGeneration") < generation || ready < wanted || old)
        .then(|| format!("{ready} of {wanted} pods are new and available"))
}

/// Whether an APIService is Available, and if not, why. `None` if there is no such one.
pub async fn availability(client: &Client, name: &str) -> kube::Result<Option<(bool, String)>> {
    let kind = GroupVersionKind::gvk("apiregistration.k8s.io", "v1", "APIService");
    let api = Api::<DynamicObject>::all_with(client.clone(), &ApiResource::from_gvk(&kind));
    let Some(service) = api.get_opt(name).await? else { return Ok(None) };
    let found = condition(&service.data, "Available");
    if found.is_some_and(|it| it["status"] == "True") {
        return Ok(Some((true, String::new())));
    }
    let why = found.and_then(|it| it["message"].as_str()).unwrap_or("it has not been checked yet");
    Ok(Some((false, drover_proto::text::one_line(why))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manifest_is_read_as_kubectl_reads_it() {
        let manifest =
            "# first\n---\nmode: 0644\nflag: yes\n---\nkind: List\nitems: [{a: '0644'}]\n---\n";
        assert_eq!(
            parse(manifest).unwrap(),
            [json!({"mode": 420, "flag": true}), json!({"a": "0644"})]
        );
        assert!(!parse("a: [hush").unwrap_err().contains("hush"));
    }
}
