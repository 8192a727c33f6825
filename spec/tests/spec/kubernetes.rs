use drover_spec::kubernetes::{Release, Runs};
use drover_spec::{Disruption, diff};

use crate::*;

fn with_section(keys: &str) -> String {
    format!(
        "{HEADER}kubernetes: {{{keys}}}\npools: [{{name: c, roles: control-plane}}, {{name: w}}]\n"
    )
}

fn configs(keys: &str) -> [NodeConfig; 2] {
    let cluster = loaded(&with_section(keys)).cluster;
    [0, 1].map(|pool| cluster.config(Placement { pool, listed: None }))
}

#[test]
fn the_manuals_examples_are_valid() {
    let blocks = include_str!("../../../docs/reference/kubernetes.md").split("```yaml\n").skip(1);
    for text in blocks.map(|block| block.split("```").next().unwrap()) {
        let whole =
            if text.starts_with("apiVersion") { text.into() } else { format!("{HEADER}{text}") };
        assert_eq!(lines(&loaded(&whole).warnings), [""; 0]);
    }
}

#[test]
fn each_change_has_its_class_on_each_kind_of_node() {
    let before = configs("version: 1.33.4");
    for (keys, classes) in [
        ("version: v1.33.4, admins: a, etcd: {snapshots: true}", [None, None]),
        ("version: 1.33.4, scheduler: {args: [--v=2]}", [Some(Disruption::Restart), None]),
        ("version: 1.33.4, dnsDomain: a.test", [Some(Disruption::Live), None]),
        ("version: 1.34.0", [Some(Disruption::Drain); 2]),
    ] {
        let after = configs(keys);
        let class =
            |at: usize| diff(&before[at], &after[at]).iter().map(|it| it.rule.class()).max();
        assert_eq!([class(0), class(1)], classes, "{keys}");
        assert_eq!(NodeConfig::from_json(&after[0].to_json()).unwrap(), after[0]);
        assert_ne!(
            loaded(&with_section(keys)).cluster.meaning(),
            loaded(&with_section("version: 1.33.4")).cluster.meaning()
        );
    }
}

#[test]
fn spellings_of_one_thing_mean_the_same() {
    for (one, other) in [
        ("endpoint: 'https://API.example.com/'", "endpoint: 'api.example.com:6443'"),
        ("endpoint: 'fd00::1'", "endpoint: '[fd00::1]:6443'"),
        ("vip: 192.0.2.7", "vip: {address: 192.0.2.7, routerId: 7}, endpoint: 192.0.2.7"),
        ("podCIDRs: '10.0.0.0/16, fd00::/56'", "podCIDRs: [10.0.0.0/16, 'fd00::/56']"),
        (
            "apiServer: {args: [--v=2, --profiling]}",
            "apiServer: {args: {profiling: true, --v: '2'}}",
        ),
        ("secretsEncryption: yes", "secretsEncryption: {key: 1}"),
        ("audit: false", ""),
    ] {
        let meaning = |keys| loaded(&with_section(keys)).cluster.meaning();
        assert_eq!(meaning(one), meaning(other), "{one}");
    }
}

#[test]
fn what_could_not_work_is_an_error() {
    for (keys, words) in [
        ("version: 1.33", "all three numbers"),
        ("vip: 192.0.2.7, endpoint: 192.0.2.8", "is not the `vip`"),
        ("vip: {address: 192.0.2.7, interface: 'a }'}", "a plain name"),
        ("vip: {address: 192.0.2.7, bgp: {asn: 1, peers: []}}", "is empty"),
        (
            "vip: {address: 192.0.2.7, bgp: {asn: 0, peers: [{address: 192.0.2.1, asn: 1}]}}",
            "autonomous",
        ),
        (
            "vip: {address: 192.0.2.7, bgp: {asn: 1, peers: [{address: 'fd00::1', asn: 1}]}}",
            "family",
        ),
        ("podCIDRs: 10.0.0.0/8, serviceCIDRs: 10.96.0.0/12", "overlap"),
        ("podCIDRs: [10.1.0.0/16, 10.2.0.0/16]", "two ranges of one family"),
        ("etcd: {args: {data-dir: /x}}", "lose its data"),
        ("apiServer: {binds: 'a:/b'}", "a bind"),
        ("audit: true, apiServer: {args: {audit-log-path: /x}}", "keep one"),
        ("audit: {log: {path: /etc/audit.log}}", "a folder of its own"),
        ("kubeProxy: {args: {proxy-mod: ipvs}}", "did you mean `proxy-mode`"),
        ("addons: [{name: a, url: 'https://a.example/x'}]", "has no `sha256`"),
        ("addons: [{name: a, chart: web, repo: 'https://a.example'}]", "has no `version`"),
        ("addons: [{name: a, chart: web, version: '4.x.1'}]", "an exact version"),
        ("addons: [{name: a, chart: web, version: 4.12}]", "an exact version"),
        ("addons: [{name: a, chart: ./web, version: 1.0.0}]", "only one version"),
        ("addons: [{name: a, chart: ./web, values: 'password: hush'}]", "must be a map"),
        ("addons: [{name: a, chart: ./web, file: web.yaml}]", "needs one of"),
        ("addons: [{name: a, file: web.yaml, values: {a: b}}]", "needs a `chart`"),
        ("addons: [{name: a, file: web.yaml, namespace: Web}]", "`namespace`"),
        ("addons: [{name: a, manifest: 'kind: Secret'}]", "lacks `apiVersion`"),
        ("etcd: {snapshots: {s3: {bucket: b, credentials: 'KEY:hush'}}}", "name of a secret"),
    ] {
        assert_only(&errors(&with_section(keys)), words);
    }
    let service = "group: a.example, version: v1, groupPriorityMinimum: 1, versionPriority: 1";
    for (old, new, words) in [
        ("v1", "V1", "a version"),
        ("Minimum: 1", "Minimum: 20001", "groupPriorityMinimum"),
        ("a.example", "rbac.authorization.k8s.io", "Kubernetes' own"),
        ("v1", "v1, insecureSkipTLSVerify: true", "has no `service`"),
        ("v1", "v1, insecureSkipTLSVerify: true, caBundle: a", "exclude each other"),
    ] {
        assert_only(
            &errors(&format!("{HEADER}apiServices: [{{{}}}]", service.replace(old, new))),
            words,
        );
    }
}

#[test]
fn an_upgrade_goes_forward_by_at_most_one_minor() {
    let obstacle =
        |from, to| Release::parse(from).unwrap().obstacle_to(Release::parse(to).unwrap());
    assert_eq!((obstacle("1.32.3", "1.33.4"), obstacle("1.33.1", "1.33.4")), (None, None));
    assert!(obstacle("1.32.3", "1.34.0").unwrap().contains("go to 1.33 first"));
    assert!(obstacle("1.33.4", "1.33.3").unwrap().contains("cannot go back"));
}

#[test]
fn etcd_nodes_come_after_the_api_servers_and_only_in_a_cluster_made_for_them() {
    let spec = |keys: &str, is_apart| {
        let pools = "[{name: w}, {name: e, roles: etcd}, {name: c, roles: control-plane}]";
        let mut cluster =
            loaded(&format!("{HEADER}kubernetes: {{{keys}}}\npools: {pools}\n")).cluster;
        cluster.pin_etcd(is_apart);
        [0, 1, 2].map(|pool| cluster.config(Placement { pool, listed: None }))
    };
    let [etcd, plane, _] = spec("", false);
    assert_eq!((etcd.kubernetes, plane.runs()), (None, Some(Runs::All)));
    let apart = spec("", true);
    assert_eq!(
        apart.each_ref().map(NodeConfig::runs),
        [Some(Runs::AllButEtcd), Some(Runs::OnlyEtcd), None]
    );
    assert_eq!(spec("audit: true, scheduler: {args: [--v=2]}", true)[1], apart[1]);
    assert_ne!(spec("etcd: {args: [--snapshot-count=9]}", true)[1], apart[1]);
}
