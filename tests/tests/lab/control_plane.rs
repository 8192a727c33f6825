//! A cluster that kubeadm made by hand, with one control plane.

use std::process::Command;
use std::time::{Duration, SystemTime};

use drover_tests::kube::{self, kubectl};
use drover_tests::lab::{self, lab, on, repository};
use drover_tests::{Cluster, eventually, run};

const MANIFEST: &str = "/etc/kubernetes/manifests/kube-scheduler.yaml";
/// A mount here keeps the kubelet's candidate settings from being removed.
const STUCK: &str = "/run/drover/kubelet/stuck";
/// Offers a stand-in for the kubelet VERSION, which takes no settings at all.
const NEXT_IN_APT: &str = r#"
mkdir -p /srv/next/kubelet/{DEBIAN,usr/bin} && cd /srv/next
echo '#!/bin/sh
[ "$1" = --version ] && echo Kubernetes vVERSION || echo "Error: unknown flag: --config" >&2' >kubelet/usr/bin/kubelet
chmod +x kubelet/usr/bin/kubelet
cp /bin/true kubelet/usr/bin/kubeadm
printf 'Package: kubelet\nVersion: VERSION-1.1\nArchitecture: all\n' >kubelet/DEBIAN/control
dpkg-deb --build kubelet kubelet.deb &>/dev/null
sum=$(sha256sum <kubelet.deb)
{ cat kubelet/DEBIAN/control; printf 'Filename: ./kubelet.deb\nSize: %s\nSHA256: %s\n\n' $(stat -c %s kubelet.deb) ${sum%% *}; } >one
{ cat one; sed 's/^Package: kubelet/Package: kubeadm/' one; } >Packages
mv /etc/apt/sources.list /srv
echo 'deb [trusted=yes] file:/srv/next ./' >/etc/apt/sources.list
"#;

fn spec(section: &str) -> String {
    format!(
        "apiVersion: drover/v1\nkind: Cluster\nname: lab\nrollout: {{soak: 0s}}\nkubernetes: {{{section}}}\n\
         pools: [{{name: control, roles: [control-plane, etcd], nodes: [cp]}}, {{name: workers, nodes: [n1]}}]"
    )
}

fn processes() -> String {
    on("cp", "pidof etcd kube-apiserver kube-controller-manager kube-scheduler kubelet")
        + &lab::invocation("n1")
}

#[test]
fn it_is_adopted_untouched_and_takes_a_bad_flag_back_alone() {
    let mut cluster = Cluster::custom(&["cp", "n1"], Vec::new);
    let version =
        kube::node("cp")["status"]["nodeInfo"]["kubeletVersion"].as_str().unwrap().to_owned();
    cluster.plan(&spec("version: 1.99.0")).exits(1).says(&["apply that `version` first"]);
    cluster.plan(&spec("endpoint: api.example.com")).exits(1).says(&["`endpoint` cannot change"]);
    cluster.plan(&spec("vip: 10.77.0.10")).exits(1).says(&["this machine's own address"]);

    let (before, manifest) = (processes(), on("cp", &format!("cat {MANIFEST}")));
    let adopted = format!(
        "version: {version}, endpoint: 10.77.0.10, scheduler: {{args: {{leader-elect: false}}}}"
    );
    cluster.apply(&spec(&adopted)).ok().says(&["2 live"]);
    assert_eq!(processes(), before);
    eventually("it sees the cluster with credentials of its own", 30, || {
        cluster.log().contains("credentials of its own")
    });
    let config = cluster.folder.path().join("kubeconfig");
    std::fs::write(&config, cluster.drover(&["kubeconfig", "--ttl", "5m"]).ok().stdout).unwrap();
    kubectl(&["--kubeconfig", config.to_str().unwrap(), "auth", "whoami"])
        .ok()
        .says(&["drover:admin"]);

    // The next kubelet comes from apt, and is asked without being installed.
    let patch = version.rsplit_once('.').unwrap().0.to_owned() + ".99";
    on("n1", &NEXT_IN_APT.replace("VERSION", &patch[1..]));
    let plan = cluster.spawn_on(&spec(&adopted.replace(&version, &patch)), &["plan", "--all"]);
    plan.wait().exits(1).says(&[&format!("kubelet {patch} refuses these settings")]);
    on("n1", "mv /srv/sources.list /etc/apt; ! dpkg --status kubelet");

    // An add-on outlives the section, also where it holds an APIService.
    let service = "{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.b.example.com}, \
        spec: {group: b.example.com, version: v1, groupPriorityMinimum: 1, versionPriority: 1}}";
    cluster.apply(&spec(&format!("{adopted}, addons: [{{name: b, manifest: '{service}'}}]"))).ok();
    cluster.apply(&spec("").replace("kubernetes: {}", "")).ok();
    assert!(cluster.log().contains("v1.b.example.com stays"));
    kubectl(&["delete", "apiservice", "v1.b.example.com"]).ok();

    // The power goes in mid-trial, and the agent does not come back.
    let rename_endpoint = |from: &str, to: &str| {
        on("cp", &format!("sed -i s,//{from}:,//{to}:, /etc/kubernetes/admin.conf"))
    };
    rename_endpoint("10.77.0.10", "cp");
    let with_vip = adopted.replace("10.77.0.10", "cp, vip: 10.77.0.100");
    let _apply = cluster.start_apply(&spec(&with_vip.replace("false", "false, no-such-flag: 1")));
    // In one script, since the agent takes the candidate back within seconds.
    let in_place = format!("until grep -q no-such-flag {MANIFEST}; do sleep 0.05; done");
    on("cp", &format!("timeout 60 sh -c '{in_place}'; kill -STOP $(pidof drover-agent)"));
    on("cp", "systemctl is-active drover-vip");
    rename_endpoint("cp", "10.77.0.10");
    on("cp", "systemctl disable --quiet drover-agent");
    lab(&["cut", "cp"]).ok();
    cluster.drover(&["rollout", "abort"]).ok();
    lab(&["boot", "cp"]).ok();
    assert_eq!(on("cp", &format!("cat {MANIFEST}")), manifest);
    on("cp", "systemctl enable --now --quiet drover-agent");
    eventually("it is healthy", 120, || {
        cluster.node("cp")["health"] == "healthy" && cluster.node("cp")["busy"] == false
    });
    let leftovers = "pidof keepalived; ip address | grep 10.77.0.100; ls /etc/systemd/system";
    let leftovers = lab::try_on("cp", &format!("set +e; {leftovers} | grep drover-vip"));
    assert_eq!(leftovers.text(), "");
    cluster.apply(&spec(&adopted)).ok();

    // The coordinator goes in mid-trial, and the kubelet's part of the revert is stuck.
    let _apply = cluster
        .start_apply(&spec(&format!("{adopted}, apiServer: {{args: {{event-ttl: never}}}}")));
    let has_flag =
        || on("cp", "cat /etc/kubernetes/manifests/kube-apiserver.yaml").contains("event-ttl");
    eventually("the candidate is in place", 60, has_flag);
    on("cp", &format!("mkdir -p {STUCK}; mount -t tmpfs none {STUCK}"));
    cluster.kill();
    let agent_says = |words| on("cp", "journalctl --unit drover-agent --lines 3").contains(words);
    eventually("the API is back, and the revert has ended without its last step", 180, || {
        agent_says("not taken back in full yet: cannot remove")
            && agent_says("on the confirmed settings")
            && kubectl(&["get", "--raw", "/readyz"]).code == Some(0)
    });
    assert!(!has_flag());
    on("cp", &format!("umount {STUCK}"));
    eventually("the last step is done", 60, || agent_says("the revert is finished"));
    cluster.restart();
    cluster.await_status(&["kube-apiserver died", "event-ttl"]);
    eventually("its controllers run again", 120, || {
        on("cp", "pidof kube-controller-manager kube-scheduler || true").split(' ').count() == 2
    });
}

#[test]
fn api_services_need_no_kubernetes_section_but_a_role() {
    let cluster = Cluster::with(&[]);
    let role = repository("packaging/kubernetes/rbac-apiservices.yaml");
    let set_role =
        |verb: &str| run(Command::new("kubectl").args([verb, "--filename"]).arg(&role), "").ok();
    let spec = cluster.spec("", "")
        + "apiServices: [{group: a.example.com, version: v1, groupPriorityMinimum: 1, versionPriority: 1}]";
    cluster.apply(&spec).exits(1).says(&["rbac-apiservices.yaml"]);
    set_role("apply");
    cluster.await_status(&["v1.a.example.com is Available"]);
    kubectl(&["delete", "apiservice", "v1.a.example.com"]).ok();
    eventually("it is registered again", 30, || {
        kubectl(&["get", "apiservice", "v1.a.example.com"]).code == Some(0)
    });
    cluster.apply(&cluster.spec("", "")).ok();
    kubectl(&["get", "apiservice", "v1.a.example.com"]).exits(1);
    set_role("delete");
}

#[test]
fn certificates_that_nothing_renews_are_watched() {
    const SERVING: &str = "/var/lib/kubelet/pki/kubelet.crt";
    const AUTHORITY: &str = "/etc/kubernetes/pki/front-proxy-ca.crt";
    let cluster = Cluster::with(&["cp", "n1"]);
    assert!(!cluster.drover(&["status"]).ok().stdout.contains("certificate"));

    let mut params = rcgen::CertificateParams::default();
    let (now, day) = (SystemTime::now(), Duration::from_secs(24 * 3600));
    (params.not_before, params.not_after) = ((now - 360 * day).into(), (now + 5 * day).into());
    params.distinguished_name.push(rcgen::DnType::CommonName, "n1-ca@1");
    let old = params.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap().pem();
    // A worker has no use for this CA, and the running kubelet keeps the certificate that it has.
    on("n1", &format!("echo '{old}' | tee {SERVING} >{AUTHORITY}"));
    cluster.await_status(&["self-signed certificate on n1 ends", "a CA of the cluster on n1 ends"]);
    cluster.drover(&["doctor"]).says(&["self-signed certificate on n1", "delete kubelet.crt"]);

    // As it advises.
    on("n1", &format!("rm {AUTHORITY} /var/lib/kubelet/pki/kubelet.{{crt,key}}"));
    on("n1", "systemctl restart kubelet");
    eventually("nothing is near its end", 60, || {
        !cluster.drover(&["status"]).ok().stdout.contains(" on n1 ends")
    });
    on("n1", &format!("timeout 20 sh -c 'until test -s {SERVING}; do sleep 0.1; done'"));
    on("n1", &format!("openssl x509 -in {SERVING} -checkend $((300 * 86400))"));
}
