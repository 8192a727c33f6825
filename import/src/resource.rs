//! One thing that a file describes, in whichever format.

use crate::value::Value;
use crate::view::Spelling;

/// In the order in which they are mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Type {
    Rke,
    GkeCluster,
    GkePool,
    UpcloudCluster,
    UpcloudGroup,
    Mk8s,
    BmctlCluster,
    BmctlPool,
    /// The document with no `kind` at the top of a bmctl file.
    BmctlKeys,
    ApiService,
}

/// As Terraform and Pulumi name them.
const TYPES: [(Type, &str, &str); 8] = [
    (Type::Rke, "rke_cluster", "rke:index/cluster:Cluster"),
    (
        Type::GkeCluster,
        "google_gkeonprem_bare_metal_cluster",
        "gcp:gkeonprem/bareMetalCluster:BareMetalCluster",
    ),
    (
        Type::GkePool,
        "google_gkeonprem_bare_metal_node_pool",
        "gcp:gkeonprem/bareMetalNodePool:BareMetalNodePool",
    ),
    (
        Type::UpcloudCluster,
        "upcloud_kubernetes_cluster",
        "upcloud:index/kubernetesCluster:KubernetesCluster",
    ),
    (
        Type::UpcloudGroup,
        "upcloud_kubernetes_node_group",
        "upcloud:index/kubernetesNodeGroup:KubernetesNodeGroup",
    ),
    (Type::Mk8s, "cpln_mk8s", "cpln:index/mk8s:Mk8s"),
    (Type::ApiService, "kubernetes_api_service", "kubernetes:apiregistration.k8s.io/v1:APIService"),
    (
        Type::ApiService,
        "kubernetes_api_service_v1",
        "kubernetes:apiregistration.k8s.io/v1beta1:APIService",
    ),
];

impl Type {
    pub fn named(name: &str) -> Option<Type> {
        TYPES
            .iter()
            .find(|(_, terraform, pulumi)| [*terraform, *pulumi].contains(&name))
            .map(|it| it.0)
    }
}

pub struct Resource {
    pub of: Type,
    /// What tells it from all others, such as `module.a.rke_cluster.main[0]`.
    pub address: String,
    /// The name that the file, rather than the cluster, knows it by.
    pub label: String,
    pub body: Value,
    pub spelling: Spelling,
}

pub fn skipped(what: &str, name: &str) -> String {
    let name = drover_spec::text::quote(name);
    format!("left out the {what} {name}: it describes no node, pool or APIService")
}
