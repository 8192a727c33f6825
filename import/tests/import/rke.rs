use crate::*;

const NODE: &str = "nodes: [{address: 192.0.2.1, role: [worker]}]\n";

#[test]
fn a_file_becomes_the_spec_that_a_person_would_write() {
    let outcome = imported(RKE);
    assert_eq!(outcome.yaml, include_str!("files/rke.spec.yaml"));
    assert_eq!(outcome.node("deck-10.harbour.example")["address"], "Deck-10.harbour.example");
    assert_eq!(
        outcome.node("deck-10.harbour.example")["labels"],
        json!({"berth": "007", "tide": "no", "draft": "1.10", "spare": ""})
    );
    assert_eq!(
        outcome.node("deck-2")["taints"],
        json!(["cargo:NoExecute", "cargo=cold:NoSchedule"])
    );
    assert_eq!(outcome.node("bridge-1")["labels"], json!({}));
    outcome.says(&[
        "in:11: left out `nodes.ssh_key`",
        "`cargo=dry:NoSchedule`: an earlier one",
        "`node-role.kubernetes.io/etcd=true:NoExecute`: RKE drops it too",
        "`services.kubelet.extra_binds`: these are binds",
        "`services.kubelet.extra_env`",
        "in:48: left out `services.kubelet.extra_arg` (v): RKE has no such key",
        "drover secret set images-harbour-example-login",
        "`upgrade_strategy.node_drain_input.grace_period`",
        "`network` (password, plugin, weave_network_provider)",
        "node-role.kubernetes.io/<role>",
    ]);
}

#[test]
fn repeated_keys_mean_what_they_do_to_rke() {
    let flags = |more: &str| {
        let text =
            format!("{NODE}services: {{kubelet: {{extra_args: {{v: 1, max-pods: 9}}}}}}\n{more}");
        imported(&text).node("192.0.2.1")["kubelet"]["args"].clone()
    };
    assert_eq!(
        flags("services: {kubelet: {extra_args: {v: 2}}}"),
        json!({"v": "2", "max-pods": "9"})
    );
    assert_eq!(flags("services: {kubelet: null}"), json!({}));
    assert_eq!(
        flags("services: {kube-api: {secrets_encryption_config: {custom_config: {a: hush}}}}"),
        json!({})
    );
    assert_eq!(flags("---\nservices: {kubelet: {extra_args: {v: 3}}}")["v"], "1");

    let twice = imported(&format!("nodes: [{{address: 192.0.2.9, role: [etcd]}}]\n{NODE}"));
    assert!(twice.says(&["left out `nodes`: the one on line 2"]).node("192.0.2.9").is_null());
}

#[test]
fn flags_that_a_spec_says_otherwise_or_not_at_all_are_pointed_out() {
    let outcome = imported(
        "nodes: [{address: a, role: [worker]}, {address: b, role: [etcd]}]
dns: {nodelocal: {ip_address: 169.254.20.10}}
services:
  kubelet:
    cluster_dns_server: 10.43.0.10
    extra_args:
      node-labels: rack=4,spare
      register-with-taints: new:NoSchedule
      network-plugin: cni
      root-dir: /data/kubelet
      max-pods: many
      manifest-url-header: 'Authorization: hush'
      pod-manifest-path: /etc/pods",
    );
    let flags = json!({"cluster-dns": "169.254.20.10", "network-plugin": "cni"});
    assert_eq!(outcome.node("b")["kubelet"]["args"], flags);
    assert_eq!(outcome.node("a")["kubelet"]["args"]["pod-manifest-path"], "/etc/pods");
    assert_eq!(outcome.node("a")["labels"], json!({"rack": "4", "spare": ""}));
    assert_eq!(outcome.node("a")["taints"], json!(["new:NoSchedule"]));
    outcome.says(&[
        "removed in Kubernetes 1.24",
        "`--root-dir` is refused",
        "`many`",
        "may hold a secret",
    ]);
}

#[test]
fn a_flag_that_went_long_ago_and_a_name_that_does_not_fit_are_pointed_out() {
    imported(&format!(
        "{NODE}cluster_name: a b\nservices: {{kubelet: {{extra_args: {{allow-privileged: true}}}}}}"
    ))
    .says(&["`--allow-privileged` is no flag", "left out `cluster_name`"]);
}

#[test]
fn a_flag_with_an_empty_value_is_still_a_flag() {
    let outcome =
        imported(&format!("{NODE}services: {{kubelet: {{extra_args: {{resolv-conf: ''}}}}}}"));
    assert_eq!(outcome.node("192.0.2.1")["kubelet"]["args"], json!({"resolv-conf": ""}));
}

#[test]
fn what_rke_would_refuse_is_refused() {
    for (nodes, words) in [
        ("", "no nodes"),
        ("{role: [worker]}", "has no `address`"),
        ("{address: a}", "has no `role`"),
        ("{address: a, role: worker}", "must be a list"),
        ("{address: a, role: [master]}", "`master` is not"),
        ("{address: 10.0.0.300, role: [worker]}", "neither an IP address nor a host name"),
        ("{address: a, hostname_override: a_b, role: [worker]}", "`a_b`"),
        ("{address: a, role: [worker]}, {address: A, role: [etcd]}", "two nodes"),
        ("{address: a, role: [worker], taints: ['k=v:NoSchedule']}", "must be a map"),
        ("{address: a, role: [worker], taints: [{key: k, effect: Never}]}", "`Never`"),
        ("{address: a, role: [worker], labels: {a: 'b c'}}", "`b c`"),
    ] {
        refused(&format!("cluster_name: a\nnodes: [{nodes}]"), &[words]);
    }
    refused(&format!("{NODE}upgrade_strategy: {{max_unavailable_worker: 0%}}"), &["more than 0"]);
}

#[test]
fn an_unfilled_template_is_called_that_with_its_line() {
    for address in
        ["${IP}", "{IP}", "{{ ip }}", "<first address>", "NODE_IP", "10.x.x.x", "$IP", "{{ a }}-b"]
    {
        let text = format!("nodes:\n- role: [worker]\n  address: {address}\n  ssh_key: hush\n");
        refused(&text, &["in:3: ", "unfilled template"]);
    }
    for line in ["{% for node in nodes %}", "%{ for node in nodes ~}"] {
        refused(
            &format!("nodes:\n{line}\n- address: a\n  ssh_key: hush\n"),
            &["in:2: ", "unfilled template"],
        );
    }
    imported(&format!("{NODE}ssh_key_path: ${{KEY}}\ncluster_name: '{{{{ name }}}}'"))
        .says(&["ssh_key_path"]);
}

#[test]
fn a_syntax_error_quotes_nothing() {
    refused("nodes:\n- address: a\n  ssh_key: \"hush\n- [hush", &["not valid YAML"]);
}

#[test]
fn workers_of_one_purpose_get_a_pool() {
    let node = |name: &str, taints: &str| {
        format!("- {{address: {name}, role: [worker], taints: [{taints}]}}\n")
    };
    let database = "{key: dedicated, value: db, effect: NoSchedule}";
    let nodes = [node("w10", ""), node("d1", database), node("w2", ""), node("d2", database)];
    assert_eq!(
        imported(&format!("nodes:\n{}", nodes.concat())).spec["pools"],
        json!([
            {"name": "db", "taints": ["dedicated=db:NoSchedule"],
             "nodes": [{"name": "d1", "address": "d1"}, {"name": "d2", "address": "d2"}]},
            {"name": "workers", "nodes": [{"name": "w2", "address": "w2"}, {"name": "w10", "address": "w10"}]},
        ])
    );
}
