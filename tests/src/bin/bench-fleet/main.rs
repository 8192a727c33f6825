//! `make bench-fleet`: the real coordinator against thousands of agents on fake hosts.
//! `loopback` needs nothing else. `lab` and `pods` each need a new lab.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod attached;
mod objects;
mod replay;

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use drover_tests::fleet::{self, RUNTIME};
use drover_tests::kube::{kubectl, node_patches};
use drover_tests::lab::{lab, on};
use drover_tests::{Cluster, Coordinator, binary, eventually};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Api, Patch, PatchParams, PostParams};
use serde_json::{Value, json};

/// Two of the agents' keep-alive periods, and four of their drift checks.
const IDLE: Duration = Duration::from_secs(60);
/// As many as the coordinator has in flight.
const PATCHES_AT_ONCE: usize = 32;
const LABELLED_NODES: usize = 1000;
const LABEL_ROUNDS: usize = 3;

fn timed(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

/// User and system time, with that of finished children, from the text of `/proc/PID/stat`.
fn cpu_seconds(stat: &str) -> f64 {
    stat.rsplit(") ")
        .next()
        .unwrap()
        .split(' ')
        .skip(11)
        .take(4)
        .map(|ticks| ticks.parse::<f64>().unwrap())
        .sum::<f64>()
        / 100.0
}

fn median<const N: usize>(mut figures: [f64; N]) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[N / 2]
}

fn stat_of(coordinator: &Coordinator) -> String {
    std::fs::read_to_string(format!("/proc/{}/stat", coordinator.process.as_ref().unwrap().pid()))
        .unwrap()
}

fn idle_percent(stat: impl Fn() -> String) -> f64 {
    let before = cpu_seconds(&stat());
    sleep(IDLE);
    100.0 * (cpu_seconds(&stat()) - before) / IDLE.as_secs_f64()
}

fn measure(size: usize) -> Value {
    let mut coordinator = Coordinator::start("127.0.0.1", &[]);
    let agents = fleet::start(&coordinator, size);
    let spec = |round| {
        fleet::spec(&format!(
            "labels: {{tier: general, round: r{round}}}, taints: ['a=b:PreferNoSchedule']"
        ))
    };
    coordinator.apply(&spec(0)).ok();
    // Agents that have been up for a while, as in a real outage.
    sleep(Duration::from_secs(11));
    let reconnect = timed(|| {
        coordinator.restart();
        eventually("all are back", 300, || {
            agents.iter().all(|agent| agent.fault().is_none())
                && coordinator.json("status")["connected"] == size
        });
    });
    let plan =
        timed(|| drop(coordinator.plan(&spec(1)).ok().says(&[&format!("passed on {size} nodes")])));
    let live_change = timed(|| drop(coordinator.apply(&spec(2)).ok()));
    assert!(agents.iter().all(|agent| agent.label("round").unwrap() == "r2"));
    let stat = || stat_of(&coordinator);
    let (memory, peak, cpu) =
        (coordinator.memory("VmRSS"), coordinator.memory("VmHWM"), cpu_seconds(&stat()));
    json!({
        "memory_mib": memory, "peak_memory_mib": peak, "cpu_s": cpu, "idle_cpu_percent": idle_percent(stat),
        "reconnect_s": reconnect, "plan_s": plan, "live_change_s": live_change,
    })
}

fn with_growth(small: (&str, Value), large: (&str, Value)) -> Value {
    let ratio = |name: &str| large.1[name].as_f64().unwrap() / small.1[name].as_f64().unwrap();
    json!({"growth": {"memory": ratio("memory_mib"), "cpu": ratio("cpu_s")}, small.0: small.1, large.0: large.1})
}

fn real_agent(cluster: &Cluster) -> Value {
    cluster
        .apply(&cluster.spec(
            "labels: {a: b}, mounts: [{path: /mnt/a, tmpfs: {}}], kubelet: {config: {maxPods: 99}}",
            "",
        ))
        .ok();
    sleep(Duration::from_secs(5));
    let proc = |file: &str| {
        on(
            "n1",
            &format!("cat /proc/$(systemctl show --value --property MainPID drover-agent)/{file}"),
        )
    };
    let idle = idle_percent(|| proc("stat"));
    let status = proc("status");
    let resident: f64 =
        status.split("VmRSS:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap();
    let size = binary("drover-agent").metadata().unwrap().len() as f64;
    json!({"memory_mib": resident / 1024.0, "idle_cpu_percent": idle, "binary_mib": size / 1024.0 / 1024.0})
}

fn for_every_node<F: Future<Output = kube::Result<Node>>>(call: impl Fn(String) -> F) {
    let calls = futures::stream::iter(1..=LABELLED_NODES).map(|number| call(format!("w{number}")));
    RUNTIME.block_on(
        calls.buffer_unordered(PATCHES_AT_ONCE).for_each(async |done| drop(done.unwrap())),
    );
}

/// The fake Nodes have no kubelet, so the controllers would spend the run marking them dead.
fn stop_controllers() {
    on(
        "cp",
        "mv /etc/kubernetes/manifests/kube-{controller-manager,scheduler}.yaml /root; while pidof kube-controller-manager; do sleep 1; done",
    );
}

fn labels(cluster: &mut Cluster) -> Value {
    stop_controllers();
    let api = RUNTIME.block_on(async {
        let file = kube::config::Kubeconfig::read_from(Cluster::kubeconfig()).unwrap();
        let own_role =
            kube::Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap();
        [kube::Client::try_default().await.unwrap(), own_role.try_into().unwrap()]
            .map(Api::<Node>::all)
    });
    let [as_admin, as_drover] = &api;
    for_every_node(|name| async move {
        let node = json!({"metadata": {"name": name}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        as_admin.create(&PostParams::default(), &serde_json::from_value(node).unwrap()).await
    });
    let _agents = fleet::start(cluster, LABELLED_NODES);
    let spec = |round| fleet::spec(&format!("labels: {{round: r{round}}}"));
    cluster.drover(&["rename", "fleet", "--yes"]).ok();
    cluster.apply(&spec(0)).ok();
    let coordinator = format!("/proc/{}/stat", cluster.process.as_ref().unwrap().pid());
    let cpu = || {
        let [api_server, etcd] = ["kube-apiserver", "etcd"]
            .map(|name| on("cp", &format!("cat /proc/$(pidof {name})/stat")));
        let [coordinator, own] =
            [&coordinator, "/proc/self/stat"].map(|path| std::fs::read_to_string(path).unwrap());
        [
            cpu_seconds(&api_server) + cpu_seconds(&etcd),
            cpu_seconds(&coordinator),
            cpu_seconds(&own),
        ]
    };
    let profiled = |work: &dyn Fn()| {
        let (before, seconds, after) = (cpu(), timed(work), cpu());
        let [api, coordinator, own] = [0, 1, 2].map(|index| after[index] - before[index]);
        (
            seconds,
            json!({"api_server_and_etcd": api, "coordinator": coordinator, "agents_and_clients": own}),
        )
    };
    let mut rounds: Vec<_> = (1..=LABEL_ROUNDS)
        .map(|round| {
            let patch =
                &Patch::Merge(json!({"metadata": {"labels": {"bare": format!("r{round}")}}}));
            let bare = profiled(&|| {
                for_every_node(|name| async move {
                    as_drover.patch(&name, &PatchParams::default(), patch).await
                })
            });
            sleep(Duration::from_secs(2));
            (bare, profiled(&|| drop(cluster.apply(&spec(round)).ok())))
        })
        .collect();
    let labelled = kubectl(&[
        "get",
        "nodes",
        "--selector",
        &format!("round=r{LABEL_ROUNDS}"),
        "--output",
        "name",
    ])
    .line();
    assert_eq!(labelled.lines().count(), LABELLED_NODES);
    rounds.sort_by(|a, b| (a.1.0 / a.0.0).total_cmp(&(b.1.0 / b.0.0)));
    let ((bare, bare_cpu), (drover, drover_cpu)) = rounds.swap_remove(LABEL_ROUNDS / 2);

    let before = node_patches(None);
    cluster.restart();
    eventually("all are back", 120, || cluster.json("status")["connected"] == LABELLED_NODES + 1);
    cluster.apply(&spec(LABEL_ROUNDS)).ok();
    json!({"bare_cpu_s": bare_cpu, "drover_cpu_s": drover_cpu,
        "bare_s": bare, "drover_s": drover, "ratio": drover / bare, "patches_when_unchanged": node_patches(None) - before})
}

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [part, file] = &arguments[..] else { panic!("usage: bench-fleet loopback|lab|pods FILE") };
    let (_, most) =
        nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE).unwrap();
    nix::sys::resource::setrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE, most, most).unwrap();
    let mut figures =
        std::fs::read(file).map_or(json!({}), |earlier| serde_json::from_slice(&earlier).unwrap());
    match part.as_str() {
        "loopback" => {
            figures["agents"] = with_growth(("1000", measure(1000)), ("10000", measure(10_000)));
        }
        "lab" => {
            let mut cluster = Cluster::with(&["n1"]);
            figures["agent"] = real_agent(&cluster);
            figures["labels"] = labels(&mut cluster);
        }
        "pods" => {
            let (real, samples) = attached::measure();
            eprintln!("{real:#}");
            figures["api_server"] = real;
            // It would only take CPU time from the replay.
            lab(&["cut", "cp"]).ok();
            figures["replay"] = replay::measure(&samples);
        }
        other => panic!("there is no part named {other}"),
    }
    std::fs::create_dir_all(Path::new(file).parent().unwrap()).unwrap();
    std::fs::write(file, format!("{figures:#}\n")).unwrap();
    println!("{figures:#}");
}
