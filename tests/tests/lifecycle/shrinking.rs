use drover_tests::kube;

use crate::*;

fn kill_the_coordinator_in_a_reset(life: &mut Life, node: &str) {
    // The agent's kubeadm waits for this lock.
    on(node, "systemd-run --quiet --unit hold flock /run/drover/lasting.lock sleep 600");
    let before = kubeadm_runs(node, "reset");
    let reset = life.fleet.spawn(&["node", "remove", node, "--reset", "--yes"], "");
    eventually("kubeadm is about to reset it", 180, || kubeadm_runs(node, "reset") > before);
    life.fleet.restart();
    life.fleet.await_connected();
    let id = life.fleet.json("operations")[0]["id"].to_string();
    life.fleet.drover(&["operation", "cancel", &id]).exits(1).says(&["cannot be undone"]);
    on(node, "systemctl stop hold");
    reset.wait().ok();
    assert_eq!(kubeadm_runs(node, "reset"), before + 1);
}

pub fn no_member_is_disturbed_while_another_is_down_under_a_live_kubelet(life: &mut Life) {
    // As an older kubeadm leaves it. A kubelet that asks its own API server goes NotReady with that.
    on(
        "c1",
        &format!(
            "cp /etc/kubernetes/kubelet.conf /root; sed -i 's/10.77.0.10:/{VIP}:/' /etc/kubernetes/kubelet.conf
             systemctl restart kubelet; mv /etc/kubernetes/manifests/etcd.yaml /root"
        ),
    );
    eventually("only c1's etcd is gone", 120, || {
        let pods =
            kubectl(&["get", "pods", "--namespace", "kube-system", "--request-timeout", "2s"]);
        pods.text().contains("etcd-c2")
            && !pods.text().contains("etcd-c1")
            && !on("c1", "ip -brief address").contains(VIP)
            && PLANES.iter().all(|it| life.fleet.node(it)["health"] == "healthy")
    });
    let members = || ["c2", "c3"].map(|node| on(node, "pidof etcd"));
    let before = members();
    let reset = life.fleet.drover(&["node", "remove", "c3", "--reset", "--yes"]);
    reset.exits(1).says(&["etcd would lose its quorum"]);
    let restore = life.fleet.drover(&["etcd", "restore", "any", "--yes"]);
    restore.exits(1).says(&["c1", "its etcd has no manifest"]);
    life.fleet.drover(&["node", "reboot", "c2", "--yes", "--no-wait"]).ok();
    life.fleet.await_status(&["waits for c1, without which etcd could lose its quorum"]);
    life.fleet.drover(&["rollout", "abort"]).ok();
    assert_eq!(members(), before);
    assert!(!kube::is_cordoned("c2"));
    on("c1", "mv /root/etcd.yaml /etc/kubernetes/manifests");
    eventually("c1 serves again", 180, || {
        let ready = ["--server=https://10.77.0.10:6443", "get", "--raw", "/readyz"];
        kubectl(&[&ready[..], &["--request-timeout", "2s"]].concat()).code == Some(0)
    });
    on("c1", "mv /root/kubelet.conf /etc/kubernetes; systemctl restart kubelet");
    life.await_calm();
}

pub fn nodes_leave_down_to_the_last_control_plane(life: &mut Life) {
    let reset =
        |life: &Life, node| life.fleet.drover(&["node", "remove", node, "--reset", "--yes"]);
    life.set("deletionPolicy", "prevent").ok();
    reset(life, "w1").exits(1).says(&["`deletionPolicy` is `prevent`"]);
    life.set("deletionPolicy", "allow").ok();

    kube::bare_pod("unmanaged", serde_json::json!({}));
    reset(life, "w1").exits(1).says(&["cannot be drained", "unmanaged"]);
    eventually("it is uncordoned", 30, || !kube::is_cordoned("w1"));
    kubectl(&["delete", "pod", "unmanaged"]).ok();

    for node in ["w1", "c3", "c2"] {
        if node == "c2" {
            on(
                "c1",
                "iptables --insert OUTPUT --protocol tcp --destination 10.77.0.10 --dport 6443 --jump REJECT",
            );
            eventually("c1's API server is missed", 60, || {
                reset(life, node).exits(1).text().contains("no API server would work")
            });
            on("c1", "iptables --delete OUTPUT 1");
            life.await_calm();
        }
        if node == "c3" {
            kill_the_coordinator_in_a_reset(life, node);
        } else {
            reset(life, node).ok();
        }
        on(
            node,
            "test ! -e /etc/kubernetes/kubelet.conf -a ! -e /var/lib/etcd/member; ! pidof keepalived
             test -z \"$(grep -rlas /registry/secrets /var/lib/etcd* /etc/kubernetes)\" -a ! -e /etc/kubernetes/drover",
        );
        life.fleet.machines.retain(|it| it != node);
        life.await_calm();
    }
    assert_eq!(kubectl(&["get", "nodes", "--output", "name"]).line(), "node/c1");
    reset(life, "c1").exits(1).says(&["last working control plane"]);
    kubectl(&["create", "configmap", "still-writable"]).ok();
}
