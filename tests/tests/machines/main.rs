//! Pools that make, scale and repair lab machines. See `make test-machines`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod autoscaler;
mod aws;
mod crashes;
mod metal;
mod protection;
mod repair;
mod replacement;

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use drover_tests::kube::{self, kubectl};
use drover_tests::lab::lab;
use serde_json::{Value, json};

static CLOUDS: LazyLock<PathBuf> = LazyLock::new(|| lab(&["clouds"]).line().into());

/// With moto and sushy-tools.
fn python() -> Command {
    let mut python = Command::new("python3");
    python.env("PYTHONPATH", CLOUDS.join("python")).env("AWS_EC2_METADATA_DISABLED", "true");
    python
}

fn on_the_pool() -> Value {
    json!({"nodeSelector": {"pool": "web"}})
}

#[track_caller]
fn patch_status(node: &str, status: Value) {
    let patch = json!({"status": status}).to_string();
    kubectl(&["patch", "node", node, "--subresource", "status", "--patch", &patch]).ok();
}

/// One that Drover has not made, and the claim `data` that is bound to it.
fn claim_a_local_volume(node: &str) {
    let affinity = &kube::only_on(&[node])["affinity"]["nodeAffinity"];
    claim_a_volume_of(affinity["requiredDuringSchedulingIgnoredDuringExecution"].clone());
}

fn claim_a_volume_of(required: Value) {
    let (size, modes) = (json!({"storage": "1Mi"}), ["ReadWriteOnce"]);
    let volume = json!({"capacity": size, "accessModes": modes, "local": {"path": "/srv"}, "nodeAffinity": {"required": required}});
    let claim =
        json!({"resources": {"requests": size}, "accessModes": modes, "volumeName": "data"});
    for (kind, spec) in [("PersistentVolume", volume), ("PersistentVolumeClaim", claim)] {
        kube::create(
            &json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "data"}, "spec": spec}),
        );
    }
    kubectl(&["wait", "--for", "jsonpath={.status.phase}=Bound", "pv", "data"]).ok();
}
