//! `make bench`: one kubelet flag and one patch on five real nodes, by Drover, by hand and by Ansible, in one run.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use drover_tests::lab::{self, lab};
use drover_tests::repository::{Format, Repository, version_on};
use drover_tests::{Background, Cluster, kube, run};

const NODES: [&str; 5] = ["n1", "n2", "n3", "n4", "n5"];
const ROUNDS: u32 = 5;
/// Lets the kubelets finish starting, so that no contender pays for the one before.
const REST: Duration = Duration::from_secs(3);

fn timed(work: impl FnOnce()) -> f64 {
    sleep(REST);
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

fn until(watch: &Background, seen: impl Fn(&str) -> bool) {
    let began = Instant::now();
    while !seen(&watch.so_far().stdout) {
        assert!(began.elapsed().as_secs() < 60, "no such event came:\n{}", watch.so_far().text());
        sleep(Duration::from_millis(5));
    }
}

/// The watch has each pod's name and phase.
fn start_pod(watch: &Background, name: &str) {
    let image = "--image=lab.invalid/sandbox:3.10";
    let place = r#"--overrides={"spec": {"nodeName": "n1"}}"#;
    kube::kubectl(&["run", name, image, place, "--restart=Never"]).ok();
    until(watch, |log| log.contains(&format!("{name} Running")));
}

/// Nothing that restarts the kubelets in turn, and starts a pod on the first before and after, can be faster.
fn floor(round: u32) -> f64 {
    let pods = kube::watch("pods --all-namespaces", "{.metadata.name} {.status.phase}");
    let ready = "{.status.conditions[?(@.type=='Ready')]";
    let watch = kube::watch(
        "nodes",
        &format!("{{.metadata.name}} {ready}.status}} {ready}.lastHeartbeatTime}}"),
    );
    let last = |log: &str, node| {
        log.lines().rfind(|line| line.starts_with(&format!("{node} True"))).map(str::to_owned)
    };
    let seconds = timed(|| {
        start_pod(&pods, &format!("before-{round}"));
        for node in NODES {
            let before = last(&watch.so_far().stdout, node);
            lab(&["exec", node, "systemctl", "restart", "kubelet"]).ok();
            until(&watch, |log| last(log, node) != before);
            if node == NODES[0] {
                start_pod(&pods, &format!("after-{round}"));
            }
        }
    });
    kube::kubectl(&["delete", "pods", "--all"]).ok();
    seconds
}

fn ansible(inventory: &str, name: &str, pods: usize, skipped: &str) -> f64 {
    let mut playbook = Command::new("ansible-playbook");
    playbook.env("ANSIBLE_PIPELINING", "1").env("LC_ALL", "C.UTF-8");
    playbook.args([
        "--inventory",
        inventory,
        "--extra-vars",
        &format!("pods={pods}"),
        "--skip-tags",
        skipped,
    ]);
    timed(|| drop(run(playbook.arg(lab::repository(&format!("tests/bench/{name}.yml"))), "").ok()))
}

fn spec(cluster: &Cluster, pods: u32, label: u32) -> String {
    cluster.spec(
        &format!("labels: {{round: r{label}}}, kubelet: {{args: {{max-pods: {pods}}}}}"),
        "maxUnavailable: 1",
    )
}

fn flag(cluster: &Cluster, spec: &str, pods: u32) -> f64 {
    let seconds = timed(|| drop(cluster.spawn_on(spec, &["apply", "--yes"]).wait().ok()));
    assert!(NODES.iter().all(|node| kube::configz(node)["maxPods"] == pods));
    seconds
}

/// From starting `drover apply` until a watch has seen the label on every Node.
fn label(cluster: &Cluster, spec: &str, round: u32) -> f64 {
    let (watch, mut apply) =
        (kube::watch("nodes", "{.metadata.name} {.metadata.labels.round}"), None);
    let seconds = timed(|| {
        apply = Some(cluster.spawn_on(spec, &["apply", "--yes"]));
        until(&watch, |log| NODES.iter().all(|node| log.contains(&format!("{node} r{round}\n"))));
    });
    apply.unwrap().wait().ok();
    seconds
}

/// Of samples that are sorted.
fn median(samples: &[f64]) -> f64 {
    samples[samples.len() / 2]
}

fn patches(cluster: &Cluster, inventory: &str) {
    const PACKAGES: [&str; 3] = ["lab-a", "lab-b", "lab-c"];
    let repository = Repository::serve(Format::Deb, &NODES);
    let publish = |version: &str| {
        PACKAGES.iter().for_each(|name| repository.publish(name, version, &[("KEEP", "1")]))
    };
    publish("0");
    repository.install(&NODES, &PACKAGES.join(" "));
    let mut samples: [Vec<f64>; 3] = Default::default();
    for turn in 1..=3 * ROUNDS as usize {
        let version = turn.to_string();
        publish(&version);
        samples[turn % 3].push(match turn % 3 {
            0 => timed(|| drop(cluster.spawn(&["patch", "--yes"], "").wait().ok())),
            1 => ansible(inventory, "patch", turn, "never"),
            _ => ansible(inventory, "patch", turn, "safety"),
        });
        assert!(NODES.iter().all(|node| version_on(node, PACKAGES[0]) == version));
        kube::kubectl(&["delete", "pods", "--all"]).ok();
    }
    samples.iter_mut().for_each(|samples| samples.sort_by(f64::total_cmp));
    let times = samples.map(|it| median(&it));
    let names = ["Drover: a patch", "Ansible: the same steps", "Ansible: no proof, no way back"];
    for (name, time) in names.iter().zip(times) {
        println!("{name:32} {time:6.2} {:6.2}x of Ansible's", time / times[1]);
    }
}

fn flags(cluster: &Cluster, inventory: &str) {
    let mut samples: [Vec<f64>; 4] = Default::default();
    for round in 1..=ROUNDS {
        let pods = 100 + round;
        let times = [
            floor(round),
            flag(cluster, &spec(cluster, pods, round - 1), pods),
            ansible(inventory, "kubelet-flag", pods as usize, "never"),
            label(cluster, &spec(cluster, pods, round), round),
        ];
        samples.iter_mut().zip(times).for_each(|(samples, time)| samples.push(time));
    }
    samples.iter_mut().for_each(|samples| samples.sort_by(f64::total_cmp));
    println!(
        "Five nodes, {ROUNDS} rounds: median seconds (least to most), and the ratio to the floor"
    );
    let names = [
        "floor: restarts and two pods",
        "Drover: one kubelet flag",
        "Ansible: one kubelet flag",
        "Drover: a label on every Node",
    ];
    for (name, times) in names.iter().zip(&samples) {
        let (least, most, ratio) =
            (times[0], times[times.len() - 1], median(times) / median(&samples[0]));
        println!("{name:32} {:6.2} ({least:.2} to {most:.2}) {ratio:6.2}x", median(times));
    }
}

/// With the argument `patch`, it leaves the flags out.
fn main() {
    let cluster = Cluster::with(&NODES);
    let inventory = lab(&["ssh"]).line();
    let first_label = label(&cluster, &cluster.spec("labels: {round: r0}", "maxUnavailable: 1"), 0);
    // Opens the SSH connections that the timed runs keep.
    ansible(&inventory, "kubelet-flag", 100, "never");
    if std::env::args().all(|it| it != "patch") {
        flags(&cluster, &inventory);
    }
    println!("{:32} {first_label:6.2}", "Drover: the very first label");
    patches(&cluster, &inventory);
    // The repair runs every 15 s, and is part of being idle.
    sleep(Duration::from_secs(35));
    let resident =
        "grep VmRSS /proc/$(systemctl show --value --property MainPID drover-agent)/status";
    let kib =
        |node| lab::on(node, resident).split_whitespace().nth(1).unwrap().parse::<u32>().unwrap();
    let most = NODES.into_iter().map(kib).max().unwrap();
    println!("{:32} {:6.2} MiB", "the largest idle agent", f64::from(most) / 1024.0);
}
