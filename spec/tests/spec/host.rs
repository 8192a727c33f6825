//! `host`, `provision` and `requires`.

use drover_spec::{Disruption, diff};

use crate::errors::refuses;
use crate::*;

fn manual() -> Cluster {
    let blocks = include_str!("../../../docs/reference/hosts.md").split("```yaml\n").skip(1);
    let files: Vec<_> =
        blocks.map(|it| source("hosts.md", it.split("```").next().unwrap())).collect();
    load(&files).unwrap_or_else(|problems| panic!("{:#?}", lines(&problems))).cluster
}

const POOL: Placement = Placement { pool: 0, listed: None };

#[test]
fn the_manuals_example_survives_being_rendered_and_stored() {
    let written = manual().config(POOL);
    assert_eq!(written.host.len(), 16);
    assert_eq!(config(&format!("host: {}", written.render()["host"])), written);
    assert_eq!(NodeConfig::from_json(&written.to_json()).unwrap(), written);
}

#[test]
fn a_secrets_version_is_part_of_the_meaning() {
    let pinned = |versions: &[(&str, u64)]| {
        let mut cluster = manual();
        cluster.pin_secrets(&versions.iter().map(|(name, it)| (name.to_string(), *it)).collect());
        cluster
    };
    let (first, second) = (pinned(&[("hub-login", 1)]), pinned(&[("hub-login", 2)]));
    assert_eq!(first.secrets(), &[("backup-token".into(), 0), ("hub-login".into(), 1)].into());
    assert_ne!(first.meaning(), second.meaning());
    assert_eq!(first.meaning(), pinned(&[("hub-login", 1), ("unused", 9)]).meaning());
    assert_eq!(diff(&first.config(POOL), &second.config(POOL))[0].setting, "secrets.hub-login");
}

#[test]
fn spellings_and_classes() {
    for (one, other, class) in [
        (
            "sysctl: {net.ipv4.conf.eth0/7.rp_filter: '1  2'}",
            "sysctl: {net/ipv4/conf/eth0.7/rp_filter: 1 2}",
            Disruption::Live,
        ),
        ("kernelModules: br-netfilter", "kernelModules: [{name: br_netfilter}]", Disruption::Live),
        (
            "files: [{path: /a, content: '', mode: 644}]",
            "files: [{path: /a/, content: '', mode: 0o644}]",
            Disruption::Live,
        ),
        (
            "proxy: {url: 'http://p', noProxy: 'a, b'}",
            "proxy: {url: 'http://p', noProxy: [a, b]}",
            Disruption::Restart,
        ),
        ("packages: curl", "packages: [{name: curl}]", Disruption::Live),
        ("services: iscsid", "services: [{name: iscsid.service}]", Disruption::Live),
        (
            "firewall: {allow: [{from: [10.0.0.0/9, 10.128.0.0/9], ports: 22}]}",
            "firewall: {allow: [{from: 10.0.0.0/8, ports: [22-22], protocol: tcp}]}",
            Disruption::Live,
        ),
        ("kernelArgs: b=1 a", "kernelArgs: [b=1, a]", Disruption::Reboot),
    ] {
        let [one, other] = [one, other].map(|keys| config(&format!("host: {{{keys}}}")));
        assert_eq!(one, other);
        assert_eq!(diff(&NodeConfig::default(), &one)[0].rule.class(), class);
    }
}

#[test]
fn a_pool_drops_what_it_inherits() {
    let key = "ssh-ed25519 AAAA1";
    let text = format!(
        "{HEADER}defaults:\n  host: {{sysctl: {{a.b: 1}}, kernelArgs: a, kernelModules: a, sshKeys: {key} old}}\n\
         pools:\n  - name: a\n    host:\n      sysctl: {{a.b: null}}\n      kernelArgs: null\n      \
         kernelModules: [{{name: a, remove: true}}]\n      sshKeys: [{{key: {key}, remove: true}}]\n"
    );
    assert_eq!(
        load(&[source("a.yaml", &text)]).unwrap().cluster.config(POOL),
        NodeConfig::default()
    );
}

#[test]
fn text_that_would_be_syntax_is_refused() {
    refuses(
        "host: {_}",
        &[
            ("sysctl: {net/../../etc/passwd: 1}", "name of a sysctl"),
            ("sysctl: {a.b: \"1\\nc.d = 2\"}", "newline"),
            ("kernelModules: --all", "name of a module"),
            ("kernelArgs: 'a=$(reboot)'", "no quotes"),
            ("kernelArgs: init=/bin/sh", "installer"),
            ("sshKeys: \"ssh-rsa AAAA1\\nssh-rsa AAAA2\"", "not a public key"),
            ("files: [{path: /etc/shadow, content: ''}]", "/etc/shadow"),
            ("files: [{path: /root/.ssh/authorized_keys, content: ''}]", "use `sshKeys`"),
            ("files: [{path: /a, content: '', mode: 4755}]", "0644"),
            ("files: [{path: /a}]", "either `content` or `secret`"),
            ("files: [{path: /a, source: ../a}]", "not in the spec's folder"),
            ("files: [{path: /a, source: ./.git/config}]", "is hidden"),
            ("packages: curl-", "name of a package"),
            ("packages: [{name: a, version: '1 --purge'}]", "package's version"),
            ("services: --now", "name of a service"),
            ("services: nftables", "use `host.firewall`"),
            ("firewall: {allow: [{from: any, ports: []}]}", "empty list"),
            ("registries: [{host: ../a}]", "image names"),
            ("registries: [{host: a, mirrors: 'http://a/\"]'}]", "a URL"),
            ("programs: [{url: 'http://a/b', sha256: abc}]", "64 hex digits"),
        ],
    );
    refuses(
        "_",
        &[("roles: etcd, provision: true", "only workers"), ("requires: {memory: 8}", "8Gi")],
    );
}

#[test]
fn a_password_that_was_pasted_into_the_spec_is_not_shown_again() {
    for keys in [
        "proxy: 'http://me:hunter2@proxy'",
        "proxy: 'http://me:hunter2/x@proxy:3128'",
        "registries: [{host: a, credentials: 'me:hunter2'}]",
        "sshKeys: '-----BEGIN OPENSSH PRIVATE KEY----- hunter2'",
    ] {
        let problems =
            load(&[source("a.yaml", &with_pool(&format!("host: {{{keys}}}")))]).err().unwrap();
        assert!(!format!("{problems:?}").contains("hunter2"), "{problems:?}");
    }
}

#[test]
fn what_no_trial_could_show_is_refused_when_new_and_kept_when_stored() {
    let long = format!("/srv/{}", "a".repeat(256));
    let paths = [
        "/etc/systemd/system/kubelet.service",
        "/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf",
        "/var/lib/kubelet/kubeadm-flags.env",
        "/lib/systemd/system/drover-agent.service",
        "/etc/systemd/system/drover-agent.service.d/a.conf",
        "/usr/bin/drover-agent",
        "/etc/kubernetes/manifests/etcd.yaml",
        "/var/lib/etcd/member/snap/db",
        "/boot/grub/grub.cfg",
        "/var/run/a",
        "/etc/systemd/system/default.target",
        &long,
    ];
    let files = paths.map(|path| format!("files: [{{path: {path}, content: ''}}]"));
    let arguments = ["single", "systemd.unit=rescue.target", "rootflags=ro", "rd.break"]
        .map(|it| format!("kernelArgs: [{it}]"));
    let others = [
        "registries: [{host: a.example, mirrors: ['https://m.example', 'https://M.example/']}]",
        "files: [{path: /srv/a, content: ''}, {path: /srv/a/b, content: ''}]",
        "registries: [{host: a.example, mirrors: 'https://m.example'}], files: [{path: /etc/containerd/certs.d/a.example/hosts.toml, content: ''}]",
    ];
    for keys in files.iter().chain(&arguments).map(String::as_str).chain(others) {
        let text = with_pool(&format!("host: {{{keys}}}"));
        let stored = drover_spec::load_stored(&[source("a.yaml", &text)]).unwrap();
        assert_eq!((stored.faults.len(), &stored.faults), (1, &errors(&text)), "{keys}");
        assert!(!stored.config(POOL).host.is_empty(), "{keys}");
    }
    for path in [
        "/etc/systemd/system/containerd.service.d/a.conf",
        "/var/lib/kubelet/seccomp/a.json",
        "/etc/kubernetes/manifests/a.yaml",
    ] {
        config(&format!(
            "host: {{files: [{{path: {path}, content: ''}}], kernelArgs: [rd.driver.blacklist=nouveau]}}"
        ));
    }
}

#[test]
fn a_sysctl_that_is_read_at_a_start_needs_that_start() {
    let class = |sysctl| {
        diff(&config(""), &config(&format!("host: {{sysctl: {{{sysctl}: 1}}}}")))[0].rule.class()
    };
    let classes =
        ["kernel.panic", "vm.nr_hugepages", "fs.nr_open", "net.core.somaxconn"].map(class);
    assert_eq!(
        classes,
        [Disruption::Restart, Disruption::Restart, Disruption::Restart, Disruption::Live]
    );
}

#[test]
fn what_would_show_a_secret_to_others_is_refused() {
    let registry = "registries: [{host: docker.io, credentials: a, mirrors";
    for (keys, expected) in [
        ("files: [{path: /srv/a, secret: a, mode: '0644'}]".into(), "every user of the node"),
        (format!("{registry}: 'https://m.example.com'}}]"), "would go to its mirrors too"),
        (format!("{registry}: 'http://m.example.com', loginIsForMirrors: true}}]"), "in the clear"),
    ] {
        assert_only(&errors(&with_pool(&format!("host: {{{keys}}}"))), expected);
    }
}
