//! The API groups that the API server itself serves.

/// Each ends in `.k8s.io`, as do some that CRDs bring.
const BUILT_IN: [&str; 16] = [
    "admissionregistration",
    "apiextensions",
    "apiregistration",
    "authentication",
    "authorization",
    "certificates",
    "coordination",
    "discovery",
    "events",
    "flowcontrol.apiserver",
    "networking",
    "node",
    "rbac.authorization",
    "resource",
    "scheduling",
    "storage",
];

pub fn is_built_in_group(group: &str) -> bool {
    ["", "apps", "autoscaling", "batch", "policy"].contains(&group)
        || group.strip_suffix(".k8s.io").is_some_and(|it| BUILT_IN.contains(&it))
}
