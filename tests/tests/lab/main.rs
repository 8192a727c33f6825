//! End-to-end tests on real kubelets. They share one lab and take turns; see `tests/run-in-lab`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod addons;
mod beside;
mod cloud_init;
mod control_plane;
mod disks;
mod drains;
mod enrollment;
mod etcd;
mod files;
mod firewall;
mod gates;
mod harms;
mod hooks;
mod hosts;
mod import;
mod in_cluster;
mod joining;
mod kubelet;
mod labels;
mod main_job;
mod maintenance;
mod mounts;
mod on_call;
mod operations;
mod order;
mod ownership;
mod packages;
mod patching;
mod pools;
mod proof;
mod proxy;
mod recovery;
mod recycling;
mod release;
mod repositories;
mod restarts;
mod rivals;
mod services;
mod steering;
mod terraform;
mod terraform_owners;
mod terraform_runs;
mod trial;
mod volumes;
mod watching;

const THREE: [&str; 3] = ["n1", "n2", "n3"];

/// Passes every check, and then the kubelet cannot listen and exits.
const FATAL: &str = "kubelet: {config: {address: 192.0.2.1}}";
/// The kubelet stays up and answers `/healthz`, but never reaches the API server.
const MUTE: &str = "kubelet: {args: {kube-api-content-type: text/nope}}";
/// Needs a drain, and is harmless.
const DRAINING: &str = "kubelet: {config: {topologyManagerPolicy: best-effort}}";

fn max_pods(number: u32) -> String {
    format!("kubelet: {{args: {{max-pods: {number}}}}}")
}

fn file(path: &str, content: &str) -> String {
    format!("host: {{files: [{}]}}", serde_json::json!({"path": path, "content": content}))
}
