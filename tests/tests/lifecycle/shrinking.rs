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
