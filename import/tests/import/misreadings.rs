//! Files that look like something else.

use crate::*;

const NODE: &str = "nodes: [{address: 198.51.100.9, role: [controlplane, etcd]}]\n";

#[test]
fn a_bucket_with_no_keys_still_names_the_secret_that_the_spec_needs() {
    imported(&format!(
        "{NODE}services: {{etcd: {{backup_config: {{s3backupconfig: {{bucket_name: attic}}}}}}}}"
    ))
    .says(&["drover secret set s3-login"]);
}

#[test]
fn ranges_that_are_flags_become_the_clusters_ranges() {
    let outcome = imported(&format!(
        "{NODE}services:
  kube-api: {{service_cluster_ip_range: 10.1.0.0/24, extra_args: {{service-cluster-ip-range: '10.7.0.0/24,fd07::/112'}}}}
  kube-controller: {{extra_args: {{cluster_cidr: 10.8.0.0/16, service-cluster-ip-range: 10.2.0.0/24}}}}"
    ));
    assert_eq!(
        outcome.spec["kubernetes"],
        json!({"serviceCIDRs": ["10.7.0.0/24", "fd07::/112"], "podCIDRs": ["10.8.0.0/16"]})
    );
    outcome.says(&["service_cluster_ip_range`: the flag", "the API server's range is taken"]);
    assert!(!outcome.notes.contains("refused"), "{}", outcome.notes);
}

#[test]
fn kubesprays_files_are_named_as_such() {
    for text in [
        "cluster_name: a\nkube_version: 1.33.4\n",
        "[all]\r\nw1 ip=198.51.100.9\r\n[kube_node]\r\nw1\r\n",
        "all:\n  children:\n    kube_control_plane:\n      hosts:\n        c1:\n",
    ] {
        refused(text, &["Kubespray's", "--from-cluster"]);
    }
    imported(&format!("{NODE}kube_version: 1")).says(&["`kube_version`"]);
}

#[test]
fn a_name_that_terraform_would_not_know_either_is_not_blamed_on_the_apply() {
    for (name, said) in [("each.key", "`each` exists only"), ("count.index", "`count` exists only")]
    {
        let module = format!(
            "resource \"rke_cluster\" \"a\" {{\n dynamic \"nodes\" {{\n for_each = [1]\n content {{\n address = {name}\n role = [\"etcd\"]\n }}\n }}\n}}"
        );
        refused(&module, &[said]);
    }
}

#[test]
fn an_action_is_no_unknown_key() {
    imported(&format!("{NODE}rotate_encryption_key: true")).says(&["asks RKE for an action"]);
}

#[test]
fn what_was_passed_over_explains_an_empty_import_and_is_no_error() {
    let remarks =
        import(&[source("in", "nodes:\ningress: {provider: nginx}")], &Options::default())
            .unwrap_err();
    assert_eq!(Vec::from_iter(remarks.iter().map(|it| it.is_error)), [false, true]);
}
