//! Objects of any kind, by server-side apply. Only one that Drover created is marked as its own.

use std::collections::HashMap;
use std::fmt;

use drover_proto::text::{one_line, some_of};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::api::{Api, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::core::response::StatusCause;
use kube::core::{ApiResource, GroupVersion};
use kube::discovery::{self, Scope};
use kube::{Client, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::describe;
use super::manifest::{is_custom, namespace_of};
use super::readiness::condition;
use crate::error::Error;

pub(super) const MADE: &str = "drover/made";
pub(super) const MANAGER: &str = "drover";
/// A longer complaint about a field holds a dump of its value.
const LONGEST_CAUSE: usize = 200;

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

impl ObjectName {
    pub fn is_job(&self) -> bool {
        (&*self.group, &*self.kind) == ("batch", "Job")
    }
}

pub struct Applier {
    pub(super) client: Client,
    kinds: HashMap<GroupVersionKind, (ApiResource, Scope)>,
}

/// Why an object was not applied.
#[derive(Debug)]
pub enum Fault {
    /// Something that it needs may be about to start: a webhook, its kind or its namespace.
    NotYet(String),
    /// It can never be applied as it is.
    Invalid(String),
    Denied(String),
    Other(String),
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Error {
        match fault {
            Fault::Invalid(why) => Error::Invalid(why),
            Fault::Denied(why) => Error::Denied(why),
            Fault::NotYet(why) | Fault::Other(why) => Error::Refused(why),
        }
    }
}

pub struct Target {
    pub name: ObjectName,
    pub(super) api: Api<DynamicObject>,
    pub(super) object: Value,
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

    /// `home` is the namespace of an object that needs one and names none.
    pub async fn locate(&mut self, object: Value, home: &str) -> Result<Target, Fault> {
        let metadata = &object["metadata"];
        let parts = || {
            Some((
                object["apiVersion"].as_str()?.parse::<GroupVersion>().ok()?,
                object["kind"].as_str()?,
                metadata["name"].as_str()?,
            ))
        };
        let is_sound = matches!(metadata["annotations"], Value::Null | Value::Object(_));
        let (version, kind, name) = parts().filter(|_| is_sound).ok_or(Fault::Invalid(
            "an object lacks `apiVersion`, `kind` or `metadata.name`".into(),
        ))?;
        let key = version.with_kind(kind);
        let (resource, scope) = match self.kinds.get(&key) {
            Some(known) => known.clone(),
            None => match discovery::pinned_kind(&self.client, &key).await {
                Ok((resource, abilities)) => {
                    self.kinds.entry(key.clone()).or_insert((resource, abilities.scope)).clone()
                }
                Err(error) => {
                    let version = key.api_version();
                    let words = describe(&error);
                    let why = format!("the cluster serves no {kind} in {version}: {words}");
                    return Err(match is_custom(&key.group) {
                        true => Fault::NotYet(why),
                        false => Fault::Other(why),
                    });
                }
            },
        };
        let namespace = (scope == Scope::Namespaced).then(|| namespace_of(&object).unwrap_or(home));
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
    pub(super) async fn find(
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
}

impl Target {
    pub async fn exists(&self) -> Result<bool, Fault> {
        let found = self.api.get_metadata_opt(&self.name.name).await;
        found.map(|it| it.is_some()).map_err(|error| self.fault(&error))
    }

    /// Returns the version that the object then has.
    pub async fn apply(&self) -> Result<String, Fault> {
        let name = &self.name.name;
        let mut object = self.object.clone();
        let apply = async {
            if self.api.get_opt(name).await?.is_none_or(|it| it.annotations().contains_key(MADE)) {
                object["metadata"]["annotations"][MADE] = json!("true");
            }
            self.api.patch(name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(object)).await
        };
        let applied = apply.await.map_err(|error| self.fault(&error))?;
        Ok(applied.resource_version().unwrap_or_default())
    }

    /// Makes the fields that Helm has written Drover's. Otherwise one that leaves the chart would stay.
    pub async fn take_over_from_helm(&self) -> Result<(), Fault> {
        let name = &self.name.name;
        let fault = |error| self.fault(&error);
        let Some(found) = self.api.get_metadata_opt(name).await.map_err(fault)? else {
            return Ok(());
        };
        let mut entries = found.managed_fields().to_vec();
        let is_of = |entry: &ManagedFieldsEntry, manager: &str| {
            entry.manager.as_deref() == Some(manager) && entry.subresource.is_none()
        };
        if entries.iter().any(|it| is_of(it, MANAGER)) {
            return Ok(());
        }
        let Some(helms) = entries.iter_mut().find(|it| is_of(it, "helm")) else { return Ok(()) };
        helms.manager = Some(MANAGER.into());
        helms.operation = Some("Apply".into());
        let metadata =
            json!({"resourceVersion": found.resource_version(), "managedFields": entries});
        let patch = Patch::Merge(json!({"metadata": metadata}));
        self.api.patch(name, &PatchParams::default(), &patch).await.map(drop).map_err(fault)
    }

    pub(super) fn fault(&self, error: &kube::Error) -> Fault {
        fault(&self.name, error)
    }
}

fn fault(name: &ObjectName, error: &kube::Error) -> Fault {
    let kube::Error::Api(status) = error else {
        return Fault::NotYet(format!("{name}: {}", describe(error)));
    };
    let causes = status.details.iter().flat_map(|it| &it.causes);
    let fields: Vec<_> = causes.filter(|it| !it.field.is_empty()).map(complaint).collect();
    let why = match status.code {
        // The API server's words may quote the value.
        code if name.kind == "Secret" => format!("{name} was refused with the status {code}"),
        422 if !fields.is_empty() => format!("{name} is invalid: {}", some_of(&fields, 3)),
        _ => format!("{name}: {}", describe(error)),
    };
    match status.code {
        400 | 422 => Fault::Invalid(why),
        403 => Fault::Denied(why),
        // A webhook that does not answer gives this reason. A field that the kind lacks gives none.
        500 if status.reason == "InternalError" => Fault::NotYet(why),
        404 | 409 | 429 | 502.. => Fault::NotYet(why),
        _ => Fault::Other(why),
    }
}

fn complaint(cause: &StatusCause) -> String {
    let words = match cause.message.rsplit_once(": ") {
        Some((_, end)) if cause.message.len() > LONGEST_CAUSE => end,
        _ => &cause.message,
    };
    one_line(&format!("{}: {words}", cause.field))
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
    Ok(Some((false, one_line(why))))
}
