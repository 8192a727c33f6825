//! `make bench`: how `drover import` grows with the nodes, and what it costs to refuse a hostile file.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use std::process::{Command, Stdio};
use std::time::Instant;

use drover_tests::binary;
use nix::sys::resource::{UsageWho, getrusage};

const ROUNDS: usize = 7;

fn cluster_yml(nodes: usize) -> String {
    let node = |at: usize| {
        let (role, high, low) =
            (if at < 3 { "controlplane, etcd" } else { "worker" }, at / 250, at % 250);
        format!(
            "- address: 10.0.{high}.{low}\n  hostname_override: node-{at}\n  user: deploy\n  port: \"22\"\n  \
             role: [{role}]\n  ssh_key_path: ~/.ssh/id\n  labels:\n    site: one\n    rack: r{high}\n  \
             taints:\n  - {{key: tier, value: t{}, effect: NoSchedule}}\n",
            at % 4
        )
    };
    let nodes: String = (0..nodes).map(node).collect();
    format!("nodes:\n{nodes}services:\n  kubelet:\n    extra_args: {{max-pods: 200}}\n")
}

/// The median, in seconds, of whole runs of the command.
fn measure(text: &str, status: i32) -> f64 {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let mut times = [0.0; ROUNDS].map(|_| {
        let (mut command, began) = (Command::new(binary("drover")), Instant::now());
        command.arg("import").arg(file.path()).stdout(Stdio::null()).stderr(Stdio::null());
        assert_eq!(command.status().unwrap().code(), Some(status));
        began.elapsed().as_secs_f64()
    });
    times.sort_by(f64::total_cmp);
    times[ROUNDS / 2]
}

fn main() {
    let aliases =
        (1..12).map(|at| format!("a{at}: &a{at} [{}]\n", format!("*a{},", at - 1).repeat(9)));
    let resource = |body: &str| format!("resource upcloud_kubernetes_node_group a {{\n{body}\n}}");
    println!("refusals: median seconds of {ROUNDS} runs, and the most memory so far");
    for (name, text) in [
        ("alias bomb", format!("nodes: &a0 [x]\n{}", aliases.collect::<String>())),
        ("deep nesting", format!("nodes: {}", "[".repeat(1 << 20))),
        ("a count of a billion", resource("count = 1000000000")),
        ("an oversized file", "#".repeat(17 << 20)),
        (
            "a billion turns",
            resource("name = [for a in range(1000): [for b in range(1000): range(1000)]]"),
        ),
    ] {
        let seconds = measure(&text, 2);
        let mib = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap().max_rss() / 1024;
        println!("{name:22} {seconds:6.3} s {mib:4} MiB");
    }
    let [small, large] = [500, 5_000].map(|nodes| measure(&cluster_yml(nodes), 0));
    println!(
        "cluster.yml: 500 nodes {small:.3} s, 5,000 nodes {large:.3} s: {:.1}x",
        large / small
    );
}
