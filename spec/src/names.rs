//! The syntax of the names that Kubernetes and Drover accept.

use crate::text::quote;

/// The secret in which the coordinator keeps the keys that encrypt Secrets.
pub const KEYRING: &str = "kubernetes-encryption";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} is not a valid {what}; {rule}", quote(.name))]
pub struct NameError {
    pub name: String,
    pub what: &'static str,
    /// The rule that the name breaks.
    pub rule: &'static str,
}

const SUBDOMAIN: &str = "use at most 253 of a-z, 0-9, `-` and `.`, with a letter or digit at the ends and around each dot";
const DNS_LABEL: &str = "use at most 63 of a-z, 0-9 and `-`, with a letter or digit at both ends";
const WORD: &str =
    "use at most 63 of A-Z, a-z, 0-9, `-`, `_` and `.`, with a letter or digit at both ends";

fn require(ok: bool, name: &str, what: &'static str, rule: &'static str) -> Result<(), NameError> {
    if ok { Ok(()) } else { Err(NameError { name: name.to_owned(), what, rule }) }
}

fn is_word(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(edge)
        && text.ends_with(edge)
        && text.chars().all(|c| edge(c) || matches!(c, '-' | '_' | '.'))
}

fn is_dns_part(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.starts_with(edge) && text.ends_with(edge) && text.chars().all(|c| edge(c) || c == '-')
}

fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_part)
}

pub fn check_node_name(name: &str) -> Result<(), NameError> {
    require(is_subdomain(name), name, "node name", SUBDOMAIN)
}

/// Pool names follow the rule for label values, so the names that other tools gave them still fit.
pub fn check_pool_name(name: &str) -> Result<(), NameError> {
    require(is_word(name), name, "pool name", WORD)
}

/// The last part of a host name starts with a letter, unlike that of a mistyped address.
pub fn is_host_name(text: &str) -> bool {
    let is_masked = text.starts_with(|c: char| c.is_ascii_digit()) && text.ends_with(".x");
    text.rsplit('.').next().is_some_and(|last| last.starts_with(|c: char| c.is_ascii_alphabetic()))
        && !is_masked
        && check_node_name(&text.to_ascii_lowercase()).is_ok()
}

pub fn check_cluster_name(name: &str) -> Result<(), NameError> {
    require(is_word(name), name, "cluster name", WORD)
}

pub fn check_secret_name(name: &str) -> Result<(), NameError> {
    require(is_word(name), name, "secret's name", WORD)
}

pub fn check_object_name(name: &str) -> Result<(), NameError> {
    require(is_subdomain(name), name, "object name", SUBDOMAIN)
}

pub fn check_namespace(name: &str) -> Result<(), NameError> {
    require(name.len() <= 63 && is_dns_part(name), name, "namespace", DNS_LABEL)
}

/// The key of a label or taint: `[prefix/]name`.
pub fn check_label_key(key: &str) -> Result<(), NameError> {
    match key.split_once('/') {
        Some((prefix, name)) => {
            require(is_subdomain(prefix), prefix, "key prefix", SUBDOMAIN)?;
            require(is_word(name), key, "key", WORD)
        }
        None => require(is_word(key), key, "key", WORD),
    }
}

/// The value of a label or taint, which may be empty.
pub fn check_label_value(value: &str) -> Result<(), NameError> {
    require(value.is_empty() || is_word(value), value, "value", WORD)
}

/// Whether `key` may go into `--node-labels`. Any other key there stops the kubelet from starting.
pub fn kubelet_may_set_label(key: &str) -> bool {
    const WELL_KNOWN: &[&str] = &[
        "kubernetes.io/hostname",
        "kubernetes.io/os",
        "kubernetes.io/arch",
        "beta.kubernetes.io/os",
        "beta.kubernetes.io/arch",
        "beta.kubernetes.io/instance-type",
        "topology.kubernetes.io/zone",
        "topology.kubernetes.io/region",
        "failure-domain.beta.kubernetes.io/zone",
        "failure-domain.beta.kubernetes.io/region",
    ];
    let Some((prefix, _)) = key.split_once('/') else { return true };
    let under = |domain| {
        prefix.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    };
    let reserved = under("kubernetes.io") || under("k8s.io");
    !reserved
        || under("node.kubernetes.io")
        || under("kubelet.kubernetes.io")
        || WELL_KNOWN.contains(&key)
}

/// A sysctl's name, whether it was written with dots or as a path.
pub(crate) fn dotted(name: &str) -> String {
    let is_path = name.chars().find(|c| matches!(c, '.' | '/')) == Some('/');
    if is_path { swap_separators(name) } else { name.to_owned() }
}

/// Between a sysctl's name and its path below `/proc/sys`, either way. A part may itself hold a dot.
pub fn swap_separators(text: &str) -> String {
    text.chars()
        .map(|c| {
            if c == '.' {
                '/'
            } else if c == '/' {
                '.'
            } else {
                c
            }
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn node_names_are_dns_subdomains() {
        assert!(check_node_name("ip-10-0-0-1.ec2.internal").is_ok());
        for bad in ["", "W1", "a_b", "-a", "a..b", "a.", "é", &"a".repeat(254)] {
            assert!(check_node_name(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_kubelet_may_not_claim_reserved_labels() {
        for key in ["tier", "notk8s.io/a", "x.node.kubernetes.io/a", "topology.kubernetes.io/zone"]
        {
            assert!(kubelet_may_set_label(key), "{key}");
        }
        for key in [
            "node-role.kubernetes.io/a",
            "k8s.io/a",
            "mynode.kubernetes.io/a",
            "kubernetes.io/role",
        ] {
            assert!(!kubelet_may_set_label(key), "{key}");
        }
    }
}
