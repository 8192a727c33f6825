//! Each tool against real kubelets.

use drover_tests::lab::{self, on};
use drover_tests::terraform::Module;
use drover_tests::{Cluster, kube, pools};

const TWO: [&str; 2] = ["n1", "n2"];

fn workers(flags: &str) -> String {
    format!(
        r#"resource "drover_cluster" "lab" {{
  spec = {{ name = "lab", rollout = {{ soak = "0s", healthTimeout = "20s" }} }}
}}
resource "drover_secret" "token" {{
  name     = "site-token"
  value_wo = "hush-hush"
}}
resource "terraform_data" "tier" {{
  input = "general"
}}
resource "drover_node_pool" "workers" {{
  name         = "workers"
  nodes        = ["n1", "n2"]
  labels       = {{ tier = terraform_data.tier.output }}
  kubelet_args = {{ {flags} }}
  mounts       = [{{ path = "/mnt/scratch", tmpfs = {{ size = "8Mi" }} }}]
  settings     = {{ host = {{ files = [{{ path = "/etc/lab/token", secret = drover_secret.token.name }}] }} }}
  taint {{
    key    = "team"
    value  = "web"
    effect = "PreferNoSchedule"
  }}
  depends_on = [drover_cluster.lab]
}}
data "drover_nodes" "all" {{
  pool       = "workers"
  depends_on = [drover_node_pool.workers]
}}"#
    )
}

fn lives_its_life_with(program: &str) {
    let cluster = Cluster::with(&TWO);
    let module = Module::new(program, &cluster);
    let all_run_with = |flag| TWO.iter().all(|it| lab::runs_with(it, flag));

    module.write(&workers("max-pods = 150")).apply();
    assert!(all_run_with("--max-pods=150"));
    for node in TWO {
        assert_eq!(kube::label(node, "tier").as_deref(), Some("general"));
        assert_eq!(kube::taints(node), ["team=web:PreferNoSchedule"]);
        assert!(lab::mounted(node, "/mnt/scratch").starts_with("tmpfs"));
        assert_eq!(on(node, "cat /etc/lab/token"), "hush-hush");
    }
    assert_eq!(module.stored("all")["nodes"][1]["name"], "n2");

    module.write(&workers("max-pods = 120"));
    module.run(&["plan", "-out", "saved"]).ok().says(&["restart: n1 (canary), n2", "max-pods"]);
    module.run(&["apply", "saved"]).ok();
    module.plan().ok();
    assert!(all_run_with("--max-pods=120"));

    let untouched = lab::invocation("n2");
    module
        .write(&workers("max-pods = 120, no-such-flag = 1"))
        .plan()
        .exits(1)
        .says(&["no-such-flag"]);
    module.write(&workers(r#"max-pods = 120, address = "192.0.2.1""#));
    module.try_apply().exits(1).says(&["rolled back", "n1", "192.0.2.1"]);
    assert!(all_run_with("--max-pods=120") && !lab::runs_with("n1", "--address=192.0.2.1"));
    assert_eq!(lab::invocation("n2"), untouched);
    assert_eq!(module.stored("workers")["kubelet_args"], serde_json::json!({"max-pods": "120"}));
    module.write(&workers("max-pods = 120")).plan().ok();

    let first = module.stored("workers")["revision"].as_u64().unwrap() - 1;
    cluster.drover(&["rollback", &first.to_string(), "--yes"]).ok();
    module.plan().exits(2).says(&[r#""150" -> "120""#]);
    module.apply();
    assert!(all_run_with("--max-pods=120"));

    let kubelets = lab::invocations(&TWO);
    for (address, id) in [("drover_node_pool.workers", "workers"), ("drover_cluster.lab", "lab")] {
        module.run(&["state", "rm", address]).ok();
        module.run(&["import", address, id]).ok();
    }
    module.apply();
    assert!(!module.state().contains("hush"));

    module.run(&["destroy", "-auto-approve"]).ok();
    assert_eq!(lab::invocations(&TWO), kubelets);
    assert!(all_run_with("--max-pods=120") && kube::label("n1", "tier").is_some());
    assert_eq!(cluster.node("n1")["pool"], "workers");
}

#[test]
fn opentofu_creates_changes_imports_and_destroys_a_pool() {
    lives_its_life_with("tofu");
}

#[test]
fn terraform_creates_changes_imports_and_destroys_a_pool() {
    lives_its_life_with("terraform");
}

#[test]
fn a_pool_gets_its_machines_and_what_scales_it_makes_no_drift() {
    let cluster = pools::cluster(&[], &[]);
    let module = Module::new("tofu", &cluster);
    let web = |count: u32, tier: &str| {
        format!(
            r#"resource "drover_node_pool" "web" {{
  name       = "web"
  node_count = {count}
  labels     = {{ tier = "{tier}" }}
  settings = {{
    provision = {{ ignorePreflightErrors = ["all"] }}
    machines  = {{ driver = "lab", min = 0, max = 2 }}
    rollout   = {{ soak = "0s" }}
  }}
}}"#
        )
    };
    module.write(&web(0, "a")).apply();
    cluster.drover(&["pool", "scale", "web", "1", "--yes"]).ok();
    module.plan().ok();
    module.write(&web(0, "b")).apply();
    let made = pools::assert_ready(1);
    assert_eq!(kube::label(&made[0], "tier").as_deref(), Some("b"));
    module.run(&["destroy", "-auto-approve"]).ok();
    assert_eq!(pools::assert_ready(1), made);
}
