//! One cluster behind a router. Each stage starts from what the last has left.

use std::process::Command;
use std::time::Instant;

use drover_tests::bucket::{LOGIN, S3, s3, seaweedfs};
use drover_tests::{blank, run, stays};

use crate::*;

pub const PLANES: [&str; 3] = ["c1", "c2", "c3"];
const PROXY: &str = "conntrack-max-per-core: 0";

pub fn spec() -> String {
    let section = format!(
        "{}
podCIDRs: [10.244.0.0/16]
secretsEncryption: true
kubeProxy: {{args: {{{PROXY}}}}}
etcd: {{snapshots: {{s3: {{endpoint: '{S3}', bucket: backups, credentials: s3-login, key: snapshots}}}}}}",
        router::SECTION
    );
    Blank::spec(&blank::releases()[0], "", &section)
}

fn a_wrong_value_reaches_one_kube_proxy(fleet: &mut Blank) {
    let proxies = || on_every_node(fleet, "pidof kube-proxy || true");
    eventually("each node has a kube-proxy", 90, || !proxies().contains(&String::new()));
    let before = proxies();
    let wrong = spec().replace(PROXY, &format!("{PROXY}, cluster-cidr: nonsense"));
    fleet.apply(&wrong).exits(1).says(&["kube-proxy does not run", "keeps its old settings"]);
    eventually("each node has its kube-proxy again", 90, || !proxies().contains(&String::new()));
    assert_eq!(proxies().iter().zip(&before).filter(|(now, then)| now != then).count(), 1);
    assert!(
        !kube::get(&["--namespace=kube-system", "configmap", "kube-proxy"])["data"]
            .to_string()
            .contains("nonsense")
    );
    fleet.apply(&spec()).ok();
}

fn on_every_node(fleet: &Blank, script: &str) -> Vec<String> {
    fleet.machines.iter().map(|it| on(it, script)).collect()
}

fn an_upgrade_by_hand_keeps_the_settings(_: &mut Blank) {
    on("c2", "timeout 280 kubeadm upgrade node --ignore-preflight-errors all --etcd-upgrade=false");
    on("c2", "journalctl --unit drover-agent | grep -q 'kube-apiserver without Drover'");
    on("c2", "grep -qa encryption-provider /proc/$(pidof kube-apiserver)/cmdline");
    assert_secret_is_readable("10.77.0.11");
}

fn the_kubelets_certificates_are_renewed_near_their_end(fleet: &mut Blank) {
    let dated =
        "not_before=$(date -d -360days +%Y%m%d%H%M%SZ); not_after=$(date -d +5days +%Y%m%d%H%M%SZ)";
    on(
        "c1",
        &format!(
            "{dated}; cd $(mktemp -d); touch index; echo 01 >serial
             printf '[ca]\\ndefault_ca=a\\n[a]\\ndatabase=index\\nserial=serial\\nnew_certs_dir=.\\ndefault_md=sha256\\npolicy=p\\nx509_extensions=e\\n[e]\\nbasicConstraints=CA:FALSE\\n[p]\\nO=optional\\nCN=supplied\\n' >config
             openssl req -new -newkey rsa:2048 -nodes -keyout key -out request -subj /O=system:nodes/CN=system:node:c1
             openssl ca -batch -notext -config config -cert /etc/kubernetes/pki/ca.crt -keyfile /etc/kubernetes/pki/ca.key \\
               -startdate $not_before -enddate $not_after -in request -out certificate
             cat certificate key >/var/lib/kubelet/pki/kubelet-client-current.pem
             cp certificate key /root
             openssl req -new -key key -out request -subj /CN=c1-ca@1
             openssl ca -batch -notext -config config -selfsign -keyfile key -startdate $not_before -enddate $not_after -in request -out own
             cp own /var/lib/kubelet/pki/kubelet.crt; cp key /var/lib/kubelet/pki/kubelet.key"
        ),
    );
    let lasts = |file| {
        let check = format!("openssl x509 -checkend 8640000 -in /var/lib/kubelet/pki/{file}");
        try_on("c1", &check).code == Some(0)
    };
    eventually("both are new", 180, || {
        ["kubelet-client-current.pem", "kubelet.crt"].map(lasts) == [true; 2]
    });
    await_calm(fleet);
    on("c1", "! journalctl --unit drover-agent | grep 'is not renewed'");
    let started = drover_tests::lab::invocation("c1");
    // One that the site's CA has signed is only named.
    on(
        "c1",
        "cd /var/lib/kubelet/pki; mkdir own; mv kubelet.* own; cp /root/certificate kubelet.crt; cp /root/key kubelet.key",
    );
    stays("the kubelet restarts no more", 20, || drover_tests::lab::invocation("c1") == started);
    on("c1", "cd /var/lib/kubelet/pki; cmp kubelet.crt /root/certificate && mv own/* .");
}

fn snapshots_go_on_beside_a_control_plane_that_is_offline_in_its_trial(fleet: &mut Blank) {
    let often = spec().replace("snapshots: {", "snapshots: {interval: 20s, keep: 1, ");
    fleet.apply(&often).ok();
    let started = drover_tests::lab::invocation("c1");
    let changed = often.replace("syncFrequency: 2s", "syncFrequency: 3s");
    fleet.spawn_on(&changed, &["apply", "--yes", "--no-wait"]).wait().ok();
    eventually("c1 is on trial", 180, || drover_tests::lab::invocation("c1") != started);
    on("c1", "systemctl stop drover-agent");
    let newest = || on("c2", "ls /var/lib/etcd-snapshots/scheduled-*.db | tail -1");
    // The first may have begun before.
    for _ in 0..2 {
        let before = newest();
        eventually("c2 has another snapshot", 300, || newest() > before);
    }
    let name = newest().rsplit(['/', '.']).nth(1).unwrap().to_owned();
    eventually("it is in the bucket", 60, || s3("", &[]).line().contains(&name));
    on("c1", "systemctl start drover-agent");
    fleet.await_connected();
    fleet.spawn_on(&spec(), &["apply", "--yes", "--no-wait"]).wait().ok();
    await_the_end(fleet);
}

type Stage = (&'static str, fn(&mut Blank));

const STAGES: [Stage; 7] = [
    ("router", router::the_address_follows_the_api_servers_that_are_ready),
    ("kube-proxy", a_wrong_value_reaches_one_kube_proxy),
    ("by-hand", an_upgrade_by_hand_keeps_the_settings),
    ("kubelet", the_kubelets_certificates_are_renewed_near_their_end),
    ("stuck", snapshots_go_on_beside_a_control_plane_that_is_offline_in_its_trial),
    ("authority", authority::the_ca_is_replaced_under_a_service),
    ("rebuild", rebuild::the_cluster_comes_back_by_the_manual),
];

#[test]
fn a_cluster_outlives_its_ca_and_its_control_planes() {
    let mut fleet = Blank::enrolled(&["c1", "c2", "c3", "w1"]);
    router::start();
    let _bucket = seaweedfs(&fleet);
    fleet.spawn(&["secret", "set", "s3-login"], LOGIN).wait().ok();
    let key = run(&mut Command::new("age-keygen"), "").line();
    fleet.spawn(&["secret", "set", "snapshots"], &key).wait().ok();
    fleet.spawn_on(&spec(), &["apply", "--yes", "--no-wait"]).wait().ok();
    await_the_end(&fleet);
    fleet.fetch_kubeconfig();
    make_namespace();
    let asked = std::env::var("DROVER_STAGES").ok();
    for (name, stage) in STAGES {
        if asked.as_ref().is_none_or(|all| all.split(',').any(|it| it == name)) {
            let began = Instant::now();
            stage(&mut fleet);
            await_calm(&fleet);
            eprintln!("{name}: {}s", began.elapsed().as_secs());
        }
    }
}
