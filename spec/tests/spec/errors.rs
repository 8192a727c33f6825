//! What is refused or warned about, and what the message says.

use miette::{Diagnostic, NarratableReportHandler};

use crate::*;

#[track_caller]
pub fn refuses(template: &str, cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        assert_only(&errors(&with_pool(&template.replace('_', text))), expected);
    }
}

#[test]
fn all_errors_come_in_one_run_in_order() {
    let text = format!(
        "{HEADER}pools:
  - name: a
    lables: {{x: y}}
    nodes: [w1, w1]
    taints: ['a=b:NoSchedul']
    name: b
  - nmae: c
rollout: {{soak: 30}}
"
    );
    assert_eq!(
        errors(&text),
        [
            "a.yaml:6: unknown key `lables` in a pool (did you mean `labels`?)",
            "a.yaml:7: duplicate node `w1` (it is also at a.yaml:7; keep one)",
            "a.yaml:8: `taints`: `NoSchedul` is not a taint effect (use NoSchedule, PreferNoSchedule or NoExecute)",
            "a.yaml:9: duplicate key `name` (it is also on line 5; keep one)",
            "a.yaml:10: unknown key `nmae` in a pool (did you mean `name`?)",
            "a.yaml:11: `soak`: `30` is not a duration (write a number with a unit, such as 30s, 5m or 1h30m)",
        ]
    );
}

#[test]
fn broken_documents() {
    assert_only(&errors("# nothing\n"), "a.yaml: the spec is empty");
    assert_only(&errors("apiVersion: drover/v1\nkind: Cluster\n"), "the spec has no `name`");
    assert_only(&errors(&HEADER.replace("kind: ", "kind:\u{a0}")), "no-break spaces");
    assert_only(&errors(&format!("{HEADER}\u{a0}pools: []")), "unknown key `\\u{a0}pools`");
    assert_only(&errors(&format!("```yaml\n{HEADER}```\n")), "remove the Markdown fence");
    assert_only(&errors("- a\n"), "the spec must be a map");
    assert_only(&errors(&format!("{HEADER}pools:\n\t- name: a\n")), "indent with spaces");
    assert_only(&errors(&format!("{HEADER}pools: {{a: {{}}}}")), "`pools` must be a list");
    refuses(
        "_",
        &[
            ("labels: {a: !secret b}", "the YAML tag `!secret`"),
            ("labels: {<<: a}", "can only merge maps"),
            ("labels: &a {<<: *a}", "inside its own anchor"),
            ("labels: *nope", "define the anchor"),
        ],
    );
}

#[test]
fn labels_taints_and_members() {
    refuses(
        "_",
        &[
            ("labels: {a: two words}", "label `a`: `two words` is not a valid value"),
            (&format!("labels: {{a: {}}}", "x".repeat(64)), "at most 63"),
            ("labels: {Example.com/a: b}", "key prefix"),
            ("labels: [a=b]", "must be a map"),
            (
                "taints: ['app=a:NoSchedule', 'app=b:NoSchedule']",
                "first `app=a:NoSchedule`, then `app=b:NoSchedule`",
            ),
            ("taints: [a=b]", "has no effect"),
            ("taints: [{key: a}]", "a taint has no `effect`"),
            ("roles: [wroker]", "did you mean `worker`?"),
            ("nodes: [W1]", "not a valid node name"),
            ("nodes: [192.0.2.300]", "not an IP address"),
            ("nodes: [{labels: {}}]", "neither `name` nor `address`"),
            ("nodes: [192.0.2.1, {name: a, address: '::ffff:192.0.2.1'}]", "duplicate address"),
            ("match: {}", "has no `names` or `cidrs`"),
            ("match: {names: ['^gpu-.+$']}", "not a pattern"),
            ("match: {cidrs: [192.0.2.7/24]}", "write 192.0.2.0/24 for the network"),
        ],
    );
}

#[test]
fn flags() {
    refuses(
        "kubelet: {args: _}",
        &[
            ("[--max-pods=110, --max-pods=200]", "has both `110` and `200`"),
            ("{max-pods: [110, 200]}", "has both `110` and `200`"),
            ("{max-pods: 110, --max-pods: 200}", "first `110`, then `200`"),
            ("{max-pods: many}", "not a whole number"),
            ("{max-pods: 1.5}", "not a whole number"),
            ("{max-pods: -5}", "not in range"),
            ("{max-pods: 0110}", "octal"),
            ("{max-pods: []}", "has no value"),
            ("[--max-pods]", "write `--max-pods=VALUE`"),
            ("['--max-pods 5']", "not the name of a flag"),
            ("'--provider-id=a --v=2'", "holds several flags"),
            ("{volume-plugin-dir: \"a\\nb\"}", "`a\\nb` holds a newline"),
            ("[--system-reserved=memory=500MB]", "write 500M or 500Mi"),
            ("{kube-reserved: [cpu=1, cpu=2]}", "sets `cpu` to both `1` and `2`"),
            ("{kube-reserved: {cpu: 1}}", "set `kubeReserved` under `config`"),
            ("{eviction-soft: memory.available=1Gi}", "write name<value"),
            ("{feature-gates: A=maybe}", "not a boolean"),
            ("{cluster-dns: '10.0.0.1,dns'}", "`dns` is not an IP address"),
            ("{reserved-memory: '0:memory=1GB'}", "write 1G or 1Gi"),
            ("{healthz-port: 0}", "is refused"),
            ("{node-labels: a=b}", "use `labels`"),
            ("{register-with-taints: a}", "use `taints`"),
        ],
    );
    let refused = "hostname-override kubeconfig bootstrap-kubeconfig cert-dir config config-dir root-dir \
                   container-runtime-endpoint lock-file exit-on-lock-contention version help h runonce";
    for flag in refused.split(' ') {
        refuses("kubelet: {args: {_: true}}", &[(flag, "is refused")]);
    }
}

#[test]
fn fields() {
    refuses(
        "kubelet: {config: {_}}",
        &[
            ("containerLogMaxSize: 10MB", "write 10M or 10Mi"),
            ("cpuManagerPolicy: statc", "did you mean `static`?"),
            ("imageMaximumGCAge: 7d", "not a duration"),
            ("evictionHard: {nodefs.available: 110%}", "write 0% to 100%"),
            ("evictionHard: 'memory.available<1Gi'", "must be a map"),
            (
                "authentication: {anonymous: {enabled: perhaps}}",
                "`authentication.anonymous.enabled`: `perhaps`",
            ),
            ("reservedMemory: [{numaNode: first}]", "not a whole number"),
            ("reservedSystemCPUs: 3-1", "not a CPU list"),
            ("maxPods: [1]", "must be a single value"),
            ("healthzPort: 0", "is refused"),
            ("nodeLeaseDurationSeconds: 161", "use 160 or less"),
            ("registerWithTaints: []", "use `taints`"),
            ("containerRuntimeEndpoint: x", "is refused"),
            ("kind: Pod", "must be KubeletConfiguration"),
        ],
    );
}

#[test]
fn settings_that_are_wrong_only_once_merged() {
    let spec = |pool: &str| {
        format!(
            "{HEADER}defaults: {{kubelet: {{config: {{maxPods: 50, staticPodPath: /a, syncFrequency: 1m}}}}}}\npools: [{{name: p, {pool}}}]"
        )
    };
    let node = "nodes: [{name: a, kubelet: {args: {max-pods: 60}}}]";
    assert_only(&errors(&spec(node)), "a.yaml:5: `--max-pods` and the field `maxPods` at a.yaml:4");
    assert_only(
        &errors(&spec("roles: [etcd], nodes: [a, b]")),
        "a.yaml:4: `kubelet.config.staticPodPath` is refused",
    );
    loaded(&spec("kubelet: {args: {max-pods: 50, sync-frequency: 60s}}"));
    loaded(&spec(
        "roles: [etcd], kubelet: {args: {max-pods: 60}, config: {maxPods: null, staticPodPath: null}}",
    ));

    let gates = "kubelet: {args: {feature-gates: _=false}, config: {featureGates: {A: true}}}";
    refuses(gates, &[("A", "`featureGates.A`")]);
    config(&gates.replace('_', "B"));
}

#[test]
fn mounts() {
    for path in [
        "/",
        "/etc",
        "/etc/kubernetes",
        "/var",
        "//var/./lib/",
        "/var/lib/kubelet/pods",
        "/var/log",
        "/home",
    ] {
        refuses("mounts: [{path: _, tmpfs: {}}]", &[(path, "would hide")]);
    }
    for path in ["/var/lib/kubelet-data", "/home/data", "/etcd", "/mnt/my disk"] {
        assert_eq!(
            config(&format!("mounts: [{{path: {path}, tmpfs: {{}}}}]")).mounts[0].path,
            path
        );
    }
    refuses(
        "mounts: [{_}]",
        &[
            ("path: mnt, tmpfs: {}", "is relative"),
            ("path: /mnt/../etc, tmpfs: {}", "holds `..`"),
            (
                &format!("path: /{}, tmpfs: {{}}", "a-".repeat(60)),
                "too long for a systemd mount unit",
            ),
            ("path: /a", "has no source"),
            ("path: /a, tmpfs: {}, bind: /b", "both `tmpfs` and `bind`"),
            ("path: /a, bind: /a/b", "hide its own source"),
            ("path: /a, bind: /b, fsType: xfs", "only goes with `device`"),
            ("path: /a, tmpfs: {size: 512m}", "such as 512Mi"),
            ("path: /a, device: sdb", "does not name a device"),
            ("path: /a, device: LABEL=a, format: xfs", "`format` only goes with `disk`"),
            (
                "path: /a, device: LABEL=a, options: 'ro,x-systemd.makefs'",
                "would write to the disk",
            ),
            ("path: /a, device: LABEL=a, options: [noauto]", "unmounted at boot"),
            ("path: /a, device: LABEL=a, options: [ro nodev]", "holds a space"),
            ("path: /a, bind: /b}, {path: /a/, bind: /c", "duplicate setting `mounts./a`"),
        ],
    );
}

#[test]
fn rollouts() {
    refuses(
        "rollout: {_}",
        &[
            ("maxUnavailable: 0", "1% to 100%"),
            ("maxUnavailable: 101%", "1% to 100%"),
            ("soak: 5M", "at most 30 days"),
            ("healthTimeout: 0s", "1s or more"),
            ("onFailure: stop", "rollback, pause"),
            ("windows: [{days: Funday}]", "not a day"),
            ("windows: [{days: []}]", "never open"),
            ("windows: [{hours: 22-4}]", "24-hour clock"),
            ("windows: [{hours: '04:00-04:00'}]", "two different times"),
            ("windows: [{days: Mon, timeZone: Berlin}]", "IANA"),
            ("gates: [{http: 'ftp://example.com'}]", "not an HTTP URL"),
            ("gates: [{http: 'http://example.com:99999'}]", "not an HTTP URL"),
            ("gates: [{http: 'http://{host}/'}]", "unknown placeholder"),
            ("gates: [{http: 'http://example.com', apiService: a}]", "exactly one of"),
            ("gates: [{probPod: {}}]", "did you mean `probePod`?"),
            ("gates: [{probePod: {image: a, command: sleep 1}}]", "not run by a shell"),
            ("gates: [{workload: {kind: Job, name: a}}]", "Deployment, StatefulSet, DaemonSet"),
        ],
    );
    let found = errors(&with_pool("rollout: {gates: [{http: 'https://me:hunter2@example.com'}]}"));
    assert_only(&found, "user or password");
    assert!(!found[0].contains("hunter2"));
}

#[test]
fn warnings() {
    for (keys, expected) in [
        (
            "kubelet: {args: {max-podz: 50}}",
            "unknown kubelet flag `--max-podz` (did you mean `--max-pods`?)",
        ),
        ("kubelet: {args: {podPidsLimit: 50}}", "did you mean `--pod-max-pids`?"),
        ("kubelet: {args: {container-runtime: remote}}", "removed in Kubernetes 1.27"),
        (
            "kubelet: {args: {eviction-hard: memory.available<1Gi}}",
            "turns off the default thresholds for imagefs.available",
        ),
        ("kubelet: {config: {max-pods: 50}}", "did you mean `maxPods`?"),
        (
            "kubelet: {config: {logging: {verbosty: 1}}}",
            "`logging.verbosty` (did you mean `verbosity`?)",
        ),
        (
            "kubelet: {config: {evictionHard: {memory.avaliable: 1Gi}}}",
            "did you mean `memory.available`?",
        ),
        ("labels: {node-role.kubernetes.io/db: }", "for a label with an empty value"),
        ("mounts: [{path: /a, device: /dev/sdb}]", "another disk after a reboot"),
        ("roles: [etcd], rollout: {maxUnavailable: 2}", "one at a time"),
    ] {
        assert_only(&lines(&loaded(&with_pool(keys)).warnings), expected);
    }
}

#[test]
fn a_report_shows_the_right_line_and_no_escapes() {
    let text = format!("\u{feff}{HEADER}{}rolout: {{}} # \u{202e}\r\n", "# größe\r\n".repeat(500));
    let problems = load(&[source("a.yaml", &text)]).unwrap_err();
    let label = problems[0].labels().unwrap().next().unwrap();
    let marked = problems[0].source_code().unwrap().read_span(label.inner(), 0, 0).unwrap();
    assert_eq!((marked.data(), marked.line() + 1), (&b"rolout"[..], 504));

    let mut report = String::new();
    NarratableReportHandler::new().render_report(&mut report, &problems[0]).unwrap();
    assert!(
        report.contains("line 504: rolout") && report.contains("did you mean `rollout`?"),
        "{report}"
    );
    assert!(!report.contains(['\u{202e}', '\r']));
}
