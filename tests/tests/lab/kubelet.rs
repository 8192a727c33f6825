use drover_tests::kube::{self, Cordons};
use drover_tests::lab::{self, on};
use drover_tests::{Cluster, eventually};
use serde_json::json;

use crate::{THREE, max_pods};

#[test]
fn arguments_reach_the_kubelet_byte_for_byte() {
    let cluster = Cluster::with(&["n1"]);
    let original = lab::kubelet_arguments("n1");
    let arguments = [
        "--cluster-dns=10.96.0.11",
        "--cluster-dns=10.96.0.10",
        "--eviction-hard=memory.available<200Mi,nodefs.available<1%",
        "--kube-reserved=cpu=100m,memory=256Mi",
        r#"--volume-plugin-dir=/srv/k8s plugins/"q" 'a' \b\\ $HOME ${HOME} `id` %h;#é"#,
    ];
    let spec = cluster.spec(&format!("kubelet: {{args: {}}}", json!(arguments)), "");
    cluster.apply(&spec).ok();
    assert_eq!(
        lab::kubelet_arguments("n1"),
        [original, arguments.map(String::from).into()].concat()
    );
    assert_eq!(kube::configz("n1")["clusterDNS"], json!(["10.96.0.11", "10.96.0.10"]));

    let started = lab::invocation("n1");
    cluster.apply(&spec).ok().says(&["No changes."]);
    cluster
        .apply(&cluster.spec("kubelet: {args: [--max-pods=110, --max-pods=200]}", ""))
        .exits(2)
        .says(&["110", "200"]);
    cluster.apply(&cluster.spec(r#"kubelet: {args: {volume-plugin-dir: "/a\nb"}}"#, "")).exits(2);
    drover_tests::stays("nothing restarts", 1, || lab::invocation("n1") == started);
}

#[test]
fn what_the_kubelet_or_the_machine_cannot_take_is_refused_before_any_restart() {
    let cluster = Cluster::with(&THREE);
    on("n3", "echo 'KUBELET_EXTRA_ARGS=--v=1 --registry-qps=9' >/etc/default/kubelet");
    let version =
        kube::node("n1")["status"]["nodeInfo"]["kubeletVersion"].as_str().unwrap().to_owned();
    let (started, cordons) = (lab::invocations(&THREE), Cordons::watch());
    for (settings, code, words) in [
        ("args: {max-podz: 50}", 1, vec!["n1", "unknown flag: --max-podz", "max-pods"]),
        (
            "args: {container-runtime: remote}",
            1,
            vec!["n1", "no flag --container-runtime", &version],
        ),
        ("config: {maxPodz: 50}", 1, vec!["n1", "unknown field maxPodz"]),
        ("config: {logging: {verbositie: 2}}", 1, vec!["unknown field logging.verbositie"]),
        ("config: {featureGates: {NoSuchGate: true}}", 1, vec!["NoSuchGate"]),
        ("config: {registryPullQPS: 3}", 1, vec!["n3", "started with --registry-qps"]),
        ("args: {kube-reserved: memory=1000Gi}", 1, vec!["of memory"]),
        ("args: {reserved-cpus: 999}", 1, vec!["CPU 999"]),
        ("args: {resolv-conf: /nope}", 1, vec!["/nope"]),
        ("config: {evictionHard: {memory.available: 100Ti}}", 1, vec!["memory.available"]),
        ("config: {evictionHard: {nodefs.available: 99.9%}}", 1, vec!["would evict every pod"]),
        ("config: {cpuManagerPolicy: static}", 1, vec!["needs reserved CPU"]),
        ("args: {system-reserved: memory=500MB}", 2, vec!["500M"]),
        ("config: {containerLogMaxSize: 10MB}", 2, vec!["10M"]),
        ("config: {nodeLeaseDurationSeconds: 400}", 2, vec!["nodeLeaseDurationSeconds"]),
    ] {
        cluster
            .apply(&cluster.spec(&format!("kubelet: {{{settings}}}"), ""))
            .exits(code)
            .says(&words);
    }
    assert_eq!(lab::invocations(&THREE), started);
    assert_eq!((cordons.history(), cluster.outcomes()), (vec![], vec![]));
}

#[test]
fn the_control_planes_static_pods_are_never_put_at_risk() {
    let cluster = Cluster::with(&["cp"]);
    let started = lab::invocation("cp");
    let moved = "kubelet: {config: {staticPodPath: /srv/manifests}}";
    cluster
        .apply(&cluster.spec(&format!("roles: [control-plane], {moved}"), ""))
        .exits(2)
        .says(&["staticPodPath"]);
    cluster
        .apply(&cluster.spec(moved, ""))
        .exits(1)
        .says(&["would stop the static pods", "is a control-plane Node"]);
    cluster
        .apply(&cluster.spec(&max_pods(1), ""))
        .exits(1)
        .says(&["no drain can move", "kube-system/"]);
    assert_eq!(lab::invocation("cp"), started);
}

#[test]
fn pods_that_a_restart_would_kill_are_evicted_first() {
    let cluster = Cluster::with(&["n1"]);
    let memory: u64 = cluster.node("n1")["facts"]["memoryBytes"].as_u64().unwrap();
    let on_n1_if_possible = |mut spec: serde_json::Value| {
        spec["containers"] = json!([{"name": "main", "image": kube::IMAGE, "resources": {"requests": {"memory": "600Mi"}}}]);
        spec
    };
    let nearly_all =
        format!("kubelet: {{config: {{kubeReserved: {{memory: '{}'}}}}}}", memory - (1 << 30));
    for (settings, why) in [(max_pods(3), "over maxPods"), (nearly_all, "too little memory")] {
        kube::workload("Deployment", "web", Some(3), on_n1_if_possible(kube::only_on(&["n1"])));
        let (fates, cordons) = (
            kube::watch("pods", "{.metadata.name} {.status.reason} {.status.conditions[*].reason}"),
            Cordons::watch(),
        );
        cluster.apply(&cluster.spec(&settings, "")).ok().says(&[
            "1 drain",
            why,
            "evicts: shop/web-",
        ]);
        let fates = fates.so_far().stdout;
        assert!(fates.contains("EvictionByEvictionAPI") && !fates.contains("OutOf"), "{fates}");
        assert_eq!(cordons.history(), ["n1"]);
        kube::kubectl(&["delete", "deployment", "web", "--cascade=foreground"]).ok();
        cluster.apply(&cluster.spec("", "")).ok().says(&["1 restart"]);
    }
}

#[test]
fn a_label_that_a_pod_selects_is_never_lost_under_it() {
    let cluster = Cluster::with(&["n1"]);
    cluster.apply(&cluster.spec("labels: {disk: ssd}", "")).ok();
    kube::kubectl(&["label", "node", "n1", "theirs=yes"]).ok();
    kube::workload("Deployment", "ours", Some(1), json!({"nodeSelector": {"disk": "ssd"}}));
    kube::workload("DaemonSet", "daemon", None, json!({"nodeSelector": {"disk": "ssd"}}));
    let plan = cluster.plan_json(&cluster.spec("", ""));
    assert_eq!(plan["nodes"][0]["disruption"], "drain");
    assert!(plan["nodes"][0]["unfitPods"][0].as_str().unwrap().starts_with("shop/ours-"));
    assert!(plan["nodes"][0]["removedDaemonPods"][0].as_str().unwrap().starts_with("shop/daemon-"));

    // Someone else's label went long ago, and the next restart would be the end of this pod.
    kube::bare_pod("doomed", json!({"nodeSelector": {"theirs": "yes"}}));
    kube::kubectl(&["label", "node", "n1", "theirs-"]).ok();
    let (pods, restart) =
        (kube::pods(), cluster.spec(&format!("labels: {{disk: ssd}}, {}", max_pods(100)), ""));
    eventually("the plan sees it", 10, || cluster.plan(&restart).stdout.contains("1 drain"));
    cluster.plan(&restart).exits(1).says(&["BLOCKED", "1 blocker."]);
    cluster
        .apply(&restart)
        .exits(1)
        .says(&["would not survive a restart in place: shop/doomed", "evictUnmanaged"]);
    assert_eq!(kube::pods(), pods);
}

#[test]
fn a_manager_policy_change_drains_and_removes_its_state_file_both_ways() {
    let cluster = Cluster::with(&["n1"]);
    let state = |manager: &str| {
        on(
            "n1",
            &format!(
                "cd /var/lib/kubelet; grep -o 'policyName\":\"[A-Za-z]*' {manager}_manager_state | cut -d'\"' -f3"
            ),
        )
    };
    let inodes = || on("n1", "stat --format '%i %y' /var/lib/kubelet/memory_manager_state");
    let both = |extra: &str| {
        format!(
            "kubelet: {{config: {{cpuManagerPolicy: static, reservedSystemCPUs: '0', memoryManagerPolicy: Static, {extra} \
             evictionHard: {{memory.available: 100Mi}}, reservedMemory: [{{numaNode: 0, limits: {{memory: 100Mi}}}}]}}}}"
        )
    };
    let cordons = Cordons::watch();
    cluster.apply(&cluster.spec(&both(""), "")).ok().says(&["1 drain"]);
    assert_eq!((state("cpu"), state("memory")), ("static".into(), "Static".into()));
    assert_eq!(cordons.history(), ["n1"]);

    on("n1", "cd /var/lib/kubelet; printf ' ' >>cpu_manager_state");
    let before = inodes();
    cluster.apply(&cluster.spec(&both("maxPods: 99,"), "")).ok().says(&["1 restart"]);
    assert_eq!(
        (inodes(), on("n1", "tail -c1 /var/lib/kubelet/cpu_manager_state | wc -w")),
        (before, "0".into())
    );

    cluster.drover(&["rollback", "--yes"]).ok();
    // This candidate writes state files of its own before its deadline, which the revert must remove.
    cluster.apply(&cluster.spec(crate::MUTE, "healthTimeout: 8s")).exits(1);
    assert_eq!(kube::configz("n1")["cpuManagerPolicy"], "static");
    eventually("the old kubelet is well", 30, || {
        lab::try_on("n1", "grep static /var/lib/kubelet/cpu_manager_state").code == Some(0)
    });
    cluster.apply(&cluster.spec("", "")).ok();
    assert_eq!((state("cpu"), state("memory")), ("none".into(), "None".into()));
    assert!(!kube::is_cordoned("n1"));
}

#[test]
fn one_eviction_threshold_keeps_the_other_defaults() {
    let cluster = Cluster::with(&["n1"]);
    on(
        "n1",
        "python3 - <<'E'\nimport re\np='/var/lib/kubelet/config.yaml'\ns=open(p).read()\nopen(p,'w').write(re.sub(r'evictionHard:\\n(  .*\\n)+','',s))\nE",
    );
    let spec = cluster.spec(
        "kubelet: {config: {evictionHard: {memory.available: 500Mi, imagefs.inodesFree: 0%}}}",
        "",
    );
    cluster.plan(&spec).ok().says(&[
        "nodefs.available<10%",
        "nodefs.inodesFree<5%",
        "imagefs.available<15%",
    ]);
    cluster.apply(&spec).ok();
    let expected = json!({
        "memory.available": "500Mi", "nodefs.available": "10%", "nodefs.inodesFree": "5%",
        "imagefs.available": "15%", "imagefs.inodesFree": "0%",
    });
    assert_eq!(kube::configz("n1")["evictionHard"], expected);
}

#[test]
fn the_installers_own_drop_ins_and_later_edits_stay_in_force() {
    let cluster = Cluster::with(&["n1"]);
    on("n1", "mkdir -p /srv/conf.d; echo 'KUBELET_EXTRA_ARGS=--config-dir /srv/conf.d' >/etc/default/kubelet
              printf 'apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nregistryBurst: 21\nmaxPods: 31\n' >/srv/conf.d/a.conf");
    cluster.apply(&cluster.spec("kubelet: {config: {maxPods: 400}}", "")).ok();
    let config = kube::configz("n1");
    assert_eq!((&config["registryBurst"], &config["maxPods"]), (&json!(21), &json!(400)));
    on("n1", "sed -i s/21/22/ /srv/conf.d/a.conf; systemctl restart kubelet");
    assert_eq!(kube::configz("n1")["registryBurst"], 22);
}
