//! `make bench`: one control plane and five workers, by Drover and by kubeadm's own commands.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use std::process::Command;
use std::time::Instant;

use drover_tests::blank::{self, Blank};
use drover_tests::lab::{self, on, repository};
use drover_tests::{eventually, run};
use serde_json::{Value, json};

const MACHINES: [&str; 6] = ["c1", "w1", "w2", "w3", "w4", "w5"];
const ROUNDS: usize = 3;

fn await_ready() {
    let ready =
        "kubectl --kubeconfig /etc/kubernetes/admin.conf get nodes | grep -c ' Ready' || true";
    eventually("every Node is Ready", 300, || on("c1", ready) == MACHINES.len().to_string());
}

/// With the same settings, and the workers all at once.
fn by_hand() -> f64 {
    blank::add_machines(&MACHINES);
    let [release, _] = blank::releases();
    let spec: Value = serde_saphyr::from_str(&Blank::spec(&release, "", "")).unwrap();
    let mut kubelet = spec["defaults"]["kubelet"]["config"].clone();
    (kubelet["apiVersion"], kubelet["kind"]) =
        (json!("kubelet.config.k8s.io/v1beta1"), json!("KubeletConfiguration"));
    let bound = json!({"extraVolumes": [{"name": "releases", "hostPath": "/var/lib/releases", "mountPath": "/releases"}]});
    let cluster = json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration", "kubernetesVersion": release,
        "imageRepository": "lab.invalid", "dns": {"disabled": true},
        "apiServer": bound, "controllerManager": bound, "scheduler": bound,
    });
    on("c1", &format!("printf '%s\\n' '{cluster}' --- '{kubelet}' >/root/kubeadm.yaml"));

    let began = Instant::now();
    let said = on("c1", "kubeadm init --config /root/kubeadm.yaml --ignore-preflight-errors all");
    let join = format!(
        "{} --ignore-preflight-errors all",
        &said[said.rfind("kubeadm join").unwrap()..].trim()
    );
    let joins: Vec<_> = MACHINES[1..].iter().map(|name| lab::spawn(name, &join)).collect();
    joins.into_iter().for_each(|it| drop(it.wait().ok()));
    await_ready();
    began.elapsed().as_secs_f64()
}

fn by_drover() -> f64 {
    let fleet = Blank::enrolled(&MACHINES);
    let (spec, began) = (Blank::spec(&blank::releases()[0], "", ""), Instant::now());
    fleet.apply(&spec).ok();
    await_ready();
    began.elapsed().as_secs_f64()
}

fn in_a_new_lab(contender: &str) -> f64 {
    let mut command = Command::new(repository("tests/run-in-lab"));
    command.arg("--blank").arg(std::env::current_exe().unwrap()).arg(contender);
    run(&mut command, "").line().parse().unwrap()
}

fn main() {
    match std::env::args().nth(1).as_deref() {
        Some("kubeadm") => return println!("{}", by_hand()),
        Some(_) => return println!("{}", by_drover()),
        None => {}
    }
    println!(
        "one control plane and five workers, until all are Ready: median seconds of {ROUNDS} rounds"
    );
    let (mut hand, mut drover): (Vec<_>, Vec<_>) =
        (0..ROUNDS).map(|_| (in_a_new_lab("kubeadm"), in_a_new_lab("drover"))).unzip();
    [&mut hand, &mut drover].into_iter().for_each(|times| times.sort_by(f64::total_cmp));
    for (name, times) in [("kubeadm by hand", &hand), ("drover apply", &drover)] {
        let (median, least, most) = (times[ROUNDS / 2], times[0], times[ROUNDS - 1]);
        println!(
            "{name:16} {median:6.2} ({least:.2} to {most:.2}) {:6.2}x",
            median / hand[ROUNDS / 2]
        );
    }
}
