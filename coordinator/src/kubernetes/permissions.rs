//! The roles that Drover ships, and which of their rules the coordinator's credentials lack.

use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use k8s_openapi::api::rbac::v1::PolicyRule;
use kube::api::{Api, PostParams};

use super::{Kubernetes, describe, manifest};

pub struct Roles {
    pub file: &'static str,
    pub manifest: &'static str,
}

macro_rules! roles {
    ($file:literal) => {
        Roles {
            file: $file,
            manifest: include_str!(concat!("../../../packaging/kubernetes/", $file)),
        }
    };
}

pub const BASIC: Roles = roles!("rbac.yaml");
pub const PROVISION: Roles = roles!("rbac-provision.yaml");
pub const API_SERVICES: Roles = roles!("rbac-apiservices.yaml");

impl Roles {
    /// Each of their rules has one group, and at most one name.
    fn grants(&self) -> Result<Vec<ResourceAttributes>, String> {
        let mut grants = Vec::new();
        for mut role in manifest::parse(self.manifest)? {
            let rules: Vec<PolicyRule> =
                serde_json::from_value(role["rules"].take()).unwrap_or_default();
            for rule in rules {
                for resource in rule.resources.iter().flatten() {
                    let (resource, below) = resource.split_once('/').unwrap_or((resource, ""));
                    grants.extend(rule.verbs.iter().map(|verb| ResourceAttributes {
                        verb: Some(verb.clone()),
                        group: rule.api_groups.iter().flatten().next().cloned(),
                        resource: Some(resource.into()),
                        subresource: (!below.is_empty()).then(|| below.into()),
                        name: rule.resource_names.iter().flatten().next().cloned(),
                        namespace: role["metadata"]["namespace"].as_str().map(Into::into),
                        ..ResourceAttributes::default()
                    }));
                }
            }
        }
        Ok(grants)
    }
}

impl Kubernetes {
    /// Such as `create pods/eviction`.
    pub async fn lacks(&self, roles: &Roles) -> Result<Vec<String>, String> {
        let reviews = &Api::<SelfSubjectAccessReview>::all(self.client.clone());
        let ask = async |grant: ResourceAttributes| {
            let [verb, resource] =
                [&grant.verb, &grant.resource].map(|it| it.clone().unwrap_or_default());
            let below = grant.subresource.as_ref().map(|it| format!("/{it}")).unwrap_or_default();
            let spec = SelfSubjectAccessReviewSpec {
                resource_attributes: Some(grant),
                ..Default::default()
            };
            let review = SelfSubjectAccessReview { spec, ..Default::default() };
            let answer = reviews
                .create(&PostParams::default(), &review)
                .await
                .map_err(|it| describe(&it))?;
            let is_allowed = answer.status.is_some_and(|it| it.allowed);
            Ok::<_, String>((!is_allowed).then(|| format!("{verb} {resource}{below}")))
        };
        Ok(try_join_all(roles.grants()?.into_iter().map(ask))
            .await?
            .into_iter()
            .flatten()
            .collect())
    }
}
